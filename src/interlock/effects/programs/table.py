"""The format of the program tables, which docs/shell.md describes, and their loading."""

from __future__ import annotations

import os
from functools import cache, cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

Use = Literal[
    "read", "write", "replace", "modify", "make", "make-folder", "delete", "delete-folder", "delete-tree"
]


class Option(Struct, frozen=True):
    name: str
    """The first of its spellings, by which the rest of the entry refers to it."""
    takes: str
    """Nothing, `=` for a value, `==` for two, `=?` for an attached one if any, `=#` for a number if any."""


class Clause(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a program does with some of its words. Give one of `use`, `run`, `effect` and `unknown`."""

    on: str = ":"
    """An option, for its values; or an index or slice of the operands, as in Python."""
    when: tuple[str, ...] = ()
    """Applies only with one of these options."""
    also: tuple[str, ...] = ()
    """And only with one of these as well."""
    unless: tuple[str, ...] = ()
    matching: str = ""
    """Keeps the words that start with a match of this expression. Its group, if any, is the part to use."""
    default: str = ""
    """Stands in when `on` selects nothing."""
    use: Use | None = None
    run: Literal["command", "script", "module"] | None = None
    effect: str = ""
    """A kind of effect that nothing can take back. The words are its target."""
    unknown: str = ""


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    script: str
    gives: tuple[str, ...]


class Program(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    aliases: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Each is an option's spellings, with what it takes after the last: `-t --target-directory=`."""
    abbreviations: bool = False
    """A long option may be cut short, as long as it stays unambiguous."""
    options_end: int | None = None
    """Options end at the operand with this index. Without it they may stand anywhere."""
    last: tuple[str, ...] = ()
    """Options after which every word is an operand."""
    words: Literal["changed", "read", "text"] = "changed"
    """What the words that no clause uses may be: paths to change, paths to read, or no paths."""
    text: tuple[str, ...] = ()
    """Options whose values are never paths."""
    chdir: tuple[str, ...] = ()
    """Options that give the folder to work in."""
    inert: tuple[str, ...] = ()
    """Options with which the program does none of the things in this entry."""
    assignments: bool = False
    """Operands such as `NAME=value` before the command set its environment."""
    targets: bool = False
    """Each operand is a subcommand of its own, as with make."""
    subcommands: dict[str, Program] | None = None
    """Present, even if empty, where global options may stand before a subcommand."""
    does: tuple[Clause, ...] = ()
    handler: str = ""
    """Code for what a table cannot say."""
    examples: tuple[Example, ...] = ()

    @cached_property
    def spellings(self) -> dict[str, Option]:
        found = {}
        for line in self.options:
            names, equals, rest = line.partition("=")
            found.update(dict.fromkeys(names.split(), Option(names.split()[0], equals + rest)))
        return found

    def subcommand(self, name: str) -> Program | None:
        entries = (self.subcommands or {}).items()
        return next((entry for key, entry in entries if name == key or name in entry.aliases), None)


@cache
def _read(name: str) -> dict[str, Any]:
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), f"{name}.toml"), "rb") as file:
        return tomllib.load(file)


@cache
def families() -> dict[str, str]:
    """The family of each known program, so that only the tables in use are read."""
    return {name: family for family, names in _read("index").items() for name in names.split()}


@cache
def load_family(family: str) -> dict[str, Program]:
    entries = msgspec.convert(_read(f"tables/{family}"), dict[str, Program])
    return {alias: entry for name, entry in entries.items() for alias in (name, *entry.aliases)}


def find_program(name: str) -> Program | None:
    """The entry for a name, which may end in a version as `python3.12` does."""
    name = name if name in families() else name.rstrip("0123456789.")
    return load_family(families()[name])[name] if name in families() else None
