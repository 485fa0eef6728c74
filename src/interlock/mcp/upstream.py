"""Reaches a server, by its command or its URL."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from functools import partial

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.mcp import framing
from interlock.mcp.catalogue import is_definition
from interlock.mcp.channel import Channel, Connect
from interlock.mcp.child import Child
from interlock.mcp.framing import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    INITIALIZED,
    LEGACY,
    MODERN,
    VERSION_KEY,
    Json,
    Message,
    member,
)
from interlock.mcp.listing import MOST_PAGES
from interlock.model.errors import InterlockError

_LIST_SECONDS = 90
"""A launcher such as npx may have to download the server first."""
_CLIENT = {"name": "interlock", "version": "1"}
_MODERN_META = {VERSION_KEY: MODERN, CAPABILITIES_KEY: {}, CLIENT_KEY: _CLIENT}


def connector(server: str | Sequence[str], headers: Mapping[str, str] | None = None) -> Connect:
    if not isinstance(server, str):
        return partial(Child, server)
    from interlock.mcp.http_client import Endpoint, HttpServer

    return partial(HttpServer, Endpoint(server, headers or {}))


def fill_headers(place: Place, given: Sequence[str]) -> dict[str, str]:
    """From `NAME: VALUE`, so that a credential need not stand in a command line or a host's settings."""

    def value_of(reference: re.Match[str]) -> str:
        is_secret, name = reference.groups()
        if not is_secret and (value := place.environment.get(name)):
            return value
        if is_secret and (stored := Home.of(place).secrets().get(name)):
            return stored.decode(errors="replace")
        step = f"Run `interlock secret set {name}`." if is_secret else "Set it where the relay is started."
        raise InterlockError(f"a header needs {reference[0]}, which has no value", hint=step)

    headers = {}
    for header in given:
        name, colon, template = (part.strip() for part in header.partition(":"))
        if not colon or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise InterlockError("a --header has no name", hint="Write 'Authorization: Bearer ${TOKEN}'.")
        value = re.sub(r"\$\{(secret:)?([^}]*)\}", value_of, template).strip()
        if not (value.isascii() and value.isprintable()):
            raise InterlockError(
                f"the header {name} holds a line end or is not ASCII", hint="Correct its value."
            )
        headers[name.lower()] = value
    return headers


def list_tools(server: str | Sequence[str], headers: Mapping[str, str] | None = None) -> list[Json]:
    """The definitions that a server of either era gives now. Nothing is pinned or called."""
    return asyncio.run(_Lister().run(connector(server, headers)))


class _Lister:
    def __init__(self) -> None:
        self._replies: asyncio.Queue[Message] = asyncio.Queue()

    def from_server(self, message: Message, channel: Channel | None = None) -> None:
        if message.method is None:
            self._replies.put_nowait(message)
        elif message.method == "ping" and message.is_request:
            self._upstream.send(framing.result(message, {}))
        elif message.is_request:
            self._upstream.send(framing.error(message.id, framing.METHOD_NOT_FOUND, "Only listing tools."))

    def server_gone(self, why: str) -> None:
        self._replies.put_nowait(framing.error(None, framing.INTERNAL_ERROR, why))

    async def run(self, connect: Connect) -> list[Json]:
        self._upstream = connect(self)
        try:
            return await asyncio.wait_for(self._pages(), _LIST_SECONDS)
        except TimeoutError:
            raise _not_listed(f"no answer within {_LIST_SECONDS} s") from None
        finally:
            await self._upstream.close(1)

    async def _pages(self) -> list[Json]:
        hello = {"protocolVersion": LEGACY[-1], "capabilities": {}, "clientInfo": _CLIENT}
        params: Json = {"_meta": _MODERN_META}
        self._upstream.send(framing.request("hello", "initialize", hello))
        if "result" in (reply := await self._replies.get()).body:
            self._upstream.send(framing.notification(INITIALIZED))
            params = {}
        tools: list[Json] = []
        for page in range(MOST_PAGES):
            if reply.id is not None:
                self._upstream.send(framing.request(page, "tools/list", params))
                reply = await self._replies.get()
            if not isinstance(listed := reply.result.get("tools"), list):
                raise _not_listed(str(member(reply.body, "error").get("message", "its reply holds no list")))
            tools += filter(is_definition, listed)
            if not (cursor := reply.result.get("nextCursor")):
                break
            params = params | {"cursor": cursor}
        return tools


def _not_listed(why: str) -> InterlockError:
    return InterlockError(
        f"the server has not listed its tools: {why}", hint="Check that it works without Interlock."
    )
