"""Reads actions and records a page at a time, for callers that may see only one agent's."""

from collections.abc import Iterator

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.approvals.review import covered
from interlock.gate.home import Home
from interlock.ledger import Record, tree
from interlock.ledger.record import read_envelope

_ROWS_AT_ONCE = 2000
"""Each query covers no more than this, because all threads of a process share one reading connection."""
_RECORDS_AT_ONCE = 256


class Filter(Struct, frozen=True, kw_only=True):
    agent: str | None = None
    state: str | None = None
    """A state as a status gives it, or `pending` for what awaits a person."""
    since: int | None = None
    until: int | None = None
    """Milliseconds since the epoch. `since` is included and `until` is not."""


def _conditions(wanted: Filter) -> list[tuple[str, object]]:
    now = actions.now_ms()
    by_state: dict[str | None, list[tuple[str, object]]] = {
        "pending": [("state IN ('held', 'asked') AND (state = 'held' OR expires > ?)", now)],
        "expired": [("state IN ('asked', 'approved') AND expires <= ?", now)],
        "asked": [("state = 'asked' AND expires > ?", now)],
        "approved": [("state = 'approved' AND expires > ?", now)],
    }
    conditions = [
        ("agent = ?", wanted.agent),
        ("created >= ?", wanted.since),
        ("created < ?", wanted.until),
        *by_state.get(wanted.state, [("state = ?", wanted.state)]),
    ]
    return [(condition, value) for condition, value in conditions if value is not None]


def next_serial(home: Home, at_most: int | None) -> int:
    end: int = home.store.query("SELECT COALESCE(MAX(serial), 0) + 1 FROM actions")[0][0]
    return end if at_most is None else min(end, at_most)


def rows(home: Home, wanted: Filter, before: int | None = None) -> Iterator[Row]:
    """Newest first, from below the serial `before`. Later actions never shift what follows a serial."""
    conditions = _conditions(wanted)
    where = "".join(f"{condition} AND " for condition, _ in conditions)
    values = [value for _, value in conditions]
    for top in range(next_serial(home, before), 1, -_ROWS_AT_ONCE):
        window = f"{where} serial < ? AND serial >= ? ORDER BY serial DESC"
        yield from actions.select(home.store, window, *values, top, top - _ROWS_AT_ONCE)


def count_pending(home: Home) -> int:
    ((condition, now),) = _conditions(Filter(state="pending"))
    ((count,),) = home.store.query(f"SELECT COUNT(*) FROM actions WHERE {condition}", (now,))
    return int(count) - len(covered(home))


def ledger_size(home: Home) -> int:
    home.store.ensure("ledger", tree.TABLES)
    return int(home.store.query("SELECT COALESCE(MAX(idx), -1) + 1 FROM ledger_records")[0][0])


def records(
    home: Home, start: int, agent: str | None, most: int = _RECORDS_AT_ONCE
) -> tuple[list[Record], int]:
    """Those among the `most` from index `start` on, without details, and the index at which to go on.

    Indexes are given out under the write lock, so no record can appear later below the one returned.
    """
    end = max(start, min(start + most, ledger_size(home)))
    query = "SELECT idx, record, action FROM ledger_records WHERE idx >= ? AND idx < ? ORDER BY idx"
    found = home.store.query(query, (start, end))
    if agent is not None:
        owners = actions.get_all(home.store, {id for _, _, id in found})
        found = [each for each in found if each[2] in owners and owners[each[2]].agent == agent]
    return [read_envelope(tree.as_bytes(leaf), index).record(None) for index, leaf, _ in found], end
