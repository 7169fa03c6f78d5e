#!/usr/bin/env python3
"""Decorated functions and generators, and blocks that hold a yield."""

import asyncio
import copy
import functools
import inspect
import pickle
import weakref

import stagetimer
from support import advance, fake_clock_timer, on_a_thread, outcomes, paths, raises, run_tests, same

shared = fake_clock_timer()


@shared.stage("double")
def double(x: int, *, scale: int = 2) -> int:
    """Doubles."""
    return x * scale


def work(timer, name, ms):
    with timer.stage(name):
        advance(ms)


def test_a_decorated_function_is_still_that_function():
    class Model:
        @shared.stage("method")
        def method(self):
            return self

        @shared.stage("static")
        @staticmethod
        def static(x):
            return x

        @shared.stage("of class")
        @classmethod
        def of_class(cls):
            return cls

    model = Model()
    with shared.forward() as request:
        same([double(2, scale=3), model.method(), model.static(1), model.of_class()], [6, model, 1, Model])
        same(shared.stage("call").call(divmod, 7, 2), (3, 1))
    same(list(paths(request)), ["double", "method", "static", "of class", "call"])
    same((double.__name__, double.__doc__), ("double", "Doubles."))
    same(str(inspect.signature(double)), "(x: int, *, scale: int = 2) -> int")
    assert pickle.loads(pickle.dumps(double)) is double is copy.deepcopy(double) is weakref.ref(double)()


def test_decorated_coroutines_and_generators_are_still_known_as_such():
    async def coroutine():
        pass

    async def async_generator():
        yield

    for block in shared.stage("x"), shared.forward():
        assert inspect.iscoroutinefunction(block(coroutine))
        assert inspect.isasyncgenfunction(block(async_generator))
        assert inspect.isgeneratorfunction(block(lambda: (yield)))
        assert not inspect.isgeneratorfunction(block(lambda: None))


def test_a_decorated_generator_is_timed_while_it_runs_on_any_thread_and_its_consumer_is_not():
    timer = fake_clock_timer()

    @timer.stage("stream")
    def stream():
        for token in range(2):
            work(timer, "decode", 10)
            timer.count("tokens")
            yield token
        advance(1)

    with timer.forward() as request:
        tokens = stream()
        same(next(tokens), 0)
        work(timer, "send", 100)
        same(on_a_thread(list, tokens), [1])
    same(paths(request), {"stream": (3, 21), "stream/decode": (2, 20), "send": (1, 100)})
    same(request.value("stream", "tokens"), 2)


def test_a_decorated_generator_stays_in_its_request_when_another_resumes_it():
    timer = fake_clock_timer()

    @timer.stage("stream")
    def stream():
        advance(5)
        yield

    own = timer.request()
    with timer.use(own):
        tokens = stream()
    with timer.forward() as other, timer.stage("outer"):
        next(tokens)
        work(timer, "after", 1)
    same((paths(own), paths(other)), ({"stream": (1, 5)}, {"outer": (1, 6), "outer/after": (1, 1)}))


def test_send_throw_close_and_the_result_pass_through():
    timer, seen = fake_clock_timer(), []

    @timer.stage("echo")
    def echo():
        try:
            seen.append((yield 1))
            try:
                yield 2
            except KeyError as error:
                seen.append(error.args)
            yield 3
            return 4
        finally:
            advance(7)

    def talk():
        generator = echo()
        same([next(generator), generator.send("hello"), generator.throw(KeyError("k"))], [1, 2, 3])
        return generator

    with timer.forward() as request:
        talk().close()
        with raises(StopIteration, "4"):
            next(talk())
    same((seen, request.seconds("echo")), (["hello", ("k",)] * 2, 0.014))


def test_a_generator_under_a_forward_is_one_request_however_it_ends():
    timer = fake_clock_timer()

    def stream(fails=False):
        for token in range(2):
            work(timer, "decode", 10)
            yield token
        if fails:
            raise ValueError("bad")

    behind_a_decorator = functools.wraps(stream)(lambda fails=False: stream(fails))
    for function in stream, behind_a_decorator:
        timer.reset()
        timed = timer.forward(labels={"kind": "stream"})(function)
        first, second = timed(), timed()
        for tokens in first, second, first:
            on_a_thread(next, tokens)
            same(stagetimer.current(), None)
        same(list(first), [])
        same((paths(timer.latest()), timer.latest().seconds("forward")), ({"decode": (2, 20)}, 0.03))
        same(timer.latest().dump()["labels"], {"kind": "stream"})
        second.close()
        with raises(ValueError, "bad"):
            list(timed(fails=True))
        same(outcomes(timer), {"succeeded": 1, "cancelled": 1, "failed": 1})


def test_the_consumer_of_a_generator_under_a_forward_reads_its_request_afterwards():
    timer = fake_clock_timer()

    @timer.forward()
    def stream():
        work(timer, "decode", 10)
        yield

    list(stream())
    same(timer.stage_durations, {"Flux.forward": 0.01, "Flux.decode": 0.01})
    with timer.forward() as request:
        list(stream())
    same((paths(request), outcomes(timer)), ({"decode": (1, 10)}, {"succeeded": 2}))


async def test_a_decorated_async_generator_is_timed_with_its_waits_but_not_its_consumers():
    timer = fake_clock_timer()

    @timer.forward()
    @timer.stage("stream")
    async def stream():
        for token in range(2):
            await asyncio.to_thread(work, timer, "decode", 10)
            yield token

    async for _ in stream():
        same(stagetimer.current(), None)
        advance(100)
    same(paths(timer.latest()), {"stream": (3, 20), "stream/decode": (2, 20)})
    tokens = stream()
    await anext(tokens)
    await tokens.aclose()
    same(outcomes(timer), {"succeeded": 1, "cancelled": 1})


def test_an_async_generator_that_is_open_when_the_loop_ends_is_closed_once():
    timer, kept = fake_clock_timer(), []

    @timer.forward()
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            work(timer, "cleanup", 1)

    async def main():
        kept.extend(stream() for _ in range(20))
        for tokens in kept:
            await anext(tokens)

    asyncio.run(main())
    same((outcomes(timer), timer.totals.seconds("cleanup")), ({"cancelled": 20}, 0.02))


def plain_stream(timer, name, tokens=2):
    with timer.forward(id=name) as request, timer.stage("stream"):
        for index in range(tokens):
            with timer.step(index):
                work(timer, name, 10)
                timer.count("tokens")
                yield request


def test_plain_blocks_around_a_yield_follow_their_generator_from_thread_to_thread():
    timer = fake_clock_timer()
    stream = plain_stream(timer, "a")
    request, *_ = [on_a_thread(next, stream, None) for _ in range(3)]
    same(paths(request), {"stream": (1, 20), "stream/step": (2, 20), "stream/step/a": (2, 20)})
    same((request.outcome, request.value("stream", "tokens")), ("succeeded", 2))


def test_generators_that_take_turns_on_one_thread_keep_their_requests_apart_and_from_their_consumer():
    timer = fake_clock_timer()
    for a, b in zip(plain_stream(timer, "a"), plain_stream(timer, "b", 3)):
        same(stagetimer.current(), None)
    same([list(paths(request))[-1] for request in (a, b)], ["stream/step/a", "stream/step/b"])
    same(
        [(request.outcome, request.value("forward", "tokens")) for request in (a, b)],
        [("succeeded", 2), ("cancelled", 2)],
    )


def test_a_stage_around_a_yield_outlasts_its_consumers_stage_and_ends_on_another_thread():
    timer = fake_clock_timer()

    def stream():
        with timer.stage("stream"):
            yield
            work(timer, "decode", 2)
            yield

    with timer.forward() as request:
        tokens = stream()
        with timer.stage("first"):
            next(tokens)
            work(timer, "send", 1)
        with timer.stage("second"):
            next(tokens)
            work(timer, "send", 4)
        advance(8)
        on_a_thread(next, tokens, None)
    expected = {"first": (1, 1), "first/send": (1, 1), "first/stream": (1, 15), "first/stream/decode": (1, 2)}
    same(paths(request), expected | {"second": (1, 6), "second/send": (1, 4)})


async def test_plain_blocks_in_an_async_generator_reach_its_tasks_and_not_its_consumer():
    timer = fake_clock_timer()

    async def stream(name):
        with timer.forward() as request:
            for _ in range(2):
                with timer.stage(name):
                    await asyncio.to_thread(timer.count, "tokens")
                    advance(1)
                yield request

    streams = stream("a"), stream("b")
    a, b, *_ = [await asyncio.ensure_future(anext(tokens)) for tokens in streams]
    for tokens in streams:
        async for _ in tokens:
            same(stagetimer.current(), None)
    same((paths(a), paths(b), outcomes(timer)), ({"a": (2, 2)}, {"b": (2, 2)}, {"succeeded": 2}))
    same((a.value("a", "tokens"), b.value("b", "tokens")), (2, 2))


def test_a_stage_that_holds_no_yield_is_its_consumers_own_work():
    timer = fake_clock_timer()

    def stream():
        for _ in range(2):
            with timer.stage("decode"):
                try:
                    advance(10)
                finally:
                    advance(1)
            yield

    with timer.forward() as request:
        list(stream())
    same(
        [(row["name"], row["self_ns"], row["flags"]) for row in request.tree()],
        [("forward", 0, []), ("decode", 22 * 10**6, [])],
    )


run_tests(globals())
