"""What a person's answer means when the agent comes back."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row, now_ms
from interlock.gate.approvals import votes
from interlock.gate.approvals.motion import Motion, motion_of
from interlock.gate.home import Home
from interlock.gate.reading.explain import rejection
from interlock.gate.reading.history import story
from interlock.model.decision import Match
from interlock.policy import Policy
from interlock.store import Store, Transaction

_TOLD_WITHIN_MS = 24 * 3600 * 1000


def _stands(source: Store | Transaction, motion: Motion, proposer: str, *, lasting: bool = False) -> bool:
    """Whether the quorum that was reached would still be one, by the policy and the approvers of today."""
    cast = votes.valid(source, motion.row.id)
    last = max((vote.time for vote in cast if vote.subject == motion.subject), default=0)
    # Also for a lasting yes, or a vote that had expired by then would stand in for a revoked one.
    since = last - motion.lifetime
    counted = motion.tally(cast, proposer, since)
    return not counted.needed and (lasting or last + motion.lifetime > now_ms())


class Question(Struct, frozen=True):
    """One that is open, or approved and not yet used."""

    row: Row
    motion: Motion
    proposer: str

    @property
    def is_approved(self) -> bool:
        return self.row.state == "approved"

    def use(self, tx: Transaction) -> None:
        actions.advance(tx, self.row.id, "approved", "used", fingerprint=None)
        if not _stands(tx, self.motion, self.proposer):
            raise MovedOnError("the approval has lapsed meanwhile")


def question_for(home: Home, policy: Policy, mark: str, proposer: str) -> Question | None:
    """The one with this fingerprint. An approval that no longer stands is withdrawn on the way."""
    while (row := actions.open_question(home.store, mark)) is not None:
        motion = motion_of(story(home, row), policy)
        if row.state == "asked" or _stands(votes.tables(home.store), motion, proposer):
            return Question(row, motion, proposer)
        _withdraw(home, row)
    return None


def _withdraw(home: Home, row: Row) -> None:
    def withdraw(tx: Transaction) -> None:
        actions.advance(tx, row.id, "approved", "withdrawn", fingerprint=None)

    with suppress(MovedOnError):
        home.ledger.append("withdrawal", row.id, {"by": "gate"}, also=withdraw)


def still_covers(
    home: Home, policy: Policy, approval: str, mark: str, proposer: str, *, remember: bool = False
) -> bool:
    """For a yes to a host, which goes on serving a running command, or with `remember` a workspace."""
    asked, store = story(home, replace(home.find(approval), fingerprint=mark)), votes.tables(home.store)
    if asked.row.state != "used" and not (asked.row.state == "approved" and asked.row.expires > now_ms()):
        return False
    return _stands(store, motion_of(asked, policy, remember=remember), proposer, lasting=True)


def with_votes(home: Home, policy: Policy, row: Row, matches: tuple[Match, ...]) -> tuple[Match, ...]:
    """The reasons for a repeated request, each with who has said yes so far."""
    if not any(match.demand for match in matches):
        return matches
    counted = motion_of(story(home, row), policy).count(votes.tables(home.store), now_ms()).counted
    names = tuple(vote.by for vote in counted)
    # A gateway's rules come with the names of its own approvers.
    return tuple(replace(each, approved_by=names) if each.demand and names else each for each in matches)


class Rejection(Struct, frozen=True):
    """A no that the agent has yet to meet. It denies one try, and the try after that asks anew."""

    id: str
    match: Match

    def tell(self, tx: Transaction) -> None:
        if tx.execute("DELETE FROM rejections WHERE action = ?", (self.id,)) != 1:
            raise MovedOnError("told meanwhile")


def keep_rejection(tx: Transaction, row: Row) -> None:
    now = now_ms()
    tx.execute("DELETE FROM rejections WHERE expires <= ? OR fingerprint = ?", (now, row.fingerprint))
    if row.fingerprint is not None:
        tx.insert("rejections", [(row.fingerprint, row.id, now + _TOLD_WITHIN_MS)])


def rejection_of(home: Home, mark: str) -> Rejection | None:
    query = "SELECT action FROM rejections WHERE fingerprint = ? AND expires > ?"
    for (id,) in votes.tables(home.store).query(query, (mark, now_ms())):
        return Rejection(id, rejection(story(home, home.find(id)).status.note))
    return None
