"""The deployment files, before their own tools. `scripts/linters.sh` installs those."""

import os
import re
import shutil
import subprocess

import pytest
from deploy_lab import ROOT, UNITS, WORKFLOW, dockerfile, steps
from harness import BIN

pytestmark = pytest.mark.slow


def lint(program, *words, input=""):
    path = os.pathsep.join(filter(None, (os.environ.get("INTERLOCK_TEST_LINTERS"), os.environ["PATH"])))
    if not shutil.which(program, path=path):
        pytest.skip(f"no {program}: set INTERLOCK_TEST_LINTERS to what scripts/linters.sh prints")
    done = subprocess.run(
        [program, *words], env=os.environ | {"PATH": path}, input=input, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def test_workflow():
    assert lint("actionlint", WORKFLOW) == ""


def test_cosign_knows_the_workflows_options():
    calls = re.findall(r"^cosign (\S+) (.*)", steps()["Sign and verify"], re.MULTILINE)
    assert len(calls) == 4
    for command, words in calls:
        known = re.findall(r"--[\w-]+", lint("cosign", command, "--help"))
        assert set(re.findall(r"--[\w-]+", words)) <= set(known)


def test_compose_file():
    assert lint("docker-compose", "--file", ROOT / "deploy/compose.yaml", "config", "--quiet") == ""


def test_shell():
    runs = "\n".join(words for name, words in dockerfile() if name == "RUN")
    assert lint("shellcheck", "--shell=sh", "-", input=runs) == ""
    assert lint("shellcheck", *ROOT.glob("deploy/*.sh"), ROOT / "scripts/linters.sh") == ""


@pytest.mark.parametrize("name", UNITS)
def test_unit(name, tmp_path):
    (copy := tmp_path / UNITS[name].name).write_text(
        UNITS[name].read_text().replace("/opt/interlock/bin", str(BIN))
    )
    assert lint("systemd-analyze", "verify", copy) == ""


def test_users(tmp_path):
    (tmp_path / "etc").mkdir()
    users = ROOT / "deploy/systemd/interlock.sysusers"
    done = subprocess.run(["systemd-sysusers", "--dry-run", "--root", tmp_path, users], capture_output=True)
    for unit in UNITS.values():
        assert f"user '{re.search('User=(.*)', unit.read_text())[1]}'" in done.stderr.decode()
