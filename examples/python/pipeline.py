"""A toy text generator, timed from Python: `make run-python`. Its argument is a folder for the trace."""

import random
import sys

import stagetimer

WIDTH = 96
Vector = list[float]

timer = stagetimer.Timer("Toy")  # on a GPU: Timer("Toy", sync=torch.cuda.synchronize)


class Block:
    def __init__(self) -> None:
        self.weights = [[random.gauss(0, WIDTH**-0.5) for _ in range(WIDTH)] for _ in range(WIDTH)]

    def forward(self, state: Vector) -> Vector:
        return [max(0, sum(w * x for w, x in zip(row, state))) for row in self.weights]


class Tokenizer:
    def encode(self, text: str) -> list[int]:
        return [byte % WIDTH for byte in text.encode()]


class Pipeline:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer()
        self.blocks = [Block(), Block()]

    def next_token(self, token: int) -> int:
        state = [float(i == token) for i in range(WIDTH)]
        for block in self.blocks:
            state = block.forward(state)
        return state.index(max(state))

    def forward(self, prompt: str) -> list[int]:
        tokens = self.tokenizer.encode(prompt)
        with timer.stage("decode"):
            for index in range(32):
                with timer.step(index):
                    tokens.append(self.next_token(tokens[-1]))
                timer.count("tokens")
                timer.mark("first_token")
        return tokens


def main() -> None:
    pipeline = Pipeline()
    timer.wrap(pipeline, ["tokenizer.encode", "blocks[0].forward", "blocks[1].forward"])

    pipeline.forward("Once upon a time")
    print(timer.table())
    print(timer.stage_durations, flush=True)

    with timer.profile(sys.argv[1] if len(sys.argv) > 1 else None, steps=3) as files:
        pipeline.forward("Once more")
    print(f"Open {files[0]} in ui.perfetto.dev")


if __name__ == "__main__":
    main()
