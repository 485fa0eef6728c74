"""Secrets in the rows of a table that come without its heading, as from `tail` or `grep`."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, permutations

from interlock.fleet.vault.readings import readings
from interlock.formats import secret_files

_MOST_FILES = 1000
_MOST_HEADINGS = 8
_HEADING_BYTES = 4 << 10
_IN_PASSWORD = r"[A-Za-z0-9!#$%&*?^@+~_.-]"
_SIGN = "[!#$%&*?^@]"
_TELLING = (
    *permutations((_SIGN, "[A-Z]", "[0-9]")),
    *permutations(("[0-9][a-z]", "[A-Z]")),
    *permutations(("[0-9][A-Z]", "[a-z]")),
    ("[a-z][A-Z]", "[0-9]"),
)
_MIXED = "|".join(f"{_IN_PASSWORD}*".join(each) for each in _TELLING)
PASSWORD_HINT = (
    rf'[,;\t]"?{_IN_PASSWORD}*(?:{_MIXED}){_IN_PASSWORD}*"?(?:[,;\t\r]|(?m:$))'
    rf'|(?m:^)"?{_IN_PASSWORD}*(?:{_MIXED}){_IN_PASSWORD}*"?[,;\t]'
)
"""For RE2."""
_CELL = re.compile(rf'(?:^|(?<=[,;\t]))"?({_IN_PASSWORD}{{8,64}}+)"?(?=[,;\t]|\r?$)')
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_NAME = re.compile(r"[a-z]{2,8}_[A-Za-z0-9]+|.*\.[a-z0-9]{1,6}|.*\d\d-[A-Z][a-z]{2}-\d\d.*")
"""An id with its prefix, a file or a host, and a date."""


def passwords(line: str) -> Iterator[tuple[int, int]]:
    """The cells that look like one: capitals, small letters and digits, with a sign or in no order."""
    if re.search("[\0-\x08\x0e-\x1f]", line):
        return
    for found in _CELL.finditer(line):
        cell = found[1]
        if all(re.search(each, cell) for each in ("[A-Z]", "[a-z]", r"\d")) and not _NAME.fullmatch(cell):
            pieces = _PIECES.findall(cell)
            is_jumbled = len(pieces) >= 5 + len(re.findall("[_.-]", cell)) and len(cell) < 3 * len(pieces)
            if is_jumbled or re.search(_SIGN, cell):
                yield found.span(1)


def headings_of(paths: Iterable[str]) -> list[str]:
    """Of those among the files that are tables with a column of secrets."""
    found: dict[str, None] = {}
    for path in islice(paths, _MOST_FILES):
        with suppress(OSError, ValueError):
            # Merely opening a device can do something, and so can reading a file of the kernel's.
            if stat.S_ISREG((status := os.stat(path)).st_mode) and status.st_size:
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                    start = file.read(_HEADING_BYTES) or b""
                *_, reading = readings(start)
                line = os.fsdecode(reading.plain(start)).lstrip("\n\ufeff").partition("\n")[0]
                found[secret_files.open_heading(f"{line}\n")] = None
    return list(filter(None, found))[:_MOST_HEADINGS]


def may_begin_secret(headings: Sequence[str], line: bytes) -> bool:
    """Whether an unfinished line is one, if it turns out to be a row. Only a later separator shows that."""
    return any(any(secret_files.columns(heading + os.fsdecode(line))) for heading in headings)


def under(headings: Sequence[str], text: str) -> Iterator[tuple[int, int]]:
    """The secrets in each line that would fit under one of these headings."""
    for heading in headings:
        for line in re.finditer(r"(?m)^[^\n,;\t|]*+[,;\t|].*\n?", text):
            if line[0].lstrip("\ufeff").rstrip() != heading.rstrip():
                shift = line.start() - len(heading)
                yield from (
                    (begin + shift, end + shift) for begin, end in secret_files.columns(heading + line[0])
                )
