"""Finds the files that a skill names, none of which may lie outside its folder."""

import os
import posixpath
from typing import Final

from interlock.policy.source import Spot
from interlock.skills.declared import leaves
from interlock.skills.skill import SkillError, Step

MOST_BYTES: Final = 1 << 20

_BY_ENDING: Final = {
    ".sh": "bash",
    ".bash": "bash",
    ".py": "python3",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".rb": "ruby",
    ".pl": "perl",
}
_SHELLS: Final = frozenset({"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"})
_PROGRAMS: Final = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BOM: Final = b"\xef\xbb\xbf"
_COPY_IT: Final = "Copy it into the skill's folder, and name it from there."


def text_of(folder: str, name: str, hint: str) -> str:
    """One of the two files that describe a skill. `hint` says what to do if it is missing."""
    path = os.path.join(folder, name)
    if not _is_inside(folder, path):
        raise SkillError(f"{path} is a link out of the skill's folder", hint="Put the file itself there.")
    if not os.path.isfile(path):
        raise SkillError(f"{folder} has no file {name}", hint=hint)
    data = _start_of(path)
    if len(data) > MOST_BYTES:
        raise SkillError(f"{path} is larger than {MOST_BYTES >> 20} MiB", hint="Move data to other files.")
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        line = data.count(b"\n", 0, data.index(0)) + 1
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    raise SkillError(f"{path}, line {line}: the text is not UTF-8", hint="Save it as UTF-8.")


def step(spot: Spot, folder: str, name: str) -> Step:
    """Work out now what starts the file, so that a run needs neither its mode nor a look inside."""
    path = _find(spot, folder, name)
    if not os.path.isfile(path):
        hint = "Name a file of the skill. A step takes no arguments: put a command line in a script."
        raise spot.error(f"the skill has no file {name!r}", hint, near=name)
    name, data = posixpath.normpath(name), _start_of(path)
    if data.startswith(_PROGRAMS):
        if not os.stat(path).st_mode & 0o100:
            raise spot.error(f"the program {name!r} is not executable", "Run `chmod +x` on it.", near=name)
        return Step(name)
    first = data.removeprefix(_BOM).partition(b"\n")[0]
    if b"\0" in first:
        raise spot.error(f"{name!r} is not a script in UTF-8", "Save it as UTF-8.", near=name)
    words = _interpreter(spot, name, first)
    is_shell = not _SHELLS.isdisjoint(map(posixpath.basename, " ".join(words).split()))
    if b"\r" in first.rstrip(b"\r") or (is_shell and b"\r\n" in data.partition(b"\0")[0]):
        hint = "Save it with LF line ends. In git, `* -text` in .gitattributes keeps them."
        raise spot.error(f"{name!r} has CRLF or CR line ends, which it cannot run with", hint, near=name)
    if is_shell and data.startswith(_BOM):
        hint = "Save it as UTF-8 without one."
        raise spot.error(f"{name!r} starts with a byte order mark, which a shell runs", hint, near=name)
    return Step(name, words)


def fixture(spot: Spot, folder: str, name: str) -> str:
    """The plain spelling of a folder of the skill."""
    path = _find(spot, folder, name)
    if not os.path.isdir(path):
        raise spot.error(f"the skill has no folder {name!r}", "Name a folder of the skill.", near=name)
    for parent, folders, files in os.walk(path):
        for entry in (os.path.join(parent, each) for each in folders + files):
            if os.path.islink(entry) and not _is_inside(folder, entry):
                raise spot.error(f"{entry!r} is a link out of the skill's folder", _COPY_IT, near=name)
    return posixpath.normpath(name)


def _interpreter(spot: Spot, name: str, first: bytes) -> tuple[str, ...]:
    line = first[2:].decode(errors="replace").strip() if first.startswith(b"#!") else ""
    words = line.split() or _BY_ENDING.get(posixpath.splitext(name)[1].lower(), "").split()
    hint = "Start it with a line such as #!/bin/sh or #!/usr/bin/env python3."
    if not words:
        raise spot.error(f"{name!r} does not say what runs it", hint, near=name)
    if "/" in words[0] and not words[0].startswith("/"):
        raise spot.error(f"{name!r} would be run by a file of the workspace", hint, near=name)
    # `env -S` splits the rest by itself, with quotes.
    return tuple(line.split(None, 1) if words[1:2] == ["-S"] else words)


def _find(spot: Spot, folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    if leaves(name) or not _is_inside(folder, path):
        raise spot.error(f"{name!r} leaves the skill's folder", _COPY_IT, near=name)
    return path


def _is_inside(folder: str, path: str) -> bool:
    return f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(folder)}/")


def _start_of(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MOST_BYTES + 1)
    except OSError as error:
        raise SkillError(f"cannot read {path}: {error.strerror}", hint="Check its permissions.") from None
