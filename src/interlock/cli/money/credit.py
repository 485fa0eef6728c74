"""`interlock money credit`."""

import click

from interlock.cli.home import open_home
from interlock.cli.money.typed import SIGNED, read_sum, sum_arguments
from interlock.formats.money import Amount, coarse, fine
from interlock.gate.home import Home
from interlock.settlement import accounts, books
from interlock.settlement import credit as credits
from interlock.settlement.books import MoneyError

_currency = click.option("--currency", "flagged", metavar="CODE", help="The same as CURRENCY.")


@click.group()
def credit() -> None:
    """Prepay for runs that cost less than a minor unit.

    A run buys the credit that it lacks by itself, so you seldom need these.
    """


def _read(name: str, text: str | None, *codes: str | None) -> tuple[Home, str, Amount]:
    """Without a `text`, the amount is zero."""
    home, place = open_home()
    account, amount = read_sum(home, place, name, "0" if text is None else text, *codes)
    if account not in books.Existing(home.store) or not accounts.is_party(account):
        raise MoneyError(
            f"no agent or vendor has an account named {name[:100]!r}",
            hint="`interlock money balances` lists the accounts, and `money deposit` opens one.",
        )
    if credits.is_credit(amount):
        raise MoneyError("credit is bought and returned in money", hint=f"Name {coarse(amount.currency)}.")
    if text is not None and not amount.units:
        raise MoneyError("the amount is zero", hint=f"Give at least {Amount(1, amount.currency).decimal}.")
    return home, account, amount


def _holdings(home: Home, account: str, code: str) -> str:
    money, held = (books.balance(home.store, account, each) for each in (code, fine(code)))
    return f"{accounts.short(account, books.Existing(home.store))} now has {money}, and {held} of credit."


@credit.command(context_settings=SIGNED)
@sum_arguments
@_currency
def buy(account: str, amount: str, currency: str | None, flagged: str | None) -> None:
    """Turn AMOUNT of ACCOUNT's money into credit."""
    home, account, bought = _read(account, amount, currency, flagged)
    credits.buy(home, account, bought)
    click.echo(f"Bought {bought} of credit. {_holdings(home, account, bought.currency)}")


@credit.command("return", context_settings=SIGNED)
@click.argument("account")
@click.argument("amount", required=False)
@click.argument("currency", required=False)
@_currency
def give_back(account: str, amount: str | None, currency: str | None, flagged: str | None) -> None:
    """Turn ACCOUNT's credit back into money.

    Without AMOUNT, that is all its whole minor units.
    """
    home, account, asked = _read(account, amount, currency, flagged)
    returned = credits.give_back(home, account, asked.currency, asked if asked.units else None)
    click.echo(f"Returned {returned} of credit. {_holdings(home, account, asked.currency)}")
