#!/usr/bin/env python3
"""pip's four ways in, each into an empty environment; and the tests that need no library, on $PYTHONS."""

import os
import re
import shutil
import sys
from pathlib import Path

from support import ROOT, run, run_tests, same

VERSION = re.search(r'STAGETIMER_VERSION "(.*)"', (ROOT / "src/api.h").read_text())[1]
OLDEST, NEWEST = os.environ["PYTHONS"].split()
# Without optimization the five builds take a third of the time.
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
VARIABLES |= {"CFLAGS": "-O0 -Wall -Wextra -Werror", "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"}
PROGRAM = """
import importlib.metadata, importlib.resources, stagetimer
timer = stagetimer.Timer()
with timer.profile("logs") as files, timer.forward(), timer.stage("decode"):
    pass
print(stagetimer.__version__, importlib.metadata.version("stagetimer"), importlib.metadata.requires("stagetimer"))
print(sorted(file.name for file in importlib.resources.files("stagetimer").iterdir() if file.suffix in (".typed", ".pyi")))
print(*(each.name for each in importlib.metadata.distributions()))
"""


def checkout():
    """A copy of the files that git tracks, as they are now."""
    for name in run("git", "-C", ROOT, "ls-files").splitlines():
        Path("checkout", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, Path("checkout", name))
    return Path("checkout").resolve()


def install(python, source):
    """Returns the new environment's Python. setuptools is only lent to it, since no index can be reached."""
    shutil.rmtree("logs", ignore_errors=True)
    run(python, "-m", "venv", "--clear", "--without-pip", "empty")
    installed = Path("empty/bin/python").absolute()
    lent = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    run(installed, "-m", "pip", "install", "--no-build-isolation", source, env=VARIABLES | {"PYTHONPATH": lent})
    shutil.rmtree("checkout", ignore_errors=True)

    printed = run(installed, "-c", PROGRAM, env=VARIABLES).splitlines()
    same(printed[:3], [f"{VERSION} {VERSION} None", "['_core.pyi', 'py.typed']", "stagetimer"])
    assert VERSION in run("empty/bin/stagetimer", "--version", env=VARIABLES)
    assert "decode" in run("empty/bin/stagetimer", "report", *Path("logs").iterdir(), env=VARIABLES)
    run("empty/bin/stagetimer", "report", "nothing.json", status=2, env=VARIABLES)
    return installed


def run_suite(python):
    for name in "contexts", "generators", "library", "model", "process", "profiles", "sites":
        printed = run(python, "-X", "dev", ROOT / f"tests/python/{name}_test.py", env=VARIABLES)
        assert printed.startswith("ok ") and "\nFAIL " not in printed, re.sub(r"(?m)^ok .*\n", "", printed)


def test_a_checkout_installs_on_the_oldest_python_and_passes():
    assert run(OLDEST, "--version").startswith("Python 3.10.")
    run_suite(install(OLDEST, checkout()))


def test_a_git_url_installs_on_the_newest_python_and_passes():
    folder = checkout()
    for command in ["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]:
        run("git", "-C", folder, *command)
    run_suite(install(NEWEST, f"git+{folder.as_uri()}"))


def test_an_sdist_and_a_wheel_install():
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--wheel", "-o", "dist", checkout(), env=VARIABLES)
    wheel, sdist = sorted(Path("dist").iterdir(), key=lambda path: path.suffix == ".gz")
    install(sys.executable, wheel)
    install(NEWEST, sdist)


run_tests(globals())
