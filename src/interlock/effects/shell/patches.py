"""The patch format of Codex, which is given to a host's tool or to the program `apply_patch`."""

import posixpath
import re
from collections.abc import Callable, Iterator

from interlock.effects.shell.call import Call
from interlock.effects.shell.values import Value

_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): ?(.*)", re.DOTALL)
_SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""What Rust trims, which is less than Python does."""
_UNCLEAR = re.compile(r"\A(?:\s|~(?:/|\Z))|[\x00-\x1f]")


def is_unclear(path: str) -> bool:
    """Codex drops a tab from some paths only, and keeps a first space or `~` that other hosts may not."""
    return _UNCLEAR.search(path) is not None


def _sections(text: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each header's kind and path, with the lines that are added under it."""
    kind, path, added = "", "", list[str]()
    for line in text.split("\n"):
        # In an update, a line that starts with a space is context, whatever follows.
        is_context = kind in ("Update File", "Move to") and line.startswith(" ")
        if not is_context and (header := _HEADER.fullmatch(line.strip(_SPACE))):
            if kind:
                yield kind, path, added
            kind, path, added = header[1], header[2], []
        elif line.startswith("+"):
            added.append(line[1:].removesuffix("\r") + "\n")
    if kind:
        yield kind, path, added


def read_patch(text: str, resolve: Callable[[str], str]) -> tuple[dict[str, str | None], list[str]]:
    """The paths that are written, each with its content if the patch gives all of it, and those deleted."""
    writes: dict[str, str | None] = {}
    deletes = []
    sections = [(kind, resolve(path), added) for kind, path, added in _sections(text)]
    for number, (kind, path, added) in enumerate(sections):
        is_moved = kind == "Update File" and any(
            each[0] == "Move to" for each in sections[number + 1 : number + 2]
        )
        if kind == "Delete File" or is_moved:  # even to its own path, which Codex writes and then removes
            deletes.append(path)
            if path in writes:
                writes[path] = None
        else:
            writes[path] = "".join(added) if kind == "Add File" else None
    return writes, deletes


def apply_patch(call: Call) -> Value:
    def resolve(path: str) -> str:
        if is_unclear(path):
            call.unknown("a patch with a path that could mean either of two files")
        return posixpath.normpath(path)  # Codex takes out `..` before it follows any link.

    patch = call.words[0] if call.words else call.state.stdin
    writes, deletes = read_patch(patch.text, resolve)
    if not patch.known:
        call.unknown("a patch known only at run time")
    for path in writes:
        call.use("write", Value(path, literal=patch.literal))
    for path in deletes:
        call.use("delete", Value(path, literal=patch.literal))
    return call.output()
