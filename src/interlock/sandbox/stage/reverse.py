"""Builds the stage that takes landed stages back. It lands like any other."""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from interlock.model.change import Change, Entry, in_tree_order, is_folder, is_within, parent_of
from interlock.model.errors import StageError
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import holds, read_entry, same_version, with_digest
from interlock.sandbox.stage.journal import Journal, landed_manifest
from interlock.sandbox.stage.stage import Manifest, RefMoves, Stage, encode


def reverse(landed: Sequence[Stage]) -> tuple[Manifest, dict[str, str]]:
    """The changes that undo `landed`, given oldest first, and where each path's old content is kept."""
    changes: dict[str, Change] = {}
    sources: dict[str, str] = {}
    folders: dict[str, Entry] = {}
    refs: dict[str, RefMoves] = {}
    roots: dict[str, None] = {}
    git_dirs: set[str] = set()
    for stage in landed:
        manifest, store = landed_manifest(stage), stage.undo_store()
        roots.update(dict.fromkeys(manifest.roots))
        git_dirs.update(manifest.git_dirs)
        grown = set(manifest.grown)
        for change in manifest.changes:
            path = change.path
            if change.before is not None and change.before.kind == "folder":
                folders.setdefault(path, change.before)
            earlier = changes.get(path)
            if path in grown:
                # The lines go with the landing that made the file, and stay if that one does.
                if earlier is not None:
                    before, after = earlier.before, change.before
                    unbroken = before is not None and after is not None and same_version(before, after)
                    changes[path] = replace(earlier, before=change.after, stale=earlier.stale or not unbroken)
            elif earlier is None:
                changes[path] = Change(path, change.after, change.before, on_conflict=change.on_conflict)
                sources[path] = store + path
            else:
                changes[path] = _extend(earlier, change, store + path)
        for git_dir, moves in manifest.refs.items():
            back = refs.setdefault(git_dir, {})
            for name, (old, new) in moves.items():
                between, first = back.get(name, (old, old))
                # If someone else moved the ref in between, expect a value that no ref has.
                back[name] = (new if between == old else "moved meanwhile", first)
    _keep_needed_folders(changes, folders)
    undoing = [change for change in changes.values() if change.before or change.after]
    return Manifest(tuple(roots), 0, in_tree_order(undoing), sorted(git_dirs), refs, is_undo=True), sources


def _extend(undoing: Change, later: Change, kept: str) -> Change:
    """Widen an undo by a later change to the same path. An edit between the two is a conflict."""
    on_conflict = "hold" if "hold" in (undoing.on_conflict, later.on_conflict) else later.on_conflict
    first, second = undoing.before, later.before
    if first is None or second is None or second.kind == "folder":
        unbroken = holds(kept, second, first)
    else:
        unbroken = on_conflict == "replace" or first.digest == second.digest != ""
        unbroken = unbroken or holds(kept, read_entry(kept), first)
    return Change(later.path, later.after, undoing.after, undoing.stale or not unbroken, on_conflict)


def _keep_needed_folders(changes: dict[str, Change], folders: dict[str, Entry]) -> None:
    """A folder that the first action made stays if someone else's file, removed by a later one, returns."""
    for change in list(changes.values()):
        while change.after is not None and (parent := changes.get(parent_of(change.path))) is not None:
            if parent.after is not None:
                break
            change = changes[parent.path] = replace(parent, after=folders[parent.path])


def fill(stage: Stage, changes: list[Change], sources: dict[str, str]) -> list[Change]:
    """Link the old content into the undoing stage. The undo stores stay whole until it has landed."""
    filled = []
    for change in changes:
        slot, after = stage.tree + change.path, change.after
        source = sources.get(change.path, "")
        if after is not None and after.kind == "folder":
            os.makedirs(slot, exist_ok=True)
            if not is_folder(change.before) and is_folder(read_entry(source)):
                disk.copy_attributes(source, slot)
            os.chmod(slot, after.mode | 0o700)
        elif after is not None:
            kept = read_entry(source)
            if kept is None or kept.kind != after.kind:
                raise StageError(
                    f"the undo store no longer has the old version of {change.path}",
                    hint="Leave that path out with --except to take back the rest.",
                )
            if os.path.isdir(parent_of(slot)):
                try:
                    os.link(source, slot, follow_symlinks=False)
                except PermissionError:
                    disk.Copier().copy(source, slot)
                after = replace(read_entry(slot) or kept, digest=after.digest)
                change = replace(
                    change, after=after if change.on_conflict == "replace" else with_digest(slot, after)
                )
        filled.append(change)
    return filled


def keep_only(stage: Stage, paths: Sequence[str]) -> None:
    """After an undo that left out `paths`, shrink a landed stage to what can still be undone."""
    if not paths:
        stage.drop_files()
        return

    def is_left(path: str) -> bool:
        return any(is_within(path, kept) for kept in paths)

    manifest, store = landed_manifest(stage), stage.undo_store()
    left = [
        change
        for change in manifest.changes
        if is_left(change.path) or any(is_within(kept, change.path) for kept in paths)
    ]
    refs = {
        git_dir: {name: values for name, values in moves.items() if is_left(f"{git_dir}/{name}")}
        for git_dir, moves in manifest.refs.items()
    }
    disk.write_durably(stage.landed, encode(Journal(replace(manifest, changes=left, refs=refs))))
    for change in manifest.changes:
        if change.before is not None and change.before.kind != "folder" and not is_left(change.path):
            with suppress(FileNotFoundError):
                os.unlink(store + change.path)
