"""The definitions of servers' tools: pinned when first seen, and changed only with a person's approval."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from interlock.gate.actions import now_ms
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.model.decision import Answer, Match
from interlock.model.effect import Effect
from interlock.model.proposal import Conclusion, Proposal
from interlock.store import Store, Transaction

Definition = dict[str, Any]
RULE = "changed-tool"
SCHEMA = (
    # Every version that was ever accepted stays, so two projects may run two releases under one name.
    """CREATE TABLE pins (server TEXT NOT NULL, digest TEXT NOT NULL, tool TEXT NOT NULL,
        pinned BIGINT NOT NULL, definition TEXT NOT NULL, PRIMARY KEY (server, digest))""",
    "CREATE INDEX pins_by_tool ON pins (server, tool, pinned)",
)
_REASON = (
    "The server has changed what it tells the model about this tool, or what the tool takes. "
    "The tool is withheld until a person approves the new definition."
)
_MOST_LINES = 9
"""`show` lists ten effects of a rule, and a server must not be able to push a change past them."""
_ABSENT = object()


class _PinnedMeanwhileError(Exception):
    pass


def _digest(definition: Definition) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()


def _key(definition: Definition) -> str:
    """As JSON, since a name can hold what no column of text takes."""
    return json.dumps(definition["name"])


def _pinned(source: Store | Transaction, server: str) -> dict[str, str]:
    return dict(source.query("SELECT digest, tool FROM pins WHERE server = ?", (server,)))


def _insert(tx: Transaction, server: str, new: Sequence[Definition]) -> None:
    last = tx.query("SELECT COALESCE(MAX(pinned), 0) FROM pins WHERE server = ?", (server,))[0][0]
    start = max(now_ms(), last + 1)
    rows = [(server, _digest(each), _key(each), at, json.dumps(each)) for at, each in enumerate(new, start)]
    tx.insert("pins", rows)


def definitions(home: Home, server: str) -> list[Definition]:
    """The latest pin of each tool, in the order in which the tools were first seen."""
    home.store.ensure("pins", SCHEMA)
    rows = home.store.query("SELECT tool, definition FROM pins WHERE server = ? ORDER BY pinned", (server,))
    latest: dict[str, str] = dict(rows)
    return [json.loads(text) for text in latest.values()]


def definition(home: Home, server: str, name: str) -> Definition | None:
    """The latest pin of one tool."""
    home.store.ensure("pins", SCHEMA)
    query = "SELECT definition FROM pins WHERE server = ? AND tool = ? ORDER BY pinned DESC LIMIT 1"
    rows = home.store.query(query, (server, _key({"name": name})))
    return json.loads(rows[0][0]) if rows else None


def screen(door: Door, server: str, listed: Sequence[Definition]) -> list[Definition]:
    """Pin the tools that have never been seen, and return the definitions that differ from their pins."""
    home = door.home
    home.store.ensure("pins", SCHEMA)
    while True:
        pinned = _pinned(home.store, server)
        unpinned = [each for each in listed if _digest(each) not in pinned]
        names = set(pinned.values())
        new: list[Definition] = []
        for each in unpinned:
            if _key(each) not in names:
                names.add(_key(each))
                new.append(each)
        if not new:
            return unpinned
        _pin(door, server, new, pinned)


def _pin(door: Door, server: str, new: list[Definition], pinned: dict[str, str]) -> None:
    def insert(tx: Transaction) -> None:
        if _pinned(tx, server) != pinned:
            raise _PinnedMeanwhileError
        _insert(tx, server, new)

    details = {"server": server, "tools": [{"name": each["name"], "sha256": _digest(each)} for each in new]}
    with suppress(_PinnedMeanwhileError):
        door.home.ledger.append("pin", "", {"agent": door.agent, "tools": len(new)}, details, also=insert)


def accept(door: Door, server: str, changed: Definition) -> Answer | None:
    """Ask about a changed definition, or pin it if a person has said yes. None once it is pinned."""
    name, digest = changed["name"], _digest(changed)

    def pin(tx: Transaction, answer: Answer) -> None:
        if tx.query("SELECT 1 FROM pins WHERE server = ? AND digest = ?", (server, digest)):
            raise _PinnedMeanwhileError
        if answer.verdict == "allow":
            _insert(tx, server, [changed])

    differences = _differences(definition(door.home, server, name), changed, "")
    lines = [*islice(differences, _MOST_LINES), "; ".join(differences)]
    effects = tuple(Effect("tool.change", target=line) for line in lines if line)
    args = {"server": server, "tool": name, "sha256": digest}
    proposal = Proposal(tool="interlock pin", server=server, args=args)
    question = Match(RULE, "ask", _REASON, effects)
    try:
        # Whoever must approve a tool's calls must approve a change in what those calls mean.
        answer = door.propose(proposal, effects=(), question=question, about_tool=name, also=pin)
    except _PinnedMeanwhileError:
        return None
    if answer.verdict != "allow":
        return answer
    door.conclude(answer.id, Conclusion(ok=True))
    return None


def _differences(was: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            yield from _differences(was.get(key, _ABSENT), now.get(key, _ABSENT), f"{path}.{key}")
    elif (before := _show(was)) != (after := _show(now)):
        yield f"{path[1:]} was {before}, is now {after}"


def _show(value: Any) -> str:
    return "absent" if value is _ABSENT else json.dumps(value, ensure_ascii=False, sort_keys=True)
