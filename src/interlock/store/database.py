"""All that is particular to SQLite: opening the file, transactions, and what its errors mean."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from interlock.model.errors import LedgerError
from interlock.store import bells
from interlock.store.connection import (
    BUSY_HINT,
    FAULT_HINT,
    FORMAT_VERSION,
    PARTS,
    Connection,
    MovedError,
    Row,
    Snapshot,
    Transaction,
    check_format,
)
from interlock.store.patience import WouldWaitError, may_wait

FILE = "interlock.db"
LOG_BYTES = 4 << 20
"""A write-ahead log that has grown past this is folded into the database, and cut back."""
_MOVED = 1 << 30
"""In place of the format's version."""
_FAILURES = (sqlite3.Error, OSError, UnicodeEncodeError, OverflowError)
_DAMAGED = "The database is damaged: restore Interlock's home from a backup, or move it aside to start anew."
_HINTS = {
    sqlite3.SQLITE_BUSY: BUSY_HINT,
    sqlite3.SQLITE_FULL: "Free some space on that disk, then try again.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_ERROR: FAULT_HINT,
    sqlite3.SQLITE_CONSTRAINT: FAULT_HINT,
}
UNWRITABLE_HINT = "Make Interlock's home writable and check its disk for space, or set INTERLOCK_HOME."
_opened: set[str] = set()
"""The real path of each database that this process has opened."""


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _failure(path: Path, error: BaseException) -> LedgerError:
    hint = UNWRITABLE_HINT if isinstance(error, OSError) else _HINTS.get(_code(error), UNWRITABLE_HINT)
    return LedgerError(f"cannot use the ledger's database {path}: {error}", hint=hint)


def is_database_file(path: str) -> bool:
    """Never open one but through SQLite: closing any descriptor of it drops all of this process's locks."""
    return os.path.realpath(path).removesuffix("-wal").removesuffix("-shm") in _opened


def sync_folder(folder: Path) -> None:
    """Make the folder's entries survive a loss of power."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Reads(Snapshot):
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self._path = path

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._connection.execute(sql, params).fetchall()
        except _FAILURES as error:
            raise _failure(self._path, error) from error

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        try:
            # Not `yield from`, which would close the cursor, perhaps after its connection.
            for row in self._connection.execute(sql, params):  # noqa: UP028
                yield row
        except _FAILURES as error:
            raise _failure(self._path, error) from error

    def tables(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for table, statement in self.query(
            "SELECT tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL AND tbl_name != 'signals' "
            "AND substr(name, 1, 7) != 'sqlite_' ORDER BY type DESC, rowid"
        ):
            found.setdefault(table, []).append(statement.replace("INTEGER PRIMARY KEY", "BIGINT PRIMARY KEY"))
        return found


def tables_after(statements: Sequence[str]) -> dict[str, list[str]]:
    """What `Snapshot.tables` gives for a database that these definitions made."""
    with closing(sqlite3.connect(":memory:")) as connection:
        for statement in statements:
            connection.execute(statement)
        return _Reads(connection, Path(":memory:")).tables()


class SqliteTransaction(_Reads, Transaction):
    has_signalled = False
    _last_failure: BaseException | None = None

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        # A full disk can end the whole transaction. A later statement would then commit by itself.
        if not self._connection.in_transaction:
            raise _failure(self._path, self._last_failure or sqlite3.Error("the transaction has ended"))
        try:
            return self._connection.execute(sql, params).rowcount
        except _FAILURES as error:
            self._last_failure = error
            raise _failure(self._path, error) from error

    def define(self, statement: str) -> None:
        # SQLite stores rows in key order only if the key is spelt INTEGER, which PostgreSQL makes 32 bits.
        self.execute(statement.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"))

    def _signal(self, text: str) -> None:
        self.has_signalled = True
        self.execute(bells.TABLE)
        self.execute("INSERT INTO signals (text) VALUES (?)", (text,))
        self.execute("DELETE FROM signals WHERE id <= last_insert_rowid() - ?", (bells.KEPT,))

    def retire(self) -> None:
        """Writers check the version. Readers do not, so their tables go by other names from now on."""
        self.execute("DROP TABLE IF EXISTS signals")
        for table in self.tables():
            self.execute(f"ALTER TABLE {table} RENAME TO moved_{table}")
        self.execute(f"PRAGMA user_version = {_MOVED}")
        self.has_signalled = True


class SqliteConnection(_Reads, Connection):
    def __init__(self, path: Path, timeout: float) -> None:
        try:
            if not path.parent.is_dir():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                sync_folder(path.parent.parent)
            _opened.add(os.path.realpath(path))
            connection = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
        except _FAILURES as error:
            raise _failure(path, error) from error
        super().__init__(connection, path)
        self._timeout, self._patient = timeout, True
        self._log_path = f"{path}-wal"
        self._log: os.stat_result | None = None
        self._checkpointer: SqliteConnection | None = None
        try:
            self._prepare(time.monotonic() + timeout)
        except BaseException as error:
            connection.close()
            if isinstance(error, _FAILURES):
                raise _failure(path, error) from error
            raise

    def _prepare(self, deadline: float) -> None:
        self._file = self._path.stat()
        self.query("PRAGMA synchronous = FULL")
        self.query("PRAGMA fullfsync = ON")  # on macOS, plain fsync leaves data in the drive's cache
        self.query("PRAGMA wal_autocheckpoint = 0")
        self.query(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        if self._version() == 0:
            self._path.chmod(0o600)
            self._enter_wal_mode(deadline)
            with self.transaction() as tx:
                if self._version() == 0:
                    tx.execute(PARTS)
                    tx.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        with suppress(FileNotFoundError):  # someone has chosen another journal mode
            self._log = os.stat(self._log_path)

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._connection.execute(sql, params).fetchall()
        except _FAILURES as error:
            if str(error).startswith("no such table"):
                self._version()
            raise _failure(self._path, error) from error

    def _version(self) -> int:
        version: int = self.query("PRAGMA user_version")[0][0]
        if version == _MOVED:
            raise MovedError(
                f"the ledger in {self._path} has moved to PostgreSQL",
                hint="Say where with `interlock database use URL`.",
            )
        check_format(self._path, version)
        return version

    def _enter_wal_mode(self, deadline: float) -> None:
        # When two processes do this at once, SQLite fails one of them without waiting.
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _check_in_place(self) -> int:
        """Writes to a file that has lost its name would be acknowledged and never seen again.

        Returns the size of the write-ahead log.
        """
        with suppress(OSError):
            if os.path.samestat(self._file, os.stat(self._path)):
                if self._log is None:
                    return 0
                if os.path.samestat(self._log, log := os.stat(self._log_path)):
                    return log.st_size
        raise LedgerError(
            f"{self._path} or its log was removed or replaced while in use",
            hint="Put it back, or restart this process.",
        )

    def _fold_log(self) -> None:
        """Call this under the write lock, and begin anew afterwards, so that the log starts over.

        SQLite's own checkpoints run without that lock. Before 3.51.3, one that overlaps another process's
        commit can lose it (sqlite.org/wal.html#walresetbug). No connection can make one in a transaction.
        """
        with suppress(LedgerError):  # the log only grows meanwhile
            self._checkpointer = self._checkpointer or SqliteConnection(self._path, 0)
            self._checkpointer.query("PRAGMA wal_checkpoint(PASSIVE)")

    def _begin(self) -> None:
        if (patient := may_wait.get()) != self._patient:
            self.query(f"PRAGMA busy_timeout = {int(self._timeout * 1000) * patient}")
            self._patient = patient
        try:
            self.query("BEGIN IMMEDIATE")
        except LedgerError as error:
            if not patient and _code(error.__cause__ or error) == sqlite3.SQLITE_BUSY:
                raise WouldWaitError from None
            raise

    @contextmanager
    def transaction(self) -> Iterator[SqliteTransaction]:
        try:
            self._begin()
            # Under the lock, which a restore holds while it replaces the file.
            if self._check_in_place() > LOG_BYTES:
                self._fold_log()
                self.query("ROLLBACK")
                self._begin()
                self._check_in_place()
            self._version()  # a newer Interlock may have upgraded the file since it was opened
            tx = SqliteTransaction(self._connection, self._path)
            yield tx
            tx.execute("COMMIT")
            if tx.has_signalled:
                bells.ring(self._path.parent)
        finally:
            if self._connection.in_transaction:
                self.query("ROLLBACK")

    def freeze(self) -> None:
        self.query("BEGIN")
        self._version()

    def copy_to(self, path: Path) -> None:
        """Page by page, into a new file, which is checked. The caller syncs it, if it is to last."""
        try:
            path.parent.mkdir(0o700, exist_ok=True)
            path.touch(0o600, exist_ok=False)
            with closing(sqlite3.connect(path)) as target:
                target.execute("PRAGMA journal_mode = OFF")
                self._connection.backup(target)
                (found,) = target.execute("PRAGMA integrity_check(1)").fetchone()
        except _FAILURES as error:
            raise _failure(path, error) from error
        if found != "ok":
            raise LedgerError(f"cannot copy {self._path}: {found}", hint=_DAMAGED)

    def close(self) -> None:
        if self._checkpointer:
            self._checkpointer.close()
        self._connection.close()
