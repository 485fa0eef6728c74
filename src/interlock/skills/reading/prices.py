"""Reads a pathway's `price`."""

from typing import Any, Final, TypeVar

from msgspec import Struct

from interlock.formats.money import AmountError, parse_currency, parse_number
from interlock.policy import costs
from interlock.skills.reading.tables import Field, MeteredTable, PriceTable, TokensTable
from interlock.skills.skill import Metered, Price, Tokens

P = TypeVar("P", Metered, Tokens)

_ACCOUNT: Final = r"\w[\w.@-]{0,99}"


def read_price(field: Field, raw: object, usual_vendor: str) -> Price | None:
    """None if it comes to nothing. Whether it fits its currency is for `prices.in_currency`."""
    if not isinstance(raw, dict):
        raise field.error("expected a table", 'Write price = { amount = "0.25", vendor = "acme" }.')
    table = field.convert(raw, PriceTable)
    metered = _capped(field.at("metered"), table.metered, MeteredTable, Metered)
    tokens = _capped(field.at("tokens"), table.tokens, TokensTable, Tokens)
    if table.amount is None and not (metered or tokens):
        raise field.error("it has no amount", 'Add amount = "0.25".')
    amount = _number(field.at("amount"), 0 if table.amount is None else table.amount)
    vendor = usual_vendor if table.vendor is None else read_account(field.at("vendor"), table.vendor)
    try:
        currency = "" if table.currency is None else parse_currency(table.currency)
    except AmountError as error:
        raise field.at("currency").error(str(error), error.hint) from None
    return Price(amount, vendor, currency, metered, tokens) if amount != "0" or metered or tokens else None


def read_account(field: Field, name: str) -> str:
    hint = "Use up to 100 ASCII letters, digits, '_', '.', '@' and '-', with none of the last three first."
    return field.require(name.strip(), _ACCOUNT, "an account's name", hint)


def _capped(field: Field, raw: Any, written: type[Struct], shape: type[P]) -> P | None:
    if raw is None:
        return None
    field.convert(raw, written)
    rates = {key: _number(field.at(key), value) for key, value in raw.items()}
    if (cap := rates.pop("cap", "0")) == "0":
        raise field.error("it needs a cap above 0", 'Add the most that it may come to, like cap = "1.00".')
    if set(rates.values()) <= {"0"}:
        keys = ", ".join(shape.__struct_fields__[1:])
        raise field.error("it has no rate above 0", f"Give one of: {keys}.")
    return shape(cap, **rates)


def _number(field: Field, value: object) -> str:
    text = costs.written(field, value)
    try:
        is_zero = not parse_number(text)
    except AmountError as error:
        hint = 'Write the number alone, and the code as currency = "EUR".'
        has_code = any(word.isalpha() for word in text.split()) and len(text.split()) == 2
        raise field.error(str(error), hint if has_code else error.hint, near=text) from None
    return "0" if is_zero else "0" * text.startswith(".") + text
