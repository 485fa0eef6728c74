"""The receivers that the user has set up, and how far each has been told."""

import asyncio
import hashlib
import os
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import msgspec

from interlock.gate.home import Home
from interlock.gate.outbox.queue import Message, Outbox, UndeliveredError
from interlock.gate.outbox.waking import Post, touch
from interlock.gate.reading import listing
from interlock.notify import desktop, web
from interlock.notify.events import TOPICS, Event, event_of
from interlock.notify.notices import Notice
from interlock.policy import Source
from interlock.policy.receivers import Receiver, receivers_in
from interlock.store import Transaction

SECONDS = 15.0
"""For a whole attempt."""
_SENDERS = {"webhook": web.post_webhook, "slack": web.post_to_slack, "desktop": desktop.show}
_SCHEMA = ("CREATE TABLE receivers (id TEXT PRIMARY KEY, next_record BIGINT NOT NULL, gone TEXT)",)
_RECORDS_AT_ONCE = 2000


def channel_of(id: str) -> str:
    return f"notify:{id}"


def event_in(message: Message) -> Event:
    return msgspec.json.decode(message.body, type=Event)


class Receivers:
    def __init__(self, home: Home) -> None:
        home.store.ensure("notify", _SCHEMA)
        self.home = home
        self.outbox = Outbox(home.store)
        self._policy = f"{home.path}/policy.toml"
        self._parsed: tuple[bytes, list[Receiver]] = (b"", [])
        self._read_to: dict[str, int] = {}
        """Ahead of the stored positions, which are not written for each look that finds nothing."""

    def configured(self) -> list[Receiver]:
        try:
            with open(self._policy, "rb") as file:
                data = file.read()
        except FileNotFoundError:
            return []
        if data != self._parsed[0]:
            self._parsed = data, receivers_in(Source(self._policy, data))
        return self._parsed[1]

    def _stored(self) -> dict[str, int]:
        return dict(self.home.store.query("SELECT id, next_record FROM receivers"))

    def _first_since_set_up(self) -> int:
        """The ledger's end will not do, since the record that woke the deliverer lies before it."""
        saved = max(os.stat(self._policy).st_ctime_ns, os.lstat(self._policy).st_ctime_ns) // 1_000_000
        indexes = range(listing.ledger_size(self.home))
        return bisect_left(indexes, saved, key=lambda at: listing.records(self.home, at, None, 1)[0][0].time)

    def collect(self, receivers: Sequence[Receiver], *, leaving: bool = False) -> bool:
        """Put the next stretch of the ledger's news into the outbox. Return whether more may follow."""
        stored = self._stored()
        if new := [each.id for each in receivers if each.id not in stored]:
            touch(Post(self.home.path).known)
            stored |= dict.fromkeys(new, self._first_since_set_up())
        starts = {each.id: max(stored[each.id], self._read_to.get(each.id, 0)) for each in receivers}
        if not starts:
            return False
        records, end = listing.records(self.home, min(starts.values()), None, _RECORDS_AT_ONCE)
        news = [
            (receiver.id, event)
            for record in records
            if (event := event_of(record))
            for receiver in receivers
            if TOPICS[event.type] in receiver.events and record.index >= starts[receiver.id]
        ]
        ends = {id: max(start, end) for id, start in starts.items()}

        def add(tx: Transaction) -> None:
            for id, event in news:
                mark = hashlib.sha256(f"{id} {event.type} {event.action}".encode()).hexdigest()
                self.outbox.add(
                    tx, channel_of(id), f"msg_{mark[:32]}", msgspec.json.encode(event), event.time
                )
            for id, position in ends.items():
                self.outbox.prune(tx, channel_of(id))
                tx.execute(
                    """INSERT INTO receivers VALUES (?, ?, NULL)
                    ON CONFLICT (id) DO UPDATE SET next_record = excluded.next_record""",
                    (id, position),
                )

        if news or new or (leaving and any(stored[id] < position for id, position in ends.items())):
            self.home.store.write(add)
        self._read_to |= ends
        return len(records) == _RECORDS_AT_ONCE

    def forget_all_but(self, receivers: Sequence[Receiver]) -> None:
        """So that one that returns does not hear what happened meanwhile."""
        ids = {each.id for each in receivers}
        removed = self._stored().keys() - ids
        if self.home.store.is_shared:  # the others may be in another gateway's policy
            touch(known := Post(self.home.path).known)
            removed &= set(Path(known).read_text().splitlines())
            Path(known).write_text("\n".join(ids))

        def forget(tx: Transaction) -> None:
            for id in removed:
                tx.execute("DELETE FROM receivers WHERE id = ?", (id,))
                self.outbox.forget(tx, channel_of(id))

        if removed:
            self.home.store.write(forget)
        if not receivers and os.path.exists(known := Post(self.home.path).known):
            os.unlink(known)

    def drop_stale(self, messages: Sequence[Message]) -> list[Message]:
        """Return the others."""
        stale = {each.id: each for each in messages if event_in(each).is_stale(self.home)}
        self.outbox.finish(list(stale.values()), "dropped", "it no longer awaits anyone")
        return [each for each in messages if each.id not in stale]

    def failing(self, receiver: Receiver) -> list[Message]:
        """Messages that were tried in vain, and are still unsent."""
        channel = channel_of(receiver.id)
        unsent = self.outbox.messages(channel, "failed") + self.outbox.messages(channel, "waiting")
        return [each for each in unsent if each.problem and not event_in(each).is_stale(self.home)]

    def _set_gone(self, receiver: Receiver, mark: str | None) -> None:
        statement = "UPDATE receivers SET gone = ? WHERE id = ?"
        self.home.store.write(lambda tx: tx.execute(statement, (mark, receiver.id)))

    def reopen(self, receiver: Receiver) -> None:
        """Send to its URL again, even if that has answered 410."""
        self._set_gone(receiver, None)

    async def send(self, receiver: Receiver, id: str, notice: Notice) -> None:
        """One attempt. Only `UndeliveredError` comes out of it."""
        url = "" if receiver.kind == "desktop" else web.url_of(receiver, self.home.secrets())
        mark = hashlib.sha256(url.encode()).hexdigest()
        if self.home.store.query("SELECT 1 FROM receivers WHERE id = ? AND gone = ?", (receiver.id, mark)):
            raise web.GoneError
        try:
            async with asyncio.timeout(SECONDS):
                await _SENDERS[receiver.kind](receiver, self.home, id, notice)
        except TimeoutError:
            raise UndeliveredError(f"it did not answer within {SECONDS:g} s") from None
        except web.GoneError:
            self._set_gone(receiver, mark)
            raise
        except UndeliveredError:
            raise
        except Exception as error:  # Its text could hold a secret.
            raise UndeliveredError(f"it could not be sent ({type(error).__name__})") from None
