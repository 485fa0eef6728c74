"""Undo for tool calls. Only the program that has the tool can run its compensation.

The gate keeps the account: that there is one, that the operator wants it, and who has the one turn to run it.
It never holds the arguments, and never loads the code.
"""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row
from interlock.gate.admit import stop_for
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction

if TYPE_CHECKING:
    from interlock.gate.calls.door import Door
    from interlock.gate.home import Home

SCHEMA = (
    """CREATE TABLE compensations (id TEXT PRIMARY KEY, serial BIGINT NOT NULL, agent TEXT NOT NULL,
        state TEXT NOT NULL, key TEXT NOT NULL, requested INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX compensations_by_state ON compensations (agent, state, serial)",
)
MOST_LISTED = 1000

State = Literal["offered", "requested", "running", "done", "failed"]
_HAS_RUN = ("allowed", "committed", "failed")


class UndoError(InterlockError):
    """A tool call cannot be undone, or its compensation has failed."""


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    """`offer` says that a call has a compensation. `begin` takes the one turn to run it.

    The turn ends as `done` or `failed`, or with `release` if the compensation was never started.
    """

    name: Literal["offer", "begin", "done", "failed", "release"]
    key: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    """Random, and the same for all steps of one turn. With it, a step that is sent twice counts once."""
    note: str = ""


class Compensation(Struct, frozen=True):
    id: str
    state: State


class _Stored(Struct, frozen=True):
    state: State
    key: str
    requested: int


def _read(source: Store | Transaction, id: str) -> _Stored | None:
    rows = source.query("SELECT state, key, requested FROM compensations WHERE id = ?", (id,))
    return _Stored(*rows[0]) if rows else None


def state_of(home: "Home", id: str) -> State | None:
    home.store.ensure("compensations", SCHEMA)
    stored = _read(home.store, id)
    return stored.state if stored else None


def listing(door: "Door", state: Literal["offered", "requested"]) -> list[Compensation]:
    """The agent's own, newest first, which is the order in which to undo them."""
    store = door.home.store
    store.ensure("compensations", SCHEMA)
    query = "SELECT id FROM compensations WHERE agent = ? AND state = ? ORDER BY serial DESC LIMIT ?"
    return [Compensation(id, state) for (id,) in store.query(query, (door.agent, state, MOST_LISTED))]


def unused_after(home: "Home", first: Row) -> list[str]:
    """The calls in that action's workspace, since it, that could be compensated. Newest first."""
    home.store.ensure("compensations", SCHEMA)
    query = """SELECT id FROM compensations AS c JOIN actions AS a USING (id, serial)
        WHERE c.state = 'offered' AND a.serial > ? AND a.workspace = ? ORDER BY a.serial DESC LIMIT ?"""
    return [id for (id,) in home.store.query(query, (first.serial, first.workspace_bytes, MOST_LISTED))]


def take(door: "Door", id: str, step: Step) -> Compensation:
    """Record a step for one of the agent's own calls."""
    home = door.home
    home.store.ensure("compensations", SCHEMA)
    while True:
        row = door.own(id)
        old = _read(home.store, row.id)
        new = _after(home, row, old, step)
        if new == old or _change(home, row, old, new, step.name, door.agent, step.note):
            return Compensation(row.id, new.state)


def request(home: "Home", row: Row, by: str, *, again: bool = False) -> None:
    """The operator's wish. `again` gives another turn after one that failed or never ended."""
    while (old := _read(home.store, row.id)) and old.state != "requested":
        if old.state == "done" or (old.state != "offered" and not again):
            raise _spent(row, old)
        if _change(home, row, old, _Stored("requested", "", 1), "request", by, ""):
            return


def _after(home: "Home", row: Row, old: _Stored | None, step: Step) -> _Stored:
    if step.name == "offer":
        if old is None and (row.state not in _HAS_RUN or row.landing or row.kept or row.call):
            raise UndoError(f"{row.id[:12]} is not a call that you have made", hint="See `interlock log`.")
        return old or _Stored("offered", "", 0)
    if old is None:
        raise UndoError(
            f"{row.id[:12]} has no compensation",
            hint="Only a call that has returned, of a tool declared with `undo=`, has one. "
            "A command is taken back with `interlock undo`.",
        )
    is_mine = old.key == step.key
    if step.name == "begin":
        if old.state == "offered" and stop_for(home.store, row.agent):
            raise UndoError(
                "Interlock is halted or has stopped this agent, so it may not start a compensation",
                hint=f"The operator can ask for it with `interlock undo {row.id[:12]}`.",
            )
        if old.state in ("offered", "requested") or (old.state == "running" and is_mine):
            return _Stored("running", step.key, old.requested)
        raise _spent(row, old)
    waiting: State = "requested" if old.requested else "offered"
    state = waiting if step.name == "release" else step.name
    if not is_mine or old.state not in ("running", state):
        raise UndoError(f"it is not your turn to undo {row.id[:12]}", hint="Begin one first.")
    return _Stored(state, step.key, old.requested)


def _spent(row: Row, old: _Stored) -> UndoError:
    short = row.id[:12]
    if old.state == "done":
        return UndoError(f"{short} has been undone already", hint="To redo it, call the tool again.")
    problem = "has failed" if old.state == "failed" else "has begun, and has not said how it ended"
    return UndoError(
        f"the compensation of {short} {problem}",
        hint=f"Find out how far it got. `interlock undo {short} --again` lets it run once more.",
    )


def _change(home: "Home", row: Row, old: _Stored | None, new: _Stored, step: str, by: str, note: str) -> bool:
    """Return False if another process was first."""

    def change(tx: Transaction) -> None:
        if _read(tx, row.id) != old:
            raise MovedOnError("changed meanwhile")
        tx.execute(
            """INSERT INTO compensations VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
            SET state = excluded.state, key = excluded.key, requested = excluded.requested""",
            (row.id, row.serial, row.agent, new.state, new.key, new.requested),
        )
        if new.state == "done":
            actions.advance(tx, row.id, row.state, "undone")

    try:
        home.ledger.append(
            "compensation", row.id, {"step": step, "by": by}, {"note": note} if note else None, also=change
        )
    except MovedOnError:
        return False
    return True
