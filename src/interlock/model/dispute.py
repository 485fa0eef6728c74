"""A dispute over a paid run, as people see it."""

from typing import Literal

from msgspec import Struct

from interlock.model.approval import Proof

Outcome = Literal["upheld", "rejected"]
"""What an arbiter can vote for. `upheld` is for the payer."""
Ruling = Literal["upheld", "rejected", "lapsed"]
PAGE = 100


class Dispute(Struct, frozen=True, kw_only=True):
    """Amounts are decimal strings. `action` is the run, and `lapses` the end of the arbiters' time."""

    id: str
    action: str
    payer: str
    vendor: str
    currency: str
    holdback: str
    bond: str
    reason: str
    opened: int
    lapses: int
    state: Literal["open", "upheld", "rejected", "lapsed"]
    arbiters: tuple[str, ...]
    quorum: int
    needs: Proof
    votes: dict[Outcome, list[str]]
    waiting_for: list[str]


class Disputable(Struct, frozen=True, kw_only=True):
    """A run whose payer can open a dispute until `ends`. `amount` is its holdback."""

    action: str
    payer: str
    vendor: str
    currency: str
    amount: str
    ends: int


class Disputes(Struct, frozen=True):
    """Unless `next` is null, give it as `before` for the older ones."""

    disputes: list[Dispute]
    next: str | None


class Disputables(Struct, frozen=True):
    """Unless `next` is null, give it as `before` for the older ones."""

    runs: list[Disputable]
    next: str | None
