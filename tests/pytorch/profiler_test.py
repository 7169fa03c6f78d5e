"""PyTorch's profiler, both ways."""

import asyncio
import collections
import json
import logging
from pathlib import Path

import openpyxl
import stagetimer
import tiny_models
import torch
from rig import draw
from stagetimer import _command
from support import events_of, log, on_a_thread, raises, run, same

A = torch.ones(64, 32)


def command(*arguments):
    return run(_command.path(), *map(str, arguments))


def slices(trace):
    return collections.Counter((event["cat"], event["name"]) for event in events_of(trace) if event["ph"] == "X")


def stacks_of(trace):
    command("report", trace, "--stacks", "stacks")
    return [line.rpartition(" ")[0].split(";") for line in Path("stacks").read_text().splitlines()]


def multiply(timer):
    with timer.forward():
        for _ in timer.steps(range(3)):
            with timer.stage("multiply"):
                A @ A.T


def test_stages_appear_in_pytorchs_profiler_only_while_it_runs():
    timer = stagetimer.Timer()
    multiply(timer)
    with torch.profiler.profile() as profiler:
        multiply(timer)
    multiply(timer)
    counts = {row.key: row.count for row in profiler.key_averages()}
    same([counts[name] for name in ("forward", "step", "multiply", "aten::mm")], [1, 3, 3, 3])
    product = next(event for event in profiler.events() if event.name == "aten::matmul")
    same([product.cpu_parent.name, product.cpu_parent.cpu_parent.name], ["multiply", "step"])


def test_merge_nests_the_two_traces_and_counts_time_once():
    timer = stagetimer.Timer()
    with torch.profiler.profile(with_stack=True) as profiler, timer.profile(".") as files:
        multiply(timer)
    profiler.export_chrome_trace("torch.json")
    command("merge", files[0], "torch.json", "-o", "merged.json")
    rows = {row["name"]: row for row in json.loads(command("report", "merged.json", "--json"))}
    same([rows[name]["count"] for name in ("forward", "step", "multiply")], [1, 3, 3])
    for stack in stacks_of("merged.json"):
        assert "aten::mm" not in stack or {"forward", "step", "multiply"} <= set(stack), stack


def profiled_pipeline(**options):
    """Also returns PyTorch's profiler, which the package lets go of."""
    profilers, export = [], torch.profiler.profile.export_chrome_trace

    def keep_and_export(profiler, path):
        profilers.append(profiler)
        export(profiler, path)

    torch.profiler.profile.export_chrome_trace = keep_and_export
    pipeline, timer = tiny_models.stable_diffusion(), stagetimer.Timer()
    timer.instrument(pipeline)
    draw(pipeline, 1)  # key_averages() fails on the frames of a module that was imported during the profile
    with timer.profile("logs", id="42", torch_ops=True, **options) as files:
        draw(pipeline, 4)
    same(sorted(files), sorted(Path("logs").resolve().iterdir()))
    return timer, files, profilers[0]


def test_a_window_has_pytorchs_ops_of_just_its_steps_and_each_stage_once():
    _timer, (trace,), _profiler = profiled_pipeline(steps=2)
    same(trace.name, "42-2_steps-global-rank0.trace.json.gz")
    found = slices(trace)
    same({key: count for key, count in found.items() if key[0] in ("stage", "user_annotation")},
         {("stage", "step"): 2, ("stage", "unet"): 2})  # fmt: skip
    same([event["args"]["step"] for event in events_of(trace) if event["name"] == "step"], [1, 2])
    convolutions = [stack for stack in stacks_of(trace) if "aten::conv2d" in stack]
    assert convolutions and all({"forward", "step", "unet"} <= set(stack) for stack in convolutions)
    assert any("unet_2d_condition.py" in frame for frame in convolutions[0]), convolutions[0]
    command("check", trace)


def names_around(event):
    return [event.cpu_parent.name, *names_around(event.cpu_parent)] if event.cpu_parent else []


def test_the_table_the_stacks_and_the_workbook_agree_with_key_averages():
    timer, files, profiler = profiled_pipeline(outputs="trace,table,stacks,workbook")
    endings = [file.name.partition(".")[2] for file in files]
    same(endings, ["trace.json.gz", "stacks_cpu.txt", "ops.xlsx"])
    book = openpyxl.load_workbook(files[2])
    same(book.sheetnames, ["summary", "by_shape", "by_stack"])
    summary, by_shape = (
        [dict(zip(next(sheet.values), row)) for row in list(sheet.values)[1:]] for sheet in book.worksheets[:2]
    )
    ours = {row["name"]: row for row in summary}
    theirs = [row for row in profiler.key_averages() if row.key.startswith("aten::")]
    recursive = {event.name for event in profiler.events() if event.name in names_around(event)}
    assert len(theirs) > 50 + len(recursive)
    for row in theirs:
        assert abs(ours[row.key]["self_cpu_time_total_us"] - row.self_cpu_time_total) < 1, (row, ours[row.key])
        if row.key not in recursive:  # PyTorch adds an op's time again where the op calls itself
            assert abs(ours[row.key]["cpu_time_total_us"] - row.cpu_time_total) < 1, (row, ours[row.key])
    shapes = {(row["name"], json.dumps(json.loads(row["input_shapes"] or "[]"))): row["count"] for row in by_shape}
    for row in profiler.key_averages(group_by_input_shape=True):
        if row.key == "aten::conv2d":
            same(shapes[row.key, json.dumps(row.input_shapes)], row.count)
    folded = [line.rpartition(" ") for line in files[1].read_text().splitlines()]
    in_stacks = sum(int(us) for stack, _, us in folded if stack.endswith(";aten::mkldnn_convolution"))
    assert abs(in_stacks - ours["aten::mkldnn_convolution"]["self_cpu_time_total_us"]) < 200
    assert any("aten::mkldnn_convolution" in line for line in log.take(logging.INFO))
    assert ".py(" not in timer.op_table(limit=None) and ".py(" in timer.op_table(by="stack")
    assert "[[2, 4, 16, 16], [16, 4, 3, 3]" in timer.op_table(by="shape", sort="self_cpu", limit=None)


def test_shapes_and_stacks_can_be_left_out():
    _timer, (trace,), _profiler = profiled_pipeline(steps=1, shapes=False, stacks=False)
    events = events_of(trace)
    assert any(event["name"] == "aten::conv2d" for event in events)
    assert not any("Input Dims" in event.get("args", {}) or event.get("cat") == "python_function" for event in events)


def test_an_endpoint_starts_and_stops_it_on_other_threads_than_the_work():
    timer = stagetimer.Timer()

    async def handler():
        with timer.forward():
            await asyncio.to_thread(multiply, timer)

    on_a_thread(lambda: timer.start_profile(".", torch_ops=True, stacks=False))
    asyncio.run(handler())
    (trace,) = on_a_thread(timer.stop_profile)
    products = [stack for stack in stacks_of(trace) if stack[-1] == "aten::mm"]
    same([stack[-4:] for stack in products], [["step", "multiply", "aten::matmul", "aten::mm"]])


def test_what_cannot_work_is_refused_and_leaves_no_profiler_running():
    timer = stagetimer.Timer()
    with torch.profiler.profile(), raises(RuntimeError, "already running"):
        timer.start_profile(".", torch_ops=True)
    with raises(ValueError, "torch_ops cannot be combined"):
        timer.start_profile(".", torch_ops=True, slow="1s")
    timer.start_profile(".", torch_ops=True)
    timer.discard_profile()
    assert not torch.autograd.profiler._is_profiler_enabled and not list(Path().iterdir())


def test_both_traces_are_kept_if_they_cannot_be_merged():
    timer = stagetimer.Timer()
    _command.path = lambda: Path("missing")
    with timer.profile(".", torch_ops=True) as files:
        multiply(timer)
    same([slices(file)["cpu_op", "aten::mm"] for file in files], [0, 3])
    assert "cannot add PyTorch's ops" in log.take()[0]


def test_kernels_are_credited_to_the_stage_that_launched_them():
    """The kernels are made up, in the shape that PyTorch gives an XPU's."""
    export = torch.profiler.profile.export_chrome_trace

    def export_with_kernels(profiler, path):
        export(profiler, path)
        trace = json.loads(Path(path).read_text())
        for number, op in enumerate([event for event in trace["traceEvents"] if event["name"] == "aten::mm"]):
            launch = op | {"cat": "xpu_runtime", "name": "launch", "ts": op["ts"] + 0.01, "dur": 0.01}
            launch["args"] = {"correlation": number + 1}
            trace["traceEvents"] += [launch, launch | {"cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "dur": 2}]
        Path(path).write_text(json.dumps(trace))

    torch.profiler.profile.export_chrome_trace = export_with_kernels
    timer = stagetimer.Timer()
    with timer.profile(".", torch_ops=True, stacks=False, outputs="stacks,workbook") as files:
        multiply(timer)
    assert files[-1].name.endswith(".stacks_xpu.txt"), files
    same(files[-1].read_text(), "forward;step;multiply;aten::matmul;aten::mm 6\n")
    headings, *rows = openpyxl.load_workbook(files[2])["summary"].values
    same({row[0]: row[headings.index("xpu_time_total_us")] for row in rows}["multiply"], 6)
