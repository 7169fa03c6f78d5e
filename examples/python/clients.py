"""Runs server.py on a free port of 127.0.0.1, and sends it a few requests. One has a prompt so long that its prefill
stalls the others' streams, which the flight recorder reports."""

import asyncio
import socket

import httpx
import uvicorn
from server import app, timer


async def ask(client: httpx.AsyncClient, name: str, prompt: str, tokens: int, after: float = 0) -> httpx.Response:
    await asyncio.sleep(after)
    return await client.post("/generate", params={"tokens": tokens}, content=prompt, headers={"X-Request-Id": name})


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with httpx.AsyncClient(base_url=address, timeout=60, trust_env=False) as client:
        await ask(client, "warm-up", "hello", 1)
        timer.reset()
        chats = [ask(client, f"chat-{number}", "tell me a story", 150) for number in range(4)]
        replies = await asyncio.gather(*chats, ask(client, "novel", "and then " * 2000, 8, after=0.2))
    server.should_exit = True
    await serving

    print(f"\nThe reply to the novel: {' '.join(replies[-1].text.split())}")
    for header in "X-Stage-Durations", "Server-Timing":
        print(f"{header}: {replies[-1].headers[header]}")
    latest = timer.latest()
    print(f"\n{latest.table() if latest else ''}\n{timer.summary()}")


if __name__ == "__main__":
    asyncio.run(main())
