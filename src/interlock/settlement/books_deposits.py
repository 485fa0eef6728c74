"""Money that the operator puts into the books, or takes out of them."""

import os

from interlock.formats import canonical
from interlock.formats.money import Amount
from interlock.gate.home import Home
from interlock.gate.records import operator
from interlock.settlement import accounts, books
from interlock.settlement.books import Transfer

KIND = "funds"


def deposit(home: Home, account: str, amount: Amount, *, reference: str | None = None, note: str = "") -> int:
    """A `reference` is taken once, so that a script can safely try again."""
    return _record(home, "deposit", accounts.DEPOSITS, account, amount, reference, note)


def withdraw(
    home: Home, account: str, amount: Amount, *, reference: str | None = None, note: str = ""
) -> int:
    return _record(home, "withdrawal", account, accounts.DEPOSITS, amount, reference, note)


def _record(
    home: Home, why: str, source: str, target: str, amount: Amount, reference: str | None, note: str
) -> int:
    # A digest, because a reference may be personal and only details can be erased.
    id = os.urandom(32).hex() if reference is None else canonical.digest([why, ascii(reference)])
    transfer = Transfer.between(f"{why}:{id}", why, source, target, amount)
    details = {name: text for name, text in (("reference", reference), ("note", note)) if text}
    return books.post(home, KIND, id, transfer, {"by": operator()}, details or None)
