"""A timer's profiles: their options, and the files that they write."""

import contextlib
import enum
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol, TypedDict

from . import _checks, _core, _process
from ._requests import Request, check
from ._torch_ops import TorchOps

Folder = str | os.PathLike[str]


class Output(enum.IntFlag):
    """What a profile writes. Combine them with `|`, or name them in text, such as "trace,workbook"."""

    TRACE = 1
    """A Chrome trace, for ui.perfetto.dev."""
    TABLE = 2
    """The op table, in the log."""
    STACKS = 4
    """Folded stacks, for a flame graph."""
    WORKBOOK = 8
    """The op table for Excel."""


class Options(TypedDict, total=False):
    """The keywords of Timer.profile and Timer.start_profile."""

    id: str | None
    steps: int
    warmup_steps: int | None
    request: Request | None
    outputs: Output | str | Iterable[str]
    ranks: str | Iterable[int] | None
    slow: _checks.Duration | None
    stall: _checks.Duration | None
    max_files: int
    max_bytes: int
    shapes: bool
    stacks: bool
    torch_ops: bool


class Capture(Protocol):
    """Another profiler, which is started and stopped with a profile's recording."""

    @property
    def suffix(self) -> str | None: ...
    def start(self, path: str | None) -> None: ...
    def stop(self) -> None: ...


def path_of(folder: Folder) -> bytes:
    path = os.fsencode(folder)
    if b"\0" in path:
        raise ValueError(f"a folder's name cannot hold a NUL, as {folder!r} does")
    return path


def _outputs(outputs: Output | str | Iterable[str]) -> int:
    if not isinstance(outputs, int):
        return _checks.flags("outputs", outputs, [name.lower() for name in Output.__members__])
    return _checks.whole("outputs", outputs, bits=len(Output))


def _threshold(name: str, value: _checks.Duration | None) -> int:
    """The header takes 0 for "none", so a threshold of 0 becomes the shortest that there is."""
    return 0 if value is None else max(1, _checks.nanoseconds(name, value))


class Profiler:
    """Starts and stops one timer's profiles, and gets their hooks."""

    def __init__(self, timer: _core.Timer) -> None:
        self._timer = weakref.ref(timer)
        self._writers: set[threading.Thread] = set()
        self.files: list[Path] = []
        self.capture: Capture | None = None
        self.take_file: Callable[[Path], None] = self.files.append

    def start(
        self,
        timer: _core.Timer,
        folder: Folder | None = None,
        *,
        steps: int = 0,
        id: str | None = None,
        outputs: Output | str | Iterable[str] = Output.TRACE,
        warmup_steps: int | None = None,
        ranks: str | Iterable[int] | None = None,
        request: Request | None = None,
        slow: _checks.Duration | None = None,
        stall: _checks.Duration | None = None,
        max_files: int = 100,
        max_bytes: int = 256 << 20,
        shapes: bool = True,
        stacks: bool = True,
        torch_ops: bool = False,
        capture: Capture | None = None,
        on_file: Callable[[Path], None] | None = None,
    ) -> list[Path]:
        """With `on_file`, that gets each file in place of the returned list."""
        if request is not None and not isinstance(request, Request):
            raise TypeError(f"request must be a Request, not {type(request).__name__}")
        if ranks is not None and not isinstance(ranks, Iterable):
            raise TypeError(f'ranks must be a list such as [0], or text such as "0,2-3", not {type(ranks).__name__}')
        if ranks is not None and not isinstance(ranks, str):
            ranks = ",".join(str(_checks.whole("a rank", rank)) for rank in ranks)
        if _core.profile_running(timer):
            raise RuntimeError("cannot start the profile: a profile is already running")
        files: list[Path] = []
        take_file = on_file or files.append
        if torch_ops:
            if capture is not None or slow is not None or stall is not None:
                raise ValueError("torch_ops cannot be combined with slow, stall or a capture")
            wanted = {name.lower() for name, bit in Output.__members__.items() if _outputs(outputs) & bit}
            capture = TorchOps(wanted, shapes, stacks, take_file)
            outputs, take_file = Output.TRACE, capture.on_file
        self.files, self.capture, self.take_file = files, capture, take_file
        status = _core.profile_start(
            timer=timer,
            profiler=self,
            follow=timer if request is None else request,
            dir=None if folder is None else path_of(folder),
            id=None if id is None else _checks.text("id", id),
            steps=_checks.whole("steps", steps, least=-1),
            outputs=_outputs(outputs),
            ranks=None if ranks is None else _checks.text("ranks", ranks),
            max_bytes=_checks.whole("max_bytes", max_bytes, least=1, bits=63),
            warmup_steps=0 if warmup_steps is None else _checks.whole("warmup_steps", warmup_steps) or -1,
            omit_shapes=not shapes,
            omit_stacks=not stacks,
            slower_than_ns=_threshold("slow", slow),
            stall_ns=_threshold("stall", stall),
            max_files=_checks.whole("max_files", max_files, least=1),
            captures=capture is not None,
            capture_suffix=None if capture is None else capture.suffix,
        )
        check(status, "start the profile", "its options do not fit together; the log says why")
        return files

    def stop(self, timer: _core.Timer) -> list[Path]:
        status = _core.profile_stop(timer)
        self.wait_for_writers()
        check(status, "write the profile")
        return self.files

    def wait_for_writers(self) -> None:
        for writer in self._writers.copy():
            if writer.is_alive() and writer is not threading.current_thread():
                writer.join()

    def on_file(self, path: str) -> None:
        self.take_file(Path(path))

    def on_waiting(self, _nothing: None) -> None:
        """The flight recorder's files are written by a thread of their own, so that no request waits for them."""
        writer = threading.Thread(target=self._flush, name="stagetimer", daemon=False)
        self._writers.add(writer)
        with contextlib.suppress(RuntimeError):  # the interpreter is ending, and the profile's stop writes them
            writer.start()

    def _flush(self) -> None:
        timer = self._timer()
        if timer is not None:
            _core.profile_flush(timer)  # the log says what could not be written
        self._writers.discard(threading.current_thread())

    def on_capture_start(self, path: str | None) -> str | None:
        """Returns why the capture could not start, for the log."""
        try:
            if self.capture is not None:
                self.capture.start(path)
        except Exception as error:  # noqa: BLE001 - the profile goes on without its capture
            return _checks.text("the error", str(error))
        return None

    def on_capture_stop(self, _nothing: None) -> None:
        if self.capture is not None:
            self.capture.stop()


def set_rank(rank: int, world_size: int) -> None:
    """Sets the rank for the profiles that start from now on, in place of the launcher's."""
    status = _core.set_rank(_checks.whole("rank", rank), _checks.whole("world_size", world_size, least=1))
    check(status, "set the rank", f"{rank} is not under the world size, {world_size}")
    _process.keep_rank()
