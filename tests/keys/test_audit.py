"""An export shows who approved. Each forgery here is written with the ledger's own key."""

import json

import msgspec
import pytest
from keys.devices import PRESENT

from interlock.gate import keys
from interlock.ledger import verify_export
from interlock.model.errors import VerificationError


def audit(desk):
    desk.home.ledger.export(out := desk.project.root / "export")
    return verify_export(out, desk.home.ledger.vkey())


def fields_for(desk, id, device, name="ann", how=None, **changes):
    signed = device.sign(desk.statement(id, name, **changes), **how or {})
    kind = device.enrolled.enrolment.kind
    parts = signed.credential.response.signed() if kind == "passkey" else {"signature": signed.signature}
    evidence = {"kind": kind, "key": device.enrolled.id, "statement": signed.statement, "signed": parts}
    return {"by": name, "subject": desk.ballot(id).subject, "needs": "signature", "evidence": evidence}


def test_verify_says_what_it_checked(desk):
    ann, bob, id = desk.enrol("ann"), desk.enrol("bob", "signature"), desk.ask("pair")
    desk.approve(id, ann.sign(desk.statement(id, "ann")))
    desk.approve(id, bob.sign(desk.statement(id, "bob")))
    desk.spend(desk.ask("plain"), None)
    keys.revoke(desk.home, ann.enrolled.id)
    verified = audit(desk)
    assert [msgspec.structs.astuple(each) for each in verified.signed_approvals] == [
        ("ann", "passkey", ann.enrolled.id, 1),
        ("bob", "signature", bob.enrolled.id, 1),
    ]
    assert desk.home.ledger.verify().signed_approvals == verified.signed_approvals
    out = desk.project.interlock(
        "ledger", "verify", "../export", env={"INTERLOCK_HOME": "/dev/null/none"}
    ).out
    assert "Checked 2 signed approvals, and found 1 with no signature." in out
    assert "forged" not in out


def copied_from_another_action(desk, id, ann):
    return fields_for(desk, desk.ask(), ann)


def rewritten_for_this_action(desk, id, ann):
    fields = fields_for(desk, id, ann)
    fields["evidence"]["signed"] = fields_for(desk, desk.ask(), ann)["evidence"]["signed"]
    return fields


def replayed(desk, id, ann):
    desk.home.ledger.append("vote", id, fields := fields_for(desk, id, ann))
    return fields


def revoked(desk, id, ann):
    keys.revoke(desk.home, ann.enrolled.id)
    return fields_for(desk, id, ann)


FORGERIES = {
    "another action": copied_from_another_action,
    "challenge|does not match": rewritten_for_this_action,
    "used before": replayed,
    "revoked": revoked,
    "not enrolled for its approver": lambda desk, id, ann: fields_for(desk, id, ann, "bob"),
    "other content": lambda desk, id, ann: fields_for(desk, id, ann, subject="0" * 64),
    "another ledger": lambda desk, id, ann: fields_for(desk, id, ann, ledger="elsewhere"),
    "expired": lambda desk, id, ann: fields_for(desk, id, ann, expires=1),
    "lacks the passkey": lambda *_: {"by": "ann", "needs": "passkey"},
    "Expected": lambda *_: {"by": "ann", "evidence": "trust me"},
}


@pytest.mark.parametrize("why", FORGERIES)
def test_a_forged_approval_fails(desk, kind, why):
    ann, id = desk.enrol("ann", kind), desk.ask()
    index = desk.home.ledger.append("approval", id, FORGERIES[why](desk, id, ann))
    for verify in (lambda: audit(desk), desk.home.ledger.verify):
        with pytest.raises(VerificationError, match=f"record {index} is not a valid approval: .*({why})"):
            verify()


@pytest.mark.parametrize(
    ("how", "why"), [({"origin": "http://localhost:1"}, "origin"), ({"flags": PRESENT}, "verified")]
)
def test_a_vote_from_a_wrong_ceremony_fails(desk, how, why):
    ann, id = desk.enrol("ann"), desk.ask()
    desk.home.ledger.append("vote", id, fields_for(desk, id, ann, how=how))
    with pytest.raises(VerificationError, match=f"not a valid vote: .*{why}"):
        audit(desk)


def test_a_key_cannot_be_enrolled_again_for_someone_else(desk, kind):
    key = desk.enrol("ann", kind).enrolled
    desk.home.ledger.append("enrolment", key.id, msgspec.to_builtins(key.enrolment) | {"owner": "bob"})
    with pytest.raises(VerificationError, match="enrolled before"):
        audit(desk)


def test_an_approval_that_hides_its_demand_is_pointed_out(desk):
    index = desk.home.ledger.append("approval", desk.ask("touched"), {"by": "ann"})
    assert f"demanded one: record {index}." in audit(desk).notes[0]


def test_ssh_keygen_checks_an_exported_approval(desk):
    ann, id, project = desk.enrol("ann", "signature"), desk.ask(), desk.project
    desk.approve(id, ann.sign(desk.statement(id, "ann")))
    audit(desk)
    records = map(json.loads, (project.root / "export/records.jsonl").read_text().splitlines())
    fields = {record["kind"]: record["fields"] for record in records}
    key, evidence = fields["enrolment"], fields["approval"]["evidence"]
    (project / "signers").write_text(f"{key['owner']} ssh-ed25519 {key['public_key']}\n")
    (project / "sig").write_text(evidence["signed"]["signature"])
    words = "ssh-keygen -Y verify -f signers -I ann -n interlock-approval -s sig".split()
    assert project.call(*words, input=evidence["statement"]).returncode == 0
    assert project.call(*words, input=evidence["statement"] + " ").returncode != 0
