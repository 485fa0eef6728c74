"""An order runs at most once, whichever process is lost on the way."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from dispatch_lab import JSON, Laptop, progress
from fleet_lab import Fleet, until
from gateway_lab import Gateway

from interlock.fleet import roster
from interlock.fleet.dispatch import intake, queue, steps
from interlock.fleet.dispatch.wire import Submission
from interlock.fleet.envelope import new_order
from interlock.gate.admit import set_halted
from interlock.gate.identity import agents

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Fleet(tmp_path_factory.mktemp("dispatch"), "--port", port) as fleet:
        fleet.add("web")
        yield fleet


@pytest.fixture(scope="module")
def laptop(fleet):
    return Laptop(fleet)


def events(fleet, run):
    found = fleet.gateway.home.ledger.of_action(run)
    return [each.fields.get("event", each.kind) for each in found if each.kind in ("dispatch", "outcome")]


def test_a_client_picks_its_order_up_from_a_restarted_gateway(fleet, laptop):
    process = laptop.begin("web", "echo up; read -r word; echo $word | tee -a restarted")
    assert process.stdout.readline() == "up\n"
    fleet.stop_gateway(signal.SIGKILL)
    assert "Waiting up to 60 seconds" in process.stderr.readline()
    fleet.start_gateway()
    assert process.communicate("on\n", timeout=60)[0] == "on\n"
    assert (process.returncode, (fleet["web"].project / "restarted").read_text()) == (0, "on\n")


def test_it_is_unknown_until_the_node_says_otherwise(fleet, laptop):
    process = laptop.begin("web", "echo up; sleep 1; echo later | tee -a doubted", "--patience", "0")
    assert process.stdout.readline() == "up\n"
    fleet["web"].process.send_signal(signal.SIGSTOP)
    try:
        fleet.stop_gateway()
        fleet.start_gateway()
        assert "Do not run it again" in process.communicate(timeout=60)[1]
        assert (process.returncode, process.report()["outcome"]) == (125, "unknown")
        follow = "run", *laptop.flags, "--follow", process.report()["id"][:12]
        assert "the gateway has lost web" in laptop.interlock(*follow, "--patience", "0", status=125).err
        operator, id = fleet.gateway.project, process.report()["id"]
        for words in (["log"], ["show", id]):
            assert "unknown" in next(x for x in operator.interlock(*words).out.splitlines() if id[:12] in x)
        assert json.loads(operator.interlock("show", id, "--json").out)["outcome"] == "unknown"
        admin = fleet.gateway.client("overseer", "admin")
        assert admin.get(f"/v1/actions/{id}").json()["state"] == "unknown"
        assert {each["id"]: each["state"] for each in admin.get("/v1/activity").json()["entries"]}[
            id
        ] == "unknown"
    finally:
        fleet["web"].process.send_signal(signal.SIGCONT)
    assert laptop.interlock(*follow).out.endswith("later\n")
    assert (fleet["web"].project / "doubted").read_text() == "later\n"


def test_a_killed_node_does_not_run_it_again(fleet, laptop):
    process = laptop.begin("web", "echo up; sleep 60")
    assert process.stdout.readline() == "up\n"
    fleet["web"].stop(signal.SIGKILL)
    assert "has lost web" in process.stderr.readline()
    fleet["web"].start()
    assert process.communicate(timeout=60)[0] == ""
    assert process.returncode != 0
    assert events(fleet, process.report()["id"])[0] == "unknown"
    assert "returned" not in events(fleet, process.report()["id"])


def queued(fleet, script):
    """As a gateway would leave it that died just after its decision."""
    order, gateway = new_order("web", "bot", script=script), fleet.gateway
    assert intake.submit(gateway.home, gateway.place, "bot", Submission(order=order)) is None
    return queue.find(gateway.home, "bot", order.id)


def test_what_a_dead_gateway_has_left(fleet, laptop):
    home, place = fleet.gateway.home, fleet.gateway.place
    fleet["web"].until("online")
    fleet.stop_gateway(signal.SIGKILL)
    waiting, lost, stale, halted = (queued(fleet, f"echo {n} >> left{n}") for n in range(4))
    assert steps.send(home, place, lost)
    home.store.write(lambda tx: queue.change(tx, stale, created=stale.created - steps.QUEUED_MS))
    set_halted(home, place, halted=True)
    assert steps.send(home, place, halted) is None
    set_halted(home, place, halted=False)
    fleet.start_gateway()
    told = [progress(laptop.client.get(f"/v1/orders/{row.run}")) for row in (waiting, lost, stale, halted)]
    assert [laptop.finish(each)[0].outcome for each in told] == ["committed", "committed", "failed", "denied"]
    assert [each.read_text() for each in sorted(fleet["web"].project.path.glob("left*"))] == ["0\n", "1\n"]
    assert events(fleet, lost.run) == ["returned", "outcome"]


def test_a_gateway_without_the_link_relays(fleet, laptop):
    with Gateway(fleet.gateway.project) as other:
        flags = "--url", other.url, "--token-file", laptop.root / "token", "--on", "web"
        done = laptop.run("tr a-z A-Z", *flags, input="relayed\n")
    assert (done.status, done.out) == (0, "RELAYED\n"), done


SILENT = """
from interlock.fleet.watch.exchange import Watcher

async def skip(self, link):
    pass

Watcher._compare = skip
"""


def test_a_node_that_never_shows_its_ledger_gets_no_work(fleet, laptop):
    node = fleet.enrol("silent").patched(SILENT).start()
    told = laptop.give("silent", "touch given")
    assert progress(laptop.client.get(f"/v1/orders/{told.run}?wait=1")).state == "queued"
    store = fleet.gateway.home.store
    row = queue.get(store, told.run)
    store.write(lambda tx: queue.change(tx, row, created=row.created - steps.QUEUED_MS))
    report, _ = laptop.finish(told)
    assert (report.outcome, "has not shown the gateway its ledger" in report.notes[0]) == ("failed", True)
    assert not (node.project / "given").exists()


def test_an_order_that_was_taken_is_not_refused_when_its_token_goes(fleet):
    """A client tells its user that a refused order has not run."""
    laptop, store = Laptop(fleet, "leaver"), fleet.gateway.home.store
    order = new_order("web", "leaver", script="sleep 3; echo unheard")
    body = msgspec.json.encode(Submission(order=order, wait=20))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(laptop.client.post, "/v1/orders", content=body, headers=JSON)
        (row,) = until(lambda: queue.select(store, "id = ?", order.id))
        agents.revoke(fleet.gateway.home, fleet.gateway.place, "leaver")
    told = progress(answer.result())
    assert (told.run, told.chunks, told.ending) == (row.run, (), None)
    assert laptop.client.get(f"/v1/orders/{row.run}").status_code == 401
    until(lambda: events(fleet, row.run) == ["outcome"])


def test_a_node_that_is_revoked_meanwhile_leaves_it_unknown(fleet, laptop):
    process = laptop.begin("web", "echo up; sleep 3")
    assert process.stdout.readline() == "up\n"
    roster.revoke(fleet.gateway.home, fleet.gateway.place, "web")
    assert "has been revoked" in process.communicate(timeout=30)[1]
    assert (process.returncode, process.report()["outcome"]) == (125, "unknown")
    until(lambda: events(fleet, process.report()["id"]) == ["unknown"])
    fleet.gateway.home.ledger.verify()
