"""A priced order on its node, which keeps no books. It signs for the run, and the gateway pays."""

from collections.abc import Mapping

from interlock.gate.home import Home
from interlock.gate.records import digest
from interlock.ledger import Entry, prepare
from interlock.model.action import Action
from interlock.model.report import Report
from interlock.settlement.runs import validator
from interlock.settlement.runs.purchase import SWORN, measured
from interlock.settlement.runs.quote import input_size
from interlock.settlement.runs.validator import Affidavit, Ran
from interlock.skills.library import Pinned


class Commission:
    """In the place of a `Purchase`. `order` is the gateway's id for the run."""

    def __init__(
        self, home: Home, order: str, action: Action, pinned: Pinned, pathway: str, values: Mapping[str, str]
    ) -> None:
        self._home, self._order, self._id = home, order, digest(action)
        price = pinned.skill.pathways[pathway].price
        self._read = input_size(action.workspace, pinned, pathway, values) if price and price.tokens else None
        self.printed = 0

    def opening(self, *, goes_ahead: bool) -> None:
        return None

    def holding(self, report: Report, written: int) -> Entry:
        assert report.skill
        used = measured(self._home, self._id, report, written, self._read, self.printed)
        affidavit = Affidavit(self._order, Ran.of(report.skill), used)
        return prepare(SWORN, self._id, validator.swear(self._home.ledger, affidavit))

    paying = holding

    def cost(self, report: Report) -> None:
        return None
