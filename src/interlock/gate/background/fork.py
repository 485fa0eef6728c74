"""What the forks that look after a command's processes have in common."""

import json
import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from interlock.sandbox.confine import Lingering, stdio

GATHER_SECONDS = 0.03
"""The several events of one save are dealt with together."""
_IDLE_SECONDS = 3600.0


def detach(kept: Collection[int], life: Callable[[], None]) -> int:
    """A process with no share in the caller's streams, terminal, locks or daemon."""
    if pid := os.fork():
        return pid
    try:
        stdio.detach(kept)
        life()
    finally:
        os._exit(0)


def next_order(listener: socket.socket) -> tuple[socket.socket | None, str]:
    with suppress(OSError):
        connection = listener.accept()[0]
        connection.settimeout(2)
        return connection, connection.recv(64).decode()
    return None, ""


def answer(connection: socket.socket | None, value: object) -> None:
    if connection is not None:
        with suppress(OSError), connection:
            connection.sendall(json.dumps(value).encode() + b"\n")


def pids_of(running: Lingering) -> Callable[[], list[int]]:
    return lambda: [pid for pid, _ in running.processes()]


def seconds_until(*times: float) -> float:
    return max(0, min(_IDLE_SECONDS, min(times) - time.monotonic()))
