"""The arithmetic of the index and of reputation, and the bounds that docs/market.md states."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.settlement.market.index import THIN, TWO_CLUSTERS, fair_price
from interlock.settlement.market.reputation import Dealings, reputation
from interlock.settlement.market.ties import Ties

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
histories = st.dictionaries(st.integers(1, 10**18), st.integers(1, 10**6), min_size=1, max_size=3).map(
    Counter
)


def voting(*prices, trades=3):
    return [Counter({price: trades}) for price in prices]


@seeded
@given(st.lists(st.integers(1, 1000), min_size=1, max_size=25), st.data())
def test_k_false_buyers_move_the_index_by_half_as_many_places_at_most(honest, data):
    hostile = data.draw(st.lists(histories, max_size=len(honest) - 1))
    ranked, middle, places = sorted(honest), (len(honest) - 1) // 2, (len(hostile) + 1) // 2
    price = fair_price(voting(*honest) + hostile).price
    assert ranked[max(middle - places, 0)] <= price <= ranked[min(middle + places, len(honest) - 1)]
    if 2 * len(hostile) <= len(honest) - 2:
        alone = fair_price(voting(*honest))
        assert alone.low <= price <= alone.high


def test_the_bound_is_reached():
    assert fair_price(voting(1, 2, 3, 4, 5, 6, 7, 8, 9)).price == 5
    assert fair_price(voting(1, 2, 3, 4, 5, 6, 7, 8, 9, 99, 99, 99, 99)).price == 7


@seeded
@given(st.lists(histories, min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_the_index_was_really_paid_and_ignores_order(buyers, random):
    found = fair_price(buyers)
    assert found.low <= found.price <= found.high
    assert any(found.price in each for each in buyers)
    random.shuffle(buyers)
    assert fair_price([Counter(dict(reversed(each.items()))) for each in buyers]) == found


def test_a_buyer_votes_its_median_and_volume_has_no_weight():
    assert fair_price([Counter({900: 1, 25: 2, 1: 1})]).price == 25
    assert fair_price([*voting(24, 25, 26, 25), Counter({900: 10**6})]).price == 25


@pytest.mark.parametrize(
    ("buyers", "doubts"),
    [
        (voting(*[100] * 8), ()),
        (voting(*range(100, 200, 10)), ()),
        (voting(*[25] * 5, *[26] * 5), ()),
        (voting(*[100] * 9, 10**9), ()),
        (voting(*[100] * 7, trades=100), (THIN,)),
        (voting(*[100] * 19, trades=1), (THIN,)),
        (voting(100, 101, 102, 103, 104, 300, 301, 302), (TWO_CLUSTERS,)),
        (voting(100, 101, 102, 103, 104, 300, 301, 302, 303, 10**9), (TWO_CLUSTERS,)),
        (voting(100, 100, 300, 300), (THIN, TWO_CLUSTERS)),
    ],
)
def test_what_is_provisional(buyers, doubts):
    assert fair_price(buyers).provisional == doubts


@st.composite
def dealings(draw):
    paid = draw(st.integers(0, 10**6))
    return Dealings(Counter({1: paid}), draw(st.integers(not paid, 10**6)), draw(st.integers(0, paid)))


@seeded
@given(st.lists(dealings(), max_size=12), st.lists(dealings(), max_size=4))
def test_k_false_buyers_move_a_score_by_their_share_at_most(honest, hostile):
    before, after = reputation(honest).score, reputation(honest + hostile).score
    assert 0 <= after <= 100
    assert (abs(after - before) - 1) * (len(honest) + len(hostile) + 2) <= 100 * len(hostile)


def test_scores():
    good, bad = Dealings(Counter({25: 3})), Dealings(Counter({25: 1}), failed=2, overturned=1)
    scores = [reputation(each).score for each in ([], [good], [bad], [good] * 8, [good] * 7 + [bad])]
    assert scores == [50, 66, 33, 90, 80]
    assert [reputation([good] * count).provisional for count in (7, 8)] == [True, False]


def test_a_circle_follows_money_through_many_hands():
    paid = {("acme", name): 30 for name in "abc"} | {(name, "shill"): 20 for name in "abc"}
    ties = Ties(paid | {("acme", "honest"): 49}, {"shill": 60, "honest": 50}, {}, ["acme"])
    assert ties.circle("acme") == {"acme", *"abc", "shill"}


def test_paying_an_admin_does_not_silence_the_agents_that_it_registered():
    ties = Ties({("acme", "root"): 1}, {}, {"ann": "root", "own": "acme", "acme": "own"}, ["acme"])
    assert (ties.owned("acme"), ties.circle("acme")) == ({"acme", "own"}, {"acme", "own", "root"})


def test_a_sole_customer_is_not_its_vendors_puppet():
    assert Ties({("bot", "acme"): 100}, {"bot": 100}, {}, ["acme"]).circle("acme") == {"acme"}


def test_a_vendors_agents_have_one_voice_and_its_customers_their_own():
    registrars = {"a": "rival", "b": "a", "rival": "root", "c": "root", "x": "y", "y": "x"}
    ties = Ties({("c", "rival"): 5}, {"c": 5}, registrars, {"rival", "a"})
    assert [ties.voice(name) for name in ("a", "b", "rival", "c", "x")] == [*["rival"] * 3, "c", "x"]


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 99), st.integers(1, 10**6)), max_size=12), st.data())
def test_every_puppet_is_in_the_circle_and_no_wash_trade_adds_or_frees_one(puppets, data):
    circle, registrars = ["acme"], {}
    paid, deposited = Counter({("honest", "acme"): 10**9, ("acme", "honest"): 99}), {"honest": 100}
    for is_registered, whose, units in puppets:
        backer, name = circle[whose % len(circle)], f"puppet{len(circle)}"
        deposited[name] = units
        if is_registered and backer in ("acme", *registrars):
            registrars[name] = backer
        else:
            paid[backer, name] += units
        circle.append(name)
    members = st.sampled_from(circle)
    paid.update(data.draw(st.dictionaries(st.tuples(members, members), st.integers(1, 10**12), max_size=6)))
    assert Ties(paid, deposited, registrars, {"acme"}).circle("acme") == set(circle)
