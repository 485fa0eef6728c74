"""The ledger as a stream of server-sent events."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from interlock.gate.actions import now_ms
from interlock.gate.reading import listing
from interlock.ledger import Record
from interlock.server import wire
from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.server.route import EVERYONE, Routes

routes = Routes()
Position = Annotated[int, Meta(ge=-1, description="The index of the last record seen; -1 before the first.")]
_MEDIA = "text/event-stream"
_QUIET_SECONDS = 15
"""Proxies close a connection that is silent for much longer."""


class Start(Struct, forbid_unknown_fields=True):
    after: Position | None = None
    follow: bool = True
    heartbeat: Annotated[int, Meta(ge=1, le=_QUIET_SECONDS, description="Seconds of quiet.")] | None = None


class _Stream(Response):
    """Starlette's own would compete with the call for the news that the caller has left."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [
            (b"content-type", _MEDIA.encode()),
            (b"x-accel-buffering", b"no"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async for chunk in self._chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


@routes("GET", "/v1/events", EVERYONE, media=_MEDIA, headers={"Last-Event-ID": Position})
async def events(call: Call, query: Start) -> Response:
    """Stream the ledger's records in order: those after `Last-Event-ID` or `after`, or else new ones."""
    after, size = query.after, listing.ledger_size(call.home)
    if header := call.headers.get(b"last-event-id"):
        after = wire.decode_text(header.decode("latin-1"), Position, "the Last-Event-ID")
    if after is not None and after >= size:
        raise RequestError(
            409,
            f"the ledger has no record {after}",
            hint="That id is from another ledger, or this one was restored from an older copy.",
        )
    start = size if after is None else after + 1
    return _Stream(_chunks(call, start, None if query.follow else size, query.heartbeat))


def _event(index: int, kind: str, data: object) -> bytes:
    return b"id: %d\nevent: %b\ndata: %b\n\n" % (index, kind.encode(), wire.encode(data))


def _describe(record: Record) -> bytes:
    data = {name: getattr(record, name) for name in ("index", "time", "kind", "action", "fields")}
    return _event(record.index, record.kind, data)


def _sign_of_life(heartbeat: int | None) -> bytes:
    """A script never sees a comment. A heartbeat has no id, since it is not a record."""
    return b'event: heartbeat\ndata: {"time":%d}\n\n' % now_ms() if heartbeat else b":\n\n"


async def _chunks(call: Call, start: int, end: int | None, heartbeat: int | None) -> AsyncIterator[bytes]:
    # So that a caller who loses the connection before the first record still has an id to resume from.
    yield _event(start - 1, "ready", {"after": start - 1})
    quiet = heartbeat or _QUIET_SECONDS
    quiet_until = time.monotonic() + quiet
    while end is None or start < end:
        await call.until_ledger_exceeds(start, quiet_until)
        found, start = await call.on_thread(listing.records, call.home, start, call.confined_to)
        if not call.goes_on():
            return
        if found or time.monotonic() >= quiet_until:
            yield b"".join(map(_describe, found)) or _sign_of_life(heartbeat)
            quiet_until = time.monotonic() + quiet
