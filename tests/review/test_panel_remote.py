"""A panel on a real gateway, for its clients and for a node that trusts its members."""

from types import SimpleNamespace

import pytest
from a2a_lab import Agent, Caller, says, state
from dispatch_lab import Laptop
from fleet_lab import Fleet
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
