"""Spin searches every state of gate/protocol.pml, and finds a violation once any guard is out."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import interlock

MODEL = Path(interlock.__file__).parent / "gate/protocol.pml"
BOUNDS = {
    "one run": "TRIES=1 APPROVERS=2 FAULTS=2 EVENTS=1",
    "two runs": "TRIES=2 APPROVERS=1 FAULTS=1 EVENTS=1",
    "three tries": "ASKING TRIES=3 APPROVERS=1 FAULTS=0 EVENTS=1",
    "two answers": "ASKING TRIES=2 APPROVERS=2 FAULTS=1 EVENTS=1",
}
FILES, APPROVAL = "assertion violated 0", "by_another"
OFF = {
    "INTENT": ("one run", "violated (row[a]=="),
    "OCCUPY": ("one run", "violated (row[a]=="),
    "ASKED_ALREADY": ("two answers", "(row[b]!="),
    "COMPARE_AND_SWAP": ("three tries", APPROVAL),
    "ANOTHER_APPROVES": ("two answers", APPROVAL),
    "EXPIRY": ("two answers", APPROVAL),
    "HALT": ("two answers", APPROVAL),
    "FINGERPRINT": ("two answers", "fingerprint[q]==fingerprint[a]"),
    "LOCK": ("two runs", FILES),
    "REBASE": ("one run", FILES),
    "JOURNAL": ("one run", FILES),
    "CHECK_AFTER_SWAP": ("one run", FILES),
    "STORE_DECIDES": ("one run", FILES),
    "CHECK_AFTER_REVERT": ("one run", FILES),
    "CHECK_OF_EARLIER_REVERT": ("one run", FILES),
    "KEPT_FOR_RECOVERY": ("one run", FILES),
}
needs_spin = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")), reason="needs spin and gcc"
)


def search(folder, definitions):
    shutil.copy(MODEL, folder)
    for argv in (
        ["spin", *(f"-D{each}" for each in definitions.split()), "-a", MODEL.name],
        ["gcc", "-w", "-DSAFETY", "-DCOLLAPSE", "-DMEMLIM=1024", "-o", "pan", "pan.c"],
        ["./pan", "-n"],
    ):
        done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_guard_of_the_model_is_tried():
    assert set(re.findall(r"\bOFF_(\w+)", MODEL.read_text())) == set(OFF)


@needs_spin
@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("bounds", BOUNDS.values(), ids=BOUNDS)
def test_no_state_breaks_a_promise(tmp_path, bounds):
    found = search(tmp_path, bounds)
    print(found)
    assert "errors: 0\n" in found and "Full statespace search" in found
    assert not re.search("not completed|too small|out of memory|MEMLIM", found)


@needs_spin
@pytest.mark.slow
@pytest.mark.parametrize("guard", OFF)
def test_spin_finds_the_violation_with_a_guard_off(tmp_path, guard):
    bounds, violated = OFF[guard]
    found = search(tmp_path, f"{BOUNDS[bounds]} OFF_{guard}")
    assert violated in "".join(re.findall("pan:1: (assertion violated .*)", found)), found
