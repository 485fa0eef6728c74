"""Recomputes the books from the ledger, in one pass and in flat memory."""

import importlib
import sqlite3
from collections.abc import Collection
from contextlib import closing
from itertools import zip_longest
from typing import NamedTuple, Protocol

from interlock.formats.money import Amount, AmountError, decimals
from interlock.gate.home import Home
from interlock.ledger.record import TAMPERED_HINT, bad_record
from interlock.model.errors import VerificationError
from interlock.settlement import accounts, books
from interlock.settlement.books import Booked, Transfer
from interlock.store import Snapshot

_CHECKS: tuple[str, ...] = ("runs.audit", "disputes.audit", "credit", "rails.audit")
"""Modules of this package, each with `def checker(home: Home, snapshot: Snapshot) -> Checker`."""


class Checker(Protocol):
    """One part's own rules. It raises `bad_record(index, problem)`, and forgets whatever has ended."""

    @property
    def kinds(self) -> Collection[str]:
        """The records that it must see even if they move no money."""

    def see(self, record: Booked) -> None:
        """Called in order with each record that moves money, and each of its `kinds`."""

    def finish(self) -> None: ...


class Audited(NamedTuple):
    records: int
    transfers: int
    postings: int


class _Replay:
    """The books' own rules. Only open accounts stay in memory, and the keys go to a scratch file."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self.transfers = self.postings = 0
        self._balances: dict[tuple[str, str], int] = {}
        self._scratch = scratch
        scratch.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, idx BIGINT) WITHOUT ROWID")

    def take(self, index: int, transfer: Transfer) -> None:
        try:
            problem = transfer.problem() or self._repeats(index, transfer.key) or self._move(transfer)
        except AmountError as error:
            problem = f"cannot be read: {error}"
        if problem:
            raise bad_record(index, f"({transfer.why}) {problem}")
        self.transfers += 1
        self.postings += len(transfer.postings)

    def _repeats(self, index: int, key: str) -> str | None:
        if self._scratch.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, index)).rowcount:
            return None
        (first,) = self._scratch.execute("SELECT idx FROM seen WHERE key = ?", (key,)).fetchone()
        return f"moves money a second time: record {first} has the same key, {key!r}"

    def _move(self, transfer: Transfer) -> str | None:
        balances = self._balances
        for posting in transfer.postings:
            account, currency = where = posting.account, posting.currency
            if (before := balances.get(where)) is None:
                decimals(currency)
            balances[where] = after = (before or 0) + posting.units
            if after < 0 and not accounts.may_be_negative(account):
                return f"overdraws {account}, to {Amount(after, currency)}"
            if not after and not accounts.is_party(account):
                del balances[where]
        return None

    def compare_balances(self, snapshot: Snapshot, *, has_tables: bool) -> None:
        query = "SELECT account, currency, units FROM money_balances ORDER BY account, currency"
        for account, currency, units in snapshot.stream(query) if has_tables else ():
            if (due := self._balances.pop((account, currency), 0)) != units:
                raise _differs(account, currency, units, due)
        for (account, currency), due in sorted(self._balances.items()):
            if due:
                raise _differs(account, currency, 0, due)

    def compare_keys(self, snapshot: Snapshot, *, has_tables: bool) -> None:
        stored = snapshot.stream("SELECT key FROM money_keys ORDER BY key") if has_tables else ()
        for kept, seen in zip_longest(
            stored, self._scratch.execute("SELECT key, idx FROM seen ORDER BY key")
        ):
            if seen and (not kept or seen[0] < str(kept[0])):
                raise bad_record(seen[1], f"could be paid again: its key, {seen[0]!r}, is no longer stored")
            if not seen or seen[0] != kept[0]:
                raise VerificationError(
                    f"the key {kept[0]!r} is stored as used, and no record has it", hint=TAMPERED_HINT
                )


def _differs(account: str, currency: str, stored: object, due: int) -> VerificationError:
    try:
        shown = Amount(stored, currency) if isinstance(stored, int) else repr(stored)
        amounts = f"is {shown}, and the ledger gives {Amount(due, currency)}"
    except AmountError as error:
        amounts = f"cannot be read: {error}"
    return VerificationError(f"the stored balance of {account} {amounts}", hint=TAMPERED_HINT)


def verify(home: Home) -> Audited:
    """Raise a `VerificationError` that names the first fault."""
    # A database with no name is a file that SQLite removes by itself.
    with home.store.snapshot() as snapshot, closing(sqlite3.connect("")) as scratch:
        has_tables = books.in_use(snapshot)
        # After the snapshot's first read, so that it covers every record that is replayed.
        records = home.ledger.verify().size
        replay = _Replay(scratch)
        checkers: list[Checker] = [
            importlib.import_module(f"interlock.settlement.{name}").checker(home, snapshot)
            for name in (_CHECKS if has_tables else ())
        ]
        for record in books.journal(snapshot, kinds=[kind for each in checkers for kind in each.kinds]):
            if record.transfer:
                replay.take(record.index, record.transfer)
            for checker in checkers:
                if record.transfer or record.kind in checker.kinds:
                    checker.see(record)
        replay.compare_balances(snapshot, has_tables=has_tables)
        replay.compare_keys(snapshot, has_tables=has_tables)
        for checker in checkers:
            checker.finish()
        return Audited(records, replay.transfers, replay.postings)
