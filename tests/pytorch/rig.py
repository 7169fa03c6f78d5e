"""What the tests with PyTorch share: small models, and a fake clock that their work moves."""

import diffusers
import tiny_models
import torch
import torch._dynamo
import torch._inductor.config  # the profiler imports this at its first start
import transformers
from support import advance, fake_clock_timer, paths

transformers.logging.set_verbosity_error()
diffusers.logging.set_verbosity_error()
_ = diffusers.StableDiffusionPipeline, diffusers.FluxPipeline, transformers.LlamaForCausalLM  # imported on first use


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
        return torch.nn.functional.relu(self.linear(x)) * scale + 1


class Net(torch.nn.Module):
    def __init__(self, blocks=2):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block() for _ in range(blocks))
        self.head = torch.nn.Linear(4, 4)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def takes(module, ms):
    """Makes each call of a module take that long on the fake clock."""
    module.register_forward_hook(lambda *_call: advance(ms))


def calls(request):
    return {path: count for path, (count, _ms) in paths(request).items()}


def instrumented(model, **options):
    timer = fake_clock_timer(**options)
    timer.instrument(model)
    return timer


def draw(pipeline, steps=3, **options):
    generator = torch.Generator().manual_seed(1)
    return pipeline("a cat", num_inference_steps=steps, generator=generator, output_type="pt", **options).images


def flux():
    t5 = transformers.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=tiny_models.TEXT_WIDTH,
        axes_dims_rope=(4, 4, 8),
    )
    pipeline = diffusers.FluxPipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(),
        tiny_models.vae(),
        tiny_models.text_encoder(),
        tiny_models.tokenizer(),
        transformers.T5EncoderModel(t5).eval(),
        tiny_models.tokenizer(),
        transformer.eval(),
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


class Graphs(list):
    """A back end for torch.compile that keeps each graph's ops."""

    def __call__(self, module, _inputs):
        self.append([str(node.target) for node in module.graph.nodes if node.op.startswith("call")])
        return module.forward

    __hash__ = object.__hash__
    __eq__ = object.__eq__
