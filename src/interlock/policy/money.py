"""Checks the `[money]` table."""

import re
from typing import Any, Final

from interlock.formats.money import AmountError, parse_currency
from interlock.model.settings import WHOLE, MoneySettings, basis_points
from interlock.policy.source import Spot
from interlock.policy.terms import SECRET_NAME
from interlock.policy.values import check_approvers

_PERCENTAGES: Final = ("tax", "royalty", "holdback", "bond")
_LEAST_SECONDS: Final = {"dispute_seconds": 0, "arbitration_seconds": 1, "quote_seconds": 1}
_MOST_SECONDS: Final = 366 * 86_400


def read_money(spot: Spot, raw: object) -> dict[str, Any]:
    """All its values, stated or not."""
    stated: dict[str, Any] = {}
    for key in _PERCENTAGES:
        if isinstance(raw, dict) and key in raw:
            stated[key] = _percentage(spot.at(key), key, raw[key])
    table = spot.convert(raw, MoneySettings)
    try:
        stated["currency"] = parse_currency(table.currency)
    except AmountError as error:
        raise spot.at("currency").error(str(error), error.hint) from None
    for key, least in _LEAST_SECONDS.items():
        if not least <= getattr(table, key) <= _MOST_SECONDS:
            raise spot.at(key).error(f"{key!r} is out of range", f"Give {least} to {_MOST_SECONDS} seconds.")
    for key in ("stripe_key", "stripe_webhook"):
        name = getattr(table, key)
        # It is not repeated, since it may be the value.
        if name and (not re.fullmatch(SECRET_NAME, name) or re.match(r"[srp]k_(live|test)_|whsec_", name)):
            hint = "Store the value with `interlock secret set NAME`, and write that name here."
            raise spot.at(key).error(f"{key!r} is not the name of a secret", hint)
    check_approvers(spot.at("arbiters"), table.arbiters)
    if table.quorum < 1 or table.quorum > (len(table.arbiters) or table.quorum):
        raise spot.at("quorum").error(
            f"a quorum of {table.quorum} does not fit {len(table.arbiters)} named arbiters",
            "Set 'quorum' between 1 and the number of 'arbiters'.",
        )
    return {key: stated.get(key, getattr(table, key)) for key in table.__struct_fields__}


def _percentage(spot: Spot, key: str, value: object) -> str:
    # Without the sign, 0.5 could be a half or half a percent.
    found = isinstance(value, str) and re.fullmatch(r"\s*([0-9]{1,3}(\.[0-9]{1,2})?)\s*%\s*", value)
    if not found or basis_points(found[1]) > WHOLE:
        hint = 'Write it in quotes, with the sign and up to two decimals, like "5%" or "2.75%".'
        raise spot.error(f"{key!r} is not a percentage between 0% and 100%", hint)
    return f"{found[1]}%"
