"""What the gate tells the proxy. Nothing here resolves a name or makes a connection."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from network_lab import rule
from tasks.desk import POLICY, READ, SEND

from interlock.gate import tasks
from interlock.gate.access.connect import Connections
from interlock.gate.admit import Admission
from interlock.gate.records import digest, new_action
from interlock.gate.rules.policies import policy_for, predict_at
from interlock.gate.running.request import Request
from interlock.sandbox.proxy.destination import Destination, ProxyError

PUBLIC = "93.184.216.34"


def command(desk, task=None, only=None):
    """Admits one, and returns what says `allow` or the refusal for a host."""
    home, place = desk.home, desk.place
    action = new_action(place, "bot", script="true", task=task)
    policy, id = policy_for(home, place), digest(action)
    assert Admission(home, policy, id, action, (), files=(), state="allowed").admit().verdict == "allow"
    connections = Connections(
        Request(home, place, policy, id, action, predict_at(place, action), (), None), only
    )

    def says(host):
        try:
            connections.permit(
                Destination.of(host, 443), lambda: [PUBLIC if host.endswith(".test") else host]
            )
        except ProxyError as error:
            return str(error)
        return "allow"

    return says


def test_a_task_opens_its_hosts_until_it_is_closed(desk):
    says = command(desk, task := desk.task(hosts=["a.test"]))
    assert says("a.test") == "allow"
    assert "interlock approve" in says("b.test")
    tasks.close(desk.home, task)
    assert "task-closed" in says("a.test")


def test_only_a_whole_chain_that_spells_it_out_opens_a_local_address(desk):
    wide = desk.task(hosts=["*"])
    for task in (wide, desk.task(parent=wide, hosts=["127.0.0.1"])):
        assert "private-address" in command(desk, task)("127.0.0.1")
    assert command(desk, desk.task(hosts=["127.0.0.1"]))("127.0.0.1") == "allow"


def test_fifty_connections_cannot_overspend(desk):
    task = desk.task(hosts=["a.test"], requests=7)
    commands = [command(desk, task) for _ in range(10)]
    with ThreadPoolExecutor(50) as pool:
        told = list(pool.map(lambda says: says("a.test"), commands * 5))
    assert (told.count("allow"), sum("7 of its 7 outside requests" in each for each in told)) == (7, 43)
    assert desk.spent(task)["requests"] == 7


@pytest.mark.parametrize(
    "policy, only",
    [
        (POLICY + rule("allow", "a.test"), None),
        (POLICY, ("a.test",)),
        ('extends = "strict"' + POLICY, ("a.test",)),
    ],
)
def test_a_connection_looks_back_whatever_has_opened_its_host(desk, policy, only):
    desk.project.policy(policy)
    says = command(desk, only=only)
    assert says("a.test") == "allow"
    assert desk.says(None, **READ) == "allow"
    assert "private-data-online" in says("a.test")


def test_a_connection_leaves_marks(desk):
    pair = '[[rule]]\nid = "pair"\nverdict = "ask"\ntool = "send"\nafter = { host = "a.test" }\n'
    desk.project.policy(POLICY + rule("allow", "*.test") + pair)
    says = command(desk)
    assert says("b.test") == desk.says(None, **SEND) == says("a.test") == "allow"
    assert desk.says(None, **SEND) == "ask pair"


def test_a_connection_records_what_a_shadow_rule_would_have_said(desk):
    desk.project.policy(rule("allow", "a.test") + rule("deny", "a.test") + "shadow = true")
    assert command(desk)("a.test") == "allow"
    assert next(desk.home.ledger.newest("connection")).fields["shadow"] == {"deny-hosts": "deny"}


def test_a_project_cannot_hide_a_rule_on_an_address(desk):
    desk.project.policy(rule("allow", "a.test") + rule("ask", "93.184.*"))
    assert "ask-hosts" in command(desk)("a.test")
    (desk.project.path / "interlock.toml").write_text(rule("deny", "!a.test"))
    assert "was refused" in command(desk)("a.test")


def test_a_project_cannot_borrow_another_agents_local_address(desk):
    desk.project.policy(rule("allow", "127.0.0.1") + 'agent = "other"')
    (desk.project.path / "interlock.toml").write_text(rule("ask", "*"))
    assert "private-address" in command(desk)("127.0.0.1")
