"""The steps of a landing. Each is one system call that can be recognised and taken back afterwards."""

import os
import sys
from contextlib import ExitStack

from msgspec import Struct

from interlock.model.change import Change, Entry, is_folder, parent_of
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import read_entry, same_version, walk


class Swap(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, tag="swap"):
    """Trade what the workspace has at `path`, with all below it, for what is at `slot`."""

    path: str
    slot: str
    old: Entry | None
    new: Entry | None

    def apply(self) -> None:
        if self.old is None:
            disk.move(self.slot, self.path)
        elif self.new is None:
            disk.move(self.path, self.slot)
        else:
            disk.exchange(self.slot, self.path)

    def is_applied(self) -> bool:
        in_slot = read_entry(self.slot)
        if self.new is None:
            return in_slot is not None
        if in_slot is not None and in_slot.inode == self.new.inode:
            return False
        # The slot may have been cleared away after an earlier roll-back.
        now = read_entry(self.path)
        return (now and now.inode) != (self.old and self.old.inode)

    def revert(self) -> None:
        Swap(self.path, self.slot, self.new, self.old).apply()


class Chmod(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, tag="chmod"):
    """Set the mode of a folder."""

    path: str
    old: int
    new: int

    def apply(self) -> None:
        if sys.platform == "darwin":
            os.lchmod(self.path, self.new)
            return
        # Through a descriptor, so that a link put in the folder's place is not followed.
        descriptor = os.open(self.path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.chmod(f"/proc/self/fd/{descriptor}", self.new)
        finally:
            os.close(descriptor)

    def is_applied(self) -> bool:
        now = read_entry(self.path)
        return now is not None and now.kind == "folder" and now.mode == self.new and is_direct(self.path)

    def revert(self) -> None:
        Chmod(self.path, self.new, self.old).apply()


def is_direct(path: str) -> bool:
    """Whether no link leads to the folder that `path` is in."""
    return os.path.realpath(parent_of(path)) == parent_of(path)


def plan(changes: list[Change], tree: str) -> tuple[list[Chmod], list[Swap], list[Chmod]]:
    """Open the folders that refuse writes, swap, then give each folder its mode.

    A folder that appears or goes is one swap, however much it holds.
    """
    opening, closing = [], []
    first: list[Swap] = []
    last: list[Swap] = []
    swapped = "\0"
    busy = {parent_of(change.path) for change in changes}
    for change in changes:
        path, before, after = change.path, change.before, change.after
        mode = None
        if before is not None and before.kind == "folder":
            mode = before.mode
            if mode & 0o700 != 0o700 and (path in busy or not change.keeps_folder):
                opening.append(Chmod(path, mode, mode := mode | 0o700))
        if after is not None and after.kind == "folder":
            mode = after.mode | 0o700 if mode is None else mode
            if mode != after.mode:
                closing.append(Chmod(path, mode, after.mode))
        if not change.keeps_folder and not path.startswith(swapped):
            swapped = path + "/"
            # Git's new objects must be there before anything refers to them.
            early = before is None and change.on_conflict == "replace"
            (first if early else last).append(Swap(path, tree + path, before, after))
    return opening, first + last, closing[::-1]


def is_as_listed(location: str, path: str, listed: dict[str, Entry], rebuildable: set[str]) -> bool:
    """Whether `location` holds exactly what `listed` says of `path` and all below it."""
    top = read_entry(location)
    if path in rebuildable:
        return (top is None) == (path not in listed)
    if top is None:
        return path not in listed
    with ExitStack() as stack:
        found = [(location, top), *(walk(location, stack) if is_folder(top) else ())]
    for place, entry in found:
        name = path + place[len(location) :]
        expected = listed.get(name)
        if expected is None:
            return False
        if entry.kind == expected.kind == "folder" or name in rebuildable:
            continue
        if not same_version(entry, expected) or entry.mode != expected.mode:
            return False
    return True
