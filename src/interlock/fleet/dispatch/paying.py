"""All that the queue knows of payments. `interlock.composition` says what stands behind it."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from interlock import composition
from interlock.gate.home import Home
from interlock.gate.running.job import Purchase
from interlock.gate.seams import has_part
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.report import Report
from interlock.model.settings import MoneySettings
from interlock.skills.library import Pinned

if TYPE_CHECKING:
    from interlock.fleet.dispatch.queue import Row
    from interlock.fleet.messages import Outcome


class Orders(Protocol):
    def purchase(
        self,
        home: Home,
        terms: MoneySettings,
        pinned: Pinned,
        pathway: str,
        values: Mapping[str, str],
        action: Action,
    ) -> Purchase: ...

    def ending(
        self, home: Home, row: "Row", outcome: "Outcome", key: str, report: Report
    ) -> tuple[Report, Entry | None]:
        """`key` has verified the outcome. Gives the report with its cost, and what is written with it."""

    def settle(self, home: Home, run: str | None) -> None: ...

    def gather(self, home: Home) -> None:
        """After a payout."""


def orders() -> Orders:
    return cast(Orders, import_module(composition.ORDERS))


def is_owed(home: Home, run: str | None = None) -> bool:
    """Whether this order, or any, has money in escrow."""
    part = composition.PAYMENTS_PART
    condition, parameters = ("action = ?", (run,)) if run else ("expires IS NULL", ())
    return has_part(home, part) and bool(
        home.store.query(f"SELECT 1 FROM {part} WHERE {condition} LIMIT 1", parameters)
    )


def is_refunded(home: Home, run: str) -> bool:
    """A revoked node's orders are, and it may be invited again while they wait."""
    return has_part(home, composition.PAYMENTS_PART) and any(
        each.kind == "refund" for each in home.ledger.of_action(run)
    )


def settle(home: Home, run: str | None = None) -> None:
    """After news that no outcome has brought: of this order, or of any."""
    if is_owed(home, run):
        orders().settle(home, run)
