"""The timers' metrics, for Prometheus."""

import os
from typing import TYPE_CHECKING

from . import _core
from ._timer import Timer, checked

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

__all__ = ["page", "register"]


def register(timer: Timer, registry: "CollectorRegistry | None" = None) -> None:
    """Adds a timer's metrics to a registry of prometheus_client, by default its global one.

    Under `PROMETHEUS_MULTIPROC_DIR`, call this in every worker. Each then writes its metrics into that folder several
    times a second, and any worker answers for all, through this registry or through a `MultiProcessCollector`.
    Counters then never fall: not when a worker dies, and not at `timer.reset()`. Timers of one name are added up.
    """
    import prometheus_client

    from . import _collector

    if registry is not None and not isinstance(registry, prometheus_client.CollectorRegistry):
        raise TypeError(f"registry must be a CollectorRegistry, not {type(registry).__name__}")
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if folder and not os.path.isdir(folder):
        raise ValueError(f"PROMETHEUS_MULTIPROC_DIR is {folder!r}, which is not a folder")
    _collector.register(checked(timer), prometheus_client.REGISTRY if registry is None else registry, folder)


def page() -> str:
    """This process's metrics of every timer, in Prometheus's text format. It needs no prometheus_client."""
    return _core.format_prometheus_all()
