"""How well a skill or a vendor has served its independent buyers, each of whom has one voice."""

from collections import Counter
from collections.abc import Collection
from typing import Final

from msgspec import Struct

from interlock.settlement.market.index import LEAST_BUYERS, LEAST_TRADES

_WHOLE: Final = 10**9
"""Exact fractions would grow with every buyer."""


class Dealings(Struct):
    """One buyer's runs. Those that a person or a clock stopped say nothing of the skill, and are not here."""

    prices: Counter[int]
    """How often each was paid."""
    failed: int = 0
    overturned: int = 0
    """Of the paid runs, those with a dispute upheld."""

    @property
    def runs(self) -> int:
        return self.prices.total() + self.failed

    def add(self, other: "Dealings") -> None:
        self.prices.update(other.prices)
        self.failed += other.failed
        self.overturned += other.overturned


class Reputation(Struct, frozen=True):
    score: int
    """From 0 to 100."""
    buyers: int
    passed: int
    failed: int
    overturned: int
    provisional: bool


def reputation(buyers: Collection[Dealings]) -> Reputation:
    """The mean of the buyers' shares of good runs, with one pleased and one displeased buyer imagined.

    So a newcomer stands at 50, and one good run does not outrank a long record with a few failures.
    """
    shares = sum(_WHOLE * (each.prices.total() - each.overturned) // each.runs for each in buyers)
    runs, failed = sum(each.runs for each in buyers), sum(each.failed for each in buyers)
    overturned = sum(each.overturned for each in buyers)
    return Reputation(
        score=100 * (shares + _WHOLE) // (_WHOLE * (len(buyers) + 2)),
        buyers=len(buyers),
        passed=runs - failed - overturned,
        failed=failed,
        overturned=overturned,
        provisional=len(buyers) < LEAST_BUYERS or runs < LEAST_TRADES,
    )
