"""Reads tasks back. A row is believed only as far as the signed ledger bears it out."""

import json
from collections.abc import Sequence
from functools import lru_cache, partial

import msgspec
from msgspec import Struct

from interlock.gate.home import Home
from interlock.gate.records import digest
from interlock.gate.tasks.task import ForbiddenTaskError, Task, TaskError, UnknownTaskError
from interlock.model.action import Action, could_start_id
from interlock.model.errors import VerificationError
from interlock.model.scope import Scope
from interlock.policy import Cover, covering
from interlock.store import Store

OPENING, CLOSING = "task", "task-close"
"""The kinds of a task's records."""

_SCHEMA = (
    """CREATE TABLE tasks (id TEXT PRIMARY KEY, root TEXT NOT NULL, agent TEXT NOT NULL,
        created BIGINT NOT NULL, expires BIGINT NOT NULL, content TEXT NOT NULL, closed BIGINT,
        actions BIGINT NOT NULL DEFAULT 0, tool_calls BIGINT NOT NULL DEFAULT 0,
        retries BIGINT NOT NULL DEFAULT 0, seconds BIGINT NOT NULL DEFAULT 0,
        requests BIGINT NOT NULL DEFAULT 0, bytes BIGINT NOT NULL DEFAULT 0,
        counted_to BIGINT NOT NULL DEFAULT 0, busy_until BIGINT NOT NULL DEFAULT 0,
        open_action TEXT, open_call TEXT)""",
    "CREATE INDEX tasks_by_root ON tasks (root, agent)",
    "CREATE TABLE task_work (task TEXT NOT NULL, serial BIGINT NOT NULL, PRIMARY KEY (task, serial))",
    """CREATE TABLE task_tries (root TEXT NOT NULL, call TEXT NOT NULL, action TEXT NOT NULL,
        PRIMARY KEY (root, call))""",
    "CREATE TABLE deferred (action TEXT PRIMARY KEY, content TEXT NOT NULL)",
    """CREATE TABLE marks (agent TEXT NOT NULL, mark TEXT NOT NULL, made BIGINT NOT NULL,
        PRIMARY KEY (agent, mark))""",
    """CREATE TABLE task_marks (root TEXT NOT NULL, agent TEXT NOT NULL, mark TEXT NOT NULL,
        expires BIGINT NOT NULL, PRIMARY KEY (root, agent, mark))""",
    "CREATE INDEX task_marks_by_agent ON task_marks (agent, mark, expires)",
)


class Link(Struct, frozen=True):
    """A task that has been checked against its record."""

    id: str
    task: Task
    cover: Cover
    record: int
    is_closed: bool


Chain = tuple[Link, ...]
"""A task, then its parent, and so on to the root."""


cover_of = lru_cache(maxsize=1024)(covering)
"""The policy remembers its decisions by which covers they had, so one scope keeps one."""


def tables(home: Home) -> Store:
    home.store.ensure("tasks", _SCHEMA)
    return home.store


def encode(value: object) -> str:
    # The standard library's JSON, because only it carries names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(value))


def find(home: Home, prefix: str, agent: str | None = None) -> str:
    """The one id that starts so. An `agent`'s own tasks come first, so no other's makes it unclear."""
    start, rows = prefix.strip().lower(), []
    if could_start_id(start):
        query = "SELECT id, agent FROM tasks WHERE id >= ? AND id < ? ORDER BY agent = ? DESC LIMIT 2"
        rows = tables(home).query(query, (start, start + "g", agent or ""))
        rows = [row for row in rows if row[1] == agent] or rows
    if not rows:
        raise unknown(prefix)
    if len(rows) > 1:
        raise UnknownTaskError(f"more than one task's id starts with {start!r}", hint="Give more of it.")
    id: str = rows[0][0]
    return id


def unknown(prefix: str) -> UnknownTaskError:
    return UnknownTaskError(
        f"no task has an id that starts with {prefix[:64]!r}",
        hint="Use the id that you were given. `interlock task list` shows them.",
    )


def full_id(home: Home, agent: str, prefix: str) -> str:
    """Text that names no task stays as it is, to be denied."""
    try:
        return chain_for(home, agent, prefix)[0].id
    except TaskError:
        return prefix


def chain_for(home: Home, agent: str, prefix: str) -> Chain:
    """One of the agent's own tasks, whether or not it has ended."""
    chain = chain_of(
        home, home.switches.remember(("task id", agent, prefix), partial(find, home, prefix, agent))
    )
    if chain[0].task.agent != agent:
        raise ForbiddenTaskError(
            f"the task {chain[0].id[:12]} is another agent's",
            hint="Name a task of your own, or ask its agent to make a sub-task for you.",
        )
    return chain


def chain_of(home: Home, id: str) -> Chain:
    link = home.switches.remember(("task", id), partial(_load, home, id))
    return (link, *chain_of(home, link.task.parent)) if link.task.parent else (link,)


def scopes_of(home: Home, action: Action) -> Sequence[Scope]:
    """Of the action's task and its ancestors."""
    chain = () if action.task is None else chain_for(home, action.agent, action.task)
    return [link.task.scope for link in chain]


def _load(home: Home, id: str) -> Link:
    rows = tables(home).query("SELECT content, closed FROM tasks WHERE id = ?", (id,))
    try:
        records = home.ledger.of_action(id)
        task = msgspec.convert(json.loads(rows[0][0]), Task)
        signed = home.ledger.signed(records[0].index)
        if digest(task) != id or (signed.kind, signed.action) != (OPENING, id):
            raise ValueError
    except (IndexError, TypeError, ValueError, VerificationError) as error:
        raise TaskError(
            f"the stored task {id[:12]} is not the one that the ledger recorded",
            hint="The operator must run `interlock ledger verify`, and create a new task.",
        ) from error
    cover = cover_of(task.scope, task.workspace, task.user_home)
    is_closed = rows[0][1] is not None or any(record.kind == CLOSING for record in records)
    return Link(id, task, cover, records[0].index, is_closed)
