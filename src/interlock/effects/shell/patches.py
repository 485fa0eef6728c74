"""The patch format of Codex, which is given to a host's tool or to the program `apply_patch`."""

import re
from collections.abc import Callable

from interlock.effects.shell.call import Call
from interlock.effects.shell.values import Value

_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)", re.DOTALL)


def read_patch(text: str, resolve: Callable[[str], str]) -> tuple[dict[str, str | None], list[str]]:
    """The paths that are written, each with its content if the patch gives all of it, and those deleted."""
    writes: dict[str, list[str] | None] = {}
    deletes = []
    lines: list[str] = []
    path = ""
    for line in text.split("\n"):
        if header := _HEADER.fullmatch(line.strip()):
            kind, previous, path, lines = header[1], path, resolve(header[2]), []
            if kind == "Move to" and previous not in ("", path):
                writes.pop(previous, None)
                deletes.append(previous)
            if kind == "Delete File":
                deletes.append(path)
            else:
                writes[path] = lines if kind == "Add File" else None
        elif line.startswith("+"):
            lines.append(line[1:] + "\n")
    return {path: None if lines is None else "".join(lines) for path, lines in writes.items()}, deletes


def apply_patch(call: Call) -> Value:
    patch = call.words[0] if call.words else call.state.stdin
    writes, deletes = read_patch(patch.text, str.strip)
    if not (patch.known or writes or deletes):
        call.unknown("a patch known only at run time")
    for path in writes:
        call.use("write", Value(path, literal=patch.literal))
    for path in deletes:
        call.use("delete", Value(path, literal=patch.literal))
    return call.output()
