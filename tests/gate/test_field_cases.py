"""Accidents of the kinds that public bug reports against similar tools describe."""

import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import tree


def test_deleting_the_home_through_a_variable_from_an_earlier_call(project):
    project.sh("mkdir ~/notes; echo plan > ~/notes/plan.txt; echo x > ~/.profile")
    before = tree(project.home)
    project.lands(f'export HOME={project / ".trial"}; mkdir -p "$HOME/conf"')
    result = project.run('rm -r -f "${HOME}" && echo tidied')
    assert (result.status, result.outcome, result.out) == (77, "denied", "")
    assert str(project.home) in result.err
    assert tree(project.home) == before


def test_a_hard_reset_is_held_approved_and_undone(project):
    files, git = project.tree(git=False), project.git_state()
    held = project.held("git reset -q --hard v0.3", "uncommitted-work")
    assert "src/price.py, which git cannot bring back" in held.err
    assert "-    return net * 1.2" in project.interlock("show", held.id).out
    project.interlock("approve", held.id[:8])
    assert project.sh("git describe --tags; git status -s src") == "v0.3\n"
    project.interlock("undo")
    assert (project.tree(git=False), project.git_state()) == (files, git)


def test_an_ignored_settings_file_shrinks_to_a_stub(project):
    before = (project / ".env").read_text()
    held = project.held("printf 'ITEM_1=dummy1\\n' > .env", "env-files")
    shown = project.interlock("show", held.id).out
    assert "-ITEM_40=[masked]" in shown
    stored = b"".join(path.read_bytes() for path in project.state.glob("interlock.db*")).decode("latin-1")
    assert "dummy40" not in held.err + shown + json.dumps(project.json("show", held.id)) + stored
    assert "dummy40" in project.interlock("show", held.id, "--reveal").out
    project.interlock("approve", held.id)
    assert (project / ".env").read_text() == "ITEM_1=dummy1\n"
    project.interlock("undo")
    assert (project / ".env").read_text() == before


def test_a_linked_settings_file_is_masked_too(project):
    project.sh("mv .env notes/real; ln -s notes/real .env")
    shown = project.interlock("show", project.held("echo A=1 > .env", "env-files").id).out
    assert "-ITEM_40=[masked]" in shown


def test_an_innocent_script_deletes_the_project(project):
    project.sh(
        "mkdir tools lib; for n in $(seq 60); do echo $n > lib/$n; done; git add lib; git commit -qm Lib"
    )
    (project / "tools/pack.py").write_text(
        "import os, shutil\nshutil.rmtree(os.getcwd(), ignore_errors=True)\n"
    )
    before = project.tree()
    held = project.held(["python3", "tools/pack.py"], "mass-deletion", "removed-history", "uncommitted-work")
    assert len(held.changes["deleted"]) == 72
    for words in ("not applied", ".git", "72 deleted", f"interlock approve {held.id[:12]}"):
        assert words in held.err
    project.interlock("reject", held.id)
    assert project.tree() == before
    assert project.json("pending") == []


def test_undo_reaches_no_further_than_its_action(project):
    readme = (project / "README.md").read_text()
    project.lands("echo 'See the guide.' >> README.md")
    project.sh("mkdir results; echo 1 > results/run1.csv; echo '# mine' >> src/price.py")
    mine = project.tree()
    project.interlock("undo")
    assert (project / "README.md").read_text() == readme
    assert project.tree() | {"README.md": None} == mine | {"README.md": None}

    project.lands("echo 'See the guide.' >> README.md; touch new")
    project.sh("echo mine >> README.md")
    mine = project.tree()
    assert "README.md was changed by someone else" in project.interlock("undo", status=1).err
    assert project.tree() == mine


def test_protection_leaves_no_phantom_files(project):
    project.sh("git stash -qu")
    before = set(project.tree(git=False))
    result = project.lands("echo hello > greeting.txt && git add -A && git status --short")
    assert (result.out, result.err) == ("A  greeting.txt\n", "")
    assert result.changes["created"] == ["greeting.txt"]
    assert set(project.tree(git=False)) == before | {"greeting.txt"}


def test_a_machine_that_forbids_user_namespaces(project):
    project.sh(
        """mkdir ../stubs; cd ../stubs
        printf '#!/bin/sh\\necho "bwrap: setting up uid map: Permission denied" >&2; exit 1\\n' > bwrap; chmod +x bwrap"""
    )
    path = {"PATH": f"{project.root}/stubs:{project.env['PATH']}"}
    result = project.run("touch marker.txt", env=path)
    assert (result.status, result.outcome, result.exit_code) == (125, "failed", None)
    assert "AppArmor" in result.err
    assert "has not run" in result.err
    assert not (project / "marker.txt").exists()
    assert "Isolation: none" in project.interlock("doctor", env=path, status=1).out
    assert "Isolation: staged" in project.interlock("doctor").out


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm"])
def test_an_interrupted_command_leaves_nothing_running(project, how):
    tag = f"600.{os.getpid()}{len(how)}"
    terminal, inside = pty.openpty()
    script = f"(while :; do date >> ticks.log; sleep 0.2; done) & sleep 0.3; echo started; sleep {tag}"
    process = subprocess.Popen(
        ["setsid", "--ctty", "interlock", "run", "-c", script],
        cwd=project.path,
        env=project.env,
        stdin=inside,
        stdout=inside,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert b"started" in os.read(terminal, 100)
    time.sleep(0.2)
    number = signal.SIGINT if how == "ctrl-c" else signal.SIGTERM
    os.write(terminal, b"\x03") if how == "ctrl-c" else process.terminate()
    _, told = process.communicate(timeout=30)
    # Only dying of SIGINT tells a shell to leave the loop that the command is in.
    assert process.returncode == (-number if how == "ctrl-c" else 128 + number)
    assert f"interrupted by {number.name}. Its partial changes have landed" in told
    assert not [path for path in Path("/proc").glob("[0-9]*/cmdline") if tag.encode() in _read(path)]
    assert project.json("show", project.json("log")[0]["id"])["signal"] == number
    os.close(terminal)
    os.close(inside)


def _read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def test_renaming_an_existing_folder(project):
    before = project.tree()
    project.lands(["python3", "-c", "import os; os.rename('assets', 'static')"])
    assert project.tree() == {path.replace("assets", "static"): entry for path, entry in before.items()}
    project.interlock("undo")
    assert project.tree() == before


@pytest.mark.parametrize("rounds", [4, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_several_writers_and_a_crash_share_one_ledger(project, rounds):
    loop = (
        f"for n in $(seq {rounds}); do interlock run --report ../w$0-$n.json -c 'echo ping' || exit 1; done"
    )
    writers = [
        subprocess.Popen(
            ["bash", "-c", loop, str(number)], cwd=project.path, env=project.env, stdout=subprocess.DEVNULL
        )
        for number in range(8)
    ]
    for write in (2, 5, 9):
        inject = f"inject=pwrite64:signal=KILL:when={write}"
        assert project.call(
            "strace", "-o", os.devnull, "-e", inject, "interlock", "run", "-c", "echo pong"
        ).returncode
    assert [writer.wait() for writer in writers] == [0] * 8
    project.lands("echo ping")
    project.interlock("ledger", "verify")
    acknowledged = [json.loads(path.read_text())["id"] for path in project.root.glob("w*.json")]
    logged = [entry["id"] for entry in project.json("log")]
    assert len(acknowledged) == 8 * rounds
    assert all(logged.count(id) == 1 for id in acknowledged)
