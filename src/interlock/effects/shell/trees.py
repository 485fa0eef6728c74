"""What lies in a folder that a command removes, and which of it a build would make again."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from interlock.effects.rebuildable import find_rebuildable
from interlock.effects.shell import limits
from interlock.effects.shell.context import Context, Kind, Repositories
from interlock.effects.shell.disk import Disk, above
from interlock.model.change import Change, Entry, is_within
from interlock.model.errors import StageError

_LEFTOVER = re.compile(
    r"\.(?:log(?:\.\d+)?|tmp|temp|sw[op]|pid|rej|prof|stackdump)$|/(?:nohup\.out|Thumbs\.db|core\.\d+)$"
    r"|/(?:coverage\.(?:xml|out|json)|lcov\.info|junit\.xml|\.coverage\.[^/]+)$"
    r"|/(?:\.?te?mp|test-results|playwright-report)(?:/|$)"
)
_BACKUP = re.compile(r"(.+)(?:\.bak|\.orig|~)", re.DOTALL)
_PLACEHOLDERS = ("/.gitkeep", "/.gitignore", "/.keep")


class Item(NamedTuple):
    path: str
    kind: Kind | None
    rebuildable: bool


class Trees:
    def __init__(self, context: Context, repositories: Repositories, disk: Disk, workspace: str) -> None:
        self._settings = context.settings
        self._repositories = repositories
        self._disk = disk
        self._workspace = workspace
        self._tracked: dict[str, bool] = {}
        self._children: dict[str, list[Item]] = {}
        self._entries_left = limits.REMOVED_ENTRIES
        self.cut_short: list[str] = []
        """The folders that held more than could be listed."""

    def item(self, path: str) -> Item:
        return self._items(posixpath.dirname(path), [path])[0]

    def below(self, folder: str) -> Iterator[Item]:
        """The nearest first. Neither a git directory nor a rebuildable folder is entered."""
        pending = deque([folder])
        while pending:
            parent = pending.popleft()
            if parent not in self._children:
                names = self._disk.real_names(parent)
                if len(names) > self._entries_left:
                    self.cut_short.append(folder)
                    names = names[: self._entries_left]
                    pending.clear()
                self._entries_left -= len(names)
                self._children[parent] = self._items(parent, [posixpath.join(parent, n) for n in names])
            for item in self._children[parent]:
                yield item
                if item.kind == "folder" and not item.rebuildable and not item.path.endswith("/.git"):
                    pending.append(item.path)

    def is_leftover(self, path: str) -> bool:
        """A log, a tool's temporary file, or the backup of a file that is still there."""
        if not is_within(path, self._workspace):
            return False
        backup = _BACKUP.fullmatch(path)
        return bool(
            _LEFTOVER.search(path, len(self._workspace)) or (backup and self._disk.real_kind(backup[1]))
        )

    def _items(self, parent: str, paths: list[str]) -> list[Item]:
        folders = [folder for folder in above(parent) if is_within(folder, self._workspace)]
        changes = [
            _removal(path, self._disk.real_kind(path) or "folder") for path in (*folders[::-1], *paths)
        ]
        changes += [_removal(path, "file") for path in paths if self._disk.real_kind(path) is None]
        rebuildable = find_rebuildable(changes, self._workspace, self._settings, self)
        return [Item(path, self._disk.real_kind(path), path in rebuildable) for path in paths]

    # The rest is what `find_rebuildable` asks.

    def exists(self, path: str, *, staged: bool) -> bool:
        return self._disk.real_kind(path) is not None

    def content(self, path: str, limit: int, *, staged: bool) -> bytes:
        return self._repositories.start(path, limit)

    def tracked(self, paths: Iterable[str]) -> set[str]:
        paths = [path for path in paths if self._disk.real_kind(path)]
        new = [path for path in paths if path not in self._tracked]
        if new and (root := self._repositories.work_tree(posixpath.dirname(new[0]))):
            try:
                files = [f for f in self._repositories.tracked(root, new) if not f.endswith(_PLACEHOLDERS)]
            except StageError:
                files = new
            holding = {folder for file in files for folder in above(file)}
            self._tracked.update({path: path in holding for path in new})
        return {path for path in paths if self._tracked.get(path)}


def _removal(path: str, kind: Kind) -> Change:
    # The mode is not known, so any file may turn out to be a compiled program.
    return Change(path, Entry(kind, 0o700, 0, 0, 0, 0), None)
