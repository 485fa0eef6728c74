"""What a notification says. Nothing leaves the machine but what is in a `Notice`."""

import os
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from interlock.formats.secrets import scrub_script
from interlock.formats.visible import visible
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.identity import gateways
from interlock.gate.reading.history import story
from interlock.notify.events import Event

_MOST_COMMAND = 300
_MOST_NAME = 100
_MOST_RULES = 5
_WORDS = {
    "action.pending": ("An action awaits your approval", "awaiting approval"),
    "dispute.opened": ("A dispute awaits its arbiters", "disputed"),
    "action.approved": ("An action was approved", "approved"),
    "action.rejected": ("An action was rejected", "rejected"),
    "agent.quarantined": ("An agent was quarantined", "quarantined"),
    "gate.halted": ("All actions are halted", "halted"),
    "gate.resumed": ("Actions have resumed", "resumed"),
}
"""A title, and what to count it as in a summary."""


class About(Struct, frozen=True, omit_defaults=True):
    """Its text may be an agent's."""

    id: str | None = None
    agent: str | None = None
    workspace: str | None = None
    command: str | None = None
    rules: tuple[str, ...] = ()
    by: str | None = None

    def lines(self) -> list[str]:
        labelled = {
            "Agent": self.agent,
            "Workspace": self.workspace,
            "Rules": ", ".join(self.rules),
            "By": self.by,
            "Command": self.command,
        }
        return [f"{label}: {text}" for label, text in labelled.items() if text]


class Notice(Struct, frozen=True):
    """Only `about` holds words that are not Interlock's own."""

    type: str
    time: int
    title: str
    about: About
    link: str | None
    next_step: str
    """A command, for whoever is at the machine."""


def _shown(text: str, most: int = _MOST_NAME) -> str:
    # Scrubbed before it is cut, since half a secret would no longer be recognised.
    text = visible(scrub_script(text)[: most + 1])
    return text if len(text) <= most else f"{text[:most]}… (shortened)"


def _link(home: Home, page: str) -> str | None:
    origin = gateways.origin(home)
    return origin and f"{origin}/#/{page}"


def notice_of(home: Home, event: Event) -> Notice:
    title, by = _WORDS[event.type][0], event.by and _shown(event.by)
    if event.type.startswith("gate."):
        step = "interlock resume" if event.type == "gate.halted" else "interlock pending"
        return Notice(event.type, event.time, title, About(by=by), _link(home, "overview"), step)
    if event.type == "dispute.opened":
        step = f"interlock money disputes {event.action[:12]}"
        return Notice(event.type, event.time, title, About(event.action, by=by), _link(home, "money"), step)
    row = home.find(event.action)
    told = story(home, row)
    about = About(
        id=row.id,
        agent=_shown(row.agent),
        workspace=_shown(os.path.basename(row.workspace)),
        command=_shown(told.command, _MOST_COMMAND),
        rules=tuple(map(_shown, told.rules[:_MOST_RULES])),
        by=by,
    )
    if (event.type, row.state) == ("action.pending", "held"):
        title = "Changes are held for your review"
    page = "inbox" if event.type == "action.pending" else "activity"
    link = _link(home, f"{page}/{row.id}")
    return Notice(event.type, event.time, title, about, link, f"interlock show {row.id[:12]}")


def summary_of(home: Home, events: Sequence[Event]) -> Notice:
    counts = Counter(_WORDS[event.type][1] for event in events)
    title = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    return Notice("summary", events[-1].time, title, About(), _link(home, "inbox"), "interlock review")


def trial(home: Home) -> Notice:
    title = "This is a test of your notifications"
    return Notice("notify.test", actions.now_ms(), title, About(), _link(home, "inbox"), "interlock review")
