#!/usr/bin/env python3
"""The metrics in prometheus_client's registries, in one process and in several."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import stagetimer
from metrics import eventually, samples, total
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from support import advance, fake_clock_timer, python, run, run_tests, same

WORKER = """
import os, sys, warnings
import prometheus_client, stagetimer
from prometheus_client.multiprocess import MultiProcessCollector
warnings.simplefilter("ignore", DeprecationWarning)
now = [1]
timer = stagetimer.Timer("Flux", clock=lambda: now[0])
stagetimer.prometheus.register(timer)
def serve(count):
    for number in range(count):
        with timer.forward(labels={"size": 'a"b\\\\c 日本'}), timer.stage("decode"):
            now[0] += 4**number * 10**6
            timer.count("tokens", 10)
            timer.gauge("queue", count)
def scrape(registry=prometheus_client.REGISTRY):
    open("page", "wb").write(prometheus_client.generate_latest(registry))
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


@contextmanager
def worker():
    """Gives a function that runs a line of Python in a worker process."""
    Path("shared").mkdir(exist_ok=True)
    variables = os.environ | {"PROMETHEUS_MULTIPROC_DIR": "shared"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], env=variables, text=True, **pipes) as process:

        def tell(line):
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()

        tell.process = process
        yield tell


def scraped_by(tell):
    tell("scrape()")
    return Path("page").read_text()


def scraped_in_the_usual_way():
    registry = CollectorRegistry()
    MultiProcessCollector(registry, "shared")
    return generate_latest(registry).decode()


def test_a_registry_has_the_headers_metrics_also_of_two_timers_of_one_name():
    registry, timers = CollectorRegistry(), [fake_clock_timer(name) for name in ("Flux", "Wan", "Wan")]
    held = []
    for ms, timer in enumerate(timers, 1):
        stagetimer.prometheus.register(timer, registry)
        stagetimer.prometheus.register(timer, registry)
        with timer.forward(labels={"size": 'a"b\\c\n日本'}), timer.stage("decode"):
            advance(ms * 1000)
            timer.count("tokens", ms)
        held.append(timer.request())
    page = generate_latest(registry).decode()
    same(
        samples(page),
        {
            key: value
            for key, value in samples(stagetimer.prometheus.page()).items()
            if ("pipeline", "Pipeline") not in key[1]
        },
    )
    same([total(page, f"stagetimer_{name}", pipeline="Wan") for name in ("count_total", "open_requests")], [5, 2])
    run("promtool", "check", "metrics", input=page)


def test_the_shared_files_hold_exactly_what_one_worker_alone_would_answer():
    with worker() as tell:
        tell("serve(6); held = timer.request(); open('own', 'w').write(timer.prometheus())")
        page = scraped_by(tell)
    shared = {
        (name, frozenset(label for label in labels if label[0] != "pid")): value
        for (name, labels), value in samples(page).items()
        if name.startswith("stagetimer")
    }
    own = samples(Path("own").read_text())
    same({key: round(value, 9) for key, value in shared.items()}.items() ^ own.items(), set())
    run("promtool", "check", "metrics", input=page)


def test_any_worker_answers_for_all_and_counters_outlive_a_worker_but_its_gauges_do_not():
    def figures(page):
        return [total(page, f"stagetimer_{name}") for name in ("requests_total", "count_total", "open_requests")]

    with worker() as first, worker() as second:
        first("serve(2); held = timer.request()")
        second("serve(3); held = timer.request()")
        for scrape in lambda: scraped_by(first), scraped_in_the_usual_way, lambda: scraped_by(second):
            eventually(lambda scrape=scrape: figures(scrape()), [5, 50, 2])
        second.process.kill()
        first("timer.reset(); serve(4)")
        eventually(lambda: figures(scraped_by(first)), [9, 90, 1])
        first("both = prometheus_client.CollectorRegistry(); MultiProcessCollector(both)")
        first("stagetimer.prometheus.register(timer, both); scrape(both)")
        same(figures(Path("page").read_text()), [9, 90, 1])


def test_a_forked_worker_adds_only_its_own_requests():
    with worker() as tell:
        tell("serve(2)")
        tell("os.fork() or (serve(3), sys.exit()); os.wait(); serve(1)")
        same(total(scraped_by(tell), "stagetimer_requests_total"), 6)


def test_a_missing_folder_is_an_error_that_names_it():
    program = "import stagetimer; stagetimer.prometheus.register(stagetimer.Timer())"
    assert "ValueError: PROMETHEUS_MULTIPROC_DIR is 'nowhere'" in python(
        program, status=1, PROMETHEUS_MULTIPROC_DIR="nowhere"
    )


run_tests(globals())
