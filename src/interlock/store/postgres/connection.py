"""A connection that outlasts its server's restarts, and always finds out whether it has committed."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from interlock.model.errors import LedgerError
from interlock.store.address import Address
from interlock.store.connection import Connection, Result, Row, Transaction, check_format
from interlock.store.patience import WouldWaitError, may_wait
from interlock.store.postgres import server
from interlock.store.postgres.statements import Reads, Writes

_READ_PATIENCE = 3.0
"""Seconds from the start of an outage. Event loops read, so after that a read fails at once."""
_RETRY_SECONDS = 0.05
_SLOW_SECONDS = 1.0
_SLOTS = 1 << 16
"""So many commits back, a writer can still look up its own."""
# Not the transaction's id: after a crash, the server may give that to another.
_MARK = f"""
    WITH counted AS (UPDATE store_identity SET serial = serial + 1 RETURNING id, format, serial), marked AS (
        INSERT INTO store_commits SELECT serial % {_SLOTS}, serial, ? FROM counted
        ON CONFLICT (slot) DO UPDATE SET serial = excluded.serial, token = excluded.token)
    SELECT * FROM counted
"""
_FREEZE = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = 0; SELECT 1
"""


def identity(reads: Reads) -> tuple[str, bool] | None:
    """The id of the home whose tables are there, and whether they are in use rather than on their way."""
    if not reads.query("SELECT to_regclass('store_identity')")[0][0]:
        return None
    for id, version, live in reads.query("SELECT id, format, live FROM store_identity"):
        check_format(server.describe(reads.settings), version)
        return id, live
    return None


def _is_passing(error: BaseException | None) -> bool:
    """Waiting does not cure a wrong password. The driver gives no code for a refused connection."""
    lasting = ("authentication", "does not exist", "certificate", "pg_hba", "no password")
    return isinstance(error, psycopg.OperationalError) and not any(each in str(error) for each in lasting)


class PostgresConnection(Connection):
    def __init__(self, address: Callable[[], Address], timeout: float) -> None:
        """The address is asked for at each new session, since a password may have changed."""
        self._address, self._timeout = address, timeout
        self._open: Writes | None = None
        self._id = ""
        self._frozen: Writes | None = None
        self._down_since: float | None = None
        self._silence: LedgerError | None = None
        """What the last try to connect ended in, if that took long."""
        self._dialled: Future[Writes] | None = None
        self._is_read_on_loop = False

    def _dial(self) -> Writes:
        started = time.monotonic()
        try:
            opened = self._connect()
        except LedgerError as error:
            self._silence = error if time.monotonic() > started + _SLOW_SECONDS else None
            raise
        self._silence = None
        return opened

    def _dial_for_read(self) -> Writes:
        """A silent server is tried on another thread, or each read would stall an event loop for seconds."""

        def dial(dialled: Future[Writes]) -> None:
            try:
                dialled.set_result(self._dial())
            except Exception as error:
                dialled.set_exception(error)

        if (dialled := self._dialled) and dialled.done():
            self._dialled = None
            if not dialled.exception():
                return dialled.result()
        if not (silence := self._silence):
            dialled, self._dialled = self._dialled, None
            return dialled.result() if dialled else self._dial()
        if not self._dialled:
            self._dialled = Future()
            threading.Thread(target=dial, args=(self._dialled,), daemon=True).start()
        raise LedgerError(str(silence), hint=silence.hint) from silence.__cause__

    def _connect(self) -> Writes:
        self._id, settings = self._address()
        try:
            opened = Writes(server.connect(settings, self._timeout), settings)
        except psycopg.Error as error:
            raise server.failure(settings, error) from error
        try:
            id, live = identity(opened) or (None, False)
            self._check_id(settings, id)
            if not live:  # a home has the address only once its move is past turning back
                opened.run("UPDATE store_identity SET live = true")
        except BaseException:
            opened.session.close()
            raise
        return opened

    def _check_id(self, settings: str, id: str | None) -> None:
        if id != self._id:
            raise LedgerError(
                f"{server.describe(settings)} no longer holds this home's ledger",
                hint="Restore it from a backup, or name the right one with `interlock database use URL`.",
            )

    def _persist(
        self, step: Callable[[Writes], Result], seconds: float, *, of_outage: bool = False
    ) -> Result:
        """For steps that are safe to repeat. `of_outage` counts the seconds from when the server was lost."""
        started, failures = time.monotonic(), 0
        while True:
            try:
                if self._open is None and not may_wait.get() and not of_outage:
                    raise WouldWaitError
                self._open = self._open or (self._dial_for_read() if of_outage else self._connect())
                self._open.session.serves_loop = self._is_read_on_loop
                result = step(self._open)
            except LedgerError as error:
                cause, was_open = error.__cause__, self._open is not None
                # Another process has added a column to a table that a prepared statement reads.
                is_stale = isinstance(cause, psycopg.errors.FeatureNotSupported) and not failures
                if not (self._open.session.closed or is_stale if self._open else _is_passing(cause)):
                    raise
                self.close()
                self._down_since = self._down_since or time.monotonic()
                if was_open and not failures:
                    failures += 1
                    continue
                if time.monotonic() > (self._down_since if of_outage else started) + seconds:
                    raise
                failures += 1
                time.sleep(_RETRY_SECONDS)
            else:
                self._down_since = None
                return result

    def _read(self, step: Callable[[Writes], Result]) -> Result:
        if self._frozen:
            return step(self._frozen)
        return self._persist(step, min(_READ_PATIENCE, self._timeout), of_outage=True)

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        self._is_read_on_loop = self._is_read_on_loop or server.is_on_loop()
        return self._read(lambda opened: opened.query(sql, params))

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        return self._read(lambda opened: opened.stream(sql, params))

    def tables(self) -> dict[str, list[str]]:
        return self._read(Writes.tables)

    def freeze(self) -> None:
        self._read(lambda opened: opened.run(_FREEZE, once=True))
        self._frozen = self._open

    def _lock(self, opened: Writes) -> None:
        """By itself, so that what is read next includes all that the last holder wrote."""
        if may_wait.get():
            opened.run(f"BEGIN; SELECT pg_advisory_xact_lock({server.LOCK})", once=True)
            return
        cursor = opened.run(f"BEGIN; SELECT pg_try_advisory_xact_lock({server.LOCK})", once=True)
        cursor.nextset()
        if not cursor.fetchall()[0][0]:
            opened.commit()  # a rollback would cost the prepared statements
            raise WouldWaitError

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        token = int.from_bytes(os.urandom(7), "big")

        def begin(opened: Writes) -> tuple[Writes, int]:
            self._lock(opened)
            id, version, serial = next(iter(opened.query(_MARK, (token,))), (None, 0, 0))
            self._check_id(opened.settings, id)
            check_format("the ledger's database", version)
            return Writes(opened.session, opened.settings), serial

        try:
            tx, serial = self._persist(begin, self._timeout)
            yield tx
            try:
                tx.commit()
            except LedgerError as error:
                if not tx.session.closed:
                    raise
                self._find_out(serial, token, error)
        finally:
            self._roll_back()

    def _find_out(self, serial: int, token: int, lost: LedgerError) -> None:
        """The answer to COMMIT was lost. Whoever has the lock knows that the old transaction is over."""

        def look(opened: Writes) -> list[Row]:
            self._lock(opened)
            return opened.query("SELECT serial, token FROM store_commits WHERE slot = ?", (serial % _SLOTS,))

        self.close()
        patience = may_wait.set(True)
        marks = None
        try:
            with suppress(LedgerError):
                marks = self._persist(look, self._timeout)
        finally:
            may_wait.reset(patience)
        if marks is None or (marks and marks[0][0] > serial):
            raise LedgerError(
                f"{lost}; a write may or may not have been stored",
                hint="When PostgreSQL is back, see `interlock log` before you try again.",
            )
        if marks != [(serial, token)]:
            raise LedgerError(f"{lost}; nothing was stored", hint="Try again.")

    def _roll_back(self) -> None:
        if self._open and self._open.session.pgconn.transaction_status != TransactionStatus.IDLE:
            try:
                self._open.run("ROLLBACK", once=True)
            except LedgerError:
                self.close()

    def close(self) -> None:
        if self._open:
            self._open.session.close()
            self._open = None
