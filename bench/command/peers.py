#!/usr/bin/python3
"""peers.py STAGETIMER REFERENCE

Times the command beside PyTorch's process_proton_trace, which REFERENCE/proton_oracle.py runs, and exits 1
if it misses a target. Needs 2 GiB of memory, 1 GB of temporary space and about five minutes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

GENERATOR = Path(__file__).with_name("gen_proton.py")
LOG_GENERATOR = Path(__file__).with_name("gen_log.py")
ROUNDS = 5

Command = list[str | Path]


class Cost(NamedTuple):
    seconds: float
    mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mib:.0f} MiB"


def measure(command: Command) -> Cost:
    """Wall time and peak resident memory, which on Linux is at least this script's own at the fork."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def best(*commands: Command, rounds: int = ROUNDS) -> list[Cost]:
    """Each command's fastest run. They take turns, so that a busy spell does not fall on one of them."""
    runs = [[measure(command) for command in commands] for _ in range(rounds)]
    return [min(costs) for costs in zip(*runs, strict=True)]


def generate(path: Path, *options: str) -> Path:
    subprocess.run([sys.executable, GENERATOR, path, *options], check=True)
    return path


def judge(what: str, ratio: float, least: float = 0, most: float = float("inf")) -> bool:
    met = least <= ratio <= most
    target = f"at least {least}" if least else f"at most {most}"
    print(f"  {what}: {ratio:.1f} times ({target}) {'ok' if met else 'MISSED'}", flush=True)
    return met


def beside_reference(stagetimer: Path, oracle: Path, trace: Path) -> list[bool]:
    out = trace.with_name("out")
    proton: Command = [stagetimer, "proton", trace, "-o", out]
    theirs = measure([sys.executable, oracle, trace, out])
    ours, report = best(proton, [stagetimer, "report", trace])
    print(f"proton: {ours}; reference: {theirs}; report: {report}")
    results = [
        judge("as fast", theirs.seconds / ours.seconds, least=30),
        judge("less memory", theirs.mib / ours.mib, least=10),
        judge("report's time over proton's", report.seconds / ours.seconds, most=2),
    ]
    theirs = measure([sys.executable, oracle, trace, out, "per_cta_occupancy=false"])
    (ours,) = best([*proton, "--group", "sm"], rounds=2)
    print(f"proton --group sm: {ours}; reference: {theirs}")
    return [
        *results,
        judge("as fast", theirs.seconds / ours.seconds, least=10),
        judge("less memory", theirs.mib / ours.mib, least=3),
    ]


def scaling(stagetimer: Path, title: str, small: Path, large: Path) -> list[bool]:
    print(f"Ten times the input, {title}:")
    results = []
    commands: list[Command] = [["proton", "-o", small.with_name("out")], ["report"]]
    for command in commands:
        short, long = best([stagetimer, *command, small], [stagetimer, *command, large])
        what = f"{command[0]}, {short.seconds:.3f} s to {long.seconds:.3f} s"
        results.append(judge(what, long.seconds / short.seconds, most=12))
    return results


def distinct_names(stagetimer: Path, small: Path, large: Path) -> bool:
    for path, count in ((small, 100_000), (large, 1_000_000)):
        with path.open("w") as file:
            for i in range(count):
                duration = i * 7919 % 9973 / 1000
                file.write(f'{{"ph":"X","name":"op{i}","pid":1,"tid":1,"ts":{i * 10},"dur":{duration}}}\n')
    short, long = best([stagetimer, "report", small], [stagetimer, "report", large])
    print("Ten times the distinct names:")
    return judge(f"report, {short.seconds:.3f} s to {long.seconds:.3f} s", long.seconds / short.seconds, most=12)


def long_logs(stagetimer: Path, small: Path, large: Path) -> list[bool]:
    results = []
    for form in ("dumps", "took"):
        for path, count in ((small, "100000"), (large, "1000000")):
            subprocess.run([sys.executable, LOG_GENERATOR, path, count, form], check=True)
        short, long = best([stagetimer, "report", small], [stagetimer, "report", large], rounds=2)
        print(f"report of a million requests as {form}: {long}")
        results += [
            judge("ten times the requests", long.seconds / short.seconds, most=12),
            judge("memory over 200 MiB", long.mib / 200, most=1),
        ]
    return results


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    stagetimer, oracle = Path(sys.argv[1]).resolve(), Path(sys.argv[2], "proton_oracle.py")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.json"), Path(folder, "large.json")
        results = beside_reference(stagetimer, oracle, generate(large))
        results += scaling(stagetimer, "132 SMs", generate(small, "--events=100000"), large)
        crowded = ("--invocations=1", "--sms=1")
        generate(small, *crowded, "--events=100000", "--resident=2500")
        generate(large, *crowded, "--resident=25000")
        results += scaling(stagetimer, "2,500 and 25,000 CTAs at once on one SM", small, large)
        results.append(distinct_names(stagetimer, small, large))
        results += long_logs(stagetimer, small, large)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
