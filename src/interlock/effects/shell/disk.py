"""The file system as the script would find it: what is there now, and what the script has done to it."""

import os
import posixpath
from collections.abc import Iterator
from functools import cache

from interlock.effects.shell import limits, patterns
from interlock.effects.shell.context import Files, Kind
from interlock.model.effect import UNKNOWN_TEXT

_PATH_MAX = 4096


def absolute(text: str, cwd: str) -> str | None:
    """None where not even the start of the path is known."""
    path = posixpath.join(cwd, text)
    return path if path.startswith("/") and not text.startswith(UNKNOWN_TEXT) else None


def normalise(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def above(path: str) -> Iterator[str]:
    """The path, and then each folder that holds it but the root."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]


def known_folder(path: str) -> str:
    """The path itself, or the innermost folder above its unknown part."""
    known, unknown, _ = path.partition(UNKNOWN_TEXT)
    return (known.rpartition("/")[0] or "/") if unknown else path


def can_exist(path: str) -> bool:
    try:
        return UNKNOWN_TEXT not in path and "\0" not in path and len(os.fsencode(path)) < _PATH_MAX
    except UnicodeEncodeError:
        return False


class Disk:
    def __init__(self, files: Files, work: limits.Work) -> None:
        self._work = work
        self._kind = cache(files.kind)
        self._resolve = cache(files.resolve)
        self._listdir = cache(files.listdir)
        self._added: dict[str, dict[str, Kind]] = {}
        self._removed: set[str] = set()
        self._entries_left = limits.DISK_ENTRIES

    def resolve(self, path: str) -> str:
        self._work.spend(path.count("/") // 16 * 16)
        if can_exist(path):
            return self._resolve(path)
        known, _, _ = path.partition(UNKNOWN_TEXT)
        folder = known.rpartition("/")[0]
        start = self._resolve(folder) if folder and can_exist(folder) else folder
        return normalise(start + path[len(folder) :])

    def entry(self, path: str) -> str:
        """The path with links followed in all but its last part, as `rm` and `mv` take it."""
        folder, name = posixpath.split(path)
        return self.resolve(path) if name in ("", ".", "..") else posixpath.join(self.resolve(folder), name)

    def kind(self, entry: str) -> Kind | None:
        folder, name = posixpath.split(entry)
        return self._added.get(folder, {}).get(name) or self.real_kind(entry)

    def real_kind(self, entry: str) -> Kind | None:
        """What is there before the script starts."""
        return self._kind(entry) if can_exist(entry) else None

    def real_names(self, folder: str) -> list[str]:
        return sorted(self._listdir(folder) or ())

    def is_folder(self, path: str) -> bool:
        return self.kind(self.resolve(path)) == "folder"

    def surely_folder(self, path: str, made: frozenset[str]) -> bool:
        real = self.resolve(path)
        return real in made or self.surely(real, "folder")

    def surely(self, real: str, kind: Kind) -> bool:
        """Whether this is there now, and the script has not removed it."""
        if self.real_kind(real) != kind:
            return False
        while real != "/" and real not in self._removed:
            real = posixpath.dirname(real)
        return real not in self._removed

    def add(self, entry: str, kind: Kind) -> None:
        folder, name = posixpath.split(entry)
        if can_exist(entry):
            self._added.setdefault(folder, {})[name] = kind

    def remove(self, entry: str) -> None:
        """The entry stays listed, since the command that removes it may not run."""
        self._removed.add(entry)

    def names(self, folder: str) -> list[str] | None:
        """None where the folder is unknown, or once too much has been listed."""
        real = self.resolve(folder)
        if self._entries_left < 0 or not can_exist(real) or (listed := self._listdir(real)) is None:
            return None
        names = {*listed, *self._added.get(real, ())}
        self._entries_left -= len(names) + 1
        return sorted(names) if self._entries_left >= 0 else None

    def glob(self, pattern: str, cwd: str, options: frozenset[str]) -> list[str] | None:
        """The matches, or None if they cannot be listed."""
        if not patterns.is_followed(pattern) or ("globstar" in options and "**" in pattern):
            return None
        if not pattern.startswith("/") and UNKNOWN_TEXT in cwd:
            return None
        found = [""]
        for index, part in enumerate(pattern.split("/")):
            found = [path + "/" for path in found] if index else found
            if not patterns.is_wild(part):
                found = [path + patterns.plain(part) for path in found]
                continue
            hidden = "dotglob" in options or patterns.plain(part).startswith(".")
            folders, found = found, []
            for folder in folders:
                if (names := self.names(posixpath.join(cwd, folder))) is None:
                    return None
                found += [folder + n for n in names if (hidden or n[0] != ".") and patterns.matches(part, n)]
        found = [path for path in found if self._exists(posixpath.join(cwd, path))]
        return sorted(found) if len(found) <= limits.MATCHES else None

    def _exists(self, path: str) -> bool:
        return self.is_folder(path) if path.endswith("/") else self.kind(self.entry(path)) is not None
