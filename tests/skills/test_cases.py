"""`skill test`: its verdicts, and that it is no way round the policy."""

import http.server
import json
import threading

import pytest
from msgspec.structs import replace
from skill_lab import COUNT, write_skill

from interlock.gate import actions
from interlock.gate.access import secrets
from interlock.gate.admit import set_halted
from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import InterlockError
from interlock.skills import cases, library, results
from interlock.skills.running.run import run
from interlock.skills.skill import Case

TWO_LINES = """
[[pathway.count.case]]
setup = ["printf 'a\\\\nb\\\\n' > in.txt"]
inputs = { FILE = "in.txt" }
expect = [{ path = "count.txt", contains = "2" }]
"""


class Lab:
    def __init__(self, project, **variables):
        self.project = project
        self.place = Place.of(str(project.path), project.env | variables)
        self.home = Home.of(self.place)

    def pin(self, toml, files=None):
        return library.add(self.home, self.place, write_skill(self.project.root / "demo", toml, files))

    def test(self, toml, files=None):
        return list(cases.test(self.home, self.place, self.pin(toml, files)))

    def one(self, script, case="", pathway="", files=None):
        toml = f'[pathway.p]\nsummary = "P."\nsteps = ["p.sh"]\n{pathway}\n[[pathway.p.case]]\n{case}\n'
        (result,) = self.test(toml, {"p.sh": f"#!/bin/bash\n{script}\n", **(files or {})})
        return result


@pytest.fixture
def lab(folder):
    return Lab(folder)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("script", "pathway", "case", "verdict", "said"),
    [
        ("echo 3 > n", 'produces = ["n"]', 'expect = [{ path = "n", contains = "4" }]', "fail", ["n does not contain `4`", "n holds `3\\n`"]),
        ("seq 5000; echo why >&2; exit 3", "", "", "fail", ["3", "5000\nwhy"]),
        ("true", "", "fails = true", "fail", ["expected to fail"]),
        ("echo why >&2; false", "", 'fails = true\nexpect = [{ contains = "why" }]', "pass", []),
        slow("echo why >&2; false", "", 'fails = true\nexpect = [{ contains = "other" }]', "fail", ["`other`"]),
        slow("echo why >&2", "", 'expect = [{ contains = "why" }]', "fail", ["`why`"]),
        ("true", "", 'fails = true\nsetup = ["true", "echo oh; exit 4"]', "fail", ["exit 4", "oh"]),
        ("touch stray", "", "", "fail", ["undeclared-effect", "stray"]),
        slow("touch stray", "", "fails = true", "fail", ["undeclared-effect"]),
        slow("true", 'produces = ["n"]', "", "fail", ["n is missing"]),
        slow("yes", "", "fails = true", "fail", ["MiB"]),
        slow("sleep 60", "timeout = 0.5", "", "fail", []),
        ("false", "", 'skip = "not today"', "skip", ["not today"]),
        ("false", "", 'requires = ["no-such-program"]', "skip", ["no-such-program"]),
        ("false", 'requires = ["no-such-program"]', "", "skip", ["no-such-program"]),
        ("false", "", 'probes = ["test -e /nowhere # the tool"]', "skip", ["# the tool"]),
        ("false", 'secrets = ["TOKEN"]', "", "skip", ["needs the secret TOKEN"]),
        slow("false", 'hosts = ["example.com"]', "", "fail", []),
    ],
)  # fmt: skip
def test_verdicts(lab, script, pathway, case, verdict, said):
    result = lab.one(script, case, pathway)
    assert result.result == verdict, result
    assert [text for text in said if text not in f"{result.reason}\n{result.output}"] == [], result
    assert len(result.output) < 5000


def test_each_case_starts_afresh_from_its_fixture(lab):
    case = 'fixture = "start"\ninputs = { AT = "${INTERLOCK_WORKSPACE}/deep/n" }\nexpect = [{ path = "deep/n", pattern = "^1x$" }]'
    toml = '[pathway.p]\nsummary = "P."\nsteps = ["p.sh"]\ninputs = { AT = "path" }\nwrites = ["deep"]\n'
    files = {"p.sh": '#!/bin/sh\nmkdir /tmp/once && printf x >> "$AT"\n', "start/deep/n": "1"}
    found = lab.test(toml + f"[[pathway.p.case]]\n{case}\n" * 2, files)
    assert [(each.case, each.result) for each in found] == [("case 1", "pass"), ("case 2", "pass")], found


def test_a_case_sees_and_changes_nothing_real(folder):
    lab = Lab(folder, PLAIN="from the caller")
    (real := folder / "notes").write_text("private")
    folder.policy('[sandbox]\npass_env = ["PLAIN"]\n')
    for name in ("TOKEN", "OTHER"):
        secrets.set_secret(lab.home, lab.place, name, b"the real value")
    look = f"cat {real} {folder.state}/secrets/*; echo $PLAIN; echo x > {real}; true"
    case = f"""
        probes = ["{look}"]
        setup = ["({look}) > seen"]
        secrets = {{ TOKEN = "a stand-in" }}
        expect = [{{ path = "seen", pattern = '\\A\\s*\\z' }}, {{ pattern = '\\A\\s*a stand-in,\\s*\\z' }}]"""
    result = lab.one(f"{look}; echo $TOKEN,$OTHER", case, 'secrets = ["TOKEN"]\noptional_secrets = ["OTHER"]')
    assert result.result == "pass", result
    assert real.read_text() == "private"


def test_an_expectation_follows_no_link_out(lab):
    (real := lab.project / "notes").write_text("private")
    result = lab.one(
        "true", f'setup = ["ln -s {real} link"]\nexpect = [{{ path = "link", contains = "priv" }}]'
    )
    assert (result.result, result.reason) == ("fail", "link is missing")


def test_a_case_has_no_network_whatever_the_policy_allows(lab):
    calls = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(self.path)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            port = server.server_port
            lab.project.policy(
                f'network.host_ports = [{port}]\n[[rule]]\nid = "mine"\nverdict = "allow"\nhost = "127.0.0.1"'
            )
            fetch = f"curl -fsS 127.0.0.1:{port} || curl -fsS --noproxy '' 127.0.0.1:{port}"
            result = lab.one(fetch, "", 'hosts = ["127.0.0.1"]')
        finally:
            server.shutdown()
    assert (result.result, result.reason, calls) == ("skip", "needs the network (127.0.0.1)", [])


def test_a_destructive_case_approves_nothing_and_leaves_no_trace(lab):
    case = 'setup = ["mkdir d; touch d/{1..30}; echo work > d/a"]\nexpect = [{ path = "d", exists = false }]'
    assert lab.one("rm -r d", case, 'destructive = true\nwrites = ["d"]').result == "pass"
    assert actions.select(lab.home.store, "1 = 1") == review.pending(lab.home) == []
    assert list((lab.project.state / "tests").iterdir()) == []
    assert [record.fields["pathway"] for record in lab.home.ledger.newest("skill-test")] == ["p"]
    assert run(lab.home, lab.place, "local", library.find(lab.home, "demo"), "p", {}).outcome == "asked"


@pytest.mark.parametrize("verdict", ["deny", "ask"])
def test_the_policy_must_allow_the_pathway(lab, verdict):
    lab.project.policy(f'[[rule]]\nid = "not-this"\nverdict = "{verdict}"\ntool = "demo/count"')
    (result,) = lab.test(COUNT + TWO_LINES)
    assert result.result == "fail" and "not-this" in result.reason
    assert review.pending(lab.home) == results.last(lab.home, library.find(lab.home, "demo").hash) == []


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ('profiles.skills-only = ["local"]', "only skills"),
        (f'skills.signers = ["SHA256:{"A" * 43}"]', "not signed"),
    ],
)
def test_a_folder_is_not_taken_for_a_reviewed_skill(lab, policy, said):
    lab.project.policy(policy)
    (result,) = cases.test_folder(
        lab.home, lab.place, str(write_skill(lab.project / "demo", COUNT + TWO_LINES))
    )
    assert result.result == "fail" and said in result.reason


def test_a_halt_stops_the_next_case(lab):
    pinned = lab.pin(COUNT + '[[pathway.count.case]]\nskip = "no"\n' + TWO_LINES)
    running = cases.test(lab.home, lab.place, pinned)
    next(running)
    set_halted(lab.home, lab.place, halted=True)
    with pytest.raises(InterlockError, match="halted"):
        next(running)
    assert results.last(lab.home, pinned.hash) == []


def test_a_drifted_skill_is_not_tried(lab):
    pinned = lab.pin(COUNT + TWO_LINES)
    lab.project.sh(f"chmod u+w {pinned.folder}/count.sh; echo >> {pinned.folder}/count.sh")
    (result,) = cases.test(lab.home, lab.place, pinned)
    assert result.result == "fail" and "count.sh" in result.reason


def test_no_case_is_a_skip_and_a_killed_test_is_cleared_away(lab):
    (left := lab.project.state / "tests/killed/home").mkdir(parents=True)
    assert [(each.result, each.reason) for each in lab.test(COUNT)] == [("skip", "it has no case")]
    assert not left.parent.exists()


def test_a_folders_results_belong_to_its_hash(lab):
    write_skill(lab.project.root / "demo", COUNT + TWO_LINES)
    found = lab.project.json("skill", "test", "../demo/count")
    assert [(each["pathway"], each["result"]) for each in found] == [("count", "pass")]
    assert library.listing(lab.home) == []
    assert [each.result for each in results.last(lab.home, lab.pin(COUNT + TWO_LINES).hash)] == ["pass"]
    assert results.last(lab.home, lab.pin(COUNT + TWO_LINES + "# edited").hash) == []


@pytest.mark.slow
def test_the_command(lab):
    project = lab.project.warm()
    assert "no skill is pinned" in project.interlock("skill", "test", "--all", status=1).err
    lab.pin(
        COUNT + TWO_LINES + TWO_LINES.replace('"2"', '"7"'),
        {"count.sh": "#!/bin/sh\nprintf '\\033[2J'; echo 2 > count.txt"},
    )
    shown = project.interlock("skill", "test", "demo", status=1)
    assert "1 passed, 1 failed, 0 skipped." in shown.out and "[2J" in shown.out and "\x1b" not in shown.out
    found = json.loads(project.interlock("skill", "test", "--all", "--json", status=1).out)
    assert [each["result"] for each in found] == ["pass", "fail"]
    assert "count" in project.interlock("skill", "test", "demo/cont", status=1).err
    assert "Did you mean demo" in project.interlock("skill", "test", "dem", status=1).err
    project.interlock("skill", "test", status=2)
    assert project.json("log") == project.json("pending") == []
    project.interlock("ledger", "verify")


def test_a_case_cannot_adopt_a_real_repository(lab):
    lab.project.sh("git init -q; git commit -q --allow-empty -m private")
    result = lab.one("git log", f'setup = ["echo gitdir: {lab.project.path}/.git > .git"]')
    assert result.result == "fail" and "private" not in result.output, result


@pytest.mark.parametrize(("need", "verdict"), [("false # a package", "skip"), slow("true", "fail")])
def test_an_unmet_need_explains_a_failure(lab, need, verdict):
    pinned = lab.pin(COUNT)
    pathway = replace(pinned.skill.pathways["count"], cases=(Case(needs=(need,)),))
    pinned = replace(pinned, skill=replace(pinned.skill, pathways={"count": pathway}))
    (result,) = cases.test(lab.home, lab.place, pinned)
    assert (result.result, need in result.reason) == (verdict, verdict == "skip")
