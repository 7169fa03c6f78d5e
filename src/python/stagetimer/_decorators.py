"""Blocks as decorators. The extension times a plain call; this times what runs after the call has returned.

A coroutine is timed from its start to its end. A generator is timed from each resumption to its next yield, in
the request that it was made in. Under a forward, the request lasts until the generator ends.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from typing import Any

from . import _core
from ._core import Block


@contextlib.contextmanager
def _lifetime(block: Block[Any]) -> Iterator[Block[Any]]:
    """Lasts as long as a generator does, and gives the block for each of its resumptions."""
    if not block._is_forward:
        yield block
        return
    request, is_new = block._request()
    if not is_new:
        yield _core.use(request, marks=False)
        return
    try:
        yield _core.use(request, marks=False)
    except BaseException as error:
        request.finish("failed" if isinstance(error, Exception) else "cancelled")
        raise
    request.finish()


def _generate(block: Block[Any], generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with _lifetime(block) as running:
        resume: Callable[[Any], Any] = generator.send
        sent = None
        while True:
            with running:
                try:
                    items = [resume(sent)]
                except StopIteration as stop:
                    return stop.value
                finally:
                    sent = None
            try:
                # From a list, so that this frame does not keep a large item alive.
                resume, sent = generator.send, (yield items.pop())
            except GeneratorExit:
                with running:
                    generator.close()
                raise
            except BaseException as error:  # noqa: BLE001 - it is thrown into the generator
                resume, sent = generator.throw, error


async def _generate_async(block: Block[Any], generator: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    with _lifetime(block) as running:
        resume: Callable[[Any], Any] = functools.partial(_first_step, generator)
        sent = None
        while True:
            with running:
                try:
                    items = [await resume(sent)]
                except StopAsyncIteration:
                    return
                finally:
                    sent = None
            try:
                resume, sent = generator.asend, (yield items.pop())
            except GeneratorExit:
                with running:
                    await generator.aclose()
                raise
            except BaseException as error:  # noqa: BLE001 - it is thrown into the generator
                resume, sent = generator.athrow, error


def _first_step(generator: AsyncGenerator[Any, Any], sent: None) -> Any:
    """Hides the generator from the event loop. At its end the loop closes all that it knows of at once, and would
    find this one already being closed by its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _generator: None)
    try:
        return generator.asend(sent)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def _wait(block: Block[Any], coroutine: Coroutine[Any, Any, Any]) -> Any:
    with block:
        return await coroutine


def follow(block: Block[Any], lazy: Any) -> Any:
    """A generator or coroutine that does what `lazy` does, and is timed."""
    run: Any = _generate if inspect.isgenerator(lazy) else _generate_async if inspect.isasyncgen(lazy) else _wait
    timed = run(block._anchored(), lazy)
    timed.__name__, timed.__qualname__ = lazy.__name__, lazy.__qualname__
    return timed


def _is_generator_function(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def decorate(block: Block[Any], function: Callable[..., Any]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(block, function.__func__))
    if not callable(function):
        raise TypeError(f"only a function can be decorated, not {type(function).__name__}")
    if not inspect.iscoroutinefunction(function):
        timed = _core.Timed(block, function, _is_generator_function(function))
        return functools.update_wrapper(timed, function)

    @functools.wraps(function)
    async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    return timed_coroutine
