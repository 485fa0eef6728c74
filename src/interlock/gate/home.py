"""Interlock's home, opened."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock.formats.secrets import learn
from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.place import Place
from interlock.gate.switches import Switches
from interlock.ledger import Ledger
from interlock.model.action import could_start_id
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.sandbox.stage.stage import Stage
from interlock.store import Store
from interlock.store.address import CURRENT
from interlock.store.database import FILE

REPLACED = "replaced"
"""The folder of the homes that restores have set aside."""
_opened: "dict[str, tuple[object, Home]]" = {}


def _signature(path: str) -> object:
    try:
        kept_in = CURRENT if os.access(f"{path}/{CURRENT}", os.F_OK) else FILE
        folder, database, switches = (os.stat(f"{path}/{name}") for name in ("", kept_in, "switches"))
        # The key is made with the first record.
        key = os.stat(key_path) if os.path.lexists(key_path := f"{path}/ledger.key") else None
    except OSError:
        return object()
    return (
        folder.st_mode,
        database.st_ino,
        database.st_mode,
        switches.st_ino,
        key and (key.st_ino, key.st_ctime_ns),
    )


class Home:
    def __init__(self, path: str) -> None:
        self.path = path
        self.store = Store(Path(path))
        self.store.ensure("gate", actions.SCHEMA)
        self.ledger = Ledger(self.store)
        self.switches = Switches(self.store)
        self.secrets_folder = f"{path}/secrets"
        self._learnt: list[bytes] = []

    @staticmethod
    def require_reach(place: Place) -> None:
        if place.environment.get("INTERLOCK_SANDBOX") and not os.access(place.state, os.W_OK):
            raise InterlockError(
                "Interlock's home is out of reach inside its own sandbox",
                hint="A person must run this command in their own terminal. In Claude Code's shell, `ps`, "
                "`output` and `stop` work for this workspace as a whole command, with no pipe or `&&`.",
            )

    @classmethod
    def of(cls, place: Place) -> "Home":
        cls.require_reach(place)
        # A warm process keeps its connection and key only while the files are the ones that it opened.
        signature = _signature(place.state)
        known, home = _opened.get(place.state, (None, None))
        if home is None or known != signature:
            if home is not None:
                home.store.close()
            _opened[place.state] = signature, (home := cls(place.state))
        if (values := list(home.secrets().values())) != home._learnt:
            learn(home.path, values)
            home._learnt = values
        return home

    def secrets(self) -> dict[str, bytes]:
        stored = {}
        for name in os.listdir(self.secrets_folder) if os.path.isdir(self.secrets_folder) else ():
            if not name.startswith("."):
                with suppress(FileNotFoundError), open(f"{self.secrets_folder}/{name}", "rb") as file:
                    stored[name] = file.read()
        return stored

    def stage(self, id: str) -> Stage:
        return Stage(self.path, id)

    def is_elsewhere(self, id: str) -> bool:
        """For an action with a stage: whether that is in another home folder with the same database."""
        return self.store.is_shared and not os.path.isdir(self.stage(id).folder)

    def require_here(self, id: str) -> None:
        if self.is_elsewhere(id):
            raise InterlockError(
                f"the files of {id[:12]} are in another gateway's home folder",
                hint="Do this on the machine where it ran, or in that machine's dashboard.",
            )

    def folder_for(self, purpose: str, workspace: str) -> str:
        return f"{self.path}/{purpose}/{hashlib.sha256(actions.key(workspace)).hexdigest()[:24]}"

    @contextmanager
    def locked(self, workspace: str) -> Iterator[None]:
        """One process at a time judges, lands or undoes in a workspace."""
        path = self.folder_for("locks", workspace)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            if sys.platform != "win32":  # which has no stages
                import fcntl

                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def find(self, prefix: str, *, agent: str | None = None) -> Row:
        """With `agent`, only among that agent's actions."""
        prefix = prefix.strip().lower()
        rows = actions.starting_with(self.store, prefix, agent) if could_start_id(prefix) else []
        if not rows:
            raise UnknownActionError(
                f"no action has an id that starts with {prefix!r}", hint="`interlock log` lists them."
            )
        if len(rows) > 1:
            raise UnknownActionError(f"more than one id starts with {prefix!r}", hint="Give more of it.")
        return rows[0]
