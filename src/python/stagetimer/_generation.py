"""Follows transformers' `generate`: a step for each token, the first in `prefill` and the others in `decode`.

Every way of decoding prepares the model's inputs at the start of a turn, and asks its stopping criteria at the
end. Those two calls are never compiled, and the criteria also tell which rows of a batch are still going.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from typing import TYPE_CHECKING, Any

from ._patching import Function, Hook, Layer

if TYPE_CHECKING:
    from ._timer import Timer


def _reply_length(reply: list[int], ends: list[int], padding: int | None) -> int:
    """Up to and with the first token that ends a text. Without one, up to the padding that follows the reply."""
    length = next((index + 1 for index, token in enumerate(reply) if token in ends), len(reply))
    while length and reply[length - 1] == padding and padding not in ends:
        length -= 1
    return length


class _Generation:
    """One call of `generate`."""

    def __init__(self, timer: Timer, prompt_tokens: int | None) -> None:
        self._timer = timer
        self.prompt_tokens = prompt_tokens
        self._stage = contextlib.ExitStack()
        self._step: Any = None
        self._steps_begun = 0
        self._has_model_run = False
        self._length = 0  # of each row, at the end of the last turn
        self._prompt_length = 0  # of each row, when the loop began
        self._has_beams = False
        self._finished_rows: set[int] = set()

    def begin_loop(self, length: int, has_beams: bool) -> None:
        """Whisper runs several loops in one call."""
        self._length = self._prompt_length = length
        self._has_beams, self._finished_rows = has_beams, set()

    def begin_turn(self, runs_model: bool) -> None:
        self._has_model_run |= runs_model
        if self._step is not None:
            return
        if self._steps_begun < 2:
            self._stage.enter_context(self._timer.stage("decode" if self._steps_begun else "prefill"))
        if self._steps_begun == 0 and self.prompt_tokens is not None:
            self._timer.count("prompt_tokens", self.prompt_tokens)
        self._step = self._timer.step(self._steps_begun)
        self._steps_begun += 1
        self._step.__enter__()

    def end_turn(self, length: int, is_done: Any) -> None:
        if not self._has_model_run:  # speculative decoding also asks about a draft, before it is checked
            return
        rows_done: list[bool] = is_done.tolist()  # waits for the device, as the loop itself is about to
        if not self._has_beams:
            self._timer.count("tokens", (len(rows_done) - len(self._finished_rows)) * (length - self._length))
        self._finished_rows.update(row for row, done in enumerate(rows_done) if done)
        self._length, self._has_model_run = length, False
        self._end_step()
        if self._steps_begun == 1:
            self._timer.mark("first_token")
            self._stage.close()

    def end_beam_search(self, sequences: Any, config: Any) -> None:
        """The search may return a reply that ended many turns ago, so only its result tells the tokens."""
        replies: list[list[int]] = sequences[:, self._prompt_length :].tolist()
        ends = [] if config._eos_token_tensor is None else config._eos_token_tensor.tolist()
        padding = config.pad_token_id if ends else -1
        self._timer.count("tokens", sum(_reply_length(reply, ends, padding) for reply in replies))

    def _end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            step.__exit__(None, None, None)

    def end(self) -> None:
        with self._stage:
            self._end_step()


# False inside a `generate` that another one has called, as for a draft model, whose tokens are not the reply's.
_generation: contextvars.ContextVar[_Generation | bool | None] = contextvars.ContextVar(
    "stagetimer.generation", default=None
)


def _count_prompt(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """The prompt's tokens without their padding. None if the input is a sound or a picture."""
    tensors = (kwargs.get("input_ids"), kwargs.get("inputs"), *args)
    prompt = next((tensor for tensor in tensors if hasattr(tensor, "is_floating_point")), None)
    if prompt is None or prompt.is_floating_point():
        prompt = kwargs.get("inputs_embeds")
    if prompt is None:
        return None
    mask = kwargs.get("attention_mask")
    return int(mask.sum() if getattr(mask, "ndim", 0) == 2 else prompt.shape[:2].numel())  # type: ignore[union-attr]


@functools.cache
def _ending_turns(criteria_list: Any) -> Any:
    """A subclass of transformers' list of stopping criteria, which ends a turn when it is asked."""

    def ask(self: Any, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
        is_done = criteria_list.__call__(self, input_ids, *args, **kwargs)
        self.generation.end_turn(input_ids.shape[-1], is_done)
        return is_done

    return type(criteria_list.__name__, (criteria_list,), {"__call__": ask})


def _watch_criteria(call: Function) -> Function:
    def get_criteria(*args: Any, **kwargs: Any) -> Any:
        criteria, generation = call(*args, **kwargs), _generation.get()
        if isinstance(generation, _Generation):
            criteria = _ending_turns(criteria.__class__)(criteria)
            criteria.generation = generation
        return criteria

    return get_criteria


def _watch_loop(call: Function) -> Function:
    def get_processors(*args: Any, **kwargs: Any) -> Any:
        generation, config = _generation.get(), kwargs.get("generation_config")
        if isinstance(generation, _Generation) and config is not None:
            generation.begin_loop(kwargs["input_ids_seq_length"], has_beams=(config.num_beams or 1) > 1)
        return call(*args, **kwargs)

    return get_processors


def _watch_beams(call: Function) -> Function:
    def search(*args: Any, **kwargs: Any) -> Any:
        result, generation = call(*args, **kwargs), _generation.get()
        if isinstance(generation, _Generation) and "generation_config" in kwargs:
            generation.end_beam_search(getattr(result, "sequences", result), kwargs["generation_config"])
        return result

    return search


def _watch_mask(call: Function) -> Function:
    """If the caller gives no attention mask, transformers makes one from the prompt's padding."""

    def make_mask(*args: Any, **kwargs: Any) -> Any:
        mask, generation = call(*args, **kwargs), _generation.get()
        if isinstance(generation, _Generation) and generation.prompt_tokens is not None and mask is not None:
            generation.prompt_tokens = int(mask.sum())
        return mask

    return make_mask


def _begins_turn(runs_model: bool, call: Function) -> Function:
    def begin_turn(*args: Any, **kwargs: Any) -> Any:
        generation = _generation.get()
        if isinstance(generation, _Generation):
            generation.begin_turn(runs_model)
        return call(*args, **kwargs)

    return begin_turn


class GenerationHooks:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self.generate = Hook(Layer.STEP, "generation", self._generate)
        self.encoder = Hook(Layer.STEP, "generation", functools.partial(_begins_turn, False))
        self.in_loop = {
            "_prepare_attention_mask_for_generation": Hook(Layer.STEP, "generation", _watch_mask),
            "_beam_search": Hook(Layer.STEP, "generation", _watch_beams),
            "_get_logits_processor": Hook(Layer.STEP, "generation", _watch_loop),
            "_get_stopping_criteria": Hook(Layer.STEP, "generation", _watch_criteria),
            "prepare_inputs_for_generation": Hook(Layer.STEP, "generation", functools.partial(_begins_turn, True)),
        }

    def _generate(self, call: Function) -> Function:
        def generate(*args: Any, **kwargs: Any) -> Any:
            is_outermost = _generation.get() is None
            generation = is_outermost and _Generation(self._timer, _count_prompt(args, kwargs))
            token = _generation.set(generation)
            try:
                return call(*args, **kwargs)
            finally:
                if generation:
                    generation.end()
                _generation.reset(token)

        return generate
