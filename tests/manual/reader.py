"""Follows a page as a reader does: in one shell, one line after another.

A line must exit with 0, unless its comment says `exit N`, and must print what follows `prints:`. In a
`console` block it must print the lines below it. In output that a page shows, `…` stands for anything.
"""

import ast
import json
import os
import re
import select
import shlex
import signal
import subprocess
import termios
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from deploy_lab import free_port
from manual.pages import blocks, typed

ID = re.compile(r"\b[0-9a-f]{12}(?:[0-9a-f]{52})?\b")
ELSEWHERE = re.compile(r"\.example\b|(?<!@)\bexample\.|example\.com:|0\.0\.0\.0|/mnt/")
"""What a page makes up. A test must put something of its own in its place."""
PATIENCE = 90


class Line(NamedTuple):
    command: str
    comment: str = ""
    output: str = ""


def lines_of(block):
    if block.language == "sh":
        return [Line(*each) for each in typed(block.text)]
    entries = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", block.text, re.MULTILINE)
    return [Line(*next(typed(command)), output) for command, output in entries]


def is_shown(shown, real):
    """Apart from blanks, ids and placeholders."""

    def plain(text):
        return re.sub(r"(__[A-Z]+)_\w{12}__", r"\1", ID.sub("ID", " ".join(text.split())))

    return re.search(".*".join(map(re.escape, plain(shown).split("…"))), plain(real)) is not None


def is_alike(shown, real):
    """Whether JSON has the same members as a page's, and values of the same types."""
    if isinstance(shown, dict):
        return shown.keys() == real.keys() and all(is_alike(shown[name], real[name]) for name in shown)
    if isinstance(shown, list):
        return isinstance(real, list) and all(map(is_alike, shown, real)) and bool(shown) == bool(real)
    return type(shown) is type(real)


class Reader(ExitStack):
    def __init__(self, page, env, cwd, screens, left_out=()):
        super().__init__()
        self.screens, self.id = screens, None
        self.unread = [each for each in blocks(page) if not any(part in each.text for part in left_out)]
        self.words = {port: str(free_port()) for port in ("8642", "8643")}
        """What stands in place of the page's words. Its ports may be someone else's on this machine."""
        self.serving = {}
        """By a part of each line that does not end, what it prints once it is ready."""
        self.hidden = {}
        """By a part of each line that prompts, what is typed."""
        self._lines = []
        self._keyboard, self._terminal = os.openpty()
        for end in (self._keyboard, self._terminal):
            self.callback(os.close, end)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._shell = self.enter_context(
            subprocess.Popen(
                ["bash", "-o", "pipefail"],
                cwd=cwd,
                env=env,
                start_new_session=True,
                pass_fds=[self._terminal],
                **pipes,
            )
        )
        self.callback(self._end)

    def _end(self):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)

    @property
    def left(self):
        return [line.command for line in self._lines] + [block.text for block in self.unread]

    def filled(self, text):
        words = {"ID": self.id, **self.words} if self.id else self.words
        whole = (
            r"(?<!\w)" * word[0].isalnum() + re.escape(word) + r"(?!\w)" * word[-1].isalnum()
            for word in sorted(words, key=len, reverse=True)
        )
        return re.sub("|".join(whole), lambda found: str(words[found[0]]), text)

    def take(self, part):
        """The text of the first block that has this part. The caller answers for it from then on."""
        block = next((each for each in self.unread if part in each.text), None)
        assert block, f"The page has no further block with: {part}"
        self.unread.remove(block)
        return self.filled(block.text)

    def follow(self, through=None):
        """Enters the page's next lines, up to the one with this part, or else all. Returns the last's output."""
        shown = None
        while True:
            if not self._lines:
                block = next((each for each in self.unread if each.language in ("sh", "console")), None)
                if block is None:
                    assert through is None and shown is not None, f"The page has no further line: {through}"
                    return shown
                self.unread.remove(block)
                self._lines = lines_of(block)
            line = self._lines.pop(0)
            shown = self.enter(*line)
            if through is not None and through in line.command:
                return shown

    def enter(self, command, comment="", output=""):
        status, expected = re.match(r"exit (\d+)", comment), comment.partition("prints: ")[2]
        line, screen = self.filled(command), self.screens / os.urandom(4).hex()
        assert not ELSEWHERE.search(line), f"This would leave the test's own folder and servers: {line}"
        if ready := next((text for part, text in self.serving.items() if part in command), None):
            line, expected = f"{line.removesuffix('&')} &", ready
        reply = next((text for part, text in self.hidden.items() if part in command), None)
        stdin = "/dev/null" if reply is None else f"&{self._terminal}"
        screen.touch()
        print(f"{{ {line}\n}} <{stdin} >{screen} 2>&1; echo $?", file=self._shell.stdin, flush=True)
        deadline, answered = time.monotonic() + PATIENCE, ""
        while not select.select([self._shell.stdout], [], [], 0.05)[0]:
            assert time.monotonic() < deadline, f"{line}\n{screen.read_text()}"
            is_hiding = not termios.tcgetattr(self._terminal)[3] & termios.ECHO
            if reply and is_hiding and (prompt := screen.read_text()) != answered and prompt.endswith(": "):
                os.write(self._keyboard, f"{reply}\n".encode())
                answered = prompt
        got = int(self._shell.stdout.readline())
        while line.endswith("&") and expected not in screen.read_text() and time.monotonic() < deadline:
            if "interlock: error:" in screen.read_text():
                break
            time.sleep(0.05)
        shown = screen.read_text()
        print(f"$ {line}\n{shown}", end="")
        assert got == (int(status[1]) if status else 0), command
        assert expected in shown, command
        assert is_shown(self.filled(output), shown), command
        if not re.search(r"\bID\b", command) and (printed := ID.search(shown)):
            self.id = printed[0]
        return shown

    def move_to(self, project):
        """As if to another machine."""
        variables = (f"{name}={shlex.quote(project.env[name])}" for name in ("HOME", "INTERLOCK_HOME"))
        self.enter(f"cd {shlex.quote(str(project.path))} && export {' '.join(variables)}")

    def save(self, text, path, mode):
        with open(os.path.join(self.enter("pwd").strip(), path), mode) as file:
            file.write(text)

    def shows(self, part, real):
        assert is_shown(shown := self.take(part), real), f"{shown}\nis not in\n{real}"

    def shows_json(self, part, real):
        assert is_alike(shown := json.loads(self.take(part)), real), f"{shown}\nis unlike\n{real}"

    async def python_async(self, part, names):
        """Runs a block, which may await. `names` has what it leaves to the reader, and gets what it defines."""
        if awaited := eval(compile(self.take(part), part, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
            await awaited
        return names

    def python(self, part, names):
        exec(compile(self.take(part), part, "exec"), names)
        return names
