"""Starts and stops the daemon."""

import fcntl
import os
import sys
from contextlib import closing, suppress

from interlock import client
from interlock.gate.outbox import waking
from interlock.gate.place import Place
from interlock.model.errors import InterlockError

_STARTING = "daemon.starting"
# The package's folder comes last on the path, for a user-level installation that isolated mode leaves out.
_PROGRAM = (
    "import sys; sys.path.append(sys.argv[2]); from interlock.daemon.server import serve; serve(sys.argv[1])"
)


def start() -> None:
    """Start one for the next command. Everything works without it, so a failure is not reported."""
    with suppress(OSError, InterlockError):
        home = Place.here().state
        os.makedirs(home, 0o700, exist_ok=True)  # A client that only gives orders records nothing.
        with open(f"{home}/{_STARTING}", "ab") as lock:
            # The daemon inherits the lock and keeps it until it listens, so only one starts at a time.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            streams = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (1, 2)]
            # A pipe that our caller waits on must not stay open in the daemon.
            others = [(os.POSIX_SPAWN_CLOSE, fd) for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2]
            os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-X", "utf8", "-c", _PROGRAM, home, client.__file__.rsplit("/", 2)[0]],
                {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                file_actions=[(os.POSIX_SPAWN_DUP2, lock.fileno(), 0), *streams, *others],
                setsid=True,
                setsigdef=client.SIGNALS,
                setsigmask=[],
            )
        # For notifications that a crash or a restart of the machine has left unsent.
        waking.wake(home)


def stop(home: str) -> bool:
    """With the deliverer. False if no daemon was running. Commands that it has begun run to their end."""
    with suppress(OSError), open(f"{home}/{_STARTING}", "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    try:
        with closing(client.connect(home)) as connection:
            client.send(connection, (None, [], {}, []))
            connection.recv(1)
            connection.recv(1)  # Returns when the process has gone.
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        return False
    finally:
        waking.Post(home).stop()
    return True
