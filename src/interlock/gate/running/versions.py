"""Which files say what a command does, and a digest of them. A yes to `sh deploy.sh` is a yes to that script.

Files that those load in turn are not followed.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.store.database import is_database_file

VERSION = "version"
"""The kind of the effect that stands for those files in a scope. No rule ever sees one."""
INTERPRETER = re.compile(r"(ba|da|z|k)?sh|source|\.|python[0-9.]*|node|ruby|perl|php")
_SOURCE = re.compile(r"\S+\.(py|[cm]?[jt]s|sh|rb|pl|php|go)")
_MOST_HASHED_BYTES = 64 << 20
"""A larger file counts as changed whenever its inode has."""
_RECIPES = {
    **dict.fromkeys(("make", "gmake"), ("GNUmakefile", "makefile", "Makefile")),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
}
_FILE_OPTIONS = ("-f", "--file", "--filename", "--makefile", "--justfile")
_FOLDER_OPTIONS = ("cd", "pushd", "-C", "--directory", "--prefix", "--dir", "--cwd")
_FORCED = ("rm", "cp", "mv", "ln", "git", "test", "[", "[[", "tail", "tar", "gzip")
"""Their `-f` names no file of instructions."""


def version_of_file(path: str) -> str:
    status = os.stat(path)
    if status.st_size > _MOST_HASHED_BYTES or is_database_file(path):
        return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def versions(action: Action, effects: Sequence[Effect]) -> list[Effect]:
    """One effect, or none if the command takes its instructions from no file. It reads the disk."""
    if not (paths := sorted(set(_instructions(action, effects)))):
        return []
    digest, names = hashlib.sha256(), []
    for path in paths:
        with suppress(OSError, ValueError):
            if os.path.isfile(path):
                digest.update(os.fsencode(f"{path}\0{version_of_file(path)}\0"))
                names.append(os.path.basename(path))
    # In groups, since a long run of digits would be scrubbed as a card number.
    return [Effect(VERSION, target=f"{', '.join(names) or 'no file'} at {digest.digest()[:16].hex('_', 4)}")]


def _instructions(action: Action, effects: Sequence[Effect]) -> Iterator[str]:
    """Paths that need not exist. An effect does not say in which folder it runs, so each is tried."""
    commands = dict.fromkeys(each.argv for each in effects if each.kind == "process.exec" and each.argv)
    folders, names = dict.fromkeys((action.cwd, action.workspace)), set[str]()
    last = action.cwd
    for argv in commands:
        program = os.path.basename(argv[0])
        names.update(_RECIPES.get(program, ()), argv[:1] if "/" in argv[0] else ())
        is_interpreter = INTERPRETER.fullmatch(program)
        if is_interpreter or "run" in argv[1:2]:  # as in `uv run job.py`
            names.update(word for word in argv[1:] if _SOURCE.fullmatch(word))
        if is_interpreter and (operands := [word for word in argv[1:] if not word.startswith("-")]):
            module = operands[0].replace(".", "/")
            if "-m" in argv[1:3]:
                names.update((f"{module}.py", f"{module}/__main__.py"))
            elif not {"-c", "-e"} & set(argv[1:3]):
                names.add(operands[0])
        for option, value in (*pairwise(argv), *(word.partition("=")[::2] for word in argv)):
            if value and option in _FOLDER_OPTIONS:
                last = os.path.normpath(os.path.join(last, value))
                folders.update(dict.fromkeys((last, os.path.normpath(os.path.join(action.cwd, value)))))
            elif value and option in _FILE_OPTIONS and program not in _FORCED:
                names.add(value)
    yield from (os.path.normpath(os.path.join(folder, name)) for folder in folders for name in names)
    interpreters = {argv for argv in commands if INTERPRETER.fullmatch(os.path.basename(argv[0]))}
    is_piped = any(len(argv) == 1 or argv[-1] in ("-", "-s") for argv in interpreters)
    for each in effects:
        path = each.path if each.kind == "file.read" else None
        if path and (is_piped or each.argv in interpreters or path.endswith(".sql")):
            yield path
