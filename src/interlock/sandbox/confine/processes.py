"""The command's processes, as the sandbox's own /proc lists them."""

import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from interlock.sandbox.confine import linux

_BUBBLEWRAPS = ("1", "2")
"""Its reaper and its idle shell."""
OUTSIDE = 0
"""How a parent or a process group outside the sandbox shows."""
_UNINTERRUPTIBLE_SECONDS = 1.0


class Process(Struct, frozen=True):
    pid: str
    state: bytes
    parent: int
    group: int
    threads: int
    cpu_milliseconds: int
    """With that of the children that it has waited for."""
    memory_bytes: int


class Table:
    def __init__(self, proc: int) -> None:
        self.fd = proc

    def _describe(self, pid: str) -> Process | None:
        with suppress(OSError, IndexError):
            fields = linux.read(f"{pid}/stat", self.fd).rpartition(b")")[2].split()
            # A process whose first thread has left shows as a zombie.
            if (threads := int(fields[17])) > 1 or fields[0] not in b"ZX":
                cpu = sum(map(int, fields[11:15])) * 1000 // os.sysconf("SC_CLK_TCK")
                memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
                return Process(pid, fields[0], int(fields[1]), int(fields[2]), threads, cpu, memory)
        return None

    def _ids(self, folder: str = ".") -> set[str]:
        # Opened anew, since other processes have copies of the descriptor and would share its position.
        listing = os.open(folder, os.O_RDONLY, dir_fd=self.fd)
        try:
            return set(filter(str.isdecimal, os.listdir(listing)))
        finally:
            os.close(listing)

    def alive(self, *, bubblewraps: bool = False) -> list[Process]:
        seen: set[str] = set() if bubblewraps else set(_BUBBLEWRAPS)
        # One that forks and exits between the listing and the look at it must not pass for none at all.
        while fresh := self._ids() - seen:
            if found := list(filter(None, map(self._describe, sorted(fresh, key=int)))):
                return found
            seen |= fresh
        return []

    def foreground(self) -> list[Process]:
        """The command's process group: those that Ctrl-C would reach."""
        everyone = self.alive()
        groups = {process.group for process in everyone if process.parent == OUTSIDE}
        return [process for process in everyone if process.group in groups]

    def send(self, number: int, processes: Iterable[Process]) -> None:
        for process in processes:
            with suppress(OSError):
                # We are outside the process space, where these numbers mean other processes.
                handle = os.open(process.pid, os.O_RDONLY, dir_fd=self.fd)
                try:
                    signal.pidfd_send_signal(handle, number)
                finally:
                    os.close(handle)

    def fair_memory(self, process: Process) -> int:
        """Counts a page that several share once in all, and no mapped file. Slow for a large process."""
        with suppress(OSError):
            summary = linux.read(f"{process.pid}/smaps_rollup", self.fd)
            if found := re.findall(rb"Pss_(?:Anon|Shmem): *(\d+)", summary):
                return sum(map(int, found)) << 10
        return process.memory_bytes

    def listening(self) -> set[int]:
        """Their TCP ports. The tables hold those of the workspace's other commands as well."""
        ports, found, everyone = {}, set(), self.alive()
        for table in ("tcp", "tcp6"):
            with suppress(OSError, IndexError):
                rows = linux.read(f"{everyone[0].pid}/net/{table}", self.fd)
                for port, inode in re.findall(rb":([0-9A-F]{4}) [0-9A-F:]+ 0A(?: +\S+){5} +(\d+)", rows):
                    ports[f"socket:[{int(inode)}]"] = int(port, 16)
        for process in everyone if ports else ():
            with suppress(OSError):
                for fd in self._ids(f"{process.pid}/fd"):
                    with suppress(OSError, KeyError):
                        found.add(ports[os.readlink(f"{process.pid}/fd/{fd}", dir_fd=self.fd)])
        return found

    def stop_all(self) -> None:
        patience, stopped = time.monotonic() + _UNINTERRUPTIBLE_SECONDS, None
        # Bubblewrap's own stop too, because a debugger inside can make them do anything.
        while stopped != (ids := self._ids()):
            # The parent of a vfork cannot stop before its child has, nor do anything else.
            still = b"TtZX" if time.monotonic() < patience else b"TtZXD"
            moving = [each for each in self.alive(bubblewraps=True) if not self._is(each, still)]
            self.send(signal.SIGSTOP, moving)
            stopped = None if moving else ids
            time.sleep(0.001 * bool(moving))

    def _is(self, process: Process, states: bytes) -> bool:
        if process.threads == 1:
            return process.state in states
        with suppress(OSError):
            threads = (f"{process.pid}/task/{each}" for each in self._ids(f"{process.pid}/task"))
            return all(each.state in states for each in filter(None, map(self._describe, threads)))
        return False


def on_host(first_pid: int) -> list[tuple[int, list[str]]]:
    """The id and words of each process in a sandbox. Orphans are the reaper's, the rest the keeper's."""
    table = Table(os.open("/proc", os.O_PATH))
    children: dict[int, list[int]] = {}
    for process in table.alive(bubblewraps=True):
        children.setdefault(process.parent, []).append(int(process.pid))
    os.close(table.fd)
    parents = {child: parent for parent, each in children.items() for child in each}
    keeper = parents.get(parents.get(first_pid, -1), -1)  # Bubblewrap lies between the two.
    found, waiting = [], children.pop(first_pid, []) + (children.pop(keeper, []) if keeper > 1 else [])
    while waiting:
        pid = waiting.pop()
        waiting += children.pop(pid, [])
        with suppress(OSError):
            ids = re.findall(rb"(?m)^NSpid:(.*)", linux.read(f"/proc/{pid}/status"))[0].split()
            depth = len(re.findall(rb"(?m)^NSpid:(.*)", linux.read("/proc/self/status"))[0].split())
            if len(ids) > depth and ids[depth].decode() not in _BUBBLEWRAPS:
                words = linux.read(f"/proc/{pid}/cmdline").rstrip(b"\0").split(b"\0")
                found.append((pid, list(map(os.fsdecode, words))))
    return sorted(found)
