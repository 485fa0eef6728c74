"""Puts a home's ledger in PostgreSQL, or lets the home share one that is there."""

from pathlib import Path

from interlock.gate.home import Home
from interlock.gate.rules.shared_policy import keep_in_step
from interlock.ledger import tree
from interlock.ledger.key import KeyFile
from interlock.model.errors import InterlockError
from interlock.store import Snapshot, Store, Transaction
from interlock.store.database import FILE
from interlock.store.postgres import moving, server

_SCHEMA = ("CREATE TABLE home_files (name TEXT PRIMARY KEY)",)


def _files(path: str) -> set[str]:
    """Without the policy a gateway would allow more than the others. Without a secret it would record it."""
    found = [*Path(path).glob("policy.toml"), *Path(path).glob("secrets/[!.]*")]
    return {each.relative_to(path).as_posix() for each in found}


def _head(database: Snapshot | None) -> tree.Head | None:
    return tree.read_head(database) if database and "ledger_head" in database.tables() else None


def relocate(path: str, url: str) -> tuple[moving.Outcome, str]:
    """What happened, and the database's name for people. It is safe to repeat, and with writers at work."""
    settings, key = server.settle(url), KeyFile(Path(path))
    there = server.describe(settings)

    def check(own: Snapshot | None, theirs: Snapshot | None) -> None:
        if theirs is None:
            if _head(own) is None:
                raise _UnstartedError
        elif _head(own):
            raise InterlockError(
                f"{there} holds a ledger already, and so does this home",
                hint="Nothing was changed. Name an empty database. To share that ledger, start from a new "
                "home with a copy of its keys and policy.toml.",
            )
        elif (
            not key.path.exists() or (head := _head(theirs)) is None or key.load().verifier.vkey != head.vkey
        ):
            raise InterlockError(
                f"{there} holds a ledger whose key this home does not have",
                hint=f"From one of its gateways' homes, copy ledger.key to {path}, with policy.toml, "
                "secrets/ and authority/ if it has them. Then repeat this. Or share that home folder.",
            )
        elif "home_files" in theirs.tables() and (
            missing := sorted(
                {name for (name,) in theirs.query("SELECT name FROM home_files")} - _files(path)
            )
        ):
            raise InterlockError(
                f"this home lacks what the gateways of {there} decide by: {', '.join(missing)}",
                hint=f"Copy those from one of their homes to {path}. If they are gone from there too, "
                "run `interlock database use URL` there first.",
            )

    def note_files(tx: Transaction) -> None:
        tx.execute("DELETE FROM home_files")
        tx.insert("home_files", [(name,) for name in _files(path)])

    try:
        outcome = moving.attach(Path(path), settings, check)
    except _UnstartedError:
        if key.path.exists() and not _has_started(path):
            raise InterlockError(
                f"this home has a ledger's key, but neither {there} nor {FILE} holds a ledger",
                hint="Name the database that the other gateways use, once one of them has started.",
            ) from None
        _start(path)
        outcome = moving.attach(Path(path), settings, check)
    store = (home := Home(path)).store
    home.switches.renew()  # so that running processes begin to watch for other machines' changes
    store.ensure("home files", _SCHEMA)
    store.write(note_files)
    if outcome == "moved":
        keep_in_step(home, overrule=True)
    store.close()
    return outcome, there


class _UnstartedError(Exception):
    """A ledger starts in SQLite, so that a database in use always says whose key it needs."""


def _has_started(path: str) -> bool:
    """Another process may have started it since."""
    store = Store(Path(path))
    try:
        store.ensure("ledger", tree.TABLES)
        return tree.read_head(store) is not None
    finally:
        store.close()


def _start(path: str) -> None:
    home = Home(path)
    home.ledger.vkey()
    home.store.close()
