"""Messages that wait to be sent, and their retries. Each is sent at least once, always under its own id."""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from msgspec import Struct

from interlock.gate import actions
from interlock.store import Store, Transaction

State = Literal["waiting", "sent", "dropped", "failed"]
DELAYS = (5, 30, 120, 600, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 8 * 3600)
"""The seconds between attempts, about a day in all."""
PAYMENTS = "payments"
"""The channel of requests to Stripe."""
_TAKEN_MS = 30_000
"""Longer than an attempt may take. If its sender dies, a message is due again after this."""
_KEPT_MS = 30 * 24 * 3600 * 1000
_SCHEMA = (
    """CREATE TABLE outbox (id TEXT PRIMARY KEY, channel TEXT NOT NULL, body BYTEA NOT NULL,
        state TEXT NOT NULL, attempts BIGINT NOT NULL, created BIGINT NOT NULL, due BIGINT NOT NULL,
        problem TEXT NOT NULL)""",
    "CREATE INDEX outbox_by_channel ON outbox (channel, state, due)",
    "CREATE TABLE outbox_pauses (channel TEXT PRIMARY KEY, ends BIGINT NOT NULL)",
)


class Message(Struct, frozen=True):
    id: str
    channel: str
    body: bytes
    state: State
    attempts: int
    created: int
    due: int
    """When it is tried next, or when it stopped waiting."""
    problem: str


class UndeliveredError(Exception):
    """Its text is stored and shown, so it must hold no secret."""

    def __init__(self, problem: str, *, pause: float = 0, final: bool = False) -> None:
        """`pause` is how many seconds the other side wants to hear nothing at all."""
        super().__init__(problem)
        self.pause, self.final = min(pause, DELAYS[-1]), final


class Outbox:
    """A channel is one destination. Within it, a message that fails does not hold up the next."""

    def __init__(self, store: Store) -> None:
        store.ensure("outbox", _SCHEMA)
        self._store = store

    def add(self, tx: Transaction, channel: str, id: str, body: bytes, created: int) -> None:
        """Nothing happens if the id is known."""
        tx.execute(
            "INSERT INTO outbox VALUES (?, ?, ?, 'waiting', 0, ?, ?, '') ON CONFLICT (id) DO NOTHING",
            (id, channel, body, created, min(created, actions.now_ms())),
        )

    def _select(self, condition: str, *values: object) -> list[Message]:
        return [Message(*row) for row in self._store.query(f"SELECT * FROM outbox WHERE {condition}", values)]

    def messages(self, channel: str, state: State) -> list[Message]:
        return self._select("channel = ? AND state = ? ORDER BY due", channel, state)

    def due(self, channel: str, most: int) -> list[Message]:
        now = actions.now_ms()
        if self._store.query("SELECT 1 FROM outbox_pauses WHERE channel = ? AND ends > ?", (channel, now)):
            return []
        condition = "channel = ? AND state = 'waiting' AND due <= ? ORDER BY due LIMIT ?"
        return self._select(condition, channel, now, most)

    def has_waiting(self, channel: str) -> bool:
        return bool(self._select("channel = ? AND state = 'waiting' LIMIT 1", channel))

    def successes_since(self, channel: str, since: int) -> int:
        """Messages that went in one attempt count once."""
        query = "SELECT COUNT(DISTINCT due) FROM outbox WHERE channel = ? AND state = 'sent' AND due > ?"
        return int(self._store.query(query, (channel, since))[0][0])

    async def attempt(self, messages: Sequence[Message], send: Callable[[], Awaitable[None]]) -> None:
        """Try once for messages of one channel, unless another process has taken any of them."""
        if not self._store.write(lambda tx: _take(tx, messages)):
            return
        try:
            await send()
        except UndeliveredError as error:
            failure = error
            self._store.write(lambda tx: _postpone(tx, messages, failure))
        else:
            self.finish(messages, "sent")

    def finish(self, messages: Sequence[Message], state: State, why: str = "") -> None:
        if messages:
            self._store.write(lambda tx: _set(tx, messages, state, actions.now_ms(), why))

    def defer(self, messages: Sequence[Message], milliseconds: int) -> None:
        """Without counting an attempt."""
        if messages:
            self._store.write(lambda tx: _set(tx, messages, "waiting", actions.now_ms() + milliseconds, ""))

    def retry(self, channel: str) -> int:
        """Make what failed or waits due now, with all its attempts before it. Return how many there are."""

        def reset(tx: Transaction) -> int:
            tx.execute("DELETE FROM outbox_pauses WHERE channel = ?", (channel,))
            return tx.execute(
                """UPDATE outbox SET state = 'waiting', attempts = 0, due = created
                WHERE channel = ? AND state IN ('waiting', 'failed')""",
                (channel,),
            )

        return self._store.write(reset)

    def forget(self, tx: Transaction, channel: str) -> None:
        for table in ("outbox", "outbox_pauses"):
            tx.execute(f"DELETE FROM {table} WHERE channel = ?", (channel,))

    def forget_sent(self, channel: str) -> None:
        statement = "DELETE FROM outbox WHERE channel = ? AND state = 'sent'"
        self._store.write(lambda tx: tx.execute(statement, (channel,)))

    def prune(self, tx: Transaction, channel: str) -> None:
        tx.execute(
            "DELETE FROM outbox WHERE channel = ? AND state IN ('sent', 'dropped', 'failed') AND due < ?",
            (channel, actions.now_ms() - _KEPT_MS),
        )


def _take(tx: Transaction, messages: Sequence[Message]) -> bool:
    query = "SELECT 1 FROM outbox WHERE id = ? AND state = 'waiting' AND attempts = ?"
    if not all(tx.query(query, (each.id, each.attempts)) for each in messages):
        return False
    until = actions.now_ms() + _TAKEN_MS
    for each in messages:
        tx.execute("UPDATE outbox SET attempts = attempts + 1, due = ? WHERE id = ?", (until, each.id))
    return True


def _set(tx: Transaction, messages: Sequence[Message], state: State, due: int, problem: str) -> None:
    statement = "UPDATE outbox SET state = ?, due = ?, problem = ? WHERE id = ? AND state = 'waiting'"
    for each in messages:
        tx.execute(statement, (state, due, problem, each.id))


def _postpone(tx: Transaction, messages: Sequence[Message], failure: UndeliveredError) -> None:
    now, jitter = actions.now_ms(), random.uniform(0.8, 1.2)
    for each in messages:
        if failure.final or each.attempts >= len(DELAYS):
            _set(tx, [each], "failed", now, str(failure))
        else:
            seconds = max(DELAYS[each.attempts] * jitter, failure.pause)
            _set(tx, [each], "waiting", now + int(seconds * 1000), str(failure))
    if failure.pause > 0:
        tx.execute(
            """INSERT INTO outbox_pauses VALUES (?, ?)
            ON CONFLICT (channel) DO UPDATE SET ends = excluded.ends""",
            (messages[0].channel, now + int(failure.pause * 1000)),
        )
