"""Erases what an action was about, wherever the home keeps it. Its records stay, and still verify."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import msgspec
from msgspec import Struct

from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row
from interlock.gate.activity.index import Index
from interlock.gate.background import control
from interlock.gate.calls import compensate
from interlock.gate.calls.saved import SNAPSHOT
from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.stages.landing import exclusive
from interlock.ledger import prepare, rows, tree
from interlock.ledger.record import ERASE
from interlock.model.errors import InterlockError
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.entries import walk
from interlock.sandbox.stage.journal import landed_manifest
from interlock.store import Transaction
from interlock.store.purging import purge

_TRIES = ("approval", "same_as", "order")
"""Fields that name another try of the same thing, or the order of a node's question."""
_CAUSES = ("follows", "connection_of", "changes_of", "ran")
"""Fields that name the action whose command this one quotes: one that raised it, or a request's step."""


class Copy(Struct, frozen=True):
    """A file that may exist nowhere else."""

    action: str
    name: str
    """Where it once was, as an absolute path."""
    path: str


class _Links(Struct):
    action: str
    fields: dict[str, object]


def family(home: Home, first: Row) -> list[Row]:
    """With the actions that hold the same content: its other tries, what it raised, and its undo."""
    near: dict[str, list[str]] = {}
    with home.store.snapshot() as snapshot:
        query = "SELECT record FROM ledger_records WHERE kind IN ('decision', 'outcome', 'ask')"
        for (leaf,) in snapshot.stream(query):
            record = msgspec.json.decode(tree.as_bytes(leaf), type=_Links)
            for name in record.fields.keys() & {*_TRIES, *_CAUSES}:
                near.setdefault(other := str(record.fields[name]), []).append(record.action)
                if name in _TRIES:
                    near.setdefault(record.action, []).append(other)
    found: dict[str, Row] = {}
    waiting = [first.id]
    while waiting:
        if (id := waiting.pop()) not in found and (row := actions.get(home.store, id)):
            found[id] = row
            waiting += [*near.get(id, ()), *filter(None, [row.undone_by])]
    return sorted(found.values(), key=lambda row: row.serial)


def copies(home: Home, going: Sequence[Row]) -> list[Copy]:
    return [copy for row in going for copy in _copies(home, row)]


def _arguments(home: Home, id: str) -> str:
    return f"{home.path}/compensations/{id}"


def _copies(home: Home, row: Row) -> Iterator[Copy]:
    if row.state != "undone" and os.path.exists(path := _arguments(home, row.id)):
        yield Copy(row.id, "/arguments.pickle", path)
    stage = home.stage(row.id)
    if row.kept is None or not os.path.isdir(store := stage.undo_store()):
        return
    with ExitStack() as stack:
        names = {path[len(store) :] for path, entry in walk(store, stack) if entry.kind in ("file", "link")}
    if os.path.exists(stage.landed):  # the rest is git's index, or can be built again
        names &= {change.path for change in landed_manifest(stage).changes if change.on_conflict == "hold"}
    yield from (Copy(row.id, name, store + name) for name in sorted(names))


def _check_ended(home: Home, row: Row) -> None:
    """Whatever can still happen is judged by its details, so it keeps them."""
    short = row.id[:12]
    if row.is_pending or (row.state == "approved" and row.expires > actions.now_ms()):
        raise InterlockError(
            f"{short} is {row.state}, and can still go ahead", hint=f"Run `interlock reject {short}` first."
        )
    if row.kept is not None:
        home.require_here(row.id)
    is_live = any(job.id == row.id for job in control.live_jobs(home, row.workspace))
    if is_live or row.state == "running" or row.call == SNAPSHOT:
        raise InterlockError(
            f"{short} is still running", hint="Let it end. `interlock stop` ends what it has left running."
        )


def erase(
    home: Home,
    going: Sequence[Row],
    holders: Sequence[Holder],
    *,
    by: str,
    rescue_to: str | None = None,
    discard: bool = False,
) -> None:
    """Copies go to the new folder `rescue_to`, or are lost with `discard`. Run again, it finishes."""
    home.store.ensure("compensations", compensate.SCHEMA)
    with ExitStack() as stack:
        for workspace in sorted({row.workspace for row in going}):
            stack.enter_context(exclusive(home, workspace))
        for row in going:
            _check_ended(home, row)
        if (only := copies(home, going)) and not discard:
            _rescue(only, rescue_to)
        fields = {"by": by}
        home.ledger.write_all(
            [
                prepare(ERASE, row.id, fields, also=partial(_forget, row, holders))
                for row in going
                if rows.have_details(home.store, row.id)
            ]
        )
        for row in going:
            _remove_files(home, row)
            for holder in holders:
                holder.files(row.id)
    if os.path.isdir(f"{home.path}/activity"):
        index = Index(home)
        index.catch_up()
        with index.opened() as store:
            purge(store)
        index.close()
    purge(home.store)


def erase_again(home: Home, ids: Collection[str], holders: Sequence[Holder], *, by: str) -> int:
    """In a restored home, what had been erased since its backup. Returns how many actions that was."""

    def expire(tx: Transaction) -> None:
        for id in ids:
            tx.execute("UPDATE actions SET state = 'expired' WHERE state = 'held' AND id = ?", (id,))

    home.store.write(expire)
    going = [row for id in ids if (row := actions.get(home.store, id)) and rows.have_details(home.store, id)]
    if going:
        erase(home, going, holders, by=by, discard=True)
    return len(going)


def _rescue(only: Sequence[Copy], folder: str | None) -> None:
    if folder is None:
        names = ", ".join(copy.name for copy in only[:3]) + f" and {len(only) - 3:,} more" * (len(only) > 3)
        raise InterlockError(
            f"the undo store may hold the only copy of {names}",
            hint="Nothing was erased. Add `--save-copies DIR` to get them, or else `--discard-copies`.",
        )
    if os.path.lexists(folder):
        raise InterlockError(f"{folder} exists already", hint="Nothing was erased. Name a new folder.")
    os.makedirs(folder, 0o700)
    copier = disk.Copier()
    for copy in only:
        target = f"{folder}/{copy.action[:12]}{copy.name}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        copier.copy(copy.path, target)
    disk.sync_all([folder])


def _forget(row: Row, holders: Sequence[Holder], tx: Transaction) -> None:
    """Marks, budgets, rejections and denials are left alone: without them a later decision could loosen."""
    short = row.id[:12]
    if actions.get(tx, row.id) != row:
        raise MovedOnError(f"{short} has just changed", hint="Run the command again.")
    if tx.query("SELECT 1 FROM compensations WHERE id = ? AND state = 'running' AND key != ''", (row.id,)):
        raise InterlockError(
            f"the compensation of {short} is running",
            hint=f"Let it end. If its program has died, run `interlock undo {short} --again` first.",
        )
    state = "expired" if row.state in ("asked", "approved") else row.state
    call = row.call if row.node else None
    actions.advance(tx, row.id, row.state, state, kept=None, fingerprint=None, call=call)
    tx.execute("DELETE FROM compensations WHERE id = ? AND state != 'done'", (row.id,))
    tx.execute("DELETE FROM hosts WHERE approval = ?", (row.id,))
    for holder in holders:
        holder.rows(tx, row.id)
    rows.drop_details(tx, row.id)


def _remove_files(home: Home, row: Row) -> None:
    home.stage(row.id).discard()
    note = f"{control.folder_of(home, row.workspace)}/{row.id}.note"
    for path in (_arguments(home, row.id), control.log_of(home, row.id), note):
        with suppress(FileNotFoundError):
            os.unlink(path)
