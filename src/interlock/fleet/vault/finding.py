"""Finds the values in a block of output. RE2 picks the few lines that the detectors have to read."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import re2

from interlock.fleet.vault import rows
from interlock.fleet.vault.readings import Reading, Span, is_plain, readings
from interlock.fleet.vault.values import PLACEHOLDER
from interlock.formats import personal, secret_files, secrets
from interlock.formats.secret_marks import mark_for

Found = tuple[int, int, str, Reading]
_Finder = Callable[[str], Iterable[Span]]

SECRET = "SECRET"
_AS_IT_IS = Reading()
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
def _sieve() -> tuple[Any, list[Callable[[bytes], Iterator[Span]]]]:
    """A set of hints, and the finder for each."""
    of_secrets = (*secrets.line_finders(), *secret_files.line_finders(), (rows.PASSWORD_HINT, rows.passwords))
    finders = [(hint, _of_kind(SECRET, find)) for hint, find in of_secrets]
    finders += (personal.ADDRESS_HINT, _addresses), (personal.NUMBER_HINT, _numbers)
    hints = re2.Set.SearchSet(_options())
    for hint in (*(hint for hint, _ in finders), *(hint for hint, _ in _across_lines()), "^"):
        hints.Add(hint.encode())
    hints.Compile()
    by_line = (partial(_in_lines, f"(?:{hint})[^\\n]*", find) for hint, find in finders)
    return hints, [*by_line, *(partial(_in_all, find) for _, find in _across_lines())]


def _across_lines() -> list[tuple[str, _Finder]]:
    return [
        (secret_files.PAIR_HINT, _of_kind(SECRET, secret_files.pairs)),
        (secret_files.TABLE_HINT, _of_kind(SECRET, secret_files.columns)),
        ("PRIVATE KEY", _keys),
    ]


def _in_lines(hint: str, find: _Finder, data: bytes) -> Iterator[Span]:
    for found in _hint(hint).finditer(data):
        begin, end = found.span()
        yield from _in_bytes(data, data.rfind(b"\n", 0, begin) + 1, end, find)


def _in_all(find: _Finder, data: bytes) -> Iterator[Span]:
    return _in_bytes(data, 0, len(data), find)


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


def by_shape(data: bytes, headings: Sequence[str] = ()) -> list[Span]:
    """In order. `headings` are those of tables whose rows the data may have."""
    hints, finders = _sieve()
    hit = hints.Match(data) or ()
    # A search that runs out of memory finds nothing, not even the last hint.
    wanted = [finders[number] for number in hit if number < len(finders)] if len(finders) in hit else finders
    if headings:
        wanted = [*wanted, partial(_in_all, _of_kind(SECRET, partial(rows.under, headings)))]
    spans = (span for find in wanted for span in find(data))
    return merged(span for span in spans if not _WORD.fullmatch(data, span[0], span[1]))


def in_each_reading(data: bytes, complete: int, find: Callable[[bytes, int], list[Span]]) -> list[Found]:
    """In order. Of two that overlap, the second has what the first leaves."""
    if is_plain(data):
        return [(*span, _AS_IT_IS) for span in find(data, complete)]
    every = [(*span, each) for each in readings(data) for span in each.find(data, complete, find)]
    found: list[Found] = []
    for begin, end, kind, reading in sorted(every, key=lambda each: (each[0], -each[1])):
        if (begin := max(begin, found[-1][1] if found else 0)) < end:
            found.append((begin, end, kind, reading))
    return found


def lead_of(lines: bytes) -> bytes:
    """What later output needs of these lines: the heading of an open table with secrets, and a byte order."""
    lead = b""
    for reading in readings(lines):
        plain, heading = reading.plain(lines[reading.start :]), b""
        if _hint(secret_files.TABLE_HINT).search(plain):
            heading = os.fsencode(secret_files.open_heading(os.fsdecode(plain)))
        if heading or reading.is_big_endian:
            lead = reading.lead(heading, len(lines))
    return lead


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
    found = in_each_reading(data, len(data), lambda plain, _: by_shape(plain))
    for begin, end, *_ in (each for each in found if each[2] == SECRET):
        marks = (mark_for(line.removesuffix("\r")) for line in os.fsdecode(data[begin:end]).split("\n"))
        pieces += data[done:begin], "\n".join(marks).encode()
        done = end
    return os.fsdecode(b"".join([*pieces, data[done:]]))
