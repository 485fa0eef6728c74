"""Divides what a run cost, so that no unit is made or lost."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from interlock.model.settings import WHOLE, MoneySettings, basis_points
from interlock.skills.skill import Ancestor


class Share(Struct, frozen=True, forbid_unknown_fields=True):
    role: Literal["vendor", "holdback", "royalty", "tax"]
    name: str
    """The vendor or the author. Empty for the tax."""
    units: int


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """By largest remainder. Of equal remainders, the earlier one gets the unit."""
    whole = sum(weights)
    if total < 0 or whole <= 0 or min(weights) < 0:
        raise ValueError(f"cannot divide {total} by the weights {list(weights)}")
    exact = [divmod(total * weight, whole) for weight in weights]
    parts = [part for part, _ in exact]
    for index in sorted(range(len(exact)), key=lambda index: -exact[index][1])[: total - sum(parts)]:
        parts[index] += 1
    return parts


def split(total: int, vendor: str, ancestors: Sequence[Ancestor], terms: MoneySettings) -> list[Share]:
    """The shares of `total` that are above zero, in whatever unit it is counted.

    All are rounded in one step, so each is within one unit of its exact value.
    """
    authors = _authors(ancestors)
    pool = sum(authors.values()) or 1
    tax = basis_points(terms.tax)
    royalty = basis_points(terms.royalty) if authors else 0
    holdback = basis_points(terms.holdback) if terms.dispute_seconds else 0
    earned = (WHOLE - tax) * (WHOLE - royalty) * pool
    weighted = [
        Share("vendor", vendor, earned * (WHOLE - holdback)),
        Share("holdback", vendor, earned * holdback),
        *(Share("royalty", name, (WHOLE - tax) * royalty * WHOLE * each) for name, each in authors.items()),
        Share("tax", "", tax * WHOLE * WHOLE * pool),
    ]
    parts = apportion(total, [each.units for each in weighted])
    return [Share(each.role, each.name, part) for each, part in zip(weighted, parts, strict=True) if part]


def _authors(ancestors: Sequence[Ancestor]) -> dict[str, int]:
    """An author counts once, by their nearest skill, so cutting one skill into ten earns no more.

    Each generation weighs half as much as the one before.
    """
    oldest = max((each.generation for each in ancestors), default=0)
    weights: dict[str, int] = {}
    for each in sorted(ancestors, key=lambda each: (each.generation, each.author)):
        if each.author:
            weights.setdefault(each.author, 1 << (oldest - each.generation))
    return weights
