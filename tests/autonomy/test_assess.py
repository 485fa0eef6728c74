"""The five levels, and all that must not count."""

import json
import shutil

import msgspec
import pytest
from autonomy_lab import POLICY, Lab
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from interlock.autonomy import record
from interlock.autonomy.assessment import Assessment
from interlock.gate.identity import agents
from interlock.ledger import verify_receipt, view
from interlock.model.errors import VerificationError
from interlock.store import close_all


@pytest.fixture
def lab(folder):
    return Lab(folder)


@pytest.fixture
def earned(lab):
    lab.ids = lab.earn()
    assert lab.assess().authorizing
    return lab


def edit(lab, statement):
    """Each `?` stands for bytes that do not belong."""
    assert lab.home.store.write(lambda tx: tx.execute(statement, [b"{}"] * statement.count("?")))


def test_the_levels_rise_as_the_table_says(lab):
    assessments = [lab.assess()]
    for _ in range(5):
        lab.approved()
        assessments.append(lab.assess())
    assert [(each.level, each.authorizing, each.approvals, each.agreed) for each in assessments] == [
        ("blocked", False, 0, 0),
        ("provisional", False, 1, 0),
        ("provisional", False, 2, 0),
        ("partial", False, 3, 0),
        ("partial", False, 4, 1),
        ("known-interface", True, 5, 2),
    ]
    assert assessments[1].missing == ("2 more approved actions must succeed.",)
    assert assessments[4].missing[0].startswith("1 more approved action in a row")
    assert "witness" in assessments[5].missing[-1]


def test_the_evidence_verifies_offline_and_the_assessment_survives_json(earned):
    assessment = earned.assess()
    assert [each.action for each in assessment.evidence] == earned.ids
    for each in assessment.evidence:
        shown = [verify_receipt(receipt, earned.home.ledger.vkey()) for receipt in each.receipts]
        assert [step.kind for step in shown] == ["decision", "approval", "decision", "outcome"]
        assert shown[2].fields["approval"] == shown[0].action == shown[1].action
        assert {receipt.checkpoint for receipt in each.receipts} == {assessment.checkpoint}
    assert msgspec.json.decode(msgspec.json.encode(assessment), type=Assessment) == assessment


def test_each_action_is_held_against_the_scope_as_it_stood_before(lab):
    lab.earn(4)
    wider = lab.approved(to="production")
    assessment = lab.assess()
    assert (assessment.level, assessment.agreed) == ("partial", 0)
    assert f"{wider[:12]} did not" in assessment.missing[0]
    lab.approved(to="production")
    assert lab.assess().level == "partial"
    lab.approved()
    assert lab.assess().authorizing


def test_another_agent_or_rule_has_earned_nothing(earned):
    for assessment in (earned.assess(agent="other"), earned.assess("tee")):
        assert (assessment.level, assessment.evidence) == ("blocked", ())
        assert "never asked" in assessment.missing[0]
    assert "Did you mean deploy?" in earned.assess("Deplyo").missing[0]


def test_only_a_rejection_in_scope_starts_the_count_again(earned):
    earned.rejected(to="production")
    earned.rejected("other")
    assert earned.assess().authorizing
    id = earned.rejected()
    assessment = earned.assess()
    assert (assessment.level, assessment.approvals, assessment.scope.forms) == ("provisional", 0, ())
    assert f"the rejection of {id[:12]}" in assessment.missing[0]


def test_a_scope_that_widens_over_an_earlier_rejection_starts_after_it(lab):
    for number in (1, 2, 3):
        lab.approved(build=f"build-{number}00")
    lab.rejected(other="thing")
    lab.approved(other="thing")
    assert lab.assess().approvals == 1


def test_a_failure_is_no_evidence_and_a_failed_check_is_a_setback(earned):
    earned.approved(ok=False)
    earned.approve(earned.propose().id)
    assert earned.assess().approvals == 5
    earned.propose()  # used, and never reported
    assert earned.assess().approvals == 5
    earned.approved(check=False)
    assert earned.assess().level == "provisional"


@pytest.mark.parametrize("by", ["the gateway", "panel:review:safety"])
def test_only_a_persons_yes_is_indexed(lab, by):
    asked = lab.propose()
    seen = record.verified(lab.home)
    yes = msgspec.structs.replace(seen.record(0), index=1, kind="approval", action=asked.id)
    terms = {
        name: list(record.TERMS.of(seen, msgspec.structs.replace(yes, fields={"by": name})))
        for name in (by, "alice", "operator:alice")
    }
    assert [len(each) for each in terms.values()] == [0, 1, 1]


def test_a_changed_rule_loses_its_evidence_and_a_changed_policy_does_not(earned):
    earned.project.policy(POLICY.replace('command = "tee"', 'command = "cat"'))
    assert earned.assess().authorizing
    earned.project.policy(POLICY.replace('tool = "deploy"', 'tool = "deploy*"'))
    assessment = earned.assess()
    assert assessment.level == "blocked"
    assert "has changed" in assessment.missing[0]


@pytest.mark.parametrize(
    ("key", "why"),
    [("", "promotable = true"), ("promotable = false", "promotable = false"), ("locked = true", "is locked")],
)
def test_what_a_rule_does_not_allow_stays_partial(folder, key, why):
    lab = Lab(folder, POLICY.replace("promotable = true", key))
    lab.earn()
    assessment = lab.assess()
    assert (assessment.level, assessment.agreed) == ("partial", 2)
    assert why in assessment.missing[0]


def test_making_a_rule_promotable_keeps_its_evidence(folder):
    lab = Lab(folder, POLICY.replace("promotable = true", ""))
    lab.earn()
    folder.policy(POLICY)
    assert lab.assess().authorizing


@pytest.mark.parametrize("which", ["call", "question", "rejection"])
def test_what_is_erased_is_unknown(earned, which):
    asked = earned.home.ledger.of_action(earned.ids[2])[0].fields["approval"]
    id = earned.rejected(to="qa") if which == "rejection" else earned.ids[2] if which == "call" else asked
    earned.project.interlock("ledger", "erase", id)
    assessment = earned.assess()
    assert assessment.level == "provisional"
    assert assessment.approvals == (0 if which == "rejection" else 2)


def test_an_action_with_a_secret_in_it_is_no_evidence(lab):
    lab.earn(password="correct-horse-battery")
    assert lab.assess().level == "blocked"


def test_a_quarantine_blocks_by_the_ledger_and_a_revocation_ends_the_record(folder):
    deny = '[agents]\nquarantine_after = 1\n[[rule]]\nid = "no"\nverdict = "deny"\ntool = "wipe"\n'
    lab = Lab(folder, POLICY + deny)
    agents.add(lab.home, lab.place, "bot")
    lab.earn()
    lab.propose(tool="wipe")
    assert (lab.assess().level, "quarantined" in lab.assess().missing[0]) == ("blocked", True)
    edit(lab, "UPDATE agents SET state = 'active'")
    assert lab.assess().level == "blocked"
    edit(lab, "UPDATE agents SET state = 'quarantined'")
    agents.release(lab.home, lab.place, "bot")
    assert lab.assess().authorizing
    agents.revoke(lab.home, lab.place, "bot")
    assert lab.assess().level == "blocked"
    agents.add(lab.home, lab.place, "bot")
    assert (lab.assess().level, lab.assess().approvals) == ("provisional", 0)


LAST = "(SELECT MAX(idx) FROM ledger_records)"
TAMPERING = [
    "UPDATE ledger_records SET record = ? WHERE idx = 0",
    f"DELETE FROM ledger_records WHERE idx = {LAST}",
    f"DELETE FROM ledger_records WHERE idx > {LAST} - 3",
    "DELETE FROM ledger_records WHERE kind = 'rejection'",
    "UPDATE ledger_records SET kind = 'note', action = 'x' WHERE kind = 'rejection'",
    "UPDATE ledger_records SET details = ? WHERE idx = 2",
    "DELETE FROM ledger_head",
]


@pytest.mark.parametrize("statement", TAMPERING)
def test_a_ledger_that_was_tampered_with_gives_one_blocked_object(earned, statement):
    earned.rejected()
    edit(earned, statement)
    assessment = earned.project.json("autonomy", "assess", "--agent", "bot", "--rule", "deploy")
    assert (assessment["level"], assessment["authorizing"]) == ("blocked", False)
    assert "does not verify" in assessment["missing"][0]


def test_no_table_can_hide_a_rejection(earned):
    earned.rejected()
    edit(earned, "DELETE FROM actions WHERE state = 'rejected'")
    assert earned.assess().level == "provisional"


def test_a_person_reads_what_is_missing_and_an_agents_text_stays_text(lab):
    lab.earn(4, to="\x1b[2Jqa")
    words = "autonomy", "assess", "--agent", "bot", "--rule", "deploy"
    shown = lab.project.interlock(*words).out
    assert shown.startswith("bot on deploy: partial (not authorizing)\n")
    assert "In the way of known-interface:\n  1 more approved action in a row" in shown
    assert "\x1b" not in shown
    lab.approved(to="\x1b[2Jqa")
    assert "interlock autonomy promote --agent bot --rule deploy" in lab.project.interlock(*words).out
    odd = lab.project.interlock("autonomy", "assess", "--agent", "\udce9\n", "--rule", "deploy", "--json")
    assert json.loads(odd.out)["level"] == "blocked"


class TestALargeLedger:
    @pytest.fixture(autouse=True)
    def _every_ledger_is_large(self, monkeypatch):
        monkeypatch.setattr(view, "LARGE", 1)

    def test_it_goes_on_from_the_last_verification(self, earned):
        kept = earned.project.state / view.FILE
        kept.unlink()
        earned.assess()
        assert kept.exists()
        earned.earn(8, "other")
        assert earned.assess() == earned.assess(whole=True)
        # Neither the assessment nor its proofs rest on this record, so only a whole verification reads it.
        edit(earned, "UPDATE ledger_records SET record = ? WHERE idx = 40")
        assert earned.assess().authorizing
        assert earned.assess(whole=True).level == "blocked"
        assert earned.assess().level == "blocked"

    @pytest.mark.parametrize("is_kept", [False, True])
    @pytest.mark.parametrize("statement", TAMPERING)
    def test_tampering_does_not_hide_a_rejection(self, earned, statement, is_kept):
        earned.rejected()
        earned.assess(whole=is_kept)
        edit(earned, statement)
        assert not earned.assess().authorizing

    def test_a_kept_index_counts_only_as_it_was_signed(self, earned):
        earned.rejected()
        earned.assess(whole=True)
        kept = earned.project.state / view.FILE
        note, index = msgspec.msgpack.decode(kept.read_bytes())
        rejection = next(earned.home.ledger.newest("rejection")).index.to_bytes(5)
        index["buckets"] = [b"" if each.endswith(rejection) else each for each in index["buckets"]]
        for content in (msgspec.msgpack.encode([note, index]), b"", kept.read_bytes()[:999]):
            kept.write_bytes(content)
            assert earned.assess().level == "provisional"

    def test_an_index_of_records_that_a_restore_has_dropped_is_not_used(self, lab, tmp_path, monkeypatch):
        monkeypatch.setattr(view, "_STALE", 1)
        lab.earn(3)
        if lab.home.store.is_shared:
            pytest.skip("copies a database file")
        close_all()
        older = shutil.copytree(lab.project.state, tmp_path / "older")
        lab.earn(2)
        assert lab.assess(whole=True).authorizing
        shutil.copy(lab.project.state / view.FILE, older)
        lab.place = msgspec.structs.replace(lab.place, state=str(older))
        lab.rejected()
        lab.earn(2)  # which takes it past the size of the index, with other records
        assert lab.assess().approvals == 2

    def test_it_follows_a_rotation(self, earned):
        earned.home.ledger.rotate("operator:a")
        assert earned.assess().authorizing
        earned.approved()
        assert earned.assess().approvals == 6

    def test_a_view_notices_a_later_edit(self, earned):
        seen = record.verified(earned.home)
        edit(earned, TAMPERING[0])
        with pytest.raises(VerificationError, match="record 0 was changed or removed after"):
            seen.record(0)

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=8,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.sampled_from("yyyyyyfcro"), max_size=9))
    def test_the_count_is_of_successes_since_the_last_setback(self, lab, steps):
        lab.agent += "x"
        steps_by_letter = {
            "y": lab.approved,
            "f": lambda: lab.approved(ok=False),
            "c": lambda: lab.approved(check=False),
            "r": lab.rejected,
            "o": lambda: lab.rejected(to="production"),
        }
        for step in steps:
            steps_by_letter[step]()
        expected = "".join(steps).replace("c", "r").rpartition("r")[2].count("y")
        assessment = lab.assess()
        assert (assessment.approvals, assessment.authorizing) == (expected, expected >= 5)
        assert assessment == lab.assess(whole=True)
