"""Pays a run's escrow out, on the word of both its executor and the validator."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import asdict

from interlock.formats.money import Amount
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.ledger import Entry
from interlock.model.report import Cost
from interlock.settlement import accounts, books
from interlock.settlement.books import MoneyError, Transfer
from interlock.settlement.disputes import holdback
from interlock.settlement.disputes.holdback import Hold
from interlock.settlement.runs import escrow, validator
from interlock.settlement.runs.quote import Quote
from interlock.settlement.runs.validator import Evidence, Ran


class Payout(Struct, frozen=True):
    entry: Entry
    """To be written together with the passing outcome."""
    cost: Cost


def divided(quote: Quote, charge: Amount, ends: int) -> tuple[Transfer, Hold | None]:
    """With the holdback, where there is a window for disputes. That is open until `ends`."""
    shares, hold = quote.shares(charge), None
    if quote.dispute_seconds and charge.units:
        hold = Hold(
            action=quote.action,
            payer=quote.payer,
            vendor=quote.vendor,
            sharers=tuple(each.name for each in shares if each.role == "royalty"),
            amount=Amount(sum(each.units for each in shares if each.role == "holdback"), charge.currency),
            cost=charge,
            ends=ends,
        )
    own = {"tax": accounts.TAX, "holdback": hold.account if hold else ""}
    lines = [
        (own.get(each.role) or accounts.vendor(each.name), Amount(each.units, charge.currency))
        for each in shares
    ]
    return escrow.emptying(quote, escrow.PAID, lines), hold


def payout(home: Home, action: str, sworn: Mapping[str, str], seen: Ran | None = None) -> Payout:
    """`sworn` is from `validator.swear`. The caller has checked that its key is the executor's."""
    if (open := escrow.find(home, action)) is None:
        raise _lapsed(action)
    evidence = Evidence(open.note, open.key, sworn["affidavit"], sworn["executor"])
    quote, affidavit, validated = validator.validate(home, evidence, seen)
    if quote.action != action or quote.has_lapsed:
        raise _lapsed(action)
    charge, cost = quote.charge(affidavit.measured), quote.cost("paid", affidavit.measured)
    transfer, hold = divided(quote, charge, now_ms() + 1000 * quote.dispute_seconds)
    fields = asdict(evidence) | validated | escrow.told(cost) | (hold.fields() if hold else {})
    if hold:
        holdback.tables(home)
    close = escrow.closing(home, quote, charge, hold.keep if hold else None)
    return Payout(books.entry(home, escrow.PAID, action, transfer, fields, also=close), cost)


def _lapsed(action: str) -> MoneyError:
    return MoneyError(
        f"the quote of {action[:12]} has expired or is settled, so its changes cannot land",
        hint="Run it again. `quote_seconds` under [money] says how long a quote lasts.",
    )
