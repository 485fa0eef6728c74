"""A scratch project in which scripts are predicted and, if harmless, also run by the real bash."""

import os
import shutil
import subprocess

from interlock.effects.predict import Context, predict
from interlock.effects.programs.checks import describe
from interlock.model.action import Action
from interlock.model.effect import UNKNOWN_TEXT
from interlock.sandbox.machine import RealFiles

STUBS = {"mark": 0, "ok": 0, "no": 1}
HARMLESS = [
    "bash",
    "sh",
    "env",
    "xargs",
    "find",
    "cat",
    "timeout",
    "nice",
    "nohup",
    "seq",
    "dirname",
    "basename",
]


class Scratch:
    def __init__(self, root):
        self.root, self.home, self.workspace = root, root / "home", root / "app"
        for folder in ("home/notes", "app/src", "app/empty", "app/.git", "bin"):
            (root / folder).mkdir(parents=True)
        for file in ("home/.profile", "home/notes/plan.txt", "app/notes.txt", "app/src/a.py", "app/src/b.py"):
            (root / file).write_text("")
        for name, status in STUBS.items():
            # One write for each call, since the commands of a pipeline run at once.
            record = f'IFS="\x1f"; printf "%s\x1e" "{name}\x1f$#\x1f$*" >> {root}/log; exit {status}'
            (root / "bin" / name).write_text(f"#!/bin/sh\n{record}\n")
            (root / "bin" / name).chmod(0o755)
        for name in HARMLESS:
            (root / "bin" / name).symlink_to(shutil.which(name))
        self.environment = {"HOME": str(self.home), "PATH": str(root / "bin"), "GIVEN": "from env"}

    def predict(self, script=None, argv=()):
        workspace = str(self.workspace)
        action = Action(agent="test", workspace=workspace, cwd=workspace, script=script, argv=argv)
        return predict(action, Context(workspace, workspace, str(self.home), self.environment, RealFiles()))

    def short(self, text):
        text = text.replace(f"{self.workspace}/", "").replace(str(self.workspace), ".")
        return text.replace(str(self.home), "~").replace(UNKNOWN_TEXT, "…")

    def describe(self, script, *kinds):
        """One line for each effect of these kinds, or of any. Wrappers are left out."""
        return [
            describe(effect, str(self.workspace), str(self.home))
            for effect in self.predict(script).effects
            if "wrapper" not in effect.traits and (not kinds or effect.kind in kinds)
        ]

    def run(self, script):
        """The calls of stubs that bash makes. Only stubs and programs that change nothing are on PATH."""
        log = self.root / "log"
        log.write_bytes(b"")
        subprocess.run(
            [self.root / "bin/bash", "--norc", "-c", script],
            cwd=self.workspace,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
        records = [record.split("\x1f") for record in os.fsdecode(log.read_bytes()).split("\x1e")[:-1]]
        return {(name, *words[: int(count)]) for name, count, *words in records}
