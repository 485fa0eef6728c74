"""Reads a rule's examples."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from interlock.model.effect import KINDS, Effect
from interlock.policy import costs
from interlock.policy.commands import split
from interlock.policy.matching import Place
from interlock.policy.rule import Example, Step
from interlock.policy.source import Spot
from interlock.policy.values import Words, check_known, read_traits

_Step = str | dict[str, Any]
Examples = _Step | tuple[_Step | Annotated[list[_Step], Meta(min_length=1)], ...]


class _ExampleTable(Struct):
    effect: str | None = None
    path: str | None = None
    traits: Words = ()
    command: str = ""
    host: str | None = None
    tool: str | None = None
    args: dict[str, Any] | None = None
    agent: str | None = None
    server: str | None = None
    user: str | None = None
    node: str | None = None
    target: str | None = None
    costs: str | None = None
    reversible: bool = True
    count: Annotated[int, Meta(ge=1, le=1_000_000)] = 1


def read_examples(spot: Spot, key: str, given: Examples, place: Place) -> list[Example]:
    examples = []
    for position, each in enumerate(given if isinstance(given, tuple) else [given]):
        steps = [
            Step(step) if isinstance(step, str) else _effect_step(spot.at(key, position), step, place)
            for step in (each if isinstance(each, list) else [each])
        ]
        examples.append(Example(tuple(steps), key == "match"))
    return examples


def _effect_step(spot: Spot, raw: dict[str, Any], place: Place) -> Step:
    table = spot.convert(raw, _ExampleTable)
    target = costs.label(table.costs) if table.costs else table.target
    kind = (
        table.effect
        or (table.costs and "skill.run")
        or (table.tool and "tool.call")
        or (table.host and "net.connect")
    )
    if not kind and table.command and not table.path:
        kind = "process.exec"
    if not kind:
        raise spot.error(
            "this example does not say what happens", 'Add a kind, such as effect = "file.modify".'
        )
    check_known(spot, "effect kind", kind, KINDS)
    try:
        argv = tuple(split(table.command))
    except ValueError as error:
        raise spot.error(
            f"cannot split {table.command!r} into words: {error}", "Correct its quotes."
        ) from None
    path = table.path and place.absolute(table.path)
    traits = read_traits(spot, "traits", table.traits)
    if path and not f"{path}/".startswith(place.workspace.rstrip("/") + "/"):
        traits |= {"outside"}
    effect = Effect(kind, path, traits, argv, table.host, table.tool, target, table.reversible)
    text = ", ".join(f"{key} = {msgspec.json.encode(value).decode()}" for key, value in raw.items())
    return Step(
        f"{{ {text} }}", effect, table.count, table.args, table.agent, table.server, table.user, table.node
    )
