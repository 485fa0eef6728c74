"""A priced order on its gateway, which pays on the node's affidavit. Doubt leaves the money in escrow."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from interlock.fleet import roster
from interlock.fleet.dispatch import queue
from interlock.fleet.messages import Outcome
from interlock.gate import actions
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.on_node import copies
from interlock.gate.reading.history import Story, story
from interlock.gate.records import outcome_entry
from interlock.ledger import Entry, open_signed, prepare, verify_receipt
from interlock.model.action import Action
from interlock.model.errors import InterlockError, VerificationError
from interlock.model.report import Report
from interlock.model.settings import MoneySettings
from interlock.settlement.credit import gather as gather
from interlock.settlement.runs import escrow
from interlock.settlement.runs.payout import payout
from interlock.settlement.runs.purchase import SWORN, Purchase
from interlock.settlement.runs.quote import Quote, value_in
from interlock.settlement.runs.validator import AFFIDAVIT, Affidavit, Ran
from interlock.skills.library import Pinned
from interlock.store import Transaction

_CLOCK_MS = 5000
"""How far two gateways' clocks, or one that is being set, may be out."""
_UNLANDED: tuple[escrow.Why, ...] = ("rejected", "expired")


def purchase(
    home: Home, terms: MoneySettings, pinned: Pinned, pathway: str, values: Mapping[str, str], action: Action
) -> Purchase:
    return Purchase(home, terms, action, pinned, pathway, values)


def ending(
    home: Home, row: queue.Row, outcome: Outcome, key: str, report: Report
) -> tuple[Report, Entry | None]:
    if (open := escrow.find(home, row.run)) is None:
        return report, None
    quote = open.quote

    def refunded(why: escrow.Why, told: Report) -> tuple[Report, Entry]:
        return replace(told, cost=quote.cost("refunded")), escrow.refunding(home, quote, why)

    if report.outcome not in ("committed", "held") or report.skill is None or report.skill.failed:
        return refunded("denied" if report.outcome in ("denied", "asked") else "failed", report)
    sworn = {"affidavit": outcome.affidavit, "executor": key}
    try:
        affidavit = _affidavit_in(sworn)
        if affidavit.action != row.run:
            note = f"These are the changes of the order {affidavit.action[:12]}, so only that one is charged."
            return refunded("repeated", replace(report, notes=(*report.notes, note)))
        if affidavit.measured.milliseconds > now_ms() - row.issued + _CLOCK_MS:
            raise VerificationError("it tells of more time than has passed since the order left")
        if report.outcome == "committed" and Ran.of(report.skill) != affidavit.skill:
            raise VerificationError("its affidavit and its receipt tell of different runs")
        paid = payout(home, row.run, sworn)
    except VerificationError as error:
        note = f"Nothing is paid, because what {row.node} has signed does not show a pass: {error}."
        doubted = replace(report, skill=replace(report.skill, failed="check"), notes=(*report.notes, note))
        return refunded("failed", doubted)
    if report.outcome == "committed":
        return replace(report, cost=paid.cost), paid.entry
    fields = sworn | {"held": outcome.id, "enrolled": row.ledger_key}
    notes = (*report.notes, f"Its price is in escrow under the order {row.run[:12]}.")
    return replace(report, cost=quote.cost("escrowed"), notes=notes), prepare(SWORN, row.run, fields)


def _affidavit_in(sworn: Mapping[str, Any]) -> Affidavit:
    return value_in(open_signed(sworn["affidavit"].encode(), sworn["executor"])[0], AFFIDAVIT, Affidavit)


def settle(home: Home, run: str | None) -> None:
    """End the escrows of orders that were dropped, of holds that are over, and of nodes that have gone."""
    for each in escrow.opened(home.store, *(("action = ?", run) if run else ("expires IS NULL",))):
        # Mostly, another gateway was quicker. The money stays in escrow, and the next sweep tries again.
        with suppress(InterlockError):
            if why := _follow(home, each.quote):
                escrow.refund(home, each.quote.action, why)


def _follow(home: Home, quote: Quote) -> escrow.Why | None:
    """Pay if it has landed. Otherwise, why it never will."""
    run = story(home, home.find(quote.action))
    if run.row.state in ("denied", "failed"):
        return "denied" if run.row.state == "denied" else "failed"
    if sworn := next((each.fields for each in run.records if each.kind == SWORN), None):
        held, enrolled = actions.get(home.store, sworn["held"]), sworn["enrolled"]
        if held is None or held.node != quote.node:
            return "failed"
        if held.state != "held":
            if _pay_landed(home, run, sworn):
                return None
            return next((why for why in _UNLANDED if why == held.state), "failed")
    else:
        order = queue.get(queue.tables(home), quote.action)
        enrolled = order and order.ledger_key
    node = roster.find(home, quote.node)
    return "expired" if node.state == "revoked" or (enrolled and enrolled != node.ledger_key) else None


def _pay_landed(home: Home, run: Story, sworn: Mapping[str, Any]) -> bool:
    """If the node has signed that the very run that its affidavit is of has landed whole."""
    id, found = run.row.id, copies.select(copies.tables(home), "id = ?", sworn["held"])
    if not found or found[0].standing is None or (receipt := found[0].standing.landing) is None:
        return False
    try:
        landed, ran = verify_receipt(receipt, found[0].ledger), _affidavit_in(sworn).skill
        told = landed.kind, landed.action, landed.fields.get("passed")
        if (
            told != ("outcome", sworn["held"], True)
            or msgspec.convert(landed.fields.get("skill"), Ran) != ran
        ):
            return False
    except (VerificationError, msgspec.ValidationError):
        return False
    paid = payout(home, id, sworn)

    def land(tx: Transaction) -> None:
        actions.advance(tx, id, "previewed", "committed")

    # The hold's own row has the changes. This outcome is the order's, beside which a payout is looked for.
    note = f"Its changes were held as {sworn['held'][:12]}, and have landed."
    report = Report(id=id, outcome="committed", exit_code=0, isolation="staged", notes=(note,))
    fields = {"node": found[0].node, "receipt": msgspec.to_builtins(receipt), "passed": True}
    entry = outcome_entry(id, report, also=land, fields=fields | {"skill": landed.fields["skill"]})
    home.ledger.write(entry, paid.entry)
    gather(home)
    return True
