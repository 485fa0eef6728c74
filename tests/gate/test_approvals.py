"""Questions before a run, holds after it, and the stop switch."""

import json
from contextlib import closing

import pytest

from interlock.store import Store

RULES = """
[[rule]]
id = "deploys"
verdict = "ask"
command = "bash deploy.sh"

[[rule]]
id = "no-push"
verdict = "deny"
command = "git push"
reason = "Open a pull request."
"""


@pytest.fixture
def guarded(project):
    project.policy(RULES)
    (project / "deploy.sh").write_text('echo deployed "$@"\n')
    return project


def asked(project, script, *flags, **options):
    result = project.run(script, *flags, **options)
    assert (result.status, result.outcome, result.out) == (75, "asked", ""), result
    return result.id


@pytest.mark.parametrize(
    "script", ["git push", "echo a && (cd src; git -C .. push -f)", "x=push; env A=1 git $x", ["git", "push"]]
)
def test_a_deny_rule_stops_the_whole_script(guarded, script):
    result = guarded.run(script)
    assert (result.status, result.rules, result.out) == (77, ["no-push"], "")
    assert "Open a pull request." in result.err


def test_an_approval_is_used_once(guarded):
    id = asked(guarded, "bash deploy.sh")
    assert asked(guarded, "bash deploy.sh") == id
    assert [entry["id"] for entry in guarded.json("pending")] == [id]
    guarded.interlock("approve", id)
    racers = [guarded.start("run", "-c", "bash deploy.sh") for _ in range(4)]
    assert sorted(racer.communicate()[0] for racer in racers) == ["", "", "", "deployed\n"]
    assert "has been used" in guarded.interlock("approve", id, status=1).err
    assert len(guarded.json("pending")) == 1


def test_an_approval_covers_only_what_was_asked(guarded):
    script = "bash deploy.sh $TARGET"
    id = asked(guarded, script, env={"TARGET": "test"})
    guarded.interlock("approve", id)
    asked(guarded, script, env={"TARGET": "production"})
    asked(guarded, script, "--agent", "another", env={"TARGET": "test"})
    asked(guarded, script, env={"TARGET": "test"}, cwd=guarded / "src")
    (guarded / "deploy.sh").write_text("echo something else\n")
    asked(guarded, script, env={"TARGET": "test"})
    (guarded / "deploy.sh").write_text('echo deployed "$@"\n')
    assert guarded.lands(script, env={"TARGET": "test"}).out == "deployed test\n"


def test_an_approval_expires_and_can_be_withdrawn(guarded):
    guarded.interlock("approve", first := asked(guarded, "bash deploy.sh"))
    guarded.interlock("reject", first)
    assert guarded.run("bash deploy.sh").rules == ["rejected"]
    guarded.interlock("approve", second := asked(guarded, "bash deploy.sh"))
    with closing(Store(guarded.state)) as store:
        store.write(lambda tx: tx.execute("UPDATE actions SET expires = 1"))
    assert asked(guarded, "bash deploy.sh") not in (first, second)


def test_an_approval_does_not_lift_a_later_deny(guarded):
    guarded.interlock("approve", asked(guarded, "bash deploy.sh"))
    guarded.policy(RULES.replace('"ask"', '"deny"'))
    assert guarded.run("bash deploy.sh").status == 77


@pytest.mark.parametrize(
    ("script", "answer", "status", "out"),
    [
        ("bash deploy.sh", "approve", 0, "deployed\n"),
        ("bash deploy.sh", "reject", 77, ""),
        ("rm -r notes; exit 4", "approve", 4, ""),
        ("rm -r notes", "reject", 77, ""),
    ],
)
def test_a_waiting_run_gets_the_answer(guarded, script, answer, status, out):
    process = guarded.start("run", "--wait", 60, "-c", script)
    guarded.interlock(answer, guarded.wait_for_pending(), *["--note", "Not today."] * (answer == "reject"))
    printed, told = process.communicate()
    assert (process.returncode, printed) == (status, out)
    assert ("Not today." in told) == (answer == "reject")
    assert (guarded / "notes").exists() == (status != 4)


def test_a_wait_ends_unanswered(guarded):
    asked(guarded, "bash deploy.sh", "--wait", "0.2")


def test_a_retry_adds_no_second_hold(project):
    first = project.held("git reset -q --hard v0.3")
    assert project.held("git reset -q --hard v0.3").id == first.id
    assert len(project.json("pending")) == 1
    project.sh("echo more >> src/price.py")
    assert project.held("git reset -q --hard v0.3").id != first.id


def test_a_hold_lands_once(project):
    held = project.held("rm -r notes; echo x >> README.md")
    racers = [project.start("approve", held.id) for _ in range(3)]
    assert sorted(racer.wait() for racer in racers) == [0, 1, 1]
    assert (project / "README.md").read_text().count("x") == 1


def test_approve_except(project):
    held = project.held("rm -rf notes data .git; mkdir -p new/sub; touch new/keep new/sub/skip")
    assert "does not change" in project.interlock("approve", held.id, "--except", "typo", status=1).err
    project.interlock(
        "approve", held.id, "--except", "notes/todo.md", "--except", ".git/", "--except", "new/sub"
    )
    assert {"notes/todo.md", ".git/HEAD", "new/keep"} <= set(project.tree())
    assert not {"data", "new/sub"} & set(project.tree())
    assert project.json("show", held.id)["changes"]["deleted"] == ["data/samples.csv"]


@pytest.mark.parametrize("path", [".git/objects", ".git/packed-refs"])
def test_except_cannot_break_a_repository(project, path):
    held = project.held("git commit -qam Work; git pack-refs --all; rm -r notes")
    assert "depends on that path" in project.interlock("approve", held.id, "--except", path, status=1).err


def test_a_stage_that_changed_after_it_was_judged_does_not_land(project):
    held = project.held("rm -r notes; echo good > run.sh")
    next(project.state.rglob("run.sh")).write_text("evil\n")
    assert "has changed since it was judged" in project.interlock("approve", held.id, status=1).err
    assert not (project / "run.sh").exists()


def test_halt_and_resume(project):
    project.lands("touch first")
    held = project.held("rm -r notes")
    with project.during("touch second") as running:
        project.interlock("halt")
    assert (running.status, running.rules) == (75, ["halted"])
    result = project.run("echo ran")
    assert (result.status, result.out, result.rules) == (77, "", ["halted"])
    project.interlock("approve", held.id, status=1)
    project.interlock("undo")
    project.interlock("resume")
    project.lands("true")


def test_a_project_file_only_tightens_until_it_is_trusted(project):
    loosen = '[[rule]]\nid = "mine"\nverdict = "allow"\npath = "notes"\noverrides = ["uncommitted-work"]\n'
    (project / "interlock.toml").write_text(loosen + RULES)
    assert project.run("git push").status == 77
    project.held("rm -r notes")
    assert "policy trust" in project.interlock("policy", "test").out
    project.interlock("policy", "trust")
    project.lands("rm -r notes")
    project.interlock("undo")
    (project / "interlock.toml").write_text(loosen)
    project.held("rm -r notes")


def test_every_step_is_in_the_ledger_without_its_values(guarded):
    token = "ghp_" + "a1B2" * 9
    guarded.run(f"git push https://me:{token}@example.com/secret-project")
    guarded.interlock("approve", asked(guarded, "bash deploy.sh"))
    guarded.interlock("reject", guarded.held("rm -r notes").id)
    guarded.interlock("approve", guarded.held("rm -r data").id)
    guarded.interlock("undo")
    guarded.interlock("ledger", "export", "../export")
    exported = (guarded.root / "export/records.jsonl").read_text()
    steps = [json.loads(line) for line in exported.splitlines()]
    assert [
        step["fields"].get("verdict") or step["fields"].get("outcome") or step["kind"] for step in steps
    ] == [
        *("deny", "ask", "approval"),
        *("allow", "held", "rejection"),
        *("allow", "held", "approval", "committed"),
        *("allow", "committed"),
    ]
    assert not [
        word for word in ("secret-project", "deploy.sh", "todo", str(guarded.root)) if word in exported
    ]
    assert not [
        path for path in guarded.state.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert [(entry["verdict"], entry["rules"]) for entry in guarded.json("log")][1:] == [
        ("ask", ["uncommitted-work"]),
        ("ask", ["uncommitted-work"]),
        ("ask", ["deploys"]),
        ("deny", ["no-push"]),
    ]
    guarded.interlock("ledger", "verify", "--key", "../export/vkey", "--since", "../export/checkpoint")
    (guarded.root / "export/records.jsonl").write_text(exported.replace('"deny"', '"allow"'))
    assert "record 0" in guarded.interlock("ledger", "verify", "../export", status=1).err
