"""Signing in to the dashboard, what a session may do, and how it ends."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_lab import Gateway

from interlock.gate.actions import now_ms
from interlock.gate.identity import agents, sessions
from interlock.gate.records import operator


def bearer(secret):
    return {"Authorization": f"Bearer {secret.rpartition('=')[2]}"}


def sign_in(gateway, secret, **headers):
    return gateway.client(None).post("/v1/session", headers=bearer(secret) | headers)


def status_with(gateway, token):
    return gateway.client(None).get("/v1/me", headers=bearer(token)).status_code


def test_a_link_signs_in_once_and_is_no_token_itself(gateway):
    link = gateway.link()
    assert link.startswith(f"http://localhost:{gateway.url.rpartition(':')[2]}/#signin=")
    assert status_with(gateway, link) == 401
    with ThreadPoolExecutor(6) as pool:
        answers = sorted(
            pool.map(lambda _: sign_in(gateway, link), range(6)), key=lambda each: each.status_code
        )
    assert [each.status_code for each in answers] == [200, 401, 401, 401, 401, 401]
    assert "set-cookie" not in answers[0].headers
    begun = answers[0].json()
    assert (begun["name"], begun["role"], begun["operator"], begun["method"]) == (
        operator(),
        "admin",
        True,
        "link",
    )
    assert status_with(gateway, begun["token"]) == 200


def test_what_signs_nobody_in(gateway):
    home, origin = gateway.home, gateway.origin
    for secret in (
        sessions.make_link(home, origin, None, seconds=0),
        sessions.make_link(home, origin, None, "enrol"),
        sessions.make_link(home, "http://localhost:1", None),
        gateway.token("bot"),
        gateway.session().token,
        "ilk_wrong",
    ):
        assert sign_in(gateway, secret).status_code == 401


def test_a_stranger_is_given_a_challenge_that_names_nobody(gateway):
    answer = gateway.client(None).post("/v1/session")
    challenge = answer.json()["challenge"]
    assert (answer.status_code, challenge["options"]["rpId"]) == (401, "localhost")
    assert not challenge["options"].get("allowCredentials")
    response = dict.fromkeys(("authenticatorData", "clientDataJSON", "signature"), "AAAA")
    assertion = {"statement": challenge["statement"], "credential": {"id": "AAAA", "response": response}}
    refused = gateway.client(None).post("/v1/session", json={"assertion": assertion})
    assert (refused.status_code, "not enrolled" in refused.json()["error"]) == (401, True)


def test_no_secret_is_stored_or_logged(gateway):
    link = gateway.link()
    secrets = [each.rpartition("_")[2] for each in (link, sign_in(gateway, link).json()["token"])]
    kept = b"".join(
        file.read_bytes() for file in (*gateway.project.state.glob("interlock.db*"), gateway.log_file)
    )
    assert not any(each.encode() in kept or bytes.fromhex(each) in kept for each in secrets)


def test_the_ledger_says_who_let_whom_in(gateway, auditor):
    start = auditor.get("/v1/events?follow=false").text.split()[1]
    gateway.session("eve", "auditor").delete("/v1/session")
    lines = auditor.get(f"/v1/events?follow=false&after={start}").text.splitlines()
    assert [json.loads(line[5:])["fields"] for line in lines if '"kind":"session"' in line] == [
        {"step": "link", "by": operator(), "of": "eve", "purpose": "signin"},
        {"step": "begin", "by": "eve", "method": "link"},
        {"step": "end", "by": "eve", "of": "eve"},
    ]


def test_a_session_expires(gateway, monkeypatch):
    session = gateway.session()
    assert session.get("/v1/session").json()["expires"] - now_ms() == pytest.approx(12 * 3600_000, abs=60_000)
    assert sessions.find(gateway.home, session.token)
    monkeypatch.setattr(sessions, "now_ms", lambda: now_ms() + 12 * 3600_000)
    assert sessions.find(gateway.home, session.token) is None


def test_signing_out_ends_that_session_and_its_stream(gateway):
    leaving, staying = gateway.session(), gateway.session()
    with leaving.stream("GET", "/v1/events?heartbeat=1", timeout=10) as stream:
        lines = stream.iter_lines()
        assert "event: heartbeat" in lines
        assert json.loads(next(lines)[5:])["time"] == pytest.approx(now_ms(), abs=10_000)
        assert leaving.delete("/v1/session").status_code == 200
        assert len([line for _, line in zip(range(9), lines, strict=False)]) < 9
    assert [each.get("/v1/session").status_code for each in (leaving, staying)] == [401, 200]


def test_a_revoked_persons_sessions_and_links_do_not_return_with_the_name(gateway, new_agent):
    name = new_agent("approver").name
    session, link = gateway.session(name), gateway.link(name)
    assert session.get("/v1/me").json() == {"name": name, "role": "approver"}
    agents.revoke(gateway.home, gateway.place, name)
    assert session.get("/v1/me").status_code == 401
    agents.add(gateway.home, gateway.place, name, "admin")
    assert (session.get("/v1/me").status_code, sign_in(gateway, link).status_code) == (401, 401)


def test_a_session_from_a_token_ends_with_it(gateway, new_agent):
    name = new_agent("approver").name
    begun = sign_in(gateway, gateway.token(name)).json()
    assert (begun["method"], begun["operator"]) == ("token", False)
    second = agents.rotate(gateway.home, gateway.place, name, 60)
    shown = gateway.client(None).get("/v1/session", headers=bearer(begun["token"])).json()
    assert shown["expires"] <= now_ms() + 60_000
    later = sign_in(gateway, second).json()["token"]
    agents.rotate(gateway.home, gateway.place, name)
    assert [status_with(gateway, each) for each in (begun["token"], later)] == [401, 401]


def test_one_person_has_only_so_many_sessions(gateway, new_agent):
    token = gateway.token(new_agent("auditor").name)
    begun = [sessions.sign_in(gateway.home, gateway.origin, token) for _ in range(33)]
    assert sum(sessions.find(gateway.home, each) is not None for each in begun) == 32
    assert status_with(gateway, begun[-1]) == 200


@pytest.mark.parametrize(
    "header", [{"Origin": "http://localhost:3000"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_another_page_can_neither_sign_in_nor_use_a_session(gateway, header):
    link, own = gateway.link(), {"Origin": gateway.origin, "Sec-Fetch-Site": "same-origin"}
    assert sign_in(gateway, link, **header).status_code == 403
    token = sign_in(gateway, link, **own).json()["token"]
    for sent, status in ((header, 403), (own, 404)):
        answer = gateway.client(None).post("/v1/actions/x/reject", headers=bearer(token) | sent)
        assert answer.status_code == status


def test_a_session_counts_only_at_its_origin(gateway, approver):
    elsewhere = sessions.sign_in(gateway.home, "http://localhost:1", gateway.token("ann"))
    assert status_with(gateway, elsewhere) == 401


def test_the_local_user_acts_as_the_operator_but_makes_no_token_and_no_proposal(gateway, bot):
    local = gateway.session()
    try:
        assert local.post("/v1/halt").json() == {"halted": True}
    finally:
        assert local.post("/v1/resume").json() == {"halted": False}
    assert [each["agent"] for each in local.get("/v1/actions?limit=2").json()["actions"]] == [operator()] * 2
    assert local.post("/v1/agents", json={"name": "lasting", "role": "admin"}).status_code == 403
    assert local.post(f"/v1/agents/{bot.name}/rotate").status_code == 403
    assert local.post("/v1/actions", json={"tool": "search"}).status_code == 403
    assert gateway.session("eve", "auditor").post("/v1/halt").status_code == 403


@pytest.mark.parametrize(
    ("given", "origin", "status"),
    [
        ("HTTPS://Gate.example:443/", "https://gate.example", 200),
        ("http://localhost:9000", "http://localhost:9000", 401),
    ],
)
def test_only_a_session_under_tls_outlasts_a_restart(governed, given, origin, status):
    with Gateway(governed, "--public-url", given) as gateway:
        assert gateway.origin == origin
        token = sign_in(gateway, gateway.link(), Origin=origin, Host=origin.partition("//")[2]).json()[
            "token"
        ]
        gateway.stop()
        assert status_with(gateway.start(), token) == status
