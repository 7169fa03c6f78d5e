#!/usr/bin/python3 -B
"""examples/ggml.c on the real ggml: on the CPU, and on Vulkan with lavapipe, which is asynchronous."""

import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, os.path.join(os.environ["ROOT"], "tests/cli"))
from interop import events_of, run, run_tests

EXAMPLE = Path(os.environ["BUILT"], "examples/ggml")


def example(*variables):
    """Returns what it printed, and the performance dump of its second request, which times no ops."""
    printed = run("env", "STAGETIMER_PERF_LOG=log", *variables, EXAMPLE, "profile")
    return printed, json.loads(Path("log").read_text().splitlines()[1])


def share_of_compute_on_lavapipe(timing, title):
    """The work's time is either in compute, which queues it, or in sample, which needs its result."""
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    assert drivers, "lavapipe is missing; install mesa-vulkan-drivers"
    printed, dump = example(
        f"STAGETIMER_TIMING={timing}",
        f"VK_ICD_FILENAMES={drivers[0]}",
        "GGML_VK_VISIBLE_DEVICES=0",
        f"MESA_SHADER_CACHE_DIR={EXAMPLE.parent}",  # so that only the first run compiles the shaders
    )
    assert printed.startswith(f"Decoder, request 2 ({title})"), printed
    ms = {stage["name"]: stage["duration_ms"] for stage in dump["steps"]}
    return ms["compute"] / (ms["compute"] + ms["sample"])


def test_the_table_has_the_stages_the_rates_and_the_first_token():
    printed, dump = example("GGML_DISABLE_VULKAN=1")
    assert re.search(r"prefill .* 48 tokens, [\d.]+k?/s; first_token at [\d.]+ .?s\n", printed), printed
    assert re.search(r"decode .* 16 tokens, [\d.]+k?/s\n", printed), printed
    ms = {stage["name"]: stage["duration_ms"] for stage in dump["steps"]}
    assert abs(dump["rates"]["decode"]["tokens"] * ms["decode"] / 16000 - 1) < 1e-6
    assert ms["prefill"] / 2 < dump["values"]["forward"]["first_token"] * 1000 < dump["total_duration_ms"]
    assert [step["step"] for step in dump["denoise_steps_ms"]] == list(range(16))


def test_the_totals_have_both_requests_since_the_reset_and_not_the_warm_up():
    printed, _ = example("GGML_DISABLE_VULKAN=1")
    totals = printed.split("since the warm-up:")[1].split("Once more")[0]
    assert re.search(r"prefill +2 .* 96 tokens, ", totals), totals
    assert re.search(r"decode +2 .* 32 tokens, ", totals), totals
    second, third = (json.loads(line) for line in Path("log").read_text().splitlines()[1:3])
    total_ms = float(re.search(r"\nforward +2 +([\d.]+) ms", totals)[1])
    assert abs(total_ms - second["total_duration_ms"] - third["total_duration_ms"]) < 0.01, totals


def test_each_op_has_its_name_and_shapes():
    printed, _ = example("GGML_DISABLE_VULKAN=1")
    assert re.search(r"^MUL_MAT .* \[\[\d+,\d+,1,1\],\[\d+,\d+,1,1\]\]$", printed, re.MULTILINE), printed
    ops = [event for event in events_of(next(Path("profile").iterdir())) if event.get("cat") == "op"]
    calls = Counter(op["name"] for op in ops)
    # There are 17 passes over two layers. A layer has eight products, and the logits take one more.
    assert (calls["MUL_MAT"], calls["SILU"], calls["GET_ROWS"], calls["VIEW"]) == (17 * 17, 17 * 2, 17, 0)
    assert ops[0]["args"]["Input Dims"] == [[256, 512, 1, 1], [48, 1, 1, 1]]


def test_on_vulkan_a_synchronized_stage_has_the_works_time():
    share = share_of_compute_on_lavapipe("sync", "synchronized with Vulkan0")
    assert share > 0.8, share


def test_on_vulkan_a_host_only_stage_has_not():
    share = share_of_compute_on_lavapipe("host", "host only")
    assert share < 0.5, share


run_tests(globals())
