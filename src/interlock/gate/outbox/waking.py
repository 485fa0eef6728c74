"""Starts the deliverer when there is something to send. It is a process of its own, so no decision waits."""

import os
import sys
import time
from contextlib import suppress
from typing import BinaryIO

from interlock import client
from interlock.model.errors import PolicyError
from interlock.policy.source import Source, policy_document

_PROGRAM = (
    "import sys; sys.path.append(sys.argv[3]); "
    "from interlock.notify.deliverer import main; main(sys.argv[1], int(sys.argv[2]))"
)
_PASSED = ("LD_LIBRARY_PATH", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
"""The starter may be an agent's. Its other variables could be credentials, or lead messages astray."""
_RESTART_SECONDS = 30
"""So that a deliverer that cannot run is not started over and over."""


class Post:
    """The files through which one home's processes and its deliverer know of each other."""

    def __init__(self, home: str | os.PathLike[str]) -> None:
        self.home = os.fspath(home)
        self.lease = f"{self.home}/outbox.lease"
        """The deliverer keeps this locked, and leaves if it is removed."""
        self.due = f"{self.home}/outbox.due"
        """There from a wake until all is sent."""
        self.known = f"{self.home}/outbox.known"
        """There while the database knows of receivers."""
        self.log = f"{self.home}/outbox.log"
        """What the last deliverer said, if it failed."""
        self.muted = f"{self.home}/outbox.muted"

    def take_lease(self) -> BinaryIO | None:
        import fcntl

        lease = open(self.lease, "ab", opener=_private)  # noqa: SIM115
        try:
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lease.close()
            return None
        return lease

    def start(self) -> None:
        """Unless a deliverer runs. The lease is handed down, so a storm of wakes starts only one."""
        if (lease := self.take_lease()) is None:
            return
        import subprocess

        with lease, open(self.log, "wb", opener=_private) as log:
            os.utime(self.lease)
            python = [sys.executable, "-I", "-X", "utf8", "-c", _PROGRAM]
            arguments = [self.home, str(lease.fileno()), client.__file__.rsplit("/", 2)[0]]
            # Through a shell that leaves at once, so that the caller has no child to wait for.
            subprocess.call(
                ["/bin/sh", "-c", '"$@" &', "sh", *python, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[lease.fileno()],
                cwd="/",
                env={name: value for name, value in os.environ.items() if name in _PASSED},
                start_new_session=True,
            )

    def stop(self) -> None:
        """Return when the deliverer has left. What waits is sent by the next one."""
        with suppress(FileNotFoundError, NotADirectoryError), open(self.lease, "rb") as lease:
            import fcntl

            os.unlink(self.lease)
            fcntl.flock(lease, fcntl.LOCK_SH)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def touch(path: str) -> None:
    open(path, "ab", opener=_private).close()


def _names_receivers(path: str) -> bool:
    with open(path, "rb") as file:
        data = file.read()
    return b"notify" in data and "notify" in policy_document(Source(path, data))


def wake(home: str | os.PathLike[str], *, in_any_case: bool = False) -> None:
    """Call this after a record that may be news. It never fails: the record stays for the next wake."""
    post = Post(home)
    if sys.platform == "win32" or os.path.exists(post.muted):
        return
    with suppress(OSError, ValueError, PolicyError):
        # A deliverer must also hear that the receivers are gone, or it would catch up when they return.
        if in_any_case or os.path.exists(post.known) or _names_receivers(f"{post.home}/policy.toml"):
            touch(post.due)
            post.start()


def revive(home: str | os.PathLike[str]) -> bool:
    """For a lasting process to call now and then: replace a deliverer that died. True while work is left."""
    post = Post(home)
    if not os.path.exists(post.due):
        return False
    with suppress(OSError):
        if (
            not os.path.exists(post.lease)
            or abs(time.time() - os.stat(post.lease).st_mtime) > _RESTART_SECONDS
        ):
            post.start()
    return True


def mute(home: str | os.PathLike[str]) -> None:
    """For a home that tests use with a real policy."""
    touch(Post(home).muted)
