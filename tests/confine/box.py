"""A scratch home, workspace and state, and a way to run commands confined in them."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interlock.model.errors import SandboxError
from interlock.model.settings import SandboxSettings
from interlock.sandbox.confine import Exit, Layer, Spec

DRIVER = Path(__file__).with_name("driver.py")


@dataclass
class Result:
    exit: Exit
    out: str
    err: str


class Box:
    def __init__(self, root):
        self.root = root
        self.home, self.workspace, self.state = root / "home", root / "projects/app", root / "state"
        self.outside = root / "projects/other"
        for folder in (self.home, self.workspace, self.outside, self.state / "tmp"):
            folder.mkdir(parents=True)
        self.runs = 0

    def prepare(self, command, *, env=(), staged=True, prelude="", then="", spec=(), **settings):
        """The argv that runs `command`, which is a bash script or an argv.

        The driver runs the Python in `prelude` beforehand, and that in `then` if processes are `left`.
        """
        self.runs += 1
        stage = self.state / f"stage-{self.runs}"
        self.upper, self.exchange = stage / "upper", stage / "exchange"
        for name in ("upper", "work", "scratch"):
            (stage / name).mkdir(parents=True)
        workspace = str(self.workspace)
        spec = Spec(
            argv=["bash", "--norc", "-c", command] if isinstance(command, str) else command,
            cwd=workspace,
            environment={"PATH": os.environ["PATH"], "HOME": str(self.home), "LC_ALL": "C", **dict(env)},
            workspace=workspace,
            layers=(Layer(workspace, str(self.upper), str(stage / "work")),) if staged else (),
            tmp=str(self.state / "tmp"),
            caches=str(self.state / "caches"),
            scratch=str(stage / "scratch"),
            state=str(self.state),
            settings=SandboxSettings(**settings),
            **dict(spec),
        )
        self.exchange.write_bytes(pickle.dumps(spec))
        return [sys.executable, str(DRIVER), str(self.exchange), prelude, then]

    def outcome(self):
        outcome = pickle.loads(self.exchange.read_bytes())
        if isinstance(outcome, SandboxError):
            raise outcome
        assert isinstance(outcome, Exit), "the driver did not finish"
        return outcome

    def run(self, command, *, stdin=subprocess.DEVNULL, pass_fds=(), **options):
        done = subprocess.run(
            self.prepare(command, **options),
            stdin=stdin,
            pass_fds=pass_fds,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            start_new_session=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return Result(self.outcome(), done.stdout, done.stderr)

    def output(self, command, **options):
        result = self.run(command, **options)
        assert result.exit.status == 0, result.err
        return result.out

    def start(self, command, **options):
        """Start a script that prints one line when it is ready, and wait for that line."""
        process = subprocess.Popen(
            self.prepare(command, **options),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert process.stdout.readline()
        return process

    def processes(self):
        """The processes that have this box's home: those of its commands."""
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if os.fsencode(f"HOME={self.home}") in environ.read_bytes().split(b"\0"):
                    found.append(environ.parent.name)
        return found


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def write(path, text="content"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def with_mount(folder):
    """A prelude that mounts a file system on `folder`, in namespaces of the driver's own."""
    folder.mkdir(parents=True, exist_ok=True)
    return f"""
import os
from interlock.sandbox.confine import linux
user, group = os.geteuid(), os.getegid()
linux.unshare(linux.NEW_USER | linux.NEW_MOUNT)
linux.write("/proc/self/setgroups", b"deny")
linux.write("/proc/self/uid_map", b"%d %d 1" % (user, user))
linux.write("/proc/self/gid_map", b"%d %d 1" % (group, group))
linux.mount("tmpfs", {str(folder)!r})
linux.write({str(folder / "mounted")!r}, b"mounted")
"""
