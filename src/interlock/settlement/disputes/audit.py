"""For `money verify`: each holdback leaves once, and only as the time or the arbiters' votes allow.

The votes' signatures are checked with the ledger, before this.
"""

import msgspec
from msgspec import Struct

from interlock.gate.approvals.count import Vote, person
from interlock.gate.home import Home
from interlock.ledger.record import TAMPERED_HINT, bad_record
from interlock.model.dispute import Ruling
from interlock.model.errors import VerificationError
from interlock.model.evidence import Evidence
from interlock.settlement import books
from interlock.settlement.books import Booked, Posting
from interlock.settlement.disputes import holdback
from interlock.settlement.disputes.holdback import RELEASE, Held, Hold
from interlock.settlement.disputes.terms import DISPUTE, RULING, Terms, can_arbitrate
from interlock.store import Snapshot

_MARK = f'"{holdback.FIELD}":{{'.encode()


class _Fields(Struct):
    holdback: Hold | None = None
    terms: Terms | None = None
    dispute: str = ""
    ruling: Ruling | None = None
    at: int = 0


class _Voted(Struct):
    by: str
    subject: str
    evidence: Evidence


class _Checker:
    """A stored hold is compared with its payout and can then be believed, so none stays in memory."""

    kinds = ("vote", DISPUTE, RULING, RELEASE)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._holds = snapshot, 0
        self._open: dict[str, tuple[Terms, dict[str, Vote]]] = {}

    def see(self, record: Booked) -> None:
        try:
            self._see(record)
        except ValueError as error:
            raise bad_record(record.index, f"({record.kind}) {error}") from error

    def _see(self, record: Booked) -> None:
        if record.kind == "vote" and record.transfer is None:
            if record.action in self._open:
                voted = msgspec.json.decode(record.raw_fields, type=_Voted)
                vote = Vote(voted.by, voted.subject, record.time, voted.evidence.kind)
                self._open[record.action][1][person(vote.by)] = vote
            return
        postings = record.transfer.postings if record.transfer else ()
        ours = [each for each in postings if each.account.startswith(("holdback:", "bond:"))]
        # A cheap run holds back nothing, and can still be disputed.
        if not (ours or record.kind in self.kinds or _MARK in bytes(record.raw_fields)):
            return
        fields = msgspec.json.decode(record.raw_fields, type=_Fields)
        if hold := fields.holdback:
            if ours != [Posting(hold.account, hold.amount.units, hold.amount.currency)] * bool(
                hold.amount.units
            ):
                raise ValueError("holds back another amount than it says")
            self._held(hold)
            return
        step = {RELEASE: self._released, DISPUTE: self._opened, RULING: self._ruled}.get(record.kind)
        if step is None or step(record, fields) != record.transfer:
            raise ValueError("moves a holdback or a bond as no release, dispute or ruling does")

    def _stored(self, action: str) -> Held:
        for held in holdback.select(self._snapshot, "action = ?", action):
            return held
        raise ValueError("is about a holdback that is not stored")

    def _held(self, hold: Hold) -> None:
        held, is_over = self._stored(hold.action), books.is_posted(self._snapshot, hold.key)
        is_disputed = books.is_posted(self._snapshot, hold.dispute_key)
        state = "ended" if is_over else "disputed" if is_disputed else "held"
        if (held.hold, held.state, held.dispute is not None) != (hold, state, is_disputed):
            raise ValueError("has a holdback that is stored otherwise")
        self._holds += 1

    def _released(self, record: Booked, fields: _Fields) -> books.Transfer:
        held = self._stored(record.action)
        if held.dispute is not None or fields.at < held.hold.ends:
            raise ValueError("releases a holdback that is disputed, or could still be")
        return held.hold.release()

    def _opened(self, record: Booked, fields: _Fields) -> books.Transfer:
        if (terms := fields.terms) is None or terms.id != fields.dispute:
            raise ValueError("has other terms than its id covers")
        held = self._stored(terms.hold.action)
        if (held.hold, held.dispute, held.opened) != (terms.hold, fields.dispute, terms.opened):
            raise ValueError("is not about the holdback as it is stored")
        if terms.opened >= terms.hold.ends:
            raise ValueError("was opened too late")
        if not all(can_arbitrate(name, terms.hold) for name in terms.demand.approvers):
            raise ValueError("has a party or a model among its arbiters")
        self._open[fields.dispute] = terms, {}
        return terms.stake()

    def _ruled(self, record: Booked, fields: _Fields) -> books.Transfer:
        if fields.dispute not in self._open or fields.ruling is None:
            raise ValueError("ends no open dispute")
        terms, votes = self._open.pop(fields.dispute)
        if fields.ruling == "lapsed":
            if fields.at < terms.lapses:
                raise ValueError("ends a dispute while its arbiters had time")
        elif len(terms.voters(votes.values())[fields.ruling]) < terms.demand.quorum:
            raise ValueError("has too few arbiters' signed votes")
        return terms.transfer(fields.ruling)

    def finish(self) -> None:
        if not holdback.in_use(self._snapshot):
            return
        query = "SELECT COUNT(*) FROM holdbacks WHERE state = 'ended' OR due IS NOT NULL"
        if self._snapshot.query(query)[0][0] != self._holds:
            raise VerificationError("the stored holdbacks are not those of the payouts", hint=TAMPERED_HINT)


def checker(home: Home, snapshot: Snapshot) -> _Checker:
    return _Checker(snapshot)
