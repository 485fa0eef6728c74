"""What a quote says."""

import pytest
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st
from money_lab import opened, pin_priced
from msgspec.structs import replace

from interlock.model.settings import MoneySettings
from interlock.settlement.runs import quote
from interlock.settlement.runs.payout import divided
from interlock.settlement.runs.quote import Measured
from interlock.skills import library
from interlock.skills.skill import Price

PRICE = (
    '{ amount = "0.10", vendor = "acme", metered = { cap = "0.50", second = "0.01", request = "0.02" }, '
    'tokens = { cap = "0.40", input = "3", output = "15" } }'
)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    pin_priced(project := Project(tmp_path_factory.mktemp("shop")), PRICE)
    return project, library.find(opened(project)[0], "counter")


def quoted(pinned, price=None):
    pathway = pinned.skill.pathways["count"]
    skill = replace(pinned.skill, pathways={"count": replace(pathway, price=price or pathway.price)})
    return quote.make("a" * 64, "bot", replace(pinned, skill=skill), "count", {}, MoneySettings())


def test_the_command_itemises_it(shop):
    project = shop[0]
    told = project.json("money", "quote", "counter/count")
    assert (told["most"], [item["amount"] for item in told["items"]]) == ("1.00", ["0.10", "0.50", "0.40"])
    assert (
        "0.50  metered at most, at 0.01 a second" in project.interlock("money", "quote", "counter/count").out
    )


def test_use_is_rounded_up_once_for_each_item(shop):
    items = quoted(shop[1]).items(Measured(1500, 0, 2, 10_000, 2_000))
    assert [each.decimal for each in items.values()] == ["0.10", "0.06", "0.06"]


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 10**12), min_size=5, max_size=5))
def test_a_payout_empties_the_escrow_and_stays_within_the_quote(shop, numbers):
    made = quoted(shop[1])
    charge = made.charge(Measured(*numbers))
    moved = {each.account: each.units for each in divided(made, charge, 0)[0].postings}
    assert 10 <= charge.units <= 100
    assert (moved[f"escrow:{made.action}"], moved.get("agent:bot", 0)) == (-100, 100 - charge.units)


@pytest.mark.parametrize(("amount", "currency"), [("25", "JPY"), ("0.125", "KWD")])
def test_other_currencies_keep_their_decimals(shop, amount, currency):
    assert str(quoted(shop[1], Price(amount, "acme", currency)).most) == f"{amount} {currency}"
