#!/usr/bin/python3 -B
"""examples/batching.c answers each of its questions. Its times are real, so the tests ask only which is larger."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, os.path.join(os.environ["ROOT"], "tests/cli"))
from interop import ROOT, events_of, perfetto, run_tests

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}


def stall():
    """From the warning about the request "stream": its interval, and the time and the cause of each part."""
    lines = re.findall(r"^stagetimer: request stream took (\S+) (\w+) from step 0 to step 1: ([^;\n]*)", LOG, re.MULTILINE)
    assert len(lines) == 1, LOG
    ((amount, unit, parts),) = lines
    parts = [part.split(" ", 2) for part in parts.split(", ")]
    return float(amount) * SECONDS[unit], [(float(amount) * SECONDS[unit], cause) for amount, unit, cause in parts]


def stall_trace():
    (trace,) = Path(FOLDER).glob("stall-stream-*")
    assert f"stagetimer: wrote {trace.resolve()}\n" in LOG
    return trace


def test_it_shows_labels_a_rate_a_starved_request_and_a_stuck_one():
    assert "\nEngine, resolution=128 (6 succeeded" in OUT
    assert "\nimages/s in vae.decode " in OUT
    assert re.search(r"\n\S+ waited for a core for \d+% of its time\n", OUT), OUT
    assert re.search(r"\nrequest unlucky, resolution=64: open .*\n  thread .*: step 0 for .*\(stuck: ", OUT), OUT


def test_the_warning_blames_the_other_requests_prefill_and_its_parts_add_up():
    interval, parts = stall()
    assert parts[0][1] == "in prefill for request essay", parts
    assert abs(sum(seconds for seconds, _ in parts) / interval - 1) < 0.02, parts


def test_perfetto_finds_the_stalls_trace_healthy():
    ((health,),) = perfetto(stall_trace(), (ROOT / "tests/tools/trace-health.sql").read_text())
    slices = sum(event["ph"] in "Xb" for event in events_of(stall_trace()))
    assert (health["slices"], health["unfinished"], health["outlives_parent"], health["errors"]) == (slices, 0, 0, "")


def test_the_trace_marks_the_stall_around_the_prefill_that_the_warning_names():
    ((found,),) = perfetto(
        stall_trace(),
        """select stall.dur stall, prefill.dur prefill,
                  (select count(*) from slice where parent_id = prefill.id and name = 'text_encoder') chunks
           from slice stall, slice prefill
           where stall.name = 'stall' and prefill.name = 'prefill'
             and prefill.ts between stall.ts and stall.ts + stall.dur""",
    )
    interval, parts = stall()
    assert found["chunks"] == 64
    assert abs(found["stall"] / 1e9 / interval - 1) < 0.01, found
    assert abs(found["prefill"] / 1e9 / parts[0][0] - 1) < 0.01, found


with tempfile.TemporaryDirectory() as FOLDER:
    done = subprocess.run([Path(os.environ["BUILT"], "examples/batching"), FOLDER], capture_output=True, check=True, text=True)
    OUT, LOG = done.stdout, done.stderr
    run_tests(globals())
