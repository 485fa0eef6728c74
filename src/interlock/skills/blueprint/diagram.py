"""What a skill's diagram shows, before any of it has a place."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from interlock.formats.visible import visible
from interlock.skills.blueprint import machine
from interlock.skills.blueprint.data import EVERY_STEP, Blueprint
from interlock.skills.blueprint.wording import changes
from interlock.skills.describe import sentence
from interlock.skills.skill import Pathway, Skill

Kind = Literal["state", "start", "terminal", "input", "step", "check", "product", "invariant", "label"]
Role = Literal["title", "note", "code", "step"]
Text = tuple[tuple[Role, str], ...]

_COLUMNS = 38
_MOST_NOTE_LINES = 6


class Node(Struct, frozen=True):
    kind: Kind
    text: Text
    marked: bool = False


class Edge(Struct, frozen=True):
    source: int
    target: int
    text: Text = ()
    marked: bool = False


class Diagram(Struct, frozen=True):
    """Its text is printable, and wrapped."""

    title: str
    nodes: list[Node]
    edges: list[Edge]


def of(skill: Skill, pathway: str | None) -> Diagram:
    if pathway is not None:
        skill.pathway(pathway)
    diagram = Diagram(visible(f"{skill.name}/{pathway}" if pathway else skill.name), [], [])
    if skill.blueprint:
        steps = [step.path for step in skill.pathways[pathway].steps] if pathway else []
        _add_blueprint(diagram, machine.of(skill).blueprint, steps)
    else:
        for name in [pathway] if pathway else skill.pathways:
            _add_chain(diagram, _pathway(name, skill.pathways[name], marked=pathway is not None))
    return diagram


def _text(role: Role, *paragraphs: str) -> Text:
    """Only prose is cut short: half a name or half a guard would mislead."""
    most = _MOST_NOTE_LINES if role == "note" else None
    return tuple(
        (role, line)
        for each in paragraphs
        for line in textwrap.wrap(
            visible(" ".join(each.split())),
            _COLUMNS,
            max_lines=most,
            placeholder=" …",
            break_on_hyphens=False,
        )
    )


def _add_chain(diagram: Diagram, nodes: Iterable[Node]) -> None:
    first = len(diagram.nodes)
    diagram.nodes.extend(nodes)
    diagram.edges.extend(Edge(at - 1, at) for at in range(first + 1, len(diagram.nodes)))


def _add_blueprint(diagram: Diagram, blueprint: Blueprint, steps: list[str]) -> None:
    at = {name: index for index, name in enumerate(dict.fromkeys([blueprint.start, *blueprint.states]))}
    for name in at:
        kind: Kind = "terminal" if name in blueprint.terminal else "state" if at[name] else "start"
        diagram.nodes.append(Node(kind, _text("title", name) + _text("note", blueprint.states[name])))
    numbered = {f"{number}. {path}": path for number, path in enumerate(steps, 1)}
    placed: set[str] = set()
    for each in blueprint.transitions:
        here = [step for step, path in numbered.items() if path in each.steps or EVERY_STEP in each.steps]
        placed.update(here)
        code = _text("code", each.guard.strip() and f"if {each.guard}", *changes(each))
        text = _text("title", each.label) + code + _text("step", *here)
        diagram.edges.append(Edge(at[each.source], at[each.target], text, bool(here)))
    _add_chain(diagram, (Node("step", _text("step", step), True) for step in numbered if step not in placed))
    if blueprint.invariants:
        text = _text("title", "Invariants")
        for name, expression in blueprint.invariants.items():
            text += _text("note", name) + _text("code", expression)
        diagram.nodes.append(Node("invariant", text))


def _pathway(name: str, pathway: Pathway, marked: bool) -> Iterator[Node]:
    warning = "Destructive: asks first." if pathway.destructive else ""
    yield Node("start", _text("title", name) + _text("note", pathway.summary, warning))
    if inputs := [
        f"{key}: {each.type}{', optional' * each.optional}" for key, each in pathway.inputs.items()
    ]:
        yield Node("input", _text("title", "Inputs") + _text("code", *inputs))
    for number, step in enumerate(pathway.steps, 1):
        yield Node("step", _text("step" if marked else "code", f"{number}. {step.path}"), marked)
    if pathway.checks:
        yield Node("check", _text("title", "Checks") + _text("code", *map(sentence, pathway.checks)))
    if pathway.produces:
        yield Node("product", _text("title", "Products") + _text("code", *pathway.produces))
