"""The A2A tasks of one caller at one upstream. The caller knows them only by ids that are made here."""

import asyncio
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from interlock.a2a.protocol import (
    CANCELED,
    FAILED,
    REJECTED,
    TERMINAL,
    UNSPECIFIED,
    A2AError,
    Json,
    Listing,
    new_id,
    timestamp,
)
from interlock.gate.actions import named_by, now_ms
from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.records import Also
from interlock.model.errors import InterlockError
from interlock.model.proposal import Status
from interlock.store import Store, Transaction

_KEPT_MS = 30 * 24 * 3600 * 1000
_SCHEMA = (
    """CREATE TABLE a2a_tasks (id TEXT PRIMARY KEY, context TEXT NOT NULL, their_id TEXT NOT NULL,
        their_context TEXT NOT NULL, phase TEXT NOT NULL, action TEXT NOT NULL, state TEXT NOT NULL,
        said BYTEA, held BYTEA, lease BIGINT NOT NULL, updated BIGINT NOT NULL, owner TEXT NOT NULL)""",
    "CREATE INDEX a2a_tasks_by_owner ON a2a_tasks (owner, updated, id)",
    "CREATE INDEX a2a_tasks_by_context ON a2a_tasks (owner, context, updated)",
    "CREATE INDEX a2a_tasks_by_theirs ON a2a_tasks (owner, their_id)",
    "CREATE INDEX a2a_tasks_by_age ON a2a_tasks (updated)",
    "CREATE INDEX a2a_tasks_holding ON a2a_tasks (action) WHERE held IS NOT NULL",
    "CREATE TABLE a2a_messages (digest TEXT PRIMARY KEY, task TEXT NOT NULL, created BIGINT NOT NULL)",
    "CREATE INDEX a2a_messages_by_age ON a2a_messages (created)",
)
_UNANSWERED = {
    "rejected": (REJECTED, "A person rejected this."),
    "expired": (REJECTED, "The question has expired."),
    "withdrawn": (CANCELED, "The question was withdrawn."),
    "failed": (FAILED, "The changes could not land."),
}


class OvertakenError(Exception):
    """Another request has moved the delegation on. Nothing was written."""


class Delegation(Struct, frozen=True):
    """An A2A task. The word keeps it apart from Interlock's own tasks, which are grants."""

    id: str
    context: str
    their_id: str = ""
    their_context: str = ""
    phase: Literal["new", "asking", "sending", "sent", "ended"] = "new"
    """Only while it is `sent` does the upstream say how it stands."""
    action: str = ""
    """Of its latest message: the question while it is `asking`."""
    state: str = UNSPECIFIED
    said: bytes | None = None
    """The status message, unless the upstream has it."""
    held: bytes | None = None
    """The proposal that awaits approval. The ledger's copy is scrubbed, so it could not be sent."""
    lease: int = 0
    """While it is `sending`, the time at which its sender counts as dead."""
    updated: int = 0

    def saying(self, text: str, **about: Any) -> bytes:
        message = {"messageId": new_id(), "role": "ROLE_AGENT", "parts": [{"text": text}]}
        ids = {"taskId": self.id, "contextId": self.context}
        return msgspec.json.encode(message | ids | ({"metadata": {"interlock": about}} if about else {}))

    def ended(self, state: str, said: bytes) -> "Delegation":
        return replace(self, phase="ended", state=state, said=said, held=None)

    def unanswered(self, status: Status) -> "Delegation | None":
        """How it ends, if its question has closed without a yes, or what was asked about has been dropped."""
        if status.state not in _UNANSWERED and (self.phase != "asking" or self.held is not None):
            return None
        state, text = _UNANSWERED.get(status.state, _UNANSWERED["withdrawn"])
        return self.ended(
            state, self.saying(f"{text} It has not been done. {status.note}".strip(), id=self.action)
        )

    def as_task(self) -> Json:
        status: Json = {"state": self.state, "timestamp": timestamp(self.updated)}
        if self.said:
            status["message"] = msgspec.json.decode(self.said)
        return {"id": self.id, "contextId": self.context, "status": status}


_COLUMNS = Delegation.__struct_fields__


class Delegations:
    def __init__(self, store: Store, upstream: str, agent: str) -> None:
        store.ensure("a2a", _SCHEMA)
        self._store = store
        self.owner = f"{upstream}/{agent}"

    def _select(self, condition: str, *parameters: object) -> list[Delegation]:
        query = f"SELECT {', '.join(_COLUMNS)} FROM a2a_tasks WHERE owner = ? AND {condition}"
        return [Delegation(*row) for row in self._store.query(query, (self.owner, *parameters))]

    def get(self, id: str) -> Delegation:
        """Another caller's looks like one that does not exist."""
        for found in self._select("id = ?", id):
            return found
        raise A2AError("TASK_NOT_FOUND", f"There is no task {id!r}.")

    def unfinished(self, id: str) -> Delegation:
        if (found := self.get(id)).state in TERMINAL:
            problem = "This task has ended. Read it with GetTask, or start another in its context."
            raise A2AError("UNSUPPORTED_OPERATION", problem)
        return found

    def of_message(self, digest: str) -> Delegation | None:
        return next(iter(self._select("id = (SELECT task FROM a2a_messages WHERE digest = ?)", digest)), None)

    def their_context(self, context: str) -> str:
        known = self._select("context = ? AND their_context != '' ORDER BY updated DESC LIMIT 1", context)
        return known[0].their_context if known else ""

    def own_ids(self, theirs: list[str]) -> list[str]:
        return [each.id for id in theirs if id for each in self._select("their_id = ? LIMIT 1", id)]

    def page(self, listing: Listing) -> tuple[list[Delegation], str, int]:
        """Newest first, with the next page's token and the number on all pages."""
        after = listing.status_timestamp_after
        tests: dict[str, object] = {"updated >= ?": round(after.timestamp() * 1000) if after else 0}
        if listing.context_id:
            tests["context = ?"] = listing.context_id
        if listing.status != UNSPECIFIED:
            tests["state = ?"] = listing.status
        condition, size = " AND ".join(tests), listing.page_size
        count = f"SELECT COUNT(*) FROM a2a_tasks WHERE owner = ? AND {condition}"
        total = self._store.query(count, (self.owner, *tests.values()))[0][0]
        updated, _, id = listing.page_token.partition(":")
        rest = f"{condition} AND (updated, id) < (?, ?) ORDER BY updated DESC, id DESC LIMIT ?"
        found = self._select(rest, *tests.values(), int(updated or 1 << 62), id, size + 1)
        token = f"{found[size - 1].updated}:{found[size - 1].id}" if len(found) > size else ""
        return found[:size], token, total

    async def move(self, old: Delegation, new: Delegation, also: Also | None = None) -> Delegation:
        """`swap`, in a transaction of its own."""

        def write(tx: Transaction) -> Delegation:
            if also:
                also(tx)
            return self.swap(tx, old, new)

        return await asyncio.to_thread(self._store.write, write)

    def swap(self, tx: Transaction, old: Delegation, new: Delegation) -> Delegation:
        """Compare and swap, so that of two requests only one sends or cancels a message."""
        if (new.state, new.phase) != (old.state, old.phase):
            new = replace(new, updated=now_ms())
        if old.phase == "new":
            _forget_old(tx)
            tx.insert(f"a2a_tasks ({', '.join(_COLUMNS)}, owner)", [(*astuple(new), self.owner)])
            return new
        assignments = ", ".join(f"{column} = ?" for column in _COLUMNS)
        same = "id = ? AND phase = ? AND action = ? AND state = ? AND lease = ?"
        values = (*astuple(new), old.id, old.phase, old.action, old.state, old.lease)
        if tx.execute(f"UPDATE a2a_tasks SET {assignments} WHERE {same}", values) != 1:
            raise OvertakenError
        return new


def erasing(home: Home) -> Holder:
    def blank(tx: Transaction, id: str) -> None:
        if tx.query(
            "SELECT 1 FROM a2a_tasks WHERE action = ? AND phase = 'sending' AND lease > ?", (id, now_ms())
        ):
            raise InterlockError(
                f"the message of {id[:12]} is being sent", hint="Try again when it has been."
            )
        # With its proposal gone, a question could never be taken up again.
        ending = "phase = 'ended', state = 'TASK_STATE_FAILED'"
        tx.execute(f"UPDATE a2a_tasks SET {ending} WHERE action = ? AND phase = 'asking'", (id,))
        tx.execute("UPDATE a2a_tasks SET said = NULL, held = NULL WHERE action = ?", (id,))

    home.store.ensure("a2a", _SCHEMA)
    return Holder(blank)


def remember_message(tx: Transaction, digest: str, task: str) -> None:
    statement = "INSERT INTO a2a_messages VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    if tx.execute(statement, (digest, task, now_ms())) != 1:
        raise OvertakenError


def forget_message(tx: Transaction, digest: str) -> None:
    tx.execute("DELETE FROM a2a_messages WHERE digest = ?", (digest,))


def _forget_old(tx: Transaction) -> None:
    now = now_ms()
    tx.execute("DELETE FROM a2a_tasks WHERE updated < ?", (now - _KEPT_MS,))
    tx.execute("DELETE FROM a2a_messages WHERE created < ?", (now - _KEPT_MS,))
    tx.execute(
        "UPDATE a2a_tasks SET held = NULL WHERE held IS NOT NULL AND NOT EXISTS (SELECT 1 FROM actions "
        f"WHERE {named_by('a2a_tasks.action')} AND actions.state IN ('asked', 'approved') AND expires > ?)",
        (now,),
    )
