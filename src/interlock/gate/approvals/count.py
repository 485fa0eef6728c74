"""Counts votes against demands. Pure, so that anyone who has the votes gets the same result."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec import Struct

from interlock.model.approval import OPERATOR, Demand, Proof, is_member

_STRENGTH = {None: 0, "signature": 1, "passkey": 2}


class Vote(Struct, frozen=True):
    """A yes whose voter and proof have been verified."""

    by: str
    subject: str
    time: int
    proof: Proof | None = None


class Tally(Struct, frozen=True):
    counted: tuple[Vote, ...]
    needed: int
    """How many more people must say yes."""
    waiting_for: tuple[str, ...]
    """The named approvers whose yes would bring that down."""


def person(name: str) -> str:
    """No two registered names differ only in letter case, and none has a colon."""
    return OPERATOR if name.startswith(f"{OPERATOR}:") else name.lower()


def proof_needed(demands: Collection[Demand]) -> Proof | None:
    """Of every vote, so that one rule's passkey is not thinned out by another rule's quorum."""
    if any(demand.passkey for demand in demands):
        return "passkey"
    return "signature" if any(demand.signature for demand in demands) else None


def is_proved(proof: Proof | None, demands: Collection[Demand]) -> bool:
    return _STRENGTH[proof] >= _STRENGTH[proof_needed(demands)]


def is_eligible(name: str, demands: Collection[Demand]) -> bool:
    named = {person(each) for demand in demands for each in demand.approvers}
    return person(name) in named if named else not is_member(name)


def tally(
    demands: Collection[Demand], votes: Iterable[Vote], *, subject: str, proposer: str, since: int = 0
) -> Tally:
    """Each demand must be met by itself. Without any, one yes is enough."""
    counted = {
        person(vote.by): vote
        for vote in sorted(votes, key=lambda vote: vote.time)
        if vote.subject == subject
        and vote.time > since
        and person(vote.by) != person(proposer)
        and is_eligible(vote.by, demands)
        and is_proved(vote.proof, demands)
    }
    gaps = []
    for demand in demands:
        named = {person(name): name for name in demand.approvers}
        missing = demand.quorum - len(named.keys() & counted if named else counted)
        if missing > 0:
            left = [name for who, name in named.items() if who not in counted and who != person(proposer)]
            gaps.append((missing, left))
    waiting_for = {person(name): name for _, names in gaps for name in names}
    return Tally(tuple(counted.values()), _people_needed(gaps) or int(not counted), (*waiting_for.values(),))


def _people_needed(gaps: list[tuple[int, list[str]]]) -> int:
    """Taking first whoever serves the most demands. Only shown, apart from whether it is zero."""
    open = [(missing, set(map(person, names))) for missing, names in gaps]
    needed = 0
    while serving := Counter(who for _, names in open for who in sorted(names)):
        ((who, _),) = serving.most_common(1)
        needed += 1
        open = [(missing - (who in names or not names), names - {who}) for missing, names in open]
        open = [gap for gap in open if gap[0] > 0]
    return needed + max((missing for missing, _ in open), default=0)
