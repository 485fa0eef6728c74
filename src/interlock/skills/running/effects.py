"""What a pathway declares, as effects for the policy, and which observed ones go beyond that."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from interlock.gate.place import Place
from interlock.model.change import parent_of
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.policy import matching
from interlock.policy.paths import PathPattern, PathSet
from interlock.sandbox.stage.veil import upwards
from interlock.skills import declared, prices
from interlock.skills.skill import Pathway

DESTRUCTIVE: Final = Match(
    "destructive-pathway",
    "ask",
    "The skill calls this pathway destructive, so a person approves each run.",
    (),
)
_DECLARED: Final = frozenset({"declared"})


def secrets_of(entries: Iterable[str]) -> dict[str, str]:
    """For each variable, the name of its secret."""
    return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in entries}


def effects_of(workspace: str, tool: str, pathway: Pathway, values: Mapping[str, str]) -> list[Effect]:
    """Reads no file. A pattern stands for the folder that its wildcards start in."""

    def on_files(kind: str, patterns: Iterable[str]) -> list[Effect]:
        stems = dict.fromkeys(stem(workspace, pattern) for pattern in patterns)
        return [Effect(kind, path, _DECLARED | {"folder"} if wild else _DECLARED) for path, wild in stems]

    writes = declared.writes(pathway, values)
    reads = [pattern for pattern in declared.reads(pathway, values) if pattern not in writes]
    secrets = secrets_of((*pathway.secrets, *pathway.optional_secrets))
    return [
        prices.start_of(tool, pathway.price),
        # Without `reads` it sees what its agent may, and declares nothing but its inputs.
        *on_files("file.read", () if pathway.reads is None else reads),
        *(Effect("file.read", path, _DECLARED) for path in input_paths(workspace, pathway, values)),
        *on_files("file.create", writes),
        *(Effect("net.connect", traits=_DECLARED, host=host, reversible=False) for host in pathway.hosts),
        *(Effect("secret.read", traits=_DECLARED, target=name) for name in secrets.values()),
    ]


def input_paths(workspace: str, pathway: Pathway, values: Mapping[str, str]) -> list[str]:
    given = (value for name, value in values.items() if pathway.inputs[name].type == "path")
    return [os.path.normpath(f"{workspace}/{value}") for value in given]


def stem(workspace: str, pattern: str) -> tuple[str, bool]:
    """The path that a pattern starts with, and whether wildcards follow."""
    names = [workspace]
    for name in pattern.split("/"):
        if not re.fullmatch(r"(?s)(\[.\]|[^*?\[])*", name):
            return os.path.normpath("/".join(names)), True
        names.append(re.sub(r"(?s)\[(.)\]", r"\1", name))
    return os.path.normpath("/".join(names)), False


def undeclared(place: Place, writes: Sequence[str], effects: Sequence[Effect]) -> list[Effect]:
    here = matching.Place(place.workspace, place.user_home)
    paths = PathSet([PathPattern(pattern, here) for pattern in writes], place.workspace)
    seen = paths.start()

    def is_declared(effect: Effect) -> bool:
        path = effect.path or ""
        # A linked worktree's git directory goes with its `.git` file.
        if any(root in upwards(path) for root in place.roots[1:]):
            path = f"{place.workspace}/.git"
        return bool(path and paths.hits(path, "folder" in effect.traits, seen))

    beyond = [effect for effect in effects if not is_declared(effect)]
    if not beyond:
        return []
    # A declared path may need the folders that lead to it.
    within = {effect.path for effect in effects} - {effect.path for effect in beyond}
    ends = {parent_of(path) for path in within if path} | {stem(place.workspace, each)[0] for each in writes}
    ways = {step for path in ends for step in upwards(path)}
    return [
        each
        for each in beyond
        if not (each.kind == "file.create" and "folder" in each.traits and each.path in ways)
    ]
