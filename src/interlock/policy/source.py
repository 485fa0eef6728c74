"""A policy file's bytes, and errors that point at the right line of it."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, Final, TypeVar

import msgspec
from msgspec import Struct

from interlock.model.errors import PolicyError

S = TypeVar("S", bound=Struct)

MAX_BYTES: Final = 8 * 1024 * 1024

_TOKEN: Final = r'''(?s)"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[][{}\n]'''


class Source(Struct, frozen=True):
    name: str
    """How messages refer to the file."""
    data: bytes


class Spot(Struct, frozen=True):
    """A key of a policy file. Its line is worked out only when there is an error to report."""

    source: Source
    keys: tuple[str | int, ...] = ()

    def at(self, *keys: str | int) -> "Spot":
        return Spot(self.source, self.keys + keys)

    def error(self, message: str, hint: str, *, near: str = "") -> PolicyError:
        """`near` is text to look for, where the key's value spans several lines."""
        if not self.source.data:
            return PolicyError(f"{self.source.name}: {message}", hint=hint)
        line = _line_of(_text(self.source), self.keys, near)
        return PolicyError(f"{self.source.name}, line {line}: {message}", hint=hint)

    def unknown(self, what: str, word: str, known: Collection[str]) -> PolicyError:
        import difflib

        nearest = difflib.get_close_matches(word.lower()[:100], known, n=1, cutoff=0.5)
        guess = f"; did you mean {nearest[0]!r}?" if nearest else ""
        return self.error(f"unknown {what} {word!r}{guess}", f"Use one of: {_some(known)}.", near=word)

    def convert(self, table: object, shape: type[S]) -> S:
        """Check a table's keys and the types of its values."""
        if not isinstance(table, dict):
            raise self.error("expected a table", "Write keys and values here.")
        fields = shape.__struct_fields__
        for key in table:
            if key not in fields:
                raise self.at(key).unknown("key", key, fields)
        try:
            return msgspec.convert(table, shape)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).replace("`object`", "`table`").partition(" - at `$.")
            if not path:
                raise self.error(
                    problem.replace("Object missing required field", "missing key"), "Add it."
                ) from None
            key = re.split(r"\W", path)[0]
            hint = "Correct the value. Text goes in quotes, and a list in square brackets."
            raise self.at(key).error(f"wrong value for {key!r}: {problem}", hint) from None


def read_toml(source: Source) -> dict[str, Any]:
    if len(source.data) > MAX_BYTES:
        raise PolicyError(
            f"{source.name} is larger than {MAX_BYTES >> 20} MiB", hint="Merge rules by using lists."
        )
    try:
        return tomllib.loads(_text(source))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PolicyError(
            f"{source.name}, line {line}: the text is not UTF-8", hint="Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        problem = "values are nested too deeply" if isinstance(error, RecursionError) else str(error)
        given = re.search(r"\(at line (\d+)", problem)
        line = int(given[1]) if given else source.data.rstrip().count(b"\n") + 1
        # The parser's words make no sense for a line that looks right.
        if unseen := [c for c in _text(source).replace("\r\n", "\n").split("\n")[line - 1] if _is_unseen(c)]:
            problem += f"; the line holds the invisible character U+{ord(unseen[0]):04X}"
        raise PolicyError(
            f"{source.name}, line {line}: not valid TOML: {problem}",
            hint="Correct the syntax. Text goes in straight quotes, and each rule starts with [[rule]].",
        ) from None


@lru_cache(maxsize=6)
def policy_document(source: Source) -> Mapping[str, Any]:
    """Every workspace's policy shares these tables, so nothing may change them."""
    return read_toml(source)


def _text(source: Source) -> str:
    return source.data.decode("utf-8-sig")


def _is_unseen(character: str) -> bool:
    return character != "\t" and not character.isprintable()


def _some(words: Collection[str]) -> str:
    return ", ".join(list(words)[:30]) + (", ..." if len(words) > 30 else "")


def _line_of(text: str, keys: tuple[str | int, ...], near: str) -> int:
    """Find the statement that shares most of `keys`, since tomllib keeps no positions."""
    best_depth, best_offset = 0, 0
    table: list[str | int] = []
    counts: dict[tuple[str | int, ...], int] = {}
    for offset, statement in _statements(text):
        is_header = statement.lstrip().startswith("[")
        if not is_header and tuple(table) != keys[: len(table)]:
            continue
        value: Any = tomllib.loads(statement)
        if not value:
            continue
        path: list[str | int] = []
        while isinstance(value, dict) and len(value) == 1:
            ((key, value),) = value.items()
            path.append(key)
        if is_header:
            table = []
            for number, part in enumerate(path, 1):
                table.append(part)
                if number == len(path) and isinstance(value, list):
                    counts[tuple(table)] = counts.get(tuple(table), -1) + 1
                if tuple(table) in counts:
                    table.append(counts[tuple(table)])
            path = table
        else:
            path = table + path
        depth = next((n for n, (a, b) in enumerate(zip(path, keys, strict=False)) if a != b), None)
        depth = min(len(path), len(keys)) if depth is None else depth
        if depth > best_depth:
            best_depth, best_offset = depth, offset + max(statement.find(near), 0)
    return text.count("\n", 0, best_offset) + 1


def _statements(text: str) -> Iterator[tuple[int, str]]:
    start = depth = 0
    for token in re.finditer(_TOKEN, text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "\n" and depth == 0:
            yield start, text[start : token.end()]
            start = token.end()
    yield start, text[start:]
