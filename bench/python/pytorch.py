"""What instrumenting costs, and how well it agrees with vllm-omni's mixin: pytorch.py REFERENCE.

REFERENCE is the folder that peer.py takes.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import peer
import stagetimer
import tiny_models
import torch

CALLS = 200
ROUNDS = 200
REQUESTS = 30


def verdict(is_met: bool) -> str:
    return "" if is_met else "  MISSED"


def agreement(source: Path) -> None:
    """Both time the very same calls, so a busy machine delays both alike."""
    pipeline = tiny_models.stable_diffusion()
    mixin = type(peer.peer_pipeline(source)).__bases__[1]
    pipeline.__class__ = type("Peer", (type(pipeline), mixin), {"forward": type(pipeline).__call__})
    stages = {"text_encoder": "text_encoder.forward", "unet": "unet.forward", "vae.decode": "vae.decode"}
    pipeline.setup_diffusion_pipeline_profiler(list(stages.values()), enable_diffusion_pipeline_profiler=True)
    timer = stagetimer.Timer("Peer")
    timer.instrument(pipeline)

    requests = []
    for _ in range(REQUESTS):
        pipeline.clear_profiler_records()
        pipeline("a cat on the moon", num_inference_steps=4, guidance_scale=1)
        requests.append((timer.stage_durations, pipeline.stage_durations))
    print(f"Beside vllm-omni's mixin on the same calls, medians of {REQUESTS} requests; target 1% or 50 µs")
    for ours, theirs in stages.items():
        seconds = statistics.median(their[f"Peer.{theirs}"] for _, their in requests)
        gap = statistics.median(abs(our[f"Peer.{ours}"] - their[f"Peer.{theirs}"]) for our, their in requests)
        is_met = gap <= max(seconds / 100, 50e-6)
        print(f"  {ours:14} {seconds * 1e3:7.2f} ms  {gap * 1e6:5.1f} µs apart  {gap / seconds:.2%}{verdict(is_met)}")


class Scheduler:
    def set_timesteps(self) -> None:
        pass

    def step(self) -> None:
        pass


class Empty(diffusers.DiffusionPipeline):  # type: ignore[misc]
    """A pipeline whose parts do nothing. Its call gives the CPU nanoseconds for each turn of a loop."""

    def __init__(self, unet: Any, scheduler: Any) -> None:
        self.register_modules(unet=unet, scheduler=scheduler)

    def __call__(self, loop: Callable[[Any], None]) -> float:
        start = time.thread_time_ns()
        loop(self)
        return (time.thread_time_ns() - start) / CALLS


def calls_before_the_loop(pipeline: Any) -> None:
    for _ in range(CALLS):
        pipeline.unet(None)


def calls_in_one_step(pipeline: Any) -> None:
    for _ in range(1):
        calls_before_the_loop(pipeline)
        pipeline.scheduler.step()


def steps(pipeline: Any) -> None:
    for _ in range(CALLS):
        pipeline.unet(None)
        pipeline.scheduler.step()


def cost() -> None:
    class Timed(torch.nn.Identity):  # type: ignore[misc]
        """A class of its own, so that the plain pipeline's module is not patched."""

    class TimedScheduler(Scheduler):
        pass

    plain, timed = Empty(torch.nn.Identity(), Scheduler()), Empty(Timed(), TimedScheduler())
    stagetimer.Timer().instrument(timed)
    print(f"Added by instrument(), CPU time, the best of {ROUNDS} alternating rounds; target 5 µs for a call")
    cases = {
        "a module's call, outside a step": calls_before_the_loop,
        "a module's call, inside a step": calls_in_one_step,
        "a step with one such call": steps,
    }
    for name, loop in cases.items():
        plain_ns, timed_ns = map(min, zip(*((plain(loop), timed(loop)) for _ in range(ROUNDS))))
        print(f"  {name:32} {(timed_ns - plain_ns) / 1e3:5.2f} µs{verdict(loop is steps or timed_ns - plain_ns < 5e3)}")


def main() -> None:
    sources = sorted(Path(sys.argv[1]).glob("003_*.txt"))
    if not sources:
        sys.exit(f"{sys.argv[1]} has no 003_*.txt; set REFERENCE to the folder with vllm-omni's profiler")
    torch.set_num_threads(1)
    agreement(sources[0])
    cost()


if __name__ == "__main__":
    main()
