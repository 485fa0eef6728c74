"""For `money verify`: each payout has its quote and its passing receipt, and each such receipt its payout."""

import msgspec

from interlock.gate.home import Home
from interlock.ledger.record import TAMPERED_HINT, bad_record
from interlock.model.errors import VerificationError
from interlock.settlement.books import Booked
from interlock.settlement.disputes import holdback
from interlock.settlement.runs import escrow, payout, rules
from interlock.settlement.runs.escrow import Escrow
from interlock.store import Snapshot


class _Escrows:
    kinds = ("outcome", escrow.FUNDED, escrow.PAID, escrow.REFUNDED)

    def __init__(self, home: Home, snapshot: Snapshot) -> None:
        self._keys, self._snapshot = home.ledger.latest().succession.vkeys, snapshot
        self._open: dict[str, Escrow] = {}
        self._passed: dict[str, Booked] = {}
        """The outcomes whose payouts are still to come."""

    def see(self, record: Booked) -> None:
        try:
            problem = self._problem(record)
        except rules.RuleError as error:
            problem = str(error)
        except (VerificationError, KeyError, ValueError) as error:
            problem = f"cannot be believed: {error}"
        if problem:
            raise bad_record(record.index, f"({record.kind}) {problem}")

    def _problem(self, record: Booked) -> str | None:
        id, kind = record.action, record.kind
        for posting in record.transfer.postings if record.transfer else ():
            owner = posting.account.removeprefix("escrow:")
            if owner in self._open and (owner != id or kind not in (escrow.PAID, escrow.REFUNDED)):
                return f"moves the escrow of {owner[:12]}"
        if kind == escrow.FUNDED:
            self._open[id] = rules.funded(id, record.fields, record.transfer, self._keys)
        if kind == "outcome" and id in self._open and record.fields.get("passed"):
            self._passed[id] = record
        if kind not in (escrow.PAID, escrow.REFUNDED):
            return None
        if (funded := self._open.pop(id, None)) is None:
            return "has no open escrow"
        outcome = self._passed.pop(id, None)
        if kind == escrow.PAID:
            return self._pay(record, funded, outcome)
        # A node's word that a run has passed is not enough: the validator may have refused it.
        if outcome and not funded.quote.node:
            return f"gives back the price of a run that passed in record {outcome.index}"
        is_whole = record.transfer == escrow.emptying(funded.quote, escrow.REFUNDED, [])
        return None if is_whole else "does not give the whole escrow back to its payer"

    def _pay(self, record: Booked, funded: Escrow, outcome: Booked | None) -> str | None:
        passed = outcome.fields if outcome else None
        charge = rules.paid(funded, passed, record.fields, record.transfer, self._keys)
        # Only the books act on a transfer's key and on a holdback's terms.
        kept = msgspec.convert(record.fields.get(holdback.FIELD), holdback.Hold | None)
        if (record.transfer, kept) != payout.divided(funded.quote, charge, kept.ends if kept else 0):
            return "has another key or holdback than its quote calls for"
        return None

    def finish(self) -> None:
        for outcome in self._passed.values():
            if not self._open[outcome.action].quote.node:
                raise bad_record(outcome.index, "is of a priced run that passed, and has no payout")
        if {each.quote.action: each for each in escrow.opened(self._snapshot)} != self._open:
            raise VerificationError("the stored escrows are not the ledger's open ones", hint=TAMPERED_HINT)


def checker(home: Home, snapshot: Snapshot) -> _Escrows:
    return _Escrows(home, snapshot)
