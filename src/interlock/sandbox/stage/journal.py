"""Lands changes whole or not at all.

The journal is durable before the first step. The ledger record of the outcome is the point of no
return: a journal without one is rolled back, by this process or by the next.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.change import Change, Entry, is_within, parent_of
from interlock.model.errors import RecoveryError
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import read_entry
from interlock.sandbox.stage.rebase import CHANGED, Conflict, ConflictError
from interlock.sandbox.stage.stage import Manifest, Stage, encode, load
from interlock.sandbox.stage.steps import Chmod, Swap, is_as_listed, is_direct, plan


class Journal(Struct, frozen=True, forbid_unknown_fields=True):
    manifest: Manifest
    steps: list[Swap | Chmod] = []
    locks: list[str] = []
    """Git's lock files, as links to the stage's id."""
    transit: list[str] = []
    """Folders that carry files between file systems."""


def unfinished(home: str) -> list[str]:
    """The stages whose landing has begun and not been wound up."""
    with suppress(FileNotFoundError):
        return sorted(name for name in os.listdir(f"{home}/journals") if "." not in name)
    return []


def landed_manifest(stage: Stage) -> Manifest:
    return load(stage.landed, Journal).manifest


class Landing:
    """One stage's way into the workspace. The caller holds the workspace's lock."""

    def __init__(self, stage: Stage, journal: Journal) -> None:
        self._stage = stage
        self._path = _journal_path(stage)
        self.journal = journal

    @classmethod
    def resume(cls, stage: Stage) -> "Landing":
        return cls(stage, load(_journal_path(stage), Journal))

    def _save(self, journal: Journal) -> None:
        os.makedirs(parent_of(self._path), exist_ok=True)
        disk.write_durably(self._path, encode(journal), self._stage.journal_draft)
        self.journal = journal

    def note_locks(self, locks: list[str]) -> None:
        """Write down the locks about to be taken, so that a crash cannot leave git blocked."""
        self._save(replace(self.journal, manifest=replace(self.journal.manifest, changes=[]), locks=locks))

    def apply(self, manifest: Manifest) -> None:
        """Make rebased changes real and durable. On any failure the caller must roll back."""
        stage, changes, roots = self._stage, manifest.changes, manifest.roots
        if manifest.is_undo:
            roots = (*_mount_points(manifest), *roots)
        opening, swaps, closing = plan(changes, stage.tree)
        foreign = bool(swaps) and not all(disk.can_rename_between(stage.folder, root) for root in roots)
        if foreign:
            swaps = self._carry_in(swaps, roots)
        else:
            for folder in {parent_of(swap.slot) for swap in swaps if swap.new is None}:
                os.makedirs(folder, exist_ok=True)
            stage.sync(changes)
        self._save(replace(self.journal, manifest=manifest, steps=[*opening, *swaps, *closing]))

        for chmod in opening:
            chmod.apply()
        old, rebuildable = _listing(changes, lambda change: change.before)
        for swap in swaps:
            try:
                swap.apply()
            except (FileExistsError, FileNotFoundError, NotADirectoryError):
                raise ConflictError([Conflict(swap.path, CHANGED)]) from None
            # Only what has left the workspace can be checked without a race against an editor.
            if swap.old is not None and not is_as_listed(swap.slot, swap.path, old, rebuildable):
                raise ConflictError([Conflict(swap.path, CHANGED)])
        for chmod in closing:
            chmod.apply()
        if foreign:
            self._carry_out(swaps)
        self._sync_steps()

    def _carry_in(self, swaps: list[Swap], roots: tuple[str, ...]) -> list[Swap]:
        """Copy the new files next to their targets, where a rename can reach them."""
        transit = {root: f"{root}/.interlock-{self._stage.id[:16]}" for root in roots}
        self._save(replace(self.journal, transit=list(transit.values())))
        for folder in transit.values():
            os.mkdir(folder, 0o700)
        copier = disk.Copier()
        carried = []
        for number, swap in enumerate(swaps):
            slot = next(
                f"{folder}/{number}" for root, folder in transit.items() if is_within(swap.path, root)
            )
            if swap.new is not None:
                copier.copy(swap.slot, slot)
            carried.append(Swap(swap.path, slot, swap.old, read_entry(slot)))
        disk.sync_all(roots)
        return carried

    def _carry_out(self, swaps: list[Swap]) -> None:
        copier = disk.Copier()
        os.mkdir(self._stage.replaced)
        for swap in swaps:
            if swap.old is not None:
                os.makedirs(self._stage.replaced + parent_of(swap.path), exist_ok=True)
                copier.copy(swap.slot, self._stage.replaced + swap.path)
        disk.sync_all([self._stage.folder])

    def _sync_steps(self) -> None:
        folders = set()
        for step in self.journal.steps:
            folders |= {parent_of(step.path), parent_of(step.slot)} if isinstance(step, Swap) else {step.path}
        roots = [self._stage.folder, *(root for root in self.journal.manifest.roots if os.path.isdir(root))]
        disk.sync([folder for folder in folders if os.path.isdir(folder)], roots)

    def finish(self) -> None:
        """Wind up a landing whose outcome is in the ledger."""
        self._clean_up()
        if self.journal.transit:
            disk.remove_tree(self._stage.tree)
        disk.remove_tree(self._stage.scratch)
        for path in self.journal.manifest.grown:
            with suppress(FileNotFoundError):
                os.unlink(self._stage.undo_store() + path)
        os.rename(self._path, self._stage.landed)

    def set_folder_times(self) -> None:
        for change in self.journal.manifest.changes:
            if change.after is not None and change.after.kind == "folder":
                with suppress(OSError):
                    os.utime(change.path, ns=(change.after.mtime,) * 2, follow_symlinks=False)

    def roll_back(self, *, keep_edits: bool = False) -> list[str]:
        """Put the workspace and the stage back as they were. Safe to repeat.

        A path that someone has edited since it was swapped stops the roll-back. With `keep_edits`
        it stays as it is, is returned, and the stage's files move to a folder that is never collected.
        """
        new, rebuildable = _listing(self.journal.manifest.changes, lambda change: change.after)
        edited = []
        for step in reversed(self.journal.steps):
            try:
                if not step.is_applied():
                    if not _took_an_edit(step, new, rebuildable):
                        continue
                elif not isinstance(step, Swap) or _can_revert(step, new, rebuildable):
                    step.revert()
                    if not _took_an_edit(step, new, rebuildable):
                        continue
                    step.apply()
            except PermissionError:
                # Below a folder that the landing had not opened yet, or has been closed again.
                if isinstance(step, Chmod):
                    continue
            except (FileNotFoundError, FileExistsError, NotADirectoryError):
                pass
            if not keep_edits:
                raise RecoveryError(
                    f"the landing of {self._stage.id[:12]} was interrupted, and {step.path} has changed "
                    "since, so it cannot be rolled back without overwriting that change",
                    hint="Run `interlock recover --keep-edits` to roll back the rest and keep both versions.",
                )
            edited.append(step.path)
        self._sync_steps()
        if edited:
            self._rescue(set(edited))
        self._clean_up()
        disk.remove_tree(self._stage.replaced)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
            disk.sync([parent_of(self._path)], [])
        return edited

    def _rescue(self, edited: set[str]) -> None:
        rescued = self._stage.rescued
        os.makedirs(rescued, exist_ok=True)
        for step in self.journal.steps:
            if isinstance(step, Swap) and step.path in edited and os.path.lexists(step.slot):
                os.makedirs(rescued + parent_of(step.path), exist_ok=True)
                shutil.move(step.slot, rescued + step.path)
        disk.sync_all([rescued])

    def _clean_up(self) -> None:
        for lock in self.journal.locks:
            if os.path.islink(lock) and os.readlink(lock) == self._stage.id:
                os.unlink(lock)
        for folder in self.journal.transit:
            disk.remove_tree(folder)


def _journal_path(stage: Stage) -> str:
    return f"{stage.home}/journals/{stage.id}"


def _mount_points(manifest: Manifest) -> list[str]:
    """Innermost first. A stage has none beneath it, but a command at the level `confined` can write there."""
    folders = [change.path for change in reversed(manifest.changes) if change.keeps_folder]
    return [
        path
        for path in folders
        if path not in manifest.roots and not disk.can_rename_between(path, parent_of(path))
    ]


def _can_revert(swap: Swap, new: dict[str, Entry], rebuildable: set[str]) -> bool:
    kept = (read_entry(swap.slot) is None) == (swap.old is None)
    return kept and is_direct(swap.path) and is_as_listed(swap.path, swap.path, new, rebuildable)


def _took_an_edit(step: Swap | Chmod, new: dict[str, Entry], rebuildable: set[str]) -> bool:
    """Of a step that is reverted. An editor can save between the check and the revert."""
    if not isinstance(step, Swap) or step.new is None or not os.path.lexists(step.slot):
        return False
    return not is_as_listed(step.slot, step.path, new, rebuildable)


def _listing(
    changes: list[Change], side: Callable[[Change], Entry | None]
) -> tuple[dict[str, Entry], set[str]]:
    listed = {change.path: entry for change in changes if (entry := side(change)) is not None}
    return listed, {change.path for change in changes if change.on_conflict == "replace"}
