"""Finds the watchers of long-running commands, and talks to them.

Each workspace has a folder under `background/` in Interlock's home:

ID.back    the socket of the watcher of what a command left running
ID.front   the same for a command that is still running itself
ID/        the live stage
ID.note    why they were stopped, until the next command has been told
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from msgspec import Struct

from interlock.gate.home import Home
from interlock.sandbox.stage.disk import remove_tree

Order = Literal["catch up", "list", "stop", "alive?"]
_PATIENCE = {".back": 60.0, ".front": 5.0}
"""How long a new command waits for a watcher."""


class Job(Struct, frozen=True):
    """A command with processes that are still running."""

    id: str
    folder: str
    kind: str

    @property
    def live(self) -> str:
        return f"{self.folder}/{self.id}"

    @property
    def in_foreground(self) -> bool:
        return self.kind == ".front"

    def listen(self) -> socket.socket:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with self._address() as address:
            # Under its real name, a socket that refuses is a dead watcher's.
            listener.bind(address + "~")
            listener.listen(128)
            os.rename(address + "~", address)
        return listener

    def ask(self, order: Order, seconds: float = 120) -> Any:
        """The watcher's answer. None if it has gone or is too busy."""
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            try:
                with self._address() as address:
                    connection.connect(address)
            except ConnectionRefusedError:
                lost = f"What {self.id[:12]} left running was killed. Its last writes may not have landed."
                self.clear(None if self.in_foreground else lost)
                return None
            connection.sendall(order.encode())
            with connection.makefile("rb") as answer:
                return json.loads(answer.readline())
        return None

    def clear(self, note: str | None = None) -> None:
        if note:
            # On a full disk the rest matters more, since it is what makes room.
            with suppress(OSError), open(f"{self.live}.note", "w", errors="backslashreplace") as file:
                file.write(note)
        if not self.in_foreground:
            remove_tree(self.live)
        with suppress(FileNotFoundError):
            os.unlink(self.live + self.kind)

    @contextmanager
    def _address(self) -> Iterator[str]:
        """A socket's address is too short for a path of any length."""
        folder = os.open(self.folder, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{self.id}{self.kind}"
        finally:
            os.close(folder)


def _names(folder: str) -> list[str]:
    with suppress(FileNotFoundError):
        return sorted(os.listdir(folder))
    return []


def folder_of(home: Home, workspace: str) -> str:
    return home.folder_for("background", workspace)


def log_of(home: Home, id: str) -> str:
    return f"{home.path}/logs/{id}"


def jobs(home: Home, workspace: str | None = None) -> list[Job]:
    """Of one workspace, or of all. Some may turn out to be dead."""
    top = f"{home.path}/background"
    folders = [folder_of(home, workspace)] if workspace else [f"{top}/{name}" for name in _names(top)]
    found = ((folder, *os.path.splitext(name)) for folder in folders for name in _names(folder))
    return [Job(id, folder, kind) for folder, id, kind in found if kind in _PATIENCE]


def live_jobs(home: Home, workspace: str | None = None) -> list[Job]:
    for job in jobs(home, workspace):
        job.ask("alive?", 0.001)  # which clears away one that is dead
    return jobs(home, workspace)


def land_recent_writes(home: Home, workspace: str) -> None:
    """Bring the workspace and its running processes up to date with each other."""
    for job in jobs(home, workspace):
        job.ask("catch up", _PATIENCE[job.kind])


def notes(home: Home, workspace: str, *, keep: bool = False) -> list[str]:
    """What nobody has been told yet about processes that were stopped."""
    folder = folder_of(home, workspace)
    lines: list[str] = []
    for name in _names(folder):
        if name.endswith(".note"):
            with suppress(FileNotFoundError), open(f"{folder}/{name}") as file:
                lines += filter(None, file.read().split("\n"))
                if not keep:
                    os.unlink(file.name)
    return lines
