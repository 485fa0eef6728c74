"""Certificates and ledgers that must authorize nothing."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
from autonomy_lab import Lab
from harness import Project
from msgspec.structs import replace

from interlock.autonomy import certificate_store, grants, promotion, revocation
from interlock.autonomy.certificate import CertificateError, Document, id_of, read_document, verify
from interlock.formats.note import Signer
from interlock.gate import actions
from interlock.gate.records import digest
from interlock.model.errors import InterlockError
from interlock.model.proposal import Conclusion, Proposal


def promoted(project):
    lab = Lab(project)
    lab.earn()
    issued = promotion.promote(lab.home, lab.place, "bot", "deploy")
    lab.id, lab.signed, lab.key = issued.id, issued.certificate, lab.home.ledger.vkey()
    lab.document = certificate_store.document(lab.home, certificate_store.find(lab.home, lab.id))
    assert verdict(lab) == "allow"
    return lab


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return promoted(Project(tmp_path_factory.mktemp("refusals")))


@pytest.fixture
def lab(folder):
    return promoted(folder)


def verdict(lab, agent="bot", to="staging"):
    return lab.door(agent).check(Proposal(tool="deploy", args={"to": to})).verdict


def edit(lab, statement, *values):
    """Behind Interlock's back. Afterwards, this process knows no more than a new one."""
    with closing(sqlite3.connect(lab.project.state / "interlock.db")) as database, database:
        assert database.execute(statement, values).rowcount
    lab.home.switches.renew()
    revocation._reached.clear()


def signed_anew(lab, changes, **members):
    """By the real key, so that only the check in question can refuse it."""
    assessment = lab.document.assessment | changes
    signed = replace(lab.signed, assessment=digest(assessment), **members)
    return Document(lab.home.ledger.sign(signed.text()).decode(), assessment)


def refused(lab, document, problem, now=None):
    with pytest.raises(CertificateError, match=problem):
        verify(document, lab.key, now or lab.signed.issued)


def test_it_verifies_only_in_its_time(shared):
    assert verify(shared.document, shared.key, shared.signed.expires - 1) == shared.signed
    refused(shared, shared.document, "has expired", shared.signed.expires)
    refused(shared, shared.document, "not valid yet", shared.signed.issued - 1)


def test_a_forged_or_edited_note(shared):
    forged = Signer.generate(shared.key.partition("+")[0]).sign(shared.signed.text()).decode()
    for note in (forged, shared.document.note.replace('"bot"', '"eve"'), shared.signed.text(), "", "\ud800"):
        refused(shared, replace(shared.document, note=note), "forged or edited")
    refused(shared, replace(shared.document, note=shared.signed.checkpoint), "another kind")
    twice = shared.home.ledger.sign(shared.signed.text().replace("{", '{"agent":"eve",', 1)).decode()
    refused(shared, replace(shared.document, note=twice), "canonical")


def test_an_edited_assessment(shared):
    refused(
        shared,
        replace(shared.document, assessment=shared.document.assessment | {"unknowns": []}),
        "another assessment",
    )


@pytest.mark.parametrize("level", ["blocked", "provisional", "partial", "perfect"])
def test_a_level_that_does_not_authorize(shared, level):
    refused(shared, signed_anew(shared, {"level": level}, level=level), "authorizes nothing")


def test_a_certificate_that_says_more_than_its_assessment(shared):
    refused(shared, signed_anew(shared, {}, level="complete"), "differ in their level")
    refused(shared, signed_anew(shared, {"scope": {"forms": []}}), "differ in their scope")
    refused(shared, signed_anew(shared, {}, rule_hash="0" * 64), "differ in their rule_hash")


def test_evidence_that_is_missing_or_of_something_else(shared):
    refused(shared, signed_anew(shared, {"evidence": []}), "has no evidence")
    refused(shared, signed_anew(shared, {"agent": "eve"}, agent="eve"), "of its agent")
    refused(shared, signed_anew(shared, {"rule": "tee"}, rule="tee"), "not of its rule")
    receipts = shared.document.assessment["evidence"][0]["receipts"]
    for kind, problem in (("approval", "without a person's approval"), ("outcome", "no successful action")):
        rest = [each for each in receipts if json.loads(each["record"])["kind"] != kind]
        refused(shared, signed_anew(shared, {"evidence": [{"receipts": rest}]}), problem)
    edited = [each | {"record": each["record"].replace("allow", "deny")} for each in receipts]
    refused(shared, signed_anew(shared, {"evidence": [{"receipts": edited}]}), "does not verify")


def test_a_yes_to_another_action_is_no_evidence(shared):
    first, second = (each["receipts"] for each in shared.document.assessment["evidence"][:2])

    def is_yes(receipt):
        return json.loads(receipt["record"])["kind"] == "approval"

    mixed = [*filter(is_yes, first), *(each for each in second if not is_yes(each))]
    refused(shared, signed_anew(shared, {"evidence": [{"receipts": mixed}]}), "without a person's approval")


def test_a_file_as_people_save_it(shared):
    text = json.dumps(msgspec.to_builtins(shared.document), indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert read_document(text.encode(encoding)) == shared.document
    for data in (b"", b"[]", b"\xff", b"[" * 100_000, text.replace("{", '{"note": "",', 1).encode()):
        with pytest.raises(CertificateError, match="malformed"):
            read_document(data)


def test_an_action_that_was_not_allowed_has_no_outcome(shared):
    with pytest.raises(InterlockError, match="no action has an id"):
        shared.door().conclude("f" * 64, Conclusion(ok=True))
    with pytest.raises(InterlockError, match="is no longer allowed"):
        shared.door().conclude(shared.propose(to="production").id, Conclusion(ok=True))


def test_the_gate_refuses_an_expired_certificate(lab, monkeypatch):
    monkeypatch.setattr(actions, "now_ms", lambda: lab.signed.expires)
    assert verdict(lab) == "ask"


def test_the_gate_refuses_an_edited_row(lab):
    edit(lab, "UPDATE certificates SET agent = 'eve'")
    assert verdict(lab, "eve") == "ask"
    wider = json.dumps(lab.document.assessment["scope"]).replace("staging", "production").encode()
    edit(lab, "UPDATE certificates SET agent = 'bot', scope = ?", wider)
    assert verdict(lab, to="production") == "ask"


def test_the_gate_refuses_a_certificate_that_the_ledger_does_not_have(lab):
    note = signed_anew(lab, {}, nonce="another").note.encode()
    edit(lab, "UPDATE certificates SET id = ?, note = ?", id_of(note), note)
    assert verdict(lab) == "ask"
    assert "not in the ledger" in grants.listing(lab.home)[0].ended


def test_no_edit_to_a_row_revives_it(lab):
    promotion.revoke(lab.home, lab.id)
    latest = lab.home.ledger.latest().signed
    text = f"interlock-certificate-mark/v1\n{lab.id}\n{latest.size}\n{latest.root.hex()}\n"
    edit(lab, "UPDATE certificates SET ended = NULL, mark = ?", Signer.generate(latest.origin).sign(text))
    assert verdict(lab) == "ask"


LAST = "idx = (SELECT MAX(idx) FROM ledger_records)"


@pytest.mark.parametrize(
    "statement",
    [
        f"DELETE FROM ledger_records WHERE {LAST}",
        f"UPDATE ledger_records SET kind = 'session' WHERE {LAST}",
        f"UPDATE ledger_records SET record = CAST(REPLACE(record, 'false', 'true') AS BLOB) WHERE {LAST}",
    ],
)
def test_no_edit_to_the_ledger_hides_a_setback(lab, statement):
    lab.door().conclude(lab.propose().id, Conclusion(ok=True, check=False))
    edit(lab, statement)
    assert verdict(lab) == "ask"


def test_a_truncated_ledger_authorizes_nothing_in_a_warm_process(lab):
    known = dict(revocation._reached)
    edit(lab, f"DELETE FROM ledger_records WHERE {LAST}")
    revocation._reached.update(known)
    assert verdict(lab) == "ask"
    with pytest.raises(InterlockError, match="does not verify"):
        promotion.promote(lab.home, lab.place, "bot", "deploy")


@pytest.mark.slow
def test_the_commands_verify_offline_and_online(lab):
    project = lab.project
    (file := project.root / "bot.json").write_text(
        project.interlock("autonomy", "show", lab.id[:8], "--json").out
    )
    nowhere = {"INTERLOCK_HOME": str(project.root / "nowhere")}
    assert project.json("autonomy", "verify", file)["authorizing"]
    project.interlock("autonomy", "revoke", lab.id[:8])
    assert "has revoked it" in project.interlock("autonomy", "verify", file, status=None).err
    assert (
        "Only its ledger" in project.interlock("autonomy", "verify", file, "--key", lab.key, env=nowhere).out
    )
    assert not (project.root / "nowhere").exists()
    file.write_text(file.read_text().replace("staging", "production"))
    result = project.interlock("autonomy", "verify", file, "--key", lab.key, "--json", status=None)
    assert result.status
    assert json.loads(result.out)["authorizing"] is False
