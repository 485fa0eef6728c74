"""Joins the dashboard's ES modules into one plain script, which takes one request and loads from `file://`."""

import json
import posixpath
import re
from pathlib import Path

_IMPORT = re.compile(r'^import (?:\* as )?(\w+|\{[^}]*\}) from "([^"]+)";', re.MULTILINE)
_LATER_IMPORT = re.compile(r'\bimport\("([^"]+)"\)')
_EXPORT = re.compile(r"^export (?=(?:async )?\w+ (\w+))", re.MULTILINE)
_LOADER = """"use strict";
const [$sources, $loaded] = [{}, {}];
const $load = (name) => ($loaded[name] ??= $sources[name]());
"""


def joined(folder: Path, entry: str) -> bytes:
    """`entry` and all that it imports. As in a browser, a module runs once, when it is first imported."""
    names, parts = [entry], [_LOADER]

    def load(path: str, within: str) -> str:
        if (name := posixpath.normpath(posixpath.join(within, "..", path))) not in names:
            names.append(name)
        return f"$load({json.dumps(name)})"

    def define(name: str) -> str:
        text = (folder / name).read_text(encoding="utf-8")
        text = _IMPORT.sub(lambda found: f"const {found[1]} = {load(found[2], name)};", text)
        text = _LATER_IMPORT.sub(lambda found: f"(async () => {load(found[1], name)})()", text)
        exported = ", ".join(_EXPORT.findall(text))
        return (
            f"$sources[{json.dumps(name)}] = () => {{\n{_EXPORT.sub('', text)}return {{ {exported} }};\n}};\n"
        )

    parts += map(define, names)  # which grows meanwhile
    return "\n".join([*parts, f"$load({json.dumps(entry)});\n"]).encode()
