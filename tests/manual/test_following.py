"""Follows the README and the guides, which need no set-up but their own."""

import os
import re
import subprocess

import pytest
from manual.pages import FOLLOWED, ROOT, blocks, name_of, typed
from manual.reader import Reader

from interlock.daemon import control

pytestmark = pytest.mark.slow

INSTALL = "pipx install . && pipx ensurepath"
# These change the machine, have a test of their own, or are what started this test.
SET_UP = {"sudo apt install bubblewrap git pipx", INSTALL, "make demo", "make test"}
SAVING = re.compile(r"(Save|Add) this (?:as|to) `([^`]+)`:$")


@pytest.fixture
def reader(page, folder):
    env = {name: value for name, value in folder.env.items() if not name.startswith("INTERLOCK_")}
    with Reader(page, env, folder.home, folder.root) as reader:
        yield reader
    for database in folder.home.rglob("interlock.db"):
        control.stop(str(database.parent))


@pytest.mark.parametrize("page", FOLLOWED, ids=name_of)
def test_a_page_does_what_it_says(page, reader):
    ran = 0
    for language, text, before in blocks(page):
        if saving := SAVING.search(before):
            reader.save(text, saving[2], "x" if saving[1] == "Save" else "a")
            continue
        assert language == "sh", f"A reader is not told what to do with:\n{text}"
        for command, comment in typed(text):
            if command not in SET_UP:
                reader.enter(command, comment)
                ran += 1
    assert ran > 5


@pytest.mark.timeout(900)
def test_the_readme_installs_a_command_that_works(folder):
    """With today's releases of the dependencies, from pip's index, and not with the lock."""
    assert INSTALL in (ROOT / "README.md").read_text()
    env = {name: value for name, value in os.environ.items() if re.match("PIP_|SSL_|(?i:https_proxy)", name)}
    env |= {
        "HOME": str(folder.home),
        "PATH": "/usr/bin:/bin",
        "SHELL": "/bin/bash",
        "INTERLOCK_NO_DAEMON": "1",
    }
    subprocess.run(["bash", "-c", INSTALL], cwd=ROOT, env=env, check=True)
    new_terminal = ["bash", "-lic", "interlock run -c 'echo idea > notes.md'"]
    subprocess.run(new_terminal, cwd=folder.path, env=env, check=True, start_new_session=True)
    assert (folder.path / "notes.md").read_text() == "idea\n"


def test_the_demo_tells_its_story(folder):
    assert "An idea that is not committed yet." in folder.sh(str(ROOT / "scripts/demo.sh"))
