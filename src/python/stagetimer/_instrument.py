"""`Timer.instrument`: finds the stages of a diffusers pipeline or a transformers model."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ._generation import GenerationHooks
from ._loops import Loop
from ._patching import Decorator
from ._wrap import Patch, Placement, is_module, parts_of

if TYPE_CHECKING:
    from ._timer import Timer

# The module and the name of each base class. None of them can have an instance before its module is imported.
PIPELINE = "diffusers.pipelines.pipeline_utils", "DiffusionPipeline"
GENERATOR = "transformers.generation.utils", "GenerationMixin"
_MODEL = "transformers.modeling_utils", "PreTrainedModel"


def _is_a(value: object, kind: tuple[str, str]) -> bool:
    return isinstance(value, getattr(sys.modules.get(kind[0]), kind[1], ()))


class _PipelinePatch(Patch):
    """Each component that can be called is a stage, and each scheduler ends steps."""

    def __init__(self, timer: Timer, root: object, start_request: Decorator | None) -> None:
        super().__init__(timer, root, start_request)
        self._steps = Loop(timer, "scheduler.step")

    def _placements(self, root: Any) -> Iterator[Placement]:
        yield root, "__call__", self._request_hook
        config = getattr(root, "config", ())  # it names the components, once the pipeline has registered them
        parts = {name: part for name, part in parts_of(root).items() if name in config}
        schedulers = [part for part in parts.values() if hasattr(part, "step") and not callable(part)]
        for scheduler in schedulers:
            yield scheduler, "step", self._steps.ends
        for name, part in parts.items():
            if is_module(part) and hasattr(part, "decode"):
                for method in ("encode", "decode") if hasattr(part, "encode") else ("decode",):
                    yield part, method, self._stage_hook(f"{name}.{method}", f"{name}.{method}")
            elif callable(part) and not (inspect.isclass(part) or inspect.isroutine(part)):
                yield part, "__call__", self._stage_hook(name, name)
                if schedulers:
                    yield part, "__call__", self._steps.may_begin


class _GeneratorPatch(Patch):
    def __init__(self, timer: Timer, root: object, start_request: Decorator | None) -> None:
        super().__init__(timer, root, start_request)
        self._hooks = GenerationHooks(timer)

    def _placements(self, root: Any) -> Iterator[Placement]:
        yield root, "generate", self._request_hook
        yield root, "generate", self._hooks.generate
        # Some multimodal models leave the loop to the language model inside them.
        for model in root, *(part for part in parts_of(root).values() if _is_a(part, GENERATOR)):
            for method, hook in self._hooks.in_loop.items():
                yield model, method, hook
            if parts_of(model).get("config") is not None and model.config.is_encoder_decoder:
                yield model.get_encoder(), "__call__", self._hooks.encoder
                yield model.get_encoder(), "__call__", self._stage_hook("encoder", "encoder")


class _ModelPatch(Patch):
    """For a model that does not generate, such as BERT: its call is the request, and its children are stages."""

    def _placements(self, root: Any) -> Iterator[Placement]:
        yield root, "__call__", self._request_hook
        for name, child in root.named_children():
            # A list of layers is never called itself.
            layers = enumerate(child) if hasattr(child, "__getitem__") and not hasattr(child, "items") else None
            for index, layer in layers or [(None, child)]:
                yield layer, "__call__", self._stage_hook(name if index is None else f"{name}[{index}]", name)


def instrument(timer: Timer, root: object, start_request: Decorator | None = None) -> Patch:
    root = parts_of(root).get("_orig_mod", root)  # a compiled model hands `generate` on to the original
    if _is_a(root, PIPELINE):
        return _PipelinePatch(timer, root, start_request)._apply()
    if _is_a(root, GENERATOR):
        return _GeneratorPatch(timer, root, start_request)._apply()
    if _is_a(root, _MODEL):
        return _ModelPatch(timer, root, start_request)._apply()
    raise TypeError(
        f"instrument() takes a diffusers pipeline or a transformers model, not {type(root).__name__}; "
        'name the stages of anything else with wrap(), as in timer.wrap(model, ["encoder", "blocks[*]"])'
    )
