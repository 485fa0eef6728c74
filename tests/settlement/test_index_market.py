"""The market as it is read from a ledger. Runs go through the real escrow, validator and books."""

import os

import pytest
from money_lab import opened
from msgspec.structs import astuple

from interlock.formats.money import Amount
from interlock.gate.actions import now_ms
from interlock.gate.identity import agents
from interlock.model.errors import VerificationError
from interlock.model.report import StepResult
from interlock.settlement import accounts
from interlock.settlement.deposits import deposit
from interlock.settlement.market.sales import Market, amount_of
from interlock.settlement.runs import escrow, validator
from interlock.settlement.runs.payout import payout
from interlock.settlement.runs.quote import Measured, Quote
from interlock.settlement.runs.validator import Affidavit, Ran


def sell(home, payer, units, vendor="acme", *, currency="USD", skill="counter/count", refund=None, id=None):
    """Return the run's id. The payer gets a deposit for it first."""
    id, fee = id or os.urandom(32).hex(), Amount(units, currency)
    quote = Quote(
        action=id,
        payer=payer,
        vendor=vendor,
        skill=skill,
        hash="0" * 64,
        steps=("count.sh",),
        products=(),
        fee=fee,
        metered=None,
        tokens=None,
        most=fee,
        ancestors=(),
        tax="5%",
        royalty="10%",
        holdback="10%",
        dispute_seconds=3600,
        expires=now_ms() + 3_600_000,
    )
    deposit(home, accounts.agent(payer), fee)
    home.ledger.write(escrow.funding(home, quote))
    if refund:
        escrow.refund(home, id, refund)
    else:
        affidavit = Affidavit(id, Ran(skill, quote.hash, (StepResult("count.sh", 0),), (), None), Measured())
        home.ledger.write(payout(home, id, validator.swear(home.ledger, affidavit)).entry)
    return id


@pytest.fixture
def home(folder):
    return opened(folder)[0]


def prices(home, since=0):
    return [
        (each.currency, each.fair and amount_of(each.fair.price, each.currency).decimal, each.self_dealt)
        for each in Market(home, since).prices()
    ]


def test_a_vendor_cannot_trade_with_itself_through_any_tie(folder):
    home, place = opened(folder)
    for buyer, units in ("ann", 24), ("bob", 25), ("cy", 26):
        sell(home, buyer, units)
    (before,), rated = Market(home).prices(), Market(home).reputations()

    agents.add(home, place, "owned", by="acme")
    agents.add(home, place, "grandchild", by="owned")
    sell(home, "acme", 5000, "funded", skill="other/work")
    sell(home, "funded", 2000, "laundered", skill="other/work")
    home.ledger.append("task", "1" * 64, {"agent": "mid", "by": "acme", "parent": None})
    home.ledger.append("task", "2" * 64, {"agent": "hired", "by": "mid", "parent": "1" * 64})
    home.ledger.append("decision", "3" * 64, {"verdict": "allow", "skill": {}, "task": "2" * 64})
    sell(home, "hired", 900, id="3" * 64)
    for puppet in "acme", "owned", "grandchild", "funded", "laundered":
        sell(home, puppet, 900)

    market = Market(home)
    assert market.prices()[0] == before._replace(self_dealt=6)
    assert market.reputations()[:2] == [each._replace(self_dealt=6) for each in rated]


def test_a_small_purchase_does_not_silence_a_buyer(home):
    sell(home, "ann", 25)
    sell(home, "acme", 20, "ann", skill="other/work")
    assert prices(home)[0] == ("USD", "0.25", 0)


def test_a_rivals_puppets_have_one_vote(folder):
    home, place = opened(folder)
    sell(home, "ann", 25, "rival", skill="other/work")
    for name in "a", "b", "c":
        agents.add(home, place, name, by="rival")
        sell(home, name, 1)
    for name in "ann", "bob":
        agents.add(home, place, name, by="root")
        sell(home, name, 25)
    fair = Market(home).prices()[0].fair
    assert (fair.buyers, fair.trades, amount_of(fair.price, "USD").decimal) == (3, 5, "0.25")


def test_currencies_stay_apart_and_credit_joins_its_own(home):
    sell(home, "ann", 500, currency="JPY")
    sell(home, "ann", 1250, currency="KWD")
    sell(home, "acme", 5, currency="EUR")
    sell(home, "ann", 1)
    for buyer in "bob", "cy":
        sell(home, buyer, 1500, currency="USD-fine")
    assert prices(home) == [("EUR", None, 1), ("JPY", "500", 0), ("KWD", "1.250", 0), ("USD", "0.001500", 0)]
    assert prices(home, now_ms() + 1) == []


def test_only_failures_and_upheld_disputes_count_against_a_skill(home):
    for ruling in "upheld", "rejected", "lapsed":
        home.ledger.append("ruling", sell(home, "ann", 25), {"ruling": ruling})
    for why in "failed", "rejected", "expired", "denied", "repeated":
        sell(home, "ann", 25, refund=why)
    sell(home, "bob", 25, skill="counter/words")
    found = [(each.skill, *astuple(each.reputation)) for each in Market(home).reputations()]
    assert found == [
        (None, 62, 2, 3, 1, 1, True),
        ("counter/count", 50, 1, 2, 1, 1, True),
        ("counter/words", 66, 1, 1, 0, 0, True),
    ]


def test_a_changed_ledger_gives_no_figures(home):
    sell(home, "ann", 25, refund="failed")
    ((index, leaf),) = home.store.query("SELECT idx, record FROM ledger_records WHERE kind = 'refund'")
    changed = bytes(leaf).replace(b'"failed"', b'"denied"'), index
    home.store.write(lambda tx: tx.execute("UPDATE ledger_records SET record = ? WHERE idx = ?", changed))
    with pytest.raises(VerificationError, match=f"record {index} "):
        Market(home)


def test_the_commands(folder, home):
    assert folder.json("money", "index") == []
    sell(home, "ann", 25)
    sell(home, "ann", 25, "zed", skill="other/work")
    figures = {"price": "0.25", "low": "0.25", "high": "0.25", "buyers": 1, "trades": 1, "self_dealt": 0}
    assert folder.json("money", "index", "counter", "--last", "1h") == [
        {"skill": "counter/count", "currency": "USD", **figures, "provisional": ["thin"]}
    ]
    lines = folder.interlock("money", "reputation", "zed").out.splitlines()
    assert [line.split()[:4] for line in lines[1:]] == [
        ["zed", "-", "USD", "66"],
        ["zed", "other/work", "USD", "66"],
    ]
