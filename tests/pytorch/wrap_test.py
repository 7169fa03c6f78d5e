"""timer.wrap on plain Python objects."""

import asyncio
import copy
import functools
import gc
import inspect
import pickle
import types
import warnings
import weakref

import stagetimer
from support import advance, fake_clock_timer, log, outcomes, paths, raises, same


class Part:
    def __init__(self, ms):
        self.ms = ms

    def run(self, x=0):
        """Takes its time."""
        advance(self.ms)
        return x + self.ms

    step = __call__ = run


class Pipeline:
    def __init__(self):
        self.encoder, self.decoder, self.scheduler = Part(1), Part(100), Part(2)
        self.blocks = [Part(10), Part(20)]

    def forward(self, x=0):
        for _ in range(2):  # a loop, but not the scheduler's
            x = self.encoder(x)
        for _ in range(3):
            try:
                x = self.blocks[0].run(x)
            except KeyError:
                x = 0
            x = self.scheduler.step(self.blocks[1].run(x))
        return self.decoder.run(x)


STAGES = ["encoder", "blocks[*].run", "decoder.run"]
IN_STEPS = {
    "encoder": (2, 2),
    "step": (3, 96),
    "step/blocks[0].run": (3, 30),
    "step/blocks[1].run": (3, 60),
    "decoder.run": (1, 100),
}


def test_paths_name_methods_callable_objects_and_each_of_a_list():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, STAGES)
    same(pipeline.forward(), 198)
    same(paths(timer), {"encoder": (2, 2), "blocks[0].run": (3, 30), "blocks[1].run": (3, 60), "decoder.run": (1, 100)})
    same(timer.stage_durations["Flux.forward"], 0.198)
    same(pipeline.decoder.run.__doc__, "Takes its time.")
    with raises(TypeError, "unsupported operand"):
        pipeline.forward(None)
    same(outcomes(timer), {"succeeded": 1, "failed": 1})


def test_steps_hold_only_the_calls_in_the_schedulers_loop_from_the_first_request_on():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, STAGES, step_ends="scheduler.step")
    for _ in range(2):
        pipeline.forward()
        same(paths(timer), IN_STEPS)
        same([step["index"] for step in timer.latest().steps()], [0, 1, 2])


def test_a_loop_around_the_request_is_not_its_loop():
    timer, pipeline, optimizer = fake_clock_timer(), Pipeline(), Part(0)
    timer.wrap(pipeline, STAGES, step_ends="scheduler.step")
    for _ in range(2):
        pipeline.forward()
        optimizer.step()
    same(paths(timer), IN_STEPS)


def test_a_loop_of_the_callers_own_has_steps_too():
    timer, parts = fake_clock_timer(), types.SimpleNamespace(model=Part(5), scheduler=Part(1))
    timer.wrap(parts, ["model"], step_ends="scheduler.step")
    with timer.forward():
        parts.model()
        turns = 0
        while turns < 2:
            parts.scheduler.step(parts.model())
            turns += 1
        parts.model()
    same(paths(timer), {"model": (2, 10), "step": (2, 12), "step/model": (2, 10)})


def test_a_step_that_ends_inside_a_stage_lasts_until_that_stage_has_ended():
    class Helped(Pipeline):
        def forward(self):
            for _ in range(2):
                self.denoise_step()

        def denoise_step(self):
            self.scheduler.step(self.encoder())
            advance(4)

    timer, pipeline = fake_clock_timer(), Helped()
    timer.wrap(pipeline, ["denoise_step", "encoder"], step_ends="scheduler.step")
    pipeline.forward()
    same(paths(timer), {"step": (2, 14), "step/denoise_step": (2, 14), "step/denoise_step/encoder": (2, 2)})


def test_a_loop_that_the_names_do_not_show_loses_one_step_and_says_so():
    class Hidden(Pipeline):
        def forward(self):
            for _ in range(3):
                self.advance(self.encoder())

        def advance(self, x):
            return self.scheduler.step(x)

    timer, pipeline = fake_clock_timer(), Hidden()
    timer.wrap(pipeline, ["encoder"], step_ends="scheduler.step")
    pipeline.forward()
    same([step["index"] for step in timer.latest().steps()], [1, 2])
    assert "a step is left out" in log.take()[0]
    pipeline.forward()
    same(paths(timer), {"step": (3, 9), "step/encoder": (3, 3)})


async def test_overlapping_coroutines_each_get_their_own_request_and_steps():
    class Served(Pipeline):
        async def forward(self, turns):
            for _ in range(turns):
                x = self.encoder()
                await asyncio.sleep(0)
                self.scheduler.step(x)
            return stagetimer.current()

    timer, pipeline = fake_clock_timer(), Served()
    timer.wrap(pipeline, ["encoder"], step_ends="scheduler.step")
    for turns, request in zip((2, 3), await asyncio.gather(pipeline.forward(2), pipeline.forward(3))):
        same({path: calls for path, (calls, _ms) in paths(request).items()}, {"step": turns, "step/encoder": turns})


def test_an_exception_ends_the_step_and_the_next_request_starts_afresh():
    timer, pipeline = fake_clock_timer(), Pipeline()
    timer.wrap(pipeline, STAGES, step_ends="scheduler.step")
    pipeline.blocks[1].ms = None
    with raises(TypeError):
        pipeline.forward()
    same(paths(timer)["step"], (1, 10))
    pipeline.blocks[1].ms = 20
    pipeline.forward()
    same(paths(timer), IN_STEPS)


def test_other_objects_of_the_class_are_not_timed():
    timer, pipeline, other = fake_clock_timer(), Pipeline(), Pipeline()
    timer.wrap(pipeline, STAGES)
    with timer.forward():
        other.forward()
    same(paths(timer), {})


def test_wrapping_twice_counts_each_call_once_and_each_patch_removes_only_its_own():
    timer, pipeline = fake_clock_timer(), Pipeline()
    first = timer.wrap(pipeline, ["encoder", "forward", "encoder", "decoder.run"])
    timer.wrap(pipeline, ["encoder"])
    pipeline.forward()
    same(paths(timer), {"encoder": (2, 2), "decoder.run": (1, 100)})
    same(timer.tree()[0]["calls"], 1)
    first.remove()
    pipeline.forward()
    same(paths(timer), {"encoder": (2, 2)})


def test_a_decorator_that_is_put_on_later_is_kept_and_its_stage_counts_once():
    timer, pipeline = fake_clock_timer(), Pipeline()
    patch = timer.wrap(pipeline, ["decoder.run"])
    inner = pipeline.decoder.run
    pipeline.decoder.run = negated = functools.wraps(inner)(lambda x: -inner(x))
    same(pipeline.forward(), -198)
    same(paths(timer), {"decoder.run": (1, 100)})
    patch.remove()
    assert pipeline.decoder.run is negated


def test_a_function_that_the_object_holds_is_copied_and_pickled_as_itself():
    timer, holder = fake_clock_timer(), Part(1)
    holder.later = Part(7).run
    timer.wrap(holder, ["later"])
    holder.decorated = functools.update_wrapper(functools.partial(holder.later), holder.later)
    for twin in copy.deepcopy(holder), pickle.loads(pickle.dumps(holder)):
        assert inspect.ismethod(twin.later) and twin.later.__self__ is not holder.later.__wrapped__.__self__
    with timer.forward():
        same(holder.later(1), 8)
    same(paths(timer), {"later": (1, 7)})


def test_generators_and_coroutines_are_timed_while_they_run_and_keep_their_kind():
    class Model:
        def generate(self):
            yield from self.tokens()

        def tokens(self):
            for _ in range(2):
                advance(3)
                yield

        async def fetch(self):
            await asyncio.sleep(0)
            advance(5)

    timer, model = fake_clock_timer(), Model()
    timer.wrap(model, ["tokens", "fetch"])
    assert inspect.isgeneratorfunction(model.generate) and inspect.iscoroutinefunction(model.fetch)
    for _ in model.generate():
        advance(100)
    same(paths(timer.latest())["tokens"][1], 6)
    same(outcomes(timer), {"succeeded": 1})
    with timer.forward():
        asyncio.run(model.fetch())
    same(paths(timer), {"fetch": (1, 5)})


def test_generate_is_one_request_although_it_calls_forward():
    class Model(Pipeline):
        def generate(self):
            return self.forward(self.forward())

    timer, model = fake_clock_timer(), Model()
    timer.wrap(model, ["generate", "decoder.run"])
    model.generate()
    same(paths(timer), {"generate": (1, 396), "generate/decoder.run": (2, 200)})
    same(outcomes(timer), {"succeeded": 1})


def test_a_replaced_part_is_found_again_also_when_the_caller_starts_the_request():
    timer, parts = fake_clock_timer(), types.SimpleNamespace(encoder=Part(1))
    timer.wrap(parts, ["encoder"])
    old, parts.encoder = parts.encoder, Part(9)
    with timer.forward():
        old()
        parts.encoder()
    same(paths(timer), {"encoder": (1, 9)})


def test_remove_restores_classes_and_objects():
    class Child(Part):
        constant = staticmethod(abs)

    timer, pipeline = fake_clock_timer(), Pipeline()
    pipeline.encoder = Child(1)
    state = [dict(vars(each)) for each in (Part, Child, Pipeline, pipeline, pipeline.encoder)]
    patch = timer.wrap(pipeline, [*STAGES, "encoder.constant"], step_ends="scheduler.step")
    pipeline.forward()
    patch.remove()
    patch.remove()
    pipeline.forward()
    same([dict(vars(each)) for each in (Part, Child, Pipeline, pipeline, pipeline.encoder)], state)
    same(outcomes(timer), {"succeeded": 1})


def test_a_wrapped_object_is_freed_and_its_class_is_then_restored():
    timer, pipeline, plain = fake_clock_timer(), Pipeline(), Part.run
    pipeline.own = pipeline.forward
    timer.wrap(pipeline, [*STAGES, "own"], step_ends="scheduler.step")
    pipeline.own()
    reference = weakref.ref(pipeline)
    del pipeline
    gc.collect()
    assert reference() is None and Part.run is plain


def test_each_path_that_cannot_be_timed_gets_one_warning_with_its_cause():
    timer, pipeline = fake_clock_timer(), Pipeline()
    vars(pipeline).update(size=3, absent=None, empty=[])
    causes = {
        "vae.decode": "no attribute 'vae'",
        "absent.forward": "no attribute 'forward'",
        "blocks[2].run": "out of range",
        "encoder[0]": "not subscriptable",
        "encoder[*]": "not iterable",
        "empty[*]": "is empty",
        "blocks.append": "read-only",
        "blocks[": "a path looks like",
        "size": "not callable",
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        timer.wrap(pipeline, [*causes, "blocks[-1].run"])
        pipeline.forward()
    same(len(caught), len(causes))
    for warning, (path, cause) in zip(caught, causes.items()):
        assert f"cannot time {path}: " in str(warning.message) and cause in str(warning.message), warning.message
        same(warning.filename, __file__)
    same(paths(timer), {"blocks[-1].run": (3, 60)})
    with raises(TypeError, "must be a list"):
        timer.wrap(pipeline, "encoder")
    with raises(TypeError, "each path must be a str"):
        timer.wrap(pipeline, [pipeline.encoder])
