#!/usr/bin/env python3
"""The header's features, each through its form in Python."""

import asyncio
import json
import logging
import pickle
import re
import threading
from datetime import timedelta
from pathlib import Path

import stagetimer
from support import (
    MS,
    ROOT,
    advance,
    clock,
    fake_clock_timer,
    log,
    on_a_thread,
    outcomes,
    paths,
    python,
    raises,
    run_tests,
    same,
)


def work(timer, name, ms):
    with timer.stage(name):
        advance(ms)


def test_stages_and_steps_are_read_as_a_dict_that_each_forward_resets():
    timer = fake_clock_timer()
    same(timer.stage_durations, {})
    for steps in 5, 3:
        with timer.forward() as request:
            with timer.stage("diffuse"):
                for index in range(steps):
                    with timer.step(2**40 + index):
                        advance(10 + index)
            work(timer, "vae.decode", 7)
    expected = {"Flux.forward": 0.040, "Flux.diffuse": 0.033, "Flux.step": 0.033, "Flux.vae.decode": 0.007}
    same([timer.stage_durations, request.stage_durations], [expected] * 2)
    assert f"slowest 12.00 ms (step {2**40 + 2})" in timer.table()


def test_steps_numbers_a_loop_and_ends_its_step_at_a_break():
    timer = fake_clock_timer()
    with timer.forward() as request:
        steps = timer.steps([10, 20, 30])
        same(len(steps), 3)
        for ms in steps:
            work(timer, "unet", ms)
            if ms == 20:
                break
        work(timer, "decode", 5)
    same(paths(request), {"step": (2, 30), "step/unet": (2, 30), "decode": (1, 5)})
    same([(step["index"], step["total_ns"]) for step in request.steps()], [(0, 10 * MS), (1, 20 * MS)])


def test_a_step_that_an_exception_leaves_is_ended_and_counted():
    timer = fake_clock_timer()
    with timer.forward() as request:
        with raises(ValueError), timer.stage("loop"):
            turns = iter(timer.steps(range(3)))
            for _ in turns:
                advance(4)
                raise ValueError
        work(timer, "after", 1)
        del turns
    same(paths(request), {"loop": (1, 4), "loop/step": (1, 4), "after": (1, 1)})
    assert "incomplete" not in request.dump()


def test_counts_gauges_marks_and_ops():
    timer = fake_clock_timer()
    with timer.forward() as request, timer.stage("decode"):
        with timer.op("matmul", shapes="[[2, 3]]"):
            advance(212)
        timer.mark("first_token")
        timer.count("tokens")
        timer.count(name="tokens", amount=127)
        timer.gauge("queue", 2.5)
        advance(1788)
    assert "first_token at 212 ms; 128 tokens, 64/s; queue up to 2.5\n" in timer.table()
    same([request.value("decode", name) for name in ("tokens", "queue", "first_token")], [128, 2.5, 0.212])
    same([(row["name"], row["flags"]) for row in request.stages()][-1], ("matmul", ["op"]))
    same(list(request.stage_durations), ["Flux.forward", "Flux.decode"])


def test_ids_and_labels_reach_the_dump_the_summary_and_the_metrics():
    timer = fake_clock_timer()
    with timer.forward(id="42", labels={"size": 1024, "gone": "soon"}) as request:
        same((request.id, request.outcome), ("42", None))
        request.id = "43"
        request.set_label("gone", None)
        advance(5)
    same([request.dump()[key] for key in ("request_id", "labels")], ["43", {"size": "1024"}])
    same(timer.summary()["by_labels"][0]["labels"], {"size": "1024"})
    assert re.search(r"forward +1 +5.000 ms", str(timer.summary()))
    assert re.search(r'stagetimer_requests_total\{.*size="1024".*\} 1\n', timer.prometheus())
    assert timer.prometheus().splitlines()[-1] in stagetimer.prometheus.page()


def test_a_request_crosses_threads_with_spans_and_stages_measured_elsewhere():
    timer = fake_clock_timer()
    request = timer.request("r", {"kind": "chat"})
    waiting = request.begin("queue")
    advance(3)
    same([(each["id"], each["open"][0]["name"]) for each in timer.open_requests()], [("r", "queue")])
    assert "request r, kind=chat: open for" in str(timer.open_requests())

    def worker():
        waiting.end()
        with timer.use(request) as used:
            same([used, stagetimer.current()], [request] * 2)
            work(timer, "diffuse", 4)

    on_a_thread(worker)
    waiting.end()
    with request.begin("upload"):
        advance(8)
    for seconds in 0.001, "2ms", timedelta(milliseconds=3):
        request.add("gateway", seconds)
    request.finish()
    request.finish("failed")
    same(paths(request), {"queue": (1, 3), "diffuse": (1, 4), "upload": (1, 8), "gateway": (3, 6)})
    same((request.outcome, request.seconds("forward"), timer.latest().id), ("succeeded", 0.015, "r"))


def test_an_exception_under_use_is_the_outcome_unless_finish_gives_another():
    timer = fake_clock_timer()
    requests = [timer.request() for _ in range(3)]
    with raises(ValueError), timer.use(requests):
        raise ValueError
    for request, outcome in zip(requests, [None, "succeeded", "cancelled"]):
        request.finish(outcome)
    same([request.outcome for request in requests], ["failed", "succeeded", "cancelled"])


def test_a_batch_charges_each_member_and_the_totals_once():
    timer = fake_clock_timer()
    with timer.use(timer.totals):
        work(timer, "load", 100)
    a, b = timer.request(), timer.request()
    for step, block in enumerate([timer.use(a, b), timer.use([a, b]), timer.use(a), timer.use([])]):
        with block, timer.step(step):
            advance(10)
            timer.count("tokens")
    same((paths(a), paths(b), a.stages()[-1]["batch_size"]), ({"step": (3, 30)}, {"step": (2, 20)}, 2))
    same((paths(timer.totals), timer.totals.value("step", "tokens")), ({"load": (1, 100), "step": (3, 30)}, 5))
    a.finish()
    timer.reset()
    same((paths(timer.totals), outcomes(timer), paths(a)), ({}, {}, {"step": (3, 30)}))


def test_totals_keep_their_timer_alive():
    totals, other = fake_clock_timer().totals, fake_clock_timer()
    with other.use(totals):
        work(other, "load", 3)
    same(paths(totals), {"load": (1, 3)})


def test_a_tree_survives_pickle_and_json_and_joins_another_request():
    worker, timer = fake_clock_timer("Worker"), fake_clock_timer()
    with worker.forward() as part, worker.stage("encode"):
        advance(1)
        with worker.op("matmul"):
            advance(2)
    same([(row["first_start_ns"], row["last_end_ns"]) for row in part.tree()], [(0, 3 * MS), (0, 3 * MS), (MS, 3 * MS)])
    with timer.forward() as request:
        advance(10)
        request.add_stages("pickled", pickle.loads(pickle.dumps(part.tree())))
        request.add_stages(None, json.loads(json.dumps(part.tree())))
        with raises(ValueError, "impossible"):
            request.add_stages("bad", [part.tree()[0], part.tree()[2]])
    expected = {"encode": (1, 3), "encode/matmul": (1, 2)}
    same(paths(request), {"pickled": (1, 3)} | {f"pickled/{path}": row for path, row in expected.items()} | expected)


def test_a_timer_and_a_request_can_be_switched_off_and_targets_choose_stages():
    timer = fake_clock_timer(targets=["vae.*"])
    with timer.forward() as request, timer.stage("outer"):
        work(timer, "vae.decode", 1)
        request.set_enabled(False)
        work(timer, "vae.encode", 1)
        request.set_enabled(True)
    same(paths(request), {"vae.decode": (1, 1)})
    timer.set_enabled(False)
    with timer.forward() as request, timer.stage("vae.decode"):
        request.set_label("a", "b")
        timer.count("tokens")
    same((paths(request), outcomes(timer)), ({}, {"succeeded": 1}))
    assert "timer.set_enabled()" in request.table(), request.table()


def test_measures_are_taken_in_a_block_and_in_a_coroutines_block_that_does_not_wait():
    timer = stagetimer.Timer(measures="cpu,memory")

    async def handle():
        with timer.stage("spin"):
            sum(range(3_000_000))

    with timer.forward() as request, raises(StopIteration):
        handle().send(None)
    assert request.value("spin", "cpu_seconds") > 0 and request.value("spin", "host_bytes") > 2**20, request.table()


def test_long_reports_are_read_whole_and_names_stay_text():
    timer = fake_clock_timer()
    odd = ['解码 "a"\n', "a\0b", "\ud800"]
    with timer.forward() as request:
        for name in *odd, *(f"block {index}" for index in range(3000)):
            work(timer, name, 1)
        request.finish("cancelled")
    same(list(request.stage_durations)[:4], ["Flux.forward", 'Flux.解码 "a"\n', "Flux.a?b", "Flux.?"])
    same((len(request.stage_durations), len(request.tree()), request.outcome), (3004, 3004, "cancelled"))
    log.take()  # the summary's limit


# ---- Devices ----


def test_the_sync_callback_gives_queued_work_to_its_stage_unless_it_is_suspended():
    queued = []
    timer = fake_clock_timer(sync=lambda: advance(queued.pop() if queued else 0))
    with timer.forward():
        queued.append(100)
        with timer.stage("decode"):
            queued.append(30)
        with stagetimer.suspend_device(), timer.stage("capture"):
            queued.append(7)
    same(timer.stage_durations, {"Flux.forward": 0.137, "Flux.decode": 0.030, "Flux.capture": 0})
    assert "synchronized with device" in timer.table()


def test_a_list_of_one_request_is_a_batch_and_a_request_by_itself_is_not():
    timer = fake_clock_timer()
    a, b = timer.request(), timer.request()
    for members in [a, b], [a], a:
        with timer.use(members):
            work(timer, "decode", 10)
    sums = ("stagetimer_batch_size_sum", "stagetimer_batch_size_count")
    sizes = [line.split()[1] for line in timer.prometheus().splitlines() if line.startswith(sums)]
    same(sizes, ["3", "2"])


def test_a_finish_inside_a_stage_that_has_awaited_waits_for_that_stages_work():
    queued = []
    timer = fake_clock_timer(sync=lambda: advance(queued.pop() if queued else 0))
    request = timer.request()

    async def decode():
        with timer.use([request]), timer.stage("decode"):
            await asyncio.sleep(0)
            queued.append(100)
            request.finish()

    asyncio.run(decode())
    same(request.stage_durations, {"Flux.forward": 0.1, "Flux.decode": 0.1})


def test_suspend_device_waits_for_another_threads_call():
    is_in_sync, order = threading.Event(), []

    def sync():
        if not is_in_sync.is_set():
            is_in_sync.set()
            threading.Event().wait(0.05)
            order.append("synced")

    thread = threading.Thread(target=stagetimer.Timer(sync=sync).forward()(lambda: None))
    thread.start()
    is_in_sync.wait()
    with stagetimer.suspend_device():
        order.append("suspended")
    thread.join()
    same(order, ["synced", "suspended"])


def test_an_exception_in_the_sync_callback_comes_out_wherever_it_is_raised():
    def sync():
        syncs.append(1)
        if len(syncs) == failing:
            raise KeyboardInterrupt("in sync")

    timer = fake_clock_timer(sync=sync)
    for failing in range(1, 7):  # each end of three scopes
        syncs = []
        with raises(KeyboardInterrupt, "in sync"), timer.forward(), timer.stage("outer"):
            timer.stage("inner").call(advance, 1)
        same((timer.dump()["request_id"], stagetimer.current(), timer.open_requests()), (str(failing), None, []))
    assert any("sync" in line for line in log.take())


def test_a_device_in_python_is_timed_by_its_markers_and_gives_its_memory():
    class Device:
        name, busy_until, waits = "toy", 0, 0

        def launch(self, ms):
            self.busy_until = max(self.busy_until, clock.ns) + ms * MS

        def mark(self, _old):
            return [max(self.busy_until, clock.ns)]

        def poll(self, marker, wait):
            if wait:
                clock.ns = max(clock.ns, marker[0])
            return marker[0] <= clock.ns

        def elapsed(self, start, end):
            return end[0] - start[0]

        def sync(self):
            self.poll(self.mark(None), True)

        def memory(self):
            return 3 << 30

    device = Device()
    timer = fake_clock_timer(device=device, timing="events", measures=["memory"])
    with timer.forward() as request:
        for name, ms in ("encode", 5), ("decode", 20):
            with timer.stage(name):
                device.launch(ms)
    same([(row["total_ns"], row["device_ns"]) for row in request.tree()[1:]], [(0, 5 * MS), (0, 20 * MS)])
    same(request.value("decode", "device_bytes"), 3 << 30)


# ---- Messages ----


def test_messages_go_to_logging_at_their_level():
    timer = fake_clock_timer(log_stages=True, targets="100%s,absent")
    with timer.forward():
        work(timer, "100%s", 2)
    records = [(record.name, record.levelno, record.getMessage()) for record in log.records]
    same(records[0], ("stagetimer", logging.INFO, "[DiffusionPipelineProfiler] Flux.100%s took 0.002000s"))
    (warning,) = log.take()
    assert "absent" in warning


def test_any_number_of_forwards_may_join_one_without_a_warning():
    timer = fake_clock_timer()
    with timer.forward():
        for _ in range(3000):
            timer.forward().call(advance, 1)
    same((log.take(), outcomes(timer), timer.seconds("forward")), ([], {"succeeded": 1}, 3))


def test_a_program_that_has_not_set_up_logging_sees_the_lines_that_it_asked_for():
    printed = python("import stagetimer; stagetimer.Timer(log_stages=True).forward().call(int)")
    assert re.fullmatch(r"\[DiffusionPipelineProfiler\] Pipeline.forward took \S+\n", printed), printed


def test_no_message_of_the_header_names_a_c_call():
    from stagetimer._log import in_python

    code = re.sub(r"/\*.*?\*/", "", (ROOT / "stagetimer.h").read_text(), flags=re.DOTALL)
    texts = [re.sub(r'"[\s\\]*"', "", run) for run in re.findall(r'(?:"(?:[^"\\\n]|\\.)*"[\s\\]*)+', code)]
    names = "|".join(re.findall(r"(stagetimer_\w+[a-z]|STAGETIMER_\w+[A-Z])\(", (ROOT / "src/api.h").read_text()))
    only_in_c = re.compile("_configure|_CUDA|negative time|never popped")  # Python cannot cause these messages
    messages = [text for text in texts if " " in text and re.search(rf"\b({names})\b", text)]
    assert len(messages) > 5
    same(
        [
            text
            for text in map(in_python, messages)
            if re.search(rf"\b({names})\b", text) and not only_in_c.search(text)
        ],
        [],
    )


def test_a_wrong_argument_is_a_type_error_or_a_value_error_that_says_why():
    timer, other = fake_clock_timer(), fake_clock_timer()
    request = timer.request()
    row = {**timer.forward().call(stagetimer.current).tree()[0]}
    Path("file").touch()
    cases = {
        "timer.stage(None)": (TypeError, "must be a str, not NoneType"),
        "timer.stage(len)": (TypeError, "must be a str"),
        "timer.stage()": (TypeError, "stage() needs the argument 'name'"),
        "timer.stage('a', 'b')": (TypeError, "at most 1"),
        "timer.stage('a')(3)": (TypeError, "only a function can be decorated"),
        "timer.stage('a').call()": (TypeError, "needs a function"),
        "timer.op('a', [2, 3])": (TypeError, "shapes must be a str"),
        "timer.step(1.5)": (TypeError, "float"),
        "timer.step(2**64)": (ValueError, "64 bits"),
        "timer.steps(30)": (TypeError, "range(30)"),
        "timer.count('a', '3')": (TypeError, "str"),
        "timer.count('a', 10**400)": (ValueError, "fit in a float"),
        "timer.gauge('a')": (TypeError, "'level'"),
        "timer.forward(len)": (TypeError, "an id must be a str"),
        "timer.forward(name='a')": (TypeError, "'name'"),
        "timer.forward(labels=['a'])": (TypeError, "labels must be a dict"),
        "timer.request(labels={'a': []})": (TypeError, "a label's value must be a str"),
        "timer.request(labels={1: 'a'})": (TypeError, "a label's key must be a str"),
        "timer.use(None)": (TypeError, "takes requests, not NoneType"),
        "timer.use(request, other.request())": (ValueError, "of one timer"),
        "request.finish('done')": (ValueError, "'succeeded', 'failed', 'cancelled'"),
        "request.add('a', -1)": (ValueError, "0 or more"),
        "request.add('a', float('nan'))": (ValueError, "0 or more"),
        "request.add('a', None)": (TypeError, "seconds"),
        "request.add_stages('a', 3)": (TypeError, "tree must be a list"),
        "request.add_stages('a', [{}])": (ValueError, "lacks name"),
        "request.add_stages('a', [row | {'calls': -1}])": (ValueError, "calls must be at least 0"),
        "request.add_stages('a', [row | {'flags': ['odd']}])": (ValueError, "'odd'"),
        "pickle.dumps(request)": (TypeError, "request.tree()"),
        "pickle.dumps(timer)": (TypeError, "make one in each"),
        "stagetimer.Request()": (TypeError, "cannot create"),
        "stagetimer.Timer(3)": (TypeError, "name must be a str"),
        "stagetimer.Timer(sync=True)": (TypeError, "sync must be a function"),
        "stagetimer.Timer(sync=int, device=timer)": (ValueError, "not both"),
        "stagetimer.Timer(device=3)": (TypeError, "a device needs"),
        "stagetimer.Timer(timing='gpu')": (ValueError, "'sync', 'events', 'host'"),
        "stagetimer.Timer(measures='disk')": (ValueError, "'cpu', 'memory'"),
        "stagetimer.Timer(targets=3)": (TypeError, "targets"),
        "timer.__init__()": (TypeError, "only once"),
        "timer.start_profile(stall='soon')": (ValueError, '"100ms"'),
        "timer.start_profile(steps=-2)": (ValueError, "steps"),
        "timer.start_profile(outputs='pdf')": (ValueError, "'trace'"),
        "timer.start_profile(ranks=0)": (TypeError, "ranks must be a list"),
        "timer.start_profile(steps=3, slow=1)": (ValueError, "the log says why"),
        "timer.start_profile(ranks='first')": (ValueError, "cannot start the profile"),
        "timer.start_profile('a\\0b')": (ValueError, "NUL"),
        "timer.start_profile(request=other.request())": (ValueError, "another timer"),
        "timer.start_profile(step=3)": (TypeError, "'step'"),
        "timer.op_table(by='size')": (ValueError, "'shape'"),
        "stagetimer.set_rank(2, 2)": (ValueError, "world size"),
        "stagetimer.asgi.Middleware(timer, timer)": (TypeError, "ASGI application"),
        "stagetimer.asgi.Middleware(len, None)": (TypeError, "must be a stagetimer.Timer"),
    }
    names = {"timer": timer, "other": other, "request": request, "row": row, "stagetimer": stagetimer, "pickle": pickle}
    for code, (kind, text) in cases.items():
        with raises(kind, text, of=code):
            eval(code, names)
    same((timer.is_profiling, paths(request), timer.name), (False, {}, "Flux"))
    assert "slow and stall cannot be combined with steps" in " ".join(log.take())


run_tests(globals())
