#!/usr/bin/python3 -B
"""The command with a spreadsheet reader, a terminal, signals, huge values and random noise."""

import json
import os
import pty
import random
import signal
import subprocess
import time
from pathlib import Path

import openpyxl
from interop import SAMPLES, STAGETIMER, run_tests, shared, stagetimer


def test_the_workbook_has_the_rows_of_the_json():
    for trace in (SAMPLES / "ours.json", shared("traces/kineto-alexnet-cuda.json.gz")):
        stagetimer("report", trace, "--xlsx", "ops.xlsx")
        book = openpyxl.load_workbook("ops.xlsx")
        for sheet, by in (("summary", "name"), ("by_shape", "shape"), ("by_stack", "stack")):
            headings, *rows = book[sheet].values
            cells = [dict(zip(headings, row, strict=True)) for row in rows]
            assert cells and cells == json.loads(stagetimer("report", trace, "--json", "--by", by))


def test_long_work_shows_progress_on_a_terminal_only():
    ours, theirs = pty.openpty()
    events = b'{"ph":"X","name":"a","ts":1,"dur":0}\n' * 20000
    for stderr in (theirs, subprocess.PIPE):
        process = subprocess.Popen([STAGETIMER, "report", "-"], stdin=-1, stdout=-1, stderr=stderr)
        process.stdin.write(events)
        time.sleep(0.6)
        out, err = process.communicate(events)
        assert b" 40000" in out and not err
    os.set_blocking(ours, False)
    shown = os.read(ours, 4096)
    assert shown.startswith(b"\rreading") and shown.endswith(b" \r"), shown


def test_an_interrupted_run_leaves_no_file():
    os.mkfifo("pipe")  # nobody reads it, so the command waits there with the workbook written
    process = subprocess.Popen([STAGETIMER, "report", SAMPLES / "ours.json", "--xlsx", "a", "--stacks", "pipe"])
    deadline = time.monotonic() + 10
    while not any(path.stat().st_size for path in Path().iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    before = os.listdir()
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert len(before) == 2 and os.listdir() == ["pipe"]


def test_a_string_is_read_up_to_the_limit_and_refused_past_it():
    for mib, status in ((255, 0), (256, 2)):
        trace = b'[{"ph":"i","name":"' + b"x" * (mib << 20) + b'"}]'
        done = subprocess.run([STAGETIMER, "check", "-"], input=trace, capture_output=True, check=False)
        assert done.returncode == status
    assert b"standard input:1:2: an event, string or line is longer than the limit of 256 MiB" in done.stderr


def regressions_among_1000_stages(requests, draw, slowdown):
    for path, factor in (("base", 1), ("new", slowdown)):
        rows = ({f"stage{i}": round(draw() * factor, 6) for i in range(1000)} for _ in range(requests))
        Path(path).write_text("\n".join(map(json.dumps, rows)))
    done = subprocess.run([STAGETIMER, "compare", "base", "new"], capture_output=True, text=True, check=False)
    assert done.returncode < 2
    return done.stdout.count("REGRESSION")


def test_noise_is_rarely_a_regression_and_a_slowdown_nearly_always_is():
    rng = random.Random(1)
    noisy, two_speeds = lambda: rng.lognormvariate(0, 0.3), lambda: rng.choice([1, 2]) + rng.random() / 50
    counts = [
        regressions_among_1000_stages(30, noisy, 1),
        regressions_among_1000_stages(30, two_speeds, 1),
        regressions_among_1000_stages(30, lambda: rng.lognormvariate(0, 0.1), 1.2),
    ]
    print("regressions:", counts)
    assert counts[0] <= 10 and counts[1] <= 10 and counts[2] >= 980


run_tests(globals())
