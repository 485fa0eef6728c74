"""`interlock money credit`."""

import click

from interlock.cli.session import open_home
from interlock.formats.money import Amount, AmountError, fine, parse_currency
from interlock.gate.home import Home
from interlock.gate.rules.policies import policy_for
from interlock.settlement import accounts, books
from interlock.settlement import credit as credits
from interlock.settlement.books import MoneyError

# So that -5 is refused as a negative amount, and not as an unknown option.
_SIGNED = {"ignore_unknown_options": True}
_currency = click.option("--currency", metavar="CODE", help="If it is not the policy's.")


@click.group()
def credit() -> None:
    """Prepay for runs that cost less than a minor unit.

    A run buys the credit that it lacks by itself, so you seldom need these.
    """


def _read(name: str, text: str | None, currency: str | None) -> tuple[Home, str, str, Amount | None]:
    home, place = open_home()
    existing = {account for account, _ in books.balances(home.store)}
    account = accounts.resolve(name.strip(), existing)
    if account not in existing or not accounts.is_party(account):
        raise MoneyError(
            f"no agent or vendor has an account named {name[:100]!r}",
            hint="`interlock money balances` lists the accounts, and `money deposit` opens one.",
        )
    try:
        code = parse_currency(currency or policy_for(home, place).settings.money.currency)
        amount = None if text is None else Amount.parse(text, code)
    except AmountError as error:
        raise MoneyError(str(error), hint=error.hint) from error
    if amount is not None and not amount.units:
        raise MoneyError("the amount is zero", hint=f"Give at least {Amount(1, code).decimal}.")
    return home, account, code, amount


def _holdings(home: Home, account: str, code: str) -> str:
    money, held = (books.balance(home.store, account, each) for each in (code, fine(code)))
    return f"{accounts.short(account, books.Existing(home.store))} now has {money}, and {held} of credit."


@credit.command(context_settings=_SIGNED)
@click.argument("name", metavar="ACCOUNT")
@click.argument("text", metavar="AMOUNT")
@_currency
def buy(name: str, text: str, currency: str | None) -> None:
    """Turn AMOUNT of ACCOUNT's money into credit."""
    home, account, code, amount = _read(name, text, currency)
    assert amount is not None
    credits.buy(home, account, amount)
    click.echo(f"Bought {amount} of credit. {_holdings(home, account, code)}")


@credit.command("return", context_settings=_SIGNED)
@click.argument("name", metavar="ACCOUNT")
@click.argument("text", metavar="[AMOUNT]", required=False)
@_currency
def give_back(name: str, text: str | None, currency: str | None) -> None:
    """Turn ACCOUNT's credit back into money: AMOUNT, or all its whole minor units."""
    home, account, code, amount = _read(name, text, currency)
    returned = credits.give_back(home, account, code, amount)
    click.echo(f"Returned {returned} of credit. {_holdings(home, account, code)}")
