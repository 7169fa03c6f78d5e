#!/usr/bin/env python3
"""The ASGI middleware: around FastAPI, and around bare applications that send exactly what a test needs."""

import asyncio
import json
import re

import httpx
import stagetimer
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import StreamingResponse
from support import advance, fake_clock_timer, log, outcomes, paths, raises, run_tests, same

START = {"type": "http.response.start", "status": 200, "headers": []}
LAST = {"type": "http.response.body", "body": b"x"}
MORE = LAST | {"more_body": True}


def work(timer, name, ms):
    with timer.stage(name):
        advance(ms)


class Server:
    """Behaves as uvicorn does: it takes a reply to a client that has left, and says "disconnect" after a reply too."""

    def __init__(self):
        self.sent, self.is_over, self.body = [], asyncio.Event(), [{"type": "http.request"}]

    async def receive(self):
        if self.body and not self.is_over.is_set():
            return self.body.pop()
        await self.is_over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        self.sent.append(message)
        advance(1)
        if message == LAST:
            self.is_over.set()
            await asyncio.sleep(0)

    async def call(self, app, timer, scope=(), **options):
        scope = {"type": "http", "path": "/", "headers": []} | dict(scope)
        await stagetimer.asgi.Middleware(app, timer, **options)(scope, self.receive, self.send)
        return dict(self.sent[0]["headers"]) if self.sent else None


def replying(*messages, before=lambda: None):
    async def app(_scope, _receive, send):
        before()
        for message in messages:
            await send(message)
        advance(1000)

    return app


async def test_fastapis_handlers_dependencies_and_streams_are_in_their_request_and_background_tasks_are_not():
    timer, app, seen = fake_clock_timer(), FastAPI(), []
    app.add_middleware(stagetimer.asgi.Middleware, timer=timer, headers=True)

    def session():
        with timer.stage("session"):
            yield

    def stream():
        with timer.stage("stream"):
            for _ in range(2):
                work(timer, "decode", 10)
                yield "x"

    @app.get("/{ms}", dependencies=[Depends(session, scope="function")])
    @timer.stage("handler")
    def handler(ms: int, background: BackgroundTasks):
        advance(ms)
        seen.append(stagetimer.current())
        background.add_task(timer.forward(id="background")(advance), 500)
        return StreamingResponse(stream())

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        reply = await client.get("/7", headers={"X-Request-Id": "mine"})
    same((reply.text, seen[0].id, seen[0].outcome, seen[0].seconds("forward")), ("xx", "mine", "succeeded", 0.027))
    same(paths(seen[0]), {"session": (1, 7), "handler": (1, 7), "stream": (1, 20), "stream/decode": (2, 20)})
    same(json.loads(reply.headers["X-Stage-Durations"])["Flux.handler"], 0.007)
    assert "handler;dur=7.000" in reply.headers["Server-Timing"].split(",")
    same((timer.latest().id, timer.latest().seconds("forward")), ("background", 0.5))


async def test_without_headers_a_client_learns_nothing_and_no_path_is_served():
    timer, server = fake_clock_timer(), Server()
    scope = {"path": "/metrics", "headers": [(b"x-request-id", b"1")]}
    await server.call(replying(START, MORE, LAST, before=lambda: work(timer, "a", 5)), timer, scope)
    same((server.sent, timer.latest().seconds("forward")), ([START, MORE, LAST], 0.008))


async def test_excluded_paths_and_other_protocols_are_not_requests():
    timer = fake_clock_timer()
    for scope in {"path": "/metrics"}, {"type": "websocket"}, {"type": "lifespan"}:
        same(await Server().call(replying(START, LAST), timer, scope, headers=True, exclude=["/metrics"]), {})
    same(timer.latest(), None)


async def test_names_stay_text_in_headers_and_the_applications_headers_stay():
    timer, names = fake_clock_timer(), ["blocks[0].forward", 'a "b"\\, c\r\nSet-Cookie: x', "解码"]
    start = START | {"headers": [(b"server-timing", b"db;dur=1"), (b"X-Stage-Durations", b"old")]}
    server = Server()
    await server.call(
        replying(start, LAST, before=lambda: [work(timer, name, 2) for name in names]), timer, headers=True
    )
    own, durations, timings = server.sent[0]["headers"]
    same((own, len(start["headers"])), ((b"server-timing", b"db;dur=1"), 2))
    same(
        {key: value for key, value in json.loads(durations[1]).items() if key != "Flux.forward"},
        {f"Flux.{name}": 0.002 for name in names},
    )
    expected = [
        'blocks_0_.forward;dur=2.000;desc="blocks[0].forward"',
        r'a__b____c__Set-Cookie__x;dur=2.000;desc="a \"b\"\\, c%0D%0ASet-Cookie: x"',
        '__;dur=2.000;desc="%E8%A7%A3%E7%A0%81"',
    ]
    assert timings[1].decode().endswith(",".join(expected)), timings
    assert re.fullmatch(b"[ -~]*", durations[1] + timings[1])


async def test_a_header_that_would_be_too_long_keeps_the_longest_stages():
    timer = fake_clock_timer()
    app = replying(START, LAST, before=lambda: [work(timer, f"block{ms}", ms) for ms in range(400)])
    headers = await Server().call(app, timer, headers=True)
    assert all(3900 < len(value) <= 4000 for value in headers.values())
    kept = json.loads(headers[b"x-stage-durations"])
    assert "Flux.block399" in kept and "Flux.block1" not in kept


async def test_a_clients_id_is_only_text():
    timer = fake_clock_timer()
    scope = {"headers": [(b"x-request-id", b"../../\x1b[2J\xff\xe2\x80\xae\0" + b"x" * 9000)]}
    with timer.profile("logs", slow=0) as files:
        headers = await Server().call(replying(START, LAST), timer, scope, headers=True)
    assert re.fullmatch(r"\.\./\.\./\?\[2J\ufffd\?\?x{185}", timer.latest().id), timer.latest().id
    same(([path.parent.name for path in files], b"xxx" in b"".join(headers.values())), (["logs"], False))
    await Server().call(replying(START, LAST), timer, scope, id_header=None)
    same(timer.latest().id, "2")
    log.take()


async def test_the_request_lasts_until_its_trailers_or_its_file_is_sent():
    timer = fake_clock_timer()
    await Server().call(
        replying(START | {"trailers": True}, LAST | {"body": b""}, {"type": "http.response.trailers"}), timer
    )
    await Server().call(replying(START, {"type": "http.response.pathsend"}), timer)
    same((outcomes(timer), timer.totals.seconds("forward")), ({"succeeded": 2}, 0.005))


async def test_an_exception_a_status_of_500_and_no_reply_fail_the_request():
    timer = fake_clock_timer()
    with raises(ZeroDivisionError):
        await Server().call(replying(before=lambda: 1 / 0), timer)
    for messages in [START | {"status": 503}, LAST], [START, MORE], [START | {"status": 404}, LAST]:
        await Server().call(replying(*messages), timer)
    same(outcomes(timer), {"failed": 3, "succeeded": 1})


async def test_a_client_that_hangs_up_cancels_the_request_however_the_server_says_so():
    timer = fake_clock_timer()

    async def listens(_scope, receive, _send):
        server.is_over.set()
        raise RuntimeError((await receive())["type"])

    async def refuse(_message):
        raise BrokenPipeError

    server = Server()
    await server.call(replying(START, LAST, before=server.is_over.set), timer)
    server = Server()
    with raises(RuntimeError, "http.disconnect"):
        await server.call(listens, timer)
    server = Server()
    server.send = refuse
    with raises(BrokenPipeError):
        await server.call(replying(START, LAST), timer)
    task = asyncio.create_task(Server().call(lambda *_: asyncio.sleep(60), timer))
    await asyncio.sleep(0)
    task.cancel()
    with raises(asyncio.CancelledError):
        await task
    same(outcomes(timer), {"cancelled": 4})


async def test_a_disconnect_after_the_last_byte_is_no_hang_up_and_an_unread_body_is_not_lost():
    timer, heard = fake_clock_timer(), []

    async def listens(_scope, receive, send):
        await receive()
        listener = asyncio.create_task(receive())
        await asyncio.sleep(0)
        await replying(START, LAST)(_scope, receive, send)
        heard.append((await listener)["type"])

    async def reads_late(_scope, receive, send):
        await replying(START, LAST)(_scope, receive, send)
        heard.append((await receive())["type"])

    for app in listens, reads_late:
        await Server().call(app, timer)
    same((outcomes(timer), heard), ({"succeeded": 2}, ["http.disconnect", "http.request"]))


run_tests(globals())
