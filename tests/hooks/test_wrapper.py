"""The launcher, called with the lines and variables that Claude Code gives it."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from hooks.calls import call, payload, send
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.hooks.wrapper import Line

SET_UP = "source /no/snapshot.sh 2>/dev/null || true && { 'eval' 'A=1' || :; }"


def line_for(command, cwd_file):
    return f"{SET_UP} && eval {shlex.quote(command)} < /dev/null && pwd -P >| {shlex.quote(str(cwd_file))}"


class Session:
    def __init__(self, project):
        project.interlock("install", "claude-code")
        self.project, self.cwd = project, project.path
        self.launcher = project.state / "claude-shell"
        self.env = {"CLAUDE_CODE_SHELL_PREFIX": str(self.launcher), "CLAUDE_CODE_SESSION_ID": "s1"}

    def tool(self, name, after=False, **given):
        variables = self.env | {"CLAUDE_PROJECT_DIR": str(self.project.path)}
        return call(self.project, "claude-code", name, given, after=after, env=variables)

    def bash(self, command, **variables):
        cwd_file = self.project.root / f"cwd {os.urandom(4).hex()}"
        done = self.project.call(
            self.launcher, line_for(command, cwd_file), env=self.env | variables, cwd=self.cwd
        )
        if cwd_file.exists():
            self.cwd = Path(cwd_file.read_text().removesuffix("\n"))
        return done


@pytest.fixture
def session(guarded):
    return Session(guarded)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["'", '"', "\\", "\n", "x", " && eval ", " < /dev/null", " && pwd -P >| "])))
def test_a_command_cannot_pose_as_the_hosts_set_up(pieces):
    line = Line.parse(line_for(command := "".join(pieces), "/tmp/it's here"))
    assert (line.command, line.cwd_file) == (command, "/tmp/it's here")


def test_the_agents_command_is_staged_and_cd_persists(session):
    project = session.project
    assert session.bash("exec 9> lock; mkdir new && cd new && echo $A > made").returncode == 0
    assert (project / "new/made").read_text() == "1\n" and session.cwd == project / "new"
    assert session.bash("cd ..; exit 3").returncode == 3
    held = session.bash("mkdir deeper; cd deeper; python3 -c 'import shutil; shutil.rmtree(\"../../notes\")'")
    assert held.returncode == 75 and "uncommitted-work" in held.stderr
    assert session.bash("make wipe").returncode == 77
    assert session.cwd == project / "new" and (project / "notes/todo.md").exists()
    assert "snapshot" not in project.interlock("log").out


def test_cd_does_not_move_the_workspace(session):
    (other := session.project.root / "other").mkdir()
    session.bash(f"cd {other}")
    assert session.cwd == other
    assert session.bash('python3 -c \'open("x", "w")\'').returncode == 1 and not (other / "x").exists()


def test_only_the_hosts_own_commands_stay_off_the_stage(session):
    probe, project = "echo ${INTERLOCK_SANDBOX:-0}", session.project
    marked = {"CLAUDE_PROJECT_DIR": str(project.path)}

    def staged(line, variables):
        return project.call(session.launcher, line, env=variables).stdout == "1\n"

    assert not staged(probe, marked) and not staged(probe, marked | {"CLAUDE_PID": "1"})
    assert staged(probe, {})
    assert staged(probe, marked | {"AI_AGENT": "claude-code_9_agent"})
    assert session.bash(probe, **marked).stdout == "1\n"


def test_the_hook_steps_aside_only_for_a_verified_wrapper(session):
    project = session.project
    request = payload("claude-code", project.path, "Bash", {"command": "make deploy"})

    def verdict(changes=None, **variables):
        return send(project, "claude-code", request | (changes or {}), env=session.env | variables).verdict

    assert verdict() == "allow" and project.json("log") == []
    assert verdict({"permission_mode": "plan"}) is None
    assert verdict(CLAUDE_CODE_SHELL_PREFIX="") == verdict(CLAUDE_CODE_SESSION_ID="outer") == "ask"
    assert verdict({"tool_input": {"command": "make deploy", "machine": "other"}}) == "ask"
    assert verdict({"tool_name": "PowerShell"}) == "ask"
    assert verdict({"turn_id": "from codex"}) == "deny"
    session.launcher.write_text('#!/bin/sh\nexec sh -c "$1"\n')
    assert verdict() == "ask"


@pytest.fixture
def scratch():
    path = Path(f"/tmp/interlock-test-{os.urandom(8).hex()}")
    yield path
    shutil.rmtree(path, ignore_errors=True)


def test_scratch_files_cross_in_both_directions(session, scratch):
    file = scratch / "deep/a.txt"

    def read():
        assert session.tool("Read", file_path=str(file)).verdict is None
        return file.read_text() if file.exists() else None

    def write(text):
        assert session.tool("Write", file_path=str(file), content=text).verdict is None
        file.write_text(text)
        session.tool("Write", after=True, file_path=str(file), content=text)
        return session.bash(f"cat {file}; ls {file.parent}").stdout

    session.bash(f"mkdir -p {file.parent}; echo one > {file}")
    assert not scratch.exists()
    assert read() == "one\n"
    assert write("two\n") == "two\na.txt\n"
    session.bash(f"echo three >> {file}")
    assert read() == "two\nthree\n"
    (file.parent / "b.txt").touch()
    session.bash(f"python3 -c 'import shutil; shutil.rmtree(\"{scratch}\")'")
    assert read() is None
    assert write("four\n") == "four\na.txt\n"


def test_the_shell_cannot_write_other_files_by_having_them_read(session, scratch):
    scratch.mkdir()
    (scratch / "theirs").write_text("theirs")
    (scratch / "kept").write_text("kept")
    (secret := session.project.home / ".netrc").write_text("password")
    dotted, link = Path(f"/tmp/.{scratch.name}"), Path(f"{scratch}-link")
    script = f"cd {scratch}; echo x | tee theirs planted {dotted}; rm kept; ln -s {secret} {link}"
    (session.project / "script.sh").write_text(script)
    assert session.bash("python3 -c 'import os; os.system(\"sh script.sh\")'").stdout == "x\n"
    for path in (scratch / "theirs", scratch / "planted", dotted):
        assert "stays private" in session.tool("Read", file_path=str(path)).reason
    for path in (scratch / "kept", link):
        session.tool("Read", file_path=str(path))
    assert {path.name: path.read_text() for path in scratch.iterdir()} == {"theirs": "theirs", "kept": "kept"}
    assert not dotted.exists() and not os.path.lexists(link)


def test_the_agent_manages_the_servers_of_its_own_workspace_only(session):
    project = session.project
    (other := project.root / "other").mkdir()
    theirs = project.lands("sleep 60 &", cwd=other).id
    session.bash("(until [ -e go ]; do sleep 0.05; done; echo up; touch said; sleep 61) &")
    session.bash("touch go")
    while not (project / "said").exists():
        session.bash("sleep 0.1")
    assert session.bash("interlock output -n 5 2>&1").stdout == "up\n"
    listed = session.bash("interlock ps").stdout
    assert "sleep 61" in listed and "sleep 60" not in listed
    for command in (
        f"interlock stop {theirs}",
        "interlock stop --everywhere",
        "interlock ps\ntouch x; false",
    ):
        assert "inside its own sandbox" in session.bash(command).stderr
    project.policy('[[rule]]\nid = "keep"\nverdict = "deny"\ncommand = "interlock stop --all"')
    assert session.bash("interlock stop --all").returncode == 77
    assert session.bash(f"interlock stop {listed.split()[0]}").returncode == 0
    assert [each["id"] for each in project.json("ps", "--everywhere")] == [theirs]


def test_the_launcher_names_the_way_out_once_interlock_is_gone(session):
    session.launcher.write_text(session.launcher.read_text().replace("/client.py", "/gone.py"))
    done = session.project.call(session.launcher, "touch made")
    assert done.returncode == 125 and ".claude/settings.json" in done.stderr
    assert not (session.project / "made").exists()
