"""Writes allow rules for exact effects. An agent's text reaches them only as a literal in a string."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats.hosts import plain_host
from interlock.formats.secrets import REDACTED
from interlock.gate.inbox.view import ESCAPED_BYTE
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.effect import UNKNOWN_TEXT, Effect
from interlock.policy.commands import as_typed
from interlock.policy.globs import escape
from interlock.policy.rule import UNMATCHED

_MOST_RULES = 10
_MOST_PATHS = 200
_MOST_ARGUMENTS = 50
_MOST_CHARACTERS = 4096
_NARROWING = frozenset(("observed", "staged", "confined", "claimed", "described"))
"""A yes to what a stage held back, or to what an agent only claimed, says nothing of the real thing."""


class NoRuleError(Exception):
    """Says why, in a sentence."""


class Shape(Struct, frozen=True):
    """What the effects of one rule have in common."""

    argv: tuple[str, ...]
    host: str | None
    target: str | None
    traits: tuple[str, ...]
    overrides: tuple[str, ...]
    paths: tuple[str, ...] = ()


def shapes_of(matches: Sequence[Match]) -> dict[Shape, list[str]]:
    """With the kinds of effect that each has. No rule pairs a kind with a path that it was not seen on."""
    askers: dict[Effect, list[str]] = {}
    for match in matches:
        if len(match.effects) > _MOST_RULES * _MOST_PATHS:
            raise _too_many()
        for effect in match.effects:
            askers.setdefault(effect, []).extend({match.rule} - {UNMATCHED})
    paths: dict[tuple[Shape, str, bool], set[str]] = {}
    for effect, rules in askers.items():
        if effect.kind == "unknown":
            raise NoRuleError("What it does cannot be told from its text, so no rule could be narrow.")
        traits, overrides = tuple(sorted(effect.traits & _NARROWING)), tuple(sorted(set(rules)))
        shape = Shape(effect.argv, effect.host and plain_host(effect.host), effect.target, traits, overrides)
        paths.setdefault((shape, effect.kind, not effect.path), set()).update(filter(None, [effect.path]))
    kinds: dict[Shape, list[str]] = {}
    for (shape, kind, _), found in paths.items():
        kinds.setdefault(replace(shape, paths=tuple(sorted(found))), []).append(kind)
    if len(kinds) > _MOST_RULES or sum(len(shape.paths) for shape in kinds) > _MOST_PATHS:
        raise _too_many()
    return kinds


def _too_many() -> NoRuleError:
    return NoRuleError(
        f"It would take more than {_MOST_PATHS} paths or {_MOST_RULES} rules. "
        "Write a rule for their folder by hand."
    )


def is_call(action: Action) -> bool:
    return action.tool is not None and action.script is None


def goes_by_text(action: Action, shape: Shape) -> bool:
    """What a stage or the proxy has seen is asked about for itself, whichever command did it."""
    return as_typed(action) is not None and "observed" not in shape.traits


def goes_by_arguments(action: Action, shape: Shape) -> bool:
    """Where a call's effect has a path or a host, that is what its arguments amount to."""
    return is_call(action) and not (shape.paths or shape.host)


def write(
    id: str, action: Action, shapes: Mapping[Shape, list[str]], taken: Iterable[str], *, any_arguments: bool
) -> str:
    """For a connection, `action` has no tool."""
    used = set(taken)
    names = (f"remembered-{id[:12]}{f'-{number}' * (number > 1)}" for number in count(1))
    tables = []
    for (shape, kinds), name in zip(
        shapes.items(), (name for name in names if name not in used), strict=False
    ):
        lines = ["[[rule]]", f'id = "{name}"', 'verdict = "allow"']
        lines += (f"{key} = {_value(values)}" for key, values in _matchers(action, shape, kinds) if values)
        if goes_by_arguments(action, shape) and not any_arguments:
            lines += [*_arguments(action.args or {}), "only_args = true"]
        tables.append("\n".join(lines) + "\n")
    return "\n".join(tables)


def _matchers(action: Action, shape: Shape, kinds: list[str]) -> Iterator[tuple[str, Sequence[str]]]:
    if not (is_call(action) or shape.argv or shape.paths or shape.host):
        raise NoRuleError("It was stopped for an effect that has no command, tool, path or host to name.")
    yield "agent", _names(action.agent)
    yield "node", _names(action.node)
    if is_call(action):
        yield "server", _names(action.server)
        yield "tool", _names(action.tool)
    if shape.argv:
        words = shlex.join(escape(_literal(word)) for word in shape.argv)
        # A pattern fits any command that starts with its words.
        yield "command", [words, f"!{words} *"]
    if goes_by_text(action, shape):
        # The words of `command` leave out `-C DIR`, `NAME=VALUE`, and a `cd` or an `export` before them.
        yield "typed", [_literal(as_typed(action) or "")]
        yield "cwd", [_literal(action.cwd)]
    yield "effect", sorted(kinds)
    yield "host", _names(shape.host)
    yield "target", _names(shape.target)
    yield "path", [f"={escape(_literal(path))}" for path in shape.paths]
    yield "when", shape.traits
    yield "overrides", shape.overrides


def _literal(text: str) -> str:
    if REDACTED in text or ESCAPED_BYTE.search(text):
        raise NoRuleError("Some of its text was scrubbed from the record, so a rule cannot spell it out.")
    if UNKNOWN_TEXT in text:
        raise NoRuleError("Some of its words are known only at run time, so a rule cannot spell them out.")
    if len(text) > _MOST_CHARACTERS:
        raise NoRuleError(f"It has a text of more than {_MOST_CHARACTERS:,} characters.")
    return text


def _names(name: str | None) -> list[str]:
    if not name:
        return []
    if name.startswith("!"):
        raise NoRuleError("A name in it starts with `!`, which a rule would read as any other name.")
    return [escape(_literal(name))]


def _arguments(args: Mapping[str, Any]) -> list[str]:
    lines = list(_tests(args, ""))
    if len(lines) > _MOST_ARGUMENTS:
        raise NoRuleError(f"It has more than {_MOST_ARGUMENTS} arguments.")
    return lines


def _tests(args: Mapping[str, Any], above: str) -> Iterator[str]:
    for key, value in args.items():
        name = above + _literal(key)
        if not key or "." in key:
            raise NoRuleError(f"A rule cannot name the argument {name!r}.")
        if isinstance(value, dict) and value:
            yield from _tests(value, f"{name}.")
        elif isinstance(value, str):
            yield f"args.{_string(name)} = {_string(_literal(value))}"
        elif isinstance(value, int | float) and math.isfinite(value):
            yield f"args.{_string(name)} = {str(value).lower()}"
        else:
            raise NoRuleError(
                f"A rule can hold an argument to a text, number or truth, and {name!r} is none."
            )


def _value(texts: Sequence[str]) -> str:
    strings = list(map(_string, texts))
    if len(strings) == 1:
        return strings[0]
    line = f"[{', '.join(strings)}]"
    return line if len(line) <= 64 else "[\n" + "".join(f"  {each},\n" for each in strings) + "]"


def _string(text: str) -> str:
    """One line of ASCII, in which no character can hide or pass for another."""

    def spell(char: str) -> str:
        if " " <= char <= "~":
            return f"\\{char}" if char in '"\\' else char
        return f"\\u{ord(char):04X}" if char <= "\uffff" else f"\\U{ord(char):08X}"

    return f'"{"".join(map(spell, text))}"'
