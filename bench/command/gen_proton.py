#!/usr/bin/python3
"""Writes a made-up trace with the keys, key order, event order and number form of Proton's writer.

A CTA has 4 warps and a warp 5 scopes. The defaults give 1,000,000 events in 345 MB.
"""

import argparse
import heapq
import random
from collections.abc import Iterator

WARPS = 4
EPOCH_NS = 1760000000000000000
SCOPES = [
    ("load_a", "cq_build_failed"),
    ("load_b", "thread_state_iowait"),
    ("dot", "thread_state_running"),
    ("store", "thread_state_runnable"),
]

# Name, colour, line, start and duration in nanoseconds.
Span = tuple[str, str, int, int, int]


def warp_spans(rng: random.Random, start: int) -> list[Span]:
    inner, now = [], start
    for name, colour in SCOPES:
        now += rng.randrange(5, 30)
        duration = rng.randrange(200, 3000)
        inner.append((name, colour, 1, now, duration))
        now += duration
    return [("kernel", "cq_build_passed", 0, start, now + 10 - start), *inner]


def cta_events(rng: random.Random, sm: int, cta: int, start: int) -> tuple[str, int]:
    """Returns a CTA's events and its end."""
    warps = [warp_spans(rng, start + (rng.randrange(40) if warp else 0)) for warp in range(WARPS)]
    end = max(spans[0][3] + spans[0][4] for spans in warps)
    head = (
        '{"args":{"Finalization Time (ns)":320,"Frequency (MHz)":1000.0,'
        f'"Init Time (ns)":{EPOCH_NS + start},"Post Final Time (ns)":{EPOCH_NS + end + 320},'
        '"call_stack":["ROOT","matmul_kernel"]},"cat":"matmul_kernel",'
    )
    events = ",".join(
        f'{head}"cname":"{colour}","dur":{duration / 1000},"name":"{name}","ph":"X",'
        f'"pid":"matmul_kernel Core{sm} CTA{cta}","tid":"warp {warp} (line {line})","ts":{ts / 1000}}}'
        for warp, spans in enumerate(warps)
        for name, colour, line, ts, duration in spans
    )
    return events, end


def all_ctas(options: argparse.Namespace) -> Iterator[str]:
    rng, base = random.Random(options.seed), 0
    for _ in range(options.invocations):
        free = sorted((base + rng.randrange(64), sm) for sm in range(options.sms) for _ in range(options.resident))
        rows, last = [], base
        for cta in range(options.events // options.invocations // (WARPS * (len(SCOPES) + 1))):
            start, sm = heapq.heappop(free)
            events, end = cta_events(rng, sm, cta, start)
            rows.append((sm, cta, events))
            heapq.heappush(free, (end + 400, sm))
            last = max(last, end)
        yield from (events for _, _, events in sorted(rows))
        base = last + options.gap_us * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--invocations", type=int, default=10)
    parser.add_argument("--gap-us", type=int, default=2000, help="between invocations")
    parser.add_argument("--sms", type=int, default=132)
    parser.add_argument("--resident", type=int, default=4, help="CTAs on an SM at once")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with open(options.out, "w") as out:
        out.write('{"displayTimeUnit":"ns","traceEvents":[')
        out.writelines("," * (position > 0) + events for position, events in enumerate(all_ctas(options)))
        out.write("]}\n")


if __name__ == "__main__":
    main()
