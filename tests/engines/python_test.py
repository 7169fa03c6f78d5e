#!/usr/bin/python3 -B
"""examples/python/stagetimer.py, on the shared library."""

import ctypes
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

ROOT, BUILT = Path(os.environ["ROOT"]), Path(os.environ["BUILT"])
os.environ["STAGETIMER_LIBRARY"] = str(BUILT / "libstagetimer.so")
os.environ["PYTHONPATH"] = str(ROOT / "examples/python")
sys.path[:0] = [str(ROOT / "tests/cli"), os.environ["PYTHONPATH"]]
import stagetimer
from interop import events_of, run, run_tests

warnings.simplefilter("error")
clock = SimpleNamespace(ns=10**9)
read_clock = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _user: clock.ns)


def advance(ms):
    clock.ns += ms * 10**6


def fake_clock_timer(sync=None):
    """The module has no way to replace the clock, so this goes behind its back."""
    timer = stagetimer.Timer("Flux", sync)
    desc = timer._hooks[0]
    desc.now_ns = ctypes.cast(read_clock, ctypes.c_void_p)
    assert stagetimer._WAITING.stagetimer_configure(timer._timer, ctypes.byref(desc)) == 0
    return timer


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def title(timer):
    return timer.table().splitlines()[0]


def python(code, *arguments, status=0):
    """Runs a program in an interpreter of its own, and returns all that it printed."""
    done = subprocess.run(
        [sys.executable, "-B", "-c", code, *arguments],
        capture_output=True,
        text=True,
        check=False,
        timeout=60,
    )
    assert done.returncode == status, done
    return done.stdout + done.stderr


class Part:
    def forward(self, x, scale=1):
        """Takes x milliseconds."""
        advance(x)
        return x * scale

    encode = forward


class Pipeline:
    def __init__(self):
        self.vae = Part()
        self.blocks = [Part(), Part()]

    def forward(self, x):
        return self.vae.encode(x, scale=2) + sum(block.forward(x) for block in self.blocks)


def test_stages_and_steps_are_read_as_a_dict_that_each_forward_resets():
    timer = fake_clock_timer()
    assert timer.stage_durations == {}
    for steps in 5, 3:
        with timer.forward():
            with timer.stage("diffuse"):
                for index in range(steps):
                    with timer.step(2**40 + index):
                        advance(10 + index)
            with timer.stage("vae.decode"):
                advance(7)
    expected = {"Flux.forward": 0.040, "Flux.diffuse": 0.033, "Flux.step": 0.033, "Flux.vae.decode": 0.007}
    assert timer.stage_durations == expected
    assert f"slowest 12.00 ms (step {2**40 + 2})" in timer.table()


def test_the_table_has_counts_gauges_and_marks():
    timer = fake_clock_timer()
    with timer.forward(), timer.stage("decode"):
        advance(212)
        timer.mark("first_token")
        timer.count("tokens")
        timer.count("tokens", 127)
        timer.gauge("queue", 2.5)
        advance(1788)
    assert "first_token at 212 ms; 128 tokens, 64/s; queue up to 2.5\n" in timer.table()


def test_a_long_report_is_read_whole():
    timer = fake_clock_timer()
    with timer.forward():
        for index in range(3000):
            with timer.stage(f"block {index}"):
                advance(1)
    assert len(timer.stage_durations) == 3001


def test_names_stay_text():
    timer = fake_clock_timer()
    with timer.forward():
        for name in '解码 "a"\n', "a\0b", "\ud800":
            with timer.stage(name):
                pass
        with raises(TypeError, "must be a str, not NoneType"):
            timer.stage(None)
        with raises(TypeError):
            timer.count("tokens", "3")
    assert list(timer.stage_durations) == ["Flux.forward", 'Flux.解码 "a"\n', "Flux.a?b", "Flux.?"]


def test_each_thread_has_its_own_request():
    timer = fake_clock_timer()
    both_are_open = threading.Barrier(2)
    seen = {}

    def serve(name):
        with timer.forward(), timer.stage(name):
            both_are_open.wait()
        both_are_open.wait()
        seen[name] = list(timer.stage_durations)

    threads = [threading.Thread(target=serve, args=[name]) for name in "ab"]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    assert seen == {"a": ["Flux.forward", "Flux.a"], "b": ["Flux.forward", "Flux.b"]}


def test_an_exception_passes_through_and_fails_the_request():
    timer = fake_clock_timer()
    for error, outcome in (ValueError("bad"), "failed"), (KeyboardInterrupt("bad"), "cancelled"):
        with raises(type(error), "bad"), timer.forward(), timer.stage("decode"):
            advance(4)
            raise error
        assert f", {outcome} " in title(timer)
        assert timer.stage_durations == {"Flux.forward": 0.004, "Flux.decode": 0.004}


def test_an_exception_that_the_request_catches_does_not_fail_it():
    timer = fake_clock_timer()
    with timer.forward(), raises(ValueError), timer.forward(), timer.stage("retried"):
        raise ValueError
    assert title(timer) == "Flux, request 1 (host only)"


def test_forwards_that_overlap_on_one_thread_get_a_warning():
    def request():
        with timer.forward():
            yield

    timer = fake_clock_timer()
    first, second = request(), request()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for task in first, second, first, second:
            next(task, None)
    assert [(str(warning.message)[:28], warning.filename) for warning in caught] == [
        ("stagetimer: forwards overlap", __file__)
    ]


def test_the_sync_callback_gives_queued_work_to_its_stage():
    queued = []
    timer = fake_clock_timer(sync=lambda: advance(queued.pop() if queued else 0))
    with timer.forward():
        queued.append(100)
        with timer.stage("decode"):
            queued.append(30)
    assert timer.stage_durations == {"Flux.forward": 0.130, "Flux.decode": 0.030}
    assert "(synchronized with device)" in title(timer)
    with raises(TypeError, "sync must be a function"):
        stagetimer.Timer(sync=True)


def test_an_exception_in_the_sync_callback_comes_out_wherever_it_is_raised():
    def sync():
        syncs.append(1)
        if len(syncs) == failing:
            raise KeyboardInterrupt("in sync")

    timer, part = fake_clock_timer(sync), Part()
    timer.wrap(part, ["encode"])
    for failing in range(1, 7):  # each end of three scopes
        syncs = []
        with raises(KeyboardInterrupt, "in sync"), timer.forward(), timer.stage("outer"):
            part.encode(1)
        assert f"request {failing}" in title(timer) and "still running" not in title(timer)
        assert "sync failed" in timer.table()


def test_wrap_times_methods_by_path_and_makes_forward_the_request():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, ["vae.encode", "blocks[1].forward"])
    assert pipeline.forward(1) == 4 and pipeline.forward(5) == 20
    expected = {"Flux.forward": 0.015, "Flux.vae.encode": 0.005, "Flux.blocks[1].forward": 0.005}
    assert timer.stage_durations == expected
    assert pipeline.vae.encode.__doc__ == "Takes x milliseconds."
    with raises(TypeError, "unsupported operand"):
        pipeline.forward(None)
    assert "request 3, failed" in title(timer)


def test_wrapping_twice_counts_each_call_once():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, ["vae.encode", "forward", "vae.encode"])
    timer.wrap(pipeline, ["vae.encode"])
    pipeline.forward(1)
    assert re.search(r"forward +1 .*\n.*vae.encode +1 ", timer.table()), timer.table()


def test_wrapping_again_keeps_a_decorator_that_came_in_between():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, ["vae.encode"])
    inner = pipeline.vae.encode
    pipeline.vae.encode = functools.wraps(inner)(lambda x, scale: -inner(x, scale))
    timer.wrap(pipeline, ["vae.encode"])
    assert pipeline.forward(1) == 0


def test_wrap_warns_of_each_path_that_it_cannot_time_and_times_the_rest():
    async def fetch():
        pass

    timer, pipeline = fake_clock_timer(), Pipeline()
    vars(pipeline).update(size=3, fetch=fetch, stream=lambda: (yield), absent=None)
    reasons = {
        "vae.decode": "no attribute 'decode'",
        "unet.forward": "no attribute 'unet'",
        "absent.forward": "no attribute 'forward'",
        "blocks[2].forward": "out of range",
        "vae[0].forward": "not subscriptable",
        "blocks.append": "read-only",
        "": "no attribute ''",
        "size": "not callable",
        "vae.__init__": "in the class",
        "fetch": "before its work is done",
        "stream": "before its work is done",
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        timer.wrap(pipeline, [*reasons, "vae.encode"])
    assert len(caught) == len(reasons)
    for warning, (path, reason) in zip(caught, reasons.items()):
        assert re.match(f"stagetimer: cannot time {re.escape(path)}: .*{reason}", str(warning.message)), (
            warning
        )
        assert warning.filename == __file__
    pipeline.forward(1)
    assert list(timer.stage_durations) == ["Flux.forward", "Flux.vae.encode"]
    with raises(TypeError, "paths must be a list"):
        timer.wrap(pipeline, "vae.encode")


def test_a_profile_lists_its_files():
    timer = fake_clock_timer()
    outputs = stagetimer.Output.TRACE | stagetimer.Output.WORKBOOK
    with timer.profile(Path("my logs"), steps=2, outputs=outputs) as files, timer.forward():
        for index in range(5):
            with timer.step(index):
                advance(1)
    assert sorted(files) == sorted(Path("my logs").resolve().iterdir()) and len(files) == 2
    events = events_of(next(path for path in files if ".trace.json" in path.name))
    assert [event["args"]["step"] for event in events if event["name"] == "step"] == [1, 2]


def test_a_profile_is_written_after_an_exception_and_says_when_it_cannot_start():
    timer = fake_clock_timer()
    with raises(ValueError), timer.profile("logs") as files, timer.forward():
        with raises(RuntimeError, "cannot start the profile"), timer.profile("logs"):
            pass
        raise ValueError
    assert len(files) == 1 and files[0].exists()
    Path("file").touch()
    with raises(RuntimeError, "cannot start the profile"), timer.profile("file/logs"):
        pass


def test_a_profile_that_is_still_running_at_exit_is_written_while_python_can_still_sync():
    code = """if True:
        import stagetimer, threading
        timer, has_served = stagetimer.Timer(sync=lambda: None), threading.Event()
        def serve():
            with timer.profile("logs"):
                with timer.forward(), timer.step(0):
                    pass
                has_served.set()
                threading.Event().wait()
        threading.Thread(target=serve, daemon=True).start()
        has_served.wait()"""
    assert "stagetimer: wrote" in python(code)
    assert any(event["name"] == "step" for event in events_of(next(Path("logs").iterdir())))


def test_a_c_extension_nests_its_scopes_under_pythons():
    run("cc", "-shared", "-fPIC", "-pthread", f"-I{ROOT}", ROOT / "tests/engines/extension.c", "-o", "ext.so")
    extension = ctypes.CDLL("./ext.so")
    timer = fake_clock_timer()
    with timer.forward(), timer.stage("decode"):
        extension.attention()
    assert re.search(r"\n├─ decode .*\n│  └─ attention .*8 heads\n│     └─ softmax ", timer.table()), (
        timer.table()
    )


def test_the_structs_are_laid_out_as_the_headers_are():
    structs = {
        "device": stagetimer._Device,
        "desc": stagetimer._Desc,
        "profile_desc": stagetimer._ProfileDesc,
    }
    facts = {f"STAGETIMER_{output.name}": output.value for output in stagetimer.Output}
    facts.update(STAGETIMER_FAILED=stagetimer._FAILED, STAGETIMER_CANCELLED=stagetimer._CANCELLED)
    for name, struct in structs.items():
        facts[f"sizeof(stagetimer_{name})"] = ctypes.sizeof(struct)
        for field in {field for field, _ in struct._fields_} - {"other_hooks"}:
            facts[f"offsetof(stagetimer_{name}, {field})"] = getattr(struct, field).offset
    asserts = (f"_Static_assert({fact} == {value}, {json.dumps(fact)});\n" for fact, value in facts.items())
    Path("layout.c").write_text('#include "stagetimer.h"\n' + "".join(asserts))
    run("cc", "-fsyntax-only", "-DSTAGETIMER_EXTERN", f"-I{ROOT}", "layout.c")


def test_the_library_is_found_beside_the_file_or_on_the_system_and_its_absence_is_explained():
    shutil.copy(ROOT / "examples/python/stagetimer.py", ".")
    code = "import os, sys; os.environ['STAGETIMER_LIBRARY'] = sys.argv[1]; import stagetimer"
    assert re.search("ImportError: nowhere.so: .* run `make shared`", python(code, "nowhere.so", status=1))
    run("env", f"LD_LIBRARY_PATH={BUILT}", sys.executable, "-B", "-c", code, "")
    shutil.copy(BUILT / "libstagetimer.so.1", ".")
    assert python(code + "; print(stagetimer._BRIEF)", "").count(os.getcwd()) == 1


def test_the_manuals_first_program_runs():
    code = (ROOT / "docs/engines.md").read_text().split("```python\n")[1].split("```")[0]
    assert re.search(r"decode .* 8 tokens, .*'Flux.decode': 0\.", python(code), re.DOTALL)


def test_the_example_prints_its_table_and_writes_a_trace():
    printed = run(sys.executable, "-B", ROOT / "examples/python/pipeline.py", "out")
    assert re.search(r"decode .* 32 tokens, .*first_token at ", printed), printed
    assert re.search(r"blocks\[1\].forward +32 ", printed), printed
    assert f"Open {next(Path('out').resolve().iterdir())} " in printed


run_tests(globals())
