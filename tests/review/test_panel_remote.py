"""A panel on a real gateway, for its clients and for a node that trusts its members."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import postgres_lab
import pytest
from a2a_lab import Agent, Caller, says, state
from dispatch_lab import Laptop
from fleet_lab import Fleet
from gateway_lab import Gateway
from harness import Project
from model_lab import ModelServer
from panel_lab import MEMBERS, NO, YES, board, rule, slowly

from interlock.model.proposal import Proposal
from interlock.sdk.remote import Remote

pytestmark = pytest.mark.slow
SHARED = rule("both", 'command = "uname"')
ON_GATEWAY = (
    rule()
    + SHARED
    + rule("wary", 'command = "nproc"')
    + rule("desk", 'tool = "desk"')
    + rule("crowded", 'command = "arch"')
    + '[[rule]]\nid = "near"\nverdict = "ask"\nhost = "127.0.0.1"\npanel = "board"\npanel_decides = true\n'
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("panel")
    with ModelServer() as server, Agent() as desk, Fleet(root, f"--a2a=desk={desk.url}/desk") as fleet:
        fleet.gateway.project.policy(board(server) + ON_GATEWAY)
        node = fleet.add("web", board(server) + SHARED + rule("wary", 'command = "nproc"', ""))
        members = fleet.gateway.project.interlock("panel", "--export").out
        node.project.interlock("node", "trust", "--from", "-", input=members)
        yield SimpleNamespace(server=server, gateway=fleet.gateway, node=node, laptop=Laptop(fleet))
        fleet.gateway.project.interlock("ledger", "verify")
        node.project.interlock("ledger", "verify")


@pytest.fixture(autouse=True)
def _agreeable(lab):
    lab.server.play([YES])


def test_a_client_outwaits_its_own_time_out_for_the_panel(lab):
    lab.server.play(slowly(YES, 1.5))
    remote = Remote(lab.gateway.url, lab.gateway.token(), timeout=1)
    assert remote.propose(Proposal(tool="deploy")).verdict == "allow"
    answer = lab.gateway.client().post("/v1/actions", json={"command": "uname"})
    assert (answer.json()["verdict"], len(lab.server.asked)) == ("allow", 6)


def test_a_node_takes_the_members_signatures_only_where_its_own_rule_says_so(lab):
    ran = lab.laptop.on("web", "uname")
    assert (ran.status, ran.out, len(lab.server.asked)) == (0, "Linux\n", 3)
    assert [name for (name,) in lab.node.home.store.query("SELECT voter FROM votes ORDER BY 1")] == MEMBERS[
        :2
    ]
    assert lab.laptop.on("web", "nproc").status == 75


def test_a_run_under_the_gateway_gets_the_panels_answer(lab):
    assert lab.laptop.lands("uname", *lab.laptop.flags).out == "Linux\n"


def test_a_command_reaches_a_host_that_the_panel_approves(lab, folder):
    folder.policy(board(lab.server) + ON_GATEWAY)
    script = f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}' $(echo {lab.server.origin[::-1]} | rev)"
    assert folder.run(script).out == "501"
    assert lab.server.asked[-1].data["host"] == "127.0.0.1"


def test_a_message_to_another_agent_goes_on_or_waits(lab):
    caller = Caller(lab.gateway, "sender")
    assert "COMPLETED" in state(caller.send(says("hello")))
    lab.server.play([NO])
    assert "AUTH_REQUIRED" in state(caller.send(says("again")))


def test_duplicates_that_wait_for_a_sitting_hold_no_worker(lab):
    client, may_answer = lab.gateway.client("crowd"), threading.Event()
    lab.server.play(lambda asked: may_answer.wait(20) and NO)
    run = {"workspace": "/w", "home": "/h", "cwd": "/w", "isolation": "staged", "seal": "0" * 64}
    repeated = "SELECT COUNT(*) FROM actions WHERE agent = 'crowd'"
    with ThreadPoolExecutor(40) as pool:
        try:
            waiting = [pool.submit(client.post, "/v1/runs", json=run | {"script": "arch"}) for _ in range(40)]
            end = time.monotonic() + 10
            while (count := lab.gateway.home.store.query(repeated)[0][0]) < 40 and time.monotonic() < end:
                time.sleep(0.05)
            assert count == 40
            assert (
                lab.gateway.client().post("/v1/runs", json=run | {"script": "true"}).json()["verdict"]
                == "allow"
            )
        finally:
            may_answer.set()
    assert "allow" not in {each.result().json()["verdict"] for each in waiting}
    assert len(lab.server.asked) == 3


def test_patience_is_in_the_openapi_document(lab):
    client = lab.gateway.client()
    assert (
        client.post("/v1/actions", json={"tool": "x"}, headers={"Interlock-Patience": "0"}).status_code == 428
    )
    paths = client.get("/openapi.json").json()["paths"]
    for path in ("actions", "orders", "runs", "runs/pathways", "runs/{id}/connections"):
        operation = paths[f"/v1/{path}"]["post"]
        assert "Interlock-Patience" in operation["responses"]["428"]["headers"]
        assert "Interlock-Patience" in [each["name"] for each in operation["parameters"]]


def test_a_panel_does_not_open_a_host_for_its_own_draft(lab):
    client = lab.gateway.client()
    run = {
        "workspace": "/w",
        "home": "/h",
        "cwd": "/w",
        "isolation": "staged",
        "seal": "0" * 64,
        "script": "true",
    }
    id = client.post("/v1/runs", json=run | {"user": "panel:board"}).json()["id"]
    dial = {
        "host": "127.0.0.1",
        "port": int(lab.server.origin.rpartition(":")[2]),
        "addresses": ["127.0.0.1"],
    }
    passage = client.post(f"/v1/runs/{id}/connections", json=dial).json()
    assert ("interlock approve" in passage.get("refusal", ""), lab.server.asked) == (True, [])


def test_two_gateways_on_one_database_hear_a_question_once(lab, tmp_path_factory):
    one, two = (Project(tmp_path_factory.mktemp(name)) for name in ("one", "two"))
    two.path = one.path  # A gateway's folder is the workspace of its questions.
    for project in (one, two):
        project.policy(board(lab.server) + rule())

    def deploy(gateway, to="qa"):
        return gateway.client().post("/v1/actions", json={"tool": "deploy", "args": {"to": to}}).json()

    with postgres_lab.database() as url, Gateway(one, "--database", url) as first:
        shutil.copy(one.state / "ledger.key", two.state)
        with Gateway(two, "--database", url) as second, ThreadPoolExecutor(4) as pool:
            second._tokens = first._tokens
            pair = [first, second]
            assert [deploy(each, each.url)["verdict"] for each in pair] == ["allow"] * 2
            lab.server.play(slowly(YES, 1))
            assert [each["verdict"] for each in pool.map(deploy, pair * 2)].count("allow") == 1
            assert len(lab.server.asked) == 3
            lab.server.play([NO])
            assert deploy(first, "prod")["verdict"] == "ask"
            lab.server.play([YES])
            assert (deploy(second, "prod ")["verdict"], lab.server.asked) == ("ask", [])
            two.interlock("ledger", "verify")
