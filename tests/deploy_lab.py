"""Reads the deployment files, and runs their commands with no container engine and no systemd."""

import os
import re
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from harness import BIN

import interlock

ROOT = Path(__file__).parent.parent
WORKFLOW = ROOT / ".github/workflows/release.yml"
UNITS = {name: ROOT / f"deploy/systemd/interlock-{name}.service" for name in ("gateway", "node")}


def _lines(path):
    return [line for line in path.read_text().replace("\\\n", " ").splitlines() if line and line[0] != "#"]


def dockerfile():
    return [line.split(None, 1) for line in _lines(ROOT / "Dockerfile")]


def unit(name):
    settings = defaultdict(list)
    for key, _, value in (line.partition("=") for line in _lines(UNITS[name])):
        settings[key].append(value)
    return settings


def steps():
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release"]
    return {step["name"]: step["run"] for step in job["steps"] if "run" in step}


def compose():
    """With every variable at its default."""
    text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (ROOT / "deploy/compose.yaml").read_text())
    return yaml.safe_load(text.replace("$$", "$"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Box:
    """A read-only root with the given mounts, no capability and no new privileges. It shares the loopback."""

    def __init__(self, log, mounts, env, cwd, renames):
        """`mounts` maps paths inside to real ones. `renames` is applied to the words of commands."""
        self.log, self.renames = log, {"/opt/interlock/bin": str(BIN), "0.0.0.0": "127.0.0.1"} | renames
        self.env = {name: self._rename(value) for name, value in env.items()}
        self.prefix = ["bwrap", "--die-with-parent", "--dev", "/dev", "--bind", "/proc", "/proc"]
        self.prefix += ["--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--dir", "/run"]
        installed = sys.base_prefix, sys.prefix, Path(interlock.__file__).parent.parent
        for path in ("/usr", "/etc", "/sys", "/bin", "/sbin", "/lib", "/lib64", *installed):
            kind = ["--symlink", os.readlink(path)] if os.path.islink(path) else ["--ro-bind-try", path]
            self.prefix += [*kind, path]
        for inside, real in mounts.items():
            if not real.exists():
                real.mkdir(parents=True)
            self.prefix += ["--bind" if real.is_dir() else "--ro-bind", real, inside]
        self.prefix += ["--remount-ro", "/", "--chdir", cwd]

    def _rename(self, word):
        return re.sub("|".join(map(re.escape, self.renames)), lambda found: self.renames[found[0]], word)

    def _argv(self, words):
        return [*self.prefix, *map(self._rename, words)]

    def run(self, *words, input="", check=True):
        done = subprocess.run(self._argv(words), env=self.env, input=input, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    @contextmanager
    def running(self, *words):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                self._argv(words), env=self.env, stdout=log, stderr=log, process_group=0
            )
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def has_said(self, text):
        return text in self.log.read_text()
