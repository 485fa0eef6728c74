"""Turns an overlay's upper layer into a list of changes, and leaves it a plain tree of new files."""

import errno
import os
import stat
import time
from collections.abc import Iterable
from contextlib import ExitStack

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.change import Change, Entry, in_tree_order, is_folder, parent_of
from interlock.model.errors import StageError
from interlock.sandbox.stage.entries import (
    enter_folder,
    entry_of,
    permitted,
    read_entry,
    walk,
    with_digest,
)

_OVERLAY = "user.overlay."
OPAQUE = "user.overlay.opaque"
_ORIGIN = "user.overlay.origin"
_SECOND = 1_000_000_000


class Period(Struct, frozen=True):
    """The time during which a command ran, as file systems stamp it."""

    start: int
    start_steady: int

    @classmethod
    def begin(cls) -> "Period":
        return cls(time.time_ns(), time.clock_gettime_ns(time.CLOCK_BOOTTIME))

    def wait_for_file_clock(self) -> None:
        """File times come from a clock that lags by a tick. Once it is past the start, every edit shows."""
        coarse_clock = 5
        for _ in range(40):
            if time.clock_gettime_ns(coarse_clock) > self.start:
                return
            time.sleep(0.0005)

    def bounds(self) -> tuple[int, int]:
        """The earliest and latest stamp of an edit since the start, even if the clock was set meanwhile."""
        elapsed = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - self.start_steady
        now = time.time_ns()
        set_back = now - elapsed < self.start - _SECOND // 100
        return now - elapsed if set_back else self.start, max(now, self.start + elapsed) + 3600 * _SECOND


class _Folder(Struct, frozen=True):
    path: str
    real: Entry | None
    """None where the workspace has no folder, so that nothing below it is looked up."""
    opaque: bool
    """The stage hides what the real folder holds."""
    arrived: bool
    """The real folder was moved here during the run, so old stamps below it prove nothing."""


class Scan:
    def __init__(self, tree: str, period: Period, landed_meanwhile: Iterable[Change]) -> None:
        self._tree = tree
        self._earliest, self._latest = period.bounds()
        self._changes: list[Change] = []
        self._maybe_removed: list[int] = []
        self._stack = ExitStack()
        self._arrivals: dict[str, bool] = {}
        for change in landed_meanwhile:
            if is_folder(change.after):
                self._arrivals[change.path] = self._arrivals.get(change.path) or not change.keeps_folder

    def is_recent(self, entry: Entry) -> bool:
        """Whether the entry changed after the command began."""
        # Some file systems round down to whole seconds, or to two.
        ctime = entry.ctime + (2 * _SECOND if entry.ctime % _SECOND == 0 else 0)
        return self._earliest < ctime <= self._latest

    def changes(self, roots: Iterable[str]) -> list[Change]:
        try:
            with self._stack:
                above = _Folder("", None, opaque=False, arrived=False)
                folders = [
                    self._folder(root, os.lstat(self._tree + root), read_entry(root), above) for root in roots
                ]
                while folders:
                    folders += self._children(folders.pop())
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            raise StageError(
                f"the command made a path longer than {4095 - len(self._tree)} bytes, which cannot land",
                hint="Use shorter names or fewer levels of folders.",
            ) from error
        # A file that was copied up and is not in the workspace was either renamed on the stage,
        # which leaves a deletion, or removed by someone else.
        if not any(change.after is None for change in self._changes):
            for index in self._maybe_removed:
                self._changes[index] = replace(self._changes[index], stale=True)
        return in_tree_order(self._changes)

    def _children(self, folder: _Folder) -> list[_Folder]:
        subfolders = []
        names = os.listdir(self._tree + folder.path)
        for name in names:
            path = f"{folder.path}/{name}"
            staged = os.lstat(self._tree + path)
            before = read_entry(path) if folder.real else None
            if stat.S_ISDIR(staged.st_mode):
                subfolders.append(self._folder(path, staged, before, folder))
            elif stat.S_ISCHR(staged.st_mode) and staged.st_rdev == 0:
                os.unlink(self._tree + path)
                self._delete(path, before, folder)
            else:
                self._leaf(path, staged, before, folder)
        if folder.opaque and folder.real:
            for name in set(os.listdir(folder.path)).difference(names):
                path = f"{folder.path}/{name}"
                self._delete(path, read_entry(path), folder)
        return subfolders

    def _folder(self, path: str, staged: os.stat_result, before: Entry | None, parent: _Folder) -> _Folder:
        slot, after = self._tree + path, entry_of(staged)
        # The change remembers the real mode, and landing sets it last.
        if after.mode & 0o700 != 0o700:
            os.chmod(slot, after.mode | 0o700)
        marks = _strip_overlay_marks(slot)
        real = before if is_folder(before) else None
        if real is None:
            self._add(path, before, after, parent, marks)
            return _Folder(path, None, opaque=False, arrived=False)
        recent = self.is_recent(real)
        self._changes.append(Change(path, real, after, stale=recent and real.mode != after.mode))
        enter_folder(path, real, self._stack)
        arrived = self._has_arrived(path, real, parent)
        return _Folder(path, real, opaque=parent.opaque or OPAQUE in marks, arrived=arrived)

    def _leaf(self, path: str, staged: os.stat_result, before: Entry | None, parent: _Folder) -> None:
        slot, after = self._tree + path, entry_of(staged)
        marks = _strip_overlay_marks(slot) if after.kind == "file" else []
        if marks:
            after = entry_of(os.lstat(slot))
        if before is not None and (before.kind, before.size) == (after.kind, after.size):
            before, after = with_digest(path, before), with_digest(slot, after)
            unchanged = Change(path, before, after).only_touches and before.mtime == after.mtime
            if unchanged and staged.st_nlink == 1 and _same_attributes(path, slot):
                os.unlink(slot)
                return
        self._add(path, before, after, parent, marks)
        if before is not None and before.kind == "folder":
            self._delete_below(path, before, parent)

    def _add(self, path: str, before: Entry | None, after: Entry, parent: _Folder, marks: list[str]) -> None:
        if before is None and _ORIGIN in marks and parent.real is not None and self.is_recent(parent.real):
            self._maybe_removed.append(len(self._changes))
        self._changes.append(Change(path, before, after, self._is_stale(path, before, parent)))

    def _delete(self, path: str, before: Entry | None, parent: _Folder) -> None:
        if before is not None:
            self._changes.append(Change(path, before, None, self._is_stale(path, before, parent)))
            if before.kind == "folder":
                self._delete_below(path, before, parent)

    def _delete_below(self, top: str, real: Entry, parent: _Folder) -> None:
        enter_folder(top, real, self._stack)
        folders = {top: _Folder(top, real, opaque=True, arrived=self._has_arrived(top, real, parent))}
        for path, entry in walk(top, self._stack):
            stale = self._is_stale(path, entry, folders[parent_of(path)])
            self._changes.append(Change(path, entry, None, stale))
            if entry.kind == "folder":
                folders[path] = _Folder(path, entry, opaque=True, arrived=stale)

    def _is_stale(self, path: str, before: Entry | None, parent: _Folder) -> bool:
        if before is None:
            return False
        if before.kind == "folder":
            return self._has_arrived(path, before, parent)
        return parent.arrived or self.is_recent(before)

    def _has_arrived(self, path: str, folder: Entry, parent: _Folder) -> bool:
        # Moving a folder stamps its ctime but not its mtime, and stamps its new parent.
        moved = self.is_recent(folder) and folder.ctime != folder.mtime
        moved = moved and parent.real is not None and self.is_recent(parent.real)
        return parent.arrived or self._arrivals.get(path, moved)


def _strip_overlay_marks(slot: str) -> list[str]:
    marks = [name for name in os.listxattr(slot, follow_symlinks=False) if name.startswith(_OVERLAY)]
    if marks:
        with permitted(slot, stat.S_IWUSR):
            for name in marks:
                os.removexattr(slot, name, follow_symlinks=False)
    return marks


def _same_attributes(path: str, slot: str) -> bool:
    def attributes(file: str) -> object:
        status = os.lstat(file)
        names = [name for name in os.listxattr(file, follow_symlinks=False) if name.startswith("user.")]
        return status.st_uid, status.st_gid, {name: os.getxattr(file, name) for name in names}

    try:
        return attributes(path) == attributes(slot)
    except OSError:
        return False
