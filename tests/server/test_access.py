"""Who may do and see what."""

import re

import pytest
from gateway_lab import Gateway

from interlock.server.serving import ROUTES

SEARCH = {"tool": "search"}
ROLES_OF = {
    "POST /v1/actions": "agent admin",
    "POST /v1/checks": "agent admin",
    "POST /v1/actions/0/outcome": "agent admin",
    "POST /v1/actions/0/withdraw": "agent admin",
    "POST /v1/actions/0/approve": "approver admin",
    "POST /v1/actions/0/reject": "approver admin",
    "POST /v1/actions/0/undo": "approver admin",
    "GET /v1/actions/0/diff": "approver auditor admin",
    "POST /v1/tasks/0/close": "agent admin",
    "GET /metrics": "approver auditor admin",
    "POST /v1/halt": "approver admin",
    "POST /v1/resume": "admin",
    "GET /v1/agents": "admin",
    "POST /v1/agents": "admin",
    "POST /v1/agents/nobody/rotate": "admin",
    "POST /v1/agents/nobody/revoke": "admin",
    "POST /v1/agents/nobody/release": "admin",
    "GET /v1/actions": "agent approver auditor admin",
}


@pytest.mark.parametrize("credential", [None, "Bearer", "Bearer ilk_wrong", "Basic {}", "{}", "Bearer {}x"])
def test_only_health_and_the_static_files_need_no_credential(gateway, credential):
    headers = {} if credential is None else {"Authorization": credential.format(gateway.token())}
    stranger = gateway.client(None)
    assert stranger.get("/health", headers=headers).json() == {"status": "ok"}
    others = [
        ("POST", "/"),
        ("GET", "/nothing"),
        ("GET", "/health/"),
        ("POST", "/health"),
        ("OPTIONS", "/v1/me"),
    ]
    for method, path in [*others, *((route.method, re.sub("{.*}", "0", route.path)) for route in ROUTES)]:
        response = stranger.request(method, path, headers=headers)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path


@pytest.mark.parametrize("role", ["agent", "approver", "auditor", "admin"])
def test_roles_decide_access(new_agent, admin, role):
    client = new_agent(role)
    try:
        for route, roles in ROLES_OF.items():
            assert (client.request(*route.split()).status_code != 403) == (role in roles.split()), route
    finally:
        admin.post("/v1/resume")


def test_an_auditor_can_change_nothing():
    changing = {route.name for route in ROUTES if "auditor" in route.roles and route.method != "GET"}
    harmless = {"DELETE /v1/session", "POST /v1/inbox/{id}/subject", "POST /v1/ledger/verification"}
    assert changing == harmless


def test_an_agent_sees_only_its_own_actions(new_agent, auditor):
    owner, other = new_agent(), new_agent()
    id = owner.post("/v1/actions", json=SEARCH).json()["id"]
    index = owner.get(f"/v1/actions/{id}/receipt").json()["index"]
    for path in (f"/v1/actions/{id}", f"/v1/actions/{id[:8]}/receipt", f"/v1/ledger/records/{index}"):
        assert [client.get(path).status_code for client in (owner, auditor, other)] == [200, 200, 404]
    for path in ("/v1/actions", f"/v1/actions?agent={owner.name}", "/v1/events?after=-1&follow=false"):
        assert [id in client.get(path).text for client in (owner, auditor, other)] == [True, True, False]
    assert other.post(f"/v1/actions/{id}/outcome", json={"ok": True}).status_code == 404
    assert other.post(f"/v1/actions/{id}/withdraw").status_code == 404


def test_an_admin_manages_agents_under_their_own_name(gateway, admin):
    def me(token):
        return gateway.client(None).get("/v1/me", headers={"Authorization": f"bearer {token}"})

    first = admin.post("/v1/agents", json={"name": "newcomer", "role": "auditor"}).json()["token"]
    assert me(first).json() == {"name": "newcomer", "role": "auditor"}
    second = admin.post("/v1/agents/newcomer/rotate").json()["token"]
    assert (me(first).status_code, me(second).status_code) == (401, 200)
    assert admin.post("/v1/agents/newcomer/revoke").json()["state"] == "revoked"
    assert me(second).status_code == 401
    assert "newcomer" in [agent["name"] for agent in admin.get("/v1/agents").json()]
    assert [each["agent"] for each in admin.get("/v1/actions?limit=3").json()["actions"]] == ["root"] * 3


def test_a_halt_denies_everything_and_shows_in_the_metrics(bot, approver, admin):
    approver.post("/v1/halt")
    try:
        assert admin.get("/v1/actions?limit=1").json()["actions"][0]["agent"] == "ann"
        assert bot.post("/v1/actions", json=SEARCH).json()["rules"] == ["halted"]
        assert bot.get("/v1/halt").json() == {"halted": True}
        assert "\ninterlock_halted 1.0\n" in admin.get("/metrics").text
    finally:
        admin.post("/v1/resume")
    assert bot.post("/v1/actions", json=SEARCH).json()["verdict"] == "allow"
    assert "\ninterlock_halted 0.0\n" in admin.get("/metrics").text


def test_answers_do_not_show_the_gateways_environment(governed):
    governed.env["PASSPHRASE"] = "correct-horse"
    with Gateway(governed) as gateway:
        answer = gateway.client("root", "admin").post(
            "/v1/checks", json={"command": "git push -f origin x$PASSPHRASE"}
        )
    assert answer.json()["matches"][0]["effects"]
    assert "correct-horse" not in answer.text


def test_a_verdict_does_not_show_what_exists_outside_the_gateways_workspace(gateway):
    gateway.project.sh("git init -q ~/there; echo x > ~/there/file")
    for command in (
        "touch {}/file",
        "echo > {}/file",
        "cd {} && git reset --hard",
        "cd {}; rm -r *",
        "rm {}/*",
    ):
        there, missing = (
            gateway.client().post("/v1/checks", json={"command": command.format(folder)}).json()
            for folder in ("~/there", "~/missing")
        )
        assert there == missing and there["verdict"] == "ask", command


def test_answers_to_an_agent_show_nothing_from_the_gateways_disk(governed):
    governed.policy('[[tool]]\nname = "tidy"\ndeletes = ["path"]\n[agents]\nquarantine_after = 0')
    governed.sh(
        """git init -q; mkdir drafts ~/private; echo x > drafts/swordfish; echo x > ~/private/swordfish
        ln -s ~/private/swordfish ~/link"""
    )
    proposals = [
        {"command": "rm drafts/*"},
        {"command": "rm -r drafts"},
        {"command": "git push -f origin drafts/*"},
        {"tool": "tidy", "args": {"path": "drafts"}},
        {"tool": "other", "effects": [{"kind": "file.delete", "path": "~/link"}]},
    ]
    with Gateway(governed) as gateway:
        bot, approver = gateway.client(), gateway.client("ann", "approver")
        for number, proposal in enumerate(proposals):
            key = {"Idempotency-Key": str(number)}
            first, again = (bot.post("/v1/actions", json=proposal, headers=key) for _ in range(2))
            url = f"/v1/actions/{first.json()['id']}"
            assert first.json()["verdict"] == "ask"
            assert "swordfish" in approver.get(url).text, proposal
            others = (url, f"{url}/receipt", "/v1/actions", "/v1/events?after=-1&follow=false")
            for answer in (first, again, bot.post("/v1/checks", json=proposal), *map(bot.get, others)):
                assert answer.status_code == 200
                assert "swordfish" not in answer.text, (proposal, answer.url)
        denied = bot.post("/v1/checks", json={"command": "rm -rf ~"}).json()
        assert (denied["verdict"], denied["rules"]) == ("deny", ["vital-folders"])
        assert denied["matches"][0]["reason"]


def test_a_quarantined_admin_manages_nothing(governed):
    governed.policy("[agents]\nquarantine_after = 1")
    with Gateway(governed) as gateway:
        admin = gateway.client("root", "admin")
        gateway.token("bot")
        assert "quarantined" in admin.post("/v1/actions", json={"command": "rm -rf ~"}).json()["rules"]
        assert admin.post("/v1/halt").status_code == 200
        for path, body in {
            "/v1/agents/root/release": {},
            "/v1/agents/bot/rotate": {},
            "/v1/agents/bot/revoke": {},
            "/v1/agents": {"name": "twin", "role": "admin"},
            "/v1/resume": {},
            "/v1/tasks": {"agent": "bot"},
        }.items():
            assert admin.post(path, json=body).status_code == 403, path
        governed.interlock("agent", "release", "root")
        assert admin.post("/v1/resume").status_code == 200
