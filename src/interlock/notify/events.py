"""Which records are news."""

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.approvals.review import covered
from interlock.gate.home import Home
from interlock.gate.identity.agents import QUARANTINED
from interlock.ledger import Record
from interlock.model.approval import is_member
from interlock.review.panel.sittings import is_with_panel

TOPICS = {
    "action.pending": "pending",
    "dispute.opened": "pending",
    "action.approved": "answered",
    "action.rejected": "answered",
    "agent.quarantined": "quarantine",
    "gate.halted": "halt",
    "gate.resumed": "halt",
}
"""For each type of event, the word in `events` that asks for it."""
_SWITCHES = {"interlock halt": "gate.halted", "interlock resume": "gate.resumed"}


class Event(Struct, frozen=True):
    """All that the outbox keeps. The words are read when it is sent, so details that were erased stay so."""

    type: str
    action: str
    time: int
    by: str | None = None

    def is_stale(self, home: Home) -> bool:
        if self.type != "action.pending":
            return False
        row = actions.get(home.store, self.action)
        return row is None or not row.is_pending or row.id in covered(home)

    def is_early(self, home: Home) -> bool:
        """While a panel may yet settle it."""
        return self.type == "action.pending" and is_with_panel(home, self.action, self.time)


def event_of(record: Record) -> Event | None:
    kind, fields = record.kind, record.fields

    def event(type: str, by: str | None = None) -> Event:
        return Event(type, record.action, record.time, by)

    if (kind, fields.get("verdict")) == ("decision", "ask") or fields.get("outcome") == "held":
        return None if "same_as" in fields else event("action.pending")
    if kind == "approval" and not is_member(fields.get("by", "")):
        return event("action.approved", fields.get("by"))
    if kind == "rejection":
        return event("action.rejected", fields.get("by"))
    if kind == "dispute":
        return event("dispute.opened", fields.get("by"))
    if kind != "decision":
        return None
    if type := _SWITCHES.get(fields.get("tool", "")):
        return event(type, fields["agent"])
    # Alone, this rule is what an agent hears on each try afterwards.
    if QUARANTINED.rule in fields["rules"] and len(fields["rules"]) > 1:
        return event("agent.quarantined")
    return None
