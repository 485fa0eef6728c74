"""Through the daemon, a command behaves as it does without one."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from interlock import client


def daemons(project):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().split(b"\0")
        except OSError:
            continue
        if os.fsencode(project.state) in words and b"-I" in words:
            found.append(int(path.parent.name))
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_served(project, *wrapper, words=("run", "-c", "true"), **options):
    """Only a client that does the work itself loads the command line."""
    done = project.call(*wrapper, sys.executable, "-X", "importtime", "-m", "interlock", *words, **options)
    assert done.returncode == 0, done.stderr
    return "interlock.cli.app" not in done.stderr


@pytest.fixture
def warm(project):
    if int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[4]):
        # A command that has a controlling terminal is never handed over.
        call = project.call
        project.call = lambda *argv, **options: call("setsid", "--wait", *argv, **options)
        start = project.start
        project.start = lambda *words, **options: start(*words, start_new_session=True, **options)
    return project.warm()


def test_it_starts_on_demand_and_stops(warm):
    assert is_served(warm)
    assert (warm.state / client.SOCKET).stat().st_mode & 0o777 == 0o600
    assert "Stopped" in warm.interlock("daemon", "stop").out
    eventually(lambda: not daemons(warm))
    assert "No daemon" in warm.interlock("daemon", "stop").out


def test_the_clients_streams_folder_variables_and_umask_apply(warm):
    script = "umask 027; exec interlock run -c 'cat; pwd; echo $COLOUR >&2; touch made; exit 3'"
    done = warm.call("bash", "-c", script, cwd=warm / "src", env={"COLOUR": "grün"}, input="in\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, f"in\n{warm / 'src'}\n", "grün\n")
    assert (warm / "src/made").stat().st_mode & 0o777 == 0o640
    assert warm.lands("echo ${COLOUR-unset}; ls /proc/$$/fd; :").out == "unset\n0\n1\n2\n"


def test_hold_approve_and_undo(warm):
    before = warm.tree()
    warm.interlock("approve", warm.held("rm -r notes").id)
    warm.interlock("undo")
    assert warm.tree() == before
    warm.interlock("ledger", "verify")


@pytest.mark.parametrize(
    "wrapper", [["nice"], ["prlimit", "--nofile=200"], ["setpriv", "--no-new-privs"], ["unshare", "-c"]]
)
def test_a_client_in_other_conditions_does_the_work_itself(warm, wrapper):
    assert not is_served(warm, *wrapper)


def test_a_terminal_keeps_only_commands_from_the_daemon(warm):
    terminal = [
        "python3",
        "-c",
        "import os, sys; os.setsid(); os.set_inheritable(m := os.openpty()[0], True); os.close(os.open(os.ttyname(m + 1), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])",
    ]
    forked = ["sh", "-c", '"$@"; exit', "-", *terminal]
    assert not is_served(warm, *forked)
    assert is_served(warm, *forked, words=("check", "-c", "true"))


def test_a_halt_and_a_policy_change_apply_at_once(warm):
    warm.lands("make() { :; }; echo")
    for word in ("echo", "date"):
        warm.policy(f'[[rule]]\nid = "no"\nverdict = "deny"\ncommand = "{word}"\n')
        os.utime(warm.state / "policy.toml", (1, 1))
        assert [warm.run(each).status == 77 for each in ("echo", "date")] == [word == "echo", word == "date"]
    warm.interlock("halt")
    assert warm.run("true").status == 77


def test_a_ledger_that_becomes_unwritable_fails_closed(warm):
    warm.lands("true")
    warm.sh("chmod 400 ../state/interlock.db*")
    assert warm.run("echo ran").status == 125


def test_a_long_command_does_not_hold_up_others(warm):
    with warm.during("touch first") as first, warm.during("touch second") as second:
        assert is_served(warm)
        warm.interlock("daemon", "stop")
    assert (first.status, second.status) == (0, 0)
    eventually(lambda: not daemons(warm))


def test_signals_reach_the_command(warm):
    process = warm.start("run", "-c", "trap 'echo tidied; exit 9' TERM; echo ready; sleep 60 & wait")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert (process.communicate()[0], process.returncode) == ("tidied\n", 9)


def test_killing_the_client_ends_the_command(warm):
    process = warm.start("run", "-c", "touch made; echo ready; sleep 600")
    assert process.stdout.readline() == "ready\n"
    process.kill()
    process.communicate(timeout=30)
    eventually(lambda: warm.json("log")[0]["state"] == "failed")
    assert not (warm / "made").exists()


def test_an_accepted_command_is_never_run_again(warm):
    process = warm.start("run", "-c", "echo ran; sleep 600")
    assert process.stdout.readline() == "ran\n"
    for pid in daemons(warm):
        subprocess.run(["kill", "-KILL", str(pid)], check=False, capture_output=True)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, out) == (125, "")
    assert "ended without an answer" in err
    warm.lands("true")


def test_a_daemon_that_does_not_answer_is_passed_over(warm):
    stopped = daemons(warm)
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    try:
        warm.lands("echo once >> count")
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    assert is_served(warm)
    assert (warm / "count").read_text() == "once\n"


def test_another_installation_replaces_the_daemon(warm):
    old = daemons(warm)
    shutil.copytree(
        Path(client.__file__).parent,
        warm.root / "upgrade/interlock",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    assert not is_served(warm, env={"PYTHONPATH": str(warm.root / "upgrade")})
    eventually(lambda: not set(old) & set(daemons(warm)))


def test_it_leaves_when_its_home_is_removed(warm):
    shutil.rmtree(warm.state)
    eventually(lambda: not daemons(warm))


def test_it_leaves_when_idle(project):
    project.interlock("log")
    code = f"from interlock.daemon import server; server.IDLE_SECONDS = server._SPARE_SECONDS = 0; server.serve({str(project.state)!r})"
    assert project.call(sys.executable, "-c", code).returncode == 0
    assert not (project.state / client.SOCKET).exists()


def test_a_hook_that_gets_no_decision_blocks_in_time(warm):
    """The pipe stays open and empty, as with a host that stalls."""
    processes = [
        warm.start("hook", "claude-code"),
        subprocess.Popen(
            ["interlock", "hook", "codex"],
            env=warm.env | {"INTERLOCK_NO_DAEMON": "1"},
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ),
    ]
    for process in processes:
        assert process.wait(timeout=60) == 2
        assert "unanswered" in process.stderr.read()


def test_a_home_with_a_long_path(folder):
    folder.state = folder.root / ("deep" * 40)
    folder.env["INTERLOCK_HOME"] = str(folder.state)
    assert is_served(folder.warm(), words=("check", "-c", "true"))


def test_it_starts_also_for_a_client_that_has_no_home_yet(folder):
    del folder.env["INTERLOCK_NO_DAEMON"]
    folder.interlock("run", "--on", "web", "--", "true", status=125)
    folder.sh("flock $INTERLOCK_HOME/daemon.starting true")
    assert is_served(folder)


def test_it_removes_an_empty_stage_after_its_answer(warm):
    assert is_served(warm)
    eventually(lambda: not os.listdir(warm.state / "stages"))


def test_it_keeps_no_descriptor_of_a_report(warm):
    warm.lands("true")
    for pid in daemons(warm):
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError):
                assert os.readlink(descriptor) != str(warm.root)
