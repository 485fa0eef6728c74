"""Lists a server's tools for the relay itself, since a client may call from a list that it has kept."""

import asyncio
import os
from collections.abc import Callable

from interlock.mcp import framing
from interlock.mcp.channel import Upstream
from interlock.mcp.framing import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    VERSION_KEY,
    Json,
    Message,
    member,
)

MOST_PAGES = 1000
_SECONDS = 30.0
"""Without `initialize`, this includes the start of the server."""
_ERA_KEYS = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY)


class Listing:
    """An error for a list lets the call go on, so that the client hears the server's own complaint."""

    def __init__(self, upstream: Upstream) -> None:
        self.is_current = False
        self._upstream = upstream
        self._prefix = f"interlock-{os.urandom(8).hex()}-"
        self._sent = self._pages = 0
        self._params: Json = {}
        self._has_changed_meanwhile = False
        self._waiting: list[tuple[Callable[[], None], Callable[[str], None]]] = []
        self._timer: asyncio.TimerHandle | None = None

    def note(self, request: Message, reply: Message) -> None:
        """The client's own list does as well, if it is whole."""
        if (
            "tools" in reply.result
            and not request.params.get("cursor")
            and not reply.result.get("nextCursor")
        ):
            self.is_current = True

    def expire(self) -> None:
        self.is_current, self._has_changed_meanwhile = False, True

    def fetch(self, call: Message, then: Callable[[], None], refused: Callable[[str], None]) -> None:
        self._waiting.append((then, refused))
        if self._timer is None:
            self._has_changed_meanwhile = False
            meta = {key: call.meta[key] for key in _ERA_KEYS if key in call.meta}
            self._params, self._pages = {"_meta": meta} if meta else {}, 0
            self._timer = asyncio.get_running_loop().call_later(_SECONDS, self._time_out)
            self._request({})

    def owns(self, reply: Message) -> bool:
        return isinstance(reply.id, str) and reply.id.startswith(self._prefix)

    def take(self, page: Message) -> None:
        if self._timer is None or page.id != f"{self._prefix}{self._sent}":
            return
        if (cursor := page.result.get("nextCursor")) and self._pages < MOST_PAGES:
            self._request({"cursor": cursor})
        else:
            has_none = member(page.body, "error").get("code") == framing.METHOD_NOT_FOUND
            self.is_current = ("result" in page.body or has_none) and not self._has_changed_meanwhile
            self.stop()

    def stop(self, refusal: str | None = None) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        for then, refused in waiting:
            if refusal:
                refused(refusal)
            else:
                then()

    def _request(self, params: Json) -> None:
        self._sent += 1
        self._pages += 1
        self._upstream.send(
            framing.request(f"{self._prefix}{self._sent}", "tools/list", self._params | params)
        )

    def _time_out(self) -> None:
        self.stop(
            f"Interlock: this has not been done. The server has not listed its tools in {_SECONDS:.0f} s, "
            "so they cannot be compared with their pins. Try again."
        )
