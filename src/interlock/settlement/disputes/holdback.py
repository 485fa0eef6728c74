"""The part of a vendor's share that waits until the run can no longer be disputed."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from interlock.formats.money import Amount
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.ledger import Entry
from interlock.settlement import accounts, books
from interlock.settlement.books import AlreadyPostedError, Reader, Transfer
from interlock.store import Store, Transaction, has_part

FIELD = "holdback"
"""Of a payout's record."""
RELEASE = "release"
State = Literal["held", "disputed", "ended"]
_PAGE = 200
_SCHEMA = (
    """CREATE TABLE holdbacks (action TEXT PRIMARY KEY, payer TEXT NOT NULL, state TEXT NOT NULL,
        due BIGINT, terms TEXT NOT NULL, dispute TEXT, opened BIGINT)""",
    "CREATE INDEX holdbacks_by_due ON holdbacks (due)",
    "CREATE UNIQUE INDEX holdbacks_by_dispute ON holdbacks (dispute) WHERE dispute IS NOT NULL",
    "CREATE INDEX holdbacks_by_opening ON holdbacks (opened, action) WHERE opened IS NOT NULL",
)


class Hold(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    action: str
    payer: str
    vendor: str
    sharers: tuple[str, ...] = ()
    """The authors who earn from the run."""
    amount: Amount
    cost: Amount
    """Of the whole run."""
    ends: int
    """When the window for a dispute does."""

    @property
    def account(self) -> str:
        return accounts.account("holdback", self.action)

    @property
    def payers_account(self) -> str:
        return accounts.agent(self.payer)

    @property
    def key(self) -> str:
        """A release and a ruling share it, so the books take only one of them."""
        return f"holdback:{self.action}"

    @property
    def dispute_key(self) -> str:
        return f"dispute:{self.action}"

    def fields(self) -> dict[str, Any]:
        return {FIELD: msgspec.to_builtins(self)}

    def keep(self, tx: Transaction) -> None:
        """In the transaction of the payout, whose record has `fields`. Call `tables` first."""
        terms = msgspec.json.encode(self).decode()
        tx.execute(
            "INSERT INTO holdbacks VALUES (?, ?, 'held', ?, ?, NULL, NULL)",
            (self.action, self.payer, self.ends, terms),
        )

    def release(self) -> Transfer:
        return Transfer.between(self.key, RELEASE, self.account, accounts.vendor(self.vendor), self.amount)


class Held(Struct, frozen=True):
    hold: Hold
    state: State
    dispute: str | None
    due: int | None
    opened: int | None
    """When its dispute was."""


def tables(home: Home) -> Store:
    home.store.ensure("holdbacks", _SCHEMA)
    return books.tables(home)


def in_use(reader: Reader) -> bool:
    return has_part(reader, "holdbacks")


def select(reader: Reader, condition: str, *parameters: object) -> list[Held]:
    if not in_use(reader):
        return []
    rows = reader.query(
        f"SELECT terms, state, dispute, due, opened FROM holdbacks WHERE {condition}", parameters
    )
    return [Held(msgspec.json.decode(terms, type=Hold), *rest) for terms, *rest in rows]


def end(tx: Transaction, hold: Hold) -> None:
    tx.execute("UPDATE holdbacks SET state = 'ended', due = NULL WHERE action = ?", (hold.action,))


def sweep(home: Home, now: int | None = None) -> int:
    """Release what is due, and end the disputes whose time is up. Returns how many there were."""
    now, count = now_ms() if now is None else now, 0
    last: list[Held] = []
    while (page := select(home.store, "due <= ? ORDER BY due LIMIT ?", now, _PAGE)) and page != last:
        # Each stands by itself. One that fails here was ended, or disputed, by another process.
        with suppress(MovedOnError, AlreadyPostedError):
            home.ledger.write_all([_release(home, each.hold, now) for each in page if not each.dispute])
        for dispute in filter(None, (each.dispute for each in page)):
            from interlock.settlement.disputes import cases

            cases.conclude(home, dispute, now)
        count, last = count + len(page), page
    return count


def _release(home: Home, hold: Hold, now: int) -> Entry:
    def let_go(tx: Transaction) -> None:
        if not select(tx, "action = ? AND state = 'held'", hold.action):
            raise MovedOnError("it has been disputed meanwhile")
        end(tx, hold)

    fields = {"vendor": hold.vendor, "at": now}
    return books.entry(home, RELEASE, hold.action, hold.release(), fields, also=let_go)
