"""Puts a backup in the place of a home, which is set aside whole."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.background import control
from interlock.gate.home import REPLACED, Home
from interlock.gate.keeping import backup_archive
from interlock.gate.keeping.backup import WORKSHOP, workshop
from interlock.gate.keeping.backup_lapse import Restoring
from interlock.gate.place import Place
from interlock.gate.reading import listing
from interlock.gate.stages.landing import recover
from interlock.ledger import tree
from interlock.model.errors import InterlockError, LedgerError
from interlock.sandbox.stage import disk
from interlock.store import Transaction

Lapse = Callable[[Restoring], Iterable[str]]
"""Ends what may have been used or revoked since the backup, and says what. It may be called twice."""


class Restored(Struct, frozen=True):
    records: int
    notes: list[str]
    set_aside: str | None
    """Where the former home is now."""
    has_halted: bool
    """Whether the former database could be halted."""


def restore(
    place: Place,
    path: str,
    passphrase: str,
    lapses: Sequence[Lapse],
    *,
    replace: bool = False,
    keep_tokens: bool = False,
) -> Restored:
    """The home changes in one step, after all else."""
    Home.require_reach(place)
    state = place.state
    os.makedirs(state, 0o700, exist_ok=True)
    _check_room(state, replace)
    if os.path.ismount(state):
        raise InterlockError(
            f"{state} is a mount point, which cannot be set aside",
            hint="Point INTERLOCK_HOME at a new folder inside it.",
        )
    aside = f"{state}/{REPLACED}/{time.strftime('%Y-%m-%d-%H%M%S')}-{os.urandom(2).hex()}"
    with workshop(state) as work, open(path, "rb") as file:
        backup_archive.unpack(file, passphrase, work)
        with suppress(FileNotFoundError):  # so that running processes drop what they remember
            os.link(f"{state}/switches", f"{work}/switches")
        new = Home(work)
        records = new.ledger.verify().size
        recover(new)  # what was running at the time of the backup
        notes: list[str] | None = None

        def take_over(present: Transaction | None) -> None:
            nonlocal notes
            later = present if present and _extends(present, new, records) else None
            restoring = Restoring(new, place, later, keep_tokens)
            told = [note for lapse in lapses for note in lapse(restoring)]
            new.store.close()
            disk.sync_all([work])
            _swap(work, state, aside)
            notes = told

        try:
            # Again, since unpacking takes long enough for an agent's hook to have begun a home.
            _check_room(state, replace)
            has_halted = _is_used(state) and _while_halting(state, take_over)
            if notes is None:
                take_over(None)
        finally:
            new.store.close()
            new.switches.renew()
    if not (is_used := _is_used(aside)):
        disk.remove_tree(os.path.dirname(aside))
    return Restored(records, notes or [], aside if is_used else None, has_halted)


def _is_used(state: str) -> bool:
    return bool(set(os.listdir(state)) - set(WORKSHOP))


def _check_room(state: str, replace: bool) -> None:
    if _is_used(state) and not replace:
        raise InterlockError(
            f"{state} is not empty",
            hint="Add `--replace` to set it aside, or point INTERLOCK_HOME at a new folder.",
        )


def _while_halting(state: str, work: Callable[[Transaction], None]) -> bool:
    """Under the present database's write lock. False if that cannot be used, which is why people restore.

    It ends up halted, since gateways on other machines may go on using it.
    """

    def halt(tx: Transaction) -> None:
        running = (row for row in actions.select(tx, "state = 'running'") if _is_claimed(old, row.id))
        if next(running, None) or control.live_jobs(old):
            raise InterlockError(
                "commands are still running",
                hint="Run `interlock halt` and `interlock stop --everywhere`, let them end, then try again.",
            )
        tx.execute("INSERT INTO halts VALUES (?)", (actions.now_ms(),))
        work(tx)

    try:
        old = Home(state)
        try:
            listing.ledger_size(old)
            old.store.write(halt)
        finally:
            old.store.close()
    except LedgerError:
        return False
    return True


def _is_claimed(home: Home, id: str) -> bool:
    stage = home.stage(id)
    is_free = stage.occupy()
    stage.release()
    return not is_free


def _extends(present: Transaction, backup: Home, records: int) -> bool:
    """Only a later state of the same ledger knows what has happened since."""
    query = "SELECT record FROM ledger_records WHERE idx = ?"
    theirs, ours = (
        [tree.as_bytes(leaf) for (leaf,) in source.query(query, (records - 1,))]
        for source in (present, backup.store)
    )
    return theirs == ours


def _swap(new: str, state: str, aside: str) -> None:
    """The former home ends up inside the new one, where agents cannot read its keys."""
    os.mkdir(f"{new}/{REPLACED}", 0o700)
    os.rename(new, beside := f"{state}.{os.path.basename(aside)}")
    try:
        disk.exchange(beside, state)
    except OSError:
        os.rename(beside, new)
        raise
    os.rename(beside, aside)
    disk.sync([os.path.dirname(aside), os.path.dirname(state)], [state])
