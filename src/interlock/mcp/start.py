"""Starts the relay, and serves a client on stdio."""

import asyncio
import os
import signal
from collections.abc import Sequence

import uvloop
from msgspec import Struct

from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.mcp import framing
from interlock.mcp.channel import Channel, Connect, warn
from interlock.mcp.framing import Message, ProtocolError
from interlock.mcp.pipes import Reader, Writer
from interlock.mcp.relay import Relay, Terms
from interlock.mcp.upstream import connector, fill_headers

_DRAIN_SECONDS = 5.0


class Options(Struct, frozen=True):
    name: str
    server: str | Sequence[str]
    """A URL, or a command's words."""
    headers: Sequence[str]
    agent: str | None
    task: str | None
    wait: float | None
    listen: int | None


def relay(place: Place, options: Options) -> int:
    """Until the client leaves, the server exits or a signal comes. Returns the exit status."""
    connect = connector(options.server, fill_headers(place, options.headers))
    terms = Terms(options.name, options.task, options.wait)
    if options.listen is not None:
        from interlock.mcp.http_server import listen

        return listen(place, options.agent, terms, connect, options.listen, isinstance(options.server, str))
    # Both become non-blocking, and a terminal shares that with the shell.
    was_blocking = [os.get_blocking(stream) for stream in (0, 1)]
    try:
        return uvloop.run(_serve(Door(place, options.agent or "mcp"), terms, connect))
    finally:
        for stream, blocking in enumerate(was_blocking):
            os.set_blocking(stream, blocking)


class _Stdout(Channel):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def send(self, message: Message) -> None:
        self._writer.write(message.raw)


async def _serve(door: Door, terms: Terms, connect: Connect) -> int:
    over, hurry = asyncio.Event(), asyncio.Event()

    def leave() -> None:
        hurry.set()
        over.set()

    def take(line: bytes | ProtocolError) -> None:
        parsed = framing.parse(line)
        if not isinstance(parsed, ProtocolError):
            core.from_client(parsed, stdout)
        elif parsed.is_reply and parsed.id is not None:
            core.upstream.send(parsed.reply)
        else:
            stdout.send(parsed.reply)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, leave)
    writer = Writer(1, leave)
    stdout = _Stdout(writer)
    core = Relay(door, terms, connect, stdout)
    reader = Reader(0, take, over.set)
    endings = [asyncio.create_task(event.wait()) for event in (over, core.gone)]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    reader.stop()
    server_left_first = not over.is_set()
    status = await core.close(hurry)
    if server_left_first:
        warn(f"the server {terms.server} has exited with status {status}")
    await writer.drain(0 if hurry.is_set() else _DRAIN_SECONDS)
    return status
