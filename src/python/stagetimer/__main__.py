"""Usage: python -m stagetimer SCRIPT [ARGUMENT...]
       python -m stagetimer -m MODULE [ARGUMENT...]

Runs a program unchanged, and prints a table on standard error after each call of a diffusers pipeline and each
`generate` of a transformers model. The STAGETIMER_ variables add a profile or a performance log.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any

from . import _core, _timer
from ._imports import when_imported
from ._instrument import GENERATOR, PIPELINE, instrument
from ._patching import Function
from ._timer import Timer

_PACKAGE = os.path.dirname(__file__) + os.sep
_timers: dict[str, Timer] = {}  # one for each class, named after it
_has_timed = False


def _say(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed the stream
        sys.stderr.write(f"{text.rstrip()}\n")


def _with_table(timer: Timer, call: Function) -> Function:
    def request(*args: Any, **kwargs: Any) -> Any:
        global _has_timed
        _has_timed = True
        if any(_core.current(other) for other in list(_timers.values())):
            return call(*args, **kwargs)  # a draft model, or one pipeline inside another
        started = None
        try:
            with timer.forward() as started:
                return call(*args, **kwargs)
        finally:
            if started is not None:
                _say(started.table())

    return request


def _instrument_instances(base_name: str, module: ModuleType) -> None:
    """By `__new__`, which copies and unpickled objects pass through too."""
    base = getattr(module, base_name)

    def new(cls: Any, *_args: object, **_kwargs: object) -> Any:
        instance = super(base, cls).__new__(cls)
        if cls.__name__ not in _timers:
            _timers[cls.__name__] = Timer(cls.__name__)
        timer = _timers[cls.__name__]
        instrument(timer, instance, functools.partial(_with_table, timer))
        return instance

    base.__new__ = staticmethod(new)


def _say_if_nothing_was_timed(pid: int) -> None:
    has_own_timer = len(_timer._timers) > len(_timers)
    if not _has_timed and not has_own_timer and os.getpid() == pid:
        _say(
            "stagetimer: found nothing to time: this process called no diffusers pipeline, and no transformers "
            "model's generate(); for other models, use timer.wrap()"
        )


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _hide_our_frames(error: BaseException) -> None:
    """Arranges for the interpreter to report the error as it would without us, with the same exit status."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        link = pending.pop()
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            link.__traceback__ = _without_our_frames(link.__traceback__)
            pending += link.__cause__, link.__context__
    hook, traceback = sys.excepthook, error.__traceback__

    def report(kind: type[BaseException], raised: BaseException, _traceback: object) -> None:
        sys.excepthook = hook
        hook(kind, raised.with_traceback(traceback), traceback)

    sys.excepthook = report


def _set_first_path(folder: str) -> None:
    """Replaces the current folder, which `python -m` has put there unless it was told not to."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_script(path: str, namespace: dict[str, Any]) -> None:
    absolute = os.path.abspath(path)
    if pkgutil.get_importer(absolute) is not None:  # a folder or a zip file, with a __main__.py
        sys.path.insert(0, absolute)
        _watch()
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    loader = SourceFileLoader("__main__", absolute)
    try:
        source = loader.get_data(absolute)
    except OSError as error:
        _say(f"stagetimer: cannot open {path}: {error.strerror}")
        sys.exit(2)
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=absolute, __cached__=None, __loader__=loader)
    code = compile(source, absolute, "exec", dont_inherit=True)
    _watch()
    exec(code, namespace)  # noqa: S102 - running the user's script is the job


def _watch() -> None:
    for module_name, base_name in PIPELINE, GENERATOR:
        when_imported(module_name, functools.partial(_instrument_instances, base_name))
    atexit.register(_say_if_nothing_was_timed, os.getpid())


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module or arguments[is_module].startswith("-"):
        _say(__doc__)
        sys.exit(2)
    # The program gets a __main__ of its own, which stays for its threads, its exit handlers and pickle.
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __annotations__={})
    try:
        if is_module:
            sys.argv[:] = ["-m", *arguments[2:]]
            _watch()
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        else:
            sys.argv[:] = arguments
            _run_script(arguments[0], vars(program))
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error)
        raise


if __name__ == "__main__":
    main(sys.argv[1:])
