"""Keys through a real gateway."""

import hashlib

import pytest
from gateway_lab import Gateway
from harness import Project, make_removable
from keys.devices import POLICY, Authenticator, Desk, url64

from interlock.cli.approve_remote import approve_at
from interlock.gate import keys
from interlock.sdk.remote import Remote

HOLD = '[[rule]]\nid = "prices"\nverdict = "ask"\npath = "price*"\neffect = "file.*"\nsignature = true\n'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    root = tmp_path_factory.mktemp("keys")
    desk = Desk(Project(root))
    desk.project.policy(POLICY + HOLD)
    with Gateway(desk.project) as gateway:
        gateway.desk = desk
        yield gateway
    make_removable(root)


def ok(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()


def approve(gateway, client, device, **intent):
    ballot = gateway.desk.ballot(id := gateway.desk.ask("touched"))
    challenge = ok(client.post(f"/v1/actions/{id}/challenge", json={"subject": ballot.subject, **intent}))
    options, statement = challenge["options"], challenge["statement"]
    assert options["challenge"] == url64(hashlib.sha256(statement.encode()).digest())
    assert (options["userVerification"], options["rpId"]) == ("required", "localhost")
    body = {"subject": ballot.subject, "confirm": ballot.confirm, "assertion": device.get(statement)}
    return client.post(f"/v1/actions/{id}/approve", json=body)


def test_from_an_invitation_to_an_approval_and_a_revocation(gateway):
    link = gateway.project.interlock("key", "invite", "ann", "--print").out.strip()
    origin, _, secret = link.partition("/#enrol=")
    stranger, device = gateway.client(None), Authenticator(origin)
    assert stranger.post("/v1/session", headers={"Authorization": f"Bearer {secret}"}).status_code == 401
    invited = ok(stranger.post("/v1/enrolment/options", json={"invitation": secret}))
    body = {"invitation": secret, "credential": device.create(invited["options"]), "label": "Phone"}
    for credential in ({}, body["credential"] | {"response": {"clientDataJSON": 1}}):
        assert stranger.post("/v1/enrolment", json=body | {"credential": credential}).status_code == 403
    key = ok(stranger.post("/v1/enrolment", json=body))
    assert (key["owner"], key["origin"], key["label"]) == ("ann", gateway.origin, "Phone")
    assert stranger.post("/v1/enrolment", json=body).status_code == 401

    challenge = stranger.post("/v1/session").json()["challenge"]
    session = ok(stranger.post("/v1/session", json={"assertion": device.get(challenge["statement"])}))
    ann = gateway._connect(session["token"])
    for client, intent in ((ann, {}), (gateway.session(), {"approver": "ann"})):
        status = ok(approve(gateway, client, device, **intent))
        assert status["state"] == "approved"
        assert gateway.home.ledger.of_action(status["id"])[-1].fields["by"] == "ann"

    assert gateway.client("eve", "approver").post(f"/v1/keys/{key['id']}/revoke").status_code == 403
    assert ok(ann.post(f"/v1/keys/{key['id']}/revoke"))["revoked"]
    assert ann.get("/v1/keys").status_code == 401
    ann.close()


def test_no_token_session_or_sign_in_link_enrols_a_key(gateway):
    before, admin, operator = keys.listed(gateway.home), gateway.client("root", "admin"), gateway.session()
    credential = Authenticator(gateway.origin).create({"challenge": "AA"})
    for secret in (gateway.token("root"), operator.token, gateway.link("root").partition("=")[2]):
        for client in (admin, operator):
            assert client.post("/v1/enrolment/options", json={"invitation": secret}).status_code == 401
            body = {"invitation": secret, "credential": credential}
            assert client.post("/v1/enrolment", json=body).status_code == 401
    assert keys.listed(gateway.home) == before


def test_a_token_cannot_use_another_persons_passkey(gateway):
    cat, dan = (gateway.desk.enrol(name, origin=gateway.origin) for name in ("cat", "dan"))
    client = gateway.session("dan")
    assert approve(gateway, client, cat).status_code == 403
    intent = {"subject": "0" * 64, "approver": "cat"}
    assert client.post(f"/v1/actions/{gateway.desk.ask()}/challenge", json=intent).status_code == 403
    assert ok(approve(gateway, client, dan))["state"] == "approved"


def test_an_approver_elsewhere_sees_what_they_sign(gateway):
    project, desk = gateway.project, gateway.desk
    (token := project.root / "token").write_text(gateway.token("fay", "approver"))
    key = desk.enrol("fay", "signature")
    id = project.held(
        "python3 -c \"[open(n, 'w') for n in ('pri' + 'ces', 'other')]\" # \x1b[2J", "prices"
    ).id
    words = "approve", id[:8], "--url", gateway.url, "--token-file", token, "--except", "other"
    elsewhere = {"env": {"INTERLOCK_HOME": str(project.root / "elsewhere")}, "cwd": project.home}
    assert "only with a signature" in project.interlock(*words, status=1, **elsewhere).err
    out = project.interlock(*words, "--key", key.path, **elsewhere).out
    for shown in ("# \\x1b[2J", "+ prices", "left out + other", f"Landed {id[:12]}"):
        assert shown in out
    assert [path.name for path in project.path.iterdir()] == ["prices"]
    assert "fay" in [each.approver for each in desk.home.ledger.verify().signed_approvals]


def test_a_statement_about_something_else_is_not_signed(gateway, monkeypatch):
    desk, request = gateway.desk, Remote.request
    (token := desk.project.root / "gil").write_text(gateway.token("gil", "approver"))
    key, shown, other = desk.enrol("gil", "signature"), desk.ask(), desk.ask()

    def swapping(self, method, path, *rest, **options):
        return request(
            self, method, path.replace(f"{shown}/challenge", f"{other}/challenge"), *rest, **options
        )

    monkeypatch.setattr(Remote, "request", swapping)
    with pytest.raises(keys.EvidenceError, match="not about the item that was shown"):
        approve_at(gateway.url, str(token), None, shown, key.path, (), False, "")
