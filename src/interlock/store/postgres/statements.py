"""Runs portable SQL on one session."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from interlock.model.errors import LedgerError
from interlock.store.connection import FAULT_HINT, Row, Snapshot, Transaction
from interlock.store.database import tables_after
from interlock.store.postgres import server

BOOKKEEPING = (
    """CREATE TABLE store_identity (
        id TEXT NOT NULL, format BIGINT NOT NULL, live BOOLEAN NOT NULL, serial BIGINT NOT NULL)""",
    "CREATE TABLE store_commits (slot BIGINT PRIMARY KEY, serial BIGINT NOT NULL, token BIGINT NOT NULL)",
    "CREATE TABLE store_definitions (serial BIGSERIAL PRIMARY KEY, statement TEXT NOT NULL)",
)
_ROWS_PER_FETCH = 128


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    numbers = iter(range(1, len(sql) + 1))
    return re.sub(
        r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    ).encode()


class Reads(Snapshot):
    def __init__(self, session: server.Session, settings: str) -> None:
        self.session, self.settings = session, settings
        self._cursor = session.cursor()

    def run(self, sql: str, params: Sequence[Any] = (), *, once: bool = False) -> psycopg.Cursor[Row]:
        try:
            return self._cursor.execute(_numbered(sql), params or None, prepare=False if once else None)
        except (psycopg.Error, UnicodeEncodeError) as error:
            if isinstance(error, psycopg.Error) and error.diag.severity_nonlocalized in ("FATAL", "PANIC"):
                self.session.close()  # the server is about to, and callers go by whether it is closed
            raise server.failure(self.settings, error) from error

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        cursor = self.run(sql, params)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        name = f"rows_{os.urandom(6).hex()}"
        self.run(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", params, once=True)
        while rows := self.run(f"FETCH {_ROWS_PER_FETCH} FROM {name}", once=True).fetchall():
            yield from rows
        self.run(f"CLOSE {name}", once=True)

    def tables(self) -> dict[str, list[str]]:
        return tables_after(
            [each for (each,) in self.query("SELECT statement FROM store_definitions ORDER BY serial")]
        )


class Writes(Reads, Transaction):
    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        if self.session.pgconn.transaction_status == TransactionStatus.IDLE:
            raise LedgerError("a transaction was used after its end", hint="Report this as a fault.")
        # The driver forgets what it has prepared at each rollback, so there is nothing to gain for those.
        return self.run(sql, params, once=not params).rowcount

    def define(self, statement: str) -> None:
        # As in SQLite, text is ordered by its bytes and numbers have 64 bits.
        native = statement
        if statement.lstrip().startswith(("CREATE TABLE", "ALTER TABLE")):
            for portable, own in ("TEXT", 'TEXT COLLATE "C"'), ("INTEGER", "BIGINT"), ("REAL", "FLOAT8"):
                native = re.sub(rf"\b{portable}\b", own, native)
        self.execute(native)
        self.execute("INSERT INTO store_definitions (statement) VALUES (?)", (statement,))

    def _signal(self, text: str) -> None:
        self.execute(f"SELECT pg_notify('{server.CHANNEL}', convert_from(?, 'UTF8'))", (text.encode(),))

    def commit(self) -> None:
        # After a failed statement, COMMIT rolls back and calls that a success.
        if self.run("COMMIT", once=True).statusmessage != "COMMIT":
            raise LedgerError("a write went on after one of its statements had failed", hint=FAULT_HINT)
