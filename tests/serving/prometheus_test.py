#!/usr/bin/env python3
"""A real Prometheus scrapes server.c, both on the loopback interface, and its answers are compared with the
requests that the server was given. The batching example is run here too."""

import json
import math
import os
import random
import re
import socket
import subprocess
import tempfile
import time
import traceback
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(os.environ["ROOT"])
BUILT = Path(os.environ["BUILT"])
PIPELINES = ["Flux", "Wan", "Wan"]
AWKWARD = 'a"b\\c,日本'
SUCCEEDED, FAILED = 0, 1
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

dice = random.Random(13)
# (pipeline, resolution, outcome, seconds)
REQUESTS = [
    (pipeline, size, SUCCEEDED, dice.lognormvariate(math.log(median), 0.4))
    for pipeline, size, median in [(0, "512", 0.03), (0, "1024", 0.4), (1, "512", 2), (2, "512", 3)]
    for _ in range(1000)
]
REQUESTS += [(0, "narrow", SUCCEEDED, dice.uniform(0.1, 0.124)) for _ in range(200)]
REQUESTS += [(1, AWKWARD, FAILED, 30.0)] * 3


def get(port, path):
    with DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=10) as reply:
        return reply.read()


def start(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def start_server(stack):
    server = start(stack, BUILT / "tests/serving/server", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    server.stdin.write("".join(f"{p} {size} {o} {round(s * 1e9)}\n" for p, size, o, s in REQUESTS).encode())
    server.stdin.close()
    return int(server.stdout.readline())


def start_prometheus(stack, target):
    job = {"job_name": "test", "scrape_interval": "500ms", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with Path("prometheus.log").open("w") as log:
        prometheus = start(stack, "prometheus", *options, stderr=log)
    deadline = time.monotonic() + 60
    while prometheus.poll() is None and time.monotonic() < deadline:
        if "Server is ready" in Path("prometheus.log").read_text() and query(port, "sum_over_time(up[5m]) >= 2"):
            return port
        time.sleep(0.2)
    raise AssertionError(Path("prometheus.log").read_text())


def query(port, expression):
    found = json.loads(get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression})))
    return [(row["metric"], float(row["value"][1])) for row in found["data"]["result"]]


def value(expression):
    ((_, number),) = query(PROMETHEUS, expression)
    return number


def quantiles(percent):
    buckets = 'stagetimer_stage_duration_seconds_bucket{stage="vae.decode"}'
    rows = query(PROMETHEUS, f"histogram_quantile({percent / 100}, {buckets})")
    return {(labels["pipeline"], labels["resolution"]): seconds for labels, seconds in rows}


def exact(percent, pipeline, resolution):
    times = sorted(s for p, size, _, s in REQUESTS if (PIPELINES[p], size) == (pipeline, resolution))
    return times[math.ceil(len(times) * percent / 100) - 1]


def test_promtool_accepts_the_page_and_prometheus_keeps_every_sample():
    page = get(SERVER, "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
    samples = sum(not line.startswith(b"#") for line in page.splitlines())
    assert value('count({__name__=~"stagetimer_.*"})') == samples


def test_histogram_quantile_is_near_the_exact_percentiles():
    for percent, tolerance in [(50, 0.05), (90, 0.1), (99, 0.25)]:
        found = quantiles(percent)
        assert len(found) == 4
        for group in [("Flux", "512"), ("Flux", "1024"), ("Wan", "512")]:
            assert abs(found[group] / exact(percent, *group) - 1) < tolerance, (percent, group, found[group])


def test_a_narrow_peak_is_placed_within_its_bucket():
    assert exact(99, "Flux", "narrow") < quantiles(99)["Flux", "narrow"] < 0.15


def test_pipelines_of_one_name_add_up():
    assert value('stagetimer_requests_total{pipeline="Wan",outcome="succeeded",resolution="512"}') == 2000


def test_failures_have_their_latency_and_their_labels_text():
    ((labels, seconds),) = query(PROMETHEUS, 'stagetimer_request_duration_seconds_sum{outcome="failed"}')
    assert (labels["resolution"], seconds) == (AWKWARD, 90)


def test_a_hung_request_shows():
    assert value('stagetimer_open_requests{pipeline="Flux"}') == 1
    assert value("max(stagetimer_oldest_request_age_seconds)") == 2


def test_the_manuals_queries_have_answers_and_it_lists_every_metric():
    manual = (ROOT / "docs/serving.md").read_text()
    (block,) = re.findall(r"```promql\n(.*?)```", manual, re.DOTALL)
    for expression in block.split("\n\n"):
        assert query(PROMETHEUS, expression), expression
    for name in re.findall(r"# TYPE (\w+)", get(SERVER, "/metrics").decode()):
        assert f"| `{name}` |" in manual, name


def test_the_batching_example_shows_labels_a_rate_a_starved_request_and_a_stuck_one():
    out = subprocess.run([BUILT / "examples/batching", "."], capture_output=True, check=True, text=True).stdout
    assert "\nEngine, resolution=128 (6 succeeded" in out
    assert "\nimages/s in vae.decode " in out
    assert re.search(r"\n\S+ waited for a core for \d+% of its time\n", out), out
    assert re.search(r"\nrequest unlucky, resolution=64: open .*\n  thread .* > step 0 for .*\(stuck: ", out), out


with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
    os.chdir(folder)
    SERVER = start_server(processes)
    PROMETHEUS = start_prometheus(processes, SERVER)
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            try:
                test()
                print("ok", name)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                print("FAIL", name)
