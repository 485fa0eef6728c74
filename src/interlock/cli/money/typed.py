"""Accounts and amounts, as people type them."""

import re
from collections.abc import Callable, Iterable

import click

from interlock.formats.money import Amount, AmountError, coarse, fine, parse_currency
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.settlement import accounts, books
from interlock.settlement.books import MoneyError

SEE_BALANCES = "`interlock money balances` lists the accounts."
SIGNED = {"ignore_unknown_options": True}
"""So that -5 is refused as a negative amount, and not as an unknown option."""
_LONGEST_NAME, _LONGEST_SUM = 1024, 100
_CODE = r"(?!nan|inf)[a-z]{3}(?:-fine)?"
_WITH_CODE = re.compile(rf"(?i)(?P<before>{_CODE})?\s*(?P<number>[^a-z]+?)\s*(?P<after>{_CODE})?")


def sum_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """ACCOUNT AMOUNT [CURRENCY]"""
    function = click.argument("currency", required=False)(function)
    return click.argument("account")(click.argument("amount")(function))


def split_account(typed: str) -> tuple[str, str | None]:
    """`bot/EUR`, as `balances` shows it, is an account and a currency."""
    name, slash, currency = typed.strip().partition("/")
    if not 0 < len(name) <= _LONGEST_NAME:
        raise MoneyError(f"an account's name has 1 to {_LONGEST_NAME} characters", hint=SEE_BALANCES)
    return name, currency if slash else None


def read_sum(home: Home, place: Place, account: str, amount: str, *codes: str | None) -> tuple[str, Amount]:
    """An account that a person may fund, and an amount. Any of the words may name the currency."""
    for word in account, amount, *filter(None, codes):
        if word.startswith("--") or (word is account and word.startswith("-")):
            raise click.NoSuchOption(word)
    name, suffix = split_account(account)
    target = _fundable(name, books.Existing(home.store))
    if written := len(amount) <= _LONGEST_SUM and _WITH_CODE.fullmatch(amount.strip()):
        amount, codes = written["number"], (*codes, written["before"], written["after"])
    try:
        return target, Amount.parse(amount, _currency(home, place, (suffix, *codes)))
    except AmountError as error:
        is_swapped = re.fullmatch(r"[0-9.]+", name) and amount[:1].isalpha()
        hint = "Name the account first, then the amount." if is_swapped else error.hint
        raise MoneyError(str(error), hint=hint) from error


def _currency(home: Home, place: Place, codes: Iterable[str | None]) -> str:
    """The one that is named, or else the policy's. It can be the finer unit, as `balances` names that."""
    named = set()
    for typed in (each.lower() for each in codes if each is not None):
        code = parse_currency(coarse(typed))
        named.add(code if coarse(typed) == typed else fine(code))
    if len(named) > 1:
        raise MoneyError(f"both {' and '.join(sorted(named))} are named", hint="Name one currency.")
    return named.pop() if named else policy_for(home, place).settings.money.currency


def _fundable(name: str, existing: books.Existing) -> str:
    account = name if name == accounts.TAX else accounts.resolve(name, existing)
    is_known = account in existing and accounts.is_party(account)
    if ":" in name and not (is_known or accounts.is_party(name) or account == accounts.TAX):
        raise MoneyError(
            f"{name!r} is not an agent's or a vendor's account",
            hint=f"The books move their own accounts. For an agent, write agent:{name}.",
        )
    if not accounts.name_of(account):
        raise MoneyError(f"{name!r} has no name after its colon", hint=SEE_BALANCES)
    return account
