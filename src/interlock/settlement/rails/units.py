"""Amounts as Stripe counts them, which is not always as ISO 4217 does."""

from interlock.formats.money import Amount, decimals
from interlock.settlement.books import MoneyError

_MOST = 999_999_999_999
"""For most cards. Stripe itself refuses what is too much for one network."""
_THREE_DECIMALS = ("BHD", "JOD", "KWD", "OMR", "TND")
_DECIMALS = {"ISK": 2, "MGA": 0} | dict.fromkeys(_THREE_DECIMALS, 3)
"""The others have the standard's none or two."""


def _scales(currency: str) -> tuple[int, int]:
    """How many of the books' units, and of Stripe's, make one whole."""
    ours = decimals(currency)
    if currency == "UGX":
        raise MoneyError(
            "Stripe documents UGX both with no decimals and with two, so a card could pay 100 times over",
            hint="Use `interlock money deposit` for it.",
        )
    if ours > 2 and currency not in _DECIMALS:
        raise MoneyError(f"Stripe does not take {currency}", hint="Use `interlock money deposit` for it.")
    return 10**ours, 10 ** _DECIMALS.get(currency, ours)


def to_stripe(amount: Amount) -> int:
    """Never rounded."""
    ours, theirs = _scales(amount.currency)
    step = Amount(10 if amount.currency in _THREE_DECIMALS else max(ours // theirs, 1), amount.currency)
    if amount.units <= 0 or amount.units % step.units:
        raise MoneyError(f"Stripe cannot move {amount}", hint=f"Give a positive multiple of {step}.")
    if (units := amount.units * theirs // ours) > _MOST:
        raise MoneyError(f"{amount} has more than Stripe's twelve digits", hint="Pay it in parts.")
    return units


def from_stripe(units: int, currency: str) -> Amount:
    ours, theirs = _scales(code := currency.upper())
    return Amount(units * ours // theirs, code)
