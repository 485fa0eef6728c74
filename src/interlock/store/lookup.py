"""Finds the rows of a growing table by a random key, such as an action's id.

In a plain index each new row would dirty a page of its own, which costs more than all the rest of its write.
So keys are filed a stretch of rows at a time, under the segment of the table that they are in. A look-up
reads the rows that are not yet filed, and probes each segment once. No key is checked for being unique.
"""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from interlock.store.connection import Row, Snapshot, Transaction

if TYPE_CHECKING:
    from interlock.store.store import Store

STRETCH = 1024
_SEGMENT = 65536
_PREFIX = 8
_MOST_SEGMENTS = 1 << 17
"""Keeps a forged, huge serial from making a look-up count for ever."""


class Lookup:
    """Rows are numbered in the column `serial` with no gaps, and their `key` never changes."""

    def __init__(self, table: str, serial: str, key: str) -> None:
        self._table, self._serial, self._key = table, serial, key
        self._keys = keys = f"{table}_keys"
        self.statements = (
            f"CREATE TABLE {keys} (filed BIGINT PRIMARY KEY, prefix TEXT NOT NULL)",
            f"CREATE INDEX {keys}_by_prefix ON {keys} ((filed / {_SEGMENT}), prefix)",
        )
        end = f"(SELECT MAX({serial}) + 1 FROM {table})"
        self._unfiled = f"{end} / {STRETCH} * {STRETCH}"
        self._segments = f"""WITH RECURSIVE segments (segment) AS (SELECT {end} / {_SEGMENT}
            UNION ALL SELECT segment - 1 FROM segments WHERE segment > 0 AND segment < {_MOST_SEGMENTS})"""

    def file(self, tx: Transaction, start: int, end: int) -> None:
        """In the transaction that has added the rows from `start` to before `end`."""
        if start // STRETCH < end // STRETCH:
            tx.execute(
                f"INSERT INTO {self._keys} SELECT {self._serial}, substr({self._key}, 1, {_PREFIX}) "
                f"FROM {self._table} WHERE {self._serial} >= ? AND {self._serial} < ? ON CONFLICT DO NOTHING",
                (start - start % STRETCH, end - end % STRETCH),
            )

    def has_filed(self, reader: Snapshot, start: int, keys: Sequence[str], size: int) -> bool:
        """Whether look-ups find the rows from `start` on under these keys, in a table of that size."""
        due = keys[: max(0, size - size % STRETCH - start)]
        query = f"SELECT prefix FROM {self._keys} WHERE filed >= ? AND filed < ? ORDER BY filed"
        return reader.query(query, (start, start + len(due))) == [(key[:_PREFIX],) for key in due]

    def newest(self, value: str) -> str:
        """SQL for the serial of the newest row with a key. `value` stands in it three times.

        It is `?`, or another table's column with that table's name.
        """
        table, serial, key = self._table, self._serial, self._key
        # The `+ 0` keeps the planners from walking down the serials. Segments come newest first.
        return f"""COALESCE(
            (SELECT {serial} FROM {table} AS recent WHERE {serial} >= {self._unfiled} AND {key} = {value}
                ORDER BY {serial} DESC LIMIT 1),
            ({self._segments} SELECT found FROM (SELECT (SELECT MAX(filed + 0) FROM {self._keys}
                WHERE filed / {_SEGMENT} = segment AND prefix = substr({value}, 1, {_PREFIX})
                AND (SELECT {key} FROM {table} AS older WHERE {serial} = filed) = {value}) AS found
                FROM segments) AS probes WHERE found IS NOT NULL LIMIT 1))"""

    def among(self, reader: "Store | Snapshot", columns: str, keys: Collection[str]) -> list[Row]:
        """The rows that have one of these keys, in no order."""
        return self._select(reader, columns, f"IN ({','.join('?' * len(keys))})", keys) if keys else []

    def between(
        self, reader: "Store | Snapshot", columns: str, low: str, high: str, limit: int, **equal: object
    ) -> list[Row]:
        """Some rows with a key from `low` to `high`, and with the other columns that are named."""
        return self._select(reader, columns, "BETWEEN ? AND ?", (low, high), f"LIMIT {limit}", **equal)

    def _select(
        self,
        reader: "Store | Snapshot",
        columns: str,
        test: str,
        keys: Collection[str],
        limit: str = "",
        **equal: object,
    ) -> list[Row]:
        table, serial = self._table, self._serial
        condition = f"{self._key} {test}" + "".join(f" AND {column} = ?" for column in equal)
        values = [*keys, *equal.values()]
        return reader.query(
            f"""{self._segments}
            SELECT {columns} FROM {table} WHERE {serial} >= {self._unfiled} AND {condition}
            UNION ALL SELECT {columns} FROM segments CROSS JOIN {self._keys} CROSS JOIN {table}
            WHERE filed / {_SEGMENT} = segment AND prefix {test} AND {serial} = filed
                AND filed + 0 < {self._unfiled} AND {condition} {limit}""",
            [*values, *(key[:_PREFIX] for key in keys), *values],
        )
