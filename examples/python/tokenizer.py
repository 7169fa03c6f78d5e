"""The server's tokenizer, which runs in a process of its own and sends its stages back with its result."""

import stagetimer

timer = stagetimer.Timer("Tokenizer")


def tokenize(prompt: str) -> tuple[list[int], list[stagetimer.Stage]]:
    with timer.forward() as request:
        with timer.stage("split"):
            words = prompt.split()
        with timer.stage("look_up"):
            tokens = [sum(word.encode()) for word in words]
    return tokens, request.tree()
