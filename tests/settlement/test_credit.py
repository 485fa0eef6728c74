"""Credit is bought, spent, earned and returned, and not the smallest part of it is lost."""

import os
from contextlib import suppress

import pytest
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st
from money_lab import fund, held, opened, pin_priced, usd

from interlock.formats.money import FINE_PER_MINOR, Amount, fine
from interlock.model.errors import VerificationError
from interlock.settlement import accounts, audit, books, credit
from interlock.settlement.books import FundsError, MoneyError, Transfer

BOT, FINE = accounts.agent("bot"), fine("USD")
QUIET = '[pathway.count]\nsummary = "Do nothing."\nsteps = ["count.sh"]\n'


@pytest.fixture
def site(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return opened(Project(tmp_path_factory.mktemp("credit")))[0]


def worth(home, account, code="USD"):
    """In the finer unit."""
    money, small = (books.balance(home.store, account, each).units for each in (code, fine(code)))
    return money * FINE_PER_MINOR + small


def pay(home, payer, payee, amount):
    lines = [*credit.covering(home.store, payer, amount), (payer, -amount), (payee, amount)]
    books.post(home, "funds", id := os.urandom(32).hex(), Transfer.of(id, "payment", lines))


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["USD", "JPY", "KWD"]),
    st.lists(st.tuples(st.sampled_from(["fine", "whole", "buy", "return"]), st.integers(1, 25_000))),
)
def test_all_that_an_account_has_can_be_spent_and_none_is_lost(home, code, steps):
    name = os.urandom(8).hex()
    payer, payee, left = accounts.agent(name), accounts.vendor(name), 8 * FINE_PER_MINOR
    fund(home, name, Amount(8, code).decimal, code)
    for step, units in steps:
        few = Amount(1 + units % 3, code)
        if step in ("buy", "return"):
            with suppress(MoneyError):
                credit.buy(home, payer, few) if step == "buy" else credit.give_back(home, payer, code)
            continue
        amount, cost = (
            (Amount(units, fine(code)), units) if step == "fine" else (few, few.units * FINE_PER_MINOR)
        )
        if cost > left:
            with pytest.raises(FundsError):
                pay(home, payer, payee, amount)
            continue
        pay(home, payer, payee, amount)
        credit.gather(home)
        left -= cost
        assert books.balance(home.store, payee, fine(code)).units < FINE_PER_MINOR
    assert (worth(home, payer, code), worth(home, payee, code)) == (left, 8 * FINE_PER_MINOR - left)
    assert worth(home, credit.EXCHANGE, code) == 0


def test_verify_finds_an_exchange_that_is_not_at_par(site):
    home, _ = opened(site)
    fund(home, "bot", "1")
    credit.buy(home, BOT, usd("0.10"))
    audit.verify(home)
    more = Amount(FINE_PER_MINOR + 1, FINE)
    lines = [(BOT, -usd("0.01")), (credit.EXCHANGE, usd("0.01")), (credit.EXCHANGE, -more), (BOT, more)]
    books.post(home, "credit", "0" * 64, Transfer.of("odd", "credit", lines))
    with pytest.raises(VerificationError, match=r"differ by 0\.000001 USD"):
        audit.verify(home)


def test_credit_is_bought_and_returned(site):
    home, _ = opened(site)
    fund(home, "bot", "1")
    assert (
        "0.50 USD, and 0.500000 USD of credit" in site.interlock("money", "credit", "buy", "bot", "0.5").out
    )
    pay(home, BOT, accounts.vendor("acme"), Amount(1, FINE))
    site.interlock("money", "credit", "return", "bot", "0.09")
    assert "Returned 0.40 USD" in site.interlock("money", "credit", "return", "bot").out
    for words, cause in {
        ("return", "bot"): "less than 0.01 USD",
        ("buy", "bot", "1"): "money deposit bot 0.01",
        ("buy", "bot", "-1"): "negative",
        ("buy", "bot", "0.001"): "too precise",
        ("buy", "bot", "0"): "zero",
        ("buy", "exchange:credit", "1"): "not an agent's or a vendor's",
        ("buy", "nobody", "1 USD"): "no agent or vendor",
    }.items():
        assert cause in site.interlock("money", "credit", *words, status=1).err
    assert (held(home)[BOT], held(home, FINE)[BOT]) == ("0.99", "0.009999")


def run(site, file="lines.txt", status=0):
    return site.interlock(
        "skill", "run", "--agent", "bot", "counter/count", "--set", f"FILE={file}", status=status
    )


def test_a_deposit_is_all_that_a_small_price_needs(site):
    pin_priced(
        site,
        '{ amount = "0.004", vendor = "acme" }',
        files={"count.sh": '#!/bin/sh\nwc -l < "$FILE" > count.txt\n'},
    )
    home, _ = opened(site)
    assert "money deposit bot 0.01" in run(site, status=77).err
    site.interlock("money", "deposit", "bot", "0.02")
    run(site)
    assert (held(home)[BOT], held(home, FINE)[BOT]) == ("0.01", "0.006000")
    assert run(site, "missing.txt", status=None).status
    for _ in range(4):
        run(site)
    run(site, status=77)
    assert worth(home, BOT) == 0 and held(home)["vendor:acme"] == "0.01"
    assert sum(worth(home, each) for each in {each for each, _ in books.balances(home.store)}) == 0
    site.interlock("money", "verify")


@pytest.mark.slow
def test_runs_at_once_spend_one_cent_exactly(site):
    pin_priced(site, '{ amount = "0.002", vendor = "acme" }', toml=QUIET, files={"count.sh": "#!/bin/sh\n"})
    fund(home := opened(site)[0], "bot", "0.01")
    runs = [site.start("skill", "run", "--agent", "bot", "counter/count") for _ in range(8)]
    for each in runs:
        each.communicate()
    assert sorted(each.returncode for each in runs) == [0] * 5 + [77] * 3
    assert worth(home, BOT) == 0
    audit.verify(home)
