"""What a stage costs, as a multiple of vllm-omni's wrapper with its logging off: peer.py REFERENCE.

REFERENCE is the folder that holds vllm-omni's diffusion pipeline profiler as 003_*.txt. That file runs as it
is. Its two imports from vLLM are stand-ins: Python's own logger, and a platform whose sync does nothing.
"""

import importlib.util
import logging
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import stagetimer

CALLS = 1000
ROUNDS = 300

Loop = Callable[[], None]


class Platform:
    def is_available(self) -> bool:
        return False

    def synchronize(self) -> None:
        pass


class Pipeline:
    def decode(self) -> None:
        pass

    def forward(self, loop: Loop) -> float:
        """The thread's nanoseconds of CPU time for each turn of the loop."""
        start = time.thread_time_ns()
        loop()
        return (time.thread_time_ns() - start) / CALLS


def stand_in(module: str, **names: object) -> None:
    sys.modules[module] = types.ModuleType(module)
    vars(sys.modules[module]).update(names)


def peer_pipeline(source: Path) -> Any:
    stand_in("vllm.logger", init_logger=logging.getLogger)
    stand_in("vllm_omni.platforms", current_omni_platform=Platform())
    peer: dict[str, Any] = {"__name__": "peer"}
    exec(compile(source.read_text(), source, "exec"), peer)  # noqa: S102 - this is how the peer is loaded
    pipeline: Any = type("Peer", (Pipeline, peer["DiffusionPipelineProfilerMixin"]), {})()
    pipeline.setup_diffusion_pipeline_profiler(["decode"], enable_diffusion_pipeline_profiler=True)
    return pipeline


def calls_of(pipeline: Pipeline) -> Loop:
    def loop() -> None:
        for _ in range(CALLS):
            pipeline.decode()

    return loop


def stages_of(timer: stagetimer.Timer, pipeline: Pipeline) -> Loop:
    def loop() -> None:
        for _ in range(CALLS):
            with timer.stage("decode"):
                pipeline.decode()

    return loop


def nested_stages_of(timer: stagetimer.Timer, pipeline: Pipeline) -> Loop:
    """The costliest kind: no stage follows another in the same place."""

    def loop() -> None:
        for _ in range(CALLS // 2):
            with timer.stage("outer"), timer.stage("decode"):
                pipeline.decode()
                pipeline.decode()

    return loop


def forwards_of(timer: stagetimer.Timer, pipeline: Pipeline) -> Loop:
    def loop() -> None:
        for _ in range(CALLS):
            with timer.forward():
                pipeline.decode()

    return loop


def compare(peer: Pipeline, cases: dict[str, tuple[float, Callable[[], float]]]) -> None:
    """Each case has its target, and a function that runs one round of it."""
    bare = Pipeline()
    runs: list[Callable[[], float]] = [lambda: bare.forward(calls_of(bare)), lambda: peer.forward(calls_of(peer))]
    runs += [run for _, run in cases.values()]
    bare_ns, peer_ns, *times = (min(each) for each in zip(*([run() for run in runs] for _ in range(ROUNDS))))
    for (name, (target, _)), ns in zip(cases.items(), times):
        ratio = (ns - bare_ns) / (peer_ns - bare_ns)
        verdict = "" if ratio <= target else "  MISSED"
        print(f"{name:30} {ns - bare_ns:5.0f} ns of {peer_ns - bare_ns:5.0f}  {ratio:.2f}  target {target}{verdict}")


def main() -> None:
    sources = sorted(Path(sys.argv[1]).glob("003_*.txt"))
    if not sources:
        sys.exit(f"{sys.argv[1]} has no 003_*.txt; set REFERENCE to the folder with vllm-omni's profiler")
    peer, plain = peer_pipeline(sources[0]), Pipeline()
    timer, off = stagetimer.Timer(), stagetimer.Timer()
    off.set_enabled(False)

    class Decorated(Pipeline):
        decode = timer.stage("decode")(Pipeline.decode)

    def in_a_request(of: stagetimer.Timer, loop: Loop) -> Callable[[], float]:
        return lambda: of.forward().call(plain.forward, loop)

    print(f"Python {sys.version.split()[0]}, CPU time, the best of {ROUNDS} alternating rounds")
    cases = {
        "with timer.stage(...)": (0.3, in_a_request(timer, stages_of(timer, plain))),
        "the same, in nested pairs": (0.3, in_a_request(timer, nested_stages_of(timer, plain))),
        "a decorated function": (0.35, in_a_request(timer, calls_of(Decorated()))),
        "a forward": (1, lambda: plain.forward(forwards_of(timer, plain))),
        "a stage that is switched off": (0.15, in_a_request(off, stages_of(off, plain))),
    }
    compare(peer, cases)

    class Wrapped(Pipeline):
        decode = Pipeline.decode

    wrapped = Wrapped()
    patch = timer.wrap(wrapped, ["decode"])  # late, since every later request looks at what is wrapped
    compare(peer, {"a wrapped method": (0.35, in_a_request(timer, calls_of(wrapped)))})
    patch.remove()

    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")  # each request now looks for its accelerator and its rank
        compare(peer, {"a forward, with PyTorch": cases["a forward"]})


if __name__ == "__main__":
    main()
