"""Drives the installed `interlock` command in a scratch folder, as a user would."""

import json
import os
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import preloaded
import pytest

BIN = Path(sys.executable).parent
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[advice]\ndetachedHead = false\n"


class Result:
    def __init__(self, process, report=None):
        self.status, self.out, self.err = process.returncode, process.stdout, process.stderr
        self.report = report

    def __getattr__(self, name):
        return self.report[name]

    def __repr__(self):
        return f"<status {self.status}\n{self.out}\n{self.err}\n{self.report}>"


class Project:
    def __init__(self, root, state=None):
        self.root = Path(root)
        self.path = self.root / "app"
        self.home = self.root / "home"
        self.state = Path(state or self.root / "state")
        self.path.mkdir(parents=True)
        self.home.mkdir()
        (self.home / ".gitconfig").write_text(GIT_CONFIG)
        self.env = {
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "INTERLOCK_HOME": str(self.state),
            "LANG": "C.UTF-8",
            "INTERLOCK_NO_DAEMON": "1",
            **{
                name: os.environ[name] for name in ("PYTHONPATH", "PYTHONPYCACHEPREFIX") if name in os.environ
            },
        }

    def __truediv__(self, name):
        return self.path / name

    def call(self, *argv, env=None, cwd=None, input=""):
        argv, env = [str(word) for word in argv], self.env | (env or {})
        if preloaded.suits(argv, env, self.env):
            return preloaded.run(argv, env, cwd or self.path, input)
        return subprocess.run(
            argv,
            cwd=cwd or self.path,
            env=env,
            input=input,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            check=False,
        )

    def sh(self, script, **options):
        """Runs outside Interlock, as the user or their editor would."""
        done = self.call("bash", "-ec", script, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def interlock(self, *words, status=0, **options):
        result = Result(self.call("interlock", *words, **options))
        assert status is None or result.status == status, result
        assert "Traceback" not in result.err, result
        return result

    def json(self, *words):
        return json.loads(self.interlock(*words, "--json").out)

    def run(self, script, *flags, **options):
        report = self.root / f"report-{os.urandom(4).hex()}.json"
        command = ["-c", script] if isinstance(script, str) else ["--", *script]
        result = self.interlock("run", "--report", report, *flags, *command, status=None, **options)
        result.report = json.loads(report.read_text())
        return result

    def lands(self, script, *flags, **options):
        result = self.run(script, *flags, **options)
        assert (result.status, result.outcome) == (0, "committed"), result
        return result

    def held(self, script, *rules, **options):
        before = self.tree()
        result = self.run(script, **options)
        assert (result.status, result.outcome) == (75, "held"), result
        assert set(rules) <= set(result.rules), result
        assert self.tree() == before
        return result

    def start(self, *words, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            ["interlock", *map(str, words)], cwd=self.path, env=self.env, **pipes | options
        )

    @contextmanager
    def during(self, first, then=":"):
        """The block runs after the script's first part and before its second. Yields the result, filled in later."""
        report = self.root / f"report-{os.urandom(4).hex()}.json"
        process = self.start("run", "--report", report, "-c", f"{first}\necho ready; read -r _\n{then}")
        result = Result(process)
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield result
        finally:
            result.out, result.err = process.communicate("\n")
        result.status, result.report = process.returncode, json.loads(report.read_text())

    def policy(self, text):
        self.state.mkdir(mode=0o700, exist_ok=True)
        (self.state / "policy.toml").write_text(text)

    def tree(self, **options):
        return tree(self.path, **options)

    def git_state(self):
        return self.sh(
            "git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD; git stash list; git ls-files -s;"
            "git --no-optional-locks status --porcelain; git fsck --no-dangling --no-progress"
        )

    def warm(self):
        """From here on, commands go through the daemon."""
        self.env.pop("INTERLOCK_NO_DAEMON", None)
        self.interlock("check", "-c", "true")
        self.sh("flock $INTERLOCK_HOME/daemon.starting true")
        return self

    @contextmanager
    def refusing(self, writes):
        """Those fail as on a full disk. Name them as a trigger does: `UPDATE ON actions`."""
        if (self.state / "database").exists():
            pytest.skip("the trigger is SQLite's")
        with closing(sqlite3.connect(self.state / "interlock.db")) as database:
            database.execute(
                f"CREATE TRIGGER broken BEFORE {writes} BEGIN SELECT RAISE(ABORT, 'no room'); END"
            )
            try:
                yield
            finally:
                database.execute("DROP TRIGGER broken")

    def wait_for_pending(self):
        deadline = time.monotonic() + 60
        while not (pending := self.json("pending")):
            assert time.monotonic() < deadline
        return pending[0]["id"]


def tree(top, *, times=True, git=True):
    """Everything about a folder that a landing or an undo must keep."""
    found = {}
    folders = [str(top)]
    while folders:
        for item in os.scandir(folders.pop()):
            if item.name == ".git" and not git:
                continue
            status = item.stat(follow_symlinks=False)
            content = None
            if item.is_symlink():
                content = os.readlink(item.path)
            elif item.is_dir() and os.access(item.path, os.R_OK | os.X_OK):
                folders.append(item.path)
            elif item.is_file() and os.access(item.path, os.R_OK):
                content = Path(item.path).read_bytes(), os.listxattr(item.path)
            mtime = status.st_mtime_ns if times and not stat.S_ISDIR(status.st_mode) else None
            found[os.path.relpath(item.path, top)] = (stat.filemode(status.st_mode), content, mtime)
    return found


def make_removable(top):
    subprocess.run(["chmod", "-R", "u+rwX", top], check=False, capture_output=True)
