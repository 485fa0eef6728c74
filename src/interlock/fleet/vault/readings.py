"""The ways in which output can be read: as it is, and as UTF-16. Each is searched as plain UTF-8."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

Span = tuple[int, int, str]
"""With the kind of its value."""

_CODES = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")
_WIDE = re.compile(rb"\0(?:[\t\n\r -~]\0){2}(?<=[\t\n\r -~]\0....)|\0\n\0(?<=\r\0\n\0)", re.DOTALL)
"""Three ASCII characters or a line's end, from the first zero on, since a search for one byte is quick."""
_NARROW_END = re.compile(rb"[ -~]{4}\r?\n\Z")
_LITTLE, _BIG = "utf-16-le", "utf-16-be"
_MARKS = {_LITTLE: codecs.BOM_UTF16_LE, _BIG: codecs.BOM_UTF16_BE}
_LONGEST_WIDE_LINE = 64 << 10


class Reading(NamedTuple):
    codec: str = ""
    """Empty for the bytes as they are."""
    start: int = 0
    """1 if the characters begin at odd places, as after `tail`, which splits a line's end."""

    def _text(self, data: bytes) -> bytes:
        if not self.codec:
            return data
        text = (data + b"\0" * (len(data) % 2)).decode(self.codec, "surrogatepass")
        # Other output can stand right before a file's first line.
        return text.replace("\ufeff", "\n").encode(errors="surrogatepass")

    def plain(self, data: bytes) -> bytes:
        """Of whole characters. It has none of a terminal's codes."""
        return _CODES.sub(b"", self._text(data))

    def spelt(self, plain: bytes) -> bytes:
        return (
            plain.decode(errors="surrogatepass").encode(self.codec, "surrogatepass") if self.codec else plain
        )

    def lead(self, heading: bytes, dropped: int) -> bytes:
        """What to put in place of the first bytes of some output, so that the rest is still read this way."""
        if not self.codec:
            return heading
        lead = _MARKS[self.codec] + self.spelt(heading or b"\n")
        return lead[: len(lead) - (dropped - self.start) % 2]

    def find(self, data: bytes, complete: int, find: Callable[[bytes, int], list[Span]]) -> list[Span]:
        """`find` gets the plain text, and the place in it that `complete` is in `data`. It keeps order."""
        text = self._text(data[self.start :])
        plain = _CODES.sub(b"", text)
        spans = find(
            plain, len(plain) - len(self.plain(data[complete + (complete - self.start) % self.unit :]))
        )
        if spans and len(plain) < len(text):
            spans = _with_codes(spans, text)
        if not self.codec:
            return spans
        place, offset, moved = 0, self.start, []
        for begin, end, kind in spans:
            first = offset + len(self.spelt(text[place:begin]))
            place, offset = end, first + len(self.spelt(text[begin:end]))
            moved.append((first, min(offset, len(data)), kind))
        return moved

    @property
    def is_big_endian(self) -> bool:
        return self.codec == _BIG

    @property
    def unit(self) -> int:
        return 2 if self.codec else 1


def _with_codes(spans: list[Span], text: bytes) -> list[Span]:
    """`grep --color` puts its codes in the middle of a value, and `jq` right before it."""
    starts, shifts = [0], [0]
    for code in _CODES.finditer(text):
        starts.append(code.start() - shifts[-1])
        shifts.append(shifts[-1] + len(code[0]))
    return [
        (
            begin + shifts[bisect_right(starts, begin) - 1],
            end + shifts[bisect_right(starts, end - 1) - 1],
            kind,
        )
        for begin, end, kind in spans
    ]


def is_plain(data: bytes) -> bool:
    """Whether there is only one way to read it, and that leaves it as it is."""
    return b"\0" not in data and b"\x1b" not in data and data[:2] not in _MARKS.values()


def readings(data: bytes) -> Iterator[Reading]:
    """One stream can hold several files, so none of these rules out another."""
    yield Reading()
    wide = {Reading(codec) for codec, mark in _MARKS.items() if data.startswith(mark)}
    for parity in {found.start() % 2 for found in _WIDE.finditer(data)}:
        big = data.find(_MARKS[_BIG])
        wide.add(Reading(_BIG, parity) if big >= 0 and big % 2 == parity else Reading(_LITTLE, 1 - parity))
    yield from sorted(wide)


def open_wide_line(data: bytes) -> int:
    """Where a line of UTF-16 begins that has not ended, or else the end. A byte of it can be any other's."""
    first, earliest = len(data), max(0, len(data) - _LONGEST_WIDE_LINE)
    if _NARROW_END.search(data, max(0, len(data) - 6)):
        return first
    for codec, start in readings(data):
        if codec:
            end, place = "\n".encode(codec), len(data)
            while (place := data.rfind(end, earliest, place)) >= 0 and place % 2 != start:
                place += 1
            first = min(first, place + 2 if place >= 0 else first if earliest else 0)
    return first
