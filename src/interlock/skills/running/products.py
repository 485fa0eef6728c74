"""Reads the workspace as the steps have left it, from outside their sandbox and after their end."""

import hashlib
import os
import stat
from collections.abc import Collection
from contextlib import suppress

from interlock.model.change import is_within, parent_of
from interlock.sandbox.stage.scan import OPAQUE
from interlock.sandbox.stage.veil import is_among

_MOST_LINKS = 40


class Aftermath:
    """A stage's upper layer over the real files. No link leads it out of the workspace."""

    def __init__(self, workspace: str, tree: str, hidden: Collection[str]) -> None:
        self._workspace, self._tree, self._hidden = workspace, tree, hidden

    def read(self, path: str, most: int) -> bytes | None:
        """A file's first bytes, or a folder's names."""
        with suppress(OSError):
            real, layers = self._find(path)
            if layers and os.path.isdir(layers[0]):
                names = {name for layer in layers for name in os.listdir(layer)}
                return os.fsencode(
                    "\n".join(sorted(name for name in names if self._enter(real, layers, name)))
                )
            if layers and os.path.isfile(layers[0]):
                with open(layers[0], "rb") as file:
                    return file.read(most)
        return None

    def trace(self, path: str, most: int) -> bytes | None:
        """Like `read`, but None only where there is surely nothing, not even a link or a locked file."""
        folder, name = os.path.split(path)
        with suppress(OSError):
            if not self._enter(*self._find(folder), name):
                return None
        return b""

    def digest(self, path: str) -> str | None:
        """Of a file, or of what was written in a folder. None unless the steps have written there."""
        with suppress(OSError):
            real, layers = self._find(path)
            if layers and layers[0] == self._tree + real and not _has_only_a_new_mode(layers[0], real):
                return _of_folder(layers[0]) if os.path.isdir(layers[0]) else _of_file(layers[0])
        return None

    def _find(self, path: str) -> tuple[str, list[str]]:
        """Where it leads, and the entries that make up what is there, the topmost first."""
        top = self._workspace, [self._tree + self._workspace, self._workspace]
        trail, names, links = [top], path.split("/"), 0
        while names:
            (real, layers), name = trail[-1], names.pop(0)
            if name == ".." and len(trail) > 1:
                trail.pop()
            elif name not in ("", "."):
                if name == ".." or links > _MOST_LINKS:
                    raise OSError("it leads nowhere in the workspace")
                if not (found := self._enter(real, layers, name)):
                    return "", []
                if not os.path.islink(found[0]):
                    trail.append((f"{real}/{name}", found))
                    continue
                target, links = os.readlink(found[0]), links + 1
                if os.path.isabs(target):
                    if not is_within(target, self._workspace):
                        raise OSError("it leads out of the workspace")
                    trail, target = [top], target[len(self._workspace) :]
                names = target.split("/") + names
        return trail[-1]

    def _enter(self, real: str, layers: list[str], name: str) -> list[str]:
        found: list[str] = []
        for path in (f"{layer}/{name}" for layer in layers):
            if parent_of(path) == real and is_among(path, self._hidden):
                continue
            try:
                mode = os.lstat(path).st_mode
            except (FileNotFoundError, NotADirectoryError):
                continue
            if not stat.S_ISDIR(mode):
                # On a stage, a character device stands for what was deleted.
                return found or [path] * (not stat.S_ISCHR(mode))
            found.append(path)
            with suppress(OSError):
                if os.getxattr(path, OPAQUE) == b"y":
                    break
        return found


def _has_only_a_new_mode(staged: str, real: str) -> bool:
    """`chmod` too brings a file onto the stage."""
    with suppress(OSError):
        new, old = os.lstat(staged), os.lstat(real)
        return new.st_mode != old.st_mode and new.st_mtime_ns == old.st_mtime_ns
    return False


def _of_file(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_folder(top: str) -> str:
    """Over each regular file's digest, two spaces, path and a NUL, in the order of the paths' bytes."""
    paths, folders = [], [top]
    while folders:  # `os.walk` would pass over what it cannot read.
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif stat.S_ISREG(entry.stat(follow_symlinks=False).st_mode):
                    paths.append(entry.path)
    digest = hashlib.sha256()
    for path in sorted(paths, key=os.fsencode):
        digest.update(os.fsencode(f"{_of_file(path)}  {path[len(top) + 1 :]}\0"))
    return digest.hexdigest()
