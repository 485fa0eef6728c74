"""A price as one sum, and in words."""

from msgspec.structs import asdict, replace

from interlock.model.effect import Effect
from interlock.policy import costs
from interlock.skills.skill import Metered, Price, Skill, SkillError, Tokens

_UNITS = {
    "second": "a second",
    "megabyte": "a megabyte written",
    "request": "a request",
    "input": "a million input tokens",
    "output": "a million output tokens",
}


def of(skill: Skill) -> dict[str, Price]:
    """By pathway, for those that have one."""
    return {name: each.price for name, each in skill.pathways.items() if each.price}


def in_currency(skill: Skill, usual: str) -> Skill:
    """With `usual` for each price that names none, so that no later setting changes what a pin costs.

    Raises SkillError for an amount that its currency cannot hold.
    """
    pathways = dict(skill.pathways)
    for name, price in of(skill).items():
        from interlock.formats.money import AmountError

        price = replace(price, currency=price.currency or usual)
        try:
            for text in (price.amount, *(part.cap for part in _capped(price)), most(price)):
                costs.parse_sum(text, price.currency)
        except AmountError as error:
            raise SkillError(f"the price of {skill.name}/{name}: {error}", hint=error.hint) from None
        pathways[name] = replace(pathways[name], price=price)
    return replace(skill, pathways=pathways)


def most(price: Price) -> str:
    """The fee and the caps together, with the currency if the price names one."""
    from decimal import Decimal

    caps = (Decimal(part.cap) for part in _capped(price))
    whole, _, decimals = f"{sum(caps, Decimal(price.amount)):f}".partition(".")
    # 0.995 and 0.005 must not add up to `1.000`, which reads as a thousand.
    decimals = decimals[:2] + decimals[2:].rstrip("0")
    return f"{whole}{'.' * bool(decimals)}{decimals} {price.currency}".rstrip()


def brief(price: Price) -> str:
    """Such as `0.25 a run`."""
    return f"{'up to ' * bool(_capped(price))}{most(price)} a run"


def items(price: Price) -> list[str]:
    """The whole price, a line for each part."""
    lines = [f"{brief(price)}, to {price.vendor}"]
    for part in _capped(price):
        rates = [
            f"{rate} {_UNITS[key]}" for key, rate in asdict(part).items() if key != "cap" and rate != "0"
        ]
        lines.append(f"of that, up to {part.cap} at {' and '.join(rates)}")
    return lines


def start_of(tool: str, price: Price | None) -> Effect:
    """That the pathway runs, and for how much: rules, questions and records all get the sum from here."""
    return Effect("skill.run", tool=tool, target=costs.label(most(price)) if price else None)


def _capped(price: Price) -> list[Metered | Tokens]:
    return [part for part in (price.metered, price.tokens) if part]
