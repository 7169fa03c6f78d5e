"""run.py [--gpu] [WORD...]: runs the tests beside this file, or those whose names hold one of the words.

With --gpu, the accelerator's tests run on the real device rather than on a stand-in. Importing the libraries takes longer than the tests do, so it happens once. Each test then runs in a forked child,
which keeps its patches, its compiled graphs and its stand-in accelerator from the others.
"""

import gc
import importlib
import logging
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import support

ON_GPU = "--gpu" in sys.argv
WORDS = [word for word in sys.argv[1:] if word != "--gpu"] or [""]


def passes(test):
    warnings.filterwarnings("error", "stagetimer")
    logging.getLogger("stagetimer").addHandler(support.log)
    gc.disable()  # or a table could have a row for `gc`
    try:
        support.run_test(test)
    except BaseException:  # noqa: BLE001 - any error fails this test, and the others still run
        traceback.print_exc()
        return False
    return True


def passes_in_a_child(test):
    """The child's output is shown only if it fails, since PyTorch's profiler prints a lot."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as output:
        child = os.fork()
        if not child:
            os.chdir(folder)
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            status = 0 if passes(test) else 1
            sys.stdout.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status:
            output.seek(0)
            print(f"{output.read()[-3000:]}The test's process ended with status {status}.")
        return not status


def main():
    for variable in [name for name in os.environ if name.startswith(("STAGETIMER_", "RANK", "WORLD_SIZE"))]:
        del os.environ[variable]
    files = sorted(Path(__file__).parent.glob("accelerator_test.py" if ON_GPU else "*_test.py"))
    tests = {
        f"{file.stem}.{name}": test
        for file in files
        for name, test in vars(importlib.import_module(file.stem)).items()
        if name.startswith("test_")
        and not (ON_GPU and "stand_in" in name)
        and any(word in f"{file.stem}.{name}" for word in WORDS)
    }
    gc.freeze()  # a collection then looks only at what a test has made
    failed = 0
    for name, test in tests.items():
        is_good = passes_in_a_child(test)
        failed += not is_good
        print("ok" if is_good else "FAIL", name, flush=True)
    print(f"{len(tests) - failed} passed, {failed} failed")
    sys.exit(failed > 0 or not tests)


if __name__ == "__main__":
    main()
