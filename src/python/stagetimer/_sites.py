"""Reads from a function's code whether one of its `with` statements holds an `await` or a `yield`.

Python does not say when a frame is suspended, so the extension has to know in advance whether a block can be.
Code that is not understood counts as AWAITS, whose times are right in any block that holds no `yield`.
"""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType

RUNS_THROUGH, AWAITS, YIELDS, DELEGATES = range(4)  # as in extension.h

_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _operation(code: bytes, offset: int) -> str:
    return dis.opname[code[offset]]


def _neighbour(code: bytes, offset: int, direction: int) -> int:
    """The offset of the next or the previous instruction."""
    offset += 2 * direction
    while _operation(code, offset) in ("CACHE", "EXTENDED_ARG"):
        offset += 2 * direction
    return offset


def _enters_a_with(code: bytes, offset: int) -> bool:
    if _operation(code, offset) == "CALL":  # since Python 3.14
        return _operation(code, _neighbour(code, offset, -1)) == "LOAD_SPECIAL"
    return _operation(code, offset) in ("SETUP_WITH", "BEFORE_WITH")


def _body(function: CodeType, offset: int) -> Callable[[int], bool]:
    """Tells for an instruction whether it is in the body of the `with` that is entered at `offset`."""
    if sys.version_info < (3, 11):
        end: int = next(each.argval for each in dis.get_instructions(function) if each.offset == offset)
        return lambda other: offset < other < end

    table = vars(dis.Bytecode(function))["exception_entries"]

    def handler(of: int) -> int | None:
        return next((entry.target for entry in table if entry.start <= of < entry.end), None)

    own = handler(_neighbour(function.co_code, offset, 1))

    def is_inside(other: int | None) -> bool:
        """An exception in the body reaches the statement's handler, perhaps through those of inner ones."""
        while other is not None and other != own:
            other = handler(other)
        return other is not None

    return is_inside


def _is_await(function: CodeType, offset: int) -> bool:
    code = function.co_code
    delegates = "YIELD_FROM" == _operation(code, offset) or "SEND" == _operation(code, _neighbour(code, offset, -1))
    return delegates and not function.co_flags & inspect.CO_GENERATOR


@functools.lru_cache(maxsize=4096)
def classify(function: CodeType, offset: int) -> int:
    """What may interrupt the block that the instruction at `offset` enters."""
    code = function.co_code
    if not 0 <= offset < len(code) or not _enters_a_with(code, offset):
        return DELEGATES if function.co_name in ("__enter__", "__aenter__") else AWAITS
    if not function.co_flags & _SUSPENDABLE:
        return RUNS_THROUGH
    is_inside = _body(function, offset)
    pauses = (at for at in range(0, len(code), 2) if _operation(code, at) in ("YIELD_VALUE", "YIELD_FROM"))
    kinds = (AWAITS if _is_await(function, at) else YIELDS for at in pauses if is_inside(at))
    return max(kinds, default=RUNS_THROUGH)
