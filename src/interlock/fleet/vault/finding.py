"""Finds the values in a block of output. RE2 picks the few lines that the detectors have to read."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

import re2

from interlock.fleet.vault.values import PLACEHOLDER
from interlock.formats import personal, secret_files, secrets
from interlock.formats.secret_marks import mark_for

Span = tuple[int, int, str]
"""With the kind of its value."""
_Finder = Callable[[str], Iterable[Span]]

SECRET = "SECRET"
_CODES = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")
_CODES_AND_ZEROS = re.compile(_CODES.pattern + rb"|\0(?:(?<=(?:[^\0]\0){3})|(?=(?:[^\0]\0){2}[^\0]))")
UTF16 = re.compile(rb"\0(?:[ -~]\0){3}")
_SHORTEST_IN_BINARY = 12
_SHORTEST_KEY = 40
_WORD = re.compile(PLACEHOLDER.pattern.encode())


def _options() -> Any:
    options = re2.Options()
    options.encoding, options.longest_match, options.max_mem = re2.Options.Encoding.LATIN1, True, 256 << 20
    return options


def _of_kind(kind: str, find: Callable[[str], Iterable[tuple[int, int]]]) -> _Finder:
    return lambda text: ((begin, end, kind) for begin, end in find(text))


def _addresses(line: str) -> Iterator[Span]:
    for begin, end in personal.addresses(line):
        # Compressed data spells a short address by chance, and would be spoilt.
        if end - begin >= _SHORTEST_IN_BINARY or not re.search("[\0-\x08\x0e-\x1a]", line):
            yield begin, end, "EMAIL"


def _numbers(line: str) -> Iterator[Span]:
    return ((begin, end, kind.upper()) for begin, end, kind in personal.numbers(line))


@cache
def _sieve() -> tuple[Any, list[tuple[Any, _Finder]]]:
    of_secrets = (*secrets.line_finders(), *secret_files.line_finders())
    finders = [(hint, _of_kind(SECRET, find)) for hint, find in of_secrets]
    finders += (personal.ADDRESS_HINT, _addresses), (personal.NUMBER_HINT, _numbers)
    hints = re2.Set.SearchSet(_options())
    for hint in (*(hint for hint, _ in finders), "^"):
        hints.Add(hint.encode())
    hints.Compile()
    return hints, [(re2.compile(f"(?:{hint})[^\\n]*".encode(), _options()), find) for hint, find in finders]


@cache
def _hint(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _in_bytes(data: bytes, start: int, end: int, find: _Finder) -> Iterator[Span]:
    text = data[start:end].decode(errors="surrogateescape")
    place, offset = 0, start
    for begin, stop, kind in find(text):
        if len(text) == end - start:
            yield start + begin, start + stop, kind
            continue
        if begin < place:
            place, offset = 0, start
        place, offset = begin, offset + len(os.fsencode(text[place:begin]))
        yield offset, offset + len(os.fsencode(text[begin:stop])), kind


def _keys(text: str) -> Iterator[Span]:
    """A key's short last line belongs to the lines before it."""
    spans: list[Span] = []
    for begin, end in secrets.private_keys(text):
        if spans and not text[spans[-1][1] : begin].replace("\\n", "").strip():
            begin = spans.pop()[0]
        if spans or end - begin >= _SHORTEST_KEY:
            spans.append((begin, end, SECRET))
    yield from spans
    yield from _of_kind(SECRET, secrets.ends_of_keys)(text)


def by_shape(data: bytes) -> list[Span]:
    hints, finders = _sieve()
    hit = hints.Match(data) or ()
    spans: list[Span] = []
    for number, (lines, find) in enumerate(finders):
        # A search that runs out of memory finds nothing, not even the last hint.
        if number in hit or len(finders) not in hit:
            for found in lines.finditer(data):
                begin, end = found.span()
                start = data.rfind(b"\n", 0, begin) + 1
                spans += _in_bytes(data, start, end, find)
    for hint, across in (
        (secret_files.PAIR_HINT, secret_files.pairs),
        (secret_files.TABLE_HINT, secret_files.columns),
    ):
        if _hint(hint).search(data):
            spans += _in_bytes(data, 0, len(data), _of_kind(SECRET, across))
    if b"PRIVATE KEY" in data:
        spans += _in_bytes(data, 0, len(data), _keys)
    return [span for span in spans if not _WORD.fullmatch(data, span[0], span[1])]


def open_heading(lines: bytes) -> bytes:
    """What later rows need, if these lines end within a table that has secrets."""
    if not _hint(secret_files.TABLE_HINT).search(lines := plain(lines)):
        return b""
    return os.fsencode(secret_files.open_heading(os.fsdecode(lines)))


@lru_cache(maxsize=8)
def literals(values: frozenset[bytes]) -> Any:
    escaped = ("".join(f"\\x{byte:02x}" for byte in value) for value in sorted(values))
    return re2.compile("|".join(escaped).encode(), _options())


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order. Those that overlap become one."""
    result: list[Span] = []
    for begin, end, kind in sorted(spans, key=lambda span: (span[0], -span[1], span[2] == SECRET)):
        if not result or begin >= result[-1][1]:
            result.append((begin, end, kind))
        elif end > result[-1][1]:
            result[-1] = (result[-1][0], end, SECRET)
    return result


def without_secrets(text: str) -> str:
    """Line for line, for a file's diff. It needs the whole file, since a hunk may lack a value's name."""
    data, done = os.fsencode(text), 0
    pieces: list[bytes] = []
    for begin, end, _ in merged(span for span in through_padding(data, by_shape) if span[2] == SECRET):
        marks = (mark_for(line.removesuffix("\r")) for line in os.fsdecode(data[begin:end]).split("\n"))
        pieces += data[done:begin], "\n".join(marks).encode()
        done = end
    return os.fsdecode(b"".join([*pieces, data[done:]]))


def _padding(data: bytes) -> re.Pattern[bytes]:
    return _CODES_AND_ZEROS if UTF16.search(data) else _CODES


def plain(data: bytes) -> bytes:
    """Without a terminal's codes, and without the zeros of UTF-16."""
    return _padding(data).sub(b"", data)


def through_padding(data: bytes, find: Callable[[bytes], list[Span]]) -> list[Span]:
    """`grep --color` puts its codes in the middle of a value, and `jq` right before it."""
    spans = find(bare := plain(data))
    if len(bare) == len(data):
        return spans
    starts, shifts = [0], [0]
    for code in _padding(data).finditer(data) if spans else ():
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
