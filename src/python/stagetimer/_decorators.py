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

_Lifetime = contextlib.AbstractContextManager[Block[Any]]


@contextlib.contextmanager
def _lifetime(block: Block[Any]) -> Iterator[Block[Any]]:
    """Lasts as long as a generator does, and gives the block for each of its resumptions."""
    if not block._is_forward:
        yield block
        return
    request, is_new = block._request()
    if not is_new:
        yield _core.use(request, is_resumption=True)
        return
    try:
        yield _core.use(request, is_resumption=True)
    except BaseException as error:
        request.finish("failed" if isinstance(error, Exception) else "cancelled")
        raise
    request.finish()


def _generate(lifetime: _Lifetime, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with lifetime as running:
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


async def _generate_async(lifetime: _Lifetime, generator: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    with lifetime as running:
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


def _follow_generator(lifetime: _Lifetime, generator: Any) -> Any:
    timed: Any = (_generate if inspect.isgenerator(generator) else _generate_async)(lifetime, generator)
    timed.__name__, timed.__qualname__ = generator.__name__, generator.__qualname__
    return timed


def follow(block: Block[Any], lazy: Any) -> Any:
    """A generator or coroutine that does what `lazy` does, and is timed."""
    if inspect.iscoroutine(lazy):
        return _wait(block._anchored(), lazy)
    return _follow_generator(_lifetime(block._anchored()), lazy)


def _forward_that_may_stream(block: Block[Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """For a generator function behind another decorator: the call and the generator that it returns are one request."""

    @contextlib.contextmanager
    def rest_of(lifetime: contextlib.ExitStack, running: Block[Any]) -> Iterator[Block[Any]]:
        with lifetime:
            yield running

    @functools.wraps(function)
    def timed(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as lifetime:
            running = lifetime.enter_context(_lifetime(block))
            with running:
                result = function(*args, **kwargs)
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                return _follow_generator(rest_of(lifetime.pop_all(), running), result)
            return result

    return timed


def _is_generator_function(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def decorate(block: Block[Any], function: Callable[..., Any]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(block, function.__func__))
    if not callable(function):
        raise TypeError(f"only a function can be decorated, not {type(function).__name__}")
    is_lazy = _is_generator_function(function)
    if block._is_forward and not is_lazy and _is_generator_function(inspect.unwrap(function)):
        return _forward_that_may_stream(block, function)
    if not inspect.iscoroutinefunction(function):
        return functools.update_wrapper(_core.Timed(block, function, is_lazy), function)

    @functools.wraps(function)
    async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    return timed_coroutine
