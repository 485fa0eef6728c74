"""Two gateways, each with a home folder of its own, on one database."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import postgres_lab
import pytest
from gateway_lab import Gateway
from harness import Project, make_removable

from interlock.gate.identity import agents, gateways
from interlock.notify.receivers import Receivers

POLICY = '[[rule]]\nid = "searches"\nverdict = "allow"\ntool = "search"\n'


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    one, two = (Project(tmp_path_factory.mktemp(name)) for name in ("one", "two"))
    for project in (one, two):
        project.policy(POLICY)
    with postgres_lab.database() as url, Gateway(one, "--database", url) as first:
        shutil.copy(one.state / "ledger.key", two.state)
        with Gateway(two, "--database", url) as second:
            second._tokens = first._tokens
            yield first, second
    make_removable(one.root)


def propose(gateway, agent="bot", tool="search", **options):
    return gateway.client(agent).post("/v1/actions", json={"tool": tool}, **options)


def test_both_write_one_ledger(pair):
    assert [propose(each).status_code for each in pair] == [200, 200]
    before = pair[0].home.ledger.verify().size
    with ThreadPoolExecutor(8) as pool:
        ids = {answer.json()["id"] for answer in pool.map(propose, pair * 20)}
    assert (len(ids), pair[1].home.ledger.verify().size) == (40, before + 40)


def test_an_approval_is_used_once_whichever_gateway_is_asked(pair):
    asked = propose(pair[0], tool="refund").json()
    approved = pair[1].client("ann", "approver").post(f"/v1/actions/{asked['id']}/approve", json={})
    assert (asked["verdict"], approved.status_code) == ("ask", 200), approved.text
    with ThreadPoolExecutor(6) as pool:
        verdicts = list(pool.map(lambda each: propose(each, tool="refund").json()["verdict"], pair * 3))
    assert sorted(verdicts) == ["allow"] + ["ask"] * 5


def test_an_idempotency_key_holds_on_both(pair):
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda each: propose(each, headers={"Idempotency-Key": "k"}), pair * 2)
    assert len({answer.json()["id"] for answer in answers}) == 1


def test_a_new_token_and_a_revocation_hold_on_the_other_at_once(pair):
    first, second = pair
    for name in ("x", "y", "z"):
        first.token(name)
        assert second.client(name).get("/v1/actions").status_code == 200
        agents.revoke(first.home, first.place, name)
        assert second.client(name).get("/v1/actions").status_code == 401


def test_a_halt_holds_on_the_other_at_once(pair):
    admin = pair[0].client("root", "admin")
    for step, verdict in ("halt", "deny"), ("resume", "allow"):
        assert admin.post(f"/v1/{step}").is_success
        assert pair[1].client().post("/v1/checks", json={"tool": "search"}).json()["verdict"] == verdict
        assert propose(pair[1]).json()["verdict"] == verdict


def test_a_gateway_on_the_same_port_of_another_machine_stays_listed(pair, monkeypatch):
    home = pair[0].home
    before = gateways.listed(home)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another")
        gateways.add(
            home, theirs := gateways.Listing(before[0].host, before[0].port, False, "", False, False, b"s")
        )
        assert gateways.listed(home) == [theirs]
    assert gateways.listed(home) == before


def test_a_stage_is_left_to_the_home_that_has_it(pair):
    one, two = (each.project for each in pair)
    with one.during("echo 1 > a") as landed:
        two.interlock("gc")
    assert landed.outcome == "committed"
    assert "another gateway's home" in two.interlock("undo", landed.id, status=1).err
    one.interlock("undo")
    assert not (one / "a").exists()


def test_a_home_forgets_only_its_own_receivers(pair):
    mine, theirs = (Receivers(each.home) for each in pair)
    mine.home.store.write(lambda tx: tx.insert("receivers", [("desk", 0, None)]))
    mine.forget_all_but([SimpleNamespace(id="desk")])
    theirs.forget_all_but([])
    assert mine.home.store.query("SELECT id FROM receivers") == [("desk",)]
    mine.forget_all_but([])
    assert mine.home.store.query("SELECT id FROM receivers") == []


@pytest.mark.slow
def test_what_was_answered_outlasts_a_crash_of_the_server_under_load(pair):
    lab, is_done = postgres_lab.shared(), threading.Event()
    pair[0].token()

    def press(gateway):
        answers = []
        while not is_done.is_set():
            answers.append(propose(gateway))
        return answers

    with ThreadPoolExecutor(8) as pool:
        pressing = [pool.submit(press, each) for each in pair * 4]
        try:
            time.sleep(1)
            lab.stop()
            lab.start()
            time.sleep(1)
        finally:
            is_done.set()
    answers = [answer for each in pressing for answer in each.result()]
    assert {answer.status_code for answer in answers} <= {200, 503}
    assert all(pair[0].home.ledger.of_action(each.json()["id"]) for each in answers if each.is_success)
    assert [propose(each).json()["verdict"] for each in pair] == ["allow", "allow"]
    pair[1].home.ledger.verify()


def test_a_gateway_that_has_missed_an_edit_of_the_policy_decides_nothing(pair):
    first, second = pair
    assert [propose(each).json()["verdict"] for each in pair] == ["allow", "allow"]
    first.project.policy(strict := POLICY.replace("allow", "deny"))
    assert propose(first).json()["verdict"] == "deny"
    assert "differs from the one in force" in propose(second).json().get("error", "")
    (second.project.state / "policy.toml").write_bytes(strict.replace("\n", "\r\n").encode())
    assert propose(second).json()["verdict"] == "deny"
    second.project.policy(POLICY + "# edited here\n")
    assert propose(second).json()["verdict"] == "allow"
    first.project.policy(POLICY)
    assert not propose(first).is_success
    first.project.interlock("database", "share-policy")
    assert [propose(each).is_success for each in pair] == [True, False]
    second.project.policy(POLICY)
    assert propose(second).json()["verdict"] == "allow"


def test_an_edit_stops_the_laxer_gateway_though_nobody_calls_the_stricter(pair):
    pair[0].project.policy(POLICY.replace("allow", "deny"))
    deadline = time.monotonic() + 10
    while (answer := propose(pair[1])).is_success and time.monotonic() < deadline:
        time.sleep(0.1)
    pair[0].project.policy(POLICY)
    assert [propose(each).json()["verdict"] for each in pair] == ["allow", "allow"]
    assert not answer.is_success
