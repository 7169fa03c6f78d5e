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


def regressions_among_1000_stages(runs, requests, draw, slowdown):
    """Each stage is a trial. `draw` gives a run's times, and `slowdown` the factor for each of the new runs."""
    arguments = []
    for side, factor_of in (("base", lambda run: 1), ("new", slowdown)):
        arguments.append(f"--{side}")
        for run in range(runs):
            stages = [[round(time * factor_of(run), 6) for time in draw(requests)] for _ in range(1000)]
            rows = ({"stage_durations": dict(enumerate(times))} for times in zip(*stages, strict=True))
            arguments.append(f"{side}{run}")
            Path(arguments[-1]).write_text("\n".join(map(json.dumps, rows)))
    done = subprocess.run([STAGETIMER, "compare", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode < 2
    return done.stdout.count("REGRESSION")


def test_with_one_run_noise_is_rarely_a_regression_and_a_slowdown_nearly_always_is():
    rng = random.Random(1)

    def count(draw, slowdown):
        return regressions_among_1000_stages(1, 30, lambda n: [draw() for _ in range(n)], lambda run: slowdown)

    counts = [
        count(lambda: rng.lognormvariate(0, 0.3), 1),
        count(lambda: rng.choice([1, 2]) + rng.random() / 50, 1),
        count(lambda: rng.lognormvariate(0, 0.1), 1.2),
    ]
    print("regressions:", counts)
    assert counts[0] <= 10 and counts[1] <= 10 and counts[2] >= 980


def test_with_15_runs_a_busy_machine_neither_makes_nor_hides_a_regression():
    rng = random.Random(1)

    def count(busy_share, slowdown):
        def draw(requests):
            run = rng.lognormvariate(0, 0.02) * (rng.uniform(1, 2) if rng.random() < busy_share else 1)
            return [run * rng.lognormvariate(0, 0.01) for _ in range(requests)]

        return regressions_among_1000_stages(15, 3, draw, slowdown)

    builds = (lambda run: 1, lambda run: 1.15, lambda run: 3 if run else 1)
    counts = {share: [count(share, build) for build in builds] for share in (0, 0.5, 0.9)}
    print("regressions, by the share of runs that are slowed:", counts)
    assert all(alarms <= 50 and most_runs >= 950 for alarms, _, most_runs in counts.values())
    assert counts[0][1] >= 950 and counts[0.5][1] >= 950


run_tests(globals())
