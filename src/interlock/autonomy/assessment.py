"""What an agent's record shows about one ask rule."""

from typing import Literal

from msgspec import Struct

from interlock.autonomy.scope import Extent
from interlock.ledger.attestations import Cosignature
from interlock.model.receipt import Receipt

Level = Literal["blocked", "provisional", "partial", "known-interface", "complete"]
AUTHORIZING: tuple[Level, ...] = ("known-interface", "complete")


class Evidence(Struct, frozen=True):
    """An action that a person approved, and that then succeeded."""

    action: str
    by: str
    receipts: tuple[Receipt, ...]
    """Of the question, the yes, its use by a later try if there was one, and the outcome."""


class Channel(Struct, frozen=True):
    """A way in which a person still decides, also once the assessment is promoted."""

    name: str
    description: str


class Assessment(Struct, frozen=True, kw_only=True):
    level: Level
    authorizing: bool
    agent: str
    rule: str
    rule_hash: str = ""
    scope: Extent = Extent()
    approvals: int = 0
    """How many approved, successful actions count."""
    approvals_needed: int = 0
    agreed: int = 0
    """On how many of the latest of them, up to the window, the would-be grant agreed with the person."""
    window: int = 0
    missing: tuple[str, ...] = ()
    """What stands between this level and the next."""
    channels: tuple[Channel, ...] = ()
    unknowns: tuple[str, ...] = ()
    size: int = 0
    """How many records the ledger had."""
    checkpoint: str = ""
    cosignatures: tuple[Cosignature, ...] = ()
    """By independent witnesses, over all the evidence."""
    evidence: tuple[Evidence, ...] = ()
    """Oldest first."""
