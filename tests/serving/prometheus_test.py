#!/usr/bin/env python3
"""A real Prometheus scrapes two programs on the loopback interface, and its answers are compared with what they did.

server.c has finished the requests that it was given. streams.c is in the middle of 256 streams. Each of its pages is
stamped with that program's own clock, so a rate over five minutes is exact, however busy the machine is."""

import json
import math
import os
import random
import re
import socket
import subprocess
import tempfile
import threading
import time
import traceback
import urllib.parse
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(os.environ["ROOT"])
BUILT = Path(os.environ["BUILT"])
PIPELINES = ["Flux", "Wan", "Wan"]
AWKWARD = 'a"b\\c,日本'
SUCCEEDED, FAILED = 0, 1
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
MANUAL = (ROOT / "docs/serving.md").read_text()
DASHBOARD = json.loads((ROOT / "examples/grafana.json").read_text())
# The streams run in the past, where no query about the present sees them. Each kind of load lasts six minutes.
STREAMS_START = int(time.time()) - 25 * 60
AFTER = {"steady": STREAMS_START + 6 * 60, "mixed": STREAMS_START + 12 * 60}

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


class StreamsPage(BaseHTTPRequestHandler):
    latest = b""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(StreamsPage.latest)

    def log_message(self, *_):
        pass


def start_streams_page(stack):
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), StreamsPage))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return server.server_port


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (answer := condition()):
        assert time.monotonic() < deadline, Path("prometheus.log").read_text()
        time.sleep(0.1)
    return answer


def run_streams(stack):
    """The engine goes on only when Prometheus has stored its last page, so no scrape is lost."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    engine = start(stack, BUILT / "tests/serving/streams", **pipes, text=True)
    for at in range(STREAMS_START + 60, AFTER["mixed"] + 1, 60):
        print("steady" if at <= AFTER["steady"] else "mixed", file=engine.stdin, flush=True)
        lines = iter(lambda: engine.stdout.readline().rstrip(), "")
        page = "".join(f"{line}\n" if line.startswith("#") else f"{line} {at * 1000}\n" for line in lines)
        StreamsPage.latest = page.encode()
        wait_until(lambda at=at: query(PROMETHEUS, f"timestamp(stagetimer_open_requests) == {at}", at))


def start_prometheus(stack, *ports):
    targets = [f"127.0.0.1:{port}" for port in ports]
    job = {"job_name": "test", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with Path("prometheus.log").open("w") as log:
        prometheus = start(stack, "prometheus", *options, stderr=log)
    wait_until(lambda: prometheus.poll() is not None or "Server is ready" in Path("prometheus.log").read_text())
    assert prometheus.poll() is None, Path("prometheus.log").read_text()
    return port


def query(port, expression, at=""):
    found = json.loads(get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression, "time": at})))
    return [(row["metric"], float(row["value"][1])) for row in found["data"]["result"]]


def value(expression):
    ((_, number),) = query(PROMETHEUS, expression, SCRAPED)
    return number


def quantiles(percent):
    buckets = 'stagetimer_stage_duration_seconds_bucket{stage="vae.decode"}'
    rows = query(PROMETHEUS, f"histogram_quantile({percent / 100}, sum without (pipeline_copy) ({buckets}))", SCRAPED)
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


def test_pipelines_of_one_name_have_series_of_their_own():
    rows = query(PROMETHEUS, 'stagetimer_requests_total{pipeline="Wan",outcome="succeeded",resolution="512"}', SCRAPED)
    assert {labels.get("pipeline_copy"): count for labels, count in rows} == {None: 1000, "2": 1000}


def test_failures_have_their_latency_and_their_labels_text():
    ((labels, seconds),) = query(PROMETHEUS, 'stagetimer_request_duration_seconds_sum{outcome="failed"}', SCRAPED)
    assert (labels["resolution"], seconds) == (AWKWARD, 90)


def test_a_hung_request_shows():
    assert value('stagetimer_open_requests{pipeline="Flux"}') == 1
    assert value("max(stagetimer_oldest_request_age_seconds)") == 2


def test_the_manual_lists_every_metric():
    for name in re.findall(r"# TYPE stagetimer_(\w+)", get(SERVER, "/metrics").decode()):
        assert f"| `{name}` |" in MANUAL, name


def expect(expression, load, truth):
    """`truth` is keyed by the values of a series's labels. A pair stands for the bucket that has the true value.
    Where nothing happened, a ratio or a percentile is NaN, which a dashboard leaves blank."""
    rows = query(PROMETHEUS, expression, AFTER[load])
    found = {
        " ".join(text for key, text in sorted(labels.items()) if key not in ("__name__", "instance", "job")): number
        for labels, number in rows
        if not math.isnan(number)
    }
    assert found.keys() == truth.keys(), (expression, load, found)
    for key, true in truth.items():
        low, high = true if isinstance(true, tuple) else (true, true)
        assert low - 1e-6 <= found[key] <= high + 1e-6, (expression, load, found)


def expect_all(expressions, truths):
    assert expressions.keys() == truths.keys()
    for name, (steady, mixed) in truths.items():
        expect(expressions[name], "steady", steady)
        expect(expressions[name], "mixed", mixed)


def dashboard_queries():
    """Each query's name, its text with Grafana's variables filled in, and its legend."""
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$pipeline", "Chat").replace("$__rate_interval", "5m")
            yield f"{panel['title']} {target['refId']}", expression, target["legendFormat"]


# What streams.c does, under the steady load and then under the mixed one. The stage "send" takes no time.
AT_20_MS, AT_200_MS, AT_220_MS, AT_400_MS = (0.015, 0.02), (0.15, 0.2), (0.2, 0.25), (0.35, 0.5)
MIXED_TOKENS = 40 * 256 + 10
INTERVAL_P99 = ({"": AT_20_MS}, {"": AT_220_MS})


def test_no_request_finishes_under_the_steady_load():
    expect("sum(stagetimer_requests_total)", "steady", {"": 0})


def test_each_of_the_manuals_queries_gives_the_true_value_while_streams_run():
    (block,) = re.findall(r"```promql\n(.*?)```", MANUAL, re.DOTALL)
    truths = {
        "# Tokens a second, by model": ({"large": 64 * 50, "small": 192 * 50}, {"large": 64 * 40, "small": 192 * 40 + 10}),
        "# The p99 of the time between tokens": INTERVAL_P99,
        "# The share of requests that fail": ({}, {"": 0.1}),
    }
    expect_all(dict(part.split("\n", 1) for part in block.split("\n\n")), truths)


def test_each_of_the_dashboards_queries_gives_the_true_value_while_streams_run():
    in_stage = {"decode": 0, "step": 0, "send": 256, "queue": 1}
    truths = {
        "Counts a second A": ({"tokens decode": 12800}, {"tokens decode": MIXED_TOKENS, "prompt_tokens prefill": 1000}),
        "Time between steps A": ({"": AT_20_MS}, {"": AT_20_MS}),
        "Time between steps B": INTERVAL_P99,
        "Time to each mark A": ({}, {"first_token": AT_200_MS}),
        "Time to each mark B": ({}, {"first_token": AT_200_MS}),
        "Finished requests A": (
            {"succeeded": 0, "failed": 0, "cancelled": 0},
            {"succeeded": 0.9, "failed": 0.1, "cancelled": 0},
        ),
        "Latency A": ({}, {"": AT_400_MS}),
        "Latency B": ({}, {"": AT_400_MS}),
        "Each stage's p99 A": ({}, {"prefill": AT_200_MS, "decode": AT_200_MS, "step": AT_200_MS}),
        "Requests in flight A": ({"": 257}, {"": 257}),
        "Requests in flight B": (in_stage, {**in_stage, "prefill": 0}),
        "Oldest request A": ({"": 6 * 60}, {"": 12 * 60}),
        "Batch size A": ({"": 256}, {"": (60 * MIXED_TOKENS + 256) / (60 * 40 + 1)}),  # "send" is a batch too
        "Time in each stage A": (
            {"decode": 1, "step": 1, "send": 0, "queue": 1},
            {"decode": 0.8, "step": 0.8, "prefill": 0.2, "send": 0, "queue": 1},
        ),
        "Time of one call A": (
            {"decode": 0.02, "step": 0.02, "send": 0},
            {"decode": 0.02, "step": 0.02, "prefill": 0.2, "send": 0},
        ),
        "Gauges A": ({"cache_blocks Chat": 1024}, {"cache_blocks Chat": 1024}),
        "Cores in use A": ({"decode": 0.5, "step": 0.5, "send": 0}, {"decode": 0.4, "step": 0.4, "prefill": 0.18, "send": 0}),
        "Waiting for a core A": ({"decode": 0.25, "step": 0.25}, {"decode": 0.25, "step": 0.25, "prefill": 0.1}),
        # Each stream passes 10,000 steps in its fourth minute.
        "Detail lost to limits A": ({"steps": (1, 12800)}, {"steps": 40 * 256}),
    }
    expect_all({name: expression for name, expression, _ in dashboard_queries()}, truths)


def test_the_dashboards_legends_name_labels_that_their_series_have():
    for name, expression, legend in dashboard_queries():
        labels, _ = query(PROMETHEUS, expression, AFTER["mixed"])[0]
        assert set(re.findall(r"{{(\w+)}}", legend)) <= labels.keys(), name


def test_the_dashboard_offers_every_pipeline():
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "pipeline")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    found = json.loads(get(PROMETHEUS, f"/api/v1/label/{label}/values?" + urllib.parse.urlencode({"match[]": metric})))
    assert found["data"] == ["Chat", "Flux", "Wan"]


with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
    os.chdir(folder)
    SERVER = start_server(processes)
    PROMETHEUS = start_prometheus(processes, SERVER, start_streams_page(processes))
    run_streams(processes)
    # A scrape that times out hides its program's series until the next, so all tests ask about one that succeeded.
    ((_, SCRAPED),) = wait_until(lambda: query(PROMETHEUS, "max(timestamp(stagetimer_open_requests))"))
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            try:
                test()
                print("ok", name)
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                print("FAIL", name)
