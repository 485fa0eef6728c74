"""What the members are shown. All of it may be an agent's words."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from interlock.formats.secrets import REDACTED
from interlock.gate import inbox
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.diff import Sides, unified
from interlock.gate.reading.explain import describe_effect
from interlock.gate.reading.history import Story
from interlock.gate.records import unpack_effects
from interlock.gate.stages.judge import is_worth_a_diff
from interlock.gate.tasks import stored
from interlock.review.models import scrubbed
from interlock.review.panel.sittings import BarredError

MOST_CHARACTERS = 60_000
_PARTIAL_INPUT = r"\ufffd|… and [\d,]+ more bytes\Z"
"""How the record marks input that is not text, or is longer than what it keeps."""


class Case(Struct, frozen=True):
    data: dict[str, Any]
    is_whole: bool
    """False if a yes would cover something that the members cannot see."""


def case_of(home: Home, place: Place, told: Story) -> Case:
    """Nothing is cut short, since the harm could be in the rest."""
    row, item, unseen = told.row, inbox.item(home, place, told.row), list[str]()
    is_held = row.state == "held"
    foreseen = unpack_effects((told.records[0].details or {}).get("effects", ()))
    data = {
        "state": "It has run, and its changes to files are held back." if is_held else "It has not run.",
        "agent": row.agent,
        "folder": item.cwd,
        "command": item.command,
        "tool": item.tool,
        "server": item.server,
        "arguments": item.arguments,
        "host": item.host,
        "node": row.node,
        "task_goals": list(_goals(home, item.task)),
        "stopped_by": [{"rule": match.rule, "reason": match.reason} for match in told.matches],
        "effects": list(
            dict.fromkeys(describe_effect(each, row.workspace) for each in (*foreseen, *told.effects))
        ),
        "already_sent_to": item.sent,
        "notes": item.notes,
    }
    room, lines = MOST_CHARACTERS - len(str(data)), []
    for line in _diff(home, told, unseen) if is_held else ():
        lines.append(line)
        if (room := room - len(line) - 1) < 0:
            break
    if room < 0:
        raise BarredError("too-large")
    added = (line for line in lines if line.startswith("+"))
    if REDACTED in scrubbed(
        "\n".join([*filter(None, (item.command, item.tool, item.arguments, item.host)), *added])
    ):
        unseen.append("What looks like a secret or personal data.")
    if told.action and re.search(_PARTIAL_INPUT, str((told.action.args or {}).get("stdin text", ""))):
        unseen.append("Some of the command's input.")
    data |= {"diff": "\n".join(lines), "not_shown": item.caveats + unseen}
    return Case({name: value for name, value in data.items() if value}, not data["not_shown"])


def _goals(home: Home, task: str | None) -> Iterator[dict[str, str]]:
    """From the root down, with its author: an agent words its own sub-tasks."""
    for link in reversed(stored.chain_of(home, task)) if task else ():
        yield {"goal": link.task.goal, "set_by": link.task.by}


def _diff(home: Home, told: Story, unseen: list[str]) -> Iterator[str]:
    sides = Sides(home.stage(told.row.id), told.row.workspace, landed=False)
    stopped = {effect.path for match in told.matches for effect in match.effects}
    for change in sides.manifest.changes:
        if change.path in stopped or is_worth_a_diff(change, sides.owners.get(change.path)):
            file = sides.compare(change)
            if file.after and (file.masked or file.content not in ("text", "same")):
                unseen.append(f"Some or all of what is written to {file.path}.")
            yield from unified(file)
