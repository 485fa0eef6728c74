"""Nothing answered is lost, nothing runs twice, and every ledger verifies, whatever fails."""

import signal
import time
from contextlib import closing

import postgres_lab
import pytest
from fleet.faults.site_lab import Site, call, ended, work
from fleet_lab import until

from interlock.fleet.dispatch import queue, steps
from interlock.gate import actions

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture
def postgres():
    with closing(postgres_lab.Server()) as server:
        yield server


def begun(site, node, tag, *flags):
    """A command that has had an effect, and waits for `node.release(tag)`."""
    process = site.begin(node, tag, work(tag, call(f"wait/{tag}")), *flags)
    assert process.stdout.readline() == f"began {tag}\n", ended(process)
    return process


def unknown(process):
    """Returns the id to follow."""
    status, _, err, report = ended(process)
    assert (status, report["outcome"]) == (125, "unknown"), err
    assert "Do not run it again" in err
    return report["id"]


def audit(site, load):
    """Compares what each agent was told with what happened. Returns how many were left in doubt."""
    doubts = 0
    for tag, status, out, err, report in load:
        node = site.nodes[tag.partition("-")[0]]
        if report["outcome"] == "unknown":
            doubts += 1
            assert status == 125
            followed = site.follow(report["id"])
            assert followed.outcome != "unknown", followed
            report = followed.report
        elif report["outcome"] == "committed":
            assert (status, out) == (0, f"began {tag}\nended {tag}\n"), err
        counted = node.counted()
        effects = counted[tag], counted[f"far/{tag}"], node.landed(tag)
        if report["outcome"] == "committed":
            assert effects == (1, 1, 1), (tag, err, report)
            assert [each["receipt"] for each in site.outcomes(report["id"])] == [report["receipt"]]
            assert node.home.find(report["node_id"]).state == "committed"
        else:
            assert (report["outcome"], effects) == ("failed", (0, 0, 0)), (tag, err, report)
    site.verify()
    return doubts


def test_a_silent_partition_that_outlasts_the_keep_alive(site):
    site.add_gateway()
    node = site.add_node("web")
    patient = begun(site, node, "patient")
    hasty = begun(site, node, "hasty", "--patience", "0")
    early = begun(site, node, "early", "--patience", "0")
    node.project.cut_off()
    node.release("early")
    unsent = site.begin(node, "unsent", work("unsent"), "--patience", "0")

    ids = {"hasty": unknown(hasty), "early": unknown(early), "unsent": unknown(unsent)}
    until(lambda: "gone silent" in node.log(), explain=node.log)
    assert node.listed.state == "offline"
    for id in ids.values():
        assert site.outcomes(id) == []
    until(lambda: actions.select(node.home.store, "state = 'held'"))
    until(lambda: steps.is_overdue(queue.get(site.gateway.home.store, ids["unsent"])))
    node.release("hasty")
    assert site.follow(ids["hasty"], "--patience", "0").outcome == "unknown"

    node.project.reconnect()
    node.until("online")
    node.release("patient")
    assert ended(patient)[:2] == (0, "ended patient\n")
    told = {tag: site.follow(id) for tag, id in ids.items()}
    outcomes = {tag: each.outcome for tag, each in told.items()}
    assert outcomes == {"hasty": "committed", "early": "held", "unsent": "failed"}, told
    assert told["early"].out.endswith("ended early\n")
    assert node.landed("early") == 0
    status, _, err, _ = ended(site.begin(node, "early", work("early", call("wait/early"))))
    assert status == 0, err
    for tag, times in {"patient": 1, "hasty": 1, "early": 1, "unsent": 0}.items():
        assert (node.counted()[tag], node.landed(tag)) == (times, times), tag
    site.verify()


def test_a_node_is_killed_mid_run(site):
    site.add_gateway()
    node = site.add_node("web")
    answered = ended(site.begin(node, "before", work("before")))[3]
    script = work("cut", f"echo cut > cut.txt; {call('wait/cut', node.project.address)}")
    process = site.begin(node, "cut", script, "--patience", "0")
    until(lambda: node.counted()["wait/cut"])
    node.stop(signal.SIGKILL)
    id = unknown(process)
    node.release("cut")
    assert (site.follow(id, "--patience", "0").outcome, site.outcomes(id)) == ("unknown", [])

    node.start()
    told = site.follow(id)
    assert (told.status, told.outcome, told.exit_code) == (125, "failed", 137), told
    assert told.hosts == [node.project.address]
    assert "has not run" not in told.err
    assert (node.counted()["cut"], node.landed("cut"), len(site.outcomes(id))) == (1, 0, 1)
    assert (site.follow(answered["id"]).receipt, node.landed("before")) == (answered["receipt"], 1)
    site.verify()


def test_the_only_gateway_is_killed_under_load(site):
    gateway = site.add_gateway()
    nodes = site.add_node("web"), site.add_node("db")
    with site.loaded() as load:
        for round in range(2):
            load.goes_on()
            process = begun(site, nodes[round], f"long{round}", "--patience", "0")
            gateway.stop(signal.SIGKILL)
            id = unknown(process)
            nodes[round].release(f"long{round}")
            gateway.start()
            assert site.follow(id).outcome == "committed"
            assert (nodes[round].counted()[f"long{round}"], nodes[round].landed(f"long{round}")) == (1, 1)
        load.goes_on()
    assert audit(site, load) == 0


def two_gateways(site, postgres):
    url = postgres.create()
    for _ in range(2):
        site.add_gateway("--database", url)
    return site.add_node("web"), site.add_node("db")


def test_one_of_two_gateways_is_killed_under_load(site, postgres):
    node, _ = two_gateways(site, postgres)
    holder = next(each for each in site.gateways if f"connected to {each.project.address}:" in node.log())
    site.gateways.sort(key=lambda each: each is not holder)
    with site.loaded("--patience", "3") as load:
        load.goes_on()
        process = begun(site, node, "long", "--patience", "0")
        holder.stop(signal.SIGKILL)
        id = unknown(process)
        node.release("long")
        assert site.follow(id).outcome == "committed"
        load.goes_on()
    assert (node.counted()["long"], node.landed("long")) == (1, 1)
    audit(site, load)


def test_postgresql_crashes_under_load(site, postgres):
    node, _ = two_gateways(site, postgres)
    with site.loaded() as load:
        # Reads wait out the first outage, and fail in the second.
        for seconds in (0, 5):
            load.goes_on()
            process = begun(site, node, tag := f"long{seconds}")
            postgres.stop()
            node.release(tag)
            time.sleep(seconds)
            postgres.start()
            status, out, err, _ = ended(process)
            assert (status, out) == (0, f"ended {tag}\n"), err
            assert (node.counted()[tag], node.landed(tag)) == (1, 1)
        load.goes_on()
    assert audit(site, load) == 0
