"""Times a diffusion pipeline and a language model: `make run-python`. Its argument is a folder for the trace."""

import sys

import stagetimer
import tiny_models


def diffusion(folder: str | None) -> None:
    pipeline = tiny_models.stable_diffusion()
    timer = stagetimer.Timer("StableDiffusion")
    timer.instrument(pipeline)

    pipeline("a cat on the moon", num_inference_steps=8)
    print(timer.table(), flush=True)

    with timer.profile(folder, steps=2, torch_ops=True, stacks=False) as files:
        pipeline("a dog on the moon", num_inference_steps=8)
    print(timer.op_table(by="shape", limit=6))
    print(f"Open {files[0]} in ui.perfetto.dev\n")


def language_model() -> None:
    model = tiny_models.llama()
    timer = stagetimer.Timer("Llama")
    timer.instrument(model)

    prompt = tiny_models.tokenizer()("once upon a time", return_tensors="pt")
    model.generate(prompt.input_ids, max_new_tokens=32)
    print(timer.table())


if __name__ == "__main__":
    diffusion(sys.argv[1] if len(sys.argv) > 1 else None)
    language_model()
