"""The server's model: one thread that takes jobs from a queue, and makes a token for all of them at each step.

It sleeps where a real engine would wait for its GPU.
"""

import itertools
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass

import stagetimer

WORDS = "time flies like an arrow and fruit flies like a banana".split()  # noqa: SIM905
MAX_BATCH = 32
SECONDS_A_PROMPT_TOKEN = 0.0001
SECONDS_A_STEP = 0.005


@dataclass
class Job:
    request: stagetimer.Request
    waiting: stagetimer.Span
    prompt: list[int]
    tokens_left: int  # the server sets this to 0 if the client hangs up
    deliver: Callable[[str | None], object]  # gets each word, and then None


class Engine:
    def __init__(self, timer: stagetimer.Timer) -> None:
        self.timer = timer
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # None stops the engine

    def run(self) -> None:
        batch: list[Job] = []
        for step in itertools.count():
            while not batch or (len(batch) < MAX_BATCH and not self.jobs.empty()):
                job = self.jobs.get()
                if job is None:
                    return
                self.prefill(job)
                batch.append(job)
            self.decode(batch, step)
            for job in batch:
                job.deliver(WORDS[job.tokens_left % len(WORDS)])
                job.tokens_left -= 1
            batch = [job for job in batch if self.goes_on(job)]

    def prefill(self, job: Job) -> None:
        job.waiting.end()
        with self.timer.use(job.request), self.timer.stage("prefill"):
            time.sleep(SECONDS_A_PROMPT_TOKEN * len(job.prompt))
            self.timer.count("prompt_tokens", len(job.prompt))

    def decode(self, batch: list[Job], step: int) -> None:
        with self.timer.use([job.request for job in batch]), self.timer.step(step):
            time.sleep(SECONDS_A_STEP)
            self.timer.count("tokens")  # one for each member
            self.timer.mark("first_token")

    def goes_on(self, job: Job) -> bool:
        if job.tokens_left <= 0:
            job.deliver(None)
        return job.tokens_left > 0
