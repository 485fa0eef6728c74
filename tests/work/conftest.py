import os
import shutil

import pytest
from harness import Project, make_removable, tree
from network_lab import Lab
from package_index import PackageIndex

from interlock.daemon import control


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def index(tmp_path):
    with PackageIndex(tmp_path / "index") as index:
        yield index


@pytest.fixture
def same(tmp_path, index):
    """Does the steps bare and then staged, at one path, and gives the staged project.

    Each step must give the same status, stdout and files, with no question and no change to the home folder.
    """
    root = tmp_path / "twin"

    def begin(setup):
        make_removable(root)
        shutil.rmtree(root, ignore_errors=True)
        project = Project(root)
        date = "2020-01-01T00:00Z"
        project.env |= index.variables | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        project.env["PATH"] += os.pathsep + os.environ["PATH"]
        project.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
        project.sh(f"git init -q -b main\n{setup}\ngit add -A; git commit -q --allow-empty -m First")
        return project

    def state(project, varying):
        files = project.tree(times=False, git=False).items()
        kept = {path: entry for path, entry in files if not any(part in path for part in varying)}
        return kept, project.git_state()

    def compare(setup, *steps, needs=(), varying=(), failing=()):
        for program in needs:
            if not shutil.which(program):
                pytest.skip(f"needs {program}")
        bare, expected = begin(setup), []
        for step in steps:
            done = bare.call("bash", "-c", step)
            assert bool(done.returncode) == (step in failing), done
            expected.append((step, done.returncode, done.stdout, *state(bare, varying)))
        staged = begin(setup)
        staged.policy(f"[network]\nhost_ports = [{index.port}]\n")
        home = tree(staged.warm().home)
        for step, wanted in zip(steps, expected, strict=True):
            done = staged.run(step)
            assert "interlock:" not in done.err, done
            assert (step, done.status, done.out, *state(staged, varying)) == wanted, done
        assert (tree(staged.home), staged.json("pending")) == (home, [])
        return staged

    yield compare
    control.stop(str(root / "state"))
    make_removable(root)
