"""Comparing paths, and finding programs that no command can have planted."""

import hashlib
import os
from collections.abc import Iterable

from interlock.model.change import is_within

_MAX_LINKS = 40

Identities = dict[str, tuple[int, ...]]


class RealPaths:
    """Resolves many paths at one moment. It looks at the folders that they share only once."""

    def __init__(self) -> None:
        self._known = {"": ""}
        self._links: dict[str, bool] = {}

    def is_link(self, path: str) -> bool:
        if path not in self._links:
            self._links[path] = os.path.islink(path)
        return self._links[path]

    def __call__(self, path: str) -> str:
        """As `os.path.realpath`."""
        return (self._resolve(path) or "/") if path.startswith("/") else os.path.realpath(path)

    def _resolve(self, path: str) -> str:
        names = []
        while path not in self._known:
            path, _, name = path.rpartition("/")
            names.append(name)
        real = self._known[path]
        for name in reversed(names):
            path, real = f"{path}/{name}", f"{real}/{name}"
            if name in ("", ".", "..") or self.is_link(real):
                real = os.path.realpath(real).rstrip("/")
            self._known[path] = real
        return real

    def steps(self, path: str) -> list[str]:
        """Each folder and link that resolving `path` meets. If it exists, the last is its real path."""
        met, here, names, links = [], "", path.split("/")[::-1], 0
        while names and links <= _MAX_LINKS:
            if (name := names.pop()) not in ("", "."):
                here = here.rpartition("/")[0] if name == ".." else f"{here}/{name}"
            met.append(here or "/")
            if self.is_link(met[-1]):
                target = os.readlink(here)
                names += reversed(target.split("/"))
                here, links = "" if target.startswith("/") else here.rpartition("/")[0], links + 1
        return met


def passes_through(steps: Iterable[str], folder: str) -> bool:
    """Whether any step is in `folder`: one link there redirects all the rest."""
    return any(is_within(step, folder) for step in steps)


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
    workspace = (real := RealPaths())(workspace)
    for folder in path.split(os.pathsep):
        program = os.path.join(folder, name)
        usable = os.path.isabs(folder) and os.path.isfile(program) and os.access(program, os.X_OK)
        # Nothing is writable when the workspace is the root, so nothing was planted there.
        if usable and (workspace == "/" or not passes_through(real.steps(program), workspace)):
            return program
    return None
