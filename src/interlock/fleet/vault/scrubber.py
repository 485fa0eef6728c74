"""Replaces values by placeholders, in whole texts and in streams."""

import base64
import os
import re
from collections.abc import Iterable, Sequence

from interlock.fleet.vault import finding, rows
from interlock.fleet.vault.finding import SECRET, Found
from interlock.fleet.vault.readings import Span, open_wide_line
from interlock.fleet.vault.values import MOST_WATCHED, Values, Watch
from interlock.formats.secret_forms import SHORTEST, forms_of, in_quotes

_LONGEST_LINE = 256 << 10
_LONGEST_LEARNT = 4 << 10
_CONTEXT_BYTES = 4 << 10
_WORD_BYTES = 64 << 10
_NUMBER_SO_FAR = re.compile(rb"(?:\+[1-9]|\(\d|(?<![\w.])(?:[A-Z]{2}\d\d|\d{4}))[A-Z\d ()-]{0,48}\Z")
_KEY_START = re.compile(rb"BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/=]{40}|^\W*$|(?:Proc-Type|DEK-Info|Version|Comment): ")


def spellings(value: bytes) -> set[bytes]:
    """A stored secret's forms, and what a shell, a host name or a one-word filter makes of the value."""
    more = {value.lower(), value.upper(), value[::-1], value.hex().upper().encode()}
    more |= {base64.b32encode(value)[: len(value) * 8 // 5], value.hex(" ").encode()}
    return forms_of(value) | forms_of(os.fsencode(in_quotes(os.fsdecode(value)))) | more


class Scrubber:
    def __init__(self, values: Values, stored: Iterable[bytes]) -> None:
        """`stored` are the node's own secrets."""
        self._values = values
        self.headings: Sequence[str] = ()
        """Of the tables that the command reads."""
        self._known: dict[bytes, str] = {}
        self._pattern_for: frozenset[bytes] = frozenset()
        self._spaced: list[bytes] = []
        self._learnable = MOST_WATCHED
        self._know((value for _, value in values.watched(Watch.LITERAL)), SECRET)
        for value in stored:
            self._know(forms_of(value), SECRET)
        for placeholder, value in values.watched(Watch.ENCODED):
            self.watch(placeholder, value)

    def watch(self, placeholder: str, value: bytes) -> None:
        self._know(spellings(value), placeholder.split("_")[2])

    def _know(self, forms: Iterable[bytes], kind: str) -> None:
        for form in forms:
            if form not in self._known:
                self._known[form] = kind
                self._spaced += [form] * bool(re.search(rb"\s", form))

    def spans(self, data: bytes, complete: int) -> list[Found]:
        """Only a value that ends before the place `complete` is certain to be whole."""
        return finding.in_each_reading(data, complete, self._spans)

    def _spans(self, data: bytes, complete: int) -> list[Span]:
        spans = finding.by_shape(data, self.headings)
        for begin, end, kind in spans:
            # A password is known by its name only once. A mere word would be found in ordinary text.
            if kind == SECRET and self._learnable and end <= complete:
                value = data[begin:end]
                is_word = re.fullmatch(rb"[A-Za-z]?[a-z]{,14}|[A-Z]{,15}|\d{,9}", value)
                if SHORTEST <= len(value) <= _LONGEST_LEARNT and not is_word and value not in self._known:
                    self._learnable -= 1
                    self._know([value], kind)
        if not self._known:
            return spans
        if len(self._pattern_for) != len(self._known):
            self._pattern_for = frozenset(self._known)
        found = finding.literals(self._pattern_for).finditer(data)
        return finding.merged([*spans, *((each.start(), each.end(), self._known[each[0]]) for each in found)])

    def replace(self, data: bytes, spans: Iterable[Found], start: int, stop: int) -> bytes:
        pieces: list[bytes] = []
        for begin, end, kind, reading in spans:
            if end > start and begin < stop:
                value = reading.plain(data[begin:end])
                watch = Watch.LITERAL if kind == SECRET and value in self._known else Watch.SHAPE
                name = self._values.name(value, kind, watch)
                spelt = reading.spelt(name.encode())
                # A last character that lacks its second byte keeps lacking it.
                pieces += data[start:begin], spelt[: len(spelt) - (end - begin) % reading.unit]
                start = end
        return b"".join([*pieces, data[start:stop]])

    def unfinished(self, data: bytes) -> int:
        """Where the start of a known value with spaces or lines in it runs to the end, or else the end."""
        first = len(data)
        for form in self._spaced:
            place = max(0, len(data) - len(form) + 1)
            while (place := data.find(form[:1], place, first)) >= 0:
                if form.startswith(data[place : place + 16]) and form.startswith(data[place:]):
                    first = place
                place += 1
        return first


class Stream:
    """Gives out at once all that no later byte can make part of a value."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._data = b""
        self._given = 0
        """How much of it is out already, and only tells what the rest is."""
        self.replaced = 0

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        data = self._data + chunk
        wide = len(data) if last else open_wide_line(data)
        line = len(data) if last else min(wide, data.rfind(b"\n") + 1)
        key = len(data) if last else _open_key(data, line)
        spans = self._scrubber.spans(data, min(line, key))
        stop = len(data) if last else max(self._given, self._settled(data, line, key, wide, spans))
        stop = max(stop, *(end for begin, end, *_ in spans if begin < stop), 0)
        scrubbed = self._scrubber.replace(data, spans, self._given, stop) if stop > self._given else b""
        self.replaced += sum(self._given < end <= stop for _, end, *_ in spans)
        # A value's name can be a line above it, or at the head of its column.
        above = data.rfind(b"\n", 0, max(0, data.rfind(b"\n", 0, stop))) + 1
        keep = min(key, max(above, stop - _CONTEXT_BYTES))
        lead = finding.lead_of(data[:keep])
        self._data, self._given = lead + data[keep:], len(lead) + stop - keep
        return scrubbed

    def _settled(self, data: bytes, line: int, key: int, wide: int, spans: list[Found]) -> int:
        start = max(line, len(data) - _WORD_BYTES)
        word = max(start, *(data.rfind(space, start) + 1 for space in (b" ", b"\t", b"\r", b"\0")))
        stop = word if re.search(rb"[^.#=*>]", data[word:]) else len(data)  # progress dots come through
        if number := _NUMBER_SO_FAR.search(data, max(line, word - 60), word):
            stop = number.start()
        if rows.may_begin_secret(self._scrubber.headings, data[line:stop]):
            stop = line
        stop = min(stop, wide, self._scrubber.unfinished(data))
        for begin, end, *_ in reversed(spans):
            # More of the line can still lengthen a value, or show that it is none.
            if end > min(stop, key, max(line, len(data) - _CONTEXT_BYTES)):
                stop = min(stop, begin)
        return stop if len(data) - stop < _LONGEST_LINE else len(data)


def _open_key(data: bytes, line: int) -> int:
    """The start of a private key whose lines may go on, or else the end."""
    start = data.rfind(b"BEGIN ", max(0, len(data) - _WORD_BYTES))
    if start < 0 or not (header := _KEY_START.match(data, start)) or b"-----" in data[header.end() :]:
        return len(data)
    lines = data[header.end() : line].split(b"\n")[1:-1]
    return start if all(map(_KEY_LINE.search, lines[:-1] or lines)) else len(data)  # the last may be short
