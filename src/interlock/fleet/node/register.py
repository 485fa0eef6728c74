"""The orders that a node has taken. A nonce is kept for good, so no clock can make it new again."""

from msgspec import Struct

from interlock.fleet.envelope import SKEW_MS, Envelope, EnvelopeError
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.model.action import RELAYED
from interlock.store import Store, Transaction

_SCHEMA = (
    """CREATE TABLE node_orders (
        nonce TEXT PRIMARY KEY, run TEXT NOT NULL UNIQUE, envelope TEXT NOT NULL, agent TEXT NOT NULL,
        task TEXT, seen BIGINT NOT NULL, action TEXT NOT NULL, ended INTEGER NOT NULL,
        told INTEGER NOT NULL)""",
    "CREATE INDEX node_orders_untold ON node_orders (seen) WHERE told = 0",
    "CREATE INDEX node_orders_by_time ON node_orders (seen)",
    "CREATE INDEX node_orders_by_action ON node_orders (action)",
    "CREATE TABLE node_marks (name TEXT PRIMARY KEY, value BIGINT NOT NULL)",
)


class Taken(Struct, frozen=True):
    nonce: str
    run: str
    envelope: str
    agent: str
    """As the node's policy knows it."""
    task: str | None
    seen: int
    """A time that both the node's clock and the gateway's have shown."""
    action: str = ""
    ended: int = 0
    """1 once it has its `order` record."""
    told: int = 0

    @classmethod
    def of(cls, envelope: Envelope, id: str, agent: str) -> "Taken":
        order = envelope.order
        return cls(order.nonce, envelope.run, id, agent, order.task, min(envelope.issued, now_ms()))


def tables(home: Home) -> Store:
    home.store.ensure("node_orders", _SCHEMA)
    return home.store


def select(source: Store | Transaction, condition: str, *parameters: object) -> list[Taken]:
    return [Taken(*row) for row in source.query(f"SELECT * FROM node_orders WHERE {condition}", parameters)]


def now(store: Store, envelope: Envelope) -> int:
    """Among signed orders it does not go back with the clock, so one that had expired stays so.

    A lying gateway could give an unsigned order anew anyway. Those go by the clock, or one that was ahead
    for a moment would have the node refuse all work until that time came.
    """
    if envelope.signature is None:
        return now_ms()
    query = "SELECT MAX(seen) FROM node_orders WHERE seen > ? AND substr(agent, 1, ?) != ?"
    return store.query(query, (time := now_ms(), len(RELAYED), RELAYED))[0][0] or time


def mark(source: Store | Transaction, name: str) -> int:
    return int(source.query("SELECT COALESCE(MAX(value), 0) FROM node_marks WHERE name = ?", (name,))[0][0])


def raise_mark(tx: Transaction, name: str, value: int) -> None:
    tx.execute(
        """INSERT INTO node_marks VALUES (?, ?) ON CONFLICT (name)
        DO UPDATE SET value = excluded.value WHERE node_marks.value < excluded.value""",
        (name, value),
    )


def close(tx: Transaction, run: str, issued: int) -> None:
    """For that run alone, so that a date from a wrong clock keeps no other work out."""
    raise_mark(tx, f"closed {run}", issued)


def closed(store: Store, run: str) -> int:
    """The date up to which the node has promised to take no envelope for this run."""
    return mark(store, f"closed {run}")


def begin_life(tx: Transaction) -> int:
    """From now on, a worker that an earlier process has left behind can take no order."""
    raise_mark(tx, "life", life := mark(tx, "life") + 1)
    return life


def after_restore(home: Home) -> None:
    """A backup lacks the later nonces, so nothing older than this moment can be told from a replay."""

    def forget(tx: Transaction) -> None:
        raise_mark(tx, "restored", now_ms())
        tx.execute("DELETE FROM node_orders WHERE ended = 0")  # They may have landed since.

    tables(home).write(forget)


def may_be_forgotten(store: Store, issued: int) -> bool:
    return bool(restored := mark(store, "restored")) and issued <= restored + SKEW_MS


def spend(tx: Transaction, taken: Taken, life: int) -> None:
    """In the transaction of the decision. The same envelope may be decided twice, around an approval."""
    if mark(tx, "life") != life:
        raise EnvelopeError("closed", "the node has been started again since the envelope came")
    statement = """INSERT INTO node_orders VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (nonce)
        DO UPDATE SET action = excluded.action, ended = excluded.ended
        WHERE node_orders.envelope = excluded.envelope AND node_orders.ended = 0"""
    row = (taken.nonce, taken.run, taken.envelope, taken.agent, taken.task, taken.seen, taken.action)
    if tx.execute(statement, (*row, taken.ended)) != 1:
        raise EnvelopeError("replay", "this order has been taken before")


def note_told(tx: Transaction, runs: list[str]) -> None:
    for run in runs:
        tx.execute("UPDATE node_orders SET told = 1 WHERE run = ?", (run,))
