"""Disputes, in this process."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from keeping_lab import back_up, restore
from keys.devices import ORIGIN, Authenticator
from settlement.disputes_lab import ARBITERS, DAY, Court

from interlock.formats.money import Amount
from interlock.formats.note import from_base64, to_base64
from interlock.gate import keys
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.approvals.yes import NotPermittedError
from interlock.gate.identity import agents
from interlock.gate.keys import EvidenceError, ring
from interlock.ledger.evidence import Enrolment
from interlock.model.errors import InterlockError, VerificationError
from interlock.notify.events import event_of
from interlock.notify.notices import notice_of
from interlock.settlement import audit, books
from interlock.settlement.books import FundsError
from interlock.settlement.disputes import cases as disputes
from interlock.settlement.disputes import holdback
from interlock.settlement.disputes.terms import can_arbitrate

OPEN = ("4.00", "0.00", 2)


@pytest.fixture
def court(folder, monkeypatch):
    return Court(folder, monkeypatch)


@pytest.mark.parametrize(
    ("outcome", "other", "money"),
    [("upheld", "rejected", ("7.00", "0.00", 0)), ("rejected", "upheld", ("4.00", "3.00", 0))],
)
def test_a_quorum_for_one_outcome_moves_the_money_once(court, outcome, other, money):
    id = court.open().id
    court.vote(id, "ann", outcome, "passkey")
    split = court.vote(id, "ben", other)
    assert (split.state, split.waiting_for, court.money()) == ("open", ["cy"], OPEN)
    ended = court.vote(id, "cy", outcome)
    assert (ended.state, ended.votes) == (outcome, {outcome: ["ann", "cy"], other: ["ben"]})
    assert {(each.approver, each.kind) for each in court.home.ledger.verify().signed_approvals} == {
        ("ann", "passkey"),
        ("ben", "signature"),
        ("cy", "signature"),
    }
    with pytest.raises(MovedOnError, match="disputed already"):
        court.open(ended.action)
    court.wait(30 * DAY)
    assert (holdback.sweep(court.home), court.money()) == (0, money)


def test_an_undecided_dispute_outlasts_the_window_and_then_lapses(court):
    court.vote(id := court.open().id, "ann")
    court.wait(13 * DAY)
    assert (holdback.sweep(court.home), court.money()) == (0, OPEN)
    court.wait(DAY)
    with pytest.raises(MovedOnError, match="is over"):
        court.vote(id, "ben")
    assert (disputes.get(court.home, id).state, court.money()) == ("lapsed", ("5.00", "2.00", 0))


@pytest.mark.slow
def test_an_open_dispute_outlives_a_restore(court, folder):
    court.vote((opened := court.open()).id, "ann")
    court.device("ben")
    back_up(folder)
    assert court.vote(opened.id, "ben").state == "upheld"
    restore(folder, "--replace")
    folder.interlock("resume")
    again = Court(folder)
    again.devices = court.devices
    assert (disputes.get(again.home, opened.id).state, again.money()) == ("open", OPEN)
    again.vote(opened.id, "ann")
    assert (again.vote(opened.id, "ben").state, again.money()) == ("upheld", ("7.00", "0.00", 0))


def test_a_sweep_ends_a_dispute_that_nobody_looks_at(court):
    assert holdback.sweep(court.home, court.open().lapses) == 1
    assert court.money() == ("5.00", "2.00", 0)


@pytest.mark.parametrize("is_revoked", [False, True])
def test_a_crash_after_the_last_vote_loses_nothing(court, monkeypatch, is_revoked):
    court.vote((opened := court.open()).id, "ann")
    with monkeypatch.context() as dying:
        dying.setattr(disputes, "conclude", lambda *_: None)
        assert court.vote(opened.id, "ben").state == "open"
        with pytest.raises(MovedOnError, match="is over"):
            court.vote(opened.id, "cy", "rejected")
    if is_revoked:
        keys.revoke(court.home, court.device("ben").enrolled.id)
    holdback.sweep(court.home)
    assert court.money() == (OPEN if is_revoked else ("7.00", "0.00", 0))
    assert court.next_due() == (opened.lapses if is_revoked else None)


def test_opposite_votes_at_once_give_one_ruling(court):
    court.project.policy(f"{ARBITERS}quorum = 1\n")
    id, sides = court.open().id, {"ann": "upheld", "ben": "rejected", "cy": "upheld"}
    signed = [(outcome, court.evidence(id, name, outcome)) for name, outcome in sides.items()]

    def vote(each):
        with suppress(MovedOnError):
            return disputes.vote(court.home, id, *each).state

    with ThreadPoolExecutor(3) as pool:
        (state,) = filter(None, pool.map(vote, signed))
    assert court.money() == {"upheld": ("7.00", "0.00", 0), "rejected": ("4.00", "3.00", 0)}[state]


def test_only_the_payer_opens_one_in_time_with_a_reason_and_a_bond(court):
    run = court.paid(spare="0.99")
    for how, problem in [
        ({"by": "acme"}, "no paid run of acme"),
        ({"reason": " \n"}, "needs a reason"),
        ({"reason": "x" * 4001}, "up to 4,000"),
    ]:
        with pytest.raises(InterlockError, match=problem):
            court.open(run, **how)
    with pytest.raises(FundsError, match=r"needs 1\.00"):
        court.open(run)
    assert [each.action for each in disputes.disputable(court.home).runs] == [run]
    court.wait(DAY)
    with pytest.raises(MovedOnError, match="has ended"):
        court.open(run)
    assert (disputes.listed(court.home).disputes, disputes.disputable(court.home).runs) == ([], [])
    assert court.money() == ("0.99", "0.00", 1)


@pytest.mark.parametrize(("currency", "bond"), [("JPY", "2"), ("KWD", "0.002"), ("USD", "0.02")])
def test_the_bond_is_rounded_up(court, currency, bond):
    assert court.open(court.paid(amount=Amount(1, currency), cost=Amount(11, currency))).bond == bond


def test_no_party_is_an_arbiter(court):
    court.project.policy('[money]\narbiters = ["ann", "ben", "BOT", "Acme", "lib-author", "operator"]\n')
    opened = court.open(court.paid(sharers=("lib_author",)))
    assert opened.arbiters == ("ann", "ben")
    for name in ("BOT", "Acme", "lib-author"):
        with pytest.raises(NotPermittedError, match="cannot be an arbiter"):
            court.vote(opened.id, name)
    hold = holdback.select(court.home.store, "dispute = ?", opened.id)[0].hold
    assert not can_arbitrate("panel:review:one", hold)
    with pytest.raises(InterlockError, match=r"needs 2 arbiters .* only ben"):
        court.open(court.paid(spare=None, sharers=("ann", "lib_author")), by=None)
    assert court.money() == ("4.00", "0.00", 3)


def test_the_terms_are_fixed_when_it_opens(court):
    court.project.policy(f"{ARBITERS}passkey = true\n")
    id = court.open().id
    court.project.policy('[money]\narbiters = ["dee", "ann"]\nquorum = 1\n')
    with pytest.raises(NotPermittedError, match="not among the arbiters"):
        court.vote(id, "dee", kind="passkey")
    with pytest.raises(NotPermittedError, match="needs a passkey"):
        court.vote(id, "ann")
    assert court.vote(id, "ann", kind="passkey").state == "open"


def test_a_vote_serves_one_dispute_and_one_outcome(court):
    first, second = court.open().id, court.open().id
    evidence = court.evidence(first, "ann", "upheld")
    for id, outcome in ((second, "upheld"), (first, "rejected")):
        with pytest.raises(EvidenceError, match="it was made for"):
            disputes.vote(court.home, id, outcome, evidence)
    assert [each.waiting_for for each in disputes.listed(court.home).disputes] == [["ann", "ben", "cy"]] * 2


def test_a_person_votes_once_whatever_keys_they_have(court):
    court.vote(id := court.open().id, "ann")
    for outcome in ("upheld", "rejected"):
        with pytest.raises(MovedOnError, match="has voted"):
            court.vote(id, "ann", outcome, "passkey")
    assert court.money() == OPEN


def test_one_key_cannot_be_two_arbiters(court):
    twin = Authenticator()
    twin.key, (secret, options) = court.device("ann", "passkey").key, court.invite("ben")
    with pytest.raises(InterlockError, match="belongs to ann"):
        keys.enrol(court.home, ORIGIN, secret, twin.create(options))
    # The same signing key, in the form of a passkey.
    raw = from_base64(court.device("ann").enrolled.enrolment.public_key)[-32:]
    cose = to_base64(b"\xa4\x01\x01\x03\x27\x20\x06\x21\x58\x20" + raw)
    with pytest.raises(InterlockError, match="belongs to ann"):
        ring.enrol(court.home, Enrolment("ben", "passkey", cose, "operator", ORIGIN, "AAAA"), "")


def test_a_revoked_arbiters_vote_stops_counting(court):
    court.vote(id := court.open().id, "ann")
    agents.revoke(court.home, court.place, "ann")
    assert court.vote(id, "ben").votes["upheld"] == ["ben"]
    assert court.money() == OPEN


@pytest.mark.parametrize(("ruling", "problem"), [("upheld", "too few"), ("lapsed", "had time")])
def test_verify_finds_a_ruling_that_nothing_supports(court, ruling, problem):
    court.vote((opened := court.open()).id, "ann")
    court.vote(opened.id, "ben", "rejected")
    terms = disputes._case(court.home, disputes._find(court.home, opened.id)).terms
    fields = {"dispute": opened.id, "ruling": ruling, "at": now_ms()}
    transfer = terms.transfer(ruling)
    books.post(
        court.home, "ruling", opened.action, transfer, fields, also=lambda tx: holdback.end(tx, terms.hold)
    )
    with pytest.raises(VerificationError, match=problem):
        audit.verify(court.home)


def test_a_dispute_is_news_without_its_reason(court):
    opened = court.open(reason="private words")
    notice = notice_of(court.home, event_of(next(court.home.ledger.newest("dispute"))))
    assert (notice.type, notice.about.id) == ("dispute.opened", opened.action)
    assert "private" not in repr(notice)


def test_a_run_with_nothing_held_back_can_be_disputed_or_left(court):
    cheap = {"amount": Amount(0, "USD"), "cost": Amount(1, "USD"), "spare": "0.01"}
    court.paid(**cheap)
    id = court.open(court.paid(**cheap)).id
    court.vote(id, "ann", "rejected")
    court.vote(id, "ben", "rejected")
    assert holdback.sweep(court.home, now_ms() + DAY) == 1
    assert court.money() == ("0.01", "0.01", 0)


def test_pages_have_each_dispute_and_run_once_though_their_times_are_equal(court, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    runs = sorted((court.paid() for _ in range(6)), reverse=True)
    first = disputes.disputable(court.home, limit=3)
    for run in runs[:3]:
        court.open(run)
    rest = disputes.disputable(court.home, before=first.next, limit=3)
    assert ([each.action for each in first.runs + rest.runs], rest.next) == (runs, None)
    first = disputes.listed(court.home, "open", payer="bot", limit=2)
    rest = disputes.listed(court.home, "open", payer="bot", before=first.next, limit=2)
    assert ([each.action for each in first.disputes + rest.disputes], rest.next) == (runs[:3], None)
    assert disputes.listed(court.home, "ended").disputes == []
