"""A payout is divided to the last unit, and nobody is more than one unit from their due."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.model.settings import MoneySettings
from interlock.settlement.runs.split import apportion, split
from interlock.skills.skill import Ancestor

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
totals = st.integers(0, 300) | st.integers(0, 10**15)
points = st.sampled_from([0, 1, 500, 9999, 10_000]) | st.integers(0, 10_000)
ancestors = st.lists(
    st.builds(Ancestor, st.just("skill"), st.sampled_from(["", "acme", "ann", "bo"]), st.integers(1, 16)),
    max_size=6,
)


def shares(total, *elders, **terms):
    found = split(total, "acme", [Ancestor("skill", *each) for each in elders], MoneySettings(**terms))
    return {f"{each.role} {each.name}".strip(): each.units for each in found}


@pytest.mark.parametrize(
    ("total", "weights", "parts"),
    [(10, [1, 1, 1], [4, 3, 3]), (1, [0, 1, 1], [0, 1, 0]), (7, [1, 2, 7], [1, 1, 5]), (0, [3], [0])],
)
def test_the_largest_remainders_get_what_is_left(total, weights, parts):
    assert apportion(total, weights) == parts


@pytest.mark.parametrize(("total", "weights"), [(-1, [1]), (1, []), (1, [0, 0]), (1, [2, -1])])
def test_what_cannot_be_divided_is_refused(total, weights):
    with pytest.raises(ValueError, match="cannot divide"):
        apportion(total, weights)


@seeded
@given(totals, st.lists(st.integers(0, 5) | st.integers(0, 10**30), min_size=1, max_size=8).filter(any))
def test_parts_add_up_and_no_rounding_is_nearer(total, weights):
    parts = apportion(total, weights)
    errors = [part - Fraction(total * each, sum(weights)) for part, each in zip(parts, weights, strict=True)]
    assert sum(parts) == total
    assert all(abs(error) < 1 for error in errors)
    # Otherwise one unit could move from the most favoured to the least, and both would be nearer.
    assert max(errors) - min(errors) <= 1


@seeded
@given(totals, points, points, points, ancestors)
def test_each_share_is_within_a_unit_of_its_terms(total, tax, royalty, holdback, elders):
    rates = {"tax": tax, "royalty": royalty, "holdback": holdback}
    terms = MoneySettings(**{name: f"{each // 100}.{each % 100:02}%" for name, each in rates.items()})
    found = split(total, "acme", elders, terms)

    nearest = {each.author: each.generation for each in sorted(elders, key=lambda each: -each.generation)}
    weights = {name: Fraction(1, 2**generation) for name, generation in nearest.items() if name}
    taxed = Fraction(total * tax, 10_000)
    pool = (total - taxed) * Fraction(royalty, 10_000) * bool(weights)
    kept = (total - taxed - pool) * Fraction(holdback, 10_000)
    due = {("tax", ""): taxed, ("holdback", "acme"): kept, ("vendor", "acme"): total - taxed - pool - kept}
    due |= {("royalty", name): pool * each / sum(weights.values()) for name, each in weights.items()}

    paid = {(each.role, each.name): each.units for each in found}
    assert sum(paid.values()) == total
    assert all(units > 0 for units in paid.values())
    assert all(abs(paid.get(key, 0) - due[key]) < 1 for key in {*due, *paid})
    assert split(total, "acme", elders[::-1], terms) == found


def test_the_usual_terms():
    assert shares(25) == {"vendor acme": 22, "holdback acme": 2, "tax": 1}
    assert shares(1) == {"vendor acme": 1}
    assert shares(10_000, ("ann", 1), ("bo", 2)) == {
        "vendor acme": 7268,
        "holdback acme": 807,
        "royalty ann": 950,
        "royalty bo": 475,
        "tax": 500,
    }


def test_nothing_is_held_back_where_nothing_can_be_disputed():
    assert shares(100, dispute_seconds=0) == {"vendor acme": 95, "tax": 5}


def test_cutting_a_skill_into_many_earns_its_author_no_more():
    assert shares(10_000, *[("ann", 1)] * 9, ("ann", 2), ("bo", 1)) == shares(10_000, ("ann", 1), ("bo", 1))
