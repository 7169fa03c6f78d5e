"""Lets the workers of a `multiprocessing.Pool` write their part of a profile.

`with Pool()` ends in `terminate()`, whose SIGTERM leaves a worker no time to write. A handler for that signal would
keep a busy worker alive. So a pool that has no work left is closed first, and its workers exit by themselves.
"""

import functools
import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from ._log import logger

_WAIT_SECONDS = 10


def _is_idle(pool: Any) -> bool:
    """A job can stay listed for a moment after its caller has the result. An unfinished `imap` has no `ready`."""
    return all(hasattr(job, "ready") and job.ready() for job in list(pool._cache.values()))


def _let_workers_write(pool: Any) -> None:
    if not _is_idle(pool):
        logger.warning(
            "stagetimer: a pool is terminated with work left, so its workers' part of the profile is lost; "
            "wait for every result, or call the pool's close() and join()"
        )
        return
    pool.close()
    deadline = time.monotonic() + _WAIT_SECONDS
    workers = list(pool._pool)
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
    if any(worker.is_alive() for worker in workers):
        logger.warning(
            "stagetimer: a pool's worker has not exited after %g s, so its part of the profile may be lost; "
            "call the pool's close() and join() to wait for it",
            _WAIT_SECONDS,
        )


def watch(is_profiling: Callable[[], bool], module: Any) -> None:
    """For the module multiprocessing.pool. Only a pool that forks its workers during a profile ends differently."""
    start, terminate = module.Pool.__init__, module.Pool.terminate
    owners: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # those pools, with their process's id

    @functools.wraps(start)
    def start_and_note(pool: Any, /, *args: Any, **kwargs: Any) -> None:
        start(pool, *args, **kwargs)
        if is_profiling() and not isinstance(pool, module.ThreadPool) and pool._ctx.get_start_method() == "fork":
            owners[pool] = os.getpid()

    @functools.wraps(terminate)
    def write_and_terminate(pool: Any) -> None:
        try:
            if owners.pop(pool, None) == os.getpid():
                _let_workers_write(pool)
        finally:
            terminate(pool)

    module.Pool.__init__, module.Pool.terminate = start_and_note, write_and_terminate
