"""The fair price of one market: the median of what its independent buyers pay, with one vote each.

Volume buys no weight, since a vendor that trades with itself gets nearly all of its money back.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Final

from msgspec import Struct

LEAST_BUYERS: Final = 8
LEAST_TRADES: Final = 20
THIN: Final = "thin"
TWO_CLUSTERS: Final = "two clusters"


class FairPrice(Struct, frozen=True):
    """Each price is one that was really paid, in the books' units."""

    price: int
    low: int
    high: int
    """The quartiles of the votes."""
    buyers: int
    trades: int
    provisional: tuple[str, ...]
    """Why it should not be relied on, if so."""


def fair_price(buyers: Collection[Counter[int]]) -> FairPrice:
    """From how often each buyer has paid each price. There must be a trade for each, and a buyer."""
    votes = sorted(map(_vote, buyers))
    last, trades = len(votes) - 1, sum(paid.total() for paid in buyers)
    doubts = {
        THIN: len(votes) < LEAST_BUYERS or trades < LEAST_TRADES,
        TWO_CLUSTERS: _has_two_clusters(votes),
    }
    provisional = tuple(doubt for doubt, holds in doubts.items() if holds)
    return FairPrice(
        votes[last // 2], votes[last // 4], votes[last - last // 4], last + 1, trades, provisional
    )


def _vote(paid: Counter[int]) -> int:
    below = (paid.total() - 1) // 2
    for price in sorted(paid):
        if (below := below - paid[price]) < 0:
            break
    return price


def _has_two_clusters(votes: Sequence[int]) -> bool:
    if len(votes) < 4:
        return False
    # Without the tails, or one far outlier would make every gap look small.
    tail, quarter = max(1, len(votes) // 10), -(-len(votes) // 4)
    spread = votes[-1 - tail] - votes[tail]
    for cut in range(max(quarter, 2), len(votes) - max(quarter, 2) + 1):
        gap = votes[cut] - votes[cut - 1]
        if 2 * gap >= spread and 10 * gap > votes[cut - 1]:
            return True
    return False
