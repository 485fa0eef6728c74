"""Follows the README and the guides as a reader does: one shell, one line after another.

A line must exit with 0, unless its comment says `exit N`, and must print what follows `prints:`.
"""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
from manual.pages import FOLLOWED, ROOT, blocks, name_of, typed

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
ID = re.compile(r"\b[0-9a-f]{12}(?:[0-9a-f]{52})?\b")


class Reader:
    def __init__(self, shell, screens):
        self.shell, self.screens = shell, screens
        self.id = None
        # The page's ports may be someone else's on this machine.
        with ExitStack() as stack:
            free = {
                port: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for port in ("8642", "8643")
            }
            self.ports = {port: str(each.getsockname()[1]) for port, each in free.items()}

    def enter(self, command, comment=""):
        status = re.match(r"exit (\d+)", comment)
        expected = comment.partition("prints: ")[2]
        line = re.sub(r"\b864[23]\b", lambda port: self.ports[port[0]], command)
        line = re.sub(r"\bID\b", lambda _: self.id, line)
        screen = self.screens / os.urandom(4).hex()
        print(f"{{ {line}\n}} </dev/null >{screen} 2>&1; echo $?", file=self.shell.stdin, flush=True)
        got = int(self.shell.stdout.readline())
        deadline = time.monotonic() + 60
        while command.endswith("&") and expected not in screen.read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        shown = screen.read_text()
        print(f"$ {line}\n{shown}", end="")
        assert got == (int(status[1]) if status else 0), command
        assert expected in shown, command
        if not re.search(r"\bID\b", command) and (printed := ID.search(shown)):
            self.id = printed[0]
        return shown

    def save(self, text, path, mode):
        with open(os.path.join(self.enter("pwd").strip(), path), mode) as file:
            file.write(text)


@pytest.fixture
def reader(folder):
    env = {name: value for name, value in folder.env.items() if not name.startswith("INTERLOCK_")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash"], cwd=folder.home, env=env, start_new_session=True, **pipes) as shell:
        yield Reader(shell, folder.root)
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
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
