"""Makes each turn of someone else's loop a step, given only the call that ends a turn.

A step begins with the first hooked call that is made from inside the loop, and ends when the ending call
returns. Which calls those are is read from the callers' bytecode. So a text encoder that runs before the loop,
and a decoder that runs after it, are in no step, even in the first request.
"""

from __future__ import annotations

import contextvars
import dis
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from . import _core
from ._log import logger
from ._patching import Function, Hook, Layer

if TYPE_CHECKING:
    from ._timer import Timer

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_NEVER_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "JUMP_ABSOLUTE",
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE",
    "RERAISE",
)


def _loops_in(code: CodeType) -> list[range]:
    """The bytecode offsets of each loop, with the innermost of nested loops first."""
    ends: dict[int, int] = {}
    targets = set()
    is_reached = True  # without an exception: a handler is placed last, and its jump back is no loop
    for instruction in dis.get_instructions(code):
        if not is_reached and instruction.offset not in targets:
            continue
        if instruction.opcode in _JUMPS:
            targets.add(instruction.argval)
            if instruction.argval < instruction.offset:
                ends[instruction.argval] = instruction.offset
        is_reached = not instruction.opname.startswith(_NEVER_FALL_THROUGH)
    return [range(start, ends[start]) for start in sorted(ends, reverse=True)]


def _turn_up_to(code: CodeType, offset: int) -> list[range]:
    """The innermost loop around a call, from its start until that call is made. Empty if there is no loop.

    In `scheduler.step(model(x))` the name is loaded first, but the call has the line's last instruction.
    """
    loop = next((loop for loop in _loops_in(code) if offset in loop), None)
    if loop is None:
        return []
    own_line = next(line for start, end, line in code.co_lines() if start <= offset < end)
    return [range(loop.start, max(end for start, end, line in code.co_lines() if line == own_line and start in loop))]


def _turns_in(code: CodeType, method: str) -> list[range]:
    """The parts of loops that lead up to `method`, or failing that to a helper such as `do_step` for `step`."""
    names = [name for name in code.co_names if name == method]
    names = names or [name for name in code.co_names if method in name.split("_")]
    if not names:
        return []
    uses = [use for use in dis.get_instructions(code) if use.opname.startswith("LOAD") and use.argval in names]
    return [turn for use in uses for turn in _turn_up_to(code, use.offset)]


class _Progress:
    """How far one request has come in its loops."""

    def __init__(self, request: object) -> None:
        self.request = request
        self.index = 0
        self.has_timed_any = False
        self.step: Any = None  # the block of the step that is open
        self.is_in_call = False  # whether a hooked call is running inside that step
        self.has_turn_ended = False

    def begin_step(self, timer: Timer) -> None:
        self.step = timer.step(self.index)
        self.index += 1
        self.has_timed_any = True
        self.step.__enter__()

    def end_step(self) -> None:
        step, self.step = self.step, None
        self.is_in_call = self.has_turn_ended = False
        if step is not None:
            step.__exit__(None, None, None)


_progress: contextvars.ContextVar[_Progress | None] = contextvars.ContextVar("stagetimer.loop", default=None)


def _current_progress() -> _Progress | None:
    request = _core.current()
    if request is None:
        return None
    progress = _progress.get()
    if progress is None or progress.request is not request:
        progress = _Progress(request)
        _progress.set(progress)
    return progress


def _call_request(call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a request's outermost call. A loop around this frame is not the request's."""
    before = _progress.get()
    was_in_step = before is not None and before.step is not None
    try:
        return call(*args, **kwargs)
    finally:
        progress = _progress.get()
        if progress is not None and not (was_in_step and progress is before):
            progress.end_step()


def as_request(call: Function) -> Function:
    return lambda *args, **kwargs: _call_request(call, *args, **kwargs)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not _call_request.__code__:
        yield frame
        frame = frame.f_back


class Loop:
    """Hooks for the calls of a loop whose turns end with the method at `path`."""

    def __init__(self, timer: Timer, path: str) -> None:
        self._timer, self._path = timer, path
        self._method = path.rpartition(".")[2]
        # By the code's id, since hashing code is slow. Holding the code keeps the id its own.
        self._turns: dict[int, tuple[CodeType, list[range]]] = {}
        self._has_warned = False
        # They share a name, so a call that was given both, in this order, only ends a step.
        self.may_begin = Hook(Layer.STEP, "loop", self._may_begin)
        self.ends = Hook(Layer.STEP, "loop", self._ends)

    def _turns_of(self, code: CodeType) -> list[range]:
        if id(code) not in self._turns:
            self._turns[id(code)] = code, _turns_in(code, self._method)
        return self._turns[id(code)][1]

    def _is_called_in_turn(self) -> bool:
        return any(frame.f_lasti in turn for frame in _callers() for turn in self._turns_of(frame.f_code))

    def _miss_step(self) -> None:
        """The names did not show which loop it is, but the ending call's callers do, for the next turn."""
        for frame in _callers():
            known = self._turns_of(frame.f_code)
            if any(frame.f_lasti in loop for loop in _loops_in(frame.f_code)):
                known += [turn for turn in _turn_up_to(frame.f_code, frame.f_lasti) if turn not in known]
                break
        self._has_warned = True
        logger.warning(
            "a step is left out, because no timed call was seen in its loop before %s; "
            "wrap the call that begins each turn, or use timer.steps",
            self._path,
        )

    def _may_begin(self, call: Function) -> Function:
        """For a call that begins a step if it is made inside the loop."""

        def in_loop(*args: Any, **kwargs: Any) -> Any:
            progress = _current_progress()
            if progress is None or progress.is_in_call:
                return call(*args, **kwargs)
            if progress.step is None and self._is_called_in_turn():
                progress.begin_step(self._timer)
            progress.is_in_call = is_in_step = progress.step is not None
            goes_on = False
            try:
                result = call(*args, **kwargs)
                goes_on = is_in_step and not progress.has_turn_ended
                return result
            finally:
                progress.is_in_call = False
                if not goes_on:  # this includes a step that began inside the call, and cannot outlast it
                    progress.end_step()

        return in_loop

    def _ends(self, call: Function) -> Function:
        """For the call that ends a step. Inside another hooked call, the step lasts until that one returns."""

        def ending(*args: Any, **kwargs: Any) -> Any:
            progress = _current_progress()
            if progress is None:
                return call(*args, **kwargs)
            if not progress.has_timed_any:
                progress.index += 1
                if not self._has_warned:
                    self._miss_step()
            was_in_call, progress.is_in_call = progress.is_in_call, True
            try:
                return call(*args, **kwargs)
            finally:
                progress.has_turn_ended = True
                if not was_in_call:
                    progress.end_step()

        return ending
