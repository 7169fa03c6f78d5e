"""The timer of one pipeline."""

import atexit
import contextlib
import json
import sys
import types
import weakref
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

from . import _checks, _core, _decorators, _devices, _instrument, _log, _process, _profiles, _sites, _steps, _wrap
from ._requests import Labels, Readable, Request, check
from ._torch_ops import TorchOps

if TYPE_CHECKING:
    from typing_extensions import Unpack

Item = TypeVar("Item")
Timing = Literal["sync", "events", "host"]

_core.connect(Request, _log.log, _sites.classify, _decorators.decorate, _decorators.follow)
_timers: "weakref.WeakSet[Timer]" = weakref.WeakSet()
_SUMMARY, _OPEN_REQUESTS, _OP_TABLE = range(3)  # as in reports.c


class Summary(dict[str, Any]):
    """A dict that prints as a table."""

    text: str

    def __str__(self) -> str:
        return self.text


class OpenRequests(list[dict[str, Any]]):
    """A list that prints as text."""

    text: str

    def __str__(self) -> str:
        return self.text


class Timer(_core.Timer, Readable):
    """One pipeline's timer. Any thread and any task may use it.

    | Argument | Meaning |
    |---|---|
    | `name` | Prefixes the keys of `stage_durations`, and labels the metrics |
    | `sync` | A function that waits for the device, called at each end of a stage |
    | `device` | A `Device`, in place of `sync`. With neither, the timer waits for PyTorch's accelerator |
    | `timing` | "sync", "events" or "host", as for `set_timing` |
    | `measures` | "cpu", "memory" or both, as for `set_measures` |
    | `targets` | Times only these stages, such as `["vae.*", "diffuse"]` |
    | `log_stages` | Logs a "took" line as each stage ends |
    | `clock` | A function that returns nanoseconds as an int, in place of the real clock, for tests |
    """

    def __init__(
        self,
        name: str = "Pipeline",
        sync: Callable[[], object] | None = None,
        *,
        device: _devices.Device | None = None,
        timing: Timing | None = None,
        measures: str | Iterable[str] | None = None,
        targets: str | Iterable[str] | None = None,
        log_stages: bool = False,
        clock: Callable[[], int] | None = None,
    ) -> None:
        if sync is not None and device is not None:
            raise ValueError("give sync or device, not both")
        if clock is not None and not callable(clock):
            raise TypeError("clock must be a function, such as time.monotonic_ns")
        chosen = None if targets is None else ",".join(_checks.words("targets", targets))
        profiler = _profiles.Profiler(self)
        hooks = types.SimpleNamespace(on_waiting=profiler.on_waiting, **({} if clock is None else {"clock": clock}))
        _core.create(self, _checks.text("name", name), chosen, log_stages, hooks)
        self._name, self._profiler = name, profiler
        self._around_reset: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        _timers.add(self)
        self._takes_accelerator = True  # PyTorch's, unless the timer is given a device
        if sync is not None or device is not None:
            self.set_device(device if sync is None else _devices.SyncOnly(sync))
        if timing is not None:
            self.set_timing(timing)
        if measures is not None:
            self.set_measures(measures)
        _process.adopt(self)

    @property
    def name(self) -> str:
        """The pipeline's name."""
        return self._name

    def __repr__(self) -> str:
        return f"Timer({self._name!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a timer stays in its process; make one in each, and send request.tree() between them")

    def __deepcopy__(self, _memo: object) -> "Timer":
        """A copy of a model that holds a timer goes on using that timer."""
        return self

    # ---- Settings, for the requests that start afterwards ----

    def set_device(self, device: _devices.Device | None) -> None:
        """Gives the timer a device, or with None takes it away."""
        _core.set_device(self, device, None if device is None else _devices.name_of(device))
        self._takes_accelerator = False

    def set_timing(self, timing: Timing) -> None:
        """With "sync", a stage waits for the device at both ends. With "events" it queues markers instead, and only
        the request's end waits. With "host" there is no device call."""
        _core.set_timing(self, _checks.choice("timing", timing, ("sync", "events", "host")))

    def set_measures(self, measures: str | Iterable[str]) -> None:
        """With "cpu", stages say how long they ran, waited for a core and were blocked. With "memory" they give
        their peak and growth. "cpu,memory" is both, and "" neither."""
        _core.set_measures(self, _checks.flags("measures", measures, ("cpu", "memory")))

    def set_enabled(self, enabled: bool) -> None:
        """Switches the timer. Blocks that are open still end."""
        _core.set_enabled(self, enabled)

    # ---- Timing ----

    def steps(self, items: Iterable[Item] | AsyncIterable[Item], start: int = 0) -> _steps.Steps[Item]:
        """For `for` and `async for`: makes each turn of the loop a step, numbered from `start`."""
        if not isinstance(items, Iterable | AsyncIterable) and not hasattr(items, "__getitem__"):
            raise TypeError(f"steps() takes what a loop runs over, such as range(30), not {type(items).__name__}")
        return _steps.Steps(self, items, _checks.whole("start", start, least=-(2**62), bits=62))

    def request(self, id: str | None = None, labels: Labels | None = None) -> Request:
        """Starts a request that outlives a block. Finish it with `finish()`; one that is dropped is cancelled."""
        return _core.request(self, id, labels)

    def use(self, *requests: Request | Iterable[Request]) -> _core.Block[Request]:
        """A block whose stages are charged to a request. With several requests, or a list, it is a batch, and each
        member is charged the full time. An exception that leaves the block becomes the requests' outcome."""
        if len(requests) == 1 and isinstance(requests[0], Iterable):
            return _core.use(*requests[0], is_batch=True)
        return _core.use(*requests)

    # ---- Timing code that is not yours ----

    def wrap(self, pipeline: object, paths: Iterable[str], step_ends: str | None = None) -> _wrap.Patch:
        """Times an object's methods and modules by path, such as "vae.decode", "unet" or "blocks[*]", and warns of
        any that it cannot. The object's own call, `forward` or `generate` starts the request. With `step_ends`, such as
        "scheduler.step", each turn of the loop that calls that method is a step."""
        return _wrap.wrap(self, pipeline, paths, step_ends)

    def instrument(self, pipeline: object) -> _wrap.Patch:
        """Finds the request, the stages and the steps of a diffusers pipeline or a transformers model."""
        return _instrument.instrument(self, pipeline)

    # ---- Reading ----

    def _own(self) -> Request | None:
        return _core.current(self, True)

    def latest(self) -> Request | None:
        """The last request that finished, whoever ran it."""
        return _core.latest(self)

    @property
    def totals(self) -> Request:
        """All the timer's work since it was made or reset. `timer.use(timer.totals)` charges the timer and no request."""
        return _core.totals(self)

    def summary(self) -> Summary:
        """Each stage's percentiles over all requests, as a dict. `print()` shows it as a table."""
        summary = Summary(json.loads(_core.format_summary(self)))
        summary.text = _log.in_python(_core.printed(self, _SUMMARY)[1])
        return summary

    def open_requests(self) -> OpenRequests:
        """The requests in flight with their open stages, oldest first, as a list. `print()` shows it as text."""
        requests = OpenRequests(json.loads(_core.format_open(self))["requests"])
        requests.text = _log.in_python(_core.printed(self, _OPEN_REQUESTS)[1])
        return requests

    def prometheus(self) -> str:
        """This process's metrics of the timer, in Prometheus's text format."""
        return _core.format_prometheus(self)

    def reset(self) -> None:
        """Forgets the summary, the totals and the metrics, as after a warm-up."""
        with self._around_reset():
            _core.reset(self)

    # ---- Profiles ----

    @contextlib.contextmanager
    def profile(
        self, folder: _profiles.Folder | None = None, **options: "Unpack[_profiles.Options]"
    ) -> Iterator[list[Path]]:
        """Records the block, with the options of `start_profile`. The list has the files once the block has ended."""
        files = self.start_profile(folder, **options)
        try:
            yield files
        except BaseException:
            with contextlib.suppress(RuntimeError):  # the log has it, and the block's own error matters more
                self.stop_profile()
            raise
        self.stop_profile()

    def start_profile(
        self, folder: _profiles.Folder | None = None, **options: "Unpack[_profiles.Options]"
    ) -> list[Path]:
        """Starts a profile; a timer has one at a time. Returns a list that gets each file as it is written.

        | Option | Meaning |
        |---|---|
        | `folder` | By default `$STAGETIMER_PROFILE_DIR`, or `./logs` |
        | `id` | Starts the files' names |
        | `steps` | Records only this many steps, after the warm-up; -1 is every step. By default every stage |
        | `warmup_steps` | 1 by default |
        | `request` | The request whose steps are recorded; by default the first to run a step |
        | `outputs` | An `Output`, or text such as "trace,workbook" |
        | `ranks` | Those that write, such as `[0]` or "0,2-3"; by default all |
        | `slow` | The flight recorder: writes each request that takes longer, such as "250ms", or fails |
        | `stall` | The flight recorder: writes the moments around each longer interval between two steps |
        | `max_files` | How many files the flight recorder writes; 100 by default |
        | `max_bytes` | A cap on the profile's memory; 256 MiB by default |
        | `shapes`, `stacks` | False leaves ops' shapes out, or the workbook's stacks |
        | `torch_ops` | Runs PyTorch's profiler too, and puts its ops under the stages. It always writes the trace |
        """
        return self._profiler.start(self, folder, **options)

    def stop_profile(self) -> list[Path]:
        """Stops the profile, writes it, and returns its files. With none running it does nothing."""
        return self._profiler.stop(self)

    def snapshot_profile(self) -> list[Path]:
        """Writes what the flight recorder holds now, and returns the new files. The recorder goes on."""
        earlier = len(self._profiler.files)
        check(_core.profile_snapshot(self), "write a snapshot", "no flight recorder is running")
        return self._profiler.files[earlier:]

    def discard_profile(self) -> None:
        """Stops the profile and writes nothing."""
        _core.profile_discard(self)
        self._profiler.wait_for_writers()

    def save_profile(self, folder: _profiles.Folder) -> list[Path]:
        """Writes the outputs that the last profile could not write into another folder, and returns its files."""
        check(_core.profile_save(self, _profiles.path_of(folder)), "save the profile")
        return self._profiler.files

    @property
    def is_profiling(self) -> bool:
        """True from a profile's start until it is stopped."""
        return _core.profile_running(self)

    def op_table(self, by: str = "name", sort: str = "default", limit: int | None = 50) -> str:
        """The op table of the last profile that stopped. `by` is "name", "shape" or "stack". `sort` is "default",
        "self_cpu", "cpu", "self_device", "device" or "calls". A `limit` of None gives every row."""
        grouping = _checks.choice("by", by, ("name", "shape", "stack"))
        order = _checks.choice("sort", sort, ("default", "self_cpu", "cpu", "self_device", "device", "calls"))
        rows = sys.maxsize if limit is None else _checks.whole("limit", limit, least=1)
        capture = self._profiler.capture
        if isinstance(capture, TorchOps) and capture.merged_trace is not None:
            return capture.op_table(by, sort, rows)
        status, text = _core.printed(self, _OP_TABLE, grouping, order, rows)
        check(status, "make the op table")
        return text


def checked(timer: object) -> Timer:
    if not isinstance(timer, Timer):
        raise TypeError(f"timer must be a stagetimer.Timer, not {type(timer).__name__}")
    return timer


@atexit.register
def stop_profiles() -> None:
    """Writes the profiles that are still running, while their hooks can still run Python."""
    for timer in list(_timers):
        if timer.is_profiling:
            with contextlib.suppress(RuntimeError):  # the log has said why
                timer.stop_profile()
