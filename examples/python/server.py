"""A server that streams text from a batching engine. `make run-server` sends it a few requests, with clients.py.

To keep it running, with two workers that answer /metrics as one:

    PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) uvicorn server:app --workers 2
    curl -i '127.0.0.1:8000/generate?tokens=20' -d 'once upon a time'
"""

import asyncio
import contextlib
import multiprocessing
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor

import prometheus_client
import stagetimer
from engine import Engine, Job
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from tokenizer import tokenize

timer = stagetimer.Timer("Server")
engine = Engine(timer)


@contextlib.asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, object]]:
    stagetimer.prometheus.register(timer)
    threading.Thread(target=engine.run, name="engine").start()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as tokenizer, timer.profile(stall="200ms"):
        tokenizer.submit(tokenize, "").result()  # starts the process
        yield {"tokenizer": tokenizer}
    engine.jobs.put(None)


app = FastAPI(lifespan=lifespan)
app.add_middleware(stagetimer.asgi.Middleware, timer=timer, headers=True, exclude=["/metrics"])


@app.post("/generate")
async def generate(http: Request, tokens: int = 16) -> StreamingResponse:
    request, loop = stagetimer.current(), asyncio.get_running_loop()
    assert request is not None  # the middleware has started it

    text = (await http.body()).decode(errors="replace")
    prompt, tree = await loop.run_in_executor(http.state.tokenizer, tokenize, text)
    request.add_stages("tokenizer", tree)
    request.set_label("reply", "long" if tokens > 1000 else "short")

    words: asyncio.Queue[str | None] = asyncio.Queue()

    def deliver(word: str | None) -> None:
        loop.call_soon_threadsafe(words.put_nowait, word)

    job = Job(request, request.begin("queue"), prompt, tokens, deliver)
    engine.jobs.put(job)
    first = await words.get()  # so that the headers have the queue and the prefill

    async def stream(word: str | None) -> AsyncIterator[str]:
        try:
            while word is not None:
                yield f"{word}\n"
                word = await words.get()
        finally:
            job.tokens_left = 0

    return StreamingResponse(stream(first), media_type="text/plain")


@app.get("/metrics")
def metrics() -> Response:
    return Response(prometheus_client.generate_latest(), media_type="text/plain; version=0.0.4")
