"""Switches each guard of guards.toml off in a private copy of the package, and sees its test fail."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

import interlock

PACKAGE, TESTS = Path(interlock.__file__).parent, Path(__file__).parents[1]
BROKEN = re.compile(r"Traceback \(most|a fault in Interlock|(Import|ModuleNotFound|Name|Syntax)Error")
"""Tests assert that a command did not crash, so an edit that only breaks it fails an assertion too."""


class Guard(msgspec.Struct, forbid_unknown_fields=True):
    promise: int
    file: str
    on: str
    off: str
    test: str
    fails: str

    def switched_off(self, source):
        assert source.count(self.on) == 1, f"{self.file} has changed: bring guards.toml up to date"
        return source.replace(self.on, self.off)


GUARDS = msgspec.convert(tomllib.loads((TESTS / "guards/guards.toml").read_text()), dict[str, Guard])
each_guard = pytest.mark.parametrize(
    "guard", GUARDS.values(), ids=[f"{guard.promise}-{name}" for name, guard in GUARDS.items()]
)


def test_every_promise_has_a_guard():
    assert {guard.promise for guard in GUARDS.values()} == set(range(1, 10))


@each_guard
def test_the_edit_still_applies(guard):
    compile(guard.switched_off((PACKAGE / guard.file).read_text()), guard.file, "exec")
    file, name = guard.test.partition("[")[0].split("::")
    assert f"def {name}(" in (TESTS / file).read_text()


def failure_of(test, copy, scratch):
    """The message of the test's failure, or None if it passes. A skip or an error in a fixture is neither."""
    report = scratch.with_suffix(".xml")
    options = ["-m", "", "-vv", f"--basetemp={scratch}", f"--junitxml={report}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", f"{TESTS}/{test}", *options],
        env=os.environ | {"PYTHONPATH": str(copy), "PYTEST_ADDOPTS": ""},
        cwd=TESTS.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    # A fixture that objects afterwards gives the same test a second entry.
    cases = list(ElementTree.parse(report).iter("testcase"))
    assert len({case.get("name") for case in cases}) == 1, f"{test} must name one test"
    remarks = [each for case in cases for each in case]
    assert not remarks or remarks[0].tag == "failure", done.stdout
    return remarks[0].get("message") if remarks else None


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("src")
    shutil.copytree(PACKAGE, folder / "interlock", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


@pytest.mark.slow
@pytest.mark.timeout(600)
@each_guard
def test_the_test_fails_with_the_guard_off(guard, copy, tmp_path_factory):
    # Short, because sockets are made beneath it.
    scratch = tmp_path_factory.mktemp("g")
    assert failure_of(guard.test, copy, scratch / "on") is None

    file = copy / "interlock" / guard.file
    source = file.read_text()
    file.write_text(guard.switched_off(source))
    try:
        failure = failure_of(guard.test, copy, scratch / "off")
    finally:
        file.write_text(source)
    assert failure is not None, f"{guard.test} passes without its guard"
    assert failure.startswith(("AssertionError", "assert ", "Failed: DID NOT RAISE")), failure
    assert guard.fails in failure and not BROKEN.search(failure), failure
