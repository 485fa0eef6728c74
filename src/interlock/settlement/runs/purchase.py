"""A priced run on this machine, from its quote to its cost. It stands behind the gate's seam for payments."""

from collections.abc import Mapping

from msgspec.structs import replace

from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.gate.reading.history import Story, story
from interlock.gate.records import digest
from interlock.ledger import Entry, prepare
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.report import Cost, Report, SkillResult
from interlock.model.settings import MoneySettings
from interlock.settlement import credit, sweep
from interlock.settlement.books import FundsError, MoneyError
from interlock.settlement.runs import escrow, validator
from interlock.settlement.runs import quote as quotes
from interlock.settlement.runs.payout import Payout, payout
from interlock.settlement.runs.quote import Measured, tokens_in
from interlock.settlement.runs.validator import Affidavit, Ran
from interlock.settlement.sweep import settle as settle
from interlock.skills.library import Pinned
from interlock.skills.running.products import Aftermath
from interlock.store import Transaction

SWORN = "affidavit"
"""The record of the executor's word on a run that is held."""


class Purchase:
    """One try of a priced pathway."""

    def __init__(
        self,
        home: Home,
        terms: MoneySettings,
        action: Action,
        pinned: Pinned,
        pathway: str,
        values: Mapping[str, str],
    ) -> None:
        sweep.settle(home)  # What is owed to the payer may be what pays for this.
        self._home, self._workspace, self._id = home, action.workspace, digest(action)
        self._quote = quotes.make(
            self._id,
            action.agent,
            pinned,
            pathway,
            values,
            terms,
            task=action.task is not None,
            node=action.node or "",
        )
        is_counted = self._quote.tokens and not action.node  # An order's inputs are on its node.
        self._read = quotes.input_size(action.workspace, pinned, pathway, values) if is_counted else None
        self._payout: Payout | None = None
        self.printed = 0

    def opening(self, *, goes_ahead: bool) -> Entry | Match:
        try:
            entry = escrow.funding(self._home, self._quote)
        except FundsError as error:
            reason = f"{self._quote.skill} costs up to {self._quote.most}, but {error}. {error.hint}"
            return Match("insufficient-funds", "deny", reason, ())
        if not goes_ahead:
            return escrow.asking(self._home, self._quote)

        def fund(tx: Transaction) -> None:
            assert entry.also
            try:
                entry.also(tx)
            except FundsError as error:
                raise MovedOnError("the funds have gone meanwhile") from error

        return replace(entry, also=fund)

    def holding(self, report: Report, written: int) -> Entry:
        return prepare(SWORN, self._id, self._swear(report, written))

    def paying(self, report: Report, written: int) -> Entry:
        assert report.skill
        seen = _seen(self._home, self._id, self._workspace, report.skill)
        self._payout = payout(self._home, self._id, self._swear(report, written), seen)
        return self._payout.entry

    def cost(self, report: Report) -> Cost | None:
        home = self._home
        if self._payout and report.outcome == "committed":
            if credit.is_credit(self._quote.most):
                credit.gather(home)
            return self._payout.cost if report.id == self._id else story(home, home.find(report.id)).cost
        sweep.settle(home)
        return story(home, home.find(report.id)).cost

    def _swear(self, report: Report, written: int) -> dict[str, str]:
        assert report.skill
        used = measured(self._home, self._id, report, written, self._read, self.printed)
        return validator.swear(self._home.ledger, Affidavit(self._id, Ran.of(report.skill), used))


def measured(home: Home, id: str, report: Report, written: int, read: int | None, printed: int) -> Measured:
    """`read` is None where tokens have no price."""
    assert report.usage
    records = home.ledger.of_action(id) if report.reached else ()
    return Measured(
        report.usage.milliseconds,
        written,
        sum(each.kind == "connection" and each.fields["verdict"] == "allow" for each in records),
        *(() if read is None else (tokens_in(read), tokens_in(written + printed))),
    )


def paying_held(home: Home, held: Story, report: Report) -> Entry | None:
    """`report` is of the stage as it would land. None on a node, whose gateway pays."""
    id = held.row.id
    if not report.passed or report.skill is None:
        raise MoneyError(
            f"{id[:12]} is a priced run, so no part of a product can be left out",
            hint="Approve it with its products, or reject it for a refund.",
        )
    if held.cost is None:
        return None
    sworn = next(each.fields for each in held.records if each.kind == SWORN)
    return payout(home, id, sworn, _seen(home, id, held.row.workspace, report.skill)).entry


def _seen(home: Home, id: str, workspace: str, result: SkillResult) -> Ran:
    """With each product's digest taken anew, from the files that are about to land."""
    left = Aftermath(workspace, home.stage(id).tree, frozenset())
    products = (replace(each, digest=left.digest(each.path) or "") for each in result.products)
    return Ran.of(replace(result, products=tuple(products)))
