"""What a priced run costs at most, as the target of its `skill.run` effect, and a rule's test on that."""

from typing import TYPE_CHECKING, Final

from msgspec import Struct

from interlock.policy.source import Spot

if TYPE_CHECKING:
    from interlock.formats.money import Amount

_LEAD: Final = "costs at most "


def label(most: str) -> str:
    return _LEAD + most


def labelled(kind: str, target: str | None) -> str | None:
    """The sum in an effect's `label`. None for any other effect."""
    is_priced = kind == "skill.run" and target is not None and target.startswith(_LEAD)
    return target.removeprefix(_LEAD) if is_priced and target else None


def parse_sum(text: object, usual: str) -> "Amount":
    """`5.00 EUR`, `EUR 5.00`, or `5.00` in the `usual` currency, in its finer unit. Raises AmountError."""
    from interlock.formats import money

    if isinstance(text, str) and len(words := text.split()) == 2:
        number, code = words[::-1] if words[0].isalpha() else words
        if code.isalpha():
            text, usual = number, money.parse_currency(code)
    if (money.parse_number(text) * 10 ** money.decimals(usual)).denominator == 1:
        money.Amount.parse(text, usual)  # raises for `1.000`, which the finer unit would take
    try:
        return money.Amount.parse(text, money.fine(usual))
    except money.AmountError as error:
        if "too precise" not in str(error):
            raise
        message = (
            f"{text!r} is too precise: credit in {usual} has {money.decimals(money.fine(usual))} decimals"
        )
        raise money.AmountError(message, hint=error.hint) from None


def shown(amount: "Amount") -> str:
    """With its code, and with no more decimals than it needs beyond its currency's."""
    from interlock.formats import money

    text = amount.decimal
    usual, finer = text[: -money.FINE_DIGITS], text[-money.FINE_DIGITS :]
    return f"{(usual + finer.rstrip('0')).rstrip('.')} {money.coarse(amount.currency)}"


def written(spot: Spot, value: object) -> str:
    """An amount's text in a TOML file. A whole number needs no quotes."""
    if isinstance(value, str | int) and not isinstance(value, bool):
        return str(value).strip()
    if not isinstance(value, float):
        raise spot.error("expected an amount", 'Write it like "0.25".')
    from decimal import Decimal

    digits = f"{Decimal(repr(value)):f}"
    raise spot.error(
        f"{digits} is a float, which cannot hold money exactly", f'Put it in quotes: "{digits}".'
    )


class Threshold(Struct, frozen=True):
    """A rule's `costs_more_than`."""

    sums: "tuple[Amount, ...]"
    usual: str

    def is_passed(self, kind: str, target: str | None) -> bool:
        """No rate of exchange is known, so any cost in a currency that has no sum here is above it."""
        if (text := labelled(kind, target)) is None:
            return False
        try:
            cost = parse_sum(text, self.usual)
        except ValueError:
            return True
        return not any(each.currency == cost.currency and cost <= each for each in self.sums)


def read_threshold(spot: Spot, value: object, usual: str) -> Threshold:
    from interlock.formats.money import AmountError

    values = value if isinstance(value, list) else [value]
    try:
        sums = tuple(parse_sum(written(spot, each), usual) for each in values)
    except AmountError as error:
        raise spot.error(f"wrong value for 'costs_more_than': {error}", error.hint) from None
    if not sums or len({each.currency for each in sums}) < len(sums):
        hint = 'Write it like "1.00", or ["1.00 USD", "150 JPY"].'
        raise spot.error("'costs_more_than' takes one sum for each currency", hint)
    return Threshold(sums, usual)
