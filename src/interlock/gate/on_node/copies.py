"""What a gateway knows of a node's action. The node has the last word on all of it."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from interlock.gate import actions
from interlock.gate.actions import Row, State
from interlock.gate.approvals.ballot import Ballot
from interlock.gate.home import Home
from interlock.model.action import could_start_id
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.model.receipt import Receipt
from interlock.store import Store, Transaction

Found = TypeVar("Found")
Text = Annotated[str, Meta(max_length=16_384, pattern="^[^\\x00]*\\Z")]

TOPIC = "node-answers"
"""Signalled with a node's name when there is something to ask of it."""
_LOOK_SECONDS = 10
_SCHEMA = (
    """CREATE TABLE node_actions (id TEXT PRIMARY KEY, theirs TEXT NOT NULL UNIQUE, node TEXT NOT NULL,
        question TEXT, ledger TEXT NOT NULL, standing BYTEA, files BYTEA, stale INTEGER NOT NULL)""",
    "CREATE INDEX node_actions_stale ON node_actions (node) WHERE stale = 1",
    """CREATE TABLE node_answers (id TEXT PRIMARY KEY, node TEXT NOT NULL, action TEXT NOT NULL,
        created BIGINT NOT NULL, state TEXT NOT NULL, body BYTEA NOT NULL, reply BYTEA)""",
    "CREATE INDEX node_answers_by_state ON node_answers (state, node)",
    "CREATE INDEX node_answers_by_action ON node_answers (action)",
)


class Standing(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where an action stands on its node. The `ballot` of one that has landed is for undoing it."""

    id: Text
    serial: int
    """It grows with each report, so one that was overtaken is known."""
    state: State
    expires: Annotated[int, Meta(ge=0, le=2**53)]
    workspace: Text
    salt: Text
    ballot: Ballot | None = None
    by: Text = ""
    note: Text = ""
    """Of the last answer."""
    landing: Receipt | None = None
    """Of the node's record that a pathway's held changes have landed. Nobody has verified it yet."""


class Copy(Struct, frozen=True):
    id: str
    """Of the gateway's row. It is the node's id too, unless the action has landed without a hold."""
    theirs: str
    node: str
    question: str | None
    """The gateway's own, about the same stage."""
    ledger: str
    """The node's verifier key."""
    standing: Standing | None
    """None until the node has been asked."""

    def known(self) -> Standing:
        if self.standing is None:
            raise InterlockError(
                f"the node {self.node} has yet to say more about {self.theirs[:12]}",
                hint="Try again when `interlock node list` shows it online, or answer on the node.",
            )
        return self.standing


def tables(home: Home) -> Store:
    home.store.ensure("node_actions", _SCHEMA)
    return home.store


def select(source: Store | Transaction, condition: str, *parameters: object) -> list[Copy]:
    query = f"SELECT id, theirs, node, question, ledger, standing FROM node_actions WHERE {condition}"
    return [
        Copy(id, theirs, node, question, ledger, standing and msgspec.json.decode(standing, type=Standing))
        for id, theirs, node, question, ledger, standing in source.query(query, parameters)
    ]


def patiently(look: Callable[[], Found | None], seconds: float) -> Found | None:
    deadline = time.monotonic() + seconds
    while (found := look()) is None and time.monotonic() < deadline:
        time.sleep(0.02)
    return found


def of(home: Home, row: Row) -> Copy | None:
    """What the node has to say comes a moment after the agent has the id, so this waits for that."""
    if not row.node or not (found := select(tables(home), "id = ?", row.id)):
        return None
    if found[0].standing is None:
        seconds = home.ledger.of_action(row.id)[-1].time / 1000 + _LOOK_SECONDS - time.time()
        condition = "id = ? AND standing IS NOT NULL"
        found = patiently(lambda: select(home.store, condition, row.id) or None, seconds) or found
    return found[0]


def add_alias(tx: Transaction, id: str, theirs: str) -> None:
    """On a node, so that `find` takes the gateway's id for an order that has landed."""
    statement = "INSERT INTO node_actions VALUES (?, ?, '', NULL, '', NULL, NULL, 0) ON CONFLICT DO NOTHING"
    tx.execute(statement, (id, theirs))


def find(home: Home, prefix: str, *, agent: str | None = None) -> Row:
    """As `Home.find`, also by the id that the other end has for an order."""
    try:
        return home.find(prefix, agent=agent)
    except UnknownActionError:
        start = prefix.strip().lower()
        is_id = could_start_id(start)
        found = is_id and select(tables(home), "theirs >= ? AND theirs < ? LIMIT 2", start, f"{start}g")
        if not found or len(found) > 1 or actions.starting_with(home.store, start):
            raise
        return home.find(found[0].id, agent=agent)
