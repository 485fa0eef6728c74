"""Routes behind the dashboard's page of money. A gateway without books loads nothing of settlement."""

from interlock.model.spending import Spending
from interlock.server.call import Call
from interlock.server.route import EVERYONE, Routes
from interlock.store import has_part

routes = Routes()


@routes("GET", "/v1/money/in-use", EVERYONE)
def is_money_in_use(call: Call) -> bool:
    """Say whether there are books. The first deposit begins them."""
    return has_part(call.home.store, "books")


@routes("GET", "/v1/money", EVERYONE)
def show_spending(call: Call) -> Spending:
    """Show spend by agent and skill, earnings and escrow. An agent sees only its own money."""
    if not is_money_in_use(call):
        return Spending()
    from interlock.settlement.spending import spending

    return spending(call.home, call.confined_to)
