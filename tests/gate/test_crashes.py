"""Whenever the process dies or the disk fills, the workspace ends wholly old or wholly new.

strace kills the real process, or fails the call, at each system call that changes something.
"""

import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from harness import Project, make_removable, tree

SETUP = """git init -q -b main; mkdir old locked; echo a > old/a; echo b > edit; echo c > locked/c; echo d > kind
git add -A; git commit -qm First; chmod 555 locked; echo draft > draft"""
WORK = """echo more >> edit; rm -r old kind; mkdir -p new/sub kind; echo n > new/sub/n
chmod 755 locked; echo more >> locked/c; chmod 555 locked; git branch topic"""
QUICK = "renameat2"
EVERY = "renameat2,rename,renameat,chmod,fchmodat,symlink,symlinkat,link,linkat,fsync,fdatasync,syncfs,pwrite64,unlink,unlinkat,rmdir,mkdir,mkdirat"


def prepare(project, operation):
    """Returns the words of the command to disturb."""
    project.sh(SETUP)
    project.interlock("log")
    if operation == "run":
        return ["run", "-c", WORK]
    if operation == "approve":
        return ["approve", project.held(f"{WORK}; rm dr*").id]
    project.lands(WORK)
    return ["undo"]


def state(project):
    return project.tree(times=False, git=False), project.sh(
        "git for-each-ref --format='%(refname)'; find .git -name '*.lock'"
    )


def disturbances(operation, calls, fault, state_parent=None):
    """Yields a project just after each disturbed try, with its old and its new state."""

    def attempt(*options):
        with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory(dir=state_parent) as home:
            project = Project(root, home)
            words = prepare(project, operation)
            old = state(project)
            done = project.call("strace", "-o", f"{root}/trace", *options, "interlock", *words)
            assert "Traceback" not in done.stderr, (options, done.stderr)
            yield project, old, done
            make_removable(root)
            make_removable(home)

    for project, _, done in attempt("-e", f"trace={calls}"):
        assert done.returncode == 0, done.stderr
        new = state(project)
        counts = Counter(re.findall(r"(?m)^(\w+)\(", (project.root / "trace").read_text()))
    for call, total in counts.items():
        # Every step in the workspace, and a spread of the many calls that only touch Interlock's home.
        for number in range(
            1, total + 1, 1 if call in ("renameat2", "rename", "chmod", "symlink") else 1 + total // 5
        ):
            for project, old, done in attempt(
                "-e", f"inject={call}:{fault}:when={number}{'+' * (call == 'pwrite64')}"
            ):
                yield project, old, new, (call, number, done.returncode, done.stderr)


def check_all_or_nothing(*arguments):
    ends = set()
    for project, old, new, (call, number, status, told) in disturbances(*arguments):
        assert project.interlock("ledger", "verify").err == "", (call, number, told)
        assert state(project) in ([new] if status == 0 else [old, new]), (call, number, told)
        ends.add(state(project) == new)
        # Whatever was recovered can still be finished or taken back.
        if state(project) == old and (pending := project.json("pending")):
            project.interlock("approve", pending[0]["id"])
            assert state(project) == new, (call, number, told)
    assert False in ends


@pytest.mark.parametrize(
    "operation", ["run", *(pytest.param(name, marks=pytest.mark.slow) for name in ("approve", "undo"))]
)
def test_killed_at_each_rename(operation):
    check_all_or_nothing(operation, QUICK, "signal=KILL")


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("state_parent", [None, "/dev/shm"])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("operation", ["run", "approve", "undo"])
def test_disturbed_at_each_step(operation, fault, state_parent):
    check_all_or_nothing(operation, EVERY, fault, state_parent)


def crash(project, script, call="renameat2", number=3):
    project.interlock("log")
    assert project.call(
        "strace",
        "-o",
        os.devnull,
        "-e",
        f"inject={call}:signal=KILL:when={number}",
        "interlock",
        "run",
        "-c",
        script,
    ).returncode


def test_a_journal_that_was_being_written_goes_with_its_stage(folder):
    crash(folder, "echo x > new", "rename", 3)
    (draft,) = folder.state.rglob("*.draft")
    assert "journal" in str(draft.relative_to(folder.state))
    assert folder.json("log")[0]["state"] == "failed"
    assert not list(folder.state.rglob("*.draft"))


def test_a_crash_after_the_record_keeps_the_landing(project):
    crash(project, "echo x >> README.md", "rmdir", 1)
    assert os.listdir(project.state / "journals")
    assert project.json("log")[0]["state"] == "committed"
    project.interlock("undo")
    assert project.sh("git diff README.md") == ""


def test_a_state_that_recovery_cannot_explain_halts(project):
    old = project.tree()
    crash(project, "for f in assets/*; do echo agent >> $f; done")
    project.sh("echo mine >> assets/a.svg")
    result = project.run("echo ran")
    assert (result.status, result.out) == (125, "")
    assert "assets/a.svg has changed since" in result.err
    project.interlock("recover", status=1)
    rescued = project.interlock("recover", "--keep-edits").out.split()[-1]
    assert (project / "assets/a.svg").read_text() == "image a\nagent\nmine\n"
    assert Path(rescued + str(project / "assets/a.svg")).read_text() == "image a\n"
    assert project.tree() | {"assets/a.svg": None} == old | {"assets/a.svg": None}
    project.lands("true")


def test_a_killed_run_lands_nothing(project):
    before = project.tree()
    process = project.start("run", "-c", "echo x >> README.md; echo ready; sleep 60")
    assert process.stdout.readline() == "ready\n"
    assert project.json("log")[0]["state"] == "running"
    process.kill()
    process.communicate()
    assert project.json("log")[0]["state"] == "failed"
    assert (project.tree(), os.listdir(project.state / "stages")) == (before, [])


def test_an_edit_in_the_last_instant_is_put_back(project):
    """The editor saves between the check for conflicts and the swap."""
    project.interlock("log")
    command = [
        "strace",
        "-o",
        os.devnull,
        "-e",
        "inject=renameat2:delay_enter=1500000:when=1",
        "interlock",
        "run",
        "-c",
        "echo agent >> README.md",
    ]
    watcher = f"until ls {project.state}/journals | grep -qvF .; do sleep 0.02; done 2>/dev/null; echo user >> README.md"
    done = project.call("bash", "-c", f'({watcher}) & "$@"', "-", *command)
    assert done.returncode == 75, done.stderr
    assert (project / "README.md").read_text() == "# App\nRun it.\nuser\n"


def fill_a_real_disk(root):
    """Runs in a mount namespace in which `root` is a small file system."""
    ends = set()
    for free in (0, 8, 24, 48, 96, 160, 256, 1024):
        project = Project(f"{root}/{free}")
        project.sh("mkdir old; echo a > old/a; echo b > edit")
        project.lands("true")
        old = project.tree(times=False)
        space = os.statvfs(root)
        Path(root, "filler").write_bytes(bytes(max(space.f_bavail * space.f_frsize - free * 1024, 0)))
        result = project.interlock("run", "-c", "set -e; echo c >> edit; rm old/a; touch new", status=None)
        Path(root, "filler").unlink()
        project.interlock("ledger", "verify")
        if result.status in (75, 125):
            assert project.tree(times=False) == old, result
        elif result.status == 0:
            assert set(project.tree()) == {"old", "edit", "new"}
            project.interlock("undo")
            assert tree(project.path, times=False) == old
        ends.add(result.status)
        shutil.rmtree(project.root)
    assert {0, 125} <= ends


def test_a_full_disk(folder):
    (disk := folder.root / "disk").mkdir()
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); from gate.test_crashes import *; fill_a_real_disk({str(disk)!r})"
    mount = f'mount -t tmpfs -o size=8m disk {disk} && exec unshare --map-user={os.getuid()} --map-group={os.getgid()} "$@"'
    done = folder.call("unshare", "-rm", "sh", "-c", mount, "-", sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
