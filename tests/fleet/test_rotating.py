"""A receipt that a node made just before it changed its key is no lie."""

import pytest
from fleet_lab import Fleet, until
from money_lab import held
from settlement.test_afar import HOLD, NOTE, SHOP, Buyer, pin

pytestmark = pytest.mark.slow

# The node changes its key after it has made a receipt, and the gateway learns of that before the receipt comes.
OVERTAKEN = """
import asyncio
from interlock.fleet.link.link import Link
from interlock.fleet.watch.exchange import Watcher

ask, start, watchers = Link.ask, Watcher.__init__, []

def remember(self, *given):
    watchers.append(self)
    start(self, *given)

async def late(link, message, *more):
    if getattr(message, "MEMBER", None) and watchers:
        watcher = watchers.pop()
        async with watcher._turn:
            watcher._dialler.home.ledger.rotate("operator:test")
            await watcher._exchange(link)
    return await ask(link, message, *more)

Link.ask, Watcher.__init__ = late, remember
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("rotating")) as fleet:
        pin(fleet.gateway.project, "shop", SHOP, {"note.sh": NOTE})
        yield fleet


@pytest.mark.parametrize(("member", "name"), [("landing", "local"), ("receipt", "free")])
def test_an_order_is_paid_although_its_receipt_was_overtaken_by_a_new_key(fleet, member, name):
    node, buyer = fleet.enrol(member, HOLD.format("local")), Buyer(fleet)
    pin(node.project, "shop", SHOP, {"note.sh": NOTE})
    node.patched(OVERTAKEN.replace("MEMBER", member)).start()
    buyer.has("0.25")
    done = buyer.order(member, name, status=75 if name == "local" else 0)
    if name == "local":
        node.project.interlock("approve", done.id)
    until(lambda: not buyer.escrows, 20, lambda: held(buyer.books))
    assert len(node.home.ledger.latest().succession.vkeys) == 2
    assert buyer.money == "0.00"
