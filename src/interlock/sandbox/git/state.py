"""Lands and undoes git's state by value, because the same state can lie in different files."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from interlock.model.change import Change, Entry, in_tree_order, is_file, is_folder, is_within, parent_of
from interlock.sandbox.git.layout import (
    by_git_dir,
    git_dir_in,
    is_object,
    is_ref_storage,
    owners_among,
    read_small,
)
from interlock.sandbox.git.reader import Git, GitError, Repositories, Snapshot, split
from interlock.sandbox.stage.entries import holds, read_entry, with_digest
from interlock.sandbox.stage.rebase import Conflict, ConflictError
from interlock.sandbox.stage.stage import Manifest, RefMoves

_NOTES = {"COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE", "gc.pid", "gc.log", "info/refs"}
"""Files that git rewrites in passing, and that hold no state of their own."""
_LOCKED = {"HEAD", "index", "config", "packed-refs", "shallow", "reftable/tables.list"}
_LOCK_SECONDS = 3


class FirstIndex:
    """Keeps hold of the index that a command starts from. Git replaces that file and never edits it."""

    def __init__(self, workspace: str) -> None:
        self.path = f"{git_dir_in(workspace)}/index"
        self._descriptor: int | None = None
        if os.path.isabs(self.path):
            with suppress(OSError):
                self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)

    def content(self) -> bytes | None:
        if self._descriptor is None:
            return None
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def annotate(
    repositories: Repositories, first_index: FirstIndex, is_recent: Callable[[Entry], bool]
) -> tuple[list[Change], dict[str, RefMoves]]:
    """Say how each change in a git directory meets a conflict, and which refs move."""
    changes = dict(repositories.changes)
    refs: dict[str, RefMoves] = {}
    lasting = repositories.lasting()
    for git_dir in set(repositories.owners.values()):
        within = repositories.within(git_dir)
        if is_file((within.get("index") or Change("", None, None)).after):
            with suppress(GitError):
                changes[f"{git_dir}/index"] = _annotate_index(repositories, git_dir, first_index)
        if git_dir not in lasting:
            continue
        for name, change in within.items():
            if name in _NOTES or is_folder(change.after) or (is_object(name) and _only_adds(change)):
                changes[change.path] = replace(change, on_conflict="replace")
            elif name.startswith("logs/") and name != "logs/refs/stash" and _only_adds(change, appends=True):
                changes[change.path] = replace(change, on_conflict="skip")
        storage = [
            change for name, change in within.items() if is_ref_storage(name) and not change.keeps_folder
        ]
        if not storage or repositories.before(git_dir).common != git_dir:
            continue
        with suppress(GitError):
            old, new = repositories.before(git_dir).refs, repositories.after(git_dir).refs
            names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
            refs[git_dir] = {name: (old.get(name), new.get(name)) for name in names}
        # A ref that was moved and then packed during the run leaves no other trace.
        if (packed := read_entry(f"{git_dir}/packed-refs")) is not None and is_recent(packed):
            changes.update((change.path, replace(change, stale=True)) for change in storage)
    return list(changes.values()), refs


def _only_adds(change: Change, *, appends: bool = False) -> bool:
    before, after = change.before, change.after
    return after is not None and (
        before is None or change.only_touches or (appends and after.size > before.size)
    )


def _annotate_index(repositories: Repositories, git_dir: str, first_index: FirstIndex) -> Change:
    change = repositories.changes[f"{git_dir}/index"]
    before, after, stale = change.before, change.after, change.stale
    assert after is not None
    if not change.before and not os.path.isdir(git_dir):
        # A new repository has no real directory yet: read the staged one.
        digest = Snapshot(repositories.git, repositories.tree + git_dir).index_digest()
        return replace(change, after=replace(after, digest=digest))
    after = replace(after, digest=repositories.after(git_dir).index_digest())
    if before is None or before.kind != "file":
        return replace(change, after=after)
    real = repositories.before(git_dir)
    before = replace(before, digest=real.index_digest())
    first = before.digest
    if stale and change.path == first_index.path and (content := first_index.content()):
        first = real.with_index(content).index_digest()
        stale = first != before.digest
    if after.digest == first:
        # Only a refresh. It lands if nothing is in its way, and is never a conflict.
        return Change(change.path, replace(before, digest=first), after, stale, "skip")
    return Change(change.path, before, after, stale)


def keep_objects(manifest: Manifest) -> Manifest:
    """An undo removes no objects from a repository that stays: another worktree may need them by now."""
    by_path = {change.path: change for change in manifest.changes}
    stores = tuple(
        f"{git_dir}/{store}/"
        for git_dir in manifest.git_dirs
        if git_dir in by_path and by_path[git_dir].keeps_folder
        for store in ("objects", "lfs")
    )
    changes = []
    for change in manifest.changes:
        if change.after is None and (change.path + "/").startswith(stores):
            if not is_folder(change.before):
                continue
            change = replace(change, after=change.before)
        changes.append(change)
    return replace(manifest, changes=changes)


def lock_paths(manifest: Manifest) -> list[str]:
    """The lock files by which git would know that these paths are being changed."""
    changes = {change.path: change for change in manifest.changes}
    kept = {path for path, change in changes.items() if change.keeps_folder}
    within = by_git_dir(changes, owners_among(manifest))
    locks: set[str] = set()
    for git_dir in kept.intersection(manifest.git_dirs):
        inner = within.get(git_dir, {})
        names = {name for name, change in inner.items() if is_file(change.before) or is_file(change.after)}
        if manifest.refs.get(git_dir):
            names.update(manifest.refs[git_dir], ["packed-refs"])
        locked = (name for name in names if name in _LOCKED or name.startswith("refs/"))
        locks.update(f"{git_dir}/{name}.lock" for name in locked if parent_of(f"{git_dir}/{name}") in kept)
    # A lock that the command itself left or removed is a file like any other.
    return sorted(locks.difference(changes))


def take_locks(locks: list[str], owner: str) -> None:
    """A link is made whole in one step, and says whose lock it is."""
    deadline = time.monotonic() + _LOCK_SECONDS
    for lock in locks:
        if os.path.realpath(parent_of(lock)) != parent_of(lock):
            continue
        while True:
            try:
                os.symlink(owner, lock)
                break
            except (FileNotFoundError, NotADirectoryError):
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise ConflictError([Conflict(lock, "shows that git is at work there")]) from None
                time.sleep(0.02)


def reconcile(manifest: Manifest, git: Git, tree: str) -> Manifest:
    """Restate the changes to indexes and refs for the files as git has arranged them by now."""
    if not manifest.git_dirs:
        return manifest
    changes = {change.path: change for change in manifest.changes}
    for git_dir in manifest.git_dirs:
        if (index := changes.get(f"{git_dir}/index")) is not None:
            changes[index.path] = _reconcile_index(index, git, git_dir)
    conflicts = [
        conflict for git_dir in manifest.git_dirs for conflict in _keep_tables_whole(git_dir, tree, changes)
    ]
    within = by_git_dir(changes, owners_among(replace(manifest, changes=list(changes.values()))))
    for git_dir, moves in manifest.refs.items():
        inner = within.get(git_dir, {})
        storage = [each for name, each in inner.items() if is_ref_storage(name) and not is_folder(each.after)]
        if (
            git_dir not in changes
            or not changes[git_dir].keeps_folder
            or not os.path.isfile(f"{git_dir}/HEAD")
        ):
            continue
        if not manifest.is_undo and not _is_rearranged(storage, git_dir, manifest.started):
            continue
        real = Snapshot(git, git_dir)
        if real.uses_reftable:
            continue
        now = real.refs
        moved = [name for name, values in moves.items() if now.get(name) not in values]
        conflicts += [Conflict(f"{git_dir}/{name}", "was moved by someone else") for name in moved]
        for change in storage:
            del changes[change.path]
        _write_refs({name: new for name, (_, new) in moves.items()}, git_dir, tree, changes)
    if conflicts:
        raise ConflictError(conflicts)
    return replace(manifest, changes=in_tree_order(list(changes.values())))


def _keep_tables_whole(git_dir: str, tree: str, changes: dict[str, Change]) -> list[Conflict]:
    """Git can read no ref at all if a listed reftable is missing, so `--except` must not part them."""
    folder = f"{git_dir}/reftable"
    if folder not in changes or not changes[folder].keeps_folder:
        return []
    listing = changes.get(f"{folder}/tables.list")
    if listing is None:
        for path in [path for path in changes if parent_of(path) == folder]:
            del changes[path]
        return []
    for name in split(read_small(tree + listing.path, 1 << 20), b"\n"):
        table = changes.get(path := f"{folder}/{name}")
        if (read_entry(path) if table is None else table.after) is None:
            return [Conflict(listing.path, "lists a table that would be missing")]
    return []


def _reconcile_index(change: Change, git: Git, git_dir: str) -> Change:
    now, before = read_entry(change.path), change.before
    if (
        now is None
        or before is None
        or not before.digest.startswith("index:")
        or holds(change.path, now, before)
    ):
        return change
    with suppress(GitError):
        if Snapshot(git, git_dir).index_digest() == before.digest:
            return replace(change, before=replace(now, digest=before.digest))
    return change


def _is_rearranged(storage: list[Change], git_dir: str, started: int) -> bool:
    if any(change.stale for change in storage):
        # The values that the command saw are unknown, so this stays a conflict between files.
        return False
    packed = read_entry(f"{git_dir}/packed-refs")
    if packed is not None and packed.ctime > started:
        return True
    return not all(holds(change.path, read_entry(change.path), change.before) for change in storage)


def _write_refs(values: dict[str, str | None], git_dir: str, tree: str, changes: dict[str, Change]) -> None:
    """Add the changes of files that give refs these values."""

    def put(name: str, content: bytes | None) -> None:
        path = f"{git_dir}/{name}"
        slot, now = tree + path, read_entry(path)
        folder = parent_of(path)
        while folder != git_dir:
            real = read_entry(folder)
            if content is not None:
                os.makedirs(tree + folder, exist_ok=True)
            if entry := real if is_folder(real) else read_entry(tree + folder):
                changes[folder] = Change(folder, real, entry, on_conflict="replace")
            folder = parent_of(folder)
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            os.unlink(slot)
        after = None
        if content is not None:
            with open(slot, "xb") as file:
                file.write(content)
            after = read_entry(slot)
        if after is not None and is_folder(now):
            # The ref takes the place of a folder whose refs have gone.
            for below in [below for below in changes if is_within(below, path)]:
                changes[below] = replace(changes[below], after=None)
        if after is not None or is_file(now):
            changes[path] = Change(path, now, after and with_digest(slot, after))

    packed_lines = read_small(f"{git_dir}/packed-refs", 1 << 30).splitlines(keepends=True)
    rows = (os.fsdecode(line.rstrip()).partition(" ") for line in packed_lines)
    packed = {name: value for value, _, name in rows}
    for name, value in sorted(values.items(), key=lambda item: item[1] is not None):
        put(name, None if value in (None, packed.get(name)) else os.fsencode(f"{value}\n"))
    if gone := {os.fsencode(name) for name, value in values.items() if value is None and name in packed}:
        kept, dropping = [], False
        for line in packed_lines:
            # A line that starts with ^ belongs to the tag above it.
            dropping = dropping if line.startswith(b"^") else line.rstrip().partition(b" ")[2] in gone
            if not dropping:
                kept.append(line)
        put("packed-refs", b"".join(kept))
