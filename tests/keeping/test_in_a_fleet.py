import signal

import pytest
from fleet_lab import Fleet, until
from keeping_lab import back_up, holding, restore, run_on

from interlock.fleet import roster, watch
from interlock.fleet.dispatch import queue

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        fleet.add("web-1")
        yield fleet


def test_an_order_is_erased_on_both_sides(fleet):
    assert run_on(fleet, "echo zebrafish ann@example.com | tee zebrafish.txt").status == 0
    for side in (fleet.gateway.project, fleet["web-1"].project):
        assert holding(side.state, "zebrafish")
        (id,) = (each["id"] for each in side.json("log") if "zebrafish" in str(each))
        side.interlock("ledger", "erase", id)
        assert holding(side.state, "zebrafish") == []
        side.interlock("ledger", "verify")
    assert list((fleet["web-1"].project.state / "vault").iterdir()) == []
    assert run_on(fleet, "echo again").out == "again\n"


def test_a_restore_revives_no_node_or_invitation(fleet):
    gateway = fleet.gateway
    fleet.enrol("gone")
    fleet.invite("new")
    back_up(gateway.project)
    gateway.project.interlock("node", "revoke", "gone")
    restore(gateway.project, "--replace")
    states = {node.name: node.state for node in roster.listing(gateway.home)}
    assert (states["gone"], states["new"]) == ("revoked", "revoked")
    fleet.stop_gateway()
    fleet.start_gateway()
    until(lambda: fleet["web-1"].listed.state == "online")


def test_a_running_gateway_records_in_the_restored_ledger(fleet):
    gateway = fleet.gateway
    admin = gateway.client("root", "admin")
    back_up(gateway.project)
    for _ in range(5):
        admin.post("/v1/halt", json={}).raise_for_status()
    restore(gateway.project, "--replace")
    admin.post("/v1/resume", json={}).raise_for_status()
    assert "resume" in gateway.project.interlock("log").out


def test_an_order_that_was_queued_in_the_backup_runs_once_and_is_settled(fleet):
    gateway, node = fleet.gateway, fleet["web-1"]

    def orders():
        return queue.select(queue.tables(gateway.home), "1 = 1")

    def put(**columns):
        gateway.home.store.write(lambda tx: queue.swap(tx, queue.select(tx, "1 = 1")[0], **columns))

    (token := fleet.root / "token").write_text(gateway.token())
    words = "--on", "web-1", "--url", gateway.url, "--token-file", token
    client = gateway.project.start("run", *words, "-c", "echo begun; echo once >> ran; sleep 1")
    assert client.stdout.readline()
    fleet.stop_gateway(signal.SIGKILL)
    client.kill()
    client.communicate()
    (sent,) = orders()
    put(state="queued", envelope="", issued=0, ledger_key="")
    back_up(gateway.project)
    put(state="sent", envelope=sent.envelope, issued=sent.issued, ledger_key=sent.ledger_key)
    fleet.start_gateway()
    until(lambda: orders()[0].state == "ended")
    fleet.stop_gateway()
    restore(gateway.project, "--replace")
    gateway.project.interlock("resume")
    fleet.start_gateway()
    until(lambda: orders()[0].state == "ended" or orders()[0].problem)
    assert (orders()[0].state, orders()[0].problem) == ("ended", "")
    assert (node.project / "ran").read_text() == "once\n"


def test_a_restored_node_repeats_nothing_and_works_once_accepted(fleet):
    node = fleet["web-1"]
    back_up(node.project)
    assert run_on(fleet, "echo once >> ran").status == 0
    size = node.home.ledger.latest().signed.size
    until(lambda: watch.listing(fleet.gateway.home)[0].seen.size >= size)
    restore(node.project, "--replace")
    node.stop()
    node.start()
    until(lambda: "ledger accept" in node.log(), explain=node.log)
    assert run_on(fleet, "echo stopped >> ran").status != 0
    fleet.gateway.project.interlock("ledger", "accept", "web-1")
    node.project.interlock("resume")
    until(lambda: "agree again" in node.log(), explain=node.log)
    assert run_on(fleet, "echo later >> ran").status == 0
    assert (node.project / "ran").read_text() == "once\nlater\n"
    node.project.interlock("ledger", "verify")
