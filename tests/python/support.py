"""What the package's tests share. Each test runs in an empty folder, and fails if anything warns that it did not expect."""

import asyncio
import contextvars
import gc
import gzip
import inspect
import json
import logging
import os
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import stagetimer

ROOT = Path(__file__).resolve().parents[2]
MS = 10**6


class Clock:
    ns = 10**9

    def __call__(self):
        return self.ns


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        # In development mode asyncio warns of a slow callback, which only says that the machine is busy.
        if not (record.name == "asyncio" and record.msg.startswith("Executing ")):
            self.records.append(record)

    def take(self, level=logging.WARNING):
        """The messages since the last call, from that level up."""
        records, self.records = self.records, []
        return [record.getMessage() for record in records if record.levelno >= level]


clock, log = Clock(), Log()


def advance(ms):
    clock.ns += ms * MS


def fake_clock_timer(name="Flux", **options):
    return stagetimer.Timer(name, clock=clock, **options)


def paths(request):
    """{"decode/step": (calls, milliseconds)} for each call path but the request's own."""
    found, names = {}, []
    for row in request.tree():
        names[row["depth"] :] = [row["name"]]
        path = "/".join(name for name in names if name != "forward")
        if row["name"] != "forward" and row["calls"]:
            calls, ms = found.get(path, (0, 0))
            found[path] = calls + row["calls"], ms + row["total_ns"] / MS
    return found


def outcomes(timer):
    summary = timer.summary()
    return {outcome: summary[outcome] for outcome in ("succeeded", "failed", "cancelled") if summary[outcome]}


def same(got, expected):
    assert got == expected, f"expected {expected!r}, got {got!r}"


@contextmanager
def raises(kind, text="", of="the block"):
    try:
        yield
    except kind as error:
        assert text in str(error), f"{of} raised {error!r}"
    else:
        raise AssertionError(f"{of} raised no {kind.__name__}")


def on_a_thread(function, *arguments):
    """On a new thread, which has none of the caller's context."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, function, *arguments).result()


def run(*command, status=0, **options):
    """All that a program printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=240, **options)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def python(code, *arguments, status=0, **variables):
    """Runs a program in an interpreter of its own."""
    Path("program.py").write_text(inspect.cleandoc(code) + "\n")
    return run(sys.executable, "-B", "program.py", *arguments, status=status, env=os.environ | variables)


def events_of(path):
    data = Path(path).read_bytes()
    return json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)["traceEvents"]


def run_test(test):
    unraisable = []
    sys.unraisablehook = lambda problem: unraisable.append(repr(problem.exc_value))
    log.take()
    if inspect.iscoroutinefunction(test):
        asyncio.run(asyncio.wait_for(test(), 120))
    else:
        test()
    gc.collect()
    same(log.take() + unraisable, [])


def run_tests(names):
    """Runs a module's tests, or those whose names hold a word of the command line."""
    warnings.simplefilter("error")
    gc.set_threshold(700, 10, 10**9)  # a full collection would show in a request, as the op "gc"
    for name in "stagetimer", "asyncio":
        logging.getLogger(name).addHandler(log)
    for name, test in list(names.items()):
        if name.startswith("test_") and any(word in name for word in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                try:
                    contextvars.Context().run(run_test, test)
                    print("ok", name, flush=True)
                except Exception:  # noqa: BLE001 - any error fails this test, and the others still run
                    print(traceback.format_exc()[-3000:] + "FAIL", name, flush=True)
