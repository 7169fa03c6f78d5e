#!/usr/bin/env python3
"""The manual's pages on Python, and the package's types as a user's mypy sees them."""

import re
import sys
from pathlib import Path

import stagetimer
from support import ROOT, python, run, run_tests, same

GUIDE = (ROOT / "docs/python.md").read_text()
REFERENCE = (ROOT / "docs/reference-python.md").read_text()


def test_the_reference_is_not_stale():
    assert run(sys.executable, ROOT / "src/python/reference.py") == REFERENCE, "run make docs/reference-python.md"


def test_the_reference_has_every_public_name():
    classes = stagetimer.Timer, stagetimer.Request, stagetimer.Span, stagetimer.Block
    names = [f"{each.__name__}.{name}" for each in classes for name in dir(each) if not name.startswith("_")]
    for module in stagetimer.asgi, stagetimer.otel, stagetimer.prometheus:
        names += [f"{module.__name__}.{name}" for name in module.__all__]
    names += [f"stagetimer.{name}" for name in stagetimer.__all__]
    shown = re.findall(r"(?m)^#+ (\S+)$", REFERENCE)
    same([name for name in names if name not in shown and f"Readable.{name.partition('.')[2]}" not in shown], [])


def test_the_guides_programs_run_in_turn():
    program = "\n".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL))
    printed = python("import logging; logging.basicConfig()\n" + program)
    assert re.search(r"decode .* 8 tokens.*'Flux.decode': 0\.", printed, re.DOTALL), printed
    assert "WARNING" not in printed, printed


def test_mypy_sees_through_blocks_and_decorators():
    Path("user.py").write_text("""
import stagetimer
timer = stagetimer.Timer()
@timer.stage("decode")
def decode(latent: int) -> str: return ""
with timer.forward() as request:
    reveal_type(request.tree()[0]["calls"])
    for t in timer.steps([1.5]):
        reveal_type(t)
        decode(t)
""")
    printed = run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir=/dev/null",
        "--follow-imports=silent",
        "user.py",
        status=1,
    )
    same(
        re.findall(r'user.py:(\d+): \w+: (?:Revealed type is "(?:builtins.)?(\w+)"|Argument)', printed),
        [("7", "int"), ("9", "float"), ("10", "")],
    )


run_tests(globals())
