"""`interlock money deposit`, `withdraw`, `balances`, `statement` and `verify`."""

import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from interlock.cli.home import open_home
from interlock.cli.money.typed import SEE_BALANCES, SIGNED, read_sum, split_account, sum_arguments
from interlock.cli.terminal import json_option, print_json, print_json_array, say, visible
from interlock.formats.money import Amount, coarse
from interlock.gate.rules.policies import policy_for
from interlock.settlement import accounts, audit, books, deposits
from interlock.settlement import statement as statements
from interlock.settlement.books import AlreadyPostedError, FundsError, MoneyError

_DAY = click.DateTime(["%Y-%m-%d"])


def _label(account: str, currency: str, default: str, existing: set[str]) -> str:
    return accounts.short(account, existing) + ("" if currency == default else f"/{currency}")


def _summed(shown: dict[str, Amount]) -> dict[str, Amount]:
    """A week of runs has thousands of holdbacks, which would bury the agents and vendors."""
    sums: dict[str, Amount] = {}
    for label, amount in shown.items():
        name = re.sub(r"^(?!agent:|vendor:)([^:]+):[0-9a-f]{64}\b", r"\1:*", label)
        sums[name] = sums[name] + amount if name in sums else amount
    return sums


def _funds_command(function: Callable[..., None]) -> click.Command:
    for decorate in (
        click.option("--note", default="", help="Why, for the statement."),
        click.option("--reference", help="Such as an invoice's number. The same one is never taken twice."),
        click.option("--currency", "flagged", metavar="CODE", help="The same as CURRENCY."),
        sum_arguments,
    ):
        function = decorate(function)
    return click.command(context_settings=SIGNED)(function)


def _move(
    move: Callable[..., None],
    account: str,
    amount: str,
    currency: str | None,
    flagged: str | None,
    reference: str | None,
    note: str,
) -> None:
    if reference == "":
        raise MoneyError("the reference is empty", hint="Give one, or leave --reference out.")
    home, place = open_home()
    target, moved = read_sum(home, place, account, amount, currency, flagged)
    if not moved.units:
        say("the amount is zero, so no money has moved.")
        return
    existing = books.Existing(home.store)
    is_new = target not in existing
    try:
        move(home, target, moved, reference=reference or "", note=note)
    except AlreadyPostedError as error:
        raise MoneyError(
            f"the reference {reference!r} was used before, so no money has moved",
            hint="`interlock money statement` shows what it was used for.",
        ) from error
    except FundsError as error:
        shown = accounts.short(target, existing)
        if is_new and accounts.is_party(target):
            raise MoneyError(f"no account is named {shown!r}", hint=SEE_BALANCES) from error
        raise MoneyError(f"{shown} has only {error.has}", hint="No money has moved.") from error
    shown = accounts.short(target, existing)
    done = f"Deposited {moved} for" if move is deposits.deposit else f"Withdrew {moved} from"
    click.echo(f"{done} {shown}, which now has {books.balance(home.store, target, moved.currency)}.")
    if (debt := -books.balance(home.store, accounts.debt_of(target), coarse(moved.currency))).units:
        say(f"{shown} owes {debt} that Stripe took back, and can spend only what it has above that.")
    if is_new:
        say(f"{shown} is a new account. `interlock money withdraw {shown} {moved.typed}` takes this back.")


@_funds_command
def deposit(**given: Any) -> None:
    """Add AMOUNT to an agent's or a vendor's ACCOUNT.

    \b
      interlock money deposit bot 1.25
      interlock money deposit bot 500 JPY
    """
    _move(deposits.deposit, **given)


@_funds_command
def withdraw(**given: Any) -> None:
    """Take AMOUNT out of ACCOUNT.

    This corrects a deposit, or records that you have paid a vendor yourself. It sends no money anywhere.
    """
    _move(deposits.withdraw, **given)


@click.command()
@click.option(
    "--all", "whole", is_flag=True, help="Also where the money came from, so that all adds up to 0."
)
@json_option
def balances(whole: bool, as_json: bool) -> None:
    """Show what each account holds."""
    home, place = open_home()
    found, default = books.balances(home.store), policy_for(home, place).settings.money.currency
    existing = {account for account, _ in found}
    shown = {
        _label(account, amount.currency, default, existing): amount
        for account, amount in sorted(found, key=lambda each: not accounts.is_party(each[0]))
        if whole or not accounts.may_be_negative(account) or account.startswith(accounts.DEBTS)
    }
    if as_json:
        print_json({name: amount.decimal for name, amount in shown.items()})
        return
    if not whole:
        shown = _summed(shown)
    if not shown:
        say("no account has money. `interlock money deposit ACCOUNT AMOUNT` adds some.")
    names = max(map(len, shown), default=0)
    amounts = max((len(str(amount)) for amount in shown.values()), default=0)
    for name, amount in shown.items():
        click.echo(f"{visible(name):{names}}  {amount!s:>{amounts}}")


@click.command()
@click.argument("account", required=False)
@click.option("--since", type=_DAY, metavar="DATE", help="The first day, such as 2027-01-01, in UTC.")
@click.option("--until", type=_DAY, metavar="DATE", help="The last day.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
def statement(
    account: str | None, since: datetime | None, until: datetime | None, as_csv: bool, as_json: bool
) -> None:
    """List what moved in and out of ACCOUNT, or of all."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if since and until and until < since:
        raise click.UsageError("--until is before --since.")
    home, _ = open_home()
    existing, currency = {each for each, _ in books.balances(home.store)}, None
    if account is not None:
        name, currency = split_account(account)
        account = accounts.resolve(name, existing)
        if account not in existing and (":" not in name or accounts.is_party(name)):
            raise MoneyError(f"no account is named {name!r}", hint=SEE_BALANCES)
        # The books' own accounts leave the balances when they are empty, and still have a history.
        account = account if account in existing else name
    end = until.replace(tzinfo=UTC) + (timedelta(days=1) - timedelta.resolution) if until else None
    lines = (
        line
        for line in statements.lines(home, account, since.replace(tzinfo=UTC) if since else None, end)
        if currency is None or line.amount.currency.upper() == currency.upper()
    )
    if as_csv:
        statements.write_csv(lines, sys.stdout)
    elif as_json:
        print_json_array(dict(zip(statements.COLUMNS, line.cells, strict=True)) for line in lines)
    else:
        for line in lines:
            whose = "" if account else f"{accounts.short(line.account, existing)}  "
            sys.stdout.write(
                f"{line.time:%Y-%m-%d %H:%M}Z  {line.action[:12]:12}  {line.amount.decimal:>10}  "
                f"{line.balance!s:>14}  {visible(whose + line.description)}\n"
            )


@click.command()
@json_option
def verify(as_json: bool) -> None:
    """Check the books, and each payout against its receipt.

    Exits with 1, and names the first fault, if anything is wrong.
    """
    audited = audit.verify(open_home()[0])
    if as_json:
        print_json(audited._asdict())
    else:
        counts = ", ".join(f"{name}: {count:,}" for name, count in audited._asdict().items())
        click.echo(f"The books verify ({counts}).")
