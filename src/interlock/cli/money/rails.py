"""`interlock money stripe` and `reconcile`."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.money.typed import SIGNED, read_sum, sum_arguments
from interlock.cli.terminal import json_option, print_json, say, visible
from interlock.formats.money import Amount
from interlock.gate.rules.policies import policy_for
from interlock.settlement import accounts, books
from interlock.settlement.books import MoneyError
from interlock.settlement.rails import payments
from interlock.settlement.rails.payments import Payment
from interlock.settlement.rails.reconcile import reconcile as compare
from interlock.settlement.rails.sending import Sender, Sent

_UNDECIDED = 75


@click.group()
def stripe() -> None:
    """Move real money in and out of the books, through Stripe."""


def _payment_command(function: Callable[..., None]) -> click.Command:
    for decorate in (
        json_option,
        click.option("--reference", help="Such as an invoice's number. The same one is never paid twice."),
        sum_arguments,
    ):
        function = decorate(function)
    return stripe.command(context_settings=SIGNED)(function)


def _shown(payment: Payment) -> dict[str, str]:
    return {
        "time": f"{datetime.fromtimestamp(payment.created // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "id": payment.object or payment.id,
        "kind": payment.kind,
        "state": payment.state,
        "account": payment.account,
        "amount": payment.amount.decimal,
        "currency": payment.currency,
        "moved": Amount(payment.moved, payment.currency).decimal,
    }


def _pay(
    pay: Callable[..., Sent], account: str, amount: str, currency: str | None, as_json: bool, **options: Any
) -> None:
    if empty := [name for name, value in options.items() if value == ""]:
        raise click.UsageError(f"The {empty[0].replace('_', ' ')} is empty.")
    home, place = open_home()
    target, asked = read_sum(home, place, account, amount, currency)
    sent = pay(Sender(home, policy_for(home, place).settings.money.stripe_key), target, asked, **options)
    payment, name = sent.payment, visible(accounts.short(target, books.Existing(home.store)))
    what = f"{payment.kind} of {asked} for {name}"
    if as_json:
        print_json({**_shown(payment), "problem": sent.problem, "link": sent.link})
    if payment.state == "failed":
        raise MoneyError(
            f"the {what} failed: {sent.problem or 'Stripe refused it'}", hint="No money has moved."
        )
    if sent.problem:
        say(f"{visible(sent.problem)}.")
    if payment.state == "done":
        if not as_json:
            has = books.balance(home.store, target, asked.currency)
            click.echo(f"The {what} is done ({payment.object}). {name} now has {has}.")
        return
    if payment.state == "unknown":
        say(
            f"the {what} may or may not have been made.", "Interlock keeps trying, and makes it at most once."
        )
    elif sent.link:
        say(f"the cardholder must confirm the {what} at", visible(sent.link))
    else:
        say(f"Stripe is still working on the {what}.")
    say("`interlock money reconcile --fix` asks Stripe how it stands.")
    raise SystemExit(_UNDECIDED)


@_payment_command
@click.option("--payment-method", "method", required=True, metavar="ID", help="A card at Stripe: pm_...")
@click.option("--customer", metavar="ID", help="Whose saved card it is: cus_...")
@click.option("--return-url", metavar="URL", help="Where the cardholder lands, if the bank asks to confirm.")
def top_up(**given: Any) -> None:
    """Charge a card, and add AMOUNT to ACCOUNT once it is paid."""
    _pay(Sender.top_up, **given)


@_payment_command
@click.option("--to", required=True, metavar="ID", help="The vendor's connected account: acct_...")
def transfer(**given: Any) -> None:
    """Pay AMOUNT of a vendor's earnings to the vendor."""
    _pay(Sender.transfer, **given)


@_payment_command
@click.option("--top-up", metavar="ID", help="Which one: pi_...  [default: the newest with enough left]")
def refund(**given: Any) -> None:
    """Send unspent money back to the card that it came from."""
    _pay(Sender.refund, **given)


@stripe.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the payments as the books have them, and what accounts owe."""
    home, _ = open_home()
    found = payments.select(home.store, "1 = 1 ORDER BY created, id") if payments.in_use(home.store) else []
    if as_json:
        print_json([_shown(each) for each in found])
        return
    if not found:
        say("there are no payments. `interlock money stripe top-up` makes one.")
    line = "{time}  {id}  {kind:10}  {state:7}  {amount:>10} {currency}  {account}"
    for each in found:
        click.echo(visible(line.format(**_shown(each))))
    for account, currency in sorted({(each.account, each.currency) for each in found}):
        if (debt := books.balance(home.store, accounts.debt_of(account), currency)).units:
            click.echo(f"{account} owes {-debt}, which Stripe took back after it was spent.")


@click.command()
@click.option("--fix", is_flag=True, help="First book what Stripe has, and retry what is unknown.")
@json_option
def reconcile(fix: bool, as_json: bool) -> None:
    """Compare the books with Stripe, and list each difference.

    Exits with 1 if there is any.
    """
    home, place = open_home()
    sender = Sender(home, policy_for(home, place).settings.money.stripe_key)
    if fix:
        sender.mirror.catch_up(whole=True)
        sender.resume(now=True)
    result = compare(sender.mirror)
    if as_json:
        print_json(msgspec.to_builtins(result))
    else:
        for each in result.differences:
            what = " ".join(filter(None, (each.kind, each.id, each.account)))
            sides = f"books {each.books}, Stripe {each.stripe} {each.currency}"
            click.echo(visible(f"{what}: {each.problem} ({sides})"))
        click.echo(
            f"Differences: {len(result.differences):,}. Payments that agree: {result.agreed:,}. "
            f"At Stripe but not from these books: {result.unrelated:,}."
        )
    if result.differences:
        if not fix:
            say("`interlock money reconcile --fix` books what Stripe has.")
        raise SystemExit(1)
