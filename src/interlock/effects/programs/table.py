"""The format of the program tables, which docs/programs.md describes, and their loading."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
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
    """What a program does with some of its words. Give one of the fields from `use` on."""

    on: str = ":"
    """An option, for its values; an index or slice of the operands; `--`, for what follows it; or `stdin`."""
    form: str = ""
    """Applies only to a command of this form."""
    when: tuple[str, ...] = ()
    """Applies only with one of these options."""
    also: tuple[str, ...] = ()
    """And only with one of these as well."""
    unless: tuple[str, ...] = ()
    start: str = ""
    """In place of `on`: all words from the first whose base name this expression matches whole."""
    matching: str = ""
    """Keeps the words that start with a match of this expression. Its group, if any, is the part to use."""
    default: str = ""
    """Stands in when `on` selects nothing."""
    place: Literal["remote", "container"] | None = None
    """Where `run` happens, if not on this machine."""
    use: Use | None = None
    run: Literal["command", "script", "module", "tool"] | None = None
    connect: bool = False
    """The words are URLs or hosts."""
    query: Literal["sql", "postgres", "mysql", "redis", "mongo"] | None = None
    """The words are statements for a database."""
    effect: str = ""
    """A kind of effect that nothing can take back. The words are its target."""
    unknown: str = ""


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    script: str
    gives: tuple[str, ...]


class Program(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    aliases: tuple[str, ...] = ()
    like: str = ""
    """Another entry, such as `docker exec`, to start from."""
    options: tuple[str, ...] = ()
    """Each is an option's spellings, with what it takes after the last: `-t --target-directory=`."""
    abbreviations: bool = False
    """A long option may be cut short, as long as it stays unambiguous."""
    single_dash: bool = False
    """`-name` is the same as `--name`, and no bundle."""
    other_flags: bool = False
    """Every option that takes a value is listed, so any other is a flag."""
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
    """Forms in which the program does none of the things in this entry."""
    assignments: bool = False
    """Operands such as `NAME=value` before the command set its environment."""
    targets: bool = False
    """Each operand is a subcommand of its own, as with make."""
    subcommands: dict[str, Program] | None = None
    """Present, even if empty, where global options may stand before a subcommand."""
    does: tuple[Clause, ...] = ()
    causes: dict[str, tuple[str, ...]] = {}
    """Kinds of effect that nothing can take back, each with the forms that have it."""
    handler: str = ""
    """Code for what a table cannot say."""
    examples: tuple[Example, ...] = ()
    match: tuple[str, ...] = ()
    """Scripts with an effect that nothing can take back."""
    not_match: tuple[str, ...] = ()
    """Scripts with no such effect, and no unknown one."""

    @cached_property
    def spellings(self) -> dict[str, Option]:
        found = {}
        for line in self.options:
            names, equals, rest = line.partition("=")
            found.update(dict.fromkeys(names.split(), Option(names.split()[0], equals + rest)))
        return found

    @cached_property
    def flat(self) -> Program:
        """The entry for reading a whole command, with options on either side of its subcommands."""
        return msgspec.structs.replace(self, subcommands=None)

    def option_name(self, spelling: str) -> str:
        spelling = "-" + spelling.lstrip("-") if self.single_dash else spelling
        option = self.spellings.get(spelling)
        return option.name if option else spelling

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
    for name, entry in entries.items():
        entries[name] = with_likeness(entry, entries.get)
    return {alias: entry for name, entry in entries.items() for alias in (name, *entry.aliases)}


def find_program(name: str, added: Mapping[str, Program] = {}) -> Program | None:
    """The entry for a name, which may end in a version as `python3.12` and `prisma@6` do."""
    for known in (name, name.partition("@")[0].rstrip("0123456789.")):
        if known in added:
            return added[known]
        if known in families():
            return load_family(families()[known])[known]
    return None


def with_likeness(entry: Program, find: Callable[[str], Program | None]) -> Program:
    """The entry with each `like` in it filled in. Raises LookupError for one that names nothing."""
    if entry.subcommands:
        inner = {name: with_likeness(each, find) for name, each in entry.subcommands.items()}
        entry = msgspec.structs.replace(entry, subcommands=inner)
    if not entry.like.strip():
        return entry
    name, *path = entry.like.split()
    base = find(name)
    for word in path:
        base = base and base.subcommand(word)
    if base is None:
        raise LookupError(entry.like)
    base = msgspec.structs.replace(with_likeness(base, find), aliases=(), examples=(), match=(), not_match=())
    return msgspec.structs.replace(extended(base, entry), like="")


def extended(base: Program, more: Program) -> Program:
    """Lists add up, tables are merged, and any other value that `more` states replaces that of `base`."""
    fields, blank = {}, Program()
    for field in Program.__struct_fields__:
        old, new = getattr(base, field), getattr(more, field)
        if field == "subcommands" and old is not None:
            for name, entry in (new or {}).items():
                key = next((key for key in old if name in old[key].aliases), name)
                old = {**old, key: extended(old[key], entry) if key in old else entry}
            fields[field] = old
        elif field == "causes":
            fields[field] = {kind: old.get(kind, ()) + new.get(kind, ()) for kind in old | new}
        elif new != getattr(blank, field):
            fields[field] = old + new if isinstance(new, tuple) else new
    return msgspec.structs.replace(base, **fields)
