"""Reads a page of metrics with prometheus_client's own parser."""

import time

from prometheus_client.parser import text_string_to_metric_families


def samples(page):
    found = [
        (
            (
                sample.name,
                frozenset((key, float(value) if key == "le" else value) for key, value in sample.labels.items()),
            ),
            sample.value,
        )
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    ]
    assert len(dict(found)) == len(found), "a sample is repeated"
    return dict(found)


def total(page, name, **labels):
    return sum(value for (each, has), value in samples(page).items() if each == name and has >= set(labels.items()))


def eventually(read, expected):
    deadline = time.monotonic() + 60
    while (got := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert got == expected, f"expected {expected!r}, got {got!r}"
