"""Where each action stands now. The ledger says how it got there, and the two change together."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct

from interlock.model.errors import InterlockError
from interlock.model.proposal import State as State
from interlock.store import Store, Transaction
from interlock.store.lookup import Lookup

_ID_LENGTH = 64
_BY_ID = Lookup("actions", "serial", "id")
SCHEMA = (
    """CREATE TABLE actions (
        serial BIGINT PRIMARY KEY, id TEXT NOT NULL, workspace BYTEA NOT NULL, agent TEXT NOT NULL,
        state TEXT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL, fingerprint TEXT,
        landing BIGINT, landed BIGINT, takes_back INTEGER NOT NULL DEFAULT 0, kept BIGINT,
        undone_by TEXT, call TEXT, follows TEXT)""",
    *_BY_ID.statements,
    "CREATE INDEX actions_by_state ON actions (state, serial)",
    "CREATE INDEX actions_by_workspace ON actions (workspace, serial)",
    "CREATE INDEX actions_by_fingerprint ON actions (fingerprint) WHERE fingerprint IS NOT NULL",
    "CREATE INDEX actions_by_landing ON actions (workspace, landing) WHERE landing IS NOT NULL",
    "CREATE INDEX actions_with_files ON actions (serial, kept) WHERE kept IS NOT NULL",
    "CREATE INDEX actions_by_call ON actions (call) WHERE call IS NOT NULL",
    "CREATE INDEX actions_with_copies ON actions (workspace) WHERE call IS NOT NULL AND kept IS NOT NULL",
    "CREATE INDEX actions_that_follow ON actions (follows) WHERE follows IS NOT NULL",
    "CREATE INDEX actions_undone ON actions (undone_by) WHERE undone_by IS NOT NULL",
    "CREATE TABLE halts (since BIGINT NOT NULL)",
    "CREATE TABLE trusted (workspace BYTEA PRIMARY KEY, digest TEXT NOT NULL)",
    """CREATE TABLE hosts (fingerprint TEXT PRIMARY KEY, workspace BYTEA NOT NULL,
        host TEXT NOT NULL, approval TEXT NOT NULL)""",
)


class Row(Struct, frozen=True):
    serial: int
    id: str
    workspace_bytes: bytes
    agent: str
    state: State
    created: int
    expires: int
    fingerprint: str | None
    """While it is asked about, the action's. While it is held, its stage's."""
    landing: int | None
    """Counts the workspace's landings that changed something."""
    landed: int | None
    takes_back: int
    """1 for an undo, which a plain `undo` steps over. An undo of an undo has 0."""
    kept: int | None
    """The bytes in its stage's folder, or None if it has none."""
    undone_by: str | None
    call: str | None
    """What the report of a caller that carries the action out itself is matched by."""
    follows: str | None
    """For a later landing of what a command left running, that command's id."""

    @property
    def workspace(self) -> str:
        return self.workspace_bytes.decode(errors="surrogateescape")

    @property
    def node(self) -> str | None:
        """On a gateway, the node that an order is for."""
        return self.call[5:] if self.call and self.call.startswith("node ") else None

    @property
    def is_pending(self) -> bool:
        return self.state == "held" or (self.state == "asked" and self.expires > now_ms())


class MovedOnError(InterlockError):
    """Another process changed an action's state first."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def key(workspace: str) -> bytes:
    """A folder's name need not be text."""
    return workspace.encode(errors="surrogateescape")


def select(source: Store | Transaction, condition: str, *parameters: object) -> list[Row]:
    return [Row(*row) for row in source.query(f"SELECT * FROM actions WHERE {condition}", parameters)]


def named_by(column: str) -> str:
    """The condition that joins `actions` to another table's `TABLE.COLUMN` of ids. `id =` would scan."""
    return f"actions.serial = {_BY_ID.newest(column)}"


_HAS_ID = named_by("?")


def get(source: Store | Transaction, id: str) -> Row | None:
    return next(iter(select(source, _HAS_ID, id, id, id)), None)


def get_all(source: Store | Transaction, ids: Collection[str]) -> dict[str, Row]:
    return {row[1]: Row(*row) for row in _BY_ID.among(source, "actions.*", ids)}


def starting_with(source: Store | Transaction, prefix: str, agent: str | None = None) -> list[Row]:
    """Up to two, which is enough to tell whether the prefix names one."""
    if len(prefix) == _ID_LENGTH:
        return [row] if (row := get(source, prefix)) and agent in (None, row.agent) else []
    whose = {} if agent is None else {"agent": agent}
    return [Row(*row) for row in _BY_ID.between(source, "actions.*", prefix, f"{prefix}g", 2, **whose)]


def open_question(source: Transaction | Store, mark: str) -> Row | None:
    condition = "fingerprint = ? AND state IN ('approved', 'asked') AND expires > ? ORDER BY state LIMIT 1"
    return next(iter(select(source, condition, mark, now_ms())), None)


def newest(store: Store, condition: str = "1 = 1", parameters: Sequence[object] = ()) -> Iterator[Row]:
    below = 1 << 62
    while rows := select(
        store, f"{condition} AND serial < ? ORDER BY serial DESC LIMIT 200", *parameters, below
    ):
        yield from rows
        below = rows[-1].serial


NewRow = tuple[str, bytes, str, State, int]
"""The id, the workspace's key, the agent, the state and the expiry."""


def insert(tx: Transaction, rows: Sequence[NewRow]) -> None:
    """For actions that were made here, whose nonce sees to it that their id is new."""
    last, now = tx.query("SELECT COALESCE(MAX(serial), 0) FROM actions")[0][0], now_ms()
    tx.insert(
        "actions (serial, created, id, workspace, agent, state, expires)",
        [(serial, now, *row) for serial, row in enumerate(rows, last + 1)],
    )
    _BY_ID.file(tx, last + 1, last + 1 + len(rows))


def insert_foreign(tx: Transaction, rows: Sequence[NewRow]) -> None:
    """For ids that another machine has chosen."""
    for row in rows:
        if get(tx, row[0]):
            raise MovedOnError(f"{row[0][:12]} is recorded already")
        insert(tx, [row])


def advance(tx: Transaction, id: str, old: State, new: State, **columns: Any) -> None:
    """Compare and swap, so that of two processes only one approves, uses or lands a thing."""
    assignments = "".join(f", {column} = ?" for column in columns)
    statement = f"UPDATE actions SET state = ?{assignments} WHERE {_HAS_ID} AND state = ?"
    if tx.execute(statement, (new, *columns.values(), id, id, id, old)) != 1:
        raise MovedOnError(f"{id[:12]} is no longer {old}", hint=f"See `interlock show {id[:12]}`.")


def last_landing(source: Store | Transaction, workspace: str) -> int:
    query = "SELECT MAX(landing) FROM actions WHERE workspace = ? AND landing IS NOT NULL"
    return int(source.query(query, (key(workspace),))[0][0] or 0)


def last_uses(store: Store) -> dict[bytes, int]:
    """By each workspace's key, when its latest action began. One step a workspace, not one an action."""
    query = """WITH RECURSIVE used (folder) AS (
            SELECT (SELECT workspace FROM actions ORDER BY workspace LIMIT 1)
            UNION ALL
            SELECT (SELECT workspace FROM actions WHERE workspace > folder ORDER BY workspace LIMIT 1)
            FROM used WHERE folder IS NOT NULL)
        SELECT folder, (SELECT created FROM actions WHERE workspace = folder ORDER BY serial DESC LIMIT 1)
        FROM used WHERE folder IS NOT NULL"""
    return {workspace: created for workspace, created in store.query(query)}  # noqa: C416


def is_halted(source: Store | Transaction) -> bool:
    return bool(source.query("SELECT 1 FROM halts", ()))
