"""What a path is by where it lies: outside the workspace, vital, temporary, a cache, or Interlock's own."""

import re
from functools import cached_property

from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import Disk
from interlock.model.change import is_within
from interlock.model.effect import UNKNOWN_TEXT

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_SHARED = re.compile(r"\.\w+-unix|(?:ssh|tmux|systemd-private|snap-private)-|krb5cc")
"""Names in a folder for temporary files that other programs depend on."""
_CACHE = re.compile(
    rf"/(?:\.cache|Library/Caches)/(?!huggingface|{UNKNOWN_TEXT})[^/]|/\.npm/_(?:cacache|npx|logs)(?:/|$)"
    r"|/(?:\.gradle/caches|\.cargo/registry|\.yarn/cache|\.bun/install/cache|go/pkg/mod"
    r"|Library/Developer/Xcode/DerivedData)(?:/|$)"
)


class Places:
    def __init__(self, context: Context, disk: Disk) -> None:
        self._context = context
        self._disk = disk
        self.workspace = disk.resolve(context.workspace)
        self.home = disk.resolve(context.home)

    @cached_property
    def temporary_folders(self) -> list[str]:
        own = self._context.environment.get("TMPDIR", "")
        folders = [*_TEMPORARY, *[own] * own.startswith("/")]
        return [folder for folder in map(self._disk.resolve, folders) if folder not in ("/", self.home)]

    def is_inside(self, path: str) -> bool:
        return is_within(path, self.workspace)

    def is_vital(self, path: str) -> bool:
        return is_within(self.home, path) or (is_within(self.workspace, path) and path != self.workspace)

    def _is_temporary(self, path: str, removes: bool) -> bool:
        for folder in self.temporary_folders:
            if path.startswith(folder + "/"):
                name = path[len(folder) + 1 :].partition("/")[0]
                own = f"{folder}/{name}"
                shared = _SHARED.match(name) or (
                    removes and not path[len(folder) :].strip("/" + UNKNOWN_TEXT)
                )
                if not shared and not is_within(self.home, own) and not is_within(self.workspace, own):
                    return True
        return False

    def guarded_in(self, folder: str) -> list[str]:
        return [path for path in self._context.guarded if is_within(path, folder)]

    def traits(self, path: str, *, removes: bool = True) -> set[str]:
        traits = {"vital", "folder"} if self.is_vital(path) else set()
        if any(is_within(path, guarded) for guarded in self._context.guarded):
            traits.add("guard")
        if not self.is_inside(path):
            traits.add("outside")
            if self._is_temporary(path, removes):
                traits.add("temporary")
            elif is_within(path, self.home) and _CACHE.match(path, len(self.home)):
                traits.add("rebuildable")
        return traits
