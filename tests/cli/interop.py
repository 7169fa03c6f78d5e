"""What the command's Python tests share. Each test runs in an empty folder."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import traceback
from decimal import Decimal
from pathlib import Path

ROOT = Path(os.environ["ROOT"])
STAGETIMER = Path(os.environ["BUILT"], "stagetimer")
SAMPLES = ROOT / "tests/cli/samples"


def shared(name: str) -> Path:
    path = Path(os.environ.get("SHARED", "$SHARED"), name).resolve()
    assert path.exists(), f"{path} is missing; set SHARED to the folder with reference/ and traces/"
    return path


def run(*command: str | Path, status: int = 0) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, (command, done.returncode, done.stderr)
    return done.stdout


def stagetimer(*arguments: str | Path, status: int = 0) -> str:
    return run(STAGETIMER, *arguments, status=status)


def generate(path: str, *options: str) -> str:
    run(sys.executable, ROOT / "bench/command/gen_proton.py", path, *options)
    return path


def events_of(path: str | Path) -> list[dict]:
    data = Path(path).read_bytes()
    trace = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data, parse_float=Decimal)
    return trace["traceEvents"] if isinstance(trace, dict) else trace


def perfetto(trace: str | Path, *queries: str) -> list[list[dict]]:
    lines = run(ROOT / "tests/tools/perfetto-sql", "--json", trace, *queries).splitlines()
    return [json.loads(line) for line in lines]


def run_tests(names: dict) -> None:
    for name, test in list(names.items()):
        if name.startswith("test_"):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                try:
                    test()
                    print("ok", name)
                except Exception:  # noqa: BLE001 - any error fails this test, and the others still run
                    print(traceback.format_exc()[-3000:] + "FAIL", name)
