#!/usr/bin/env python3
"""Profiles and the flight recorder."""

import asyncio
import gc
import logging
import threading
from pathlib import Path

import stagetimer
from support import advance, events_of, fake_clock_timer, log, on_a_thread, python, raises, run_tests, same


def loop(timer, steps, ms=1):
    for _ in timer.steps(range(steps)):
        with timer.op("matmul", "[[2, 3]]"):
            advance(ms)


def slices(path, name):
    return [event for event in events_of(path) if event["name"] == name and event["ph"] == "X"]


def wait_for_the_writer():
    for thread in threading.enumerate():
        if thread.name == "stagetimer":
            thread.join()


def test_a_profile_lists_its_files_and_keeps_its_op_table():
    timer = fake_clock_timer()
    for outputs in stagetimer.Output.TRACE | stagetimer.Output.WORKBOOK, "trace,workbook":
        folder = Path(f"my logs {outputs}")
        with timer.profile(folder, steps=2, id="42", outputs=outputs) as files, timer.forward():
            same(timer.is_profiling, True)
            loop(timer, 5)
        same(sorted(files), sorted(folder.resolve().iterdir()))
        same(
            [path.name.split(".")[:2] for path in sorted(files)],
            [["42-2_steps-global-rank0", kind] for kind in ("ops", "trace")],
        )
        same([event["args"]["step"] for event in slices(max(files), "step")], [1, 2])
    assert "[[2, 3]]" in timer.op_table(by="shape") and "[[2, 3]]" not in timer.op_table()


def test_options_choose_the_warm_up_the_request_and_the_ranks():
    timer = fake_clock_timer()
    other, chosen = timer.request(), timer.request()
    timer.start_profile("logs", steps=2, warmup_steps=0, request=chosen, shapes=False)
    for request, ms in (other, 1), (chosen, 7):
        with timer.use(request):
            loop(timer, 3, ms)
        request.finish()
    (trace,) = timer.stop_profile()
    same([(event["args"]["step"], event["dur"]) for event in slices(trace, "step")], [(0, 7000), (1, 7000)])
    assert "Input Dims" not in str(slices(trace, "matmul"))
    with timer.profile("logs", ranks=[1]) as files, timer.forward():
        pass
    same(files, [])
    log.take()


def test_code_that_cannot_be_suspended_is_on_its_threads_track_and_coroutines_have_their_own():
    timer = fake_clock_timer()

    async def handle():
        with timer.forward(), timer.stage("waits"):
            await asyncio.sleep(0)
            advance(1)

    async def main():
        await asyncio.gather(handle(), handle())

    with timer.profile("logs") as files:
        timer.forward().call(loop, timer, 1)
        asyncio.run(main())
    same([event["tid"] for event in slices(files[0], "step")], [threading.get_native_id()])
    same(len({event["tid"] for event in slices(files[0], "waits")} - {threading.get_native_id()}), 2)


def test_a_profile_is_written_after_an_exception_and_says_when_it_cannot_start():
    timer = fake_clock_timer()
    with raises(ValueError), timer.profile("logs") as files, timer.forward():
        with raises(RuntimeError, "already running"), timer.profile("logs"):
            pass
        raise ValueError
    same([path.exists() for path in files], [True])
    Path("file").touch()
    with raises(RuntimeError, "cannot start the profile"), timer.profile("file/logs"):
        pass
    assert "file/logs" in log.take()[0]


def test_a_profile_can_be_discarded_or_saved_elsewhere():
    timer = fake_clock_timer()
    timer.start_profile("logs")
    timer.forward().call(loop, timer, 1)
    timer.discard_profile()
    same((timer.is_profiling, timer.stop_profile(), list(Path("logs").iterdir())), (False, [], []))

    timer.start_profile("logs")
    timer.forward().call(loop, timer, 1)
    Path("logs").rmdir()
    Path("logs").touch()
    with raises(RuntimeError, "cannot write the profile"):
        timer.stop_profile()
    assert "timer.save_profile()" in " ".join(log.take())
    (trace,) = timer.save_profile("elsewhere")
    same((trace.parent.name, len(slices(trace, "step"))), ("elsewhere", 1))


async def test_the_flight_recorder_writes_slow_requests_on_a_thread_of_its_own():
    timer = fake_clock_timer()
    files = timer.start_profile("logs", slow="250ms")
    for name, ms in ("quick", 100), ("slow", 300):
        with timer.forward(id=name):
            await asyncio.sleep(0)
            loop(timer, 1, ms)
    wait_for_the_writer()
    same([path.name.split("-")[0] for path in files], ["slow"])
    same({record.threadName for record in log.records if "wrote" in record.getMessage()}, {"stagetimer"})
    (snapshot,) = timer.snapshot_profile()
    same([event["dur"] for event in slices(snapshot, "step")], [100_000, 300_000])
    same(len(timer.stop_profile()), 2)
    with raises(RuntimeError, "cannot write a snapshot"):
        timer.snapshot_profile()


def test_other_threads_run_while_the_flight_recorder_writes():
    """A file has a hidden name only while it is being written, so this thread must run then to see one."""
    timer, has_seen_one = stagetimer.Timer(), False
    with timer.profile("logs", slow=0, max_files=20) as files:
        while not has_seen_one and len(files) < 20:
            timer.forward().call(loop, timer, 10_000)
            while not has_seen_one and any(thread.name == "stagetimer" for thread in threading.enumerate()):
                has_seen_one = any(path.name.startswith(".") for path in Path("logs").iterdir())
    assert has_seen_one


def test_a_stop_waits_for_the_file_that_the_writer_has_begun():
    timer, is_writing = fake_clock_timer(), threading.Event()
    with timer.profile("logs", slow="1ms") as files:

        def take_slowly(path):
            is_writing.set()
            threading.Event().wait(0.05)
            files.append(path)

        timer._profiler.take_file = take_slowly
        timer.forward().call(advance, 2)
        is_writing.wait()
    same(len(files), 1)


def test_a_recorder_that_a_variable_starts_writes_on_a_thread_of_its_own_too():
    program = """
        import logging, threading, stagetimer
        logging.basicConfig(format="%(threadName)s %(message)s")
        with stagetimer.Timer().forward():
            threading.Event().wait(0.002)"""
    assert "stagetimer stagetimer: wrote" in python(program, STAGETIMER_PROFILE="slow:1ms")


def test_a_stall_names_the_prefill_of_another_request():
    timer = fake_clock_timer()
    with timer.profile("logs", stall=0.1) as files:
        stream, newcomer = timer.request("42"), timer.request("57")
        for step in range(3):
            with timer.use(stream), timer.step(step):
                advance(20)
            if step == 1:
                with timer.use(newcomer), timer.stage("prefill"):
                    advance(380)
        wait_for_the_writer()
        same(len(files), 1)
    (warning,) = log.take()
    assert "400.00 ms from step 1 to step 2: 380.00 ms in prefill for request 57, 20.00 ms in" in warning, warning


def test_a_stall_names_a_collection_on_another_thread():
    timer = fake_clock_timer()

    class Garbage:
        def __del__(self):
            advance(300)

    def collect():
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        gc.collect()

    with timer.profile("logs", stall="100ms"), timer.forward():
        for step in timer.steps(range(2)):
            advance(10)
            if step:
                on_a_thread(collect)
    (warning,) = log.take(logging.WARNING)
    assert "took 310.00 ms from step 0 to step 1: 300.00 ms in gc" in warning, warning


run_tests(globals())
