#!/usr/bin/env python3
"""The package as a guest in a process: other extensions, the interpreter's lock, fork, spawn, exit, and misuse."""

import ast
import asyncio
import ctypes
import functools
import json
from pathlib import Path

from support import ROOT, events_of, fake_clock_timer, log, paths, python, run, run_tests, same


@functools.cache
def extension():
    run("cc", "-shared", "-fPIC", "-pthread", f"-I{ROOT}", ROOT / "tests/python/extension.c", "-o", "ext.so")
    return ctypes.CDLL("./ext.so")


def test_a_c_extension_nests_its_scopes_under_pythons_and_pythons_under_its_own():
    timer = fake_clock_timer()
    with timer.forward() as request, timer.stage("decode"):
        extension().attention()
        extension().call_back(ctypes.CFUNCTYPE(None)(timer.stage("callback")(lambda: None)))
    expected = ["decode", "decode/attention", "decode/attention/softmax", "decode/native", "decode/native/callback"]
    same((list(paths(request)), request.value("attention", "heads")), (expected, 8))


async def test_in_coroutines_a_c_extension_reaches_its_own_request_or_none():
    timer = fake_clock_timer()

    async def handle(name):
        with timer.forward() as request:
            await asyncio.sleep(0)
            with timer.stage(name):
                extension().attention()
            await asyncio.sleep(0)
            extension().attention()  # in a block that holds an await, so nothing says whose turn it is
        return list(paths(request))

    expected = [[name, f"{name}/attention", f"{name}/attention/softmax"] for name in "ab"]
    same(await asyncio.gather(handle("a"), handle("b")), expected)
    log.take()


def test_importing_the_package_imports_no_other_and_starts_no_thread():
    program = """
        import sys, threading
        before = set(sys.modules)
        import stagetimer
        stagetimer.Timer().forward().call(int)
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted({name for name in new - sys.stdlib_module_names if name[0] != "_"} | new & {"asyncio", "ssl"}), threading.active_count())"""
    same(python(program), "['stagetimer'] 1\n")


def test_other_threads_run_while_a_line_of_the_performance_log_waits_for_its_reader():
    """The reader is a thread of the same process, and the pipe is full. A writer that kept the lock would lose its line."""
    program = """
        import contextlib, os, threading, time
        import stagetimer
        os.mkfifo("perf")
        pipe = os.open("perf", os.O_RDWR | os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while os.write(pipe, b" " * 4096):
                pass
        received = []
        def read():
            time.sleep(0.05)
            received.append(os.read(pipe, 1 << 20))
        reader = threading.Thread(target=read)
        with stagetimer.Timer().forward(id="patient"):
            reader.start()
        reader.join()
        with contextlib.suppress(BlockingIOError):
            received.append(os.read(pipe, 1 << 20))
        print(b"patient" in b"".join(received))"""
    same(python(program, STAGETIMER_PERF_LOG="perf"), "True\n")


def test_threads_that_switch_at_any_moment_lose_no_stage():
    program = """
        import asyncio, sys, threading, time, stagetimer
        sys.setswitchinterval(1e-5)
        timer = stagetimer.Timer(sync=lambda: time.sleep(0))
        @timer.stage("stream")
        def stream():
            with timer.stage("held"):
                yield timer.count("tokens")
        async def handle():
            with timer.forward() as request:
                streams = [stream() for _ in range(3)]
                for _ in range(2):
                    with timer.stage("round"):
                        await asyncio.gather(*(asyncio.to_thread(next, each, None) for each in streams))
            assert request.value("forward", "tokens") == 3, request.table()
        async def serve():
            await asyncio.gather(*(handle() for _ in range(100)))
        threads = [threading.Thread(target=asyncio.run, args=[serve()]) for _ in range(3)]
        for act in threading.Thread.start, threading.Thread.join:
            for thread in threads:
                act(thread)
        print({row["name"]: row["calls"] for row in timer.totals.stages() if row["name"] != "gc"})"""
    same(ast.literal_eval(python(program)), {"forward": 300, "round": 600, "stream": 1800, "held": 900})


def test_a_timer_can_be_dropped_while_another_thread_is_in_its_hook():
    program = """
        import threading, time, stagetimer
        is_in_hook = threading.Event()
        def sync():
            is_in_hook.set()
            time.sleep(0.05)
        timer, other = stagetimer.Timer(sync=sync), stagetimer.Timer()
        request = timer.request()
        def work():
            with other.use(request), other.stage("work"):
                pass
        threading.Thread(target=work).start()
        is_in_hook.wait()
        del timer
        print("dropped")"""
    same(python(program), "dropped\n")


def test_forked_and_spawned_workers_time_their_own_requests_and_send_their_trees():
    program = """
        import json, multiprocessing, threading, warnings, stagetimer
        warnings.simplefilter("ignore", DeprecationWarning)
        timer = stagetimer.Timer(sync=lambda: None)
        def part(name):
            with timer.forward() as request, timer.stage(name), stagetimer.suspend_device():
                pass
            return request.tree()
        def churn():
            while True:
                timer.forward().call(timer.summary)
        if __name__ == "__main__":
            threading.Thread(target=churn, daemon=True).start()
            request = timer.request()
            for method in "fork", "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    request.add_stages(method, pool.apply(part, [f"in {method}"]))
            print(json.dumps([(row["name"], row["calls"]) for row in request.tree() if row["depth"]]))"""
    same(json.loads(python(program).splitlines()[-1]), [["fork", 2], ["in fork", 2], ["spawn", 1], ["in spawn", 1]])


POOL = """
        import multiprocessing.pool, os, signal, threading, time, warnings, stagetimer
        warnings.simplefilter("ignore", DeprecationWarning)
        timer, fork = stagetimer.Timer(), multiprocessing.get_context("fork")
        def work(_number):
            with timer.forward(), timer.stage("work"):
                assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        def linger():
            threading.Thread(target=time.sleep, args=[600], daemon=False).start()
"""


def test_the_workers_of_a_pool_in_a_with_statement_write_their_part_of_a_profile():
    program = """
        with timer.profile("map"), fork.Pool(3) as pool:
            pool.map(work, range(30), 1)
        with timer.profile("imap"), fork.Pool(3, maxtasksperchild=4) as pool:
            list(pool.imap_unordered(work, range(30)))
        with timer.profile("outlived"):
            pool = fork.Pool(3)
        with pool:
            for number in range(30):
                pool.apply(work, [number])"""
    printed = python(POOL + program)
    assert "lost" not in printed, printed
    for folder in "map", "imap", "outlived":
        same([event["name"] for file in Path(folder).iterdir() for event in events_of(file)].count("work"), 30)


def test_a_pool_that_is_busy_or_does_not_exit_is_still_terminated_and_the_loss_is_said():
    program = """
        with timer.profile("logs"):
            with fork.Pool(1) as pool:
                pool.apply_async(time.sleep, [600])
            stagetimer._pools._WAIT_SECONDS = 0.05
            with fork.Pool(1) as pool:
                pool.apply(linger)
        assert not multiprocessing.active_children()"""
    printed = python(POOL + program)
    same([printed.count(cause) for cause in ("terminated with work left", "has not exited after 0.05 s")], [1, 1])


def test_a_pool_whose_workers_have_no_profile_is_terminated_at_once():
    program = """
        if __name__ == "__main__":
            pools = [fork.Pool(1)]
            with timer.profile("logs"):
                pools += multiprocessing.get_context("spawn").Pool(1), multiprocessing.pool.ThreadPool(1)
                for pool in pools:
                    pool.close = lambda: print("closed")
                    pool.terminate()"""
    printed = python(POOL + program)
    assert "closed" not in printed, printed


def test_blocks_that_are_open_at_a_fork_end_in_both_processes():
    program = """
        import os, stagetimer
        timer = stagetimer.Timer()
        with timer.forward() as request, timer.stage("outer"):
            child = os.fork()
            if child:
                os.wait()
            timer.stage("parent" if child else "child").call(int)
        print(request.outcome, *request.stage_durations, flush=True)"""
    lines = [f"succeeded Pipeline.forward Pipeline.outer Pipeline.{name}" for name in ("child", "parent")]
    same(python(program).splitlines(), lines)


def test_the_interpreter_exits_cleanly_with_a_profile_running_and_daemon_threads_in_blocks_and_hooks():
    program = """
        import sys, threading, time, stagetimer
        timer, has_served = stagetimer.Timer(sync=lambda: time.sleep(0.001)), threading.Event()
        def serve():
            while True:
                with timer.forward(), timer.step(0):
                    pass
                has_served.set()
        def stream():
            with timer.forward(), timer.stage("stream"):
                yield
        timer.start_profile("logs")
        open_request, suspended = timer.request(), stream()
        span = open_request.begin("queue")
        next(suspended)
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        has_served.wait()
        sys.exit(3)"""
    printed = python(program, status=3)
    assert "stagetimer: wrote" in printed and "Traceback" not in printed, printed
    assert any(event["name"] == "step" for event in events_of(next(Path("logs").iterdir())))


def test_misuse_does_not_crash():
    program = """
        import contextvars, gc, logging, sys, stagetimer
        from contextlib import suppress
        logging.disable()
        timer = stagetimer.Timer()

        bare = stagetimer.Timer.__new__(stagetimer.Timer)
        for target in bare, timer.totals, stagetimer.unattributed(), timer.use([]).__enter__(), timer.stage("a"):
            for name in dir(target):
                for arguments in (), ("a",), ("a", 1), ([],), (None, None, None), (bare,):
                    if name not in ("start_profile", "__init__"):
                        with suppress(Exception):
                            getattr(target, name)(*arguments)
        with bare.forward(), bare.stage("a"):
            bare.count("a")

        totals = stagetimer.Timer().totals
        with timer.use(totals), timer.stage("a"):
            totals.table()

        outer, inner = timer.forward(), timer.stage("inner")
        for call in outer.__enter__, inner.__enter__, inner.__enter__:
            call()
        for block in outer, inner, outer, inner, inner:
            block.__exit__(3, None, None)

        for variable in contextvars.copy_context():
            variable.set("something else")
        timer.forward().call(stagetimer.current)

        sys.setrecursionlimit(1000)
        recurse = timer.stage("deep")(lambda: recurse())
        with suppress(RecursionError), timer.forward():
            recurse()
        with timer.forward():
            blocks = [timer.stage("deep") for _ in range(100_000)]
            for block in blocks:
                block.__enter__()
        del blocks

        def stream():
            with meddler.forward(), meddler.stage("stream"):
                yield
        def meddle():
            with meddler.forward(), meddler.stage("in a hook"):
                meddler.count("a"), meddler.table(), meddler.summary()
            while streams:
                streams.pop().close()
        streams, meddler = [], stagetimer.Timer(sync=meddle)
        for _ in range(3):
            suspended = stream()
            next(suspended)
            streams.append(suspended)
        meddler.forward().call(int)
        print(len(meddler.open_requests()))

        class Finalized:
            def __del__(self):
                timer.forward().call(timer.count, "a")
        gc.set_threshold(1)
        for _ in range(2000):
            cycle = Finalized()
            cycle.itself, cycle.stream = cycle, stream()
            next(cycle.stream)
            with timer.forward(), timer.use(timer.request()), timer.stage("a"):
                pass
        print("alive")"""
    same(python(program), "0\nalive\n")


def test_requests_tasks_and_timers_leave_nothing_behind():
    program = """
        import asyncio, gc, logging, sys, stagetimer
        logging.disable()
        timer = stagetimer.Timer()
        @timer.forward()
        def stream():
            with timer.stage("held"):
                yield
        async def relay(left):
            with timer.use(timer.request()) as request:
                if left:
                    asyncio.create_task(relay(left - 1))
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                if left == 2:
                    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
                    done.set_result(sys.getallocatedblocks())
            request.finish()
        async def serve(count):
            global done
            for _ in range(count):
                request = timer.request("id", {"a": "b"})
                with timer.use(request, timer.request()), timer.stage("a"), request.begin("span"):
                    await asyncio.create_task(timer.stage("b")(asyncio.sleep)(0))
                list(stream()), request.tree(), request.table(), [*timer.steps("ab")]
                stagetimer.Timer(sync=int).forward().call(int)
            done = asyncio.Future()
            with timer.use(timer.totals):
                gc.collect()
                await relay(count)
                return await done
        first, second = asyncio.run(serve(200)), asyncio.run(serve(2000))
        print(second - first)"""
    growth = int(python(program))
    assert growth < 500, f"{growth} more blocks of memory after 1,800 more rounds"


run_tests(globals())
