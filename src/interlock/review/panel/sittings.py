"""Which questions a panel has taken up. Each is heard once, by whichever process gets here first."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.actions import now_ms
from interlock.gate.approvals import votes
from interlock.gate.approvals.ballot import policy_over
from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction

Finding = Literal[
    "approved",
    "advised",
    "no-quorum",
    "incomplete",
    "too-large",
    "repeated",
    "objected",
    "limit",
    "busy",
    "failed",
]
HOUR_MS = 3600 * 1000
GRACE_MS = 5000
"""After its time is up, for the votes to be recorded. Then a sitting is taken to have crashed."""
_START_MS = 10_000
"""How long after a question its proposer is still expected to convene the panel."""
_MOST_WAITING = 4
_SCHEMA = (
    """CREATE TABLE sittings (action TEXT NOT NULL, topic TEXT NOT NULL, panel TEXT NOT NULL,
        same TEXT NOT NULL, state TEXT NOT NULL, heard INTEGER NOT NULL, noes INTEGER NOT NULL,
        created BIGINT NOT NULL, deadline BIGINT NOT NULL, PRIMARY KEY (action, topic))""",
    "CREATE INDEX sittings_by_topic ON sittings (topic, created)",
    "CREATE INDEX sittings_by_same ON sittings (same, created)",
    "CREATE INDEX sittings_by_panel ON sittings (panel, heard, created)",
)
WITH_ACTIONS = f"sittings JOIN actions ON {actions.named_by('sittings.action')}"
BY_A_PERSON = "EXISTS (SELECT 1 FROM votes WHERE votes.action = sittings.action AND voter NOT LIKE ?)"
MEMBERS = "panel:%"


class Matter(Struct, frozen=True):
    """One question or hold, as far as taking turns goes."""

    id: str
    topics: Mapping[str, str]
    """The panel for each topic, which is one rule for one proposer in one workspace."""
    same: str
    """What it shares with the same command or call, asked anew."""
    deadline: int


class TurnError(Exception):
    """Another sitting is on the same topic."""


class BarredError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def tables(home: Home) -> Store:
    votes.tables(home.store).ensure("panel", _SCHEMA)
    return home.store


def erasing(home: Home) -> Holder:
    """The digest of a command would confirm a guess at it."""
    tables(home)
    return Holder(lambda tx, id: tx.execute("UPDATE sittings SET same = '' WHERE action = ?", (id,)))


def enter(home: Home, matter: Matter) -> bool:
    """False if any process has done so before."""

    def insert(tx: Transaction) -> bool:
        if tx.query("SELECT 1 FROM sittings WHERE action = ?", (matter.id,)):
            return False
        rest = (matter.same, "waiting", 0, 0, now_ms(), matter.deadline)
        tx.insert("sittings", [(matter.id, *topic, *rest) for topic in matter.topics.items()])
        return True

    return tables(home).write(insert)


def _others(source: Store | Transaction, matter: Matter, state: str) -> int:
    query = """SELECT COUNT(*) FROM sittings
        WHERE topic = ? AND created > ? AND state = ? AND deadline > ? AND action <> ?"""
    now = now_ms()
    rest = (now - 24 * HOUR_MS, state, now - GRACE_MS, matter.id)
    return max(int(source.query(query, (topic, *rest))[0][0]) for topic in matter.topics)


def is_crowded(home: Home, matter: Matter) -> bool:
    return _others(home.store, matter, "waiting") >= _MOST_WAITING


def check_turn(source: Store | Transaction, matter: Matter) -> None:
    """One at a time, or many spellings sent at once would all be heard before the first no."""
    if _others(source, matter, "sitting"):
        raise TurnError


def heard_this_hour(source: Store | Transaction, panel: str) -> int:
    query = "SELECT COUNT(DISTINCT action) FROM sittings WHERE panel = ? AND heard = 1 AND created > ?"
    return int(source.query(query, (panel, now_ms() - HOUR_MS))[0][0])


def open(tx: Transaction, matter: Matter, limits: Mapping[str, int]) -> None:
    if any(heard_this_hour(tx, name) >= most for name, most in limits.items()):
        raise BarredError("limit")
    tx.execute("UPDATE sittings SET state = 'sitting', heard = 1 WHERE action = ?", (matter.id,))


def note_no(tx: Transaction, id: str) -> None:
    tx.execute("UPDATE sittings SET noes = noes + 1 WHERE action = ?", (id,))


def close(home: Home, id: str, finding: Finding, fields: Mapping[str, Any], problem: str = "") -> None:
    def end(tx: Transaction) -> None:
        tx.execute("UPDATE sittings SET state = ? WHERE action = ?", (finding, id))

    details = {"problem": problem} if problem else None
    home.ledger.append("finding", id, {"finding": finding, **fields}, details, also=end)


def is_open(home: Home, id: str) -> bool:
    query = "SELECT 1 FROM sittings WHERE action = ? AND state IN ('waiting', 'sitting') AND deadline > ?"
    return bool(tables(home).query(query, (id, now_ms() - GRACE_MS)))


def is_with_panel(home: Home, id: str, asked: int) -> bool:
    """Whether it is too early to call a person to what was asked or held at that time."""
    if tables(home).query("SELECT 1 FROM sittings WHERE action = ?", (id,)):
        return is_open(home, id)
    if now_ms() - asked < _START_MS and (row := actions.get(home.store, id)):
        with suppress(InterlockError):
            policy, told = policy_over(home, Place("/", "/", "/", home.path, {}), row), story(home, row)
            has_panel = any((rule := policy.rule(each)) and rule.panel for each in told.rules)
            return has_panel and "changes_of" not in told.records[0].fields
    return False


def since_last_yes(
    source: Store | Transaction,
    column: Literal["topic", "same"],
    value: str,
    condition: str,
    also: Sequence[str],
) -> list[tuple[str, int]]:
    """The actions and times of the day's sittings that meet a condition, or are among `also`.

    A person who has approved a later one has seen what the agent is after, which clears them.
    """
    since = now_ms() - 24 * HOUR_MS
    query = f"SELECT MAX(created) FROM sittings WHERE {column} = ? AND created > ? AND {BY_A_PERSON}"
    since = source.query(query, (value, since, MEMBERS))[0][0] or since
    query = f"""SELECT action, sittings.created FROM {WITH_ACTIONS}
        WHERE {column} = ? AND sittings.created > ? AND ({condition} OR action IN (''{", ?" * len(also)}))"""
    return [(id, created) for id, created in source.query(query, (value, since, *also))]
