"""The collector that prometheus_client asks at each scrape."""

import weakref
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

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
            return _add_up(self.timers)
        self.worker.write()
        # The registry's own MultiProcessCollector reads the same files, and would repeat every sample.
        neighbours = list(getattr(self._registry(), "_collector_to_names", ()))
        if any(isinstance(neighbour, MultiProcessCollector) for neighbour in neighbours):
            return []
        return self.worker.read_all()


def _add_up(timers: list[Timer]) -> Iterable[Metric]:
    """Timers of one name share their series."""
    families: dict[str, Metric] = {}
    samples: dict[tuple[str, str, frozenset[tuple[str, str]]], Sample] = {}
    for timer in timers:
        for family in text_string_to_metric_families(timer.prometheus()):
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            combine = sum if family.type != "gauge" or _workers.gauge_mode(family.name) == "livesum" else max
            for sample in family.samples:
                key = family.name, sample.name, frozenset(sample.labels.items())
                same = [samples[key].value] if key in samples else []
                samples[key] = sample._replace(value=combine([*same, sample.value]))
    for (name, _, _), sample in samples.items():
        families[name].samples.append(sample)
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
