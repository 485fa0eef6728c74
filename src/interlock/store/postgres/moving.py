"""Gives a home a PostgreSQL database, so that at every moment exactly one database takes its writes.

Under SQLite's write lock, the address is noted as pending and the copy is committed, marked as not live.
The commit that retires the SQLite file is the move. Before it, the home is as it was and nobody can use the
copy. After it, any process of the home does the rest: it makes the address current and the copy live.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import psycopg

from interlock.model.errors import InterlockError, LedgerError
from interlock.store import address
from interlock.store.address import Address
from interlock.store.connection import FORMAT_VERSION, MovedError, Snapshot
from interlock.store.copying import copy
from interlock.store.database import FILE, SqliteConnection
from interlock.store.postgres import server
from interlock.store.postgres.connection import identity
from interlock.store.postgres.statements import BOOKKEEPING, Writes

Outcome = Literal["moved", "joined", "unchanged"]
Check = Callable[[Snapshot | None, Snapshot | None], None]
"""Given the home's own database and the one in use at the address, if any. It raises to refuse."""
_TIMEOUT = 30


@contextmanager
def _session(settings: str) -> Iterator[Writes]:
    try:
        session = server.connect(settings, _TIMEOUT)
    except psycopg.Error as error:
        raise server.failure(settings, error) from error
    with closing(session):
        yield Writes(session, settings)


@contextmanager
def _locked(settings: str) -> Iterator[Writes]:
    with _session(settings) as tx:
        tx.run(f"BEGIN; SELECT pg_advisory_xact_lock({server.LOCK})")
        yield tx
        tx.commit()


def attach(home: Path, settings: str, check: Check) -> Outcome:
    """Move into a database that is free, or join one that is in use. `settings` come from `server.settle`."""
    if address.read(home) is None:
        outcome = None
        with (
            suppress(MovedError),
            closing(SqliteConnection(home / FILE, _TIMEOUT)) as own,
            own.transaction() as tx,
        ):
            with _locked(settings) as target:
                outcome = _prepare(home, tx, target, check)
            tx.retire()
        address.finish_move(home)
        if outcome:
            return outcome
    with _locked(settings) as target:
        return _readdress(home, target, check)


def _prepare(home: Path, own: Snapshot, target: Writes, check: Check) -> Outcome:
    id, live = identity(target) or (None, False)
    if id and live:
        check(own, target)
        address.write(home, Address(id, target.settings), address.PENDING)
        return "joined"
    check(own, None)
    pending = address.read(home, address.PENDING)
    tables = target.query(
        "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = ?", (server.SCHEMA,)
    )
    if tables and not (pending and pending.id == id):
        what = "another home's unfinished move" if id else f"other tables in the schema {server.SCHEMA}"
        raise InterlockError(
            f"{server.describe(target.settings)} holds {what}",
            hint="Nothing was changed. Name an empty database."
            + " Or repeat that move in its home." * bool(id),
        )
    id = id or os.urandom(16).hex()
    address.write(home, Address(id, target.settings), address.PENDING)
    if tables:
        target.execute(f"DROP TABLE {', '.join(name for (name,) in tables)}")
    elif not target.query("SELECT current_schema()")[0][0]:
        target.execute(f"CREATE SCHEMA {server.SCHEMA}")
    for statement in BOOKKEEPING:
        target.execute(statement)
    target.execute("INSERT INTO store_identity VALUES (?, ?, false, 0)", (id, FORMAT_VERSION))
    copy(own, target)
    for table in own.tables():  # or the first plans would take large tables for empty ones
        target.execute(f"ANALYZE {table}")
    return "moved"


def _readdress(home: Path, target: Writes, check: Check) -> Outcome:
    current, (id, live) = address.read(home), identity(target) or (None, False)
    there = server.describe(target.settings)
    if current is None and id and live:
        check(None, target)
    elif current is None or current.id != id:
        where = server.describe(current.settings) if current else "another PostgreSQL database"
        raise InterlockError(
            f"this home's ledger is in {where}, not in {there}",
            hint="Nothing was changed. For another ledger, set INTERLOCK_HOME to another folder.",
        )
    elif current.settings != target.settings and _is_another_in_use(current):
        raise InterlockError(
            f"{there} is a copy of {server.describe(current.settings)}, which still takes writes",
            hint="Stop the gateways and make a fresh copy. Then shut the old database, and repeat this.",
        )
    assert id is not None
    if current != (new := Address(id, target.settings)):
        address.write(home, new)
    return "unchanged" if current else "joined"


def _is_another_in_use(old: Address) -> bool:
    """The caller holds the write lock at the new address, so if both lead to one database, this cannot."""
    with suppress(LedgerError), _session(old.settings) as session:
        if identity(session) == (old.id, True):
            return bool(session.query(f"SELECT pg_try_advisory_xact_lock({server.LOCK})")[0][0])
    return False
