import pytest
from fleet_lab import Fleet, until
from keeping_lab import back_up, holding, restore, run_on

from interlock.fleet import roster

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
