"""Compares changes with the workspace as it is now, and finds the conflicts."""

import os
from collections.abc import Collection
from contextlib import ExitStack

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.change import Change, Entry, is_folder, is_within, parent_of
from interlock.model.errors import StageError
from interlock.sandbox.stage.entries import enter_folder, holds, is_being_written, read_entry
from interlock.sandbox.stage.stage import Manifest

CHANGED = "was changed by someone else"
OPEN = "is open for writing in another process"
NO_FOLDER = "belongs in a folder that is gone"
NOT_EMPTY = "holds files that someone else added"


class Conflict(Struct, frozen=True):
    path: str
    problem: str


class ConflictError(StageError):
    def __init__(self, conflicts: list[Conflict]) -> None:
        super().__init__(f"{conflicts[0].path} {conflicts[0].problem}")
        self.conflicts = conflicts


def without(changes: list[Change], paths: Collection[str]) -> list[Change]:
    """Leave out the changes at and below `paths`."""
    prefixes = tuple(path + "/" for path in paths)
    return [change for change in changes if not (change.path + "/").startswith(prefixes)]


def rebase(manifest: Manifest) -> Manifest:
    """What is left to do, with each `before` as the path holds it now."""
    changes: list[Change] = []
    conflicts: list[Conflict] = []
    # A path is only looked up below a folder that was itself read as one, so no link is followed.
    real = {parent_of(root) for root in manifest.roots}
    coming = set(real)
    with ExitStack() as stack:
        for change in manifest.changes:
            path, parent = change.path, parent_of(change.path)
            now = read_entry(path) if parent in real else None
            if now is not None and now.kind == "folder":
                enter_folder(path, now, stack)
                real.add(path)
            result = _rebase_one(change, now)
            if isinstance(result, Change) and result.after is not None and parent not in coming:
                result = NO_FOLDER
            if isinstance(result, Change):
                changes.append(result)
                if is_folder(result.after):
                    coming.add(path)
            elif result is not None and change.on_conflict == "hold":
                conflicts.append(Conflict(path, result))
        changes = _keep_occupied_folders(changes, conflicts, manifest.git_dirs)
    if conflicts:
        raise ConflictError(conflicts)
    return replace(manifest, changes=changes)


def _rebase_one(change: Change, now: Entry | None) -> Change | str | None:
    """The change as it applies now, or what stands in its way, or None if nothing is left to do."""
    path, before, after = change.path, change.before, change.after
    replaceable = change.on_conflict == "replace"
    if now is None and after is None:
        return None
    if now is not None and after is not None and now.kind == after.kind == "folder":
        return _rebase_folder(change, now, after)
    if replaceable:
        return change if now == before else Change(path, now, after, on_conflict="replace")
    if change.keeps_folder:
        return None
    if change.stale or not holds(path, now, before):
        return None if holds(path, now, after) else CHANGED
    if now is None or before is None:
        return change
    if now.kind == "file" and is_being_written(path):
        return OPEN
    return replace(change, before=replace(now, digest=before.digest))


def _rebase_folder(change: Change, now: Entry, after: Entry) -> Change | str:
    before = change.before
    if before is None or before.kind != "folder" or before.mode == after.mode:
        after = replace(after, mode=now.mode)
    elif (
        now.mode != after.mode and (change.stale or now.mode != before.mode) and change.on_conflict == "hold"
    ):
        return CHANGED
    if before is None or now.mtime != before.mtime:
        # Someone else has used the folder too, and their tools may watch its time.
        after = replace(after, mtime=max(now.mtime, after.mtime))
    return Change(change.path, now, after, on_conflict=change.on_conflict)


def _keep_occupied_folders(
    changes: list[Change], conflicts: list[Conflict], git_dirs: list[str]
) -> list[Change]:
    """A folder goes only if everything in it does."""
    going: set[str] = set()
    kept: list[Change] = []
    for change in reversed(changes):
        path = change.path
        if is_folder(change.before) and not is_folder(change.after):
            if all(f"{path}/{name}" in going for name in os.listdir(path)):
                going.add(path)
            else:
                # What is left of a repository without its other files is of no use to anyone.
                blocked = change.after is not None or path in git_dirs
                if blocked and not any(is_within(conflict.path, path) for conflict in conflicts):
                    conflicts.append(Conflict(path, NOT_EMPTY))
                change = replace(change, after=change.before)
        elif change.after is None:
            going.add(path)
        kept.append(change)
    return kept[::-1]
