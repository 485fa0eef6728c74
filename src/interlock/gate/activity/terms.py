"""The terms under which an action is filed, and for each term the set of actions that have it.

A set is a bitmap over serials, cut into rows. The key begins with a segment of serials, so filing new
actions touches only the newest pages, and a search pays with one probe a segment.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from interlock.gate.stages.judge import relative
from interlock.store import Snapshot, Transaction

TABLE = """CREATE TABLE activity_terms (segment BIGINT NOT NULL, term BYTEA NOT NULL, chunk BIGINT NOT NULL,
    bits BIGINT NOT NULL, PRIMARY KEY (segment, term, chunk))"""

LONGEST = 400
"""Characters of a term. PostgreSQL refuses keys that are much longer."""
SEARCHED = 10_000
"""Characters of a command. A tool's arguments can hold a whole file."""

_DEEPEST = 100
"""Names at the end of a path from which it can be found. Without a limit, its cost would be quadratic."""
_CHUNK = 63
"""The bits of a BIGINT, without its sign."""
_CHUNKS = 128
SEGMENT = _CHUNK * _CHUNKS
_ROWS_AT_ONCE = 500
# A run of letters and digits, or any other character alone. So is each one of a script without spaces.
_PIECES = re.compile(r"[^\W_\u0e00-\u0eff\u2e80-\ud7ff]+|\S")

Facet = Literal["agent", "task", "verdict", "rule", "path", "word"]
Span = tuple[bytes, bytes]
"""The first and the last of a range of terms."""


def term(facet: Facet, text: str) -> bytes:
    """Spelt as in the ledger's details, where a byte that is not UTF-8 has become an escape."""
    return f"{facet[0]}{text.casefold()[:LONGEST]}".encode(errors="backslashreplace")


def exactly(facet: Facet, text: str) -> Span:
    return term(facet, text), term(facet, text)


def starting(facet: Facet, text: str) -> Span:
    return term(facet, text), term(facet, text) + b"\xff"


def searched(command: str) -> str:
    """In a tool's arguments a line break is `\\n`, which would hide the start of the word after it."""
    text = command[:SEARCHED].casefold()
    spaced = text.replace("\\n", " ").replace("\\t", " ")
    return text if spaced == text else f"{text}\n{spaced}"


def pieces(text: str) -> set[str]:
    return set(_PIECES.findall(text))


def of_paths(paths: Iterable[str], workspace: str) -> Iterator[bytes]:
    """Each path whole, and from each of its names below the workspace on. Any may be a folder."""
    for path in paths:
        yield term("path", f"{path}/")
        names = relative(path, workspace).rsplit("/", _DEEPEST)
        for first in range(len(names)):
            yield term("path", "/".join(names[first:]) + "/")


def rows_of(filed: Mapping[int, Iterable[bytes]]) -> list[tuple[int, bytes, int, int]]:
    """From the terms of each serial."""
    chunks: dict[int, dict[bytes, int]] = {}
    for serial, terms in filed.items():
        sets, bit = chunks.setdefault(serial // _CHUNK, {}), 1 << serial % _CHUNK
        for each in terms:
            sets[each] = sets.get(each, 0) | bit
    return sorted(
        (chunk // _CHUNKS, each, chunk % _CHUNKS, bits)
        for chunk, sets in chunks.items()
        for each, bits in sets.items()
    )


def add(tx: Transaction, rows: list[tuple[int, bytes, int, int]]) -> None:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        tx.execute(
            f"INSERT INTO activity_terms VALUES {','.join(['(?,?,?,?)'] * len(some))} "
            "ON CONFLICT (segment, term, chunk) DO UPDATE SET bits = activity_terms.bits | excluded.bits",
            [value for row in some for value in row],
        )


def remove(tx: Transaction, serial: int, span: Span) -> None:
    """A term that no other action of the chunk has goes with its row."""
    where = "segment = ? AND term >= ? AND term <= ? AND chunk = ?"
    values, bit = (serial // SEGMENT, *span, serial % SEGMENT // _CHUNK), 1 << serial % _CHUNK
    tx.execute(f"DELETE FROM activity_terms WHERE {where} AND bits = ?", (*values, bit))
    tx.execute(f"UPDATE activity_terms SET bits = bits & ? WHERE {where}", (~bit, *values))


def serials(reader: Snapshot, spans: Iterable[Span], segment: int) -> Iterator[int]:
    """Those of one segment that have a term in every span, newest first."""
    query = "SELECT chunk, bits FROM activity_terms WHERE segment = ? AND term >= ? AND term <= ?"
    common = (1 << SEGMENT) - 1
    for span in spans:
        chunks = [0] * _CHUNKS
        for chunk, bits in reader.query(query, (segment, *span)):
            chunks[chunk] |= bits
        common &= sum(bits << chunk * _CHUNK for chunk, bits in enumerate(chunks) if bits)
        if not common:
            return
    while common:
        place = common.bit_length() - 1
        common ^= 1 << place
        yield segment * SEGMENT + place
