"""Reads the matchers of a rule, or of what it waits for."""

from typing import Any, Final

from msgspec import Struct

from interlock.policy import costs
from interlock.policy.arguments import ArgumentTest, Condition
from interlock.policy.commands import CommandPattern
from interlock.policy.globs import Glob
from interlock.policy.matching import Place
from interlock.policy.paths import PathPattern
from interlock.policy.risk import RISKS
from interlock.policy.rule import Rule
from interlock.policy.source import Spot
from interlock.policy.values import (
    Words,
    check_known,
    host_glob,
    kind_glob,
    listed,
    read_patterns,
    read_traits,
    set_of,
)


class Matchers(Struct, kw_only=True):
    command: Words | None = None
    typed: Words | None = None
    cwd: Words | None = None
    tool: Words | None = None
    path: Words | None = None
    host: Words | None = None
    agent: Words | None = None
    effect: Words | None = None
    server: Words | None = None
    target: Words | None = None
    user: Words | None = None
    node: Words | None = None
    args: dict[str, Any] = {}
    risk: Words = ()
    when: Words = ()
    unless: Words = ()
    costs_more_than: Any = None


MATCHERS: Final = Matchers.__struct_fields__


def read_matchers(spot: Spot, table: Matchers, id: str, place: Place) -> Rule:
    """An ask rule with these matchers, and nothing else."""
    for risk in listed(table.risk):
        check_known(spot.at("risk"), "risk", risk, RISKS)
    rule = Rule(
        id=id,
        source=spot.source.name,
        command=read_patterns(spot, "command", table.command, lambda text: CommandPattern(text, place)),
        path=read_patterns(spot, "path", table.path, lambda text: PathPattern(text, place), everything="/"),
        tool=read_patterns(spot, "tool", table.tool, Glob),
        host=read_patterns(spot, "host", table.host, host_glob),
        agent=read_patterns(spot, "agent", table.agent, Glob),
        effect=read_patterns(spot, "effect", table.effect, lambda text: kind_glob(spot, text)),
        server=read_patterns(spot, "server", table.server, Glob),
        target=read_patterns(spot, "target", table.target, Glob),
        user=read_patterns(spot, "user", table.user, Glob),
        node=read_patterns(spot, "node", table.node, Glob),
        typed=set_of(_literals(spot, "typed", table.typed)),
        cwd=set_of(tuple(map(place.absolute, _literals(spot, "cwd", table.cwd)))),
        args=tuple(_argument(spot.at("args", name), name, value) for name, value in table.args.items()),
        risk=set_of(table.risk),
        when=read_traits(spot, "when", table.when),
        unless=read_traits(spot, "unless", table.unless),
        costs_more_than=None
        if table.costs_more_than is None
        else costs.read_threshold(spot.at("costs_more_than"), table.costs_more_than, place.currency),
    )
    # A matcher that was forgotten must not turn into "allow everything".
    if not any(getattr(rule, matcher) for matcher in MATCHERS):
        hint = f'Add one of {", ".join(MATCHERS)}. To match everything, write effect = "*".'
        raise spot.error(f"rule {rule.id!r} has no matcher", hint)
    if both := rule.when & rule.unless:
        raise spot.at("unless").error(f"{min(both)!r} is in both 'when' and 'unless'", "Remove it from one.")
    return rule


def _literals(spot: Spot, key: str, words: Words | None) -> tuple[str, ...]:
    if words is None:
        return ()
    if not (words and all(listed(words))):
        raise spot.at(key).error(f"{key!r} is empty, or has an empty text", "Fill it in, or remove the key.")
    return listed(words)


def _argument(spot: Spot, name: str, value: object) -> ArgumentTest:
    if not isinstance(value, dict):
        value = {"one_of" if isinstance(value, list) else "equal": value}
    try:
        return ArgumentTest(name, spot.convert(value, Condition))
    except ValueError as error:
        raise spot.error(
            f"the test on argument {name!r} cannot be used: {error}", "Correct the test."
        ) from None
