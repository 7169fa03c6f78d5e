"""timer.instrument on real diffusers pipelines and transformers models."""

import queue
import threading

import diffusers
import tiny_models
import torch
import transformers
from rig import calls, draw, flux, instrumented, takes
from support import fake_clock_timer, outcomes, paths, raises, same

PROMPT = torch.tensor([[5, 6, 7, 8]])


def slow_pipeline(pipeline, denoiser):
    for module, ms in (
        (pipeline.text_encoder, 1),
        (denoiser, 10),
        (pipeline.vae.decoder, 100),
        (pipeline.vae.encoder, 50),
    ):
        takes(module, ms)
    return pipeline


def without_tokenizers(request):
    found = paths(request)
    assert found["tokenizer"][0] > 0
    return {path: row for path, row in found.items() if not path.startswith("tokenizer")}


def test_a_unet_pipeline():
    pipeline = tiny_models.stable_diffusion()
    timer = instrumented(slow_pipeline(pipeline, pipeline.unet))
    draw(pipeline, 4)
    expected = {"text_encoder": (2, 2), "step": (4, 40), "step/unet": (4, 40), "vae.decode": (1, 100)}
    same(without_tokenizers(timer), expected)
    same([step["index"] for step in timer.latest().steps()], [0, 1, 2, 3])
    same(outcomes(timer), {"succeeded": 1})


def test_flux_whose_true_guidance_calls_the_transformer_twice_in_a_step():
    pipeline = flux()
    timer = instrumented(slow_pipeline(pipeline, pipeline.transformer))
    draw(pipeline, 3, height=16, width=16, max_sequence_length=8, negative_prompt="a dog", true_cfg_scale=2)
    assert calls(timer)["tokenizer_2"] > 0
    expected = {"text_encoder": (2, 2), "text_encoder_2": (2, 0), "step": (3, 60), "step/transformer": (6, 60)}
    same(without_tokenizers(timer), expected | {"vae.decode": (1, 100)})


def test_image_to_image_which_shares_its_components_with_another_pipeline():
    first = tiny_models.stable_diffusion()
    other = instrumented(slow_pipeline(first, first.unet), name="Other")
    pipeline = diffusers.StableDiffusionImg2ImgPipeline(**first.components, requires_safety_checker=False)
    timer = instrumented(pipeline)
    draw(pipeline, 4, image=torch.rand(1, 3, 32, 32), strength=0.5)
    expected = {"text_encoder": (2, 2), "vae.encode": (1, 50), "step": (2, 20), "step/unet": (2, 20)}
    same(without_tokenizers(timer), expected | {"vae.decode": (1, 100)})
    same(outcomes(other), {})


def test_a_controlnet_is_in_the_step_and_a_preview_after_it_is_not():
    parts = tiny_models.stable_diffusion().components
    controlnet = diffusers.ControlNetModel.from_unet(parts["unet"], conditioning_embedding_out_channels=(4, 8))
    pipeline = diffusers.StableDiffusionControlNetPipeline(**parts, controlnet=controlnet)
    timer = instrumented(pipeline)

    def preview(_pipeline, _index, _time, tensors):
        pipeline.vae.decode(tensors["latents"])
        return tensors

    draw(pipeline, 2, image=torch.rand(1, 3, 32, 32), callback_on_step_end=preview)
    found = calls(timer)
    same([found[path] for path in ("step", "step/controlnet", "step/unet", "vae.decode")], [2, 2, 2, 3])


def test_wrap_adds_stages_to_an_instrumented_pipeline():
    pipeline = flux()
    timer = instrumented(pipeline)
    timer.wrap(pipeline, ["transformer.transformer_blocks[*]"], step_ends="scheduler.step")
    draw(pipeline, 2, height=16, width=16, max_sequence_length=8)
    found = calls(timer)
    same([found["step"], found["step/transformer/transformer.transformer_blocks[1]"]], [2, 2])


def slow_llama():
    model = tiny_models.llama()
    takes(model, 10)
    return model, instrumented(model)


def values(request):
    return [request.value("forward", name) for name in ("prompt_tokens", "tokens", "first_token")]


def test_sampling_gives_the_same_tokens_with_a_step_for_each():
    model = tiny_models.llama()
    takes(model, 10)
    torch.manual_seed(1)
    expected = model.generate(PROMPT, max_new_tokens=5, do_sample=True)
    timer = instrumented(model)
    torch.manual_seed(1)
    assert torch.equal(model.generate(PROMPT, max_new_tokens=5, do_sample=True), expected)
    same(paths(timer), {"prefill": (1, 10), "prefill/step": (1, 10), "decode": (1, 40), "decode/step": (4, 40)})
    same(values(timer), [4, 5, 0.01])
    same(timer.value("decode", "tokens"), 4)
    same(outcomes(timer), {"succeeded": 1})


def test_a_batch_counts_no_padding_and_no_row_after_its_end():
    model, timer = slow_llama()
    ids, mask = torch.tensor([[0, 0, 5, 6], [5, 6, 7, 8]]), torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])

    def first_row_ends_after_two(input_ids, _scores):
        return torch.tensor([input_ids.shape[1] == 6, False])

    model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=5, stopping_criteria=[first_row_ends_after_two])
    same(values(timer), [6, 7, 0.01])


def test_padding_that_transformers_finds_without_a_mask_is_not_counted():
    model, timer = slow_llama()
    model.generate(torch.tensor([[0, 0, 5, 6], [5, 6, 7, 8]]), max_new_tokens=1)
    same(values(timer)[:2], [6, 2])


def test_a_beam_search_counts_the_replies_that_it_returns_also_if_they_ended_early():
    torch.manual_seed(1)
    model, timer = slow_llama()
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 8, "length_penalty": 0.5}
    first = int(model.generate(PROMPT, max_new_tokens=1)[0, -1])

    def stops_at_first(input_ids, _scores):
        return input_ids[:, -1] == first

    for way in (
        {"eos_token_id": first},
        {"eos_token_id": [first], "pad_token_id": first},
        {"stopping_criteria": [stops_at_first]},
        {"stopping_criteria": [stops_at_first], "eos_token_id": 63, "pad_token_id": 62},
    ):
        lengths = (model.generate(PROMPT, **way, **options, return_dict_in_generate=True).beam_indices >= 0).sum(1)
        assert lengths.min() < lengths.max(), lengths
        same(values(timer)[1], lengths.sum())
        model.generate(PROMPT, **way, **options)
        same(values(timer)[1], lengths.sum())


def test_a_streamer_on_a_thread():
    class Streamer(queue.Queue):
        def end(self):
            self.put(None)

    (model, timer), streamer = slow_llama(), Streamer()
    thread = threading.Thread(target=model.generate, args=(PROMPT,), kwargs={"max_new_tokens": 6, "streamer": streamer})
    thread.start()
    streamed = 0
    while streamer.get(timeout=60) is not None:
        streamed += 1
    thread.join()
    same(values(timer.latest()), [4, streamed - 1, 0.01])
    same(len(timer.latest().steps()), 6)


def test_an_encoder_decoder_has_its_encoder_in_the_prefill():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=64, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    takes(model.encoder, 100)
    takes(model.decoder, 10)
    timer = instrumented(model)
    model.generate(PROMPT, max_new_tokens=3, min_new_tokens=3)
    prefill = {"prefill": (1, 110), "prefill/step": (1, 110), "prefill/step/encoder": (1, 100)}
    same(paths(timer), prefill | {"decode": (1, 20), "decode/step": (2, 20)})
    same(values(timer), [4, 3, 0.11])


def test_beams_drafts_chunks_and_embeddings_count_the_tokens_of_the_reply():
    (model, timer), draft = slow_llama(), tiny_models.llama(16)
    timer.instrument(draft)
    ways = [
        {"inputs": PROMPT, "num_beams": 3},
        {"inputs": PROMPT, "assistant_model": draft},
        {"inputs": torch.tensor([[5, 6, 5, 6]]), "prompt_lookup_num_tokens": 2},
        {"inputs": PROMPT, "prefill_chunk_size": 2},
        {"inputs_embeds": torch.ones(1, 4, 64)},
    ]
    for way in ways:
        model.generate(**way, max_new_tokens=6)
        same(values(timer)[:2], [4, 6])
        same(timer.value("step", "tokens"), 0 if "num_beams" in way else 6)
    same(outcomes(timer), {"succeeded": len(ways)})


def test_an_error_while_decoding_fails_the_request_and_keeps_its_steps():
    model, timer = slow_llama()

    def fail_at_the_third(input_ids, scores):
        return scores if input_ids.shape[1] < 6 else 1 / 0

    with raises(ZeroDivisionError):
        model.generate(PROMPT, max_new_tokens=5, logits_processor=[fail_at_the_third])
    same(calls(timer)["decode/step"], 2)
    model.generate(PROMPT, max_new_tokens=1)
    same(calls(timer), {"prefill": 1, "prefill/step": 1})
    same(outcomes(timer), {"succeeded": 1, "failed": 1})


def test_a_model_that_does_not_generate_has_its_children_as_stages():
    model = tiny_models.llama().model
    timer = instrumented(model)
    model(PROMPT)
    same(list(calls(timer)), ["embed_tokens", "rotary_emb", "layers[0]", "layers[1]", "norm"])


def test_remove_restores_a_pipeline_and_a_model():
    pipeline, model, timer = tiny_models.stable_diffusion(), tiny_models.llama(), fake_clock_timer()
    classes = [type(each) for each in (pipeline, model, *pipeline.components.values())]
    before = [dict(vars(each)) for each in classes]
    for each in pipeline, model:
        timer.instrument(each).remove()
    same([dict(vars(each)) for each in classes], before)


def test_anything_else_gets_an_error_that_points_to_wrap():
    for other in torch.nn.Linear(1, 1), "model", diffusers.StableDiffusionPipeline:
        with raises(TypeError, "timer.wrap("):
            fake_clock_timer().instrument(other)
