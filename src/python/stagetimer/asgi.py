"""Times each HTTP request of an ASGI application, such as FastAPI's or Starlette's."""

import json
import re
import sys
import urllib.parse
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from . import _checks
from ._requests import Outcome, Request
from ._timer import Timer, checked

__all__ = ["Middleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_MAX_ID_BYTES = 200
_MAX_HEADER_BYTES = 4000  # proxies refuse a reply whose headers are long
_PRINTABLE = "".join(map(chr, range(0x20, 0x7F)))


class Middleware:
    """Makes each HTTP request a request of `timer`, until the reply's last byte is sent. An exception or a status of
    500 and up fails the request, and a client that hangs up cancels it.

    | Argument | Meaning |
    |---|---|
    | `headers` | Sets `X-Stage-Durations` and `Server-Timing`. They hold the stages that ended before the reply began; \
if those do not fit in 4,000 bytes, the longest ones |
    | `id_header` | The client's header that names the request, or None to ignore it |
    | `exclude` | Paths that are not timed, such as `["/metrics"]` |
    """

    def __init__(
        self,
        app: Application,
        timer: Timer,
        *,
        headers: bool = False,
        id_header: str | None = "X-Request-Id",
        exclude: Iterable[str] = (),
    ) -> None:
        if not callable(app):
            raise TypeError(f"app must be an ASGI application, not {type(app).__name__}")
        self._app = app
        self._timer = checked(timer)
        self._headers = headers
        self._id_header = None if id_header is None else _checks.text("id_header", id_header).lower().encode()
        self._exclude = frozenset(_checks.words("exclude", exclude))

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope.get("path") in self._exclude:
            await self._app(scope, receive, send)
            return
        request = self._timer.request(self._id_in(scope))
        exchange = _Exchange(request, receive, send, self._headers)
        outcome: Outcome = "failed"  # unless the reply has finished the request by then
        try:
            with self._timer.use(request):
                await self._app(scope, exchange.receive, exchange.send)
        except BaseException as error:
            outcome = "failed" if isinstance(error, Exception) else "cancelled"
            raise
        finally:
            request.finish("cancelled" if exchange.client_has_left else outcome)

    def _id_in(self, scope: Message) -> str | None:
        for name, value in scope.get("headers", ()):
            if name.lower() == self._id_header:
                text = value[:_MAX_ID_BYTES].decode(errors="replace")
                return "".join(character if character.isprintable() else "?" for character in text) or None
        return None


class _Exchange:
    """Watches the messages of one request and its reply."""

    def __init__(self, request: Request, receive: Receive, send: Send, sets_headers: bool) -> None:
        self._request, self._receive, self._send, self._sets_headers = request, receive, send, sets_headers
        self._start: Message = {}
        self._listeners = 0
        self._unread: Message | None = None
        self.client_has_left = False

    async def receive(self) -> Message:
        self._listeners += 1
        try:
            message, self._unread = self._unread or await self._receive(), None
        finally:
            self._listeners -= 1
        self.client_has_left |= message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message = _with_headers(message, self._request) if self._sets_headers else message
        is_last = self._is_last(message)
        if is_last and not self._listeners and not self.client_has_left:
            await self._look_for_client()
        has_left = self.client_has_left  # after the last byte, a server says "disconnect" of every client
        try:
            await self._send(message)
        except OSError:
            self.client_has_left = True
            raise
        if is_last:
            has_failed = self._start.get("status", 200) >= 500
            self._request.finish("cancelled" if has_left else "failed" if has_failed else "succeeded")

    def _is_last(self, message: Message) -> bool:
        if self._start.get("trailers"):
            return message["type"] == "http.response.trailers" and not message.get("more_trailers")
        bodies = "http.response.body", "http.response.zerocopysend", "http.response.pathsend"
        return message["type"] in bodies and not message.get("more_body")

    async def _look_for_client(self) -> None:
        """A server such as uvicorn takes a reply to a client that has left without a word, and says so only to an
        application that reads. So this reads, for one turn of the event loop."""
        asyncio = sys.modules.get("asyncio")
        if asyncio is None or asyncio._get_running_loop() is None:
            return
        reading = asyncio.ensure_future(self.receive())
        try:
            await asyncio.sleep(0)
        finally:
            if not reading.cancel() and not reading.cancelled() and reading.exception() is None:
                self._unread = reading.result()


def _with_headers(start: Message, request: Request) -> Message:
    durations = {f"{json.dumps(key)}:{seconds:.6f}": seconds for key, seconds in request.stage_durations.items()}
    stages = [stage["name"] for stage in request.stages() if "op" not in stage["flags"]]
    timings = dict(_timing(name, request.seconds(name)) for name in stages)
    headers = [header for header in start.get("headers", ()) if header[0].lower() != b"x-stage-durations"]
    headers.append((b"x-stage-durations", b"{%s}" % _join(durations)))
    if timings:
        headers.append((b"server-timing", _join(timings)))
    return {**start, "headers": headers}


def _timing(name: str, seconds: float) -> tuple[str, float]:
    """One entry of Server-Timing, whose name must be an HTTP token."""
    token = re.sub(r"[^A-Za-z0-9!#$%&'*+.^_`|~-]", "_", name)
    entry = f"{token};dur={seconds * 1000:.3f}"
    if token != name:
        quoted = urllib.parse.quote(name, safe=_PRINTABLE).replace("\\", "\\\\").replace('"', '\\"')
        entry += f';desc="{quoted}"'
    return entry, seconds


def _join(entries: dict[str, float]) -> bytes:
    """The entries with the most seconds that fit into a header, in their own order."""
    room = _MAX_HEADER_BYTES - 1
    fitting = {
        entry
        for entry in sorted(entries, key=entries.__getitem__, reverse=True)
        if (room := room - len(entry) - 1) >= 0
    }
    return ",".join(entry for entry in entries if entry in fitting).encode()
