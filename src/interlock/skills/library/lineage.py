"""A skill's ancestors. The pin fixes them, so nothing that is added or removed later redirects a royalty."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from interlock.skills.library.pinned import UnknownSkillError
from interlock.skills.skill import Ancestor, Skill, SkillError

MOST_GENERATIONS: Final = 16
MOST_ANCESTORS: Final = 100


def trace(skill: Skill, find: Callable[[str], Skill]) -> tuple[Ancestor, ...]:
    """Each once, by its shortest line, and the nearest first."""
    found: dict[str, Ancestor] = {}
    for name in skill.parents:
        if name == skill.name:
            raise _circle([name, name])
        try:
            parent = find(name)
        except UnknownSkillError:
            raise SkillError(
                f"{skill.name} names the ancestor {name}, which is not pinned",
                hint=f"Add {name} first: its pin says who its author is.",
            ) from None
        for each in (Ancestor(name, parent.author, 0), *parent.ancestors):
            if each.name == skill.name:
                raise _circle([skill.name, name, skill.name])
            if each.name not in found or each.generation + 1 < found[each.name].generation:
                found[each.name] = Ancestor(each.name, each.author, each.generation + 1)
    if len(found) > MOST_ANCESTORS or any(each.generation > MOST_GENERATIONS for each in found.values()):
        raise SkillError(
            f"{skill.name} has more than {MOST_ANCESTORS} ancestors, or {MOST_GENERATIONS} generations",
            hint="Name fewer, or older ones, under `ancestors`.",
        )
    return tuple(sorted(found.values(), key=lambda each: (each.generation, each.name)))


def elders_first(parents: Mapping[str, Sequence[str]]) -> list[str]:
    """The names of skills that are added together, each after those of its parents that are among them."""
    import graphlib

    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise _circle(error.args[1][::-1]) from None
    return [name for name in order if name in parents]


def _circle(names: Sequence[str]) -> SkillError:
    return SkillError(
        f"{names[0]} would be its own ancestor: {' descends from '.join(names)}",
        hint="Remove one of them from `ancestors`.",
    )
