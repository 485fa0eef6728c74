"""What a payout needs, and what `money verify` makes of one that lacks it."""

import msgspec
import pytest
from harness import Project
from money_lab import fund, held, opened, pin_priced
from msgspec.structs import replace

from interlock.formats.money import Amount
from interlock.ledger import prepare
from interlock.model.errors import InterlockError, VerificationError
from interlock.model.report import StepResult
from interlock.model.settings import MoneySettings
from interlock.settlement import accounts, audit, books
from interlock.settlement.runs import escrow, quote, validator
from interlock.settlement.runs.payout import payout
from interlock.settlement.runs.quote import Measured
from interlock.settlement.runs.validator import Affidavit, Made, Ran
from interlock.skills import library

ID = "a" * 64


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    pin_priced(project := Project(tmp_path_factory.mktemp("pin")))
    return library.find(opened(project)[0], "counter")


@pytest.fixture
def home(folder, pinned):
    home = opened(folder)[0]
    fund(home, "bot", "1.00")
    home.ledger.write(escrow.funding(home, quote.make(ID, "bot", pinned, "count", {}, MoneySettings())))
    return home


def affidavit_of(pinned, action=ID, **changes):
    ran = Ran("counter/count", pinned.hash, (StepResult("count.sh", 0),), (Made("count.txt", "0"),), None)
    return Affidavit(action, replace(ran, **changes), Measured())


def paying(home, affidavit):
    return payout(home, ID, validator.swear(home.ledger, affidavit)).entry


def receipt(affidavit):
    return prepare("outcome", ID, {"passed": True, "skill": msgspec.to_builtins(affidavit.skill)})


@pytest.mark.parametrize(
    "changes",
    [
        {"action": "b" * 64},
        {"hash": "b" * 64},
        {"name": "counter/other"},
        {"failed": "check"},
        {"steps": ()},
        {"steps": (StepResult("count.sh", 1),)},
        {"products": ()},
    ],
)
def test_the_validator_refuses_a_run_that_is_not_the_quoted_one_passing(home, pinned, changes):
    with pytest.raises(validator.ValidationError):
        paying(home, affidavit_of(pinned, **changes))


def test_one_key_cannot_be_both_executor_and_validator(home, pinned, folder):
    (folder.state / "validator.key").write_bytes((folder.state / "ledger.key").read_bytes())
    with pytest.raises(validator.ValidationError, match="one key"):
        paying(home, affidavit_of(pinned))


def test_an_escrow_ends_once_also_across_a_new_key(home, pinned):
    home.ledger.rotate("operator:test")
    affidavit = affidavit_of(pinned)
    first, second = paying(home, affidavit), paying(home, affidavit)
    refund = escrow.refunding(home, escrow.find(home, ID).quote, "expired")
    home.ledger.write(receipt(affidavit), first)
    for late in (second, refund):
        with pytest.raises(books.AlreadyPostedError):
            home.ledger.write(receipt(affidavit), late)
    assert [each.kind for each in home.ledger.of_action(ID)] == ["escrow", "outcome", "payout"]
    assert held(home)["agent:bot"] == "0.75"
    audit.verify(home)


def test_a_refunded_escrow_is_never_paid(home, pinned):
    assert [escrow.refund(home, ID, "failed") for _ in range(2)] == [True, False]
    with pytest.raises(InterlockError, match="settled"):
        paying(home, affidavit_of(pinned))
    assert held(home)["agent:bot"] == "1.00"


def test_changing_or_dropping_any_evidence_spoils_a_payout(home, pinned):
    home.ledger.write(paying(home, affidavit_of(pinned)))
    fields = home.ledger.of_action(ID)[-1].fields
    assert validator.check_payout(fields)[2] == Amount(25, "USD")
    spoilt = [
        {name: value for name, value in fields.items() if name != gone}
        for gone in ("affidavit", "validation")
    ]
    spoilt += [fields | {name: fields[name].replace(":25}", ":26}")} for name in ("quote", "validation")]
    spoilt += [fields | {"affidavit": fields["affidavit"].replace('"written":0', '"written":1')}]
    spoilt += [fields | {"validation": fields["affidavit"], "validator": fields["executor"]}]
    for each in spoilt:
        with pytest.raises(VerificationError):
            validator.check_payout(each)


def test_verify_finds_money_without_work(home, pinned):
    home.ledger.write(paying(home, affidavit_of(pinned)))
    with pytest.raises(VerificationError, match="no passing receipt"):
        audit.verify(home)


def test_verify_finds_work_without_money(home, pinned):
    home.ledger.write(receipt(affidavit_of(pinned)))
    with pytest.raises(VerificationError, match="has no payout"):
        audit.verify(home)
    escrow.refund(home, ID, "failed")
    with pytest.raises(VerificationError, match="a run that passed"):
        audit.verify(home)


def test_verify_finds_a_payout_to_someone_else(home, pinned, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(accounts, "vendor", lambda name: "vendor:other")
        home.ledger.write(receipt(affidavit_of(pinned)), paying(home, affidavit_of(pinned)))
    with pytest.raises(VerificationError, match=r"0\.25 USD that is not divided"):
        audit.verify(home)
