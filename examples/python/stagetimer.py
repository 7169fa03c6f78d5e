"""Stage timers for Python, through libstagetimer.so. Copy this file into your project. MIT licence.

    timer = stagetimer.Timer("Flux", sync=torch.cuda.synchronize)
    with timer.forward():
        with timer.stage("vae.decode"):
            image = vae.decode(latent)
    print(timer.table())

The library is the file that $STAGETIMER_LIBRARY names, or else the one beside this file, or else the one
that `make install` put on the system. Import this module before any C extension that includes stagetimer.h,
and the extension's scopes nest under Python's.

Scopes belong to their thread, so a block must not hold an `await` or a `yield`.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import inspect
import json
import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from ctypes import (
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

__all__ = ["Output", "Timer"]

# ---- The library, and what stagetimer.h declares ----

_SONAME = "libstagetimer.so.1"
_FAILED, _CANCELLED = 1, 2
_SyncHook = ctypes.CFUNCTYPE(c_int, c_void_p)
_FileHook = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class _Device(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("user", c_void_p),
        ("sync", _SyncHook),
        ("other_hooks", c_void_p * 7),
    )


class _Desc(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("targets", c_char_p),
        ("device", _Device),
        ("log_stages", c_bool),
        ("user", c_void_p),
        ("log", c_void_p),
        ("now_ns", c_void_p),
    )


class _ProfileDesc(ctypes.Structure):
    _fields_ = (
        ("dir", c_char_p),
        ("id", c_char_p),
        ("steps", c_int),
        ("outputs", c_uint),
        ("ranks", c_char_p),
        ("capture", c_void_p * 4),
        ("max_bytes", c_size_t),
        ("warmup_steps", c_int),
        ("omit_shapes", c_bool),
        ("omit_stacks", c_bool),
        ("slower_than_ns", c_uint64),
        ("max_files", c_uint),
        ("user", c_void_p),
        ("on_file", _FileHook),
        ("kernels", c_bool),
    )


class _Handle(c_uint64):
    """A stagetimer_scope. ctypes returns a subclass as it is, so it goes back to C without a conversion."""


def _load() -> tuple[ctypes.CDLL, ctypes.PyDLL]:
    beside = Path(__file__).resolve().with_name(_SONAME)
    path = os.environ.get("STAGETIMER_LIBRARY") or (str(beside) if beside.exists() else _SONAME)
    try:
        # Global, so that extensions which are loaded later share its state.
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL), ctypes.PyDLL(path)
    except OSError as error:
        raise ImportError(f"{error}; run `make shared`, and set STAGETIMER_LIBRARY to the result") from None


# Calls that may wait let other threads run. Brief ones keep the interpreter's lock, because getting it back
# from a busy thread takes milliseconds, which would be added to the stage.
_WAITING, _BRIEF = _load()


def _function(library: ctypes.CDLL, name: str, result: type | None) -> Callable[..., Any]:
    """Has no argtypes, which would double the cost of a call: pass only bytes, C ints and ctypes values."""
    function = library[f"stagetimer_{name}"]
    function.restype = result
    return function


_create = _function(_WAITING, "create", c_void_p)
_destroy = _function(_WAITING, "destroy", None)
_push_forward = _function(_WAITING, "push_forward", _Handle)
_pop_forward = _function(_WAITING, "pop", None)
_format_json = _function(_WAITING, "format_json", c_size_t)
_format_table = _function(_WAITING, "format_table", c_size_t)
_profile_start = _function(_WAITING, "profile_start", c_int)
_profile_stop = _function(_WAITING, "profile_stop", c_int)
_strerror = _function(_BRIEF, "strerror", c_char_p)
_current = _function(_BRIEF, "current", c_void_p)
_set_outcome = _function(_BRIEF, "set_outcome", None)
_push = _function(_BRIEF, "push", _Handle)
_push_step = _function(_BRIEF, "push_step", _Handle)
_pop = _function(_BRIEF, "pop", None)
_count = _function(_BRIEF, "count", None)
_gauge = _function(_BRIEF, "gauge", None)
_mark = _function(_BRIEF, "mark", None)


@functools.lru_cache(maxsize=4096)
def _text(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    return name.encode(errors="replace").replace(b"\0", b"?")


def _check(status: int, what: str) -> None:
    if status:
        raise RuntimeError(f"cannot {what}: {_strerror(status).decode()}")


# ---- Scopes ----

# An exception cannot cross C. One that a sync callback raises waits here, by thread, until the call returns.
_raised: dict[int, BaseException] = {}

_OVERLAP = "stagetimer: forwards overlap on one thread, so their times are wrong; keep await and yield out"


def _sync_hook(sync: Callable[[], object]) -> Callable[[int], int]:
    def hook(_user: int) -> int:
        try:
            sync()
        except BaseException as error:  # noqa: BLE001 - Ctrl-C too must come out on the other side
            _raised.setdefault(threading.get_ident(), error)
            return 1
        return 0

    return _SyncHook(hook)


def _raise_from_sync() -> None:
    error = _raised.pop(threading.get_ident(), None)
    if error is not None:
        raise error


class _Scope:
    """A stage or a step, for one `with`. It has no __init__, which would cost as much as the push."""

    __slots__ = ("argument", "handle", "push")
    push: Callable[..., _Handle]
    argument: bytes | c_int64
    handle: _Handle

    def __enter__(self) -> None:
        self.handle = self.push(self.argument)
        if _raised and threading.get_ident() in _raised:
            _pop(self.handle)
            _raise_from_sync()

    def __exit__(self, _kind: object, _error: object, _traceback: object) -> None:
        _pop(self.handle)
        if _raised:
            _raise_from_sync()


@contextlib.contextmanager
def _forward(timer: Timer) -> Iterator[None]:
    outer = _current()
    handle = _push_forward(timer._timer)
    request = _current()
    try:
        _raise_from_sync()
        yield
    except BaseException as error:
        # A forward that joined another leaves the verdict to that one, which may yet catch the exception.
        if request != outer and request == _current():
            _set_outcome(c_void_p(request), _FAILED if isinstance(error, Exception) else _CANCELLED)
        raise
    finally:
        was_cut_short = request != _current()
        _pop_forward(handle)
        _raise_from_sync()
        if was_cut_short:
            warnings.warn(_OVERLAP, stacklevel=3)


# ---- Patching methods ----


def _as_stage(method: Callable[..., Any], path: str) -> Callable[..., Any]:
    name = _text(path)

    def timed(*args: Any, **kwargs: Any) -> Any:
        handle = _push(name)
        try:
            if _raised:
                _raise_from_sync()
            return method(*args, **kwargs)
        finally:
            _pop(handle)
            if _raised:
                _raise_from_sync()

    return timed


def _as_forward(method: Callable[..., Any], timer: Timer) -> Callable[..., Any]:
    def timed(*args: Any, **kwargs: Any) -> Any:
        with timer.forward():
            return method(*args, **kwargs)

    return timed


def _follow(owner: Any, parts: list[str]) -> Any:
    """The object at a path such as ["model", "blocks[0]"]."""
    for part in parts:
        indexed = re.fullmatch(r"(\w+)\[(-?\d+)\]", part)
        owner = getattr(owner, indexed[1])[int(indexed[2])] if indexed else getattr(owner, part)
    return owner


def _patch(timer: Timer, pipeline: object, path: str) -> None:
    """Raises AttributeError, LookupError or TypeError if the path is not that of a method that can be timed."""
    *parents, name = path.split(".")
    owner = _follow(pipeline, parents)
    method = getattr(owner, name)
    if not callable(method):
        raise TypeError("it is not callable")
    if name.startswith("__") and name.endswith("__"):
        raise TypeError(f"Python looks {name} up in the class, and would not see the patch")
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_lazy(method) for is_lazy in lazy):
        raise TypeError("it returns before its work is done, as a coroutine or a generator")
    if getattr(method, "_stagetimer_patch", None) is method:
        method = method.__wrapped__  # a second patch replaces the first
    timed = _as_forward(method, timer) if path == "forward" else _as_stage(method, path)
    functools.update_wrapper(timed, method)
    vars(timed)["_stagetimer_patch"] = timed  # not a flag, since other decorators copy attributes
    setattr(owner, name, timed)


# ---- The interface ----


class Output(enum.IntFlag):
    """What a profile writes; the op table goes to stderr. Combine them with `|`."""

    TRACE = 1
    TABLE = 2
    STACKS = 4
    WORKBOOK = 8


def _close(timer: c_void_p, _hooks: list[object]) -> None:
    """Runs before the interpreter ends, and keeps the hooks alive until C can no longer call them."""
    pointer = c_void_p(timer.value)
    timer.value = None  # "off", for whoever still uses it
    _destroy(pointer)


class Timer:
    """One pipeline's timer. Any thread may use it, and each thread has its own request.

    `sync` waits for the device, at each end of a stage; without it, a GPU's stages time only the launches.
    """

    def __init__(self, name: str = "Pipeline", sync: Callable[[], object] | None = None) -> None:
        desc = _Desc(name=_text(name))
        if sync is not None:
            if not callable(sync):
                raise TypeError("sync must be a function, such as torch.cuda.synchronize")
            desc.device = _Device(name=b"device", sync=_sync_hook(sync))
        self._timer = c_void_p(_create(ctypes.byref(desc)))
        self._hooks: list[object] = [desc]
        weakref.finalize(self, _close, self._timer, self._hooks)

    def forward(self) -> contextlib.AbstractContextManager[None]:
        """Starts a request, or joins the one that the thread is in. An exception fails the request."""
        return _forward(self)

    def stage(self, name: str) -> contextlib.AbstractContextManager[None]:
        """A stage of the thread's request."""
        scope = _Scope()
        scope.push = _push
        scope.argument = _text(name)
        return scope

    def step(self, index: int) -> contextlib.AbstractContextManager[None]:
        """One iteration of the loop."""
        scope = _Scope()
        scope.push = _push_step
        scope.argument = c_int64(index)
        return scope

    def count(self, name: str, amount: float = 1) -> None:
        """Adds up, and is reported with its rate: tokens, bytes."""
        _count(_text(name), c_double(amount))

    def gauge(self, name: str, level: float) -> None:
        """Keeps the highest level: bytes in use, a queue's length."""
        _gauge(_text(name), c_double(level))

    def mark(self, name: str) -> None:
        """Notes the time since the request began. Only the first counts."""
        _mark(_text(name))

    def wrap(self, pipeline: object, paths: Iterable[str]) -> None:
        """Times methods by path, such as "vae.encode" or "blocks[0].forward", and warns of any that it cannot.

        The pipeline's own `forward`, if it has one, becomes the request.
        """
        if isinstance(paths, str):
            raise TypeError(f"paths must be a list, such as [{paths!r}]")
        own = ["forward"] if hasattr(pipeline, "forward") else []
        for path in dict.fromkeys([*own, *paths]):
            try:
                _patch(self, pipeline, path)
            except (AttributeError, LookupError, TypeError) as error:
                warnings.warn(f"stagetimer: cannot time {path}: {error}", stacklevel=2)

    @property
    def stage_durations(self) -> dict[str, float]:
        """The seconds of each stage of this thread's last request: {"Flux.vae.decode": 0.048213}."""
        durations: dict[str, float] = json.loads(self._read(_format_json))
        return durations

    def table(self) -> str:
        """The same request as a table, with its counts, gauges and marks."""
        return self._read(_format_table)

    @contextlib.contextmanager
    def profile(
        self, folder: str | os.PathLike[str] | None = None, *, steps: int = 0, outputs: Output = Output.TRACE
    ) -> Iterator[list[Path]]:
        """Records the block, or only `steps` steps of it. The list has the files' paths once it has ended."""
        files: list[Path] = []
        on_file = _FileHook(lambda _user, path: files.append(Path(os.fsdecode(path))))
        desc = _ProfileDesc(steps=steps, outputs=outputs, on_file=on_file)
        desc.dir = None if folder is None else os.fsencode(folder)
        _check(_profile_start(self._timer, ctypes.byref(desc)), "start the profile")
        self._hooks[1:] = [on_file]
        try:
            yield files
        finally:
            status = _profile_stop(self._timer)
            _raise_from_sync()
        _check(status, "write the profile")

    def _read(self, format_into: Callable[..., int]) -> str:
        size = 4096
        while True:
            buffer = ctypes.create_string_buffer(size)
            length = format_into(self._timer, buffer, c_size_t(size))
            if length < size:
                return buffer.value.decode()
            size = 2 * length
