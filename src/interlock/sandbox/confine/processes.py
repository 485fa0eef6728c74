"""The command's processes, as the keeper finds them in the sandbox's own /proc."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from interlock.sandbox.confine import linux

_BUBBLEWRAPS = ("1", "2")
"""Its reaper and its holder."""
OUTSIDE = 0
"""How a parent or a process group outside the sandbox shows."""


class Process(Struct, frozen=True):
    pid: str
    parent: int
    group: int


def alive() -> list[Process]:
    found = []
    for pid in os.listdir("/proc"):
        if pid.isdecimal() and pid not in _BUBBLEWRAPS:
            with suppress(OSError):
                state, parent, group = linux.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    found.append(Process(pid, int(parent), int(group)))
    return found


def foreground() -> list[Process]:
    """The command's process group: those that Ctrl-C would reach."""
    everyone = alive()
    groups = {process.group for process in everyone if process.parent == OUTSIDE}
    return [process for process in everyone if process.group in groups]


def send(number: int, processes: Iterable[Process]) -> None:
    for process in processes:
        with suppress(OSError):
            # The keeper is outside the process space, where these numbers mean other processes.
            handle = os.open(f"/proc/{process.pid}", os.O_RDONLY)
            try:
                signal.pidfd_send_signal(handle, number)
            finally:
                os.close(handle)
