"""The tables of `skill.toml` as they are written, and errors that name a field of them."""

import re
from collections.abc import Iterator, Sized
from typing import Any, Final

from msgspec import Struct

from interlock.model.errors import PolicyError
from interlock.policy.source import Spot
from interlock.policy.values import Words

MOST_PATHWAYS: Final = 256
MOST_ENTRIES: Final = 1000  # of any list or table
MOST_DEPTH: Final = 32


class Field(Spot, frozen=True):
    """A place in the file, whose messages say which field it is."""

    def at(self, *keys: str | int) -> "Field":
        """A field inside this one."""
        return Field(self.source, self.keys + keys)

    def error(self, message: str, hint: str, *, near: str = "") -> PolicyError:
        """The file, the line, the field and `message`."""
        name = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key[:100]}" for key in self.keys)
        return super().error(f"{name[1:]}: {message}" if name else message, hint, near=near)

    def each(self, key: str, tables: object) -> Iterator[tuple["Field", object]]:
        """The tables under `key`, of which a single one needs no list around it."""
        if isinstance(tables, list | tuple):
            return ((self.at(key, number), table) for number, table in enumerate(tables))
        return iter([(self.at(key), tables)])

    def require(self, text: str, pattern: str, what: str, hint: str) -> str:
        """Return `text`, if it has this form."""
        if not re.fullmatch(pattern, text, re.ASCII):
            raise self.error(f"{text[:100]!r} is not {what}", hint, near=text)
        return text

    def limit(self, entries: Sized, most: int) -> None:
        """Refuse more than `most` entries."""
        if len(entries) > most:
            raise self.error(f"it has more than {most} entries", "Split the skill, or move data to a file.")

    def screen(self, value: object) -> None:
        """Refuse what no field can hold, at any depth."""
        if len(self.keys) > MOST_DEPTH:
            raise self.error("values are nested too deeply", f"Keep to {MOST_DEPTH} levels.")
        if isinstance(value, dict | list):
            self.limit(value, MOST_ENTRIES)
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self.at(key).screen(inner)
        elif isinstance(value, str):
            if "\0" in value:
                raise self.error("the text holds a NUL", "Remove it.")
        elif not isinstance(value, int | float) or not abs(value) < 1e308:
            raise self.error("a date, a time or an endless number has no place here", "Put it in quotes.")


class FileTable(Struct):
    """The whole file."""

    author: str | None = None
    ancestors: Words = ()
    pathway: dict[str, Any] = {}
    blueprint: Any = None


class PathwayTable(Struct):
    """`[pathway.NAME]`."""

    steps: Words
    summary: str = ""
    inputs: dict[str, Any] = {}
    requires: Words = ()
    reads: Words | None = None
    writes: Words = ()
    hosts: Words = ()
    secrets: Words = ()
    optional_secrets: Words = ()
    produces: Words = ()
    folders: Words = ()
    environment: dict[str, str] = {}
    destructive: bool = False
    timeout: float | None = None
    price: Any = None
    check: Any = ()
    case: Any = ()


class InputTable(Struct):
    """An entry of `inputs`."""

    type: str = ""
    description: str = ""
    optional: bool = False
    default: Any = None
    pattern: str = ""
    minimum: int | float | None = None
    maximum: int | float | None = None
    choices: tuple[str | int, ...] = ()


class CheckTable(Struct):
    """`[[pathway.NAME.check]]`, or an entry of a case's `expect`."""

    path: str | None = None
    exists: bool = True
    not_empty: bool = False
    contains: Words = ()
    pattern: str = ""
    json: bool | dict[str, Any] | list[Any] = False
    script: str | None = None


class CaseTable(Struct):
    """`[[pathway.NAME.case]]`."""

    name: str = ""
    fixture: str = ""
    setup: Words = ()
    inputs: dict[str, str | int | float | bool] = {}
    secrets: dict[str, str] = {}
    expect: Any = ()
    fails: bool = False
    skip: str | bool = ""
    requires: Words = ()
    probes: Words = ()


class PriceTable(Struct):
    """`price`."""

    amount: Any = None
    vendor: str | None = None
    currency: str | None = None
    metered: Any = None
    tokens: Any = None


class MeteredTable(Struct):
    """A price's `metered`."""

    cap: Any = None
    second: Any = None
    megabyte: Any = None
    request: Any = None


class TokensTable(Struct):
    """A price's `tokens`."""

    cap: Any = None
    input: Any = None
    output: Any = None
