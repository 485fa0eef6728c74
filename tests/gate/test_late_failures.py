"""Interlock fails after the command has run. Nothing may be lost, and nobody may be told to run it again."""

import json
import os
import subprocess
import sys

import pytest
from skill_lab import write_skill

from interlock.gate.home import Home

pytestmark = pytest.mark.slow


def failing(project, injection, *words):
    """Run with a system call made to fail, in Interlock's own process."""
    report = project.root / "report.json"
    strace = ["strace", "-o", os.devnull, "-e", f"inject={injection}"]
    done = project.call(*strace, "interlock", "run", "--report", report, *words)
    assert "has not run" not in done.stderr
    assert "Traceback" not in done.stderr
    return done, json.loads(report.read_text())


def test_a_landing_keeps_its_undo_when_its_processes_cannot_be_looked_after(project):
    project.lands("true")
    project.sh("echo only copy > notes.txt; touch $INTERLOCK_HOME/logs")
    result = project.lands("echo replaced > notes.txt; sleep 60 &")
    assert "Afterwards, Interlock failed" in result.err
    assert (project / "notes.txt").read_text() == "replaced\n"
    assert project.json("ps") == []
    project.interlock("undo")
    assert (project / "notes.txt").read_text() == "only copy\n"


def test_an_empty_stage_that_cannot_be_removed_fails_no_command(project):
    done, report = failing(project, "rmdir:error=EIO", "-c", "exit 3")
    assert (done.returncode, report["outcome"], done.stderr) == (3, "committed", "")


def test_a_landing_that_cannot_be_rolled_back_says_that_the_command_ran(project):
    before = project.tree()
    done, report = failing(project, "renameat2:error=EIO:when=2+", "-c", "echo x | tee -a assets/*; exit 3")
    assert (done.returncode, report["outcome"], report["exit_code"]) == (125, "failed", 3)
    assert "interlock recover" in done.stderr
    assert "were not applied" not in done.stderr
    assert any("may be in the workspace" in note for note in report["notes"])
    project.interlock("recover")
    assert project.tree() == before


def test_a_run_outside_whose_outcome_cannot_be_recorded_keeps_its_status(project):
    script = "echo ran >> ../sent; exit 3"
    project.interlock("approve", project.run(script, "--unconfined").id)
    with project.refusing("UPDATE ON actions WHEN new.state = 'committed'"):
        result = project.run(script, "--unconfined")
    assert (project.root / "sent").read_text() == "ran\n"
    assert (result.status, result.exit_code) == (3, 3)
    assert "not recorded" in result.err


@pytest.mark.parametrize("change", ["UPDATE actions SET state = 'denied'", "DELETE FROM actions"])
def test_a_wait_reports_no_landing_that_has_not_happened(project, change):
    project.sh("echo work > note1.txt")
    report = project.root / "report.json"
    process = project.start("run", "--wait", "60", "--report", report, "-c", "rm note?.txt")
    while "Waiting" not in (line := process.stderr.readline()):
        assert line
    Home(str(project.state)).store.write(lambda tx: tx.execute(change, ()))
    assert "has not run" not in process.communicate()[1]
    assert process.returncode == 75
    assert json.loads(report.read_text())["exit_code"] == 0


def test_another_landing_that_is_stuck_is_not_taken_for_this_one(project):
    process = project.start("run", "-c", "echo begun >&2; read line; touch mine", stdin=subprocess.PIPE)
    assert process.stderr.readline() == "begun\n"
    failing(project, "renameat2:error=EIO:when=2+", "-c", "echo x | tee -a assets/*")
    project.sh("echo edited | tee -a assets/*")
    said = process.communicate("\n")[1]
    assert process.returncode == 125 and "interlock recover" in said
    assert "were not applied" in said and "may be in the workspace" not in said


LOSES_THE_ANSWER = """
import sys
from interlock.client import main
from interlock.ledger import Ledger
from interlock.model.errors import LedgerError

def write(ledger, entry, *more, real=Ledger.write):
    written = real(ledger, entry, *more)
    if entry.kind == "outcome":
        raise LedgerError("the connection was lost at the commit")
    return written

Ledger.write = write
sys.exit(main())
"""


def test_a_hold_that_is_durable_though_its_write_has_failed_keeps_its_stage(project):
    project.sh("echo work > note1.txt")
    done = project.call(sys.executable, "-c", LOSES_THE_ANSWER, "run", "-c", "rm note?.txt; echo new > made")
    assert done.returncode == 75 and "lost at the commit" in done.stderr
    project.interlock("approve", project.json("pending")[0]["id"])
    assert (project / "made").read_text() == "new\n"


NO_ROOM_FOR_A_SECOND_STEP = """
import os, sys
from interlock.client import main

def mkdir(path, *more, real=os.mkdir, **options):
    if str(path).endswith("/step-1"):
        raise OSError(28, "No space left on device")
    real(path, *more, **options)

os.mkdir = mkdir
sys.exit(main())
"""


def test_a_step_that_cannot_start_does_not_hide_that_the_first_has_run(folder):
    toml = '[pathway.go]\nsummary = "Two steps."\nsteps = ["a.sh", "b.sh"]\n'
    steps = {"a.sh": "#!/bin/sh\necho first\n", "b.sh": "#!/bin/sh\necho second\n", "count.sh": None}
    folder.interlock("skill", "add", write_skill(folder.root / "two", toml, steps))
    done = folder.call(sys.executable, "-c", NO_ROOM_FOR_A_SECOND_STEP, "skill", "run", "two/go")
    assert (done.returncode, done.stdout) == (1, "first\n")
    assert "b.sh could not start" in done.stderr and "has not run" not in done.stderr
