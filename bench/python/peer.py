"""A Python stage beside vllm-omni's wrapper with its logging off: peer.py REFERENCE.

REFERENCE is the folder that holds vllm-omni's diffusion pipeline profiler as 003_*.txt. That file runs as it
is. Its two imports from vLLM are stand-ins: Python's own logger, and a platform whose sync does nothing.
"""

import logging
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import stagetimer

CALLS = 2000
ROUNDS = 300


class Platform:
    def __init__(self, has_device: bool) -> None:
        self.has_device = has_device

    def is_available(self) -> bool:
        return self.has_device

    def synchronize(self) -> None:
        pass


class Pipeline:
    def decode(self) -> None:
        pass

    def forward(self, loop: Callable[[Any], None]) -> float:
        start = time.perf_counter()
        loop(self)
        return (time.perf_counter() - start) / CALLS * 1e9


def call_methods(pipeline: Pipeline) -> None:
    for _ in range(CALLS):
        pipeline.decode()


def stand_in(module: str, **names: object) -> None:
    sys.modules[module] = types.ModuleType(module)
    vars(sys.modules[module]).update(names)


def peer_pipeline(source: Path, platform: Platform) -> Any:
    stand_in("vllm.logger", init_logger=logging.getLogger)
    stand_in("vllm_omni.platforms", current_omni_platform=platform)
    peer: dict[str, Any] = {"__name__": "peer"}
    exec(compile(source.read_text(), source, "exec"), peer)  # noqa: S102 - this is how the peer is loaded
    pipeline: Any = type("Peer", (Pipeline, peer["DiffusionPipelineProfilerMixin"]), {})()
    pipeline.setup_diffusion_pipeline_profiler(["decode"], enable_diffusion_pipeline_profiler=True)
    return pipeline


def compare(source: Path, has_device: bool) -> None:
    platform = Platform(has_device)
    timer = stagetimer.Timer(sync=platform.synchronize if has_device else None)
    bare, peer, wrapped, with_blocks = Pipeline(), peer_pipeline(source, platform), Pipeline(), Pipeline()
    timer.wrap(wrapped, ["decode"])
    timer.wrap(with_blocks, [])

    def call_in_blocks(pipeline: Pipeline) -> None:
        for _ in range(CALLS):
            with timer.stage("decode"):
                pipeline.decode()

    runs = [
        (bare, call_methods),
        (peer, call_methods),
        (wrapped, call_methods),
        (with_blocks, call_in_blocks),
    ]
    rounds = [[pipeline.forward(loop) for pipeline, loop in runs] for _ in range(ROUNDS)]
    bare_ns, peer_ns, wrap_ns, with_ns = (min(times) for times in zip(*rounds))
    print("with a sync callback that does nothing" if has_device else "with no device")
    for name, ns in ("vllm-omni's wrapper", peer_ns), ("timer.wrap", wrap_ns), ("timer.stage", with_ns):
        print(f"  {name:20} {ns - bare_ns:6.0f} ns a stage  {(ns - bare_ns) / (peer_ns - bare_ns):.2f}x")


def main() -> None:
    sources = sorted(Path(sys.argv[1]).glob("003_*.txt"))
    if not sources:
        sys.exit(f"{sys.argv[1]} has no 003_*.txt; set REFERENCE to the folder with vllm-omni's profiler")
    print(f"Python {sys.version.split()[0]}, the best of {ROUNDS} alternating rounds; the aim is at most 1x")
    compare(sources[0], has_device=False)
    compare(sources[0], has_device=True)


if __name__ == "__main__":
    main()
