"""The index, and how far it has followed the ledger.

It has a database of its own, so that writing it never takes the lock that a decision needs.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from interlock.formats import merkle
from interlock.gate import actions
from interlock.gate.activity import batch, terms
from interlock.gate.activity.batch import Batch
from interlock.gate.home import Home
from interlock.gate.reading import listing
from interlock.ledger import rows, tree
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Store, Transaction
from interlock.store.patience import WouldWaitError, may_wait

_SCHEMA = (
    "CREATE TABLE activity_position (next BIGINT NOT NULL, leaf TEXT NOT NULL, unreadable BIGINT NOT NULL)",
    "INSERT INTO activity_position VALUES (0, '', 0)",
    terms.TABLE,
    *batch.TABLES,
)
NEAR = 500
"""A request files this many records itself. More are left to the background."""
_TOP_UP_SECONDS = 0.05
_RECORDS_AT_ONCE = 2000
_TERMS_AT_ONCE = 50_000


class Progress(Struct, frozen=True):
    """An answer is complete only if `behind` and `unreadable`, both counts of records, are 0."""

    records: int
    behind: int
    unreadable: int


class _Position(Struct, frozen=True):
    next: int = 0
    leaf: str = ""
    """The hash of the record before `next`, which shows whether this is still the same ledger."""
    unreadable: int = 0


def _position(source: Store | Transaction) -> _Position:
    return _Position(*source.query("SELECT next, leaf, unreadable FROM activity_position")[0])


class Index:
    """Any number of threads and processes may bring it up to date at once."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._folder = Path(home.path, "activity").absolute()
        self._store, self._file = Store(self._folder), 0
        self._opening, self._topping_up = threading.Lock(), threading.Lock()
        self.wanted = float("-inf")
        """When a request last used it, by the monotonic clock."""

    @contextmanager
    def opened(self) -> Iterator[Store]:
        """If its folder has been removed, it begins anew."""
        try:
            with self._opening:
                if self._inode() != self._file:
                    self._store.close()
                    self._store = Store(self._folder)
                self._store.ensure("activity", _SCHEMA)
                self._file, store = self._inode(), self._store
            yield store
        except LedgerError as error:
            if str(self._folder) not in str(error):
                raise
            raise LedgerError(
                f"cannot use the search index: {error.__cause__ or error}",
                hint=f"Check that the disk has room, and remove {self._folder}. It is built again by itself.",
            ) from error

    def _inode(self) -> int:
        with suppress(OSError):
            return os.stat(self._folder / "interlock.db").st_ino
        return -1

    def close(self) -> None:
        self._store.close()

    def progress(self) -> Progress:
        self.home.store.ensure("ledger", tree.TABLES)
        with self.opened() as store:
            position = _position(store)
            if position.leaf != self._leaf_before(position.next):  # the ledger was restored or replaced
                store.write(lambda tx: _clear(tx, position))
                position = _position(store)
        size = listing.ledger_size(self.home)
        return Progress(size, size - position.next, position.unreadable)

    def top_up(self) -> Progress:
        """For a request, so it is brief and waits for no other process. Later records are not its concern."""
        self.wanted = time.monotonic()
        with self._topping_up:
            before = self.progress()
            if not 0 < before.behind <= NEAR:
                return before
            impatience = may_wait.set(False)
            try:
                with suppress(WouldWaitError):
                    self._step(time.thread_time() + _TOP_UP_SECONDS)
            finally:
                may_wait.reset(impatience)
            after = self.progress()
        return Progress(
            before.records, max(before.records - after.records + after.behind, 0), after.unreadable
        )

    def catch_up(self) -> None:
        """File all that the ledger holds now."""
        now = self.progress()
        end = now.records
        while now.records - now.behind < min(end, now.records):
            self._step()
            now = self.progress()

    def _leaf_before(self, index: int) -> str:
        found = self.home.store.query("SELECT record FROM ledger_records WHERE idx = ?", (index - 1,))
        return merkle.leaf_hash(tree.as_bytes(found[0][0])).hex() if found else ""

    def _step(self, deadline: float = float("inf")) -> None:
        """The deadline is in this thread's CPU time."""
        ledger = self.home.store
        with self.opened() as store:
            start = _position(store)
            query = "SELECT idx, action FROM ledger_records WHERE idx >= ? ORDER BY idx LIMIT ?"
            if not (stretch := ledger.query(query, (start.next, _RECORDS_AT_ONCE))):
                return
            owners = actions.get_all(ledger, {id for _, id in stretch})
            added = Batch(store, [row.serial for row in owners.values()])
            end, unreadable = start.next, start.unreadable
            for index, id in stretch:
                end, unreadable = index + 1, unreadable + index - end
                try:
                    for record in rows.read(ledger, [(index,)]) if id in owners else ():
                        added.add(owners[id], record)
                except (VerificationError, LookupError, TypeError, ValueError):
                    unreadable += 1  # A changed record must not hide all that follow it.
                if added.size > _TERMS_AT_ONCE or time.thread_time() > deadline:
                    break
            moved = (end, self._leaf_before(end), unreadable)

            def write(tx: Transaction) -> None:
                if _move(tx, start, moved):
                    added.write(tx)

            store.write(write)


def _move(tx: Transaction, old: _Position, new: tuple[int, str, int]) -> bool:
    """Compare and swap, so that no record is counted twice."""
    statement = "UPDATE activity_position SET next = ?, leaf = ?, unreadable = ? WHERE next = ? AND leaf = ?"
    return tx.execute(statement, (*new, old.next, old.leaf)) == 1


def _clear(tx: Transaction, stale: _Position) -> None:
    if _move(tx, stale, (0, "", 0)):
        for table in ("terms", "actions", "counts", "agents"):
            tx.execute(f"DELETE FROM activity_{table}")
