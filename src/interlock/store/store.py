"""The database of Interlock's home, shared by threads and processes."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from interlock.model.errors import LedgerError
from interlock.store import address
from interlock.store.connection import Connection, MovedError, Result, Row, Snapshot, Transaction
from interlock.store.database import FILE, SqliteConnection
from interlock.store.group import Group


def _connect(home: Path, timeout: float) -> Connection:
    if (where := address.read(home)) is None:
        try:
            return SqliteConnection(home / FILE, timeout)
        except MovedError:
            if (where := address.finish_move(home)) is None:
                raise
    from interlock.store.postgres.connection import PostgresConnection

    return PostgresConnection(lambda: address.read(home) or where, timeout)


class _Slot:
    """A connection that is opened on demand and used under a lock."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self.lock = threading.RLock()
        self.user: int | None = None
        self._connect = connect
        self._connection: Connection | None = None
        with _slots_lock:
            _slots[self] = None

    @contextmanager
    def use(self) -> Iterator[Connection]:
        with self.lock:
            self._connection = self._connection or self._connect()
            try:
                self.user = threading.get_ident()
                yield self._connection
            finally:
                self.user = None

    def close(self) -> None:
        with self.lock:
            if self._connection and self.user is None:
                self._connection.close()
                self._connection = None


class Store:
    """Nothing is created or opened until the first call. SQL takes `?` parameters."""

    def __init__(self, home: Path, *, timeout: float = 30) -> None:
        """`timeout` is how many seconds to wait for another process's write."""
        self.home = home.absolute()
        self._connect = partial(_connect, self.home, timeout)
        self._writer = _Slot(self._connect)
        self._reader = _Slot(self._connect)
        self._writes: Group[Callable[[Transaction], Any], Any] = Group(self._commit)
        self._ensured: set[str] = set()

    @property
    def is_shared(self) -> bool:
        """Whether it is in PostgreSQL, where other machines may use it too."""
        return os.path.exists(f"{self.home}/{address.CURRENT}")

    def ensure(self, name: str, statements: Sequence[str]) -> None:
        """Run each of a part's statements once in the life of the database. To migrate, add to the end."""
        if name in self._ensured:
            return

        def applied(reader: "Store | Transaction") -> int:
            rows = reader.query("SELECT statements FROM parts WHERE name = ?", (name,))
            count: int = rows[0][0] if rows else 0
            if count > len(statements):
                raise LedgerError(
                    f"the {name} tables in {self.home} are newer than this Interlock",
                    hint="Upgrade Interlock.",
                )
            return count

        def apply(tx: Transaction) -> None:
            for statement in statements[applied(tx) :]:
                tx.define(statement)
            tx.execute("DELETE FROM parts WHERE name = ?", (name,))
            tx.execute("INSERT INTO parts VALUES (?, ?)", (name, len(statements)))

        if applied(self) < len(statements):
            self.write(apply)
        self._ensured.add(name)

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """Read what is committed, without waiting for writers."""
        try:
            with self._reader.use() as connection:
                return connection.query(sql, params)
        except MovedError:
            self._reader.close()
        with self._reader.use() as connection:
            return connection.query(sql, params)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """For long reads of one state. Writers carry on meanwhile."""
        with closing(self._connect()) as connection:
            connection.freeze()
            yield connection

    def write(self, work: Callable[[Transaction], Result]) -> Result:
        """Run `work` atomically, perhaps on another caller's thread, and return once it is durable."""
        self.check_not_writing()
        result: Result = self._writes.submit(work)
        return result

    def check_not_writing(self) -> None:
        """A write that waited for another write from inside its own transaction would wait for ever."""
        if self._writer.user == threading.get_ident():
            raise LedgerError("a write was started inside another", hint="Use the transaction that is open.")

    def close(self) -> None:
        """Release the files. A later call opens them again."""
        self._reader.close()
        self._writer.close()

    def _commit(self, batch: list[Callable[[Transaction], Any]]) -> list[Any]:
        try:
            return self._transact(batch)
        except MovedError:
            self._writer.close()
        return self._transact(batch)

    def _transact(self, batch: list[Callable[[Transaction], Any]]) -> list[Any]:
        with self._writer.use() as connection, connection.transaction() as tx:
            # Work that is alone needs no savepoint, which would copy each page that it changes.
            return [batch[0](tx)] if len(batch) == 1 else [tx.attempt(work) for work in batch]


# SQLite keeps a table of the file locks that its process holds. A forked child inherits the table but not
# the locks, and could then corrupt the file even through a new connection. So the shared ones are closed
# before `os.fork`. `subprocess` without `preexec_fn` does not come here.
_slots: weakref.WeakKeyDictionary[_Slot, None] = weakref.WeakKeyDictionary()
_slots_lock = threading.RLock()
_held_for_fork = ExitStack()
_this_thread = threading.local()


@contextmanager
def forks_that_use_no_store() -> Iterator[None]:
    """Connections stay open. The child must never leave the block, or collect what it inherits."""
    _this_thread.keeps_open = True
    try:
        yield
    finally:
        _this_thread.keeps_open = False


def close_all() -> None:
    """The last connection to close folds the write-ahead log into the database. Those in use stay open."""
    for slot in list(_slots):
        if slot.lock.acquire(blocking=False):
            slot.close()
            slot.lock.release()


def _before_fork() -> None:
    _slots_lock.acquire()
    if getattr(_this_thread, "keeps_open", False):
        return
    for slot in list(_slots):  # each writer before its reader, the order in which a write takes them
        _held_for_fork.enter_context(slot.lock)
        slot.close()


def _after_fork() -> None:
    _held_for_fork.close()
    _slots_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def has_part(reader: Store | Snapshot, name: str) -> bool:
    """Whether that part has tables. Asking makes none."""
    return bool(reader.query("SELECT 1 FROM parts WHERE name = ?", (name,)))
