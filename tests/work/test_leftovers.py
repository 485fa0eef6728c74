"""Bubblewrap's child waits for ever if bubblewrap is killed just after making it."""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

# Bubblewrap writes to descriptor 3 at that very moment, so a full pipe there keeps it waiting.
STALLING = """#!{python}
import fcntl, os, sys, time
if "--unshare-pid" in sys.argv:
    source, sink = os.pipe()
    size = os.write(sink, bytes(fcntl.fcntl(sink, fcntl.F_GETPIPE_SZ)))
    if not os.fork():
        os.close(sink)
        time.sleep(1.5)
        os.read(source, size)
        os.write(3, open(source, "rb").read())
        os._exit(0)
    os.dup2(sink, 3)
os.execv("{real}", ["{real}", *sys.argv[1:]])
"""


def bubblewraps(project):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            words = os.fsdecode(file.read_bytes())
            if (
                words.startswith(shutil.which("bwrap"))
                and "--unshare-pid" in words
                and str(project.state) in words
            ):
                found.append(int(file.parent.name))
    return found


def becomes(project, count):
    deadline = time.monotonic() + 20
    while len(bubblewraps(project)) != count and time.monotonic() < deadline:
        time.sleep(0.02)
    return len(bubblewraps(project)) == count


def test_being_killed_while_the_sandbox_starts_leaves_no_process(folder):
    (stub := folder.root / "bwrap").write_text(
        STALLING.format(python=sys.executable, real=shutil.which("bwrap"))
    )
    stub.chmod(0o755)
    folder.env["PATH"] = f"{folder.root}:{folder.env['PATH']}"
    try:
        with folder.start("run", "--", "touch", "ran") as process:
            assert becomes(folder, 2)
            process.kill()
        assert becomes(folder, 0)
        assert folder.tree() == {}
    finally:
        for pid in bubblewraps(folder):
            os.kill(pid, signal.SIGKILL)
