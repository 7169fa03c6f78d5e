#!/usr/bin/python3 -B
"""stagetimer proton against PyTorch's process_proton_trace, on generated traces and a real one."""

import json
import random
import sys
from collections import Counter
from pathlib import Path

from interop import events_of, generate, run, run_tests, shared, stagetimer

GROUPS = {
    "slot": [],
    "sm": ["per_cta_occupancy=false"],
    "none": ["per_cta_occupancy=false", "group_by_sm=false"],
}


def canonical(events):
    """The events in no order, with times in nanoseconds."""
    rounded = ({**e, **{key: round(e[key] * 1000) for key in ("ts", "dur") if key in e}} for e in events)
    return Counter(json.dumps(event, sort_keys=True, default=float) for event in rounded)


def by_name(events, shift=0):
    """The CTAs, on tracks that are known by their names rather than their numbers."""
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    return canonical(
        {**e, "pid": names[e["pid"], None], "tid": names[e["pid"], e["tid"]], "ts": e["ts"] + shift}
        for e in events
        if e["ph"] == "X"
    )


def agree(trace, group, ours=(), theirs=()):
    oracle = shared("reference/proton_oracle.py")
    wanted = run(sys.executable, oracle, trace, "theirs", *GROUPS[group], *theirs).split()
    got = stagetimer("proton", trace, "-o", "ours", "--group", group, *ours).split("\n\n")[0].split()
    assert [Path(path).name for path in got] == [Path(path).name for path in wanted]
    for position, (our_path, their_path) in enumerate(zip(got, wanted, strict=True)):
        our_events, their_events = events_of(our_path), events_of(their_path)
        if group == "slot" and position == 0:
            # The oracle's process and thread numbers restart with each invocation, so in its complete
            # file only the CTAs' names and times are right.
            our_events, their_events = (
                [{**e, "pid": 0, "tid": 0} for e in events if e["ph"] == "X"] for events in (our_events, their_events)
            )
        assert our_events and canonical(our_events) == canonical(their_events), our_path
    return got, wanted


def test_generated_traces_agree_in_every_grouping():
    trace = generate("made.chrome_trace", "--events=12000", "--invocations=3", "--sms=12")
    for group in GROUPS:
        assert len(agree(trace, group)[0]) == 4
        agree(trace, group, ["--scale", "10"], ["scale_factor=10"])
        agree(trace, group, ["--no-split"], ["split_invocations=false"])


def test_a_real_trace_agrees():
    for group in GROUPS:
        agree(shared("traces/proton-seq-loop.chrome_trace"), group)


def test_shuffled_traces_with_ties_and_small_gaps_agree():
    # Times are in eighths of a microsecond, which floats add exactly, so the oracle is right about edges.
    for seed in range(25):
        rng = random.Random(seed)
        events = [
            {
                "ph": "X",
                "name": "scope",
                "pid": f"{rng.choice(['', 'a ', 'é b  '])}Core{rng.randrange(2)} CTA{rng.randrange(30)}",
                "tid": rng.choice(["warp 0", "", 0, 3]),
                "ts": rng.randrange(4) * 100 + rng.randrange(-80, 80) / 8,
                "dur": rng.randrange(12) / 8,
                "unknown": {"kept": [seed, None, "\n"]},
            }
            for _ in range(rng.randrange(1, 400))
        ]
        trace = f"random{seed}{rng.choice(['.json', '.v2.dat', ''])}"
        Path(trace).write_text(json.dumps({"traceEvents": events}, indent=rng.choice([None, 1])))
        gap = rng.choice([0, 0.25, 50, 1000])
        for group in GROUPS:
            agree(trace, group, ["--gap", f"{gap}us"], [f"gap_threshold_ns={gap}"])


def test_the_complete_file_is_the_oracles_invocations_in_their_places():
    trace = generate("made.json", "--events=6000", "--invocations=3", "--sms=20")
    got, wanted = agree(trace, "slot")
    starts = sorted(event["ts"] for event in events_of(trace))
    origins = [b for a, b in zip([-2000, *starts], starts, strict=False) if b - a > 1000]
    parts = (by_name(events_of(path), origin) for path, origin in zip(wanted[1:], origins, strict=True))
    assert by_name(events_of(got[0])) == sum(parts, Counter())


def test_occupancy_agrees_with_a_count_over_the_oracles_ctas():
    trace = generate("made.json", "--events=8000", "--invocations=1", "--sms=5", "--resident=7")
    ctas = [event for event in events_of(agree(trace, "slot")[1][1]) if event["ph"] == "X"]
    peak = max(sum(b["pid"] == a["pid"] and 0 <= a["ts"] - b["ts"] < b["dur"] for b in ctas) for a in ctas)
    duration = max(cta["ts"] + cta["dur"] for cta in ctas)
    mean = sum(cta["dur"] for cta in ctas) / duration / 5
    row = stagetimer("proton", trace).splitlines()[-1].split()
    assert row[3:] == [str(len(ctas)), "5", str(peak), f"{mean:.2f}"], row
    assert abs(float(row[1]) - float(duration)) < 0.006


run_tests(globals())
