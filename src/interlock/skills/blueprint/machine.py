"""A blueprint whose names are known to be right, with its expressions parsed and its atoms sorted."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from msgspec import Struct

from interlock.skills.blueprint.data import EVERY_STEP, GUARANTEES, Blueprint
from interlock.skills.blueprint.expressions import TRUE, BlueprintError, Expression, is_atom, nearest, parse
from interlock.skills.skill import Skill

MOST_STATES = 500
MOST_TRANSITIONS = 1000
MOST_INVARIANTS = 500
_MOST_COMPARED = 64
"""Atoms on each side, and characters of each. The work is the product of all four."""


class Machine(Struct, frozen=True):
    """Each atom is in exactly one of the last four fields."""

    blueprint: Blueprint
    guards: tuple[Expression, ...]
    invariants: dict[str, Expression]
    variables: tuple[str, ...]
    conditions: tuple[str, ...]
    """From outside: true or false, and the same for a whole run."""
    trusted: dict[str, bool]
    """Only invariants mention these, so the machine has no say in them. Each has the value that they need."""
    guaranteed: dict[str, str]


def of(skill: Skill) -> Machine:
    blueprint = skill.blueprint
    if blueprint is None:
        raise BlueprintError(f"{skill.name} has no blueprint", hint="Add a [blueprint] table to skill.toml.")
    _check_names(blueprint)
    _check_steps(blueprint, {step.path for each in skill.pathways.values() for step in each.scripts})
    states, transitions = blueprint.states, blueprint.transitions
    guards = tuple(
        parse(each.guard, states, f"{_field(index)}.guard") if each.guard.strip() else TRUE
        for index, each in enumerate(transitions)
    )
    invariants = {
        name: parse(text, states, f"blueprint.invariants.{name}")
        for name, text in blueprint.invariants.items()
    }
    variables = {*blueprint.initially, *(atom for each in transitions for atom in each.sets + each.clears)}
    guarantees = {name: name for name in GUARANTEES} | blueprint.guarantees
    needs: dict[str, set[bool]] = {atom: {True, False} for guard in guards for atom, _ in guard.atoms()}
    for invariant in invariants.values():
        for atom, positive in invariant.atoms():
            needs.setdefault(atom, set()).add(positive)
    unset = {
        atom: values for atom, values in needs.items() if atom not in variables and atom not in guarantees
    }
    return Machine(
        blueprint,
        guards,
        invariants,
        tuple(sorted(variables)),
        tuple(atom for atom, values in unset.items() if len(values) == 2),
        {atom: True in values for atom, values in unset.items() if len(values) == 1},
        {atom: guarantees[atom] for atom in needs if atom in guarantees},
    )


def near_misses(machine: Machine) -> Iterator[tuple[str, str]]:
    """Pairs an assumed atom with one that is spelt much like it, and that more is known of."""
    known = (*GUARANTEES, *machine.variables, *machine.blueprint.guarantees)
    for assumed, others in (machine.conditions, known), (tuple(machine.trusted), known + machine.conditions):
        spellings = {other.lower()[:_MOST_COMPARED]: other for other in reversed(others[:_MOST_COMPARED])}
        for atom in assumed[:_MOST_COMPARED]:
            for close in get_close_matches(atom.lower()[:_MOST_COMPARED], spellings, 1, cutoff=0.75):
                yield atom, spellings[close]


def _field(transition: int) -> str:
    return f"blueprint.transition[{transition + 1}]"


def _check_names(blueprint: Blueprint) -> None:
    for what, count, most in (
        ("states", len(blueprint.states), MOST_STATES),
        ("transitions", len(blueprint.transitions), MOST_TRANSITIONS),
        ("invariants", len(blueprint.invariants), MOST_INVARIANTS),
    ):
        if count > most:
            raise BlueprintError(
                f"blueprint has {count} {what}", hint=f"Keep it to {most}, or split the skill."
            )
    if not blueprint.terminal:
        raise BlueprintError("blueprint.terminal is empty", hint="List the states in which a run is over.")
    _check_states(blueprint, "blueprint.start", [blueprint.start])
    _check_states(blueprint, "blueprint.terminal", blueprint.terminal)
    _check_variables(blueprint, "blueprint.initially", blueprint.initially)
    for atom, guarantee in blueprint.guarantees.items():
        _check_atom("blueprint.guarantees", atom)
        if guarantee not in GUARANTEES:
            raise BlueprintError(
                f"blueprint.guarantees.{atom}: Interlock does not guarantee {guarantee!r}",
                hint=f"Use one of {', '.join(GUARANTEES)}, or leave the atom to be assumed.",
            )
    for index, each in enumerate(blueprint.transitions):
        field = _field(index)
        _check_states(blueprint, f"{field}.from", [each.source])
        _check_states(blueprint, f"{field}.to", [each.target])
        _check_variables(blueprint, f"{field}.set", each.sets)
        _check_variables(blueprint, f"{field}.clear", each.clears)
        if each.source in blueprint.terminal:
            raise BlueprintError(
                f"{field}.from: {each.source!r} is terminal, so nothing can follow it",
                hint="Remove the transition, or take the state out of `terminal`.",
            )
        if both := set(each.sets) & set(each.clears):
            raise BlueprintError(f"{field} both sets and clears {min(both)}", hint="Keep one of the two.")


def _check_states(blueprint: Blueprint, field: str, names: Iterable[str]) -> None:
    for name in names:
        if name not in blueprint.states:
            raise BlueprintError(
                f"{field}: there is no state {name!r}",
                hint=f"{nearest(name, blueprint.states)}States go in `states`.",
            )


def _check_atom(field: str, atom: str) -> None:
    if not is_atom(atom):
        raise BlueprintError(
            f"{field}: {atom!r} cannot name an atom",
            hint="Use letters, digits and _, with no digit first, and no word such as `state` or `not`.",
        )


def _check_variables(blueprint: Blueprint, field: str, atoms: Iterable[str]) -> None:
    for atom in atoms:
        _check_atom(field, atom)
        if atom in GUARANTEES or atom in blueprint.guarantees:
            raise BlueprintError(
                f"{field}: {atom} is a guarantee, which is always true",
                hint="Give the variable another name.",
            )


def _check_steps(blueprint: Blueprint, paths: set[str]) -> None:
    for index, each in enumerate(blueprint.transitions):
        if unknown := set(each.steps) - paths - {EVERY_STEP}:
            raise BlueprintError(
                f"{_field(index)}.steps: no pathway has the step {min(unknown)!r}",
                hint=f'{nearest(min(unknown), paths)}Give a path, or for all steps "{EVERY_STEP}".',
            )
