"""For `money verify`: each payout has its quote and its passing receipt, and each such receipt its payout."""

import msgspec

from interlock.gate.home import Home
from interlock.ledger import open_signed
from interlock.ledger.record import TAMPERED_HINT, bad_record
from interlock.model.errors import VerificationError
from interlock.settlement import accounts, credit, escrow, holdback, payout, validator
from interlock.settlement import quote as quotes
from interlock.settlement.books import Booked
from interlock.settlement.escrow import Escrow
from interlock.settlement.validator import Ran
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
            return self._fund(record)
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

    def _fund(self, record: Booked) -> str | None:
        note, key = (fields := record.fields)["quote"], fields["key"]
        quote = quotes.value_in(open_signed(note.encode(), key)[0], quotes.HEADER, quotes.Quote)
        if key not in self._keys or quote.action != record.action:
            return "has a quote of another ledger or action"
        postings = record.transfer.postings if record.transfer else ()
        own = (accounts.agent(quote.payer), credit.EXCHANGE)
        others = [(each.account, each.amount) for each in postings if each.account not in own]
        if others != [(escrow.account_of(quote), quote.most)] * bool(quote.most.units):
            return "does not move the quoted amount from the payer into escrow"
        self._open[record.action] = Escrow(quote, note, key)
        return None

    def _pay(self, record: Booked, funded: Escrow, outcome: Booked | None) -> str | None:
        quote, claim, charge = validator.check_payout(fields := record.fields)
        if (fields["quote"], fields["key"]) != (funded.note, funded.key):
            return "has another quote than the one that was funded"
        if not quote.node and fields["executor"] not in self._keys:
            return "has an executor that is not this ledger"
        if outcome is None or msgspec.convert(outcome.fields["skill"], Ran) != claim.skill:
            return "has no passing receipt for the run that it pays"
        kept = msgspec.convert(fields.get(holdback.FIELD), holdback.Hold | None)
        if (record.transfer, kept) != payout.divided(quote, charge, kept.ends if kept else 0):
            return f"does not divide {charge} as its quote says"
        return None

    def finish(self) -> None:
        for outcome in self._passed.values():
            if not self._open[outcome.action].quote.node:
                raise bad_record(outcome.index, "is of a priced run that passed, and has no payout")
        if {each.quote.action: each for each in escrow.opened(self._snapshot)} != self._open:
            raise VerificationError("the stored escrows are not the ledger's open ones", hint=TAMPERED_HINT)


def checker(home: Home, snapshot: Snapshot) -> _Escrows:
    return _Escrows(home, snapshot)
