"""The orders that have been allowed, in tables that all gateways share.

An order goes from `queued` to `sent` before its envelope leaves, and back only on the node's word.
"""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from interlock.fleet.dispatch.wire import Chunk
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.model.action import could_start_id
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.store import Store, Transaction

State = Literal["queued", "sent", "ended"]
Source = Store | Transaction

CHANGED = "order"
"""The payload is the node's name and the run's id."""
KEPT_MS = 24 * 3600 * 1000
"""After its end. An order expires long before, so none that is forgotten can be submitted again."""

_SCHEMA = (
    """CREATE TABLE orders (run TEXT PRIMARY KEY, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL,
        node TEXT NOT NULL, state TEXT NOT NULL, created BIGINT NOT NULL, touched BIGINT NOT NULL,
        envelope TEXT NOT NULL DEFAULT '', issued BIGINT NOT NULL DEFAULT 0,
        ledger_key TEXT NOT NULL DEFAULT '', problem TEXT NOT NULL DEFAULT '',
        interruption BIGINT NOT NULL DEFAULT 0, chunks BIGINT NOT NULL DEFAULT 0,
        unread BIGINT NOT NULL DEFAULT 0, fed BIGINT NOT NULL DEFAULT 0, is_fed BIGINT NOT NULL DEFAULT 0,
        submission BYTEA, feed BYTEA, ending BYTEA)""",
    "CREATE INDEX orders_by_state ON orders (state, node)",
    "CREATE INDEX orders_by_age ON orders (touched)",
    """CREATE TABLE order_chunks (run TEXT NOT NULL, number BIGINT NOT NULL, stream BIGINT NOT NULL,
        data BYTEA NOT NULL, PRIMARY KEY (run, number))""",
    "ALTER TABLE orders ADD COLUMN unheard BIGINT NOT NULL DEFAULT 0",
)


class Row(Struct, frozen=True):
    run: str
    id: str
    """The order's own, which its client knows before any answer."""
    agent: str
    node: str
    state: State
    created: int
    touched: int
    """When its client last took output, or when it ended."""
    envelope: str
    issued: int
    ledger_key: str
    """With which the node had enrolled when it was sent. Another means another machine."""
    problem: str
    interruption: int
    chunks: int
    unread: int
    """Bytes of output."""
    fed: int
    is_fed: int
    """1 once the command takes no more input."""
    unheard: int
    """The sum of the streams, 1 and 2, whose readers have left."""


def tables(home: Home) -> Store:
    home.store.ensure("orders", _SCHEMA)
    return home.store


def select(source: Source, condition: str, *parameters: object) -> list[Row]:
    query = f"SELECT {', '.join(Row.__struct_fields__)} FROM orders WHERE {condition}"
    return [Row(*row) for row in source.query(query, parameters)]


def get(source: Source, run: str) -> Row | None:
    return next(iter(select(source, "run = ?", run)), None)


def find(home: Home, agent: str, prefix: str) -> Row:
    """By the start of its own id or of its run's. Another agent's order looks like none."""
    prefix = prefix.strip().lower()
    rows: list[Row] = []
    if could_start_id(prefix):
        for column in ("id", "run"):
            condition = f"{column} >= ? AND {column} < ? AND agent = ? LIMIT 2"
            rows = rows or select(tables(home), condition, prefix, prefix + "g", agent)
    if len(rows) != 1:
        raise UnknownActionError(
            f"{'more than one' if rows else 'no'} order of {agent} has an id like {prefix[:64]!r}",
            hint="Give the id that the message named. An order is forgotten a day after its end.",
        )
    return rows[0]


def content(source: Source, run: str, column: Literal["submission", "feed", "ending"]) -> bytes | None:
    rows = source.query(f"SELECT {column} FROM orders WHERE run = ?", (run,))
    return None if not rows or rows[0][0] is None else bytes(rows[0][0])


def add(tx: Transaction, run: str, id: str, agent: str, node: str, submission: bytes) -> Row:
    tx.execute(
        "INSERT INTO orders (run, id, agent, node, state, created, touched, submission) "
        "VALUES (?, ?, ?, ?, 'queued', ?, ?, ?)",
        (run, id, agent, node, now_ms(), now_ms(), submission),
    )
    return select(tx, "run = ?", run)[0]


def announce(tx: Transaction, row: Row) -> None:
    tx.signal(CHANGED, f"{row.node} {row.run}")


def change(tx: Transaction, row: Row, **columns: Any) -> None:
    swap(tx, row, **columns)
    announce(tx, row)


def swap(tx: Transaction, row: Row, **columns: Any) -> None:
    """Compare and swap, so that of two gateways only one sends, takes back or ends an order."""
    assignments = ", ".join(f"{column} = ?" for column in columns)
    statement = f"UPDATE orders SET {assignments} WHERE run = ? AND state = ? AND envelope = ?"
    if tx.execute(statement, (*columns.values(), row.run, row.state, row.envelope)) != 1:
        raise MovedOnError(f"the order {row.run[:12]} is no longer {row.state}")


def end(tx: Transaction, row: Row, ending: bytes) -> None:
    """The command and its input are not scrubbed, so they go as soon as they are of no use."""
    change(tx, row, state="ended", ending=ending, submission=None, feed=None, is_fed=1, touched=now_ms())


def add_chunk(tx: Transaction, run: str, chunk: Chunk) -> None:
    if (row := get(tx, run)) and row.state == "sent" and chunk.number >= row.chunks:
        tx.execute(
            "INSERT INTO order_chunks VALUES (?, ?, ?, ?)", (run, chunk.number, chunk.stream, chunk.data)
        )
        change(tx, row, chunks=chunk.number + 1, unread=row.unread + len(chunk.data))


def chunks(source: Source, run: str, start: int) -> Sequence[Chunk]:
    query = "SELECT number, stream, data FROM order_chunks WHERE run = ? AND number >= ? ORDER BY number"
    return [Chunk(number, stream, bytes(data)) for number, stream, data in source.query(query, (run, start))]


def take_chunks(tx: Transaction, run: str, end: int) -> None:
    """The client has all before `end`."""
    if row := get(tx, run):
        tx.execute("DELETE FROM order_chunks WHERE run = ? AND number < ?", (run, end))
        ((unread,),) = tx.query(
            "SELECT COALESCE(SUM(LENGTH(data)), 0) FROM order_chunks WHERE run = ?", (run,)
        )
        change(tx, row, unread=int(unread), touched=now_ms())


def forget_old(home: Home) -> None:
    old, before = "state = 'ended' AND touched < ?", (now_ms() - KEPT_MS,)

    def forget(tx: Transaction) -> None:
        tx.execute(f"DELETE FROM order_chunks WHERE run IN (SELECT run FROM orders WHERE {old})", before)
        tx.execute(f"DELETE FROM orders WHERE {old}", before)

    if select(home.store, f"{old} LIMIT 1", *before):
        home.store.write(forget)


def erasing(home: Home) -> Holder:
    def erase(tx: Transaction, run: str) -> None:
        row = get(tx, run)
        if row and row.state == "queued":
            raise InterlockError(f"{run[:12]} is on its way to {row.node}", hint="Try again in a minute.")
        tx.execute("DELETE FROM order_chunks WHERE run = ?", (run,))
        tx.execute(
            "UPDATE orders SET submission = NULL, feed = NULL, ending = NULL, unread = 0 WHERE run = ?",
            (run,),
        )

    tables(home)
    return Holder(erase)
