"""The process's resident memory over a million requests, and with 10,000 open ones."""

import asyncio
import os
from pathlib import Path

import stagetimer

OPEN_REQUESTS = 10_000
timer = stagetimer.Timer()


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def report(what: str, figure: float, target: float, unit: str) -> None:
    print(f"{what:44} {figure:6.1f} {unit}  target {target}{'' if figure < target else '  MISSED'}")


async def handle(number: int, go_on: asyncio.Event) -> None:
    with timer.forward(id=str(number), labels={"size": number % 4}):
        with timer.stage("encode"):
            timer.count("tokens")
        with timer.stage("decode"), timer.step(0):
            await go_on.wait()


async def serve(count: int) -> int:
    """Returns the resident memory while all the requests are open."""
    go_on = asyncio.Event()
    tasks = [asyncio.create_task(handle(number, go_on)) for number in range(count)]
    await asyncio.sleep(0)
    resident = resident_bytes()
    go_on.set()
    await asyncio.gather(*tasks)
    return resident


async def main() -> None:
    warm = [await serve(100) for _ in range(100)][-1]
    for _ in range(10_000):
        end = await serve(100)
    report("growth over a million requests", (end - warm) / 1024, 256, "KB")
    each = (await serve(OPEN_REQUESTS) - end) / OPEN_REQUESTS / 1024
    report("an open request, with its asyncio task", each, 10, "KB")


if __name__ == "__main__":
    asyncio.run(main())
