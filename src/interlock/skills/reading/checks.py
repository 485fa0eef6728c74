"""Reads a pathway's checks and test cases."""

from collections.abc import Mapping

from interlock.policy.values import Words, listed
from interlock.skills.inputs import is_required
from interlock.skills.reading import files
from interlock.skills.reading.inputs import read_path, read_pattern
from interlock.skills.reading.tables import CaseTable, CheckTable, Field
from interlock.skills.skill import Case, Check, Input


def read_check(field: Field, raw: object, folder: str, inputs: Mapping[str, Input]) -> Check:
    """A check that could never fail, or never pass, is a mistake."""
    table = field.convert(raw, CheckTable)
    if table.script is not None:
        if table != CheckTable(script=table.script):
            raise field.error("a script is a check by itself", "Move the other keys to a check of their own.")
        return Check(script=files.step(field.at("script"), folder, table.script))
    about_content = table.not_empty or table.contains or table.pattern or table.json is not False
    if table.path is None and not about_content:
        raise field.error("it checks nothing", "Give a path, not_empty, contains, pattern, json or script.")
    if not table.exists and about_content:
        raise field.error("what does not exist has no content to check", "Remove `exists = false`.")
    return Check(
        path="" if table.path is None else read_path(field.at("path"), table.path, inputs),
        exists=table.exists,
        not_empty=table.not_empty,
        contains=listed(table.contains),
        pattern=read_pattern(field, table.pattern),
        is_json=table.json is not False,
        json=None if isinstance(table.json, bool) else table.json,
    )


def read_case(field: Field, raw: object, folder: str, inputs: Mapping[str, Input]) -> Case:
    """A case that expects to fail may give any inputs, since their refusal can be what it tests."""
    table = field.convert(raw, CaseTable)
    if not (table.fails or table.skip):
        for name in table.inputs:
            if name not in inputs:
                raise field.at("inputs", name).unknown("input", name, inputs or ["(it takes none)"])
        for name, input in inputs.items():
            if is_required(input) and name not in table.inputs:
                raise field.at("inputs").error(f"the input {name} is missing", "Give it a value.")
    expect = []
    for here, each in field.each("expect", table.expect):
        expect.append(read_check(here, each, folder, inputs))
        if expect[-1].script:
            raise here.error("a case cannot run a script", "Make it a check of the pathway.", near="script")
    return Case(
        name=table.name.strip(),
        fixture=table.fixture and files.fixture(field.at("fixture"), folder, table.fixture),
        setup=listed(table.setup),
        inputs={name: _text(value) for name, value in table.inputs.items()},
        secrets=table.secrets,
        expect=tuple(expect),
        fails=table.fails,
        skip="marked skip" if table.skip is True else table.skip or "",
        requires=read_programs(field, table.requires),
        probes=listed(table.probes),
    )


def read_programs(field: Field, names: Words) -> tuple[str, ...]:
    """The value of `requires`."""
    hint = "Give its name on PATH alone, with no version and no arguments."
    here = field.at("requires")
    return tuple(here.require(name, r"(/[\w.+/-]*)?\w[\w.+-]*", "a program", hint) for name in listed(names))


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
