"""A loop whose turns are steps."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sized
from typing import Generic, TypeVar

from . import _core

Item = TypeVar("Item")


class _Turns:
    """Holds the step that is open. A loop that is left early drops this, and with it the step, which then ends."""

    def __init__(self, timer: _core.Timer, index: int) -> None:
        self._timer, self._index = timer, index
        self._step: _core.Block[None] | None = None

    def _end(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            step.__exit__(None, None, None)

    def _begin(self, item: Item) -> Item:
        self._step = self._timer.step(self._index)
        self._index += 1
        self._step.__enter__()
        return item


class _Iterator(_Turns, Iterator[Item]):
    def __init__(self, timer: _core.Timer, index: int, items: Iterator[Item]) -> None:
        super().__init__(timer, index)
        self._items = items

    def __next__(self) -> Item:
        self._end()
        return self._begin(next(self._items))


class _AsyncIterator(_Turns, AsyncIterator[Item]):
    def __init__(self, timer: _core.Timer, index: int, items: AsyncIterator[Item]) -> None:
        super().__init__(timer, index)
        self._items = items

    async def __anext__(self) -> Item:
        self._end()
        return self._begin(await anext(self._items))


class Steps(Generic[Item]):
    """Each loop over this has an iterator of its own, which `break` drops even if the program still holds this."""

    def __init__(self, timer: _core.Timer, items: Iterable[Item] | AsyncIterable[Item], start: int) -> None:
        self._timer, self._items, self._start = timer, items, start

    def __iter__(self) -> Iterator[Item]:
        return _Iterator(self._timer, self._start, iter(self._items))  # type: ignore[arg-type]

    def __aiter__(self) -> AsyncIterator[Item]:
        return _AsyncIterator(self._timer, self._start, aiter(self._items))  # type: ignore[arg-type]

    def __len__(self) -> int:
        """For a progress bar."""
        if not isinstance(self._items, Sized):
            raise TypeError(f"{type(self._items).__name__} has no length")
        return len(self._items)
