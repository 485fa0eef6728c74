"""An approver's desk: a project whose actions are read in this process, and `review` on a pseudo-terminal."""

import fcntl
import os
import re
import struct
import subprocess
import termios
import time
from multiprocessing.connection import wait

from interlock.cli.review.console import SETTLE_SECONDS
from interlock.gate import inbox, remember
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.proposal import Proposal

ASK_MAKE = (
    '[[rule]]\nid = "deploys"\nverdict = "ask"\ncommand = "make"\nreason = "Deploys reach customers."\n'
)


class Desk:
    def __init__(self, project, policy=ASK_MAKE):
        project.policy(policy)
        self.project, self.place = project, Place.of(str(project.path), project.env)
        self.home, self.policy = Home.of(self.place), project.state / "policy.toml"

    def ask(self, command=None, agent="bot", **what):
        answer = Door(self.place, agent).propose(Proposal(command=command, **what))
        assert answer.verdict == "ask", answer
        return answer.id

    def verdict(self, command=None, agent="bot", **what):
        return Door(self.place, agent).check(Proposal(command=command, **what)).verdict

    def row(self, id):
        return self.home.find(id)

    def state(self, id):
        return self.row(id).state

    def item(self, id):
        return inbox.item(self.home, self.place, self.row(id))

    def files(self, id):
        return {node.path: node for node in inbox.all_files(self.home, self.row(id)).entries}

    def diff(self, id, path, *page):
        return inbox.file_diff(self.home, self.row(id), self.files(id)[path].key, *page)

    def draft(self, id, **options):
        return remember.draft(self.home, self.place, self.row(id), **options)

    def save(self, id, digest=None, **options):
        digest = digest or self.draft(id, any_arguments=options.get("any_arguments", False)).digest
        return remember.save(self.home, self.place, self.row(id), digest, **options)


class Terminal:
    def __init__(self, project, *flags, size=(80, 24), ahead=""):
        self.outer, self.inner = os.openpty()
        self.usual, self.output = termios.tcgetattr(self.inner), b""
        self.resize(*size)
        self.send(ahead)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "interlock", "review", *map(str, flags)],
            cwd=project.path,
            env=project.env | {"TERM": "xterm"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.inner),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.outer)
        os.close(self.inner)

    def resize(self, columns, lines):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def send(self, text):
        os.write(self.outer, text.encode())

    def idle(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if wait([self.outer], left):
                self.output += os.read(self.outer, 1 << 16)

    @property
    def rows(self):
        frame = self.output.decode(errors="replace").rpartition("\x1b[1;1H\x1b[2K")[2]
        return re.split(r"\x1b\[\d+;1H\x1b\[2K", re.sub(r"\x1b\[\d+m", "", frame))

    @property
    def screen(self):
        return "\n".join(self.rows)

    def until(self, holds):
        deadline = time.monotonic() + 40
        while not holds():
            assert time.monotonic() < deadline, self.screen
            assert self.process.poll() is None or self.idle(0.1) or holds(), self.screen
            self.idle(0.03)

    def see(self, text):
        self.until(lambda: text in self.screen and re.search("q:|esc:", self.screen))
        return self.screen

    def press(self, key, then):
        self.send(key)
        return self.see(then)

    def answer(self, key, then):
        """After a look at the screen, and again if a busy machine has made the key seem early."""
        while True:
            self.idle(SETTLE_SECONDS + 0.1)
            self.send(key)
            drawn = len(self.output)
            self.until(lambda drawn=drawn: then in self.screen or b"too soon" in self.output[drawn:])
            if then in self.screen:
                return self.see(then)

    def type(self, line):
        if line:
            self.press(line, f"> {line}_")
        self.send("\r")

    def ends(self):
        self.until(lambda: self.process.poll() is not None)
        self.idle(0.02)
        return self.process.returncode

    @property
    def is_restored(self):
        left = self.output.rpartition(b"\x1b[?1049h")[2]
        modes = all(code in left for code in (b"\x1b[?1049l", b"\x1b[?25h", b"\x1b[?7h", b"\x1b[?2004l"))
        return modes and termios.tcgetattr(self.inner) == self.usual
