"""How often people have later agreed with each member. Nothing is stored: it is read from the records."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.home import Home
from interlock.ledger import Record
from interlock.ledger.evidence import OPINION
from interlock.model.approval import is_member
from interlock.review.panel import sittings

RECENT, MOST_OVERTURNED = 20, 3
"""A member is benched while people have overturned this many of its yeses in its latest judged votes."""
_MOST_UNDONE = 500
_MOST_JUDGED = 200


class Reputation(Struct):
    agreed: int = 0
    overturned: int = 0
    """It said yes, and a person rejected or undid the action."""
    overruled: int = 0
    """It said no, and a person approved."""

    @property
    def judged(self) -> int:
        return self.agreed + self.overturned + self.overruled

    @property
    def is_benched(self) -> bool:
        return self.overturned >= MOST_OVERTURNED


def undone(home: Home) -> dict[str, int]:
    """When each hold, or the action that a question let run, was taken back."""
    first = sittings.tables(home).query("SELECT MIN(created) FROM sittings")[0][0] or actions.now_ms()
    condition = "state IN ('undone', 'partly-undone') AND expires > ? ORDER BY serial DESC LIMIT ?"
    times: dict[str, int] = {}
    for row in actions.select(home.store, condition, first, _MOST_UNDONE):
        undo = actions.get(home.store, row.undone_by or "")
        asked = (record.fields.get("approval") for record in home.ledger.of_action(row.id))
        times |= dict.fromkeys((row.id, *filter(None, asked)), (undo or row).created)
    return times


def reputations(home: Home, panel: str, taken_back: Mapping[str, int]) -> dict[tuple[str, str], Reputation]:
    """By member and model, since a record says nothing of another model. Silence is not agreement."""
    query = f"""SELECT DISTINCT action, sittings.created FROM {sittings.WITH_ACTIONS}
        WHERE panel = ? AND heard = 1 AND (actions.state = 'rejected' OR {sittings.BY_A_PERSON}
        OR action IN (''{", ?" * len(taken_back)})) ORDER BY sittings.created DESC LIMIT ?"""
    found: dict[tuple[str, str], Reputation] = defaultdict(Reputation)
    for id, _ in sittings.tables(home).query(query, (panel, sittings.MEMBERS, *taken_back, _MOST_JUDGED)):
        records = home.ledger.of_action(id)
        for opinion in (each.fields for each in records if each.kind == OPINION):
            verdict = "reject" if id in taken_back else _last_word(records, opinion["subject"])
            member = found[opinion["by"], opinion["model"]]
            if verdict is None or opinion["answer"] == "none" or member.judged >= RECENT:
                continue
            if opinion["answer"] == verdict:
                member.agreed += 1
            elif verdict == "reject":
                member.overturned += 1
            else:
                member.overruled += 1
    return found


def _last_word(records: list[Record], subject: str) -> str | None:
    """A yes with paths left out is about something else."""
    for record in reversed(records):
        if record.kind == "rejection":
            return "reject"
        if record.kind == "approval" and not is_member(record.fields["by"]):
            return "approve" if record.fields["subject"] == subject else None
    return None
