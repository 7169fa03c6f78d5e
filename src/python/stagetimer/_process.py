"""What timers learn from the process around them: PyTorch, the garbage collector, and multiprocessing.

Nothing here imports those. Each part is set up when the program has made a timer and imported what it needs.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _core, _pools
from ._accelerator import Accelerator
from ._imports import when_imported
from ._log import logger

if TYPE_CHECKING:
    from ._timer import Timer

# Weak references rather than a WeakSet, since a collection on another thread must be able to copy the list.
_timers: list[weakref.ref[Timer]] = []
_preparations: list[Callable[[Timer], None]] = []


def _live_timers() -> list[Timer]:
    return [timer for reference in list(_timers) if (timer := reference()) is not None]


def adopt(timer: Timer) -> None:
    """For each new timer."""
    _timers.append(weakref.ref(timer, _timers.remove))
    _watch_process()
    for prepare in _preparations:
        prepare(timer)


@functools.cache
def _watch_process() -> None:
    gc.callbacks.append(_on_collection)
    when_imported("torch", _meet_torch)
    when_imported("torch._dynamo", _time_compilations)
    when_imported("multiprocessing.util", _meet_multiprocessing)
    when_imported("multiprocessing.pool", functools.partial(_pools.watch, _is_any_profiling))


def _prepare(timer: Timer) -> None:
    for prepare in _preparations:
        prepare(timer)


def before_each_request(prepare: Callable[[Timer], None]) -> None:
    """Also before each profile. A program that needs none of this does not pay for the call."""
    if prepare not in _preparations:
        _preparations.append(prepare)
        _core.before_request(_prepare)


# ---- PyTorch ----


class _Torch:
    """Gives timers PyTorch's accelerator and rank. A program may set up either at any time."""

    is_rank_given = False  # by stagetimer.set_rank, which comes first

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._accelerator: Accelerator | None = None
        self._group: Callable[[], object] = lambda: None

    def find_accelerator(self) -> Accelerator | None:
        if self._accelerator is None and hasattr(self._torch, "accelerator"):
            try:
                found = self._torch.accelerator.current_accelerator()  # the one that it is built for
            except RuntimeError:  # PyTorch 2.6 says "none" in this way
                found = None
            self._accelerator = None if found is None else Accelerator(self._torch, found.type)
        return self._accelerator

    def prepare(self, timer: Timer) -> None:
        if timer._takes_accelerator and self.find_accelerator():
            timer.set_device(self._accelerator)
        distributed = self._torch.distributed
        group = distributed.group.WORLD if hasattr(distributed, "group") else None
        if group is not None and group is not self._group() and not self.is_rank_given:
            self._group = weakref.ref(group)
            _core.set_rank(distributed.get_rank(), distributed.get_world_size())


def keep_rank() -> None:
    _Torch.is_rank_given = True


def _meet_torch(torch: Any) -> None:
    # These two are what record_function calls. Called directly, they leave no Python frames in the profile.
    autograd = torch._C._autograd
    _core.mirror_scopes(
        vars(torch.autograd.profiler),
        "_is_profiler_enabled",
        autograd._record_function_with_args_enter,
        autograd._record_function_with_args_exit,
    )
    seen = _Torch(torch)
    before_each_request(seen.prepare)
    for timer in _live_timers():
        if timer._takes_accelerator and _core.current(timer) is not None and seen.find_accelerator():
            logger.warning("PyTorch was imported inside a request, so that request does not wait for the device")
        seen.prepare(timer)


# ---- Pauses ----


@contextlib.contextmanager
def _pause(name: str) -> Iterator[None]:
    """An op in the caller's request. It holds up other timers too, so each running profile also gets it."""
    request = _core.current()
    with contextlib.ExitStack() as ops:
        for timer in _live_timers():
            if request is not None and request is _core.current(timer):
                # An ordinary op can hold others, but sets a ContextVar, which is unsafe during a collection.
                ops.enter_context(_core.op(name) if name == "gc" else timer.op(name))
            elif timer.is_profiling:
                ops.enter_context(_core.op(name, timer.totals))
        yield


_collections: list[contextlib.AbstractContextManager[None]] = []  # the one that is running, if any


def _on_collection(phase: str, details: dict[str, int]) -> None:
    if details["generation"] < 2:
        return
    if phase == "start":
        _collections.append(_pause("gc"))
        _collections[-1].__enter__()
    elif _collections:
        _collections.pop().__exit__(None, None, None)


def _time_compilations(dynamo: Any) -> None:
    """Dynamo's own callbacks are forgotten by `torch.compiler.reset()`, and may end on another thread."""
    handler = getattr(dynamo, "callback_handler", None)
    with_callbacks = getattr(handler, "install_callbacks", None)
    if handler is None or with_callbacks is None:
        return

    @contextlib.contextmanager
    def timed(*args: Any, **kwargs: Any) -> Iterator[None]:
        with _pause("compile"), with_callbacks(*args, **kwargs):
            yield

    handler.install_callbacks = timed


# ---- Workers ----


def _is_any_profiling() -> bool:
    return any(timer.is_profiling for timer in _live_timers())


def _meet_multiprocessing(util: Any) -> None:
    """A forked worker leaves by os._exit, which skips `atexit`, but runs multiprocessing's finalizers first."""
    from ._timer import stop_profiles

    def write_at_exit(_owner: object = None) -> None:
        util.Finalize(None, stop_profiles, exitpriority=-100)

    util.register_after_fork(sys.modules[__name__], write_at_exit)
    if util.process.parent_process() is not None:
        write_at_exit()
