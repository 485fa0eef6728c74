"""What the records of a paid run must show, for `money verify` and for a completion receipt alike."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from interlock.formats.money import Amount
from interlock.ledger import open_signed
from interlock.ledger.record import TAMPERED_HINT
from interlock.model.errors import VerificationError
from interlock.settlement import accounts, credit
from interlock.settlement.books import Transfer
from interlock.settlement.runs import validator
from interlock.settlement.runs.escrow import Escrow, account_of
from interlock.settlement.runs.payout import divided
from interlock.settlement.runs.quote import HEADER, Quote, value_in
from interlock.settlement.runs.validator import Ran

Fields = Mapping[str, Any]


class RuleError(VerificationError):
    """Its text goes on from the name of what has the records."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, hint=TAMPERED_HINT)


def funded(action: str, fields: Fields, transfer: Transfer | None, keys: Collection[str]) -> Escrow:
    """From an `escrow` record. `keys` are all that the ledger has had."""
    note, key = fields["quote"], fields["key"]
    if key not in keys:
        raise RuleError("has a quote that its ledger did not sign")
    quote = value_in(open_signed(note.encode(), key)[0], HEADER, Quote)
    if quote.action != action:
        raise RuleError("funds another quote than its run's")
    own = (accounts.agent(quote.payer), credit.EXCHANGE)
    postings = transfer.postings if transfer else ()
    others = [(each.account, each.amount) for each in postings if each.account not in own]
    if (transfer and transfer.problem()) or others != [(account_of(quote), quote.most)] * bool(
        quote.most.units
    ):
        raise RuleError("has an escrow that was not funded as quoted")
    return Escrow(quote, note, key)


def paid(
    escrow: Escrow, outcome: Fields | None, fields: Fields, transfer: Transfer | None, keys: Collection[str]
) -> Amount:
    """The charge of a `payout` record."""
    if (fields["quote"], fields["key"]) != (escrow.note, escrow.key):
        raise RuleError("pays another quote than was funded for the run")
    quote, affidavit, charge = validator.check_payout(fields)
    if not quote.node and fields["executor"] not in keys:
        raise RuleError("has an executor that is neither its ledger nor a node")
    if outcome is None or outcome.get("passed") is not True:
        raise RuleError("pays for a run that did not pass, or has no passing receipt")
    if msgspec.convert(outcome["skill"], Ran) != affidavit.skill:
        raise RuleError("has another outcome than the executor signed for")
    if transfer is None or Counter(transfer.postings) != Counter(divided(quote, charge, 0)[0].postings):
        raise RuleError(f"has a payout of {charge} that is not divided as quoted")
    return charge
