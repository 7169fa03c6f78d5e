"""Requests: changing one, and reading it."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NoReturn, TypedDict, TypeVar, cast

from . import _checks, _core, _log

Outcome = Literal["succeeded", "failed", "cancelled"]
Labels = Mapping[str, str | int | float | None]
Answer = TypeVar("Answer")
_NO_ROWS: list[tuple[Any, ...]] = []
_NO_REQUEST = "stagetimer: the caller has no request; timer.latest() gives the last one of any caller\n"
OUTCOMES = "succeeded", "failed", "cancelled"
_FLAGS = "op", "span", "other_thread", "sync_failed", "device_skipped", "device_timed", "not_popped"


class Stage(TypedDict):
    """One row of a tree. It is a plain dict, so it survives pickle and JSON."""

    name: str
    depth: int
    """0 for `forward`, 1 for a stage in it, and so on."""
    calls: int
    total_ns: int
    self_ns: int
    """The total, less the stages inside."""
    min_ns: int
    max_ns: int
    device_ns: int
    """The time between the device's markers."""
    first_start_ns: int
    """Since the request began."""
    last_end_ns: int
    batch_size: int
    """The largest batch that the stage ran in, or 0."""
    flags: list[str]
    """Any of "op", "span", "other_thread", "sync_failed", "device_skipped", "device_timed" and "not_popped"."""


class Step(TypedDict):
    """One turn of a request's loop."""

    index: int
    total_ns: int
    device_ns: int


_FIELDS = tuple(Stage.__annotations__)  # in the order of the extension's tuples
_NUMBERS = _FIELDS[1:-1]


def _stage_of(row: tuple[Any, ...]) -> Stage:
    flags = [flag for bit, flag in enumerate(_FLAGS) if row[-1] >> bit & 1]
    return cast(Stage, dict(zip(_FIELDS, (*row[:-1], flags))))


def _row_of(stage: object) -> tuple[Any, ...]:
    if not isinstance(stage, Mapping):
        raise TypeError(f"a tree's rows must be dicts, as request.tree() gives, not {type(stage).__name__}")
    missing = [field for field in _FIELDS if field not in stage]
    if missing:
        raise ValueError(f"a row of the tree lacks {', '.join(missing)}")
    numbers = (
        _checks.whole(
            field,
            stage[field],
            least=-(2**63) if field in ("first_start_ns", "last_end_ns") else 0,
            bits=31 if field in ("depth", "batch_size") else 63,
        )
        for field in _NUMBERS
    )
    return _checks.text("a name", stage["name"]), *numbers, _checks.flags("flags", stage["flags"], _FLAGS)


class Readable:
    """What can be read of one request. A `Timer` reads the caller's own request: the one that the caller is in,
    or else the last forward that its context ran. Without either, the timer reads as empty."""

    __slots__ = ()

    def _own(self) -> "Request | None":
        raise NotImplementedError

    def _read(self, reader: Callable[..., Answer], empty: Answer, *arguments: object) -> Answer:
        request = self._own()
        return empty if request is None else reader(request, *arguments)

    @property
    def stage_durations(self) -> dict[str, float]:
        """Each stage's seconds, as vllm-omni gives them: `{"Flux.vae.decode": 0.048213}`."""
        return cast(dict[str, float], json.loads(self._read(_core.format_json, "{}")))

    def table(self) -> str:
        """The stages as a table, with their counts, gauges and marks."""
        return _log.in_python(self._read(_core.format_table, _NO_REQUEST))

    def dump(self) -> dict[str, Any]:
        """SGLang's performance dump, with the id, outcome, labels and values."""
        return cast(dict[str, Any], json.loads(self._read(_core.format_perf_dump, "{}")))

    def tree(self) -> list[Stage]:
        """One row for each call path, each followed by the rows inside it."""
        return list(map(_stage_of, self._read(_core.tree, _NO_ROWS)))

    def stages(self) -> list[Stage]:
        """One row for each name, in the order in which they first ran."""
        return list(map(_stage_of, self._read(_core.stages, _NO_ROWS)))

    def seconds(self, stage: str) -> float:
        """A stage's time, or 0 if it did not run."""
        return self._read(_core.value, 0.0, _checks.text("stage", stage), None)

    def value(self, stage: str, name: str) -> float:
        """A count, gauge, mark or measure in a stage and those inside it, or 0. "forward" is the whole request."""
        return self._read(_core.value, 0.0, _checks.text("stage", stage), _checks.text("name", name))


class Span:
    """A stage from `request.begin()`. It ends with `end()`, with its `with` block, or when it is dropped."""

    __slots__ = ("_span",)

    def __init__(self, request: "Request", stage: str) -> None:
        self._span = _core.begin(request, _checks.text("stage", stage))

    def end(self) -> None:
        """Ends the span, from any thread or task. A second call does nothing."""
        _core.end(self._span)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        self.end()


class Request(_core.Handle, Readable):
    """One request, from `timer.forward()` or `timer.request()`. It stays readable for as long as it is held.
    A batch and a timer's totals read in the same way."""

    __slots__ = ()

    def _own(self) -> "Request":
        return self

    @property
    def id(self) -> str | None:
        """The request's name in reports and files, by default its sequence number. It can be assigned to."""
        return self.dump().get("request_id")

    @id.setter
    def id(self, id: str | None) -> None:
        _core.set_id(self, None if id is None else _checks.text("an id", id))

    @property
    def outcome(self) -> Outcome | None:
        """How the request finished, or None while it is open."""
        outcome = self.dump().get("outcome")
        return outcome if outcome in OUTCOMES else None

    def steps(self) -> list[Step]:
        """The first 10,000 steps, as they ran."""
        return [Step(index=row[0], total_ns=row[1], device_ns=row[2]) for row in _core.steps(self)]

    def set_label(self, key: str, value: str | float | None) -> None:
        """Splits the summary and the metrics, so use few values. None removes the label."""
        _core.set_labels(self, {_checks.text("a label's key", key): value})

    def set_outcome(self, outcome: Outcome) -> None:
        """Says how the request will have ended, without ending it."""
        _core.set_outcome(self, _checks.choice("outcome", outcome, OUTCOMES))

    def set_enabled(self, enabled: bool) -> None:
        """Switches this request's timing. Blocks that are open still end."""
        _core.set_enabled(self, enabled)

    def finish(self, outcome: Outcome | None = None) -> None:
        """Stops the request's clock. By default it has succeeded, unless an exception has left one of its
        `timer.use()` blocks. A second call does nothing. A forward only takes the outcome, and ends with its block."""
        if outcome is not None:
            self.set_outcome(outcome)
        _core.finish(self)

    def begin(self, stage: str) -> Span:
        """Starts a stage that any thread or task may end, such as a wait in a queue."""
        return Span(self, stage)

    def add(self, stage: str, seconds: _checks.Duration) -> None:
        """Adds one call of a stage that was measured elsewhere."""
        _core.add(self, _checks.nanoseconds("seconds", seconds), _checks.text("stage", stage))

    def add_stages(self, under: str | None, tree: Iterable[Stage]) -> None:
        """Adds another request's `tree()`, such as a worker process's, as the stage `under`. With None its stages go
        into this request itself. A tree with impossible depths or times is a ValueError, and adds nothing."""
        if not isinstance(tree, Iterable):
            raise TypeError(f"tree must be a list, as request.tree() gives, not {type(tree).__name__}")
        name = None if under is None else _checks.text("under", under)
        status = _core.add_stages(self, tuple(map(_row_of, tree)), name)
        check(status, "add the stages", "their depths or times are impossible")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a request stays in its process; send request.tree() or request.dump()")


def check(status: int, action: str, if_invalid: str = "an argument is invalid") -> None:
    """Raises the exception for one of the header's statuses."""
    if status == 1:
        raise ValueError(f"cannot {action}: {if_invalid}")
    if status:
        raise (MemoryError if status == 2 else RuntimeError)(f"cannot {action}: {_core.strerror(status)}")


def current() -> Request | None:
    """The request or batch that the caller is in, or None."""
    return _core.current()


def unattributed() -> Request:
    """What was timed outside any request."""
    return _core.unattributed()
