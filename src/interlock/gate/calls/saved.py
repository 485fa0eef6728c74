"""Undo for files that a caller changes itself: a copy beforehand, and a look afterwards.

The result is the same as a landed stage's, so `undo` does not tell the two apart.
"""

import hashlib
import os
from collections.abc import Mapping

from msgspec.structs import replace

from interlock.model.change import Change, Entry, in_tree_order, is_within, parent_of
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import holds, read_entry, with_digest
from interlock.sandbox.stage.journal import Journal
from interlock.sandbox.stage.stage import Manifest, Stage, encode

SNAPSHOT = "snapshot"
"""The call of a command at the level `confined`, until its outcome is recorded."""
_UNKNOWN = Entry("file", 0, 0, 0, 0, 0)


def save(stage: Stage, workspace: str, writes: Mapping[str, bytes | None], deletes: list[str]) -> int:
    """Copy the files, noting what each is expected to become. Returns their size."""
    roots = {workspace: None}
    changes: dict[str, Change] = {}
    os.makedirs(stage.tree, 0o700)
    for path in {*writes, *deletes}:
        before = read_entry(path)
        if before is not None and before.kind not in ("file", "link"):
            continue
        root = workspace if is_within(path, workspace) else parent_of(path)
        while root and not os.path.isdir(root):
            root = parent_of(root)
        if not root:
            continue
        roots[root] = None
        if before is not None:
            os.makedirs(stage.tree + parent_of(path), exist_ok=True)
            disk.Copier().copy(path, stage.tree + path)
            before = with_digest(stage.tree + path, before)
        changes[path] = Change(path, before, _expected(writes[path], before) if path in writes else None)
        while path != root:
            path = parent_of(path)
            changes[path] = Change(path, read_entry(path), Entry("folder", 0, 0, 0, 0, 0))
    stage.sync(Change(change.path, None, change.before) for change in changes.values())
    stage.save_manifest(Manifest(tuple(roots), 0, in_tree_order(list(changes.values()))))
    return sum(change.before.size for change in changes.values() if change.before)


def _expected(content: bytes | None, before: Entry | None) -> Entry:
    if content is None:
        return _UNKNOWN
    mode = before.mode if before else 0o644
    return Entry("file", mode, len(content), 0, 0, 0, hashlib.sha256(content).hexdigest())


def look(stage: Stage, *, reported: bool, allowed: bool) -> Manifest | None:
    """What the caller has done, or None if nothing so far.

    Unless it has just `reported`, a file with unexpected content may hold someone else's edit. The
    expected content is noted then, so that an undo meets a conflict. If the action was not even
    `allowed`, only the expected content shows that it was carried out.
    """
    manifest = stage.manifest()
    changes = []
    for change in manifest.changes:
        path, expected, now = change.path, change.after, read_entry(change.path)
        if expected is not None and expected.kind == "folder":
            changes += [Change(path, change.before, now)] if now else []
            continue
        if holds(path, now, change.before):
            continue
        now = now and with_digest(path, now)
        as_expected = (now and now.digest) == (expected and expected.digest)
        if not (reported or allowed or as_expected):
            return None
        trusted = reported or as_expected or expected == _UNKNOWN
        changes.append(Change(path, change.before, now if trusted else expected))
    if all(change.keeps_folder for change in changes):
        return None
    return replace(manifest, changes=changes)


def mark_landed(stage: Stage, manifest: Manifest) -> None:
    disk.write_durably(stage.landed, encode(Journal(manifest)))
