#!/usr/bin/python3 -B
"""The pages of --html in Chromium, which CHROMIUM names if it is not on the path."""

import html
import json
import os
import random
import re
import shutil
from pathlib import Path

from interop import SAMPLES, run, run_tests, shared, stagetimer

HOSTILE = [
    "<script>document.title='ran'</script>",
    "<img src=x onerror=alert(1)>",
    "</title></svg></table><h1>",
    "a\"b'c &amp; _x0041_ <!--",
    "日本語 😀",
]

# The pages allow no script, so this one looks at each from outside, in a frame of each width.
INSPECTOR = """<!DOCTYPE html><meta charset=utf-8><body><pre></pre><script>
const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0);
function inspect(view) {
    const page = view.document, all = [...page.body.querySelectorAll('*')];
    const paper = luminance(view.getComputedStyle(page.querySelector('.tile')).backgroundColor);
    const texts = all.filter((node) => node.checkVisibility() && !node.children.length && node.textContent);
    const contrasts = texts.map((node) => {
        const style = view.getComputedStyle(node), ink = luminance(node.tagName == 'text' ? style.fill : style.color);
        return (Math.max(ink, paper) + 0.05) / (Math.min(ink, paper) + 0.05);
    });
    return {
        paper, contrast: Math.min(...contrasts), text: page.body.textContent,
        tags: [...new Set(all.map((node) => node.tagName.toLowerCase()))],
        headings: page.querySelectorAll('h1').length,
        spill: page.documentElement.scrollWidth - view.innerWidth,
        crowded: all.filter((node) => node.tagName == 'TD' && node.scrollWidth > node.clientWidth + 1).length,
        fetched: view.performance.getEntriesByType('resource').length,
        shapes: [...page.querySelectorAll('rect,path.solid,.bar')]
            .filter((node) => node.getBoundingClientRect().height).length,
    };
}
const frames = PAGES.flatMap((src) => [360, 1200].map((width) =>
    document.body.appendChild(Object.assign(document.createElement('iframe'), {src, width, height: 800}))));
onload = () => {
    document.querySelector('pre').textContent = JSON.stringify(frames.map((frame) => inspect(frame.contentWindow)));
};
</script>"""

OUR_TAGS = "header main footer section div span small b i br h1 h2 h3 p ul li table tbody tr th td"
OUR_SVG_TAGS = "svg title text line rect path foreignobject"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --allow-file-access-from-files --hide-scrollbars --user-data-dir=profile"""


def inspect(pages, dark=False):
    Path("inspector.html").write_text(INSPECTOR.replace("PAGES", json.dumps(pages)))
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM"
    flags = [*FLAGS.split(), f"--blink-settings=preferredColorScheme={int(not dark)}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    dom = run(chromium, *flags, "--dump-dom", Path("inspector.html").resolve().as_uri())
    views = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert len(views) == 2 * len(pages)
    return views


def pages_for(trace, log):
    stagetimer("report", trace, "--by", "stack", "--limit", "all", "--html", "trace.html")
    stagetimer("report", log, "--limit", "all", "--html", "log.html")
    stagetimer("compare", trace, trace, "--html", "traces.html")
    stagetimer("compare", log, log, "--html", "logs.html")
    return ["trace.html", "log.html", "traces.html", "logs.html"]


def write_inputs(names, depth, readings, requests, labels):
    """A trace and a log in which each name is a stage, a device's slice, a gauge, a count, a mark and a label."""
    rng = random.Random(1)
    events = []
    for i, name in enumerate(names):
        column, level = divmod(i, depth)
        span = {"name": name, "pid": 1, "ts": column * 1000 + level, "dur": 999 - 2 * level}
        events += [
            {**span, "ph": "X", "cat": "stage", "tid": 1, "args": {"step": i, "counts": {name: 1}}},
            {**span, "ph": "X", "cat": "device", "tid": 2},
            {**span, "ph": "i", "cat": "mark", "tid": 1},
        ]
    length = len(names) // depth * 1000
    events += [
        {"ph": "C", "name": name, "pid": 1, "ts": at * length / readings, "args": {"value": rng.random()}}
        for name in names[:20]
        for at in range(readings)
    ]
    Path("trace.json").write_text(json.dumps({"traceEvents": events, "stagetimer": {"device": names[0]}}))
    dumps = [
        {
            "tag": names[0],
            "outcome": "failed" if i % 7 == 6 else "succeeded",
            "total_duration_ms": rng.uniform(1, 1000),
            "labels": {"kind": names[i % labels]},
            "steps": [{"name": name, "duration_ms": rng.uniform(1, 8)} for name in names[: 250 * (i < 1000)]],
            "values": {"forward": dict.fromkeys(names[: 30 * (i < 100)], 1)},
        }
        for i in range(requests)
    ]
    Path("log.json").write_text("\n".join(map(json.dumps, dumps)))
    return "trace.json", "log.json"


def test_pages_are_legible_in_light_and_dark_and_fit_a_narrow_window():
    pages = pages_for(SAMPLES / "values.json", SAMPLES / "values.jsonl")
    for trace in (*shared("traces").glob("kineto-*"), *shared("traces/devices").iterdir()):
        pages.append(f"{trace.name}.html")
        stagetimer("report", trace, "--html", pages[-1])
    for dark in (False, True):
        for view in inspect(pages, dark):
            del view["text"]
            assert (view["paper"] < 0.1) == dark and view["contrast"] >= 4.5, view
            assert view["spill"] <= 0 and not view["crowded"] and not view["fetched"] and view["shapes"], view


def test_names_stay_text():
    for view in inspect(pages_for(*write_inputs(HOSTILE, depth=2, readings=3, requests=20, labels=5))):
        assert set(view["tags"]) <= {*OUR_TAGS.split(), *OUR_SVG_TAGS.split()}, view
        assert view["headings"] == 1 and view["spill"] <= 0, view
        assert all(name in view["text"] for name in HOSTILE), view["text"]


def test_a_page_stays_under_2_mb_for_any_input():
    names = [f"{i}{'<&' * 150}" for i in range(6000)]
    for depth in (1, 20, 100):
        inputs = write_inputs(names, depth, readings=3000, requests=30000 if depth == 1 else 20, labels=20)
        for page in pages_for(*inputs):
            print(page, Path(page).stat().st_size)
            assert Path(page).stat().st_size < 2_000_000, (page, depth)


run_tests(globals())
