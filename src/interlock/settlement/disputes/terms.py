"""What a dispute fixes when it is opened, and where each ruling sends the money. No I/O."""

from collections.abc import Iterable
from typing import get_args

from msgspec import Struct

from interlock.formats import canonical
from interlock.formats.money import Amount
from interlock.gate.approvals.count import Vote, tally
from interlock.gate.identity.agents import likeness
from interlock.model.approval import OPERATOR, Demand, is_member
from interlock.model.dispute import Outcome, Ruling
from interlock.settlement import accounts
from interlock.settlement.books import Transfer
from interlock.settlement.disputes.holdback import Hold

DISPUTE, RULING = "dispute", "ruling"
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Terms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    hold: Hold
    bond: Amount
    demand: Demand
    opened: int
    lapses: int
    nonce: str

    @property
    def id(self) -> str:
        """So a signature that names the dispute covers all of its terms."""
        return canonical.digest(self)

    def stake(self) -> Transfer:
        hold = self.hold
        return Transfer.between(hold.dispute_key, "bond", hold.payers_account, self._bonds, self.bond)

    @property
    def _bonds(self) -> str:
        return accounts.account("bond", self.hold.action)

    def transfer(self, ruling: Ruling) -> Transfer:
        """Without a decision, each side ends where it would have without the dispute."""
        hold, payer, vendor = self.hold, self.hold.payers_account, accounts.vendor(self.hold.vendor)
        why, gets_holdback, gets_bond = {
            "upheld": ("clawback", payer, payer),
            "rejected": ("forfeit", vendor, vendor),
            "lapsed": ("lapse", vendor, payer),
        }[ruling]
        lines = [
            (hold.account, -hold.amount),
            (gets_holdback, hold.amount),
            (self._bonds, -self.bond),
            (gets_bond, self.bond),
        ]
        return Transfer.of(hold.key, why, lines)

    def voters(self, votes: Iterable[Vote]) -> dict[Outcome, list[str]]:
        """`votes` has at most one from each arbiter."""
        cast, id = list(votes), self.id
        return {
            outcome: [
                vote.by
                for vote in tally(
                    [self.demand], cast, subject=subject_of(id, outcome), proposer=self.hold.payer
                ).counted
            ]
            for outcome in OUTCOMES
        }

    def decided(self, votes: Iterable[Vote]) -> Outcome | None:
        voters = self.voters(votes)
        return next((each for each in OUTCOMES if len(voters[each]) >= self.demand.quorum), None)


def subject_of(dispute: str, outcome: Outcome) -> str:
    """What an arbiter signs."""
    return canonical.digest(["interlock-dispute-v1", dispute, outcome])


def can_arbitrate(name: str, hold: Hold) -> bool:
    """No party, under any spelling of its name. The operator is one, since it acts for the payer."""
    parties = {likeness(party) for party in (OPERATOR, hold.payer, hold.vendor, *hold.sharers)}
    return likeness(name) not in parties and not is_member(name)
