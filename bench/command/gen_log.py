#!/usr/bin/python3
"""gen_log.py PATH REQUESTS [dumps|took]

Writes the log of a server with five stages. As dumps, each request also has four steps, a label, a count and
its rate, and one in a hundred fails.
"""

import random
import sys
from pathlib import Path

STAGES = {"queue": 3.0, "tokenizer": 0.2, "prefill": 12.0, "decode": 40.0, "detokenizer": 0.5}


def dump(number: int, times: dict[str, float]) -> str:
    stages = ",".join(f'{{"name":"{name}","duration_ms":{ms:.6f}}}' for name, ms in times.items())
    steps = ",".join(f'{{"step":{step},"duration_ms":{times["decode"] / 4:.6f}}}' for step in range(4))
    return (
        f'{{"timestamp":"2026-01-01T00:00:00.000000+00:00","request_id":"{number}","commit_hash":"N/A",'
        f'"tag":"Chat","outcome":"{"failed" if number % 100 == 99 else "succeeded"}",'
        f'"total_duration_ms":{sum(times.values()) + 0.1:.6f},"steps":[{stages}],"denoise_steps_ms":[{steps}],'
        f'"labels":{{"model":"m{number % 3}"}},"values":{{"forward":{{"tokens":4}},"decode":{{"tokens":4}}}},'
        f'"rates":{{"decode":{{"tokens":{4000 / times["decode"]:.12f}}}}}}}\n'
    )


def took(times: dict[str, float]) -> str:
    return "".join(
        f"INFO 01-01 00:00:00 [DiffusionPipelineProfiler] Chat.{name} took {ms / 1000:.6f}s\n"
        for name, ms in (*times.items(), ("forward", sum(times.values()) + 0.1))
    )


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    rng = random.Random(1)
    with Path(sys.argv[1]).open("w") as file:
        for number in range(int(sys.argv[2])):
            times = {name: ms * rng.lognormvariate(0, 0.2) for name, ms in STAGES.items()}
            file.write(took(times) if sys.argv[3:] == ["took"] else dump(number, times))


if __name__ == "__main__":
    main()
