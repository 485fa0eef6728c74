"""The timeline: actions, newest first, that meet a search."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Annotated

from msgspec import Meta, Struct

from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.activity import terms
from interlock.gate.activity.index import Index, Progress
from interlock.gate.home import Home
from interlock.gate.reading import listing
from interlock.gate.reading.history import Story, story
from interlock.model.decision import Verdict
from interlock.model.errors import LedgerError

_SECONDS = 0.15
"""Of CPU time. A search that needs more says how far it came, and the caller goes on from there."""
_HEADLINE = 300
_MOST_AGENTS = 200
_Text = Annotated[str, Meta(max_length=terms.LONGEST)]


class Search(Struct, frozen=True, kw_only=True):
    """An action must meet all of these that are not empty. Letter case does not count."""

    agent: _Text = ""
    task: _Text = ""
    """The start of its id."""
    verdict: Verdict | None = None
    rule: _Text = ""
    path: _Text = ""
    """The start of a path that it touched, from the root or from any name below its workspace."""
    words: _Text = ""
    """Each must begin a word of its command or call. No character has a special meaning."""


class Entry(Struct, frozen=True, kw_only=True):
    """If its records cannot be read, `problem` says why and `verdict` is null."""

    id: str
    time: int
    agent: str
    state: str
    verdict: Verdict | None = None
    command: str = ""
    rules: list[str] = []
    task: str | None = None
    created: int = 0
    modified: int = 0
    deleted: int = 0
    problem: str = ""


class Timeline(Struct, frozen=True):
    """Unless `next` is null, give it as `before` to go on. `index` is null if the answer needed none."""

    entries: list[Entry]
    next: int | None
    index: Progress | None


def entry_of(told: Story) -> Entry:
    row, command = told.row, told.command
    counts = told.outcome.fields if told.outcome else {}
    return Entry(
        id=row.id,
        time=row.created,
        agent=row.agent,
        state=told.status.state,
        verdict=told.verdict,
        command=command if len(command) <= _HEADLINE else command[: _HEADLINE - 1] + "…",
        rules=told.rules,
        task=told.records[0].fields.get("task"),
        **{name: counts.get(name, 0) for name in ("created", "modified", "deleted")},
    )


def _spans(wanted: Search) -> list[terms.Span]:
    """The cheap and the telling come first, since a segment is left as soon as nothing in it remains."""
    agent, task, rule = wanted.agent.strip(), wanted.task.strip(), wanted.rule.strip()
    path = wanted.path.strip().removeprefix("./")
    pieces = sorted(terms.pieces(wanted.words.casefold()), key=len, reverse=True)
    return [
        *[terms.starting("task", task)] * bool(task),
        *[terms.exactly("agent", agent)] * bool(agent),
        *[terms.exactly("rule", rule)] * bool(rule),
        *[terms.exactly("verdict", wanted.verdict or "")] * bool(wanted.verdict),
        *[terms.starting("path", path)] * bool(path),
        *(terms.starting("word", piece) for piece in pieces),
    ]


def _candidates(
    index: Index, spans: list[terms.Span], before: int | None
) -> Generator[Row | int, None, None]:
    """Between the rows, the serial down to which all has been looked at."""
    top = listing.next_serial(index.home, before)
    with index.opened() as store, store.snapshot() as snapshot:
        for segment in range((top - 1) // terms.SEGMENT, -1, -1):
            for serial in terms.serials(snapshot, spans, segment):
                if serial < top:
                    yield from actions.select(index.home.store, "serial = ?", serial)
            if segment:
                yield segment * terms.SEGMENT


def _confirmed(home: Home, row: Row, wanted: Search) -> Entry | None:
    """The index knows a command's pieces but not their order, and a verdict can have changed since."""
    try:
        told = story(home, row)
        text = terms.searched(told.command)
        meets = wanted.verdict in (None, told.verdict) and all(
            w in text for w in wanted.words.casefold().split()
        )
        return entry_of(told) if meets else None
    except (LedgerError, LookupError, TypeError, ValueError) as error:
        problem = str(error) if isinstance(error, LedgerError) else "a record of this action is malformed"
        return Entry(id=row.id, time=row.created, agent=row.agent, state="unknown", problem=problem)


def timeline(index: Index, wanted: Search, before: int | None, most: int) -> Timeline:
    """From below the serial `before`, so that new actions never shift a later page."""
    if not (spans := _spans(wanted)):
        return Timeline(
            *_page(index.home, listing.rows(index.home, listing.Filter(), before), wanted, most), None
        )
    progress = index.top_up()
    with closing(_candidates(index, spans, before)) as candidates:
        return Timeline(*_page(index.home, candidates, wanted, most), progress)


def _page(
    home: Home, found: Iterator[Row | int], wanted: Search, most: int
) -> tuple[list[Entry], int | None]:
    entries: list[Entry] = []
    deadline, reached = time.thread_time() + _SECONDS, None
    for row in found:
        if reached is not None and time.thread_time() > deadline:
            return entries, reached
        if isinstance(row, Row) and (entry := _confirmed(home, row, wanted)):
            if len(entries) == most:
                return entries, row.serial + 1
            entries.append(entry)
        reached = row.serial if isinstance(row, Row) else row
    return entries, None


def agents(index: Index) -> list[str]:
    """Those who have acted, the latest first."""
    index.top_up()
    with index.opened() as store:
        query = "SELECT name FROM activity_agents ORDER BY latest DESC LIMIT ?"
        return [name for (name,) in store.query(query, (_MOST_AGENTS,))]
