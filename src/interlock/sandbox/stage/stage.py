"""A stage's folder in Interlock's home.

tree/      the new files, each at its absolute path. Landing swaps them with the real ones, so
           afterwards the same tree holds what they replaced, and is the undo store.
replaced/  takes the place of that undo store when the workspace is on another file system
manifest   the changes of a held stage
landed     the journal of a finished landing
excerpts   both sides of small files, so that a diff outlives later edits
scratch/   the overlays' work folders and other things that end with the command
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.model.change import Change, Entry, is_file, is_folder, parent_of
from interlock.model.errors import StageError
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import holds, read_entry, read_file, same_version, with_digest

T = TypeVar("T")
RefMoves = dict[str, tuple[str | None, str | None]]
"""For each ref that moves, its old and new value."""

_EXCERPT_FILES = 200
_EXCERPT_BYTES = 256 << 10
_EXCERPT_TOTAL = 4 << 20
_HELD_DIGEST_BYTES = 1 << 30


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    roots: tuple[str, ...]
    """The workspace, then a git directory that lies outside it."""
    started: int
    changes: list[Change]
    git_dirs: list[str] = []
    refs: dict[str, RefMoves] = {}
    """By git directory."""
    is_undo: bool = False
    command: str = ""
    """A digest of what ran, and where."""
    moved: list[str] = []
    """The paths whose old content went elsewhere, so that what the stage creates may be older work."""
    grown: list[str] = []
    """Logs that a background process has only added to. Their old content is not kept a second time."""


def encode(value: Struct) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # Only the standard library's JSON carries file names that are not UTF-8. It needs far more memory.
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def load(path: str, kind: type[T]) -> T:
    try:
        with open(path, "rb") as file:
            content = file.read()
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(content, type=kind)
        return msgspec.convert(json.loads(content), kind)
    except msgspec.ValidationError as error:
        # Damage seldom leaves whole JSON, and a backup of a newer file would be no help.
        raise StageError(
            f"{path} has a format that this Interlock does not know, perhaps a newer one: {error}",
            hint="Upgrade Interlock. If no newer one has used this home, restore the file from a backup.",
        ) from error
    except (OSError, ValueError) as error:
        raise StageError(
            f"cannot read {path}: {error}", hint="Restore it from a backup of Interlock's home."
        ) from error


def digest_changes(changes: Iterable[Change]) -> str:
    """Identify what changes do, whenever they were made."""

    def content(entry: Entry | None) -> object:
        return entry and (entry.kind, entry.mode, entry.digest or (entry.kind == "file" and entry.size))

    rows = [(change.path, content(change.before), content(change.after)) for change in changes]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


class Stage:
    def __init__(self, home: str, id: str) -> None:
        self.id = id
        self.home = home
        self.folder = f"{home}/stages/{id}"
        self.tree = f"{self.folder}/tree"
        self.replaced = f"{self.folder}/replaced"
        self.scratch = f"{self.folder}/scratch"
        self.landed = f"{self.folder}/landed"
        self.journal_draft = f"{self.folder}/journal.draft"
        """Here, so that one that a kill has left goes with the stage's files."""
        self.output = f"{self.folder}/output"
        """What a held run has printed, where that was kept from its caller."""
        self.rescued = f"{home}/rescued/{id[:12]}"
        self._manifest = f"{self.folder}/manifest"
        self._excerpts = f"{self.folder}/excerpts"
        self._lock: int | None = None

    def create(self, roots: Iterable[str]) -> None:
        os.makedirs(self.folder, 0o700)
        self.occupy()
        os.mkdir(self.scratch)
        self._make_tree(roots)

    def move_layers(self, folder: str, roots: Iterable[str]) -> str:
        """Give up the folders that an overlay still uses, and start anew. Returns where the tree is now."""
        os.mkdir(folder, 0o700)
        os.rename(self.tree, tree := f"{folder}/tree")
        os.rename(self.scratch, f"{folder}/scratch")
        os.mkdir(self.scratch)
        self._make_tree(roots)
        return tree

    def _make_tree(self, roots: Iterable[str]) -> None:
        for root in roots:
            # An overlay shows its upper folder's mode, owner and times as those of its root.
            os.makedirs(self.tree + root)
            disk.copy_attributes(root, self.tree + root)

    def occupy(self) -> bool:
        """Mark the stage as in use until `release` or the end of this process. False if it is."""
        import fcntl

        try:
            descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            return True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._lock = descriptor
        return True

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def undo_store(self) -> str:
        """The tree that holds what a landed stage replaced."""
        return self.replaced if os.path.isdir(self.replaced) else self.tree

    def sync(self, changes: Iterable[Change]) -> None:
        paths = {
            self.tree + change.path
            for change in changes
            if is_file(change.after) or (is_folder(change.after) and os.path.isdir(self.tree + change.path))
        }
        folder = min(paths, key=len, default=self.tree)
        while (folder := parent_of(folder)) != self.home:
            paths.add(folder)
        disk.sync(paths, [self.folder])

    def hold(self, manifest: Manifest) -> Manifest:
        """Make the stage survive a restart. Digests let it land after a real file was merely touched."""
        budget = _HELD_DIGEST_BYTES
        changes = []
        for change in manifest.changes:
            before = change.before
            if before is not None and change.on_conflict != "replace" and before.size <= budget:
                with suppress(OSError):
                    digested = with_digest(change.path, before)
                    if (now := read_entry(change.path)) is not None and same_version(now, before):
                        change = replace(change, before=digested)
                budget -= before.size
            changes.append(change)
        manifest = replace(manifest, changes=changes)
        self.sync(changes)
        self.save_manifest(manifest)
        return manifest

    def save_manifest(self, manifest: Manifest) -> None:
        disk.write_durably(self._manifest, encode(manifest))

    def manifest(self) -> Manifest:
        return load(self._manifest, Manifest)

    def check_intact(self, manifest: Manifest) -> None:
        for change in manifest.changes:
            slot = self.tree + change.path
            now, after = read_entry(slot), change.after
            if after is None or holds(slot, now, after):
                continue
            # Rebuildable files and git's index have no digest of their bytes.
            if now is None or not same_version(now, after) or (len(after.digest) == 64):
                raise StageError(
                    f"the staged copy of {change.path} has changed since it was judged",
                    hint=f"Run `interlock reject {self.id[:12]}`, then run the command again.",
                )

    def save_excerpts(self, changes: Iterable[Change], *, landed: bool = False) -> None:
        old_root, new_root = (self.tree, "") if landed else ("", self.tree)
        excerpts: dict[bytes, tuple[bytes | None, bytes | None]] = {}
        total = 0
        # A diff is a courtesy: a full disk or an unreadable file must not stop the landing.
        with suppress(OSError):
            for change in changes:
                if len(excerpts) == _EXCERPT_FILES or total > _EXCERPT_TOTAL:
                    break
                old = small_content(old_root + change.path, change.before, _EXCERPT_BYTES)
                new = small_content(new_root + change.path, change.after, _EXCERPT_BYTES)
                if old or new:
                    excerpts[os.fsencode(change.path)] = old, new
                    total += len(old or b"") + len(new or b"")
            if excerpts:
                with open(self._excerpts, "wb") as file:
                    file.write(msgspec.msgpack.encode(excerpts))

    def excerpts(self) -> dict[str, tuple[bytes | None, bytes | None]]:
        try:
            saved = msgspec.msgpack.decode(
                read_file(self._excerpts), type=dict[bytes, tuple[bytes | None, bytes | None]]
            )
        except (OSError, msgspec.DecodeError):
            return {}
        return {os.fsdecode(path): sides for path, sides in saved.items()}

    def drop_files(self) -> None:
        """Remove all but the record of what changed."""
        for folder in (self.tree, self.replaced, self.scratch):
            disk.remove_tree(folder)
        with suppress(FileNotFoundError):
            os.unlink(self.journal_draft)

    def drop_contents(self) -> None:
        """Also remove all else that tells what the files held."""
        self.drop_files()
        for path in (self._excerpts, self.output):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def discard(self) -> None:
        disk.remove_tree(self.folder)


def small_content(path: str, expected: Entry | None, limit: int) -> bytes | None:
    """What a file or link holds, if it is small and still the expected version."""
    if expected is None or expected.kind not in ("file", "link") or expected.size > limit:
        return None
    try:
        now = read_entry(path)
        if now is None or not same_version(now, expected):
            return None
        return read_file(path) if now.kind == "file" else os.fsencode(os.readlink(path))
    except OSError:
        return None
