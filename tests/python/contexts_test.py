#!/usr/bin/env python3
"""The request follows contextvars: through coroutines, tasks and threads."""

import asyncio
import contextlib
import contextvars
import functools
import sys
import threading

import stagetimer
from support import advance, fake_clock_timer, log, on_a_thread, outcomes, paths, raises, run_tests, same


def work(timer, name, ms):
    with timer.stage(name):
        advance(ms)


async def pause_in(timer, name, event):
    with timer.stage(name):
        await event.wait()


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


async def test_coroutines_that_overlap_each_have_their_own_request():
    timer, events = fake_clock_timer(), {name: asyncio.Event() for name in "abc"}

    async def handle(name):
        with timer.forward(id=name):
            await pause_in(timer, name, events[name])
        await asyncio.sleep(0)
        return timer.stage_durations

    tasks = [asyncio.create_task(handle(name)) for name in "abc"]
    await settle()
    same(sorted(request["id"] for request in timer.open_requests()), list("abc"))
    for name in "bca":
        advance(10)
        events[name].set()
        await settle()
    expected = [{"Flux.forward": s, f"Flux.{name}": s} for name, s in [("a", 0.03), ("b", 0.01), ("c", 0.02)]]
    same(await asyncio.gather(*tasks), expected)
    same(outcomes(timer), {"succeeded": 3})


async def test_stages_in_gather_tasks_and_threads_nest_under_the_stage_that_started_them():
    timer, go = fake_clock_timer(), asyncio.Event()

    async def release():
        advance(5)
        go.set()

    with timer.forward() as request, timer.stage("outer"):
        await asyncio.gather(pause_in(timer, "left", go), pause_in(timer, "right", go), release())
        await asyncio.create_task(pause_in(timer, "task", go))
        await asyncio.to_thread(work, timer, "thread", 2)
        await asyncio.to_thread(timer.count, "tokens", 3)
        on_a_thread(contextvars.copy_context().run, work, timer, "copy", 1)
        if sys.version_info >= (3, 11):
            async with asyncio.TaskGroup() as group:
                group.create_task(pause_in(timer, "task", go))
        else:
            await pause_in(timer, "task", go)
    expected = {"left": (1, 5), "right": (1, 5), "task": (2, 0), "thread": (1, 2), "copy": (1, 1)}
    same(paths(request), {"outer": (1, 8)} | {f"outer/{name}": figures for name, figures in expected.items()})
    same(request.value("outer", "tokens"), 3)


async def test_a_task_is_under_the_stage_that_made_it_not_the_one_its_maker_is_in_later():
    timer, go = fake_clock_timer(), asyncio.Event()
    with timer.forward() as request:
        work(timer, "before", 1)
        prefetch = asyncio.create_task(pause_in(timer, "prefetch", go))
        with timer.stage("compute"):
            await settle()
            advance(4)
        advance(2)
        go.set()
        await prefetch
    same(paths(request), {"before": (1, 1), "compute": (1, 4), "prefetch": (1, 6)})


def test_a_copy_of_the_context_does_not_see_the_stages_that_its_original_enters_later():
    timer, other = fake_clock_timer(), contextvars.ContextVar("other")
    for change in lambda: None, lambda: other.set(1):  # after a change the two still share most of their values
        with timer.forward() as request:
            work(timer, "first", 1)
            copy = contextvars.copy_context()
            change()
            with timer.stage("second"):
                copy.run(work, timer, "copy", 2)
        same(paths(request), {"first": (1, 1), "second": (1, 2), "copy": (1, 2)})


async def test_a_task_stays_in_the_request_that_was_in_use_when_it_was_made():
    timer = fake_clock_timer()

    async def later(name):
        work(timer, name, 1)
        return stagetimer.current()

    requests, tasks = [timer.request(), timer.request()], []
    for number, request in enumerate(requests):
        with timer.use(request):
            tasks.append(asyncio.create_task(later(f"task{number}")))
    same(stagetimer.current(), None)
    stranger = asyncio.create_task(asyncio.to_thread(stagetimer.current))
    same(await asyncio.gather(*tasks, stranger), [*requests, None])
    same([paths(request) for request in requests], [{"task0": (1, 1)}, {"task1": (1, 1)}])


async def test_a_task_that_outlives_its_request_is_in_none_and_can_start_its_own():
    timer, go = fake_clock_timer(), asyncio.Event()

    async def linger():
        await pause_in(timer, "linger", go)
        seen = stagetimer.current(), timer.stage_durations
        with timer.forward() as own:
            work(timer, "own", 2)
        return seen, own

    with timer.forward() as first:
        task = asyncio.create_task(linger())
        await settle()
        advance(1)
    with timer.forward() as second:
        go.set()
        seen, own = await task
    same(seen, (None, {}))
    same((first.seconds("forward"), paths(second), paths(own)), (0.001, {}, {"own": (1, 2)}))
    same(outcomes(timer), {"succeeded": 3})


async def test_code_with_no_request_reads_nobody_elses():
    timer, go = fake_clock_timer(), asyncio.Event()

    def read():
        return stagetimer.current(), timer.stage_durations, timer.tree(), timer.dump(), timer.seconds("secret")

    async def client():
        with timer.forward():
            work(timer, "secret", 1)
            await go.wait()

    nothing = None, {}, [], {}, 0
    task = asyncio.create_task(client())
    await settle()
    same([read(), on_a_thread(read), await asyncio.to_thread(read)], [nothing] * 3)
    go.set()
    await task
    same([read(), on_a_thread(read)], [nothing] * 2)
    assert "secret" not in timer.table() and "secret" in timer.latest().table()

    with timer.forward():  # a warm-up, whose context every later handler copies
        work(timer, "secret", 1)
    same(timer.seconds("secret"), 0.001)
    same(await asyncio.to_thread(read), nothing)


def test_a_context_at_the_address_of_a_dead_one_does_not_inherit_its_last_request():
    timer = fake_clock_timer()

    def serve():
        with timer.forward():
            work(timer, "secret", 1)
        return contextvars.copy_context()

    heir = contextvars.Context().run(serve)
    same([heir.copy().run(lambda: timer.stage_durations) for _ in range(20)], [{}] * 20)


def test_each_thread_and_each_timer_has_its_own_last_request():
    timers, both_are_open, seen = [fake_clock_timer("A"), fake_clock_timer("B")], threading.Barrier(2), {}

    def serve(name):
        for timer in timers:
            with timer.forward(), timer.stage(name):
                both_are_open.wait()
        seen[name] = [list(timer.stage_durations) for timer in timers]

    threads = [threading.Thread(target=serve, args=[name]) for name in "xy"]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    same(seen, {name: [["A.forward", f"A.{name}"], ["B.forward", f"B.{name}"]] for name in "xy"})


def test_a_plain_thread_is_charged_to_the_only_request_of_a_program_that_runs_one_at_a_time():
    timer = fake_clock_timer()
    with timer.forward() as request:
        on_a_thread(work, timer, "tile", 3)
    same(paths(request), {"tile": (1, 3)})


async def test_an_exception_fails_the_request_and_a_cancellation_cancels_it():
    timer = fake_clock_timer()

    @timer.forward()
    async def handle(error):
        with timer.stage("work"):
            await asyncio.sleep(0 if error else 60)
            raise error

    with raises(ValueError, "bad"):
        await handle(ValueError("bad"))
    same(timer.dump()["outcome"], "failed")
    task = asyncio.create_task(handle(None))
    await settle()
    advance(3)
    task.cancel()
    with raises(asyncio.CancelledError):
        await task
    same((timer.latest().outcome, paths(timer.latest())), ("cancelled", {"work": (1, 3)}))


async def test_a_forward_in_a_child_task_joins_and_its_caught_exception_fails_nothing():
    timer = fake_clock_timer()

    async def attempt():
        with timer.forward() as joined:
            work(timer, "attempt", 1)
            raise ValueError(joined)

    with timer.forward() as request:
        errors = await asyncio.gather(attempt(), attempt(), return_exceptions=True)
    same([error.args[0] for error in errors], [request] * 2)
    same((outcomes(timer), paths(request)), ({"succeeded": 1}, {"attempt": (2, 2)}))


async def test_one_block_serves_several_callers_at_once_and_recursion():
    timer, events = fake_clock_timer(), [asyncio.Event(), asyncio.Event()]
    forward, stage = timer.forward(), timer.stage("shared")

    async def handle(event):
        with forward as request, stage:
            with stage:
                await event.wait()
            advance(1)
        return paths(request)

    tasks = [asyncio.create_task(handle(event)) for event in events]
    for event in events:  # the first in is the first out
        await settle()
        advance(10)
        event.set()
    expected = [{"shared": (1, ms + 1), "shared/shared": (1, ms)} for ms in (10, 21)]
    same(await asyncio.gather(*tasks), expected)


async def test_blocks_inside_other_context_managers_belong_to_their_callers():
    timer = fake_clock_timer()

    @contextlib.contextmanager
    def timed(name):
        with timer.forward() as request, timer.stage(name):
            yield request

    @contextlib.asynccontextmanager
    async def timed_async(name):
        with timer.stage(name):
            yield

    async def handle(name):
        with timed(name) as request, contextlib.ExitStack() as stack:
            stack.enter_context(timer.stage("stack"))
            async with timed_async("async"):
                await asyncio.sleep(0)
                work(timer, "inner", 1)
        return list(paths(request))[-1]

    same(await asyncio.gather(handle("a"), handle("b")), ["a/stack/async/inner", "b/stack/async/inner"])


def test_a_block_may_be_entered_by_hand_on_one_thread_and_left_on_another():
    timer, context = fake_clock_timer(), contextvars.Context()
    block = timer.forward()
    request = context.run(block.__enter__)
    context.run(work, timer, "work", 2)
    on_a_thread(block.__exit__, None, None, None)
    same((request.outcome, paths(request)), ("succeeded", {"work": (1, 2)}))
    same(context.run(stagetimer.current), None)


async def test_a_request_that_is_dropped_is_cancelled():
    timer = fake_clock_timer()
    request = timer.request()
    with timer.use(request):
        work(timer, "work", 1)
    del request
    same(outcomes(timer), {"cancelled": 1})

    timer.forward().__enter__()

    async def abandoned():
        with timer.forward():
            await asyncio.sleep(0)

    coroutine = abandoned()
    contextvars.copy_context().run(coroutine.send, None)
    del coroutine
    same((outcomes(timer), timer.open_requests()), ({"cancelled": 3}, []))


async def test_a_forward_after_the_request_in_use_has_finished_is_a_new_request():
    timer = fake_clock_timer()
    request = timer.request()
    with timer.use(request):
        request.finish()
        with timer.forward() as afterwards:
            work(timer, "cleanup", 1)
    same((paths(request), paths(afterwards), outcomes(timer)), ({}, {"cleanup": (1, 1)}, {"succeeded": 2}))


async def test_steps_of_an_async_loop_and_a_decorator_that_returns_a_coroutine():
    timer = fake_clock_timer()

    async def items():
        for item in "ab":
            advance(100)
            yield item

    async def fetch(ms):
        await asyncio.sleep(0)
        advance(ms)
        return ms

    hidden = timer.stage("fetch")(functools.wraps(fetch)(lambda ms: fetch(ms)))
    with timer.forward() as request:
        async for _ in timer.steps(items(), start=5):
            same(await hidden(3), 3)
    same([(step["index"], step["total_ns"]) for step in request.steps()], [(5, 3 * 10**6), (6, 3 * 10**6)])
    same(request.seconds("fetch"), 0.006)


async def test_a_stage_outside_any_request_is_not_guessed_into_a_coroutines():
    timer, go = fake_clock_timer(), asyncio.Event()

    async def client():
        with timer.forward() as request:
            await go.wait()
        return request

    task = asyncio.create_task(client())
    await settle()
    work(timer, "health check", 1)
    await asyncio.to_thread(work, timer, "health check", 1)
    go.set()
    same(paths(await task), {})
    same(paths(stagetimer.unattributed())["health check"][0], 2)
    assert all("STAGETIMER" not in line for line in log.take())


run_tests(globals())
