#!/usr/bin/env python3
"""Random programs of coroutines, tasks, threads and generators, on a fake clock, against a ledger.

The program passes its place down by hand, which is what the package has to work out by itself. Only one thread runs
at a time, so a seed always gives the same program. SEEDS=1000 tries more of them.

A context that is copied right beside a plain block's yield cannot be placed, as docs/python.md says. So such a
generator and its consumer each enter a stage before they start a task or a thread.
"""

import asyncio
import contextlib
import contextvars
import os
import random
import threading
from dataclasses import dataclass, field

import stagetimer
from support import MS, advance, clock, fake_clock_timer, on_a_thread, paths, run_tests, same


class Trouble(Exception):
    pass


@dataclass
class Ledger:
    request: stagetimer.Request = None
    stages: dict = field(default_factory=dict)
    tokens: int = 0
    tasks: list = field(default_factory=list)


@dataclass
class Place:
    ledger: Ledger
    outer: "Place" = None
    path: tuple = ()
    is_open: bool = True


@contextlib.contextmanager
def noted(place, name):
    """What the ledger makes of a stage. A task that has outlived a stage is in the nearest one that is still open."""
    while not place.is_open:
        place = place.outer
    inner, start = Place(place.ledger, place, (*place.path, name)), clock.ns
    try:
        yield inner
    finally:
        inner.is_open = False
        calls, ms = place.ledger.stages.get("/".join(inner.path), (0, 0))
        place.ledger.stages["/".join(inner.path)] = calls + 1, ms + (clock.ns - start) / MS


class Program:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.timer = fake_clock_timer()

    def name(self, depth):
        return f"{self.dice.choice('abc')}{depth}"

    def chosen(self, actions, place, depth):
        for _ in range(self.dice.randint(1, 3)):
            assert stagetimer.current() is place.ledger.request
            advance(self.dice.randint(0, 3))
            if self.dice.random() < 0.3:
                self.timer.count("tokens")
                place.ledger.tokens += 1
            if depth:
                yield self.dice.choice(actions)

    # ---- Plain code ----

    def plain(self, place, depth):
        actions = self.block, self.decorated, self.thread, self.caught, self.generator, self.decorated_generator
        for action in self.chosen(actions, place, depth):
            action(place, depth - 1, self.name(depth))

    def block(self, place, depth, name):
        with self.timer.stage(name), noted(place, name) as inner:
            self.plain(inner, depth)

    def decorated(self, place, depth, name):
        @self.timer.stage(name)
        def function():
            with noted(place, name) as inner:
                self.plain(inner, depth)

        function()

    def thread(self, place, depth, name):
        on_a_thread(contextvars.copy_context().run, self.block, place, depth, name)

    def caught(self, place, depth, name):
        with contextlib.suppress(Trouble), self.timer.stage(name), noted(place, name) as inner:
            self.plain(inner, depth)
            raise Trouble

    def consume(self, generator, place, depth):
        """Resumes a generator here and on threads that know nothing of the request, and may stop early."""
        next(generator)
        for _ in range(self.dice.randint(0, 2)):
            self.block(place, min(depth, 1), "consumer")
            self.dice.choice([next, lambda *arguments: on_a_thread(next, *arguments)])(generator, None)
        generator.close()

    def generator(self, place, depth, name):
        def generate():
            with self.timer.stage(name), noted(place, name) as inner:
                for _ in range(2):
                    self.block(inner, depth, "turn")
                    yield

        self.consume(generate(), place, depth)

    def decorated_generator(self, place, depth, name):
        @self.timer.stage(name)
        def generate():
            while True:
                with noted(place, name) as inner:
                    self.plain(inner, depth)
                try:
                    yield
                except GeneratorExit:
                    with noted(place, name):
                        return advance(1)

        self.consume(generate(), place, depth)

    # ---- Coroutines ----

    async def waiting(self, place, depth):
        actions = self.awaiting, self.coroutine, self.gather, self.task, self.calling, self.paused_thread, self.stream
        for action in self.chosen(actions, place, depth):
            await action(place, depth - 1, self.name(depth))
        await asyncio.sleep(0)

    async def awaiting(self, place, depth, name):
        with self.timer.stage(name), noted(place, name) as inner:
            await self.waiting(inner, depth)

    async def coroutine(self, place, depth, name):
        @self.timer.stage(name)
        async def function():
            with noted(place, name) as inner:
                await self.waiting(inner, depth)

        await function()

    async def gather(self, place, depth, name):
        await asyncio.gather(self.awaiting(place, depth, name), self.waiting(place, depth))

    async def task(self, place, depth, _name):
        place.ledger.tasks.append(asyncio.create_task(self.waiting(place, depth)))

    async def calling(self, place, depth, _name):
        self.plain(place, depth)

    async def paused_thread(self, place, depth, name):
        """A thread that stays inside a block while the event loop goes on."""
        is_inside, may_go_on = threading.Event(), threading.Event()

        def work():
            with self.timer.stage(name), noted(place, name) as inner:
                is_inside.set()
                may_go_on.wait()
                self.plain(inner, depth)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[work])
        thread.start()
        is_inside.wait()
        try:
            await self.waiting(place, depth)
        finally:
            may_go_on.set()
            thread.join()

    async def stream(self, place, depth, name):
        async def generate():
            with self.timer.stage(name), noted(place, name) as inner:
                await self.waiting(inner, depth)
                yield
                await self.awaiting(inner, 0, "last")

        async for _ in generate():
            await self.awaiting(place, 0, "consumer")

    # ---- Requests ----

    async def work(self, request, ledger, fails):
        ledger.request = request
        await self.waiting(Place(ledger), 4)
        while ledger.tasks:
            await ledger.tasks.pop()
        if fails:
            raise Trouble

    async def client(self):
        for _ in range(2):
            ledger, fails, start = Ledger(), self.dice.random() < 0.2, clock.ns
            is_explicit = self.dice.random() < 0.5
            block = self.timer.use(self.timer.request()) if is_explicit else self.timer.forward()
            with contextlib.suppress(Trouble), block as request:
                await self.work(request, ledger, fails)
            request.finish()
            same(stagetimer.current(), None)
            same(paths(request).items() ^ ledger.stages.items(), set())
            same(request.value("forward", "tokens"), ledger.tokens)
            same(request.outcome, "failed" if fails else "succeeded")
            same(round(request.seconds("forward") * 1e9), clock.ns - start)
        return len(ledger.stages)


async def test_every_stage_is_in_its_own_request_under_its_own_path():
    checked = 0
    for seed in range(int(os.environ.get("SEEDS", "25"))):
        program = Program(seed)
        try:
            checked += sum(await asyncio.gather(*(program.client() for _ in range(4))))
        except AssertionError as error:
            raise AssertionError(f"{error}\nwith seed {seed}") from error
        same(program.timer.open_requests(), [])
    assert checked > 1000, checked


run_tests(globals())
