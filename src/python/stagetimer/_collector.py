"""The collector that prometheus_client asks at each scrape."""

import weakref
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from . import _workers
from ._timer import Timer

_collectors: "weakref.WeakKeyDictionary[CollectorRegistry, TimersCollector]" = weakref.WeakKeyDictionary()


class TimersCollector(Collector):
    """All of a registry's timers, because a page may have each metric only once."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.timers: list[Timer] = []
        self.worker: _workers.Worker | None = None
        self._registry = weakref.ref(registry)

    def describe(self) -> Iterable[Metric]:
        return []

    def collect(self) -> Iterable[Metric]:
        if self.worker is None:
            return _metrics_of(self.timers)
        self.worker.write()
        # The registry's own MultiProcessCollector reads the same files, and would repeat every sample.
        neighbours = list(getattr(self._registry(), "_collector_to_names", ()))
        if any(isinstance(neighbour, MultiProcessCollector) for neighbour in neighbours):
            return []
        return self.worker.read_all()


def _metrics_of(timers: list[Timer]) -> Iterable[Metric]:
    """A second timer of one name gets the label pipeline_copy, as on the header's own page."""
    families: dict[str, Metric] = {}
    for position, timer in enumerate(timers):
        copy = sum(other.name == timer.name for other in timers[: position + 1])
        label = {"pipeline_copy": str(copy)} if copy > 1 else {}
        for family in text_string_to_metric_families(timer.prometheus()):
            joined = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            joined.samples += (sample._replace(labels=sample.labels | label) for sample in family.samples)
    return families.values()


def register(timer: Timer, registry: CollectorRegistry, folder: str | None) -> None:
    if registry not in _collectors:
        _collectors[registry] = TimersCollector(registry)
        registry.register(_collectors[registry])
    collector = _collectors[registry]
    if timer not in collector.timers:
        collector.timers.append(timer)
    if folder:
        collector.worker = _workers.worker_in(folder)
        collector.worker.add(timer)
