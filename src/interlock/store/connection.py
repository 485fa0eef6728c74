"""What the store needs of a database, whichever it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, TypeVar

from interlock.model.errors import LedgerError, LimitError

FORMAT_VERSION = 1
PARTS = "CREATE TABLE parts (name TEXT PRIMARY KEY, statements BIGINT NOT NULL)"
FAULT_HINT = "Run `interlock ledger verify`; if that passes, report this as a fault."
BUSY_HINT = "Another process has held the database for too long: let it finish, or end it."

Row = tuple[Any, ...]
Result = TypeVar("Result")

_ROWS_PER_INSERT = 512
_SIGNAL_BYTES = 7900
"""PostgreSQL carries a little more."""


class MovedError(LedgerError):
    """The database has gone to PostgreSQL since this connection was made. Nothing has been written."""


def check_format(where: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise LedgerError(
            f"{where} has format {version}, and this Interlock knows only {FORMAT_VERSION}",
            hint="A newer Interlock wrote it: upgrade this one.",
        )


class Snapshot(ABC):
    """Reads that all see the same state."""

    @abstractmethod
    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        """Like `query`, with few rows in memory at a time."""

    @abstractmethod
    def tables(self) -> dict[str, list[str]]:
        """Each part's tables and `parts` itself, with the portable statements that would make them anew."""


class Transaction(Snapshot):
    """Reads and writes under the database's one write lock. Valid only inside the function given it."""

    @abstractmethod
    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run one statement, and return the number of rows that it changed."""

    @abstractmethod
    def define(self, statement: str) -> None: ...

    @abstractmethod
    def _signal(self, text: str) -> None: ...

    def signal(self, topic: str, payload: str = "") -> None:
        """Tell listeners in all processes, if and when this commits. Equal signals may arrive as one."""
        text = f"{topic}\n{payload}"
        if "\n" in topic or "\0" in text or len(text.encode(errors="replace")) > _SIGNAL_BYTES:
            raise LimitError(
                f"a signal is text of up to {_SIGNAL_BYTES} bytes", hint="Store the data, and signal its id."
            )
        self._signal(text)

    def insert(self, into: str, rows: Sequence[Row]) -> None:
        """Many rows a statement, since each gives up the interpreter's lock and must win it back."""
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.execute(f"INSERT INTO {into} VALUES {marks}", list(chain.from_iterable(some)))

    def attempt(self, work: Callable[["Transaction"], Result]) -> Result | BaseException:
        """Return what `work` returns. If it raises, take back its writes alone and return the exception."""
        self.execute("SAVEPOINT attempt")
        outcome: Result | BaseException
        try:
            outcome = work(self)
        except KeyboardInterrupt:
            raise  # meant for this thread, whoever's work it was doing
        except BaseException as error:
            outcome = error
            self.execute("ROLLBACK TO SAVEPOINT attempt")
        self.execute("RELEASE SAVEPOINT attempt")
        return outcome


class Connection(Snapshot):
    """One connection, for one thread at a time."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def freeze(self) -> None:
        """From now on, see no later commit."""

    @abstractmethod
    def close(self) -> None: ...
