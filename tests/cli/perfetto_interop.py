#!/usr/bin/python3 -B
"""report, merge, check and proton against Perfetto's trace processor."""

import json
from collections import Counter
from pathlib import Path

from interop import ROOT, events_of, generate, perfetto, run_tests, shared, stagetimer

HEALTH = (ROOT / "tests/tools/trace-health.sql").read_text()
KERNELS = "('kernel', 'gpu_memcpy', 'gpu_memset')"
FOLDED_NAME = "iif(name glob 'ProfilerStep#*', 'ProfilerStep*', name)"

# Perfetto has a slice for every copy that PyTorch draws of an annotation on the GPU's track. The scope ran
# once, so Perfetto's count is the wrong one for an op table. The total counts recursion once.
TOTALS = f"""
select {FOLDED_NAME} as name, count(*) as count, sum(iif(exists(
    select 1 from ancestor_slice(s.id) a where a.name = s.name and a.category is s.category), 0, dur)) as ns
from slice s where category is not 'gpu_user_annotation' group by 1"""

# Perfetto puts the calls of a thread whose tid is negative on the main thread, inside scopes that did not
# make them. The {} takes their correlation numbers, so that they do not count as children.
SELF_TIMES = f"""
with inside as (select parent_id as id, sum(dur) as ns from slice
    where coalesce(extract_arg(arg_set_id, 'args.correlation'), -1) not in ({{}}) group by parent_id)
select {FOLDED_NAME} as name, sum(dur - coalesce(ns, 0)) as ns, count(*) as count
from slice left join inside using (id)
where category in ('cpu_op', 'user_annotation', 'cuda_runtime') group by 1"""

CREDITS = f"""
select op.name, sum(kernel.dur) as ns, count(*) as count from flow
join slice launch on launch.id = slice_out join slice kernel on kernel.id = slice_in
join slice op on op.id = launch.parent_id where kernel.category in {KERNELS} group by op.name"""


def report(trace):
    return {row["name"]: row for row in json.loads(stagetimer("report", trace, "--json"))}


def close(our_us, row, slices=None):
    # Perfetto v47 reads microseconds as doubles, and so makes some durations a nanosecond short.
    return abs(round(our_us * 1000) - row["ns"]) <= (slices or row["count"])


def test_counts_and_totals_agree_on_every_shared_trace():
    traces = [path for path in shared("traces").iterdir() if path.is_file() and path.suffix != ".tsv"]
    assert len(traces) >= 6
    for trace in traces:
        ours, (theirs,) = report(trace), perfetto(trace, TOTALS)
        # Perfetto keeps instants as slices of no length. They are not calls.
        events = [] if "unterminated" in trace.name else events_of(trace)
        instants = Counter(event["name"] for event in events if event["ph"] in "iIRn")
        theirs = [row for row in theirs if row["count"] > instants[row["name"]]]
        assert sorted(ours) == sorted(row["name"] for row in theirs), trace
        for row in theirs:
            our = ours[row["name"]]
            assert our["count"] == row["count"] - instants[row["name"]], (trace, our, row)
            total_us = our["cpu_time_total_us"] or our.get("cuda_time_total_us", 0)
            assert close(total_us, row), (trace, our, row)


def test_self_times_and_kernels_credits_agree_on_pytorchs_traces():
    for trace in shared("traces").glob("kineto-*"):
        calls = (event for event in events_of(trace) if event.get("cat") == "cuda_runtime")
        strays = ",".join(str(call["args"]["correlation"]) for call in calls if call["tid"] < 0)
        ours, (self_times, credits) = report(trace), perfetto(trace, SELF_TIMES.format(strays), CREDITS)
        assert self_times and credits
        for row in self_times:
            assert close(ours[row["name"]]["self_cpu_time_total_us"], row, 20 * row["count"]), row
        for row in credits:
            assert close(ours[row["name"]]["self_cuda_time_total_us"], row), (ours[row["name"]], row)


def test_ascends_device_time_is_that_of_its_hardware_tracks():
    trace = shared("traces/devices/ascend-trace-view.json.gz")
    events = events_of(trace)
    hardware = {e["pid"] for e in events if e["ph"] == "M" and e["args"].get("name") == "Ascend Hardware"}
    work = [e for e in events if e["ph"] == "X" and e["pid"] in hardware and "WAIT" not in e["name"]]
    rows = json.loads(stagetimer("report", trace, "--json"))
    assert abs(sum(row["self_npu_time_total_us"] for row in rows) - sum(float(e["dur"]) for e in work)) < 0.5
    assert work and not {"Free", "Computing"} & {row["name"] for row in rows}


def test_merged_ranks_keep_their_slices_flows_and_processes():
    for trace in (ROOT / "tests/cli/samples/ours.json", *shared("traces").glob("[ck]*")):
        stagetimer("merge", trace, trace, "-o", "merged.json.gz")
        ((alone,),) = perfetto(trace, HEALTH)
        (both,), ranks = perfetto(
            "merged.json.gz",
            HEALTH,
            """select substr(process.name, 1, 6) as rank, count(*) as slices from slice
            join thread_track t on t.id = track_id join thread using (utid) join process using (upid) group by 1""",
        )
        for column in ("slices", "unfinished", "flows", "outlives_parent"):
            assert both[column] == 2 * alone[column], (trace, both, alone)
        assert [row["rank"] for row in ranks] == ["rank 0", "rank 1"], (trace, ranks)
        assert ranks[0]["slices"] == ranks[1]["slices"]


def test_protons_files_load_whole():
    trace = generate("made.json", "--events=4000", "--invocations=2", "--sms=8")
    for group, slices in (("slot", 200), ("sm", 4000)):
        stagetimer("proton", trace, "--group", group, "--scale", "0.37")
        for path, wanted in (
            ("made.trace.json.gz", slices),
            ("made_invocation_1.trace.json.gz", slices // 2),
        ):
            ((health,),) = perfetto(path, HEALTH)
            assert health == {
                "slices": wanted,
                "unfinished": 0,
                "outlives_parent": 0,
                "flows": 0,
                "errors": "",
            }
            stagetimer("check", path)


def test_check_finds_the_overlaps_that_perfetto_misnests():
    for trace in shared("traces").glob("[ckp]*"):
        ((health,),) = perfetto(trace, HEALTH)
        faults = stagetimer("check", trace, status=int(health["outlives_parent"] > 0))
        assert faults.count(" overlaps ") == health["outlives_parent"], Path(trace).name


run_tests(globals())
