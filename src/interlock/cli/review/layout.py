"""Fits text to a terminal's rows. Whatever goes in, only visible characters come out."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from interlock.cli.terminal import visible
from interlock.gate.reading.explain import count


class Size(Struct, frozen=True):
    width: int
    height: int


class Row(Struct, frozen=True, gc=False):
    text: str = ""
    colour: str | None = None
    bold: bool = False


def _pieces(text: str, room: int) -> Iterator[str]:
    if text.isascii():
        yield from (text[start : start + room] for start in range(0, len(text) or 1, room))
        return
    start = used = 0
    for at, char in enumerate(text):
        # A combining mark counts too, since terminals disagree on them.
        cells = 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if used + cells > room and used:
            yield text[start:at]
            start, used = at, 0
        used += cells
    yield text[start:]


def clip(text: str, width: int, colour: str | None = None, *, bold: bool = False) -> Row:
    first, *rest = islice(_pieces(visible(text), max(width - 1, 1)), 2)
    return Row(first + "…" * bool(rest), colour, bold)


def fold(text: str, width: int, first: str = "", later: str = "", colour: str | None = None) -> list[Row]:
    """Every character, behind a margin that the text cannot imitate."""
    pieces = _pieces(visible(text), max(width - len(first), 1))
    return [Row((later if number else first) + piece, colour) for number, piece in enumerate(pieces)]


def wrap(text: str, width: int, label: str = "", colour: str | None = None) -> list[Row]:
    """Sentences, broken between words."""
    room = max(width - len(label), 1)
    lines = re.findall(rf"\S.{{0,{room - 1}}}(?= |$)|\S{{1,{room}}}", visible(squeeze(text)))
    pieces = (piece for line in lines for piece in _pieces(line, room))
    return [Row((" " * len(label) if at else label) + piece, colour) for at, piece in enumerate(pieces)]


def squeeze(text: str) -> str:
    """Padding is counted and not shown, so that it cannot push what follows out of sight."""

    def blanks(found: re.Match[str]) -> str:
        gap = found.group()
        if (lines := gap.count("\n")) > 2:
            indentation = gap.rpartition("\n")[2]
            gap = f"\n[{count(lines - 1, 'blank line')}]\n{indentation}"
        return re.sub(" {17,}", lambda run: f"[{count(len(run.group()), 'space')}]", gap)

    return re.sub(r"[ \n]{3,}", blanks, text)


def share(parts: Sequence[list[Row]], height: int, width: int) -> list[Row]:
    """All parts on one screen. A long one loses its middle, and cannot take the room of a short one."""
    if height < 4 * len(parts) and sum(map(len, parts)) > height:
        parts = [part for part in parts if part != [Row()]]
    room, left = {}, height
    by_length = sorted(range(len(parts)), key=lambda at: len(parts[at]))
    for done, at in enumerate(by_length):
        room[at] = min(len(parts[at]), left // (len(parts) - done))
        left -= room[at]
    rows: list[Row] = []
    for at, part in enumerate(parts):
        if len(part) > room[at]:
            kept = max(room[at] - 1, 0)
            gap = clip(f"… {len(part) - kept:,} lines not shown: press v", width, "red", bold=True)
            part = [*part[: kept - kept // 3], gap, *part[len(part) - kept // 3 :]]
        rows += part
    return rows
