"""The header's messages, in `logging`, with Python's calls in place of C's."""

import logging

logger = logging.getLogger("stagetimer")

_LEVELS = logging.INFO, logging.WARNING, logging.ERROR

# Whole phrases, so that a stage's name or a file's stays as it is.
_PHRASES = {
    "stagetimer_profile_save can": "timer.save_profile() can",
    "give each coroutine a task with stagetimer_task_create, or use stagetimer_begin and _end": (
        "use a with statement, or request.begin() and its end()"
    ),
    ", and give each coroutine a task with stagetimer_task_create": "",
    "bind the thread with STAGETIMER_USE": "run it under timer.use(request), or in a copy of the request's context",
    "wrap calls in STAGETIMER_CALL or STAGETIMER_SCOPE": "put the work under timer.stage()",
    "start one with STAGETIMER_FORWARD": "start one with timer.forward()",
    "put STAGETIMER_STEP in the loop": "loop over timer.steps()",
    "see stagetimer_unattributed()": "see stagetimer.unattributed()",
    "or stagetimer_set_enabled)": "or timer.set_enabled())",
    "slower_than_ns and stall_ns cannot be combined with steps or a capture": (
        "slow and stall cannot be combined with steps"
    ),
    "the whole device's, other processes included": "what its hook reports: with PyTorch, this process's tensors",
}
# The header suspects this when many forwards join one, but in Python a block always ends.
_NEVER_POPPED = "an earlier stagetimer_push_forward was never popped"


def in_python(text: str) -> str:
    for c_phrase, python_phrase in _PHRASES.items():
        text = text.replace(c_phrase, python_phrase)
    return text


def log(level: int, line: str) -> None:
    """The header sends information only when it was asked for: a "took" line, a profile's table or its files.
    So that is shown even by a program that has not set up logging, as warnings are."""
    if _NEVER_POPPED in line:
        return
    line = in_python(line)
    if not logger.hasHandlers() and logging.lastResort is not None and logger.isEnabledFor(_LEVELS[level]):
        logging.lastResort.emit(logger.makeRecord(logger.name, _LEVELS[level], "", 0, line, (), None))
    else:
        logger.log(_LEVELS[level], line)


if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
