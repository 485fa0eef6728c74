"""Follows the README and the guides, which need no set-up but their own."""

import re

import pytest
from manual.pages import FOLLOWED, ROOT, blocks, name_of, typed
from manual.reader import Reader

from interlock.daemon import control

pytestmark = pytest.mark.slow

# These change the machine, or are what started this test.
SET_UP = {
    "sudo apt install bubblewrap git pipx",
    "pipx install . && pipx ensurepath",
    "make demo",
    "make test",
}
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


def test_the_demo_tells_its_story(folder):
    assert "An idea that is not committed yet." in folder.sh(str(ROOT / "scripts/demo.sh"))
