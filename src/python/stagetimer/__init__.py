"""Stage timers: where each request's time goes.

    timer = stagetimer.Timer("Flux")
    with timer.forward() as request:
        with timer.stage("decode"):
            ...
    print(request.table())

The current request follows `contextvars`, so any block may hold an `await`.
"""

from . import _load  # noqa: F401 - first, so that the extension is loaded in the right way

# isort: split
from . import asgi, otel, prometheus
from ._core import VERSION, Block
from ._devices import Device, suspend_device
from ._profiles import Output, set_rank
from ._requests import Request, Span, Stage, Step, current, unattributed
from ._timer import Timer
from ._wrap import Patch

__version__: str = VERSION
__all__ = [
    "Block",
    "Device",
    "Output",
    "Patch",
    "Request",
    "Span",
    "Stage",
    "Step",
    "Timer",
    "asgi",
    "current",
    "otel",
    "prometheus",
    "set_rank",
    "suspend_device",
    "unattributed",
]
