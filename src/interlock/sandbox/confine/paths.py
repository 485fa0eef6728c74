"""Comparing paths, and finding programs that no command can have planted."""

import hashlib
import os
from collections.abc import Iterable, Iterator

from interlock.model.change import is_within

_MAX_LINKS = 40

Identities = dict[str, tuple[int, ...]]


class RealPaths:
    """`os.path.realpath` for many paths at one moment. It looks at the folders that they share only once."""

    def __init__(self) -> None:
        self._known = {"": ""}

    def __call__(self, path: str) -> str:
        return (self._resolve(path) or "/") if path.startswith("/") else os.path.realpath(path)

    def _resolve(self, path: str) -> str:
        names = []
        while path not in self._known:
            path, _, name = path.rpartition("/")
            names.append(name)
        real = self._known[path]
        for name in reversed(names):
            path, real = f"{path}/{name}", f"{real}/{name}"
            if name in ("", ".", "..") or os.path.islink(real):
                real = os.path.realpath(real).rstrip("/")
            self._known[path] = real
        return real


def name_for(path: str) -> str:
    """Of a folder that stands for the path."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def identities(paths: Iterable[str]) -> Identities:
    """What tells each of them, and each folder above them, from another in its place."""
    found: Identities = {}
    for path in paths:
        while path not in found:
            try:
                status = os.lstat(path)
                found[path] = status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid
            except OSError:
                found[path] = ()
            path = os.path.dirname(path)
    return found


def find_program(name: str, path: str, workspace: str) -> str | None:
    """Look `name` up in the search path `path`, skipping whatever the workspace has a say in."""
    workspace = os.path.realpath(workspace)
    for folder in path.split(os.pathsep):
        program = os.path.join(folder, name)
        usable = os.path.isabs(folder) and os.path.isfile(program) and os.access(program, os.X_OK)
        # Nothing is writable when the workspace is the root, so nothing was planted there.
        if usable and (workspace == "/" or not passes_through(program, workspace)):
            return program
    return None


def passes_through(path: str, folder: str) -> bool:
    """Whether any step of resolving `path` is in `folder`: one link there redirects all the rest."""
    return any(is_within(step, folder) for step in steps(path))


def steps(path: str) -> Iterator[str]:
    """Each folder and link that resolving `path` meets, and where it ends."""
    here, names, links = "/", path.split("/"), 0
    while names and links <= _MAX_LINKS:
        yield (step := os.path.normpath(os.path.join(here, names.pop(0))))
        if os.path.islink(step):
            names = os.path.join(here, os.readlink(step)).split("/") + names
            here, links = "/", links + 1
        else:
            here = step
