"""Timing never changes a model."""

import copy
import gc
import inspect
import io
import pickle
import threading
import warnings

import diffusers
import tiny_models
import torch
from rig import Block, Graphs, Net, calls, draw, instrumented
from support import fake_clock_timer, log, outcomes, same
from torch._dynamo.utils import counters

X = torch.ones(1, 4)
PATHS = ["blocks[*]", "blocks[0].linear.forward", "head.forward"]
CALLS = {"blocks[0]": 1, "blocks[0]/blocks[0].linear.forward": 1, "blocks[1]": 1, "head.forward": 1}


def wrapped_net(paths=PATHS, blocks=2):
    timer, net = fake_clock_timer(), Net(blocks)
    return timer, net, timer.wrap(net, paths)


def test_a_modules_call_or_its_forward_is_one_request_with_the_same_result():
    net = Net()
    expected, timer = net(X), fake_clock_timer()
    timer.wrap(net, PATHS)
    for call in net, net.forward:
        assert torch.equal(call(X), expected)
        same(calls(timer), CALLS)
    same(outcomes(timer), {"succeeded": 2})


def test_copies_compute_with_their_own_weights_and_are_not_timed():
    timer, net, _patch = wrapped_net()
    saved = io.BytesIO()
    torch.save(net, saved)
    assert b"stagetimer" not in saved.getvalue()
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)), loaded:
        torch.nn.utils.vector_to_parameters(torch.zeros(60), twin.parameters())
        same(twin(X).abs().sum().item(), 0)
    same(outcomes(timer), {})


def test_signatures_stay():
    pipeline, model = tiny_models.stable_diffusion(), tiny_models.llama()

    def signatures():
        methods = pipeline.__call__, pipeline.scheduler.step, pipeline.vae.decode, pipeline.unet.forward
        return [inspect.signature(each) for each in (*methods, model.generate, model.prepare_inputs_for_generation)]

    before = signatures()
    instrumented(pipeline).wrap(pipeline, ["unet.forward"])
    instrumented(model)
    same(signatures(), before)


def test_a_saved_pipeline_loads_and_draws_the_same():
    pipeline = tiny_models.stable_diffusion()
    expected = draw(pipeline)
    instrumented(pipeline)
    assert torch.equal(draw(pipeline), expected)
    pipeline.save_pretrained("saved")
    assert torch.equal(draw(diffusers.DiffusionPipeline.from_pretrained("saved")), expected)


def test_stages_stay_under_offloading_whichever_comes_first():
    for is_offloaded_first in True, False:
        timer, pipeline = fake_clock_timer(), tiny_models.stable_diffusion()
        expected = draw(pipeline, 2)
        if is_offloaded_first:
            pipeline.enable_model_cpu_offload(device="cpu")
        timer.wrap(pipeline, ["text_encoder", "unet.forward", "vae.decode"])
        if not is_offloaded_first:
            pipeline.enable_model_cpu_offload(device="cpu")
        for _ in range(3):
            assert torch.equal(draw(pipeline, 2), expected)
            same(calls(timer), {"text_encoder": 2, "unet.forward": 2, "vae.decode": 1})
        twin = copy.deepcopy(pipeline.unet)
        assert "stagetimer" not in type(vars(twin)["forward"]).__module__


def test_a_full_graph_is_the_same_graph_and_each_lost_path_gets_one_warning():
    plain, timed = Graphs(), Graphs()
    torch.compile(Net(), backend=plain, fullgraph=True)(X)
    timer, net, _patch = wrapped_net()
    compiled = torch.compile(net, backend=timed, fullgraph=True)
    for _ in range(3):
        with timer.forward():
            assert torch.equal(compiled(X), copy.deepcopy(net)(X))
    same(list(timed), list(plain))
    same(sorted(message.split(" is compiled into a graph")[0] for message in log.take()), sorted(PATHS))


def test_blocks_that_are_compiled_one_by_one_share_a_graph_and_stay_stages():
    graphs = Graphs()
    timer, net, _patch = wrapped_net(["blocks[*].forward"], blocks=12)
    for block in net.blocks:
        block.compile(backend=graphs, fullgraph=True)
    with torch.no_grad():
        net(X)
        net(X)
    same(len(graphs), 1)
    same(calls(timer), {f"blocks[{index}].forward": 1 for index in range(12)})


def test_wrapping_a_compiled_model_and_removing_that_compiles_nothing_again():
    graphs, timer, net = Graphs(), fake_clock_timer(), Net()
    net.compile(backend=graphs, fullgraph=True)
    net(X)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        patch = timer.wrap(net, ["blocks[*].forward"])
    same(["blocks[*].forward is compiled into a graph" in str(each.message) for each in caught], [True])
    net(X)
    patch.remove()
    net(X)
    same(outcomes(timer), {"succeeded": 1})
    same(len(graphs), 1)


def test_components_that_are_compiled_or_replaced_later_stay_stages():
    graphs, pipeline = Graphs(), tiny_models.stable_diffusion()
    timer = instrumented(pipeline)
    draw(pipeline)
    before = calls(timer)
    pipeline.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipeline.scheduler.config)
    pipeline.unet = torch.compile(pipeline.unet, backend=graphs, fullgraph=True)
    pipeline.vae.decode = torch.compile(pipeline.vae.decode, backend=graphs, fullgraph=True)
    for _ in range(2):
        draw(pipeline)
    same(calls(timer), before)
    same(len(graphs), 2)


def test_export_script_and_fx_see_the_plain_model():
    def traced(net):
        exported = [torch.export.export(net, (X,), strict=strict).module() for strict in (False, True)]
        return [*exported, torch.fx.symbolic_trace(net), torch.jit.script(net)]

    plain = [each.code for each in traced(Net())]
    _timer, net, _patch = wrapped_net([*PATHS, "head"])
    results = traced(net)
    same([each.code for each in results], plain)
    assert all(torch.equal(each(X), net(X)) for each in results)
    log.take()


def test_a_compilation_on_another_thread_loses_no_stage():
    timer, net, _patch = wrapped_net()

    def backend(module, _inputs):
        thread = threading.Thread(target=net, args=(X,))
        thread.start()
        thread.join()
        return module.forward

    torch.compile(Block(), backend=backend)(X)
    same(calls(timer.latest()), CALLS)


class Broken(Block):
    def forward(self, x):
        x = self.linear(x)
        torch._dynamo.graph_break()
        return x + 1


def test_a_model_with_graph_breaks_of_its_own_gets_no_more():
    def graphs_of(paths):
        torch.compiler.reset()
        counters.clear()
        graphs, net = Graphs(), Net()
        net.blocks[1] = Broken()
        if paths:
            fake_clock_timer().wrap(net, paths)
        gc.enable()
        gc.set_threshold(50, 1, 1)
        compiled = torch.compile(net, backend=graphs)
        for _ in range(3):
            compiled(X)
        gc.disable()
        return list(graphs), [reason.splitlines()[0] for reason in counters["graph_break"]]

    plain = graphs_of([])
    timed = graphs_of(["blocks[*]", "blocks[*].forward"])
    same((timed[0], set(timed[1])), (plain[0], set(plain[1])))
    log.take()


def test_a_wrapped_model_that_is_freed_does_not_recompile_others_of_its_class():
    graphs, (_timer, net, _patch) = Graphs(), wrapped_net()
    compiled = torch.compile(Net(), backend=graphs, fullgraph=True)
    compiled(X)
    del net
    gc.collect()
    compiled(X)
    same(len(graphs), 1)


def test_scripted_modules_are_timed_as_a_whole():
    timer, net = fake_clock_timer(), Net()
    net.head = scripted = torch.jit.script(net.head)
    timer.wrap(net, ["head"])
    other = fake_clock_timer()
    other.wrap(alone := torch.jit.script(Block()), [])
    assert torch.equal(net(X), scripted(net.blocks[1](net.blocks[0](X))))
    same(calls(timer.latest()), {"head": 1})
    torch.jit.save(alone, io.BytesIO())
    assert torch.equal(alone(X), copy.deepcopy(alone)(X))
    same(outcomes(other), {"succeeded": 1})


def test_a_function_that_a_module_holds_can_be_compiled_too():
    class Holder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.activation = torch.nn.functional.relu

        def forward(self, x):
            return self.activation(x) + 1

    graphs, timer, holder = Graphs(), fake_clock_timer(), Holder()
    timer.wrap(holder, ["activation"])
    holder(X)
    same(calls(timer), {"activation": 1})
    assert torch.equal(torch.compile(holder, backend=graphs, fullgraph=True)(X), X + 1)
    same(["activation is compiled into a graph" in message for message in log.take()], [True])
