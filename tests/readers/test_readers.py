#!/usr/bin/python3
"""Opens what the header writes in the real readers: Perfetto, openpyxl, LibreOffice, flamegraph.pl,
promtool, and the stagetimer command. Debian's Python runs it, since openpyxl is Debian's."""

import csv
import gzip
import json
import os
import subprocess
import tempfile
import traceback
import xml.etree.ElementTree as xml
from pathlib import Path

import openpyxl

ROOT = Path(os.environ["ROOT"])
BUILT = Path(os.environ["BUILT"])
PRODUCER = BUILT / "tests/readers/producer"
COMMAND = BUILT / "stagetimer"
NAMES = ['say "hi"', "back\\slash", "two\nlines", "=1+1", "<b>&amp;", "日本語😀", "a;b 12", " pad,ded ", "007"]


def run(*command, stdin=None, **variables):
    done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | variables, check=False)
    assert done.returncode == 0, (command, done.stdout[-2000:], done.stderr[-2000:])
    return done.stdout.decode(), done.stderr.decode()


def only(pattern):
    (path,) = Path().glob(pattern)
    return path


def load(trace):
    return json.loads(gzip.decompress(trace.read_bytes()))


def perfetto(trace, slices, *queries):
    """Loads a trace, checks that all of it arrived well nested, and returns each query's rows."""
    health = (ROOT / "tests/tools/trace-health.sql").read_text()
    out, _ = run(ROOT / "tests/tools/perfetto-sql", "--json", trace, health, *queries)
    (found,), *rows = [json.loads(line) for line in out.splitlines()]
    assert found == {"slices": slices, "unfinished": 0, "outlives_parent": 0, "flows": 0, "errors": ""}, found
    return rows


def sheet(name):
    head, *rows = openpyxl.load_workbook(only("*.xlsx"))[name].values
    return [dict(zip(head, row)) for row in rows]


def flame_graph_titles():
    svg, complaints = run("perl", "/usr/share/perl5/Devel/NYTProf/flamegraph.pl", only("*.stacks_cpu.txt"))
    assert not complaints, complaints
    return [title.text for title in xml.fromstring(svg).iter("{http://www.w3.org/2000/svg}title")]


def test_the_examples_table_agrees_with_perfetto_and_with_the_command():
    outputs = {"STAGETIMER_PROFILE_OUTPUTS": "trace,table,stacks,workbook", "STAGETIMER_PROFILE_DIR": "."}
    _, log = run(BUILT / "examples/diffusion", ".", STAGETIMER_PROFILE="stages", **outputs)
    trace = only("*.trace.json.gz")
    ours = {row["name"]: row for row in sheet("summary")}
    totals, steps, shapes, tracks = perfetto(
        trace,
        sum(row["count"] for row in ours.values()),
        """select name, count(*) n, sum(dur) total,
           sum(dur - (select coalesce(sum(c.dur), 0) from slice c where c.parent_id = s.id)) self
           from slice s group by name""",
        "select extract_arg(arg_set_id, 'args.step') i from slice where name = 'step' order by ts",
        "select count(*) n from slice where extract_arg(arg_set_id, 'args.Input Dims[0][0]') > 0",
        """select distinct p.name p, t.name t from slice s join thread_track k on s.track_id = k.id
           join thread t using (utid) join process p using (upid)""",
    )
    reported = {row["name"]: row for row in json.loads(run(COMMAND, "report", trace, "--json")[0])}
    assert len(totals) == len(ours) == len(reported) == 10
    for row in totals:  # Perfetto reads some durations a nanosecond short
        assert ours[row["name"]]["count"] == row["n"]
        assert abs(ours[row["name"]]["cpu_time_total_us"] * 1000 - row["total"]) <= row["n"] + 0.01
        assert abs(ours[row["name"]]["self_cpu_time_total_us"] * 1000 - row["self"]) <= 250
        assert reported[row["name"]] == ours[row["name"]]
    assert [row["i"] for row in steps] == list(range(30))
    assert shapes[0]["n"] == sum(row["count"] for row in sheet("by_shape") if row["input_shapes"]) > 100
    assert tracks == [{"p": "Diffusion (rank 0)", "t": "diffusion"}]
    assert "forward\ndiffuse\nstep\nmatmul" in [row["stack"] for row in sheet("by_stack")]
    assert "Self CPU %" in log
    assert any(title.startswith("diffuse (") for title in flame_graph_titles())
    run(COMMAND, "check", trace)


def test_the_example_leaves_three_pictures_and_a_trace_of_three_requests():
    out, _ = run(BUILT / "examples/diffusion", ".")
    assert out.count("(unaccounted)") == len({path.read_bytes() for path in Path().glob("*.png")}) == 3
    trace = only("diffusion-*")
    slices = sum(event["ph"] == "X" for event in load(trace)["traceEvents"])
    (rows,) = perfetto(trace, slices, "select extract_arg(arg_set_id, 'args.request') n from slice where depth = 0")
    assert [row["n"] for row in rows] == [1, 2, 3]


def test_names_come_back_from_every_reader_in_a_locale_with_decimal_commas():
    run("localedef", "-i", "de_DE", "-f", "UTF-8", "./de")
    out, _ = run(PRODUCER, "names", *NAMES, b"bad\xff", "bell\a", "_x0041_", LOCPATH=".", LC_ALL="de")
    names = [*NAMES, "bad\ufffd", "bell\a", "_x0041_"]
    durations, dump, summary, metrics = out.split("\n", 3)
    assert (durations + dump + summary).isascii()
    assert json.loads(durations) == {"P.forward": 0.03} | {f"P.{name}": 0.0025 for name in names}
    assert json.loads(dump)["steps"] == [{"name": name, "duration_ms": 2.5} for name in names]
    assert [stage["name"] for stage in json.loads(summary)["stages"]] == ["forward", *names]
    run("promtool", "check", "metrics", stdin=metrics.encode())
    (rows,) = perfetto(only("*.gz"), 1 + 2 * len(names), "select name from slice where depth = 1 order by ts")
    assert [row["name"] for row in rows] == names
    assert len(flame_graph_titles()) == 2 + 2 * len(names)

    book = openpyxl.load_workbook(only("*.xlsx"))
    assert book.sheetnames == ["summary", "by_shape", "by_stack"]
    for page in book:
        assert page.freeze_panes == "A2"
        assert page.auto_filter.ref == page.dimensions
        assert {cell.data_type for cell in page["A"]} == {"s"}
        assert {cell.data_type for cell in page["D"][1:]} == {"n"}
    assert {row["name"]: row["cpu_time_total_us"] for row in sheet("summary")}["=1+1"] == 2500
    profile = f"-env:UserInstallation=file://{Path.cwd()}/office"
    run("soffice", profile, "--headless", "--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76", only("*.xlsx"))
    with only("*.csv").open(newline="", encoding="utf-8") as table:
        assert {row["name"] for row in csv.DictReader(table)} == {*names, "forward", "op"}


def test_crossing_spans_load_with_neither_inside_the_other():
    run(PRODUCER, "spans")
    (rows,) = perfetto(only("*.gz"), 3, "select ts, dur, depth from slice where name = 'wait' order by ts")
    assert rows == [{"ts": 3000000, "dur": 3800000, "depth": 0}, {"ts": 5000000, "dur": 2000000, "depth": 0}]


def test_a_capped_trace_is_well_nested_and_its_totals_are_exact():
    run(PRODUCER, "capped")
    dropped = load(only("*.gz"))["stagetimer"]["dropped_events"]
    (rows,) = perfetto(only("*.gz"), 66003 - dropped, "select distinct name, depth from slice order by depth")
    assert dropped > 30000
    assert rows == [{"name": name, "depth": depth} for depth, name in enumerate(["forward", "step", "tiny"])]
    assert {row["name"]: row["count"] for row in sheet("summary")} == {"forward": 3, "step": 6000, "tiny": 60000}


def test_four_ranks_under_mpirun_write_a_file_each_that_merge():
    mpirun = "mpirun -n 4 --oversubscribe --allow-run-as-root --mca plm isolated --mca pml ob1 --mca btl self,vader"
    launch = [ROOT / "tests/tools/no-network", *mpirun.split(), PRODUCER, "flood"]
    run(*launch, STAGETIMER_PROFILE="3", STAGETIMER_PROFILE_DIR="all")
    run(*launch, STAGETIMER_PROFILE="3", STAGETIMER_PROFILE_DIR="some", STAGETIMER_PROFILE_RANKS="1,3")
    traces = sorted(Path("all").iterdir())
    assert [path.name for path in traces] == [f"profile_trace-3_steps-global-rank{r}.trace.json.gz" for r in range(4)]
    assert sorted(path.name for path in Path("some").iterdir()) == [traces[1].name, traces[3].name]
    for rank, trace in enumerate(traces):
        assert load(trace)["distributedInfo"] == {"rank": rank, "world_size": 4}
    run(COMMAND, "merge", *traces, "-o", "merged.json")
    (rows,) = perfetto("merged.json", 4 * 33, "select count(distinct track_id) n from slice")
    assert rows == [{"n": 4}]


def test_the_batching_examples_metrics_trace_and_log_are_accepted():
    run(BUILT / "examples/batching", ".", STAGETIMER_PERF_LOG="perf.jsonl")
    assert len([json.loads(line) for line in Path("perf.jsonl").read_text().splitlines()]) == 16
    run("promtool", "check", "metrics", stdin=Path("metrics.txt").read_bytes())
    trace = only("unlucky-*")
    slices = sum(event["ph"] in "Xb" for event in load(trace)["traceEvents"])
    (rows,) = perfetto(trace, slices, "select count(*) n from slice where name = 'step'")
    assert rows == [{"n": 20}]
    assert "vae.decode" in run(COMMAND, "compare", "perf.jsonl", "perf.jsonl")[0]


for name, test in list(globals().items()):
    if name.startswith("test_"):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                test()
                print("ok", name)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                print("FAIL", name)
            os.chdir(ROOT)
