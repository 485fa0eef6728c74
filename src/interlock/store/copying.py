"""Copies every table from one database to another, of either kind."""

import hashlib
import marshal
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from interlock.model.errors import LedgerError
from interlock.store.connection import FAULT_HINT, Row, Snapshot, Transaction
from interlock.store.database import SqliteConnection

_ROWS, _BYTES = 512, 8 << 20


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, (bytes, str)))
        if len(batch) == _ROWS or size > _BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _sum(rows: Iterable[Row]) -> int:
    """The same in any order. Version 0 of the encoding depends on the values alone."""
    return sum(int.from_bytes(hashlib.sha256(marshal.dumps(row, 0)).digest(), "big") for row in rows)


def copy(source: Snapshot, target: Transaction) -> None:
    """Into a database with none of the tables. Each is read back and compared."""
    for table, (definition, *indexes) in source.tables().items():
        target.define(definition)
        sent = 0
        for batch in _batches(source.stream(f"SELECT * FROM {table}")):
            target.insert(table, batch)
            sent += _sum(batch)
        for index in indexes:
            target.define(index)
        if sent != _sum(target.stream(f"SELECT * FROM {table}")):
            raise LedgerError(f"the copy of the table {table} differs from it", hint=FAULT_HINT)


def to_sqlite(source: Snapshot, path: Path) -> None:
    """`path` must not exist."""
    if isinstance(source, SqliteConnection):
        source.copy_to(path)
        return
    with closing(SqliteConnection(path, 0)) as target, target.transaction() as tx:
        tx.execute("DROP TABLE parts")
        copy(source, tx)
