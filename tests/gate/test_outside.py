"""Programs that a rule, or a person, lets out of the sandbox."""

import json
import signal
import subprocess

import pytest


@pytest.fixture
def box(folder):
    """Has a program `tool`, outside the workspace, that a rule runs outside the sandbox."""
    tools = folder.root / "bin"
    tools.mkdir()
    (tools / "tool").write_text(
        '#!/bin/sh\nprintf "%s|" "${INTERLOCK_SANDBOX:-out}" "${PWD##*/}" "$@"\n'
        "case $1 in read) cat;; fail) echo oops >&2; exit 3;; helper) helper;;\n"
        "wait) echo; exec sleep 30;; esac\n"
    )
    (tools / "tool").chmod(0o755)
    (folder / "sub").mkdir()
    folder.env["PATH"] = f"{folder.path}/sub:{tools}:{folder.env['PATH']}"
    folder.policy(rule())
    return folder


def rule(verdict="allow", command="tool"):
    return f'[[rule]]\nid = "out"\nverdict = "{verdict}"\ncommand = {json.dumps(command)}\noutside = true\n'


def test_the_program_gets_the_callers_streams_and_is_recorded(box):
    result = box.lands("tool read", input="typed")
    assert (result.out, result.err, result.isolation) == ("out|app|read|typed", "", "none")
    assert "Granted: rule out, outside" in box.interlock("show", result.id).out
    failed = box.run(["tool", "fail"])
    assert (failed.status, failed.outcome, failed.err) == (3, "committed", "oops\n")
    box.interlock("ledger", "verify")


@pytest.mark.parametrize(
    ("script", "out"),
    [
        ("cd sub && tool 'a b' \"\" {x,y}", "out|sub|a b||x|y|"),
        ("tool s*\n", "out|app|sub|"),
        ("tool fail 2>&1", "out|app|fail|oops\n"),
        ("tool \"$(cat <<'EOF'\nTitle $x\n\nBody\nEOF\n)\"", "out|app|Title $x\n\nBody|"),
    ],
)
def test_its_words_are_those_that_bash_would_give(box, script, out):
    assert box.run(script).out == out


@pytest.mark.parametrize(
    "script",
    [
        "tool; true",
        "tool | cat",
        "tool > /dev/null",
        "A=1 tool",
        "env tool",
        "tool $(true)",
        'tool "$LANG"',
        "cd .. && tool",
        "tool() { :; }; command tool",
    ],
)
def test_a_script_that_does_more_stays_inside(box, script):
    result = box.run(script)
    assert result.isolation == "staged"
    assert "out|" not in result.out
    assert "did not get what the rule 'out' grants" in result.err


def test_the_workspace_supplies_neither_the_program_nor_its_helpers(box):
    box.sh("for name in tool helper; do echo 'echo planted' > sub/$name; chmod +x sub/$name; done")
    assert box.run("tool helper").out == "out|app|helper|"
    box.policy(rule(command="./sub/tool"))
    result = box.run("./sub/tool")
    assert result.isolation == "staged"
    assert "installed outside the workspace" in result.err


def test_options_in_front_get_past_no_pattern(box):
    box.policy(rule(command="git version"))
    assert box.lands("git version").isolation == "none"
    assert box.lands("git -c a.b=c version").isolation == "staged"
    box.policy(rule(command=["git", "!git version"]))
    assert box.lands("git -C . version").isolation == "staged"
    assert box.run("git -c alias.x=!true x").isolation == "staged"


@pytest.mark.parametrize(
    "script",
    [
        "git push --rece=true .",
        "git fetch --upload-pack true .",
        "git rebase -x true",
        "git clone -u true . copy",
        "ssh -G -oproxycommand=true host",
    ],
)
def test_no_word_starts_another_program(box, script):
    box.policy(rule(command=["git", "ssh"]))
    result = box.run(script)
    assert result.isolation == "staged"
    assert "did not get" in result.err


def test_a_nested_repository_gets_nothing_but_a_worktree_does(box):
    box.sh(
        "git init -q; git commit -qm First --allow-empty; git worktree add -q linked; git init -q build/own"
    )
    assert box.lands("cd linked && tool").isolation == "none"
    assert box.lands("cd build/own && tool").isolation == "staged"


def test_a_hosts_shell_learns_the_folder(box):
    line = f"eval 'cd sub && tool' && pwd -P >| {box.root}/cwd"
    assert box.interlock("shell", "--", line, env={"INTERLOCK_WORKSPACE": str(box.path)}).out == "out|sub|"
    assert (box.root / "cwd").read_text() == f"{box.path}/sub\n"


def test_it_is_judged_as_under_a_hook(project):
    project.policy(rule(command="rm"))
    assert project.run("rm .env").outcome == "asked"
    assert (project / ".env").exists()


def test_an_ask_rule_asks_each_time_and_a_dry_run_stays_inside(box):
    box.policy(rule("ask"))
    asked = box.run("tool")
    assert (asked.status, asked.out) == (75, "")
    assert "granted: outside" in asked.err
    box.interlock("approve", asked.id)
    assert box.lands("tool").out == "out|app|"
    assert box.run("tool").status == 75
    box.policy(rule())
    assert box.run("tool", "--dry-run").out == "1|app|"


def test_only_a_trusted_project_grants(box):
    box.policy("")
    (box / "interlock.toml").write_text(rule("ask"))
    box.interlock("approve", box.run("tool").id)
    assert box.lands("tool").isolation == "staged"
    assert "The grant of 'out'" in box.interlock("policy", "trust").out
    box.interlock("approve", box.run("tool").id)
    assert box.lands("tool").isolation == "none"


@pytest.mark.parametrize("warm", [False, True])
def test_a_signal_reaches_it(box, warm):
    if warm:
        box.warm()
    with box.start("run", "--", "tool", "wait", stdin=subprocess.DEVNULL) as process:
        process.stdout.readline()
        assert box.json("log")[0]["outcome"] is None
        process.send_signal(signal.SIGTERM)
        assert process.wait(10) in (143, -signal.SIGTERM)
    assert box.json("show", box.json("log")[0]["id"])["exit_code"] == 143


def test_unconfined_always_asks_once_and_a_deny_stands(box):
    script = "echo ${INTERLOCK_SANDBOX:-out} | cat"
    asked = box.run(script, "--unconfined")
    assert (asked.status, asked.rules, asked.out) == (75, ["unconfined"], "")
    box.interlock("approve", asked.id)
    assert box.lands(script).out == "1\n"
    result = box.lands(script, "--unconfined")
    assert (result.out, result.isolation) == ("out\n", "none")
    assert box.run(script, "--unconfined").status == 75
    box.policy('[[rule]]\nid = "no"\nverdict = "deny"\ncommand = "cat"\n')
    assert box.run(script, "--unconfined").status == 77
