"""Looks for granted values in a stage."""

import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from interlock.model.change import Change
from interlock.model.decision import Match
from interlock.model.effect import Effect

_CHUNK = 1 << 20
_REASON = (
    "A granted secret or a placeholder's value was written here, where any command could read it. "
    "Have the program keep no copy."
)


def find_leaks(tree: str, changes: Iterable[Change], values: Collection[bytes]) -> tuple[Match, ...]:
    effects = tuple(
        Effect("file.modify" if change.before else "file.create", change.path)
        for change in changes
        if change.after is not None and not change.only_touches and _holds(tree, change, values)
    )
    return (Match("secret-in-stage", "ask", _REASON, effects),) if effects else ()


def _holds(tree: str, change: Change, values: Collection[bytes]) -> bool:
    overlap, window = max(map(len, values)), b""
    try:
        for piece in _content(tree, change):
            window = window[-overlap:] + piece
            if any(value in window for value in values):
                return True
    except OSError:
        return True  # What cannot be read cannot be cleared.
    return False


def _content(tree: str, change: Change) -> Iterator[bytes]:
    yield os.fsencode(change.path)
    path, kind = tree + change.path, change.after and change.after.kind
    if kind == "link":
        yield os.fsencode(os.readlink(path))
    if kind != "file":
        return
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(_CHUNK), b"")
        if re.search(r"/objects/[0-9a-f]{2}/[0-9a-f]{38,}\Z", path):
            file.seek(0)
            inflater = zlib.decompressobj()
            with suppress(zlib.error):
                while not inflater.eof and (data := inflater.unconsumed_tail or file.read(_CHUNK)):
                    yield inflater.decompress(data, _CHUNK)
