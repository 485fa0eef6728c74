"""The activity's and the overview's routes, and the work that `serve` does for them in the background."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest
from gateway_lab import Gateway
from harness import Project

from interlock.gate.activity.index import NEAR
from interlock.gate.activity.upkeep import Upkeep
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.proposal import Proposal


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("routes"))
    project.policy('[[rule]]\nid = "lookups"\nverdict = "allow"\ntool = "lookup"\n')
    # What an agent leaves in the workspace must not be imported by the gateway's children.
    (project / "msgspec.py").write_text("raise SystemExit")
    with Gateway(project) as running:
        yield running


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_only_overseers_get_any_of_it(gateway):
    bot, auditor = gateway.client(), gateway.client("aud", "auditor")
    id = bot.post("/v1/actions", json={"tool": "lookup"}).json()["id"]
    paths = ["activity", "activity/agents", f"actions/{id}/records", "overview", "ledger/verification"]
    for method, path in [*(("GET", path) for path in paths), ("POST", paths[-1])]:
        clients = (gateway.client(None), bot, auditor)
        assert [each.request(method, f"/v1/{path}").status_code for each in clients] == [401, 403, 200], path


@pytest.mark.parametrize(
    "path",
    ["activity?verdict=fine", f"activity?words={'a' * 401}", "activity?agents=x", "overview?range=year"],
)
def test_a_bad_query_is_refused(gateway, path):
    assert gateway.client("aud", "auditor").get(f"/v1/{path}").status_code == 400


def test_an_actions_records(gateway):
    id = gateway.client().post("/v1/actions", json={"tool": "refund"}).json()["id"]
    ann = gateway.client("ann", "approver")
    ann.post(f"/v1/actions/{id}/reject", json={"note": "Not today"}).raise_for_status()
    shown = ann.get(f"/v1/actions/{id[:12]}/records").json()
    assert [(step["kind"], step["note"]) for step in shown["steps"]] == [
        ("decision", ""),
        ("rejection", "Not today"),
    ]
    assert (shown["entry"]["state"], shown["can_undo"]) == ("rejected", False)


def test_serve_catches_up_and_verifies_by_itself(gateway):
    async def burst():
        door = Door(gateway.place, "busy")
        await asyncio.gather(*(door.propose_async(Proposal(tool="lookup")) for _ in range(NEAR + 1)))

    auditor = gateway.client("aud", "auditor")
    asyncio.run(burst())
    eventually(lambda: auditor.get("/v1/overview").json()["index"]["behind"] == 0)
    assert len(auditor.get("/v1/activity?agent=busy").json()["entries"]) == 50
    eventually(lambda: auditor.get("/v1/ledger/verification").json()["state"] == "verified")


def test_verification_is_unknown_until_made_and_names_a_changed_record(folder):
    place = Place.of(str(folder.path), folder.env)
    for name in "abc":
        Door(place, "bot").propose(Proposal(tool=name))
    upkeep = Upkeep(Home.of(place))

    def checked():
        upkeep.verification(again=True)
        return eventually(lambda: not (now := upkeep.verification()).running and now)

    first = upkeep.verification()
    assert (first.state, first.running, first.time) == ("unknown", True, None)
    good = checked()
    assert (good.state, good.records, good.size) == ("verified", 3, 3)
    with closing(sqlite3.connect(folder.state / "interlock.db")) as database, database:
        database.execute("UPDATE ledger_records SET details = x'00' WHERE idx = 1")
    bad = checked()
    assert (bad.state, bad.records) == ("failed", 0)
    assert bad.problem.startswith("record 1 ")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.executable", "/bin/false")
        assert checked().state == "failed"
        upkeep = Upkeep(Home.of(place))
        assert checked().state == "unknown"
