"""Copies of a workspace's files from before a command, kept between commands so that few are made anew.

copies/    one file for each version, named after its inode, times and size
listings/  for each command that is not wound up yet, what the workspace held when it began

The caller holds the workspace's lock.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.change import Change, Entry, in_tree_order, is_folder, parent_of
from interlock.model.errors import LimitError
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import enter_folder, read_entry, with_digest
from interlock.sandbox.stage.stage import encode, load

MOST_ENTRIES = 1_000_000
_SECOND = 1_000_000_000
_TICK = _SECOND // 50
_SMALLER = "List folders that a build makes again under `rebuildable` in the policy's [stage] table."

Skip = Callable[[Sequence[Change]], Collection[str]]
"""Which of some folders to leave unopened."""


class Listing(Struct, frozen=True):
    roots: tuple[str, ...]
    started: int
    entries: dict[str, Entry]
    skipped: set[str]


def _list(roots: tuple[str, ...], skip: Skip, stack: ExitStack) -> Listing:
    listing = Listing(roots, time.time_ns(), {}, set())
    paths = list(roots)
    while paths:
        found = {path: entry for path in paths if (entry := read_entry(path)) and entry.kind != "special"}
        listing.entries.update(found)
        folders = {path: entry for path, entry in found.items() if entry.kind == "folder"}
        listing.skipped.update(skip([Change(path, entry, entry) for path, entry in folders.items()]))
        paths = []
        for path in folders.keys() - listing.skipped:
            with suppress(FileNotFoundError, NotADirectoryError):
                enter_folder(path, folders[path], stack)
                paths += [f"{path}/{name}" for name in os.listdir(path)]
        if len(listing.entries) + len(paths) > MOST_ENTRIES:
            raise LimitError(f"the workspace holds more than {MOST_ENTRIES:,} files", hint=_SMALLER)
    return listing


def _version(entry: Entry) -> str:
    return f"{entry.inode}-{entry.ctime}-{entry.mtime}-{entry.size}"


def _files(listing: Listing) -> dict[str, str]:
    """A path for each version."""
    return {_version(entry): path for path, entry in listing.entries.items() if entry.kind != "folder"}


def _wait_for_file_clock(entries: Iterable[Entry]) -> None:
    """An edit in the same tick as the last one would leave the version's name as it was."""
    now = time.time_ns()
    ends = (entry.ctime + (_TICK if entry.ctime % _SECOND else 2 * _SECOND) - now for entry in entries)
    time.sleep(max((left for left in ends if 0 < left <= 2 * _SECOND), default=0) / _SECOND)


class Snapshot:
    """Within `with`, folders that their owner has made unreadable stay open."""

    def __init__(self, folder: str, id: str) -> None:
        self._copies = f"{folder}/copies"
        self._listings = f"{folder}/listings"
        self._path = f"{self._listings}/{id}"
        self._given: set[str] = set()
        self._opened = ExitStack()

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def listing(self) -> Listing:
        return load(self._path, Listing)

    def _others(self) -> list[str]:
        paths = (f"{self._listings}/{name}" for name in os.listdir(self._listings) if "." not in name)
        return [path for path in paths if path != self._path]

    def take(self, roots: tuple[str, ...], skip: Skip, most_megabytes: int) -> None:
        listing = _list(roots, skip, self._opened)
        files = _files(listing)
        if sum(listing.entries[path].size for path in files.values()) > most_megabytes << 20:
            raise LimitError(
                f"the workspace is larger than the {most_megabytes:,} MB that a snapshot may take",
                hint=f"{_SMALLER} Or raise max_megabytes under [undo].",
            )
        for folder in (self._copies, self._listings):
            os.makedirs(folder, 0o700, exist_ok=True)
        # A copy counts only once it is durable, so a power cut cannot leave an empty one in use.
        disk.remove_tree(drafts := f"{self._copies}.draft")
        os.mkdir(drafts)
        present = set(os.listdir(self._copies))
        needed = set(files).union(*(_files(load(other, Listing)) for other in self._others()))
        for version in present - needed:
            os.unlink(f"{self._copies}/{version}")
        new = {version: path for version, path in files.items() if version not in present}
        _wait_for_file_clock(listing.entries[path] for path in new.values())
        for version, path in new.items():
            try:
                disk.Copier().copy(path, f"{drafts}/{version}")
            except FileNotFoundError:
                del listing.entries[path]
        made = os.listdir(drafts)
        disk.sync([f"{drafts}/{name}" for name in made if not os.path.islink(f"{drafts}/{name}")], [drafts])
        for version in made:
            os.rename(f"{drafts}/{version}", f"{self._copies}/{version}")
        os.rmdir(drafts)
        disk.sync([self._copies], [self._copies])
        disk.write_durably(self._path, encode(listing))

    def changes(self, listing: Listing, store: str) -> list[Change]:
        """What differs by now. The old content goes into `store`, each file at its absolute path."""
        old = listing.entries
        new = _list(
            listing.roots, lambda found: listing.skipped & {each.path for each in found}, self._opened
        ).entries
        changes: dict[str, Change] = {}
        for path in old.keys() | new.keys():
            before, after = old.get(path), new.get(path)
            if before == after:
                continue
            if before and after and before.kind == after.kind == "folder" and before.mode == after.mode:
                continue
            if before and after and before.kind != "folder" and before.size == after.size:
                before = with_digest(f"{self._copies}/{_version(before)}", before)
                after = with_digest(path, after)
                if Change(path, before, after).only_touches and before.mtime == after.mtime:
                    continue
            changes[path] = Change(path, before, after)
            while path not in listing.roots and (path := parent_of(path)) not in changes:
                changes[path] = Change(path, old.get(path), new.get(path))
        shared = bool(self._others())
        return [self._keep(change, store, shared) for change in in_tree_order(list(changes.values()))]

    def _keep(self, change: Change, store: str, shared: bool) -> Change:
        before, slot = change.before, store + change.path
        if is_folder(before):
            os.makedirs(slot, exist_ok=True)
        if before is None or before.kind == "folder":
            return change
        copy = f"{self._copies}/{_version(before)}"
        # An undo puts this very file back in the workspace, where it may be edited. So it has one owner.
        if shared:
            disk.Copier().copy(copy, slot)
        else:
            os.link(copy, slot, follow_symlinks=False)
            self._given.add(copy)
        return replace(change, before=with_digest(slot, before))

    def drop(self) -> None:
        for path in (*self._given, self._path):
            with suppress(FileNotFoundError):
                os.unlink(path)
