"""A stage that processes still write to. It never lands itself: what is new in it is copied to one that does.

Its upper layer is only read while they live. A change behind the mount would be undefined.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from interlock.model.change import Change, Entry, is_file, is_folder, is_within, name_of, parent_of
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import (
    digest_of,
    enter_folder,
    entry_of,
    is_being_written,
    permitted,
    read_entry,
    same_version,
    starts_with,
)
from interlock.sandbox.stage.scan import OPAQUE, Period
from interlock.sandbox.stage.watch import Events

_WHITEOUT = Entry("special", 0, 0, 0, 0, 0, "whiteout")
Found = dict[str, Entry | None]
"""What the upper layer has at some paths, each folder before what it holds."""


class LiveStage:
    def __init__(self, tree: str, roots: Sequence[str], period: Period) -> None:
        self.tree = tree
        self.roots = roots
        self.period = period
        self.real: dict[str, Entry | None] = {}
        """The versions in the workspace that the processes are known to see."""
        self.contested: set[str] = set()
        """Paths that were changed outside while they had an unlanded write."""
        self._settled: dict[str, dict[str, Entry]] = {}
        """By folder and name, what the upper layer had when that was last landed or mirrored."""
        self._dirty: Events = {}
        self._taken: Found = {}
        self._own: set[str] = set()
        """Files whose version in the workspace came from here."""
        self._open: set[str] = set()

    def note(self, events: Events) -> None:
        for path, deep in events.items():
            self._dirty[path] = deep or self._dirty.get(path, False)

    def pending(self) -> Found:
        """What has been written since the last `take`. Only a guess, unless the processes are frozen."""
        with suppress(OSError):
            found = {path: mark for path, mark in self._look(None).items() if self._matters(path, mark)}
            self._dirty = self._dirty if found else {}
            return found
        return dict.fromkeys(self.roots)

    def has_only_grown(self, path: str, mark: Entry | None) -> bool:
        """Whether it looks like a log."""
        old = self._old(path)
        return old is not None and mark is not None and old.inode == mark.inode and old.size < mark.size

    def take(self, tree: str, *, last: bool = False) -> bool:
        """Copy what is new to the upper layer `tree`, while nothing writes. False if nothing is.

        The `last` time, when the processes have ended, it looks everywhere.
        """
        with ExitStack() as stack:
            if last:
                self.note(dict.fromkeys(self.roots, True))
            found = self._look(stack)
            unnoticed = dict(self._written_through_memory(found)) if last else {}
            is_new = bool(unnoticed) or any(self._matters(path, mark) for path, mark in found.items())
            found |= unnoticed
            if is_new:
                self._copy(found, tree)
            for path, mark in found.items():
                # Reading a file that denies it has changed its ctime.
                self._settle(path, self._mark(path) if is_file(mark) else mark)
        self._dirty, self._taken = {}, found
        return is_new

    def drop_mirrored(self) -> None:
        """Once the processes have ended, and if nothing has landed: leave only what they did themselves."""
        folders, unchanged = list(self.roots), []
        with ExitStack() as stack:
            for folder in folders:
                stack.enter_context(permitted(self.tree + folder, stat.S_IRWXU))
                for name, old in self._settled.get(folder, {}).items():
                    mark, slot = self._mark(path := f"{folder}/{name}"), f"{self.tree}{folder}/{name}"
                    if mark is None and old != _WHITEOUT:
                        os.mknod(slot, stat.S_IFCHR)
                    elif mark == old and old.kind != "folder":
                        os.unlink(slot)
                    elif mark and mark.kind == "folder" and not (mark.digest and _is_renewed(mark, old)):
                        folders.append(path)
                        unchanged += [slot] * (mark == old)
                        if mark.digest:
                            with permitted(slot, stat.S_IWUSR):
                                os.removexattr(slot, OPAQUE)
        for slot in reversed(unchanged):
            with suppress(OSError):  # Unless it holds something of theirs.
                os.rmdir(slot)

    def review(self, changes: Iterable[Change], tree: str) -> tuple[list[Change], list[str]]:
        """Mark the changes not made to the workspace's version. Name the files that only grew."""
        earliest = self.period.bounds()[0]
        reviewed, grown = [], []
        for change in changes:
            path, before = change.path, change.before
            self._taken.setdefault(path, change.after)
            if not is_folder(before):
                if path in self.real:
                    stale = not _is_same(self.real[path], before)
                else:
                    stale = before is not None and before.ctime > earliest
                if stale or (self.contested and not self.contested.isdisjoint(self._trail(path))):
                    change = replace(change, stale=True)
                elif path in self._own and is_file(before) and is_file(change.after):
                    grown += [path] * starts_with(tree + path, path)
            reviewed.append(change)
        return reviewed, grown

    def landed(self) -> Events:
        """What was taken has landed. Returns the paths at which the workspace differs all the same."""
        differing = dict.fromkeys(self.contested, True)
        for path, mark in self._taken.items():
            now = read_entry(path)
            if _is_copy(now, None if mark == _WHITEOUT else mark):
                self.real[path] = now
                self._own.add(path)
            else:
                differing.setdefault(path, False)
        self._taken, self.contested = {}, set()
        return differing

    def has_unlanded(self, path: str) -> bool:
        """Whether the processes have written `path`, or replaced a folder above it."""
        for step in self._trail(path):
            mark, old = self._mark(step), self._old(step)
            if mark is None or mark.kind != "folder":
                return mark != old
            if mark.digest and _is_renewed(mark, old):
                return True
        return False

    def mirrored(self, path: str, real: Entry | None) -> None:
        """The processes now see `real` at `path`, and that is no change of theirs."""
        self.real[path] = real
        self._own.discard(path)
        for step in self._trail(path):
            mark = self._mark(step)
            if step == path or (is_folder(mark) and self._old(step) is None):
                self._settle(step, mark)
            if not is_folder(mark):
                break

    def names_in(self, folder: str) -> Iterable[str]:
        return self._settled.get(folder, ())

    def folders(self) -> Iterator[str]:
        for parent, marks in self._settled.items():
            yield from (f"{parent}/{name}" for name, mark in marks.items() if mark.kind == "folder")

    def _trail(self, path: str) -> list[str]:
        """From its root down to `path`."""
        root = next(root for root in self.roots if is_within(path, root))
        trail = [path]
        while trail[-1] != root:
            trail.append(parent_of(trail[-1]))
        return trail[::-1]

    def _mark(self, path: str) -> Entry | None:
        """Of a folder, only what tells it from another in its place. No link may lead to `path`."""
        try:
            status = os.lstat(self.tree + path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISCHR(status.st_mode) and status.st_rdev == 0:
            return _WHITEOUT
        if not stat.S_ISDIR(status.st_mode):
            return entry_of(status)
        opaque = OPAQUE in os.listxattr(self.tree + path, follow_symlinks=False)
        return Entry("folder", stat.S_IMODE(status.st_mode), 0, 0, 0, status.st_ino, "opaque" * opaque)

    def _old(self, path: str) -> Entry | None:
        return self._settled.get(parent_of(path), {}).get(name_of(path))

    def _settle(self, path: str, mark: Entry | None) -> None:
        siblings = self._settled.setdefault(parent_of(path), {})
        if mark is None:
            siblings.pop(name_of(path), None)
        else:
            siblings[name_of(path)] = mark
        gone = [] if is_folder(mark) else [path]
        for folder in gone:
            gone += (f"{folder}/{name}" for name in self._settled.pop(folder, ()))

    def _matters(self, path: str, mark: Entry | None) -> bool:
        """Not a folder that was only copied up, nor a whiteout that has been cleared away."""
        old = self._old(path)
        if mark is None:
            return old not in (None, _WHITEOUT)
        if mark.kind != "folder":
            return True
        return bool(mark.digest and _is_renewed(mark, old)) or not _is_copy(read_entry(path), mark)

    def _look(self, stack: ExitStack | None) -> Found:
        """From the roots down, so that no link is followed. With `stack`, folders that deny it are opened."""
        wanted: dict[str, set[str]] = {}
        for path in self._dirty:
            while path not in self.roots and path not in (
                siblings := wanted.setdefault(parent_of(path), set())
            ):
                siblings.add(path)
                path = parent_of(path)
        found: Found = {}
        todo = [(root, False, False) for root in self.roots]
        while todo:
            path, deep, whole = todo.pop()
            mark, old = self._mark(path), self._old(path)
            if mark != old or whole:
                found[path] = mark
            if mark is None or mark.kind != "folder":
                continue
            if stack is not None:
                enter_folder(self.tree + path, mark, stack)
            renewed = _is_renewed(mark, old)
            if deep or renewed or self._dirty.get(path):
                # An opaque folder stands for all that it holds, so none of that can be left out.
                whole = whole or (renewed and bool(mark.digest))
                names = {*os.listdir(self.tree + path), *self.names_in(path)}
                todo += ((f"{path}/{name}", True, whole) for name in names)
            else:
                todo += ((child, False, False) for child in wanted.get(path, ()))
        return found

    def _written_through_memory(self, found: Found) -> Iterator[tuple[str, Entry]]:
        """A write to a mapped page that is dirty already changes no time."""
        for path in self._open.intersection(self._own).difference(found):
            mark, real = self._old(path), read_entry(path)
            if mark is None or real is None or mark.kind != "file" or self._mark(path) != mark:
                continue
            if _is_same(real, self.real[path]) and digest_of(self.tree + path, mark) != digest_of(path, real):
                yield path, mark

    def _copy(self, found: Found, tree: str) -> None:
        copier = disk.Copier()
        folders = dict.fromkeys(self.roots)
        for path, mark in found.items():
            if mark is None and not self._matters(path, mark):
                continue
            if path not in folders and parent_of(path) not in folders:
                for folder in self._trail(parent_of(path)):
                    if folder not in folders:
                        os.mkdir(tree + folder, 0o700)
                        folders[folder] = None
            if mark is None or mark == _WHITEOUT:
                os.mknod(tree + path, stat.S_IFCHR)
            elif mark.kind != "folder":
                copier.copy(self.tree + path, tree + path)
                if mark.kind == "file" and is_being_written(self.tree + path):
                    self._open.add(path)
            elif path not in folders:
                os.mkdir(tree + path, 0o700)
                folders[path] = None
        for path in reversed(folders):
            old = self._old(path)
            mark = found.get(path) or old
            disk.copy_attributes(self.tree + path, tree + path)
            if mark is not None and mark.digest and not _is_renewed(mark, old):
                os.chmod(tree + path, 0o700)
                os.removexattr(tree + path, OPAQUE)
            if mark is not None:
                os.chmod(tree + path, mark.mode)


def _is_renewed(folder: Entry, old: Entry | None) -> bool:
    return old is None or (old.kind, old.inode, old.digest) != (folder.kind, folder.inode, folder.digest)


def _is_copy(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and (one.kind == other.kind == "folder" or same_version(one, other))


def _is_same(one: Entry | None, other: Entry | None) -> bool:
    return _is_copy(one, other) and (one and one.inode) == (other and other.inode)
