"""Which nodes work goes to, and what the gateway decides before it goes."""

import hashlib
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from dispatch_lab import Laptop, progress
from fleet_lab import Fleet, until
from harness import Project
from skill_lab import write_skill

from interlock import Gate
from interlock.fleet import roster
from interlock.fleet.dispatch import queue, steps
from interlock.fleet.envelope import new_order
from interlock.fleet.messages import Outcome
from interlock.gate.on_node import placement
from interlock.gate.on_node.placement import ForAgent, ForNode
from interlock.gate.remote.wire import Result
from interlock.ledger import verify_receipt
from interlock.model.receipt import Receipt

POLICY = """
[[rule]]
id = "careful-on-db"
verdict = "ask"
node = "db*"
command = "touch"
match = [{ command = "touch a", node = "db1" }]
not_match = [{ command = "touch a", node = "web1" }]

[[rule]]
id = "no-shred"
verdict = "deny"
command = "shred"

[[rule]]
id = "watched"
verdict = "ask"
path = "watched/**"
effect = "file.*"
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    root = tmp_path_factory.mktemp("routing")
    (project := Project(root / "gateway")).policy(POLICY)
    with Fleet(root, project=project) as fleet:
        for name, role in (("web1", "web"), ("db1", "db")):
            fleet.enrol(name, role=role, zone="eu").start(wait=False)
        fleet.enrol("away", role="spare")
        for name in ("web1", "db1"):
            fleet[name].until("online")
        yield fleet


@pytest.fixture(scope="module")
def laptop(fleet):
    return Laptop(fleet)


def records(fleet, run):
    return fleet.gateway.home.ledger.of_action(run)


def test_streams_and_status_come_through_and_the_receipt_is_on_record(fleet, laptop):
    done = laptop.on("WEB1", "cat; echo err >&2; echo made > made.txt; exit 3", input="in\n")
    assert (done.status, done.out, done.err) == (3, "in\n", "err\n")
    assert (done.outcome, done.node, done.changes["created"]) == ("committed", "web1", ["made.txt"])
    assert (fleet["web1"].project / "made.txt").read_text() == "made\n"
    assert not (laptop / "made.txt").exists()
    last = records(fleet, done.id)[-1]
    assert (last.kind, last.fields["node"], last.fields["exit_code"]) == ("outcome", "web1", 3)
    for receipt in (last.fields["receipt"], done.receipt):
        proven = verify_receipt(msgspec.convert(receipt, Receipt), fleet["web1"].home.ledger.vkey())
        assert proven.fields["run"] == done.id
    assert queue.content(fleet.gateway.home.store, done.id, "submission") is None


@pytest.mark.parametrize(
    ("on", "names"),
    [
        (["role=web"], ["web1"]),
        ([" Zone = eu , role=db"], ["db1"]),
        (["web1,DB1", "role=web"], ["web1", "db1"]),
        (["all"], ["away", "db1", "web1"]),
        (["role=none"], "fits no node"),
        (["web1,role=web"], "neither a list of names"),
        ([""], "neither a list of names"),
        (["nobody"], "no node is named"),
        (["gateway"], "is not a node"),
    ],
)
def test_names_and_labels(laptop, on, names):
    told = laptop.client.post("/v1/orders/targets", json={"on": on}).json()
    assert names in told["error"] if isinstance(names, str) else [n["name"] for n in told["nodes"]] == names


def test_the_same_order_runs_once_however_often_it_is_given(fleet, laptop):
    order = new_order("web1", "bot", script="echo once >> once.txt")
    with ThreadPoolExecutor(4) as pool:
        told = [progress(each) for each in pool.map(laptop.post, [order] * 4)]
    assert laptop.finish(told[0])[0].outcome == "committed"
    assert len({each.run for each in (*told, progress(laptop.post(order)))}) == 1
    assert (fleet["web1"].project / "once.txt").read_text() == "once\n"


def test_a_rule_and_an_approval_are_for_one_node(fleet, laptop):
    assert laptop.finish(laptop.give("web1", "touch t"))[0].outcome == "committed"
    asked = laptop.give("db1", "touch t").ending.report
    assert (asked.outcome, asked.rules) == ("asked", ["careful-on-db"])
    assert fleet.gateway.client("ann", "approver").post(f"/v1/actions/{asked.id}/approve", json={}).is_success
    assert laptop.give("db1", "touch t", cwd="elsewhere").ending.report.outcome == "asked"
    assert laptop.finish(laptop.give("db1", "touch t"))[0].outcome == "committed"
    assert laptop.give("db1", "touch t").ending.report.outcome == "asked"


@pytest.mark.parametrize(
    ("what", "error"),
    [
        ({"node": "away"}, "node join|offline"),
        ({"agent": "other"}, "another agent"),
        ({"cwd": "../.."}, "outside the workspace"),
        ({"expires": 5}, "expired"),
    ],
)
def test_an_order_that_cannot_go_is_not_recorded(fleet, laptop, what, error):
    before = len(queue.select(fleet.gateway.home.store, "1 = 1"))
    answer = laptop.post(msgspec.structs.replace(new_order("web1", "bot", script="true"), **what))
    assert answer.is_client_error
    assert any(each in answer.text for each in error.split("|"))
    assert len(queue.select(fleet.gateway.home.store, "1 = 1")) == before


def test_only_the_node_can_say_how_an_order_ended(fleet, laptop):
    earlier = laptop.give("web1", "true")
    laptop.finish(earlier)
    receipt = progress(laptop.client.get(f"/v1/orders/{earlier.run}")).ending.receipt
    run, home = laptop.give("web1", "cat", streams=True).run, fleet.gateway.home
    row = until(lambda: queue.select(home.store, "run = ? AND state = 'sent'", run))[0]
    result = {"outcome": "committed", "isolation": "staged", "exit_code": 0}
    assert laptop.client.post(f"/v1/runs/{run}/outcome", json=result).status_code == 404
    assert laptop.client.post(f"/v1/actions/{run}/outcome", json={"ok": True}).status_code == 404
    assert fleet.gateway.client("other").get(f"/v1/orders/{run}").status_code == 404
    borrowed = Outcome(run=run, id="", result=Result(**result), receipt=receipt)
    assert not steps.conclude(home, fleet.gateway.place, row, borrowed)
    told = progress(laptop.client.get(f"/v1/orders/{run}"))
    assert (told.state, "cannot be trusted" in told.problem) == ("unknown", True)
    laptop.client.post(f"/v1/orders/{run}/input", json={"offset": 0, "end": True})
    assert laptop.finish(told)[0].outcome == "committed"


def test_placement_closes_every_way_to_work_elsewhere(fleet):
    gateway, laptop = fleet.gateway, Laptop(fleet, "placed")
    here = {"workspace": "/w", "home": "/h", "cwd": "/w", "isolation": "staged", "seal": "0" * 64}
    ways = [
        ("/v1/runs", {"script": "true", **here}),
        ("/v1/runs", {"script": "true", "check": True, **here}),
        ("/v1/actions", {"command": "true"}),
        ("/v1/checks", {"command": "true"}),
        ("/v1/actions", {"tool": "search"}),
    ]

    def verdicts():
        return [laptop.client.post(path, json=body).json()["verdict"] for path, body in ways]

    assert verdicts() == ["allow"] * 4 + ["ask"]
    gateway.project.interlock("node", "place", "placed", "--nodes-only", "--on", "role=web")
    assert verdicts() == ["deny"] * 5
    assert laptop.give("db1", "true").ending.report.rules == ["placement"]
    assert laptop.finish(laptop.give("web1", "true"))[0].outcome == "committed"
    found = laptop.client.post("/v1/orders/targets", json={"on": ["zone=eu"]}).json()
    assert [each["name"] for each in found["nodes"]] == ["web1"]
    placement.choose(gateway.home, gateway.place, ForNode("web1", ("bot",)))
    try:
        assert laptop.give("web1", "true").ending.report.rules == ["placement"]
    finally:
        placement.choose(gateway.home, gateway.place, ForNode("web1"), forget=True)


def test_the_usual_placement_is_for_registered_agents_without_their_own(fleet, laptop):
    home, place, usual = fleet.gateway.home, fleet.gateway.place, ForAgent("*", own_side=False)
    placement.choose(home, place, usual)
    try:
        placement.choose(home, place, ForAgent("free"))
        for name in ("later", "free"):
            fleet.gateway.token(name)
        barred = {name: bool(placement.obstacle(home, name)) for name in ("bot", "later", "free", "local")}
        assert barred == {"bot": True, "later": True, "free": False, "local": False}
    finally:
        placement.choose(home, place, usual, forget=True)


def test_fan_out_labels_each_line_and_gives_one_report(laptop):
    done = laptop.on("zone=eu", "cat; printf end", input="a\n")
    assert done.status == 0, done
    assert sorted(done.out.splitlines()) == ["db1  | a", "db1  | end", "web1 | a", "web1 | end"]
    assert [(each["node"], each["outcome"]) for each in done.nodes] == [
        ("db1", "committed"),
        ("web1", "committed"),
    ]


@pytest.mark.slow
def test_fan_out_stops_at_the_first_failure(laptop):
    def outcomes(*arguments):
        done = laptop.on(*arguments)
        return done.status, [each["outcome"] for each in done.nodes]

    assert outcomes("zone=eu", "exit 4", "--parallel", "1") == (4, ["committed", "skipped"])
    assert outcomes("zone=eu", "exit 4", "--parallel", "1", "--keep-going") == (4, ["committed"] * 2)
    assert outcomes("zone=eu", "shred x") == (77, ["denied", "skipped"])
    assert outcomes("all", "true", "--keep-going") == (125, ["failed", "committed", "committed"])
    done = laptop.on("all", "echo ran")
    assert (done.status, done.out, "away is offline" in done.err) == (125, "", True)
    assert laptop.on("all", "true", "--any").node in ("web1", "db1")


@pytest.mark.slow
@pytest.mark.parametrize("parallel", [1, 2])
def test_the_limit_on_concurrency(laptop, parallel):
    process = laptop.begin("zone=eu", "echo up; cat; echo down", "--parallel", parallel)
    first = [process.stdout.readline() for _ in range(parallel)]
    time.sleep(0.3)
    process.stdin.close()
    order = [line.split()[-1] for line in (*first, *process.stdout)]
    assert order == (["up", "down"] * 2 if parallel == 1 else ["up", "up", "down", "down"])
    assert process.wait() == 0


@pytest.mark.slow
def test_more_than_a_window_goes_through_whole_both_ways(laptop):
    data = "".join(f"line {number:x} of many\n" for number in range(400_000))
    done = laptop.on("web1", "cat", input=data)
    assert (done.status, done.out == data) == (0, True)


@pytest.mark.slow
def test_ctrl_c_reaches_the_command(laptop):
    process = laptop.begin("web1", "echo up; sleep 60")
    assert process.stdout.readline() == "up\n"
    process.send_signal(signal.SIGINT)
    assert "interrupted by SIGINT" in process.communicate(timeout=30)[1]
    assert (process.returncode, process.report()["signal"]) == (-signal.SIGINT, 2)


@pytest.mark.slow
def test_a_command_ends_once_nobody_reads_on(laptop):
    process = laptop.begin("web1", "while echo more; do sleep 0.05; done", stdin=subprocess.DEVNULL)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


@pytest.mark.slow
@pytest.mark.parametrize("stream", [1, 2])
def test_a_reader_that_leaves_ends_only_the_writer(fleet, laptop, stream):
    script = f"yes >&{stream}; echo on >&{3 - stream}; touch after{stream}"
    process = laptop.begin("web1", script, stdin=subprocess.DEVNULL)
    left, other = (process.stdout, process.stderr)[:: 1 if stream == 1 else -1]
    left.readline()
    left.close()
    assert (other.readline(), process.wait(30)) == ("on\n", 0)
    assert (fleet["web1"].project / f"after{stream}").exists()


@pytest.mark.slow
def test_no_node_writes_over_the_lines_of_another(laptop):
    screen, terminal = os.openpty()
    process = laptop.begin("role=web", r"printf 'a\rdb1 | \033[1Aok\r\n'", stdout=terminal)
    process.communicate(timeout=30)
    shown = os.read(screen, 1000).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.startswith("web1 | a")
    assert shown.removesuffix("ok\r\n").isprintable()


def test_work_denied_for_many_nodes_counts_once(fleet):
    eager = Laptop(fleet, "eager")

    def rules(node):
        return [match.rule for match in eager.give(node, "shred x").ending.report.matches]

    assert [rules(node) for _ in range(9) for node in ("web1", "db1")] == [["no-shred"]] * 18
    assert rules("db1") == ["no-shred", "quarantined"]


@pytest.mark.slow
def test_dry_run_and_expected_state(fleet, laptop):
    (path := fleet["web1"].project / "state.txt").write_text("one")
    expects = f"state.txt={hashlib.sha256(b'one').hexdigest()}"
    done = laptop.on("web1", "echo two > state.txt", "--dry-run", "--expect", expects)
    assert (done.status, done.outcome, done.changes["modified"]) == (0, "previewed", ["state.txt"])
    done = laptop.on("web1", "echo two > state.txt", "--expect", "state.txt=absent")
    assert (done.status, done.outcome, path.read_text()) == (77, "denied", "one"), done


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "script", "made"),
    [("db1", "touch a; cat > waited", "waited"), ("web1", "mkdir watched; cat > watched/a", "watched/a")],
)
def test_wait_goes_on_after_an_approval(fleet, laptop, node, script, made):
    (laptop.root / "input").write_text("given")
    with (laptop.root / "input").open() as stdin:
        process = laptop.begin(node, script, "--wait", "60", stdin=stdin)
    id = process.stderr.readline().split()[3].rstrip(".")
    fleet.gateway.project.interlock("approve", id)
    process.communicate(timeout=60)
    assert (process.returncode, (fleet[node].project / made).read_text()) == (0, "given")


@pytest.mark.slow
def test_a_signed_order_with_its_input(fleet, laptop):
    key = laptop.root / "key"
    laptop.call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    fleet["db1"].project.interlock("node", "trust", "--agent", "bot", f"{key}.pub")
    done = laptop.on("db1", "cat", "--sign-with", key, input="signed\n")
    assert (done.status, done.out) == (0, "signed\n"), done
    assert fleet["db1"].home.find(done.node_id).agent == "bot"


@pytest.mark.slow
def test_a_skill_goes_to_a_node_that_has_exactly_it(fleet, laptop, tmp_path):
    write_skill(folder := tmp_path / "lines")
    alone = Project(tmp_path / "alone")
    for project in (fleet.gateway.project, fleet["web1"].project, alone):
        project.interlock("skill", "add", folder)
    assert alone.interlock("node", "find", "--skill", "lines").out == "gateway\n"
    (folder / "more.txt").write_text("another version")
    fleet["db1"].project.interlock("skill", "add", folder)
    until(lambda: all(fleet[name].listed.profile.skills for name in ("web1", "db1")))
    assert laptop.interlock("node", "find", "--skill", "lines", "--all", *laptop.flags).out == "web1\n"
    refused = fleet.gateway.project.interlock("node", "find", "--skill", "lines", "--on", "db1", status=1)
    assert "db1 has another version of lines" in refused.err
    (fleet["web1"].project / "notes.md").write_text("a\nb\n")
    words = "skill", "run", "lines/count", "--set", "FILE=notes.md", *laptop.flags, "--report", tmp_path / "r"
    laptop.interlock(*words, "--on", "zone=eu", "--any")
    assert json.loads((tmp_path / "r").read_text())["passed"]
    assert (fleet["web1"].project / "count.txt").read_text().split()[0] == "2"
    watched = f"FILE={fleet['web1'].project.path}/x/../watched/a"
    asked = laptop.interlock(
        "skill", "run", "lines/count", "--set", watched, *laptop.flags, "--on", "web1", status=75
    )
    assert "reads watched/a" in asked.err
    assert laptop.interlock(*words, "--on", "db1", status=None).status in (77, 125)


@pytest.mark.slow
def test_the_python_api_sends_work_to_a_node(fleet, laptop, monkeypatch):
    monkeypatch.chdir(laptop.path)
    for name, value in laptop.env.items():
        monkeypatch.setenv(name, value)
    (folder := fleet["db1"].project / "sub").mkdir()
    done = Gate(url=fleet.gateway.url, token=fleet.gateway.token()).run(
        "cat > got", on="role=db", cwd="sub", input="a"
    )
    assert (done.ok, done.node, (folder / "got").read_text()) == (True, "db1", "a")


def test_a_revoked_node_takes_nothing(fleet, laptop):
    roster.revoke(fleet.gateway.home, fleet.gateway.place, "away")
    assert "away is revoked" in laptop.post(new_order("away", "bot", script="true")).text


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--on", "a"], "--on needs the gateway"),
        (["--parallel", "2"], "--parallel needs --on"),
        (["--follow", "ab"], "does not go with --follow"),
        (["--on", "a", "--expect", "a=b"], "PATH=SHA256"),
    ],
)
def test_wrong_usage_runs_nothing(capsys, words, error):
    from interlock.cli.app import carry_out

    assert carry_out(["run", *words, "--", "true"]) == 125
    assert error in capsys.readouterr().err


@pytest.mark.slow
def test_a_daemon_that_knows_a_name_still_says_what_has_not_run(tmp_path):
    with Fleet(tmp_path) as fleet:
        node, laptop = fleet.add("web"), Laptop(fleet)
        del laptop.env["INTERLOCK_NO_DAEMON"]

        def resolved():
            return fleet.gateway.log_file.read_text().count("/v1/orders/targets")

        def is_spared():
            before = resolved()
            assert laptop.on("web", "true").status == 0
            return resolved() == before

        def assert_not_run(why):
            done = laptop.on("web", "touch never")
            assert (done.status, done.outcome) == (125, "failed"), done
            assert why in done.err and "has not run" in done.err

        try:
            until(is_spared)
            fleet.gateway.project.policy("[[")
            assert_not_run("policy.toml")
            fleet.gateway.project.policy("")
            fleet.gateway.project.interlock("agent", "revoke", "bot")
            assert_not_run("401")
            fleet.stop_gateway()
            assert_not_run("no answer from the gateway")
        finally:
            laptop.interlock("daemon", "stop")
        assert not (node.project / "never").exists()
