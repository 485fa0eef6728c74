"""A holdback leaves once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from money_lab import usd
from settlement.disputes_lab import DAY, Court

from interlock.gate.actions import now_ms
from interlock.model.errors import VerificationError
from interlock.settlement import accounts, audit, books
from interlock.settlement.books import Transfer
from interlock.settlement.disputes import holdback


@pytest.fixture
def court(folder, monkeypatch):
    return Court(folder, monkeypatch)


def test_a_home_without_prices_gets_no_tables(court):
    assert (holdback.sweep(court.home), court.next_due()) == (0, None)
    assert not holdback.in_use(court.home.store) and not books.in_use(court.home.store)


def test_it_is_released_when_the_window_ends_and_not_before(court):
    court.paid(ends=(ends := now_ms() + DAY))
    assert court.next_due() == ends
    holdback.sweep(court.home, ends - 1)
    assert court.money() == ("5.00", "0.00", 1)
    assert [holdback.sweep(court.home, ends), holdback.sweep(court.home, ends)] == [1, 0]
    assert (court.money(), court.next_due()) == (("5.00", "2.00", 0), None)


def test_sweeps_at_once_release_each_once(court, monkeypatch):
    monkeypatch.setattr(holdback, "_PAGE", 4)
    for _ in range(10):
        court.paid(spare=None, ends=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(holdback.sweep, [court.home] * 4))
    assert court.money() == ("0.00", "20.00", 0)


def test_a_dispute_that_opens_during_a_sweep_keeps_the_holdback(court, monkeypatch):
    run, write_all = court.paid(), court.home.ledger.write_all
    monkeypatch.setattr(court.home.ledger, "write_all", lambda entries: (court.open(run), write_all(entries)))
    holdback.sweep(court.home, now_ms() + 2 * DAY)
    assert court.money() == ("4.00", "0.00", 2)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE holdbacks SET terms = replace(terms, 'acme', 'evil')",
        "UPDATE holdbacks SET state = 'ended'",
        "UPDATE holdbacks SET due = NULL",
        "DELETE FROM holdbacks",
    ],
)
def test_verify_finds_a_changed_row(court, change):
    court.paid()
    court.home.store.write(lambda tx: tx.execute(change))
    with pytest.raises(VerificationError, match="holdback"):
        audit.verify(court.home)


@pytest.mark.parametrize(
    ("kind", "to", "after", "problem"),
    [
        ("release", "acme", 0, "could still be"),
        ("release", "evil", 2, "as no"),
        ("funds", "acme", 2, "as no"),
    ],
)
def test_verify_finds_a_wrong_release(court, kind, to, after, problem):
    run = court.paid()
    hold = holdback.select(court.home.store, "action = ?", run)[0].hold
    transfer = Transfer.between(hold.key, "release", hold.account, accounts.vendor(to), usd("2"))
    fields = {"at": now_ms() + after * DAY}
    books.post(court.home, kind, run, transfer, fields, also=lambda tx: holdback.end(tx, hold))
    with pytest.raises(VerificationError, match=problem):
        audit.verify(court.home)
