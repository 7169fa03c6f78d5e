"""The `stagetimer` command, a C program that is installed inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def path() -> Path:
    return Path(__file__).with_name("stagetimer")


def main() -> NoReturn:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(path(), ["stagetimer", *sys.argv[1:]])
