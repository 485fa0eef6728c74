"""The relay's HTTP clients: one response, and the connection that several responses share."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from interlock.gate.calls.door import Door
from interlock.mcp import framing
from interlock.mcp.channel import MAX_BACKLOG_BYTES, Channel, Connect
from interlock.mcp.framing import (
    CANCELLED,
    HEADER_MISMATCH,
    LISTEN,
    PROGRESS,
    SUBSCRIPTION_KEY,
    Id,
    Json,
    Message,
    as_id,
    member,
)
from interlock.mcp.http_terms import EVENTS, JSON
from interlock.mcp.relay import Relay, Terms

_STATUSES: dict[Id | None, int] = {
    framing.METHOD_NOT_FOUND: 404,
    HEADER_MISMATCH: 400,
    framing.MISSING_CAPABILITY: 400,
    framing.UNSUPPORTED_VERSION: 400,
}
"""In the modern era, by the error's code."""
_PASSED_BACK = ("allow", "retry-after")
_MOST_UNSENT = 1000


class Response(Channel):
    """JSON if the reply is the first thing to send, and a stream of events otherwise."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.headers = headers
        self.extra: dict[str, str] = {}
        self.is_modern = self.is_watching = self.is_over = self.has_failed = False
        self.status: int | None = None
        self.renamed: tuple[Message, Message] | None = None
        """The client's request, and the same under an id that no other client is using."""
        self.ids: list[Id | None] = []
        """Of the requests that it is to answer."""
        self._kind = JSON
        self._body: bytes | None = None
        self._is_streaming = False
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._backlog = 0

    def begin(self, status: int, headers: Mapping[str, str], body: bytes | None = None) -> None:
        if self.status is None:
            self.status, self._body = status, body
            self.extra.update((name, headers[name]) for name in _PASSED_BACK if name in headers)
            kind = headers.get("content-type", "text/plain")
            if body is not None:
                self._kind = kind
            elif status == 200 and kind.lower().startswith(EVENTS):
                self._stream(b"")

    def mark(self, event: bytes) -> None:
        self._stream(event + (b"\n" if event.startswith(b":") else b"data: \n\n"))

    def send(self, message: Message) -> None:
        if self.renamed:
            message = _restore(message, *self.renamed)
        is_last = message.method is None and not self.is_watching
        if is_last:
            self.has_failed = "error" in message.body
        if self._is_streaming or not is_last:
            self._stream(b"%sdata: %s\n\n" % (message.event or b"event: message\n", message.raw))
            if is_last:
                self.end()
            return
        code = as_id(member(message.body, "error").get("code")) if self.is_modern else None
        usual = 400 if self.has_failed and message.id is None else _STATUSES.get(code, 200)
        self._whole(self.status or usual, message.raw if self._body is None else self._body)

    def end(self) -> None:
        if self._is_streaming:
            self._put(b"", is_last=True)
        else:
            self._whole(self.status or 202, self._body or b"")

    def refuse(self, status: int, code: int, text: str, id: Id | None = None) -> None:
        self._whole(status, framing.error(id, code, text).raw)

    async def write(self, send: Any) -> None:
        while True:
            part = await self._queue.get()
            await send(part)
            self._backlog -= len(part.get("body", b""))
            if part.get("more_body") is False:
                return

    def _whole(self, status: int, body: bytes) -> None:
        self._head(
            status, {"content-length": str(len(body))} | ({"content-type": self._kind} if body else {})
        )
        self._put(body, is_last=True)

    def _stream(self, data: bytes) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self._head(200, {"content-type": EVENTS, "cache-control": "no-cache", "x-accel-buffering": "no"})
        self._put(data, is_last=self._backlog > MAX_BACKLOG_BYTES)

    def _head(self, status: int, headers: dict[str, str]) -> None:
        if not self.is_over:
            self.status = status
            pairs = [(name.encode(), value.encode()) for name, value in (headers | self.extra).items()]
            self._queue.put_nowait({"type": "http.response.start", "status": status, "headers": pairs})

    def _put(self, data: bytes, *, is_last: bool) -> None:
        if not self.is_over:
            self.is_over = is_last
            self._backlog += len(data)
            self._queue.put_nowait({"type": "http.response.body", "body": data, "more_body": not is_last})


class Session(Channel):
    """A client of the older era, or all of one agent's requests that belong to no session."""

    def __init__(self, door: Door, terms: Terms, connect: Connect, *, is_shared: bool) -> None:
        self.agent = door.agent
        self.open: dict[Response, None] = {}
        self.last_used = time.monotonic()
        self._is_shared, self._has_cancelled = is_shared, False
        self._unsent: deque[Message] = deque(maxlen=_MOST_UNSENT)
        self.relay = Relay(door, terms, connect, self)

    def send(self, message: Message) -> None:
        """A server on stdio does not say which request a message is for."""
        calls = [call for call in self.relay.calls.values() if call.request.method != LISTEN]
        busy = [call.channel for call in calls if call.is_upstream and not _is_over(call.channel)]
        if self._is_shared:
            if len(busy) == 1 and message.method == "notifications/message":
                busy[0].send(message)  # among several, it could be another client's
            return
        watching = [each for each in self.open if each.is_watching and not each.is_over]
        is_news = (message.method or "").endswith(("/list_changed", "/updated"))
        ways = [*busy, *watching] if is_news else [*watching, *busy]
        if ways:
            ways[-1].send(message)
        else:
            self._unsent.append(message)

    def watch(self, response: Response) -> None:
        response.is_watching = True
        self.relay.upstream.watch(response)
        while self._unsent:
            response.send(self._unsent.popleft())

    def take(self, message: Message | list[Message], response: Response) -> None:
        if self._is_shared and isinstance(message, Message):
            if message.method == CANCELLED:
                response.end()  # its id could be another client's, and closing the stream is what cancels
                return
            # A server on stdio may yet answer a cancelled request, whose id another client has taken.
            if message.is_request and (self._has_cancelled or self.relay.would_collide(message)):
                response.renamed = message, (message := _rename(message))
        response.ids = [each.id for each in (message if isinstance(message, list) else [message])]
        self.relay.from_client(message, response)

    def leave(self, response: Response) -> None:
        """In the older era a request outlives its stream, since the client may resume it."""
        response.is_over = True
        del self.open[response]
        self.last_used = time.monotonic()
        if response.is_watching:
            self.relay.upstream.forget(response)
        for id in response.ids:
            if (call := self.relay.calls.get(id)) is None or call.channel is not response:
                continue
            if self._is_shared:
                self._has_cancelled = True
                self.relay.cancel(id, None, Channel())
            elif call.petition:
                call.petition.give_up()  # nobody would get the result, and a retry needs the approval


def _is_over(channel: Channel) -> bool:
    return isinstance(channel, Response) and channel.is_over


def _with_meta(message: Message, meta: Json) -> Json:
    return message.body | {"params": message.params | {"_meta": message.meta | meta}}


def _rename(request: Message) -> Message:
    unique = f"client-{os.urandom(8).hex()}"
    body = _with_meta(request, {"progressToken": unique}) if "progressToken" in request.meta else request.body
    return Message.of(body | {"id": unique})


def _restore(message: Message, original: Message, renamed: Message) -> Message:
    body = message.body
    if message.method is None:
        body = body | {"id": original.id}
        if SUBSCRIPTION_KEY in (meta := member(message.result, "_meta")):
            body["result"] = message.result | {"_meta": meta | {SUBSCRIPTION_KEY: original.id}}
    elif message.method == PROGRESS:
        body = body | {"params": message.params | {"progressToken": original.meta.get("progressToken")}}
    else:
        if message.meta.get(SUBSCRIPTION_KEY) == renamed.id:
            body = _with_meta(message, {SUBSCRIPTION_KEY: original.id})
        if message.method == CANCELLED and message.params.get("requestId") == renamed.id:
            body = body | {"params": body["params"] | {"requestId": original.id}}
    return Message.of(body, message.event)
