"""What can go wrong while a landing is itself being taken back."""

import os
import subprocess
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT = "echo agent >> a; echo agent >> b"


@pytest.fixture
def two_files(folder):
    folder.sh("echo old > a; echo old > b")
    folder.interlock("log")
    return folder


def traced(fault, *words, trace=os.devnull):
    return [
        "strace",
        "-o",
        trace,
        "-e",
        "trace=renameat2",
        "-e",
        f"inject=renameat2:{fault}",
        "interlock",
        *words,
    ]


def crash_between_the_files(project):
    assert project.call(*traced("signal=KILL:when=2", "run", "-c", SCRIPT)).returncode
    assert (project / "a").read_text() == "old\nagent\n"


def test_an_edit_in_the_last_instant_of_a_roll_back_stays(two_files):
    crash_between_the_files(two_files)
    trace = two_files.root / "trace"
    trace.touch()
    argv = traced("delay_enter=2000000:when=1", "recover", trace=trace)
    with subprocess.Popen(argv, cwd=two_files.path, env=two_files.env) as recovery:
        while "renameat2(" not in trace.read_text() and recovery.poll() is None:
            time.sleep(0.01)
        (two_files / "a").write_text("mine\n")
    assert (two_files / "a").read_text() == "mine\n"
    rescued = two_files.interlock("recover", "--keep-edits").out.split()[-1]
    assert Path(rescued + str(two_files / "a")).read_text() == "old\n"


def test_an_edit_that_a_killed_roll_back_has_taken_is_rescued(two_files):
    crash_between_the_files(two_files)
    # As a roll-back leaves them, if it is killed right after it has swapped an edited file away.
    (slot,) = (two_files.state / "stages").rglob("a")
    (two_files / "a").write_text("mine\n")
    two_files.sh(f"mv a ../edited; mv {slot} a; mv ../edited {slot}")
    assert "has changed since" in two_files.interlock("recover", status=1).err
    rescued = two_files.interlock("recover", "--keep-edits").out.split()[-1]
    assert Path(rescued + str(two_files / "a")).read_text() == "mine\n"


def test_a_roll_back_that_fails_keeps_the_replaced_files(two_files):
    before = two_files.tree()
    done = two_files.call(*traced("error=EIO:when=2+", "run", "-c", SCRIPT))
    assert done.returncode == 125, done.stderr
    two_files.interlock("recover")
    assert two_files.tree() == before
