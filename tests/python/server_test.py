#!/usr/bin/env python3
"""examples/python/server.py under uvicorn with two workers, scraped by Prometheus."""

import asyncio
import collections
import contextlib
import json
import os
import random
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
from metrics import eventually, total
from support import ROOT, run, run_tests, same

EXAMPLES = ROOT / "examples/python"
CLIENTS = 200


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(stack, *command, ready, times=1, **variables):
    log = Path(f"{Path(command[0]).name}.log")
    with log.open("w") as file:
        process = stack.enter_context(subprocess.Popen(command, stderr=file, stdout=file, env=os.environ | variables))
    stack.callback(process.terminate)
    eventually(lambda: log.read_text().count(ready) == times or process.poll() is not None, True)
    assert process.poll() is None, log.read_text()
    return log


def start_server(stack):
    port = free_port()
    Path("shared").mkdir()
    options = ["--app-dir", EXAMPLES, "--host=127.0.0.1", f"--port={port}", "--workers=2", "--no-access-log"]
    options += ["--timeout-worker-healthcheck=60"]
    variables = {"PROMETHEUS_MULTIPROC_DIR": "shared", "STAGETIMER_PERF_LOG": "perf.jsonl"}
    log = start(
        stack, sys.executable, "-m", "uvicorn", "server:app", *options, ready="startup complete", times=2, **variables
    )
    return port, log


def start_prometheus(stack, target):
    job = {"job_name": "test", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    port = free_port()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    start(stack, "prometheus", *options, ready="Server is ready")

    def query(expression):
        reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}, trust_env=False)
        return sum(float(row["value"][1]) for row in reply.json()["data"]["result"])

    return query


async def crowd(port, first):
    """Every fifth client asks for an endless stream, and hangs up after its first word."""

    async def ask(number):
        hangs_up, words = number % 5 == 0, random.Random(number).randint(1, 20)
        tokens = 10**6 if hangs_up else 1 + number % 7
        options = {"params": {"tokens": tokens}, "content": "word " * words, "headers": {"X-Request-Id": str(number)}}
        async with client.stream("POST", "/generate", **options) as reply:
            if not hangs_up:
                same(len((await reply.aread()).split()), tokens)
            return str(number), {"headers": reply.headers, "words": words, "tokens": None if hangs_up else tokens}

    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", limits=limits, timeout=100, trust_env=False
    ) as client:
        return dict(await asyncio.gather(*map(ask, range(first, first + CLIENTS))))


def logged_requests():
    dumps = map(json.loads, Path("perf.jsonl").read_text().split("\n")[:-1])
    return {dump["request_id"]: dump for dump in dumps if dump["tag"] == "Server"}


def check_reply(reply, dump):
    logged = {stage["name"]: stage["duration_ms"] for stage in dump["steps"]}
    durations = json.loads(reply["headers"]["X-Stage-Durations"])
    timings = dict(re.findall(r"(\w+);dur=([\d.]+)", reply["headers"]["Server-Timing"]))
    stages = "tokenizer", "split", "look_up", "queue", "prefill"
    same(set(timings) - {"forward"}, {*stages, "step"})
    for stage in stages:  # to the microsecond, which tells 200 requests apart
        assert abs(durations[f"Server.{stage}"] * 1000 - logged[stage]) < 0.0015, (stage, durations, logged)
        assert abs(float(timings[stage]) - logged[stage]) < 0.0015, (stage, timings, logged)
    same(dump["values"]["prefill"]["prompt_tokens"], reply["words"])
    same(dump["outcome"], "succeeded" if reply["tokens"] else "cancelled")
    if reply["tokens"]:
        same((dump["values"]["step"]["tokens"], len(dump["denoise_steps_ms"])), (reply["tokens"],) * 2)


def test_two_workers_serve_200_clients_with_the_right_headers_and_exact_totals():
    with contextlib.ExitStack() as stack:
        port, log = start_server(stack)
        query = start_prometheus(stack, port)

        def page():
            return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text

        replies = {}
        while len(set(re.findall(r"counter_(\d+)", " ".join(busy_files())))) < 2:  # one worker may take them all
            assert len(replies) < 10 * CLIENTS, "only one worker serves"
            replies |= asyncio.run(crowd(port, len(replies)))
            eventually(lambda: total(page(), "stagetimer_requests_total"), len(replies))
        eventually(lambda: len(logged_requests()), len(replies))
        dumps = logged_requests()
        for name, reply in replies.items():
            check_reply(reply, dumps[name])

        outcomes = collections.Counter(dump["outcome"] for dump in dumps.values())
        expected = {
            'stagetimer_requests_total{outcome="succeeded"}': outcomes["succeeded"],
            'stagetimer_requests_total{outcome="cancelled"}': len(replies) / 5,
            'stagetimer_requests_total{outcome="failed"}': 0,
            'stagetimer_count_total{name="prompt_tokens"}': sum(reply["words"] for reply in replies.values()),
            'stagetimer_stage_calls_total{stage="prefill"}': len(replies),
            'stagetimer_stage_duration_seconds_count{stage="look_up"}': outcomes["succeeded"],
            'stagetimer_count_total{name="tokens",reply="short"}': sum(
                each["tokens"] or 0 for each in replies.values()
            ),
            "stagetimer_open_requests": 0,
            "resets(stagetimer_count_total[5m])": 0,
            "min_over_time(up[5m])": 1,
        }
        eventually(lambda: {expression: query(expression) for expression in expected}, expected)
        same({total(page(), "stagetimer_requests_total") for _ in range(10)}, {len(replies)})
    assert "Traceback" not in log.read_text(), log.read_text()


def busy_files():
    return [path.name for path in Path("shared").glob("counter_*") if b"prompt_tokens" in path.read_bytes()]


def test_the_example_shows_its_headers_and_a_stall_that_a_long_prefill_caused():
    printed = run(sys.executable, EXAMPLES / "clients.py")
    assert re.search(r"request chat-\d took [\d.]+ ms from step .* ms in prefill for request novel", printed), printed
    assert re.search(r'X-Stage-Durations: \{.*"Server.look_up":0\.', printed), printed
    assert "(5 succeeded, 0 failed, 0 cancelled)" in printed, printed
    assert list(Path("logs").iterdir())


run_tests(globals())
