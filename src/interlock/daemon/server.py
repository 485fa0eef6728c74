"""The daemon: one process at rest, and one more for each command that is running.

Each process serves one request at a time, with the same code as the command line. Before it takes a
request that may last, it makes sure that another one is idle, and forks if none is.
"""

import fcntl
import gc
import os
import resource
import select
import socket
import time
from contextlib import suppress

import click

from interlock import client
from interlock.cli.app import app
from interlock.daemon.context import umask_if_alike
from interlock.daemon.request import Request
from interlock.gate.outbox import waking
from interlock.gate.rules import policies
from interlock.sandbox import afterwards, confine

IDLE_SECONDS = 30 * 60
_SPARE_SECONDS = 20
"""How long a process stays when another one is idle too."""
_LOOK_SECONDS = 5
_MOST_KILOBYTES = 75 << 10
"""Python seldom gives memory back, so a process that has grown past this and its policies leaves."""


def serve(home: str) -> None:
    """Standard input is the starting lock."""
    os.chdir("/")
    with suppress(OSError):
        client.connect(home).close()
        return
    server = _Server(home)
    os.dup2(1, 0)
    server.run()
    afterwards.catch_up()


class _Server:
    def __init__(self, home: str) -> None:
        self._home = home
        self._path = f"{home}/{client.SOCKET}"
        self._installation = client.installation()
        for name in client.SERVED:
            app.get_command(click.Context(app), name)
        gc.freeze()
        self._listener = socket.socket(socket.AF_UNIX)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        os.umask(0o177)
        os.chdir(home)
        self._listener.bind(client.SOCKET)
        os.chdir("/")
        self._listener.listen(512)
        self._listener.setblocking(False)
        self._identity = os.stat(self._path)
        self._join()

    def _join(self) -> None:
        """Each process does so for itself, since a fork shares its parent's open files."""
        # Idle processes hold this lock shared, so that one that dies is no longer counted.
        self._idle = os.open(f"{self._home}/daemon.idle", os.O_RDONLY | os.O_CREAT, 0o600)
        # A client wakes only the oldest that is idle, which has a sandbox prepared and its caches warm.
        self._callers = select.epoll()
        self._callers.register(self._listener, select.EPOLLIN | select.EPOLLEXCLUSIVE)

    def _is_current(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._identity, os.stat(self._path))
        return False

    def _is_alone(self) -> bool:
        """Stop counting as idle, and say whether no other process is."""
        try:
            fcntl.flock(self._idle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            fcntl.flock(self._idle, fcntl.LOCK_UN)
        return True

    def _retire(self) -> None:
        """The next client starts another daemon. Idle processes wake up and leave."""
        if self._is_current():
            os.unlink(self._path)
        self._listener.shutdown(socket.SHUT_RDWR)

    def run(self) -> None:
        last_used = last_looked = time.monotonic()
        has_deliveries = False
        while self._is_current():
            fcntl.flock(self._idle, fcntl.LOCK_SH)
            _reap()
            confine.prepare()
            afterwards.catch_up()
            if self._callers.poll(_LOOK_SECONDS):
                with suppress(OSError, ValueError), self._listener.accept()[0] as connection:
                    self._serve(connection)
                    last_used = time.monotonic()
            if time.monotonic() - last_looked > _LOOK_SECONDS and self._is_current():
                last_looked, has_deliveries = time.monotonic(), waking.revive(self._home)
            idle = time.monotonic() - last_used
            kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            grown = kilobytes > _MOST_KILOBYTES + policies.loaded_kilobytes()
            if grown or idle > _SPARE_SECONDS:
                if not self._is_alone():
                    return
                if grown or (idle > IDLE_SECONDS and not has_deliveries):
                    self._retire()

    def _serve(self, connection: socket.socket) -> None:
        request = Request(connection)
        try:
            if request.installation != self._installation:
                self._retire()
                connection.sendall(client.OUTDATED)
                os._exit(0)
            name = client.name_of(request.words)
            umask = umask_if_alike(request.pid, runs_a_command=name in ("run", "shell"))
            if umask is None:
                connection.sendall(client.DECLINED)
                return
            if self._is_alone() and name != "hook" and os.fork() == 0:
                os.close(self._idle)
                self._callers.close()
                self._join()
                return
            with afterwards.postponing():
                request.carry_out(umask)
        finally:
            request.close()


def _reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
