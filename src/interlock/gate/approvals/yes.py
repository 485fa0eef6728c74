"""One approver's yes: checked against the demands, recorded and counted."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.approvals import votes
from interlock.gate.approvals.ballot import Ballot, ballot_of
from interlock.gate.approvals.count import Vote, is_eligible, is_proved
from interlock.gate.approvals.motion import Motion
from interlock.gate.home import Home
from interlock.gate.outbox.waking import wake
from interlock.gate.reading.history import Story
from interlock.gate.records import Also
from interlock.model.approval import is_member
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence
from interlock.store import Transaction


class NotPermittedError(InterlockError):
    """This approver may not answer this action."""


class ConfirmationError(InterlockError):
    """The target's name was not typed, or another was."""


class _RecountError(Exception):
    """Another vote or a revocation has changed whether this one completes the quorum."""


class Yes(Struct, frozen=True):
    by: str
    confirm: str | None
    subject: str | None
    evidence: Evidence | None
    carried: Evidence | None = None
    """In place of `evidence`: one for a gateway's question, which the caller checks and spends."""

    def cast(
        self,
        home: Home,
        asked: Story,
        motion: Motion,
        of: str,
        details: Mapping[str, Any],
        check: Also,
        settle: Also | None = None,
    ) -> Ballot:
        """`check` runs in the record's transaction, and `settle` too if this yes completes the quorum."""
        store, id, evidence = votes.tables(home.store), asked.row.id, self.evidence
        fields: dict[str, Any] = {"by": self.by, "of": of, "subject": motion.salted}
        if evidence is not None:
            from interlock.gate import keys

            fields |= keys.fields(evidence)
        if self.carried is not None:
            fields["carried"] = msgspec.to_builtins(self.carried)
        proof = evidence or self.carried
        if is_member(self.by):
            demands = motion.panels.values()
            if not (proof and demands and is_eligible(self.by, demands)):
                raise NotPermittedError(
                    f"{self.by} is on no panel that may approve {id[:12]}", hint="A person must answer it."
                )
            fields["panels"] = msgspec.to_builtins(dict(motion.panels))

        def record(vote: Vote, is_last: bool, tx: Transaction) -> None:
            check(tx)
            if evidence is not None:
                keys.spend(tx, evidence, id, self.by, motion.salted)
            if (not motion.count(tx, vote.time, vote).needed) != is_last:
                raise _RecountError
            votes.cast(tx, id, vote, proof.key if proof else None)
            if is_last and settle is not None:
                settle(tx)

        while True:
            vote = Vote(self.by, motion.subject, now_ms(), proof.kind if proof else None)
            tally = motion.count(store, vote.time, vote)
            ballot = ballot_of(asked, motion, tally)
            self._check(id[:12], ballot, vote)
            fields |= {"needs": ballot.needs} if ballot.needs and not self.carried else {}
            kind = "vote" if tally.needed else "approval"
            with suppress(_RecountError):
                also = partial(record, vote, not tally.needed)
                home.ledger.append(kind, id, fields, details, also=also, then=wake)
                return ballot

    def _check(self, id: str, ballot: Ballot, vote: Vote) -> None:
        demands = ballot.demands.values()
        if self.subject not in (None, ballot.subject):
            raise MovedOnError(
                f"this yes is for something other than {id} as it stands now", hint="Look at it again."
            )
        if not is_proved(vote.proof, demands):
            how = (
                "Approve it in the dashboard: `interlock ui`. `interlock key invite NAME` enrols a passkey."
                if ballot.needs == "passkey"
                else f"Run `interlock approve {id} --key FILE`, or use a passkey in the dashboard."
            )
            raise NotPermittedError(f"{id} can be approved only with a {ballot.needs}", hint=how)
        if not (is_member(self.by) or is_eligible(self.by, demands)):
            names = dict.fromkeys(name for demand in demands for name in demand.approvers)
            raise NotPermittedError(
                f"{self.by} is not among the approvers of {id}: {', '.join(names)}",
                hint=f"One of them can use the dashboard, or `interlock approve {id} --key FILE`.",
            )
        # A phone's keyboard adds a capital and a space of its own.
        is_wrong = (self.confirm or "").strip().lower() != ballot.confirm.lower()
        if ballot.confirm and is_wrong and (ballot.must_confirm or self.confirm is not None):
            raise ConfirmationError(
                f"{id} cannot be undone, and "
                + ("that is not its target's name" if self.confirm else "needs its target's name"),
                hint=f"To go ahead, confirm with the name {ballot.confirm} (--confirm {ballot.confirm}).",
            )
