"""Devices whose hooks are written in Python."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from . import _checks, _core


class Device(Protocol):
    """What `Timer(device=...)` takes: any object with a `name`, and with those of these methods that it can offer.

    | Method | Does |
    |---|---|
    | `sync()` | Waits for the queued work |
    | `mark(old)` | Queues a marker and returns it. `old` is None, or a marker that may be reused |
    | `poll(marker, wait)` | Returns whether the device has passed the marker; with `wait`, waits until it has |
    | `elapsed(start, end)` | Returns the nanoseconds between two markers, as an int |
    | `device_of(marker)` | Returns the marker's device, from 0 up, if there are several |
    | `memory()` | Returns the bytes in use |
    | `probe()` | Comes before the others. If it raises an exception, timing is host only |

    `timing="events"` needs `mark`, `poll` and `elapsed`. Any thread may call the methods. A method returns
    `NotImplemented` if it must not touch the device now, as during a graph capture.
    """

    @property
    def name(self) -> str:
        """Shown in reports, such as "cuda"."""


class SyncOnly:
    name = "device"

    def __init__(self, sync: Callable[[], object]) -> None:
        if not callable(sync):
            raise TypeError("sync must be a function, such as torch.cuda.synchronize")
        self.sync = sync


def name_of(device: Device) -> str:
    """Also checks that the device has the methods that belong together."""
    events = [hasattr(device, method) for method in ("mark", "poll", "elapsed")]
    if any(events) and not all(events):
        raise TypeError("a device needs all of mark, poll and elapsed, or none of them")
    if not (any(events) or hasattr(device, "sync") or hasattr(device, "memory")):
        raise TypeError(f"a device needs a sync, mark or memory method, which {device!r} lacks")
    return _checks.text("a device's name", getattr(device, "name", "device"))


@contextlib.contextmanager
def suspend_device() -> Iterator[None]:
    """A block in which no `Timer` calls its device, on any thread. Put it around a graph capture."""
    try:
        is_in_a_call = _core.suspend(1)
        while is_in_a_call:
            time.sleep(0.001)
            is_in_a_call = _core.suspend(0)
        yield
    finally:
        _core.suspend(-1)


os.register_at_fork(after_in_child=_core.after_fork)
