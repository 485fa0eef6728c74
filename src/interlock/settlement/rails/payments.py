"""The books' side of each payment. Every change to one is a record, with the postings that it needs."""

from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from interlock.formats.money import Amount
from interlock.gate.home import Home
from interlock.settlement import accounts, books
from interlock.settlement.books import Also, FundsError, MoneyError, Reader, Transfer
from interlock.store import Store, Transaction, has_part

State = Literal["unknown", "waiting", "done", "failed"]
KIND = "payment"
STRIPE = accounts.account("outside", "stripe")
SENDING = accounts.account("sending", "stripe")
"""Holds what may or may not have left."""
_SCHEMA = (
    """CREATE TABLE stripe_payments (id TEXT PRIMARY KEY, kind TEXT NOT NULL, account TEXT NOT NULL,
        units BIGINT NOT NULL, currency TEXT NOT NULL, mode TEXT NOT NULL, created BIGINT NOT NULL,
        top_up TEXT NOT NULL, object TEXT NOT NULL, state TEXT NOT NULL, reserved BIGINT NOT NULL,
        moved BIGINT NOT NULL, version BIGINT NOT NULL)""",
    "CREATE UNIQUE INDEX stripe_payments_by_object ON stripe_payments (object) WHERE object <> ''",
    "CREATE INDEX stripe_payments_by_account ON stripe_payments (account)",
    "CREATE TABLE stripe_read (second BIGINT PRIMARY KEY)",
)


class Payment(Struct, frozen=True):
    id: str
    kind: str
    account: str
    units: int
    currency: str
    mode: str
    created: int
    top_up: str = ""
    """Stripe's id of what a refund or a chargeback takes back."""
    object: str = ""
    """Stripe's id, once that is known."""
    state: State = "unknown"
    reserved: int = 0
    moved: int = 0
    """Into the account, or if negative out of it."""
    version: int = 0
    """How many records it has."""

    @property
    def amount(self) -> Amount:
        return Amount(self.units, self.currency)


class ChangedError(MoneyError):
    """Another process was first. Look again."""

    def __init__(self) -> None:
        super().__init__("the account or the payment changed meanwhile", hint="Try again.")


def tables(home: Home) -> Store:
    books.tables(home).ensure("stripe", _SCHEMA)
    return home.store


def in_use(reader: Reader) -> bool:
    return has_part(reader, "stripe")


def select(reader: Reader, condition: str, *values: object) -> list[Payment]:
    return [Payment(*row) for row in reader.query(f"SELECT * FROM stripe_payments WHERE {condition}", values)]


def find(reader: Reader, condition: str, *values: object) -> Payment | None:
    return next(iter(select(reader, f"{condition} LIMIT 1", *values)), None)


def save(
    home: Home,
    before: Payment | None,
    after: Payment,
    details: dict[str, Any] | None = None,
    *,
    also: Also | None = None,
) -> Payment:
    """Only a new reservation can lack funds. What has happened at Stripe is booked in any case."""
    after = replace(after, version=after.version + 1)
    reserved = Amount(after.reserved - (before.reserved if before else 0), after.currency)
    moved = Amount(after.moved - (before.moved if before else 0), after.currency)
    debt = accounts.debt_of(after.account)
    has, owes = (books.balance(home.store, each, after.currency) for each in (after.account, debt))
    left = has + owes + moved - reserved
    if reserved.units > 0 > left.units:
        shown = accounts.short(after.account, books.Existing(home.store))
        raise FundsError(after.account, shown, has + owes, reserved, -owes)
    owed = Amount(min(left.units, 0), after.currency)
    lines = [(after.account, left - owed - has), (debt, owed - owes), (SENDING, reserved), (STRIPE, -moved)]
    transfer = Transfer.of(f"stripe:{after.id}:{after.version}", after.kind, lines)

    def write(tx: Transaction) -> None:
        if find(tx, "id = ?", after.id) != before or books.balance(tx, debt, after.currency) != owes:
            raise ChangedError
        if books.balance(tx, after.account, after.currency).units + (left - owed - has).units < 0:
            raise ChangedError
        tx.execute("DELETE FROM stripe_payments WHERE id = ?", (after.id,))
        row = astuple(after)
        marks = ", ".join("?" * len(row))
        if not tx.execute(f"INSERT INTO stripe_payments VALUES ({marks}) ON CONFLICT DO NOTHING", row):
            raise ChangedError
        if transfer.postings:
            transfer.apply(tx, despite_debt=True)
        if also:
            also(tx)

    fields = {KIND: asdict(after), **(transfer.fields if transfer.postings else {})}
    home.ledger.append(KIND, sha256(after.id.encode()).hexdigest(), fields, details, also=write)
    return after
