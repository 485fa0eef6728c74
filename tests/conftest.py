import os

import pytest
from harness import Project, make_removable

from interlock.daemon import control
from interlock.store import close_all


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture(scope="module", autouse=True)
def _closed_stores():
    """One process opens a thousand homes here, and would run out of descriptors."""
    yield
    close_all()


@pytest.fixture
def folder(tmp_path):
    """A workspace that is not a git repository, with a scratch HOME and a scratch home for Interlock."""
    project = Project(tmp_path)
    yield project
    if any(project.state.glob("background/*/*.back")):
        project.interlock("stop", "--everywhere")
    if "INTERLOCK_NO_DAEMON" not in project.env:
        control.stop(str(project.state))
    make_removable(tmp_path)


@pytest.fixture
def project(folder):
    """A repository with two commits, an uncommitted edit, an untracked note and ignored files."""
    folder.sh(
        """
        git init -q -b main
        mkdir src assets notes data
        printf '.env\\ndata/\\nbuild/\\nnode_modules/\\n__pycache__/\\n' > .gitignore
        printf 'def price(net):\\n    return net\\n' > src/price.py
        echo 'def tax(): ...' > src/tax.py
        echo '# App' > README.md
        for name in a b c; do echo "image $name" > assets/$name.svg; done
        git add -A; git commit -qm First; git tag v0.3
        echo 'Run it.' >> README.md; git commit -qam Second
        printf 'def price(net):\\n    return net * 1.2\\n' > src/price.py
        echo 'call the bank' > notes/todo.md
        echo 1,2,3 > data/samples.csv
        for n in $(seq 40); do echo "ITEM_$n=dummy$n"; done > .env
        """
    )
    return folder
