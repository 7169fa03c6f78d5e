"""Several workers' metrics as one page, through prometheus_client's own files in PROMETHEUS_MULTIPROC_DIR.

A worker adds what its counters have gained to files that outlive it. It holds a lock on each of its files of gauges,
so that the other workers can tell when it has died, and remove those.
"""

import atexit
import contextlib
import fcntl
import functools
import os
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import Metric
from prometheus_client.mmap_dict import MmapedDict, mmap_key
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.parser import text_string_to_metric_families

from ._log import logger
from ._timer import Timer

_PERIOD_SECONDS = 0.4
_SUFFIX = "_stagetimer.db"


class Series(NamedTuple):
    kind: str  # starts its file's name, from which prometheus_client learns how to add the workers up
    key: str


def _gauge_mode(metric: str) -> str:
    if metric in ("stagetimer_open_requests", "stagetimer_requests_in_stage"):
        return "livesum"
    return "liveall" if metric == "stagetimer_level" else "livemax"  # "all" keeps each worker's, with its pid


@functools.lru_cache(maxsize=1 << 18)
def _series(comments: str, name_and_labels: str) -> Series:
    """prometheus_client's parser would take too long over every page, so it gets each line only once."""
    family = next(iter(text_string_to_metric_families(f"{comments}{name_and_labels} 0\n")))
    name, labels = family.samples[0].name, family.samples[0].labels
    metric = name.removesuffix("_total") if family.type == "counter" else family.name
    kind = f"gauge_{_gauge_mode(metric)}" if family.type == "gauge" else family.type
    return Series(kind, mmap_key(metric, name, list(labels), list(labels.values()), family.documentation))


def _values_in(page: str) -> dict[Series, float]:
    """In those files a bucket holds only its own observations, and a histogram has no count."""
    values = {}
    comments, below = "", 0.0
    for line in page.split("\n"):
        if line.startswith("#"):
            comments = f"{line}\n" if line.startswith("# HELP") else f"{comments}{line}\n"
        elif line:
            name_and_labels, _, number = line.rpartition(" ")
            name, value = line.partition("{")[0], float(number)
            if name.endswith("_bucket"):
                value, below = value - below, value
            else:
                below = 0.0
            if not name.endswith("_count"):
                values[_series(comments, name_and_labels)] = value
    return values


class Worker:
    """This process's share of the folder."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder).resolve()
        self._pages: dict[Timer, tuple[str, dict[Series, float]]] = {}  # as each was last written
        self._files: dict[str, tuple[Any, int]] = {}  # by kind: its values, and the descriptor that has its lock
        self._start()
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.write)

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._gauges: set[Series] = set()
        self._has_warned = False
        threading.Thread(target=self._keep_writing, name="stagetimer", daemon=True).start()

    def _after_fork(self) -> None:
        """A child's timers start from nothing, and it gets files and a thread of its own."""
        for values, descriptor in self._files.values():
            values.close()
            os.close(descriptor)
        self._files.clear()
        self._pages = {timer: ("", {}) for timer in self._pages}
        self._start()

    def add(self, timer: Timer) -> None:
        with self._lock:
            self._pages.setdefault(timer, ("", {}))
            timer._around_reset = functools.partial(self._around_reset, timer)

    @contextlib.contextmanager
    def _around_reset(self, timer: Timer) -> Iterator[None]:
        with self._lock:
            self.write()
            yield
            self._pages[timer] = "", {}

    def _keep_writing(self) -> None:
        while True:
            time.sleep(_PERIOD_SECONDS)
            self.write()

    def write(self) -> None:
        with self._lock:
            try:
                self._write_changes()
                self._remove_gauges_of_the_dead()
            except OSError as error:
                if not self._has_warned:
                    logger.warning("stagetimer: cannot write the metrics into %s: %s", self._folder, error)
                self._has_warned = True

    def _write_changes(self) -> None:
        pages = {timer: timer.prometheus() for timer in self._pages}
        if all(page == self._pages[timer][0] for timer, page in pages.items()):
            return
        levels: dict[Series, list[float]] = {series: [] for series in self._gauges}
        for timer, page in pages.items():
            written = self._pages[timer][1]
            for series, value in _values_in(page).items():
                if series.kind.startswith("gauge"):
                    levels.setdefault(series, []).append(value)
                elif value > written.get(series, -1):
                    file = self._file(series.kind)
                    file.write_value(series.key, file.read_value(series.key)[0] + value - written.get(series, 0), 0)
                    written[series] = value
            self._pages[timer] = page, written
        self._gauges = set(levels)
        for series, values in levels.items():
            level = sum(values) if series.kind == "gauge_livesum" else max(values, default=0)
            self._file(series.kind).write_value(series.key, level, 0)

    def _file(self, kind: str) -> Any:
        """A file gets its name only once it is whole and locked. prometheus_client takes the pid from that name."""
        if kind not in self._files:
            path = self._folder / f"{kind}_{os.getpid()}.db_{uuid.uuid4().hex}{_SUFFIX}"
            draft = path.with_suffix(".draft")
            values = MmapedDict(draft)  # type: ignore[no-untyped-call]
            descriptor = os.open(draft, os.O_RDONLY)
            self._files[kind] = values, descriptor
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            draft.rename(path)
        return self._files[kind][0]

    def _remove_gauges_of_the_dead(self) -> None:
        for path in self._folder.glob(f"gauge_*{_SUFFIX}"):
            with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()

    def read_all(self) -> Iterable[Metric]:
        """The metrics of every worker, living or dead."""
        files = [str(path) for path in self._folder.glob(f"*{_SUFFIX}")]
        metrics: Iterable[Metric] = MultiProcessCollector.merge(files)  # type: ignore[no-untyped-call]
        return metrics


worker_in = functools.cache(Worker)
