"""Reads a skill's folder. Only authors and `skill add` come here: a run uses the stored Skill."""

import os
import re
from collections.abc import Collection
from typing import Any, Final

import msgspec

from interlock.formats.hosts import plain_host
from interlock.model.errors import PolicyError
from interlock.policy.source import S, Source, read_toml
from interlock.policy.terms import SECRET_NAME
from interlock.policy.values import Words, listed
from interlock.skills.blueprint.data import Blueprint, Transition
from interlock.skills.reading import files, prose
from interlock.skills.reading.checks import read_case, read_check, read_programs
from interlock.skills.reading.inputs import read_environment, read_inputs, read_path
from interlock.skills.reading.prices import read_account, read_price
from interlock.skills.reading.tables import MOST_PATHWAYS, Field, FileTable, PathwayTable
from interlock.skills.skill import Pathway, Skill, SkillError
from interlock.skills.variables import NAME

MOST_STEPS: Final = 100
MOST_SECONDS: Final = 7 * 86_400

_NAME: Final = r"\w[\w.-]{0,63}"
_SKILL: Final = f"({_NAME}:)?{_NAME}"
_NAME_HINT: Final = "up to 64 ASCII letters, digits, '_', '.' and '-', with neither of the last two first"


def read(folder: str | os.PathLike[str], name: str | None = None) -> Skill:
    """The skill is named after its folder, unless `name` is given. Raises SkillError."""
    folder = os.fspath(folder)
    if not os.path.isdir(folder):
        raise SkillError(f"{folder} is not a folder", hint="Give the folder that holds skill.toml.")
    name = name_of(folder, name)
    text = files.text_of(folder, "skill.toml", "Describe its pathways there. `skill new` writes an example.")
    field = Field(Source(os.path.join(folder, "skill.toml"), text.encode()))
    try:
        document = read_toml(field.source)
    except PolicyError as error:
        hint = "Correct the syntax. Text goes in straight quotes, and { … } stays on one line."
        raise SkillError(str(error), hint=hint) from None
    try:
        field.screen(document)
        table = field.convert(document, FileTable)
        author = "" if table.author is None else read_account(field.at("author"), table.author)
        parents = _parents(field.at("ancestors"), table.ancestors)
        pathways = _pathways(field.at("pathway"), table.pathway, folder, author or name.rpartition(":")[2])
        blueprint = None if table.blueprint is None else _blueprint(field.at("blueprint"), table.blueprint)
    except PolicyError as error:
        raise SkillError(str(error), hint=error.hint) from None
    return Skill(name, prose.description(folder), pathways, blueprint, author, parents)


def name_of(folder: str, given: str | None = None) -> str:
    """The name that the skill in this folder goes by."""
    name = given or os.path.basename(os.path.abspath(folder))
    if not re.fullmatch(_SKILL, name, re.ASCII):
        raise SkillError(f"{name!r} cannot be a skill's name", hint=f"Name its folder with {_NAME_HINT}.")
    return name


def _pathways(field: Field, tables: dict[str, Any], folder: str, vendor: str) -> dict[str, Pathway]:
    if not tables or not isinstance(tables.get("steps", {}), dict):
        raise field.error("the skill has no pathway", "Start each one with [pathway.NAME].")
    field.limit(tables, MOST_PATHWAYS)
    for name in tables:
        field.at(name).require(name, _NAME, "a pathway's name", f"Use {_NAME_HINT}.")
    return {name: _pathway(field.at(name), table, folder, vendor) for name, table in tables.items()}


def _pathway(field: Field, raw: object, folder: str, vendor: str) -> Pathway:
    if isinstance(raw, dict) and "steps" not in raw and raw.keys() <= {*PathwayTable.__struct_fields__}:
        raise field.error(
            "missing key `steps`", "List the scripts to run. If you meant another pathway, correct the name."
        )
    table = field.convert(raw, PathwayTable)
    inputs = read_inputs(field.at("inputs"), table.inputs)
    environment = read_environment(field.at("environment"), table.environment, inputs)
    if not table.steps:
        raise field.at("steps").error("it is empty", "List the scripts to run.")
    field.at("steps").limit(listed(table.steps), MOST_STEPS)
    if table.timeout is not None and not 0 < table.timeout <= MOST_SECONDS:
        raise field.at("timeout").error("it is out of range", f"Give seconds, up to {MOST_SECONDS}.")
    taken = {*inputs, *environment}

    def paths(key: str, *, is_glob: bool = False) -> tuple[str, ...]:
        templates = listed(getattr(table, key))
        return tuple(read_path(field.at(key), each, inputs, is_glob=is_glob) for each in templates)

    return Pathway(
        summary=table.summary.strip(),
        inputs=inputs,
        steps=tuple(files.step(field.at("steps"), folder, name) for name in listed(table.steps)),
        requires=read_programs(field, table.requires),
        reads=None if table.reads is None else paths("reads", is_glob=True),
        writes=paths("writes", is_glob=True),
        hosts=tuple(_host(field.at("hosts"), host) for host in listed(table.hosts)),
        secrets=_secrets(field.at("secrets"), table.secrets, taken),
        optional_secrets=_secrets(field.at("optional_secrets"), table.optional_secrets, taken),
        produces=paths("produces"),
        checks=tuple(read_check(*each, folder, inputs) for each in field.each("check", table.check)),
        destructive=table.destructive,
        timeout=table.timeout,
        cases=tuple(read_case(*each, folder, inputs) for each in field.each("case", table.case)),
        price=None if table.price is None else read_price(field.at("price"), table.price, vendor),
        environment=environment,
        folders=paths("folders"),
    )


def _host(field: Field, text: str) -> str:
    hint = "Give a name or an address alone, with no scheme, port, path or input. `*` matches any text."
    return field.require(plain_host(text), r"[\w.*-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", "a host", hint)


def _secrets(field: Field, entries: Words, taken: Collection[str]) -> tuple[str, ...]:
    for entry in listed(entries):
        # The entry is not repeated, since it may be a value that was pasted by mistake.
        if not re.fullmatch(f"{NAME}(={SECRET_NAME})?", entry):
            hint = 'Write "NAME" or "VARIABLE=name", and store the value with `interlock secret set`.'
            raise field.error("an entry is not the name of a secret", hint, near=entry)
        variable = entry.partition("=")[0]
        if variable in taken or variable.startswith("INTERLOCK_"):
            raise field.error(f"{variable} is set already", "Choose another name.", near=entry)
    return listed(entries)


def _parents(field: Field, names: Words) -> tuple[str, ...]:
    hint = "Give the name under which it is pinned."
    checked = (field.require(name, _SKILL, "a skill's name", hint) for name in listed(names))
    return tuple(dict.fromkeys(checked))


def _blueprint(field: Field, raw: object) -> Blueprint:
    """Only its shape. What its names and expressions mean is for `blueprint.check`."""
    if isinstance(raw, dict):
        for here, table in field.each("transition", raw.get("transition", [])):
            _renamed(here, table, Transition)
    return _renamed(field, raw, Blueprint)


def _renamed(field: Field, raw: object, shape: type[S]) -> S:
    """Convert to a Struct whose keys, such as `from`, are not the names of its fields."""
    keys = [
        (each.encode_name, each.type, *(() if each.required else (None,)))
        for each in msgspec.structs.fields(shape)
    ]
    field.convert(raw, msgspec.defstruct(shape.__name__, keys, kw_only=True))  # type: ignore[arg-type]
    return msgspec.convert(raw, shape)
