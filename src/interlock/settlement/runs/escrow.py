"""Money that waits for a run's outcome. It leaves once: by a payout or by a refund."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct

from interlock.composition import PAYMENTS_PART
from interlock.formats.money import Amount
from interlock.gate import seams
from interlock.gate.home import Home
from interlock.gate.records import Also
from interlock.ledger import Entry, prepare
from interlock.model.report import Cost
from interlock.settlement import accounts, books, credit
from interlock.settlement.books import AlreadyPostedError, Reader, Transfer
from interlock.settlement.runs import quote as quotes
from interlock.settlement.runs.quote import Quote
from interlock.store import Store, Transaction, has_part

QUOTED, FUNDED, PAID, REFUNDED = "quote", "escrow", "payout", "refund"
"""The kinds of records."""
Why = Literal["failed", "denied", "rejected", "expired", "repeated"]
_SCHEMA = (
    """CREATE TABLE escrows (action TEXT PRIMARY KEY, expires BIGINT, quote TEXT NOT NULL,
        signer TEXT NOT NULL)""",
)


class Escrow(Struct, frozen=True):
    """One that is open."""

    quote: Quote
    note: str
    key: str


def tables(home: Home) -> Store:
    if not seams.has_part(home, PAYMENTS_PART):
        with home.switches.changing():
            books.tables(home).ensure(PAYMENTS_PART, _SCHEMA)
    return home.store


def opened(reader: Reader, condition: str = "1 = 1", *parameters: object) -> list[Escrow]:
    return _select(reader, condition, *parameters) if has_part(reader, PAYMENTS_PART) else []


def _select(reader: Reader, condition: str, *parameters: object) -> list[Escrow]:
    rows = reader.query(f"SELECT quote, signer FROM escrows WHERE {condition} ORDER BY action", parameters)
    return [Escrow(quotes.read(note), note, key) for note, key in rows]


def find(home: Home, action: str) -> Escrow | None:
    is_possible = seams.has_part(home, PAYMENTS_PART)
    return next(iter(_select(home.store, "action = ?", action)), None) if is_possible else None


def account_of(quote: Quote) -> str:
    return accounts.account("escrow", quote.action)


def told(cost: Cost) -> dict[str, Any]:
    """The field from which the gate shows a cost."""
    return {"cost": msgspec.to_builtins(cost)}


def asking(home: Home, quote: Quote) -> Entry:
    """For a question, which ties up nothing."""
    return prepare(QUOTED, quote.action, quotes.sign(home.ledger, quote) | told(quote.cost("quoted")))


def funding(home: Home, quote: Quote) -> Entry:
    """A `FundsError` comes now or, if others are quicker, when it is written."""
    payer, store = accounts.agent(quote.payer), tables(home)
    lines = [
        *credit.covering(store, payer, quote.most),
        (payer, -quote.most),
        (account_of(quote), quote.most),
    ]
    signed = quotes.sign(home.ledger, quote)

    def keep(tx: Transaction) -> None:
        expires = None if quote.node else quote.expires
        tx.execute(
            "INSERT INTO escrows VALUES (?, ?, ?, ?)", (quote.action, expires, signed["quote"], signed["key"])
        )

    transfer = Transfer.of(f"escrow:{quote.action}", FUNDED, lines)
    return books.entry(home, FUNDED, quote.action, transfer, signed | told(quote.cost("escrowed")), also=keep)


def emptying(quote: Quote, why: str, shares: list[tuple[str, Amount]]) -> Transfer:
    """What is not shared out goes back. A payout and a refund have one key, so the books take only one."""
    back = Amount(quote.most.units - sum(amount.units for _, amount in shares), quote.most.currency)
    lines = [(account_of(quote), -quote.most), *shares, (accounts.agent(quote.payer), back)]
    return Transfer.of(f"settle:{quote.action}", why, lines)


def closing(home: Home, quote: Quote, paid: Amount | None, also: Also | None) -> Also:
    if quote.task:
        from interlock.gate.tasks import purse

        purse.tables(home)

    def close(tx: Transaction) -> None:
        tx.execute("DELETE FROM escrows WHERE action = ?", (quote.action,))
        if quote.task:
            purse.settle(tx, quote.action, paid)
        if also:
            also(tx)

    return close


def refunding(home: Home, quote: Quote, why: Why, also: Also | None = None) -> Entry:
    fields, close = {"why": why} | told(quote.cost("refunded")), closing(home, quote, None, also)
    return books.entry(home, REFUNDED, quote.action, emptying(quote, REFUNDED, []), fields, also=close)


def refund(home: Home, action: str, why: Why, also: Also | None = None) -> bool:
    """False if the action has no open escrow."""
    if (escrow := find(home, action)) is not None:
        with suppress(AlreadyPostedError):
            home.ledger.write(refunding(home, escrow.quote, why, also))
            return True
    return False
