"""What a stretch of the ledger adds to the index."""

import json
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from interlock.gate.actions import Row
from interlock.gate.activity import terms
from interlock.gate.reading.history import Story
from interlock.ledger import Record
from interlock.ledger.record import ERASE
from interlock.model.approval import is_member
from interlock.store import Store, Transaction

TABLES = (
    """CREATE TABLE activity_actions (serial BIGINT PRIMARY KEY, verdict TEXT NOT NULL,
        asked BIGINT, rules TEXT, approved BIGINT)""",
    "CREATE INDEX activity_by_approval ON activity_actions (approved, asked) WHERE approved IS NOT NULL",
    """CREATE TABLE activity_counts (topic TEXT NOT NULL, grain BIGINT NOT NULL, start BIGINT NOT NULL,
        name TEXT NOT NULL, total BIGINT NOT NULL, PRIMARY KEY (topic, grain, start, name))""",
    "CREATE TABLE activity_agents (name TEXT PRIMARY KEY, latest BIGINT NOT NULL)",
)
MINUTE, HOUR = 60_000, 3_600_000
_VERDICTS = {"held": "ask", "denied": "deny"}


class _Standing(Struct):
    """A row of `activity_actions`."""

    serial: int
    verdict: str
    asked: int | None = None
    rules: str | None = None
    """Those that raised the question, in JSON, until it has been answered."""
    approved: int | None = None


def _erase(tx: Transaction, serial: int) -> None:
    """Remove all that came from the action's details."""
    terms.remove(tx, serial, terms.starting("path", ""))
    terms.remove(tx, serial, terms.starting("word", ""))


class Batch:
    """Records are read and taken apart before the transaction in which it is written."""

    def __init__(self, index: Store, serials: Sequence[int]) -> None:
        """`serials` are those of the actions that the records belong to."""
        marks = ",".join("?" * len(serials)) or "NULL"
        known = index.query(f"SELECT * FROM activity_actions WHERE serial IN ({marks})", serials)
        self._standings = {row[0]: _Standing(*row) for row in known}
        self._filed_as = {serial: standing.verdict for serial, standing in self._standings.items()}
        self._terms: dict[int, set[bytes]] = {}
        self._counts: Counter[tuple[str, int, int, str]] = Counter()
        self._agents: dict[str, int] = {}
        self._erased: list[int] = []
        self.size = 0
        """The terms so far. One stage can have very many."""

    def add(self, row: Row, record: Record) -> None:
        fields, found = record.fields, set[bytes]()
        if record.kind == "decision":
            found = self._begin(row, record)
        elif (standing := self._standings.get(row.serial)) is None:
            return
        elif record.kind == "outcome" and fields["outcome"] in _VERDICTS and standing.verdict == "allow":
            self._count("verdict", row.created, "allow", -1)
            standing.verdict = _VERDICTS[fields["outcome"]]
            found = self._judge(row, standing, record)
        elif record.kind == "rejection":
            self._answer(standing, "rejected", record.time)
        elif record.kind == "approval" and not is_member(fields.get("by", "")):  # the figures are of people
            self._answer(standing, "approved", record.time)
        elif record.kind == ERASE:
            self._erased.append(row.serial)
        for effects in (record.details or {}).get("effects", ()):
            found.update(terms.of_paths(effects["paths"], row.workspace))
        self._terms.setdefault(row.serial, set()).update(found)
        self.size += len(found)

    def _begin(self, row: Row, record: Record) -> set[bytes]:
        standing = self._standings[row.serial] = _Standing(row.serial, record.fields["verdict"])
        self._agents[row.agent] = row.serial
        found = {terms.term("agent", row.agent), *self._judge(row, standing, record)}
        if "task" in record.fields:
            found.add(terms.term("task", record.fields["task"]))
        if record.details is not None:
            text = terms.searched(Story(row, [record]).command)
            found.update(terms.term("word", piece) for piece in terms.pieces(text))
        return found

    def _judge(self, row: Row, standing: _Standing, record: Record) -> set[bytes]:
        rules = record.fields["rules"]
        self._count("verdict", row.created, standing.verdict)
        if standing.verdict == "ask" and "same_as" not in record.fields:
            standing.asked, standing.rules = record.time, json.dumps(rules)
            for rule in rules:
                self._count("asked", record.time, rule)
        return {terms.term("rule", rule) for rule in rules}

    def _answer(self, standing: _Standing, answer: str, time: int) -> None:
        if standing.rules is None or standing.asked is None:
            return
        for rule in json.loads(standing.rules):
            self._count(answer, standing.asked, rule)
        standing.rules, standing.approved = None, time if answer == "approved" else None

    def _count(self, topic: str, time: int, name: str, step: int = 1) -> None:
        for grain in (MINUTE, HOUR):
            self._counts[topic, grain, time - time % grain, name] += step

    def write(self, tx: Transaction) -> None:
        for serial, standing in self._standings.items():
            if (old := self._filed_as.get(serial)) != standing.verdict:
                self._terms.setdefault(serial, set()).add(terms.term("verdict", standing.verdict))
                if old is not None:
                    terms.remove(tx, serial, terms.exactly("verdict", old))
        terms.add(tx, terms.rows_of(self._terms))
        for serial in self._erased:
            _erase(tx, serial)
        for serial in self._filed_as:
            tx.execute("DELETE FROM activity_actions WHERE serial = ?", (serial,))
        tx.insert("activity_actions", [astuple(standing) for standing in self._standings.values()])
        for key, total in self._counts.items():
            tx.execute(
                "INSERT INTO activity_counts VALUES (?, ?, ?, ?, ?) ON CONFLICT (topic, grain, start, name) "
                "DO UPDATE SET total = activity_counts.total + excluded.total",
                (*key, total),
            )
        for agent in self._agents.items():
            tx.execute(
                "INSERT INTO activity_agents VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET latest = excluded.latest",
                agent,
            )
