"""One action of the timeline, in full."""

from typing import Any

from msgspec import Struct

from interlock.gate.actions import Row
from interlock.gate.activity.search import Entry, entry_of
from interlock.gate.calls import compensate
from interlock.gate.home import Home
from interlock.gate.inbox.lines import has_landed
from interlock.gate.reading.history import story

_MOST_STEPS = 200


class Step(Struct, frozen=True):
    """A record. `note` is what a person or a tool said with it, or the host that it is about."""

    index: int
    time: int
    kind: str
    fields: dict[str, Any]
    note: str


class Detail(Struct, frozen=True):
    """`steps` has the first record and the latest, without the `omitted` between them."""

    entry: Entry
    workspace: str
    steps: list[Step]
    omitted: int
    can_undo: bool
    undone_by: str | None


def detail(home: Home, row: Row) -> Detail:
    told = story(home, row)
    shown = [told.records[0], *told.records[1:][1 - _MOST_STEPS :]]
    steps = []
    for record in shown:
        details = record.details or {}
        note = details.get("note") or details.get("host") or " ".join(details.get("notes", ()))
        steps.append(Step(record.index, record.time, record.kind, record.fields, note))
    return Detail(
        entry_of(told),
        row.workspace,
        steps,
        len(told.records) - len(shown),
        has_landed(home, row) or compensate.state_of(home, row.id) == "offered",
        row.undone_by,
    )
