"""Bounds what peers can hold before they have proved who they are."""

import asyncio
import ipaddress
from typing import Any

MOST = 1024


def origin(host: str) -> str:
    """One party often has a whole /64 of IPv6."""
    return str(ipaddress.ip_network((host.partition("%")[0], 64), strict=False)) if ":" in host else host


class Strangers:
    """When it is full, the origin with the most connections pays, so that a flood shuts out only itself."""

    def __init__(self, most: int = MOST) -> None:
        self._most, self._count = most, 0
        self._by_origin: dict[str, dict[asyncio.Future[Any], None]] = {}

    def __len__(self) -> int:
        return self._count

    def make_room(self, origin: str) -> bool:
        if self._count < self._most:
            return True
        busiest = max(self._by_origin, key=lambda each: len(self._by_origin[each]))
        if len(self._by_origin.get(origin, ())) >= len(self._by_origin[busiest]):
            return False
        oldest = next(iter(self._by_origin[busiest]))
        self._remove(busiest, oldest)
        oldest.cancel()
        return True

    def add(self, origin: str, greeting: asyncio.Future[Any]) -> None:
        self._by_origin.setdefault(origin, {})[greeting] = None
        self._count += 1
        greeting.add_done_callback(lambda _: self._remove(origin, greeting))

    def _remove(self, origin: str, greeting: asyncio.Future[Any]) -> None:
        if greeting in (same := self._by_origin.get(origin, {})):
            del same[greeting]
            self._count -= 1
            if not same:
                del self._by_origin[origin]
