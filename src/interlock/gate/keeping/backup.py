"""Backs up a home that is in use: one state of the database, its keys, and the stages of that state."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.home import REPLACED, Home
from interlock.gate.keeping import backup_archive
from interlock.gate.keeping.backup_archive import Packer
from interlock.gate.reading import listing
from interlock.gate.stages.landing import exclusive
from interlock.ledger import Ledger, Verified, tree
from interlock.model.change import is_within
from interlock.model.errors import InterlockError
from interlock.sandbox.stage import disk
from interlock.store import Snapshot, Store, copying
from interlock.store.files import private

_LEFT_OUT = f"""
    interlock.db* database database.* .database* stages keeping* {REPLACED}
    activity examples.passed tmp caches scratch logs confined collected measured tests
    switches listeners journals locks background daemon.* outbox.* open.html .tls-* *.log *.lock
""".split()
"""Packed in another way, made again by itself, or of use only to a running process. All else is packed."""


WORKSHOP = ("keeping", "keeping.lock")
"""What `workshop` puts in a home."""


@contextmanager
def workshop(home: str) -> Iterator[str]:
    """An empty folder that agents cannot see. One backup, restore or erasing at a time has it."""
    import fcntl

    with open(f"{home}/keeping.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        disk.remove_tree(folder := f"{home}/keeping")
        os.mkdir(folder, 0o700)
        try:
            yield folder
        finally:
            disk.remove_tree(folder)


def back_up(home: Home, path: str, passphrase: str) -> Verified:
    """The file appears only when it is whole, its ledger has verified, and it has been read back."""
    if os.path.lexists(path):
        raise InterlockError(f"{path} exists already", hint="Give each backup a name of its own.")
    if is_within(os.path.realpath(path), home.path):
        raise InterlockError("a backup cannot lie in the home that it is of", hint="Put it on another disk.")
    if not os.access(folder := os.path.dirname(os.path.realpath(path)), os.W_OK | os.X_OK):
        raise InterlockError(
            f"{folder} is missing, or cannot be written to", hint="Make that folder, or mount its disk."
        )
    if not listing.ledger_size(home):  # under cron, a wrong home would otherwise pass night after night
        raise InterlockError(
            f"nothing has been recorded in {home.path}", hint="Check that INTERLOCK_HOME is set as usual."
        )
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with workshop(home.path) as work, open(draft, "x+b", opener=private) as file:
            verified = _pack(home, Packer(file, passphrase), work)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            backup_archive.check(file, passphrase)
        os.rename(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    disk.sync([folder], [folder])
    return verified


def _pack(home: Home, packer: Packer, work: str) -> Verified:
    with _stages_packed(home, packer) as snapshot:
        copying.to_sqlite(snapshot, Path(work, "interlock.db"))
        vkey = tree.require_head(snapshot).vkey
    # After the snapshot, so that whatever it speaks of has been written.
    for item in os.scandir(home.path):
        if any(fnmatchcase(item.name, pattern) for pattern in _LEFT_OUT):
            continue
        if item.is_file():  # through a link too: a key or a policy may be kept elsewhere
            shutil.copy2(item.path, work)
        else:
            packer.add(home.path, item.name)
    if tree.require_head(home.store).vkey != vkey:
        raise InterlockError("the ledger's key was rotated meanwhile", hint="Run the command again.")
    store = Store(Path(work))
    try:
        verified = Ledger(store).verify()
    finally:
        store.close()
    for name in os.listdir(work):
        if not name.startswith("interlock.db-"):
            packer.add(work, name)
    packer.finish()
    return verified


def _with_stages(source: Store | Snapshot) -> dict[str, Row]:
    rows = (Row(*row) for row in source.query("SELECT * FROM actions WHERE kept IS NOT NULL"))
    return {row.id: row for row in rows}


@contextmanager
def _stages_packed(home: Home, packer: Packer) -> Iterator[Snapshot]:
    """Yields the state that they belong to.

    A stage changes only with its row, under its workspace's lock. So each is packed under that lock alone,
    and at the end only those that have changed since are packed again, with their workspaces held still.
    """
    packed: dict[str, Row | None] = {}

    def pack(id: str, row: Row | None) -> None:
        if id in packed:
            packer.drop(f"stages/{id}")
        if row is not None:
            packer.add(home.path, f"stages/{id}", but=f"stages/{id}/scratch")
        packed[id] = row

    os.makedirs(f"{home.path}/stages", 0o700, exist_ok=True)
    packer.add(home.path, "stages", but="stages")
    for id, row in _with_stages(home.store).items():
        with exclusive(home, row.workspace):
            pack(id, actions.get(home.store, id))
    busy: set[str] = set()
    while True:
        with ExitStack() as reading, ExitStack() as locks:
            for workspace in sorted(busy):
                locks.enter_context(exclusive(home, workspace))
            snapshot = reading.enter_context(home.store.snapshot())
            rows = _with_stages(snapshot)
            changed = [row for id, row in rows.items() if packed.get(id) != row]
            if more := {row.workspace for row in changed} - busy:
                busy |= more
                continue
            for id in packed.keys() - rows.keys():
                pack(id, None)
            for row in changed:
                pack(row.id, row)
            locks.close()
            yield snapshot
            return
