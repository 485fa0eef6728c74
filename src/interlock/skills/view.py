"""The library as people read it, in the dashboard and in the static site."""

import shlex
from typing import Literal

from msgspec import Struct

from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.skills import blueprint, describe, inputs, library, results
from interlock.skills.blueprint import wording
from interlock.skills.blueprint.geometry import Layout
from interlock.skills.library import Pinned, copies
from interlock.skills.results import Result
from interlock.skills.skill import Input, Pathway, Skill

MOST_CODE_BYTES = 256 << 10
_LEADING = ("SKILL.md", "skill.toml")


class PathwayLine(Struct, frozen=True):
    name: str
    summary: str


class SkillLine(Struct, frozen=True):
    name: str
    description: str
    pathways: list[PathwayLine]


class InputView(Struct, frozen=True):
    name: str
    takes: str
    description: str
    required: bool
    default: str | None


class StepView(Struct, frozen=True):
    path: str
    interpreter: str
    is_check: bool


class PathwayView(Struct, frozen=True, kw_only=True):
    """`reads` is None for the whole workspace. `checks` are in words. `cases` counts those declared."""

    name: str
    summary: str
    destructive: bool
    command: str
    diagram: Layout | None
    inputs: list[InputView]
    reads: tuple[str, ...] | None
    writes: tuple[str, ...]
    hosts: tuple[str, ...]
    secrets: tuple[str, ...]
    requires: tuple[str, ...]
    produces: tuple[str, ...]
    environment: list[str]
    checks: list[str]
    steps: list[StepView]
    cases: int
    results: list[Result]


class BlueprintView(Struct, frozen=True):
    """As lines of text."""

    passed: bool
    findings: list[str]
    atoms: list[str]


class SkillView(Struct, frozen=True, kw_only=True):
    """`drift` says which file differs from its pin."""

    name: str
    description: str
    hash: str
    source: str | None
    signers: list[str]
    pin: Literal["verified", "drifted"]
    drift: str | None
    files: list[str]
    pathways: list[PathwayView]
    blueprint: BlueprintView | None


class Code(Struct, frozen=True):
    """`note` says why `text` is not the whole file."""

    text: str
    note: str = ""


def line(pinned: Pinned) -> SkillLine:
    pathways = [PathwayLine(name, each.summary) for name, each in pinned.skill.pathways.items()]
    return SkillLine(pinned.name, " ".join(pinned.skill.description.split()), pathways)


def drift(pinned: Pinned) -> str | None:
    try:
        library.verify(pinned)
    except InterlockError as error:
        return str(error)
    return None


def whole(home: Home, pinned: Pinned) -> SkillView:
    skill, tested, drifted = pinned.skill, results.last(home, pinned.hash), drift(pinned)
    return SkillView(
        name=pinned.name,
        description=skill.description,
        hash=pinned.hash,
        source=pinned.origin or None,
        signers=list(pinned.signers),
        pin="drifted" if drifted else "verified",
        drift=drifted,
        files=sorted(pinned.files, key=lambda path: (path not in _LEADING, "/" in path, path)),
        pathways=[_pathway(pinned, name, tested) for name in skill.pathways],
        blueprint=_blueprint(skill),
    )


def code(pinned: Pinned, path: str) -> Code:
    """One of the pinned files, whose bytes are checked against the pin as they are read."""
    try:
        data = copies.read(pinned, path, MOST_CODE_BYTES)
    except OSError as error:
        raise copies.drift(pinned.name, f"{path} cannot be read: {error.strerror}") from None
    size = pinned.files[path].size
    if b"\0" in data:
        return Code("", f"This is not text. It has {size:,} bytes.")
    note = f"Only the first {MOST_CODE_BYTES:,} of {size:,} bytes are shown."
    return Code(data.decode(errors="replace"), note if size > MOST_CODE_BYTES else "")


def _pathway(pinned: Pinned, name: str, tested: list[Result]) -> PathwayView:
    pathway = pinned.skill.pathways[name]
    return PathwayView(
        name=name,
        summary=pathway.summary,
        destructive=pathway.destructive,
        command=_command(f"{pinned.name}/{name}", pathway),
        diagram=_diagram(pinned.skill, name),
        inputs=[
            InputView(key, inputs.expected(each), each.description, inputs.is_required(each), each.default)
            for key, each in pathway.inputs.items()
        ],
        reads=pathway.reads,
        writes=pathway.writes + pathway.folders,
        hosts=pathway.hosts,
        secrets=(*pathway.secrets, *(f"{each} (if stored)" for each in pathway.optional_secrets)),
        requires=pathway.requires,
        produces=pathway.produces,
        environment=[f"{key}={value}" for key, value in pathway.environment.items()],
        checks=[describe.sentence(each) for each in pathway.checks],
        steps=[
            StepView(each.path, " ".join(each.interpreter), index >= len(pathway.steps))
            for index, each in enumerate(pathway.scripts)
        ],
        cases=len(pathway.cases),
        results=[each for each in tested if each.pathway == name and each.case],
    )


def _command(tool: str, pathway: Pathway) -> str:
    """Its blanks are plain words: a shell would take `<path>` for a redirection."""
    needed = [f"{name}={_blank(each)}" for name, each in pathway.inputs.items() if inputs.is_required(each)]
    return shlex.join(
        ["interlock", "skill", "run", tool, *(word for each in needed for word in ("--set", each))]
    )


def _blank(input: Input) -> str:
    return "TEXT" if input.type == "string" else input.type.upper()


def _diagram(skill: Skill, pathway: str) -> Layout | None:
    try:
        return blueprint.layout(skill, pathway)
    except InterlockError:  # too large to draw, which must not hide the rest
        return None


def _blueprint(skill: Skill) -> BlueprintView | None:
    outcome = blueprint.check(skill)
    if skill.blueprint is None or outcome is None:
        return None
    findings = list(wording.findings(skill.blueprint, outcome))
    return BlueprintView(outcome.passed, findings, list(wording.atoms(outcome)))
