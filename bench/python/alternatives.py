"""What an empty block costs with PyTorch's record_function and with OpenTelemetry, as a multiple of a stage.

PyTorch's profiler is off. The span is recorded by the SDK, and goes to no processor or exporter. The stage is inside
a request, and is measured with PyTorch imported, so it includes its look at whether that profiler is running.
"""

import importlib.metadata
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import stagetimer

CALLS = 200
ROUNDS = 200

Opener = Callable[[str], AbstractContextManager[object]]


def empty_turn_ns() -> float:
    start = time.thread_time_ns()
    for _ in range(CALLS * 10):
        pass
    return (time.thread_time_ns() - start) / (CALLS * 10)


def turn_ns(block: Opener) -> float:
    """The thread's nanoseconds of CPU time for each turn of the loop."""
    start = time.thread_time_ns()
    for _ in range(CALLS):
        with block("decode"):
            pass
    return (time.thread_time_ns() - start) / CALLS


def pytorch() -> tuple[str, Opener]:
    import torch

    return f"record_function, PyTorch {torch.__version__}", torch.profiler.record_function


def opentelemetry() -> tuple[str, Opener]:
    from opentelemetry.sdk.trace import TracerProvider, sampling

    tracer = TracerProvider(sampling.ALWAYS_ON).get_tracer("bench")
    if not tracer.start_span("check").is_recording():
        sys.exit("OpenTelemetry records no spans, so their cost would be wrong; unset OTEL_SDK_DISABLED")
    return f"a span, OpenTelemetry SDK {importlib.metadata.version('opentelemetry-sdk')}", tracer.start_as_current_span


def main() -> None:
    timer = stagetimer.Timer()
    blocks: list[tuple[str, Opener]] = [("with timer.stage(...)", timer.stage)]
    for load in pytorch, opentelemetry:
        try:
            blocks.append(load())
        except ImportError as error:
            print(f"bench-python: skipped {load.__name__}: {error}")
    with timer.forward() as request:
        rounds = [[empty_turn_ns(), *(turn_ns(block) for _, block in blocks)] for _ in range(ROUNDS)]
    if not request.seconds("decode"):
        sys.exit("the stages were not timed, so their cost would be wrong; unset the STAGETIMER_ variables")
    empty_ns, *times = map(min, zip(*rounds))
    print(f"An empty block, Python {sys.version.split()[0]}, CPU time, the best of {ROUNDS} alternating rounds")
    for (name, _), ns in zip(blocks, times):
        print(f"  {name:36} {ns - empty_ns:6.0f} ns  {(ns - empty_ns) / (times[0] - empty_ns):5.1f} times a stage")


if __name__ == "__main__":
    main()
