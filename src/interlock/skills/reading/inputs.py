"""Reads a pathway's `inputs`, and the fields that can name them."""

import posixpath
import re
from collections.abc import Collection
from typing import Final, cast, get_args

from msgspec.structs import replace

from interlock.skills.declared import PLACEHOLDER, leaves
from interlock.skills.inputs import as_text, check_pattern
from interlock.skills.patterns import compiled
from interlock.skills.reading.tables import Field, InputTable
from interlock.skills.skill import FOLDER, WORKSPACE, Input, InputError, InputType
from interlock.skills.variables import NAME, is_reserved

MOST_INPUTS: Final = 100

_TYPES: Final = get_args(InputType)
_ONLY_FOR: Final = {
    "pattern": ("string", "path"),
    "minimum": ("integer", "number"),
    "maximum": ("integer", "number"),
    "choices": ("choice",),
}


def read_inputs(field: Field, tables: dict[str, object]) -> dict[str, Input]:
    """Each is the name of a type, or a table."""
    field.limit(tables, MOST_INPUTS)
    for name in tables:
        if is_reserved(_variable(field, name)):
            raise field.at(name).error(
                f"a variable named {name} can change what runs, so it cannot be an input",
                f"Rename it, for instance to INPUT_{name.upper()}_VALUE.",
                near=name,
            )
    return {name: _input(field.at(name), name, table) for name, table in tables.items()}


def read_environment(field: Field, table: dict[str, str], inputs: Collection[str]) -> dict[str, str]:
    """The skill may set what a caller may not, but it cannot hand that choice on."""
    for name, template in table.items():
        if _variable(field, name) in inputs or name.startswith("INTERLOCK_"):
            raise field.at(name).error(f"{name} is set already", "Choose another name.", near=name)
        named = _placeholders(field.at(name), template, [*inputs, WORKSPACE, FOLDER])
        if is_reserved(name) and any(each in inputs for each in named):
            raise field.at(name).error(f"{name} would let an input change what runs", "Give a fixed value.")
    return table


def read_path(field: Field, template: str, inputs: Collection[str], *, is_glob: bool = False) -> str:
    """A path of the workspace, in its plain spelling."""
    _placeholders(field, template, inputs)
    if leaves(template) or template.startswith(("~", "$HOME")):
        hint = "Write it relative to the workspace, without `..`."
        raise field.error(f"{template!r} leaves the workspace", hint, near=template)
    if not template.strip() or template.startswith("!"):
        hint = 'List the paths themselves. "." is the whole workspace.'
        raise field.error("a path cannot be empty, or be left out with `!`", hint, near=template)
    if not is_glob and "*" in template:
        hint = "Name one file or folder. Patterns go in `reads` and `writes`."
        raise field.error(f"{template!r} is a pattern", hint, near=template)
    if is_glob and "${" in template and "[" in template:
        # Between brackets, no escaping keeps a value such as `a-z` from being a pattern.
        raise field.error(f"{template!r} has both an input and a `[`", "Use `?` instead.", near=template)
    return posixpath.normpath(template)


def read_pattern(field: Field, pattern: str) -> str:
    """Refuse now what RE2 would refuse in a run."""
    try:
        if pattern:
            compiled(pattern)
    except ValueError as error:
        hint = "Write it in RE2's syntax, which has no look-around and no back-references."
        raise field.at("pattern").error(f"not a regular expression: {error}", hint, near="pattern") from None
    return pattern


def _variable(field: Field, name: str) -> str:
    hint = "Use up to 100 letters, digits and '_', with no digit first."
    return field.at(name).require(name, NAME, "the name of a variable", hint)


def _placeholders(field: Field, template: str, known: Collection[str]) -> list[str]:
    named: list[str] = PLACEHOLDER.findall(template)
    for name in named:
        if name not in known:
            hint = f"It can name: {', '.join(known)}." if known else "Declare it in `inputs`."
            raise field.error(f"${{{name}}} is not an input", hint, near=template)
    for bare, braced in re.findall(r"\$(\w+)|\{(\w+)\}", PLACEHOLDER.sub("/", template)):
        if (name := bare or braced) in known:
            raise field.error(f"{name} is not put in like this", f"Write ${{{name}}}.", near=template)
    return named


def _input(field: Field, name: str, raw: object) -> Input:
    table = InputTable(raw) if isinstance(raw, str) else field.convert(raw, InputTable)
    kind = table.type.lower() or ("choice" if table.choices else "string")
    if kind not in _TYPES:
        raise field.at(*() if isinstance(raw, str) else ("type",)).unknown("type", table.type, _TYPES)
    for key, types in _ONLY_FOR.items():
        if getattr(table, key) not in (None, "", ()) and kind not in types:
            raise field.at(key).error(f"it has no meaning for a {kind}", f"It is for: {', '.join(types)}.")
    if kind == "choice" and not table.choices:
        raise field.error("it has nothing to choose from", 'Write { choices = ["a", "b"] }.', near=name)
    if table.minimum is not None and table.maximum is not None and table.minimum > table.maximum:
        raise field.at("minimum").error("it is above the maximum", "Swap the two.")
    input = Input(
        type=cast(InputType, kind),
        description=table.description.strip(),
        optional=table.optional,
        pattern=read_pattern(field, table.pattern),
        minimum=table.minimum,
        maximum=table.maximum,
        choices=tuple(dict.fromkeys(map(str, table.choices))),
    )
    if table.default is None:
        return input
    try:
        default = as_text(name, input, table.default)
        if kind == "path":
            default = read_path(field.at("default"), default, ())
        check_pattern(name, input, default)
    except InputError as error:
        raise field.at("default").error(str(error), error.hint, near="default") from None
    return replace(input, optional=True, default=default)
