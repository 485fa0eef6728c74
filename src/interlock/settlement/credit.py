"""Credit: an account's money in the finer unit, for prices that a minor unit is too coarse for.

Only whole minor units are ever exchanged, in either direction, so nothing is rounded.
"""

import os
from contextlib import suppress

from interlock.formats.money import FINE_PER_MINOR, Amount, coarse, fine
from interlock.gate.home import Home
from interlock.gate.records import operator
from interlock.ledger.record import bad_record
from interlock.settlement import accounts, books
from interlock.settlement.books import Booked, FundsError, MoneyError, Reader, Transfer
from interlock.store import Snapshot

EXCHANGE = accounts.account("exchange", "credit")
"""It holds the minor units that stand behind all credit, and owes exactly that credit."""

Lines = list[tuple[str, Amount]]


def is_credit(amount: Amount) -> bool:
    return amount.currency != coarse(amount.currency)


def _exchange(account: str, bought: Amount) -> Lines:
    """A negative amount is credit that is returned."""
    credit = Amount(bought.units * FINE_PER_MINOR, fine(bought.currency))
    return [(account, -bought), (EXCHANGE, bought), (EXCHANGE, -credit), (account, credit)]


def covering(reader: Reader, account: str, amount: Amount) -> Lines:
    """The least exchange that lets the account pay this, to go in the same transfer as the payment.

    If money and credit together are too little, the `FundsError` is in minor units, as a deposit is.
    """
    # At one instant, or another run's exchange could hide the money from both halves.
    held, code = books.Holdings(reader, account, accounts.debt_of(account)), coarse(amount.currency)
    held.require_above_debt(account, amount)
    if (lacks := amount.units - held.of(account, amount.currency).units) <= 0:
        return []
    money = held.of(account, code)
    if is_credit(amount):
        if (bought := Amount(-(-lacks // FINE_PER_MINOR), code)) <= money:
            return _exchange(account, bought)
        has, needs = money, bought
    else:
        returnable = Amount(held.of(account, fine(code)).units // FINE_PER_MINOR, code)
        if lacks <= returnable.units:
            return _exchange(account, Amount(-lacks, code))
        has, needs = money + returnable, amount
    raise held.lacking(account, has, needs)


def cover(home: Home, account: str, amount: Amount) -> None:
    """Make the exchange of `covering` by itself, for a payment whose transfer is fixed."""
    if lines := covering(books.tables(home), account, amount):
        _post(home, account, next(bought for name, bought in lines if name == EXCHANGE), {})


def buy(home: Home, account: str, amount: Amount) -> None:
    _post(home, account, amount, {"by": operator()})


def give_back(home: Home, account: str, code: str, amount: Amount | None = None) -> Amount:
    """Turn credit into money: this much, or all its whole minor units. Returns how much that was."""
    store = books.tables(home)
    has = books.balance(store, account, fine(code))
    most = Amount(has.units // FINE_PER_MINOR, code)
    if not most.units or (amount and most < amount):
        shown = accounts.short(account, books.Existing(store))
        raise MoneyError(
            f"{shown} has {has} of credit, which is less than {amount or Amount(1, code)}",
            hint=f"At most {most} can be returned."
            if most.units
            else "It stays there, to be spent or added to.",
        )
    _post(home, account, -(amount or most), {"by": operator()})
    return amount or most


def gather(home: Home) -> None:
    """Turn earned credit into money, as far as it makes whole minor units. The rest waits for more."""
    query = (
        "SELECT account, currency, units FROM money_balances "
        "WHERE (account = ? OR (account > ? AND account < ?)) AND currency LIKE ? AND units >= ?"
    )
    earners = accounts.TAX, f"{accounts.VENDOR}:", f"{accounts.VENDOR};"
    for account, currency, units in books.tables(home).query(query, (*earners, fine("%"), FINE_PER_MINOR)):
        with suppress(FundsError):  # Another process has gathered it.
            _post(home, account, Amount(-(units // FINE_PER_MINOR), coarse(currency)), {})


def _post(home: Home, account: str, bought: Amount, fields: dict[str, str]) -> None:
    id = os.urandom(32).hex()
    books.post(home, "credit", id, Transfer.of(f"credit:{id}", "credit", _exchange(account, bought)), fields)


class _AtPar:
    """Each unit balances by itself, so only this shows that no exchange has made or lost money."""

    kinds = ()

    def see(self, record: Booked) -> None:
        worth: dict[str, int] = {}
        for posting in record.transfer.postings if record.transfer else ():
            if accounts.kind_of(posting.account) == accounts.kind_of(EXCHANGE):
                code = coarse(posting.currency)
                worth[code] = worth.get(code, 0) + books.in_credit(posting)
        for code, units in worth.items():
            if units:
                off = Amount(abs(units), fine(code))
                raise bad_record(record.index, f"exchanges money and credit that differ by {off}")

    def finish(self) -> None:
        pass


def checker(home: Home, snapshot: Snapshot) -> _AtPar:
    return _AtPar()
