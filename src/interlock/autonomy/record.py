"""An agent's record with one rule: what was asked, who said yes, and what was taken back.

It follows the records' fields alone, which nobody can erase. The one exception is what an undo was of.
"""

import json
from collections.abc import Iterable, Iterator
from heapq import merge
from typing import Literal

from interlock.gate.home import Home
from interlock.ledger import Record
from interlock.ledger.view import Terms, View

_Topic = Literal[
    "asked", "yes", "setback", "use", "standing", "revoked", "erased undo", "certified", "restored"
]

PARENTS = ("follows", "changes_of", "connection_of", "order")
"""The fields by which a decision belongs to another action."""
RESTORE = "interlock ledger restore"
_UNDO, _AGENT = "interlock undo", "interlock agent "


def verified(home: Home, *, whole: bool = False) -> View:
    """One view serves any number of assessments."""
    return home.ledger.view(TERMS, whole=whole)


def _term(topic: _Topic, *names: str) -> str:
    return json.dumps([topic, *names])


def _found(view: View, *terms: str) -> Iterator[Record]:
    """Newest first."""
    return map(view.record, merge(*map(view.find, terms), reverse=True))


def questions(view: View, agent: str, rule: str) -> Iterator[Record]:
    """The decisions that asked and the outcomes that held, under any wording of the rule."""
    return _found(view, _term("asked", agent, rule))


def yeses(view: View, agent: str, rule: str, hashes: Iterable[str]) -> Iterator[Record]:
    """People's, to the questions that the rule asked while it had one of these hashes."""
    return _found(view, *(_term("yes", agent, rule, each) for each in hashes))


def setbacks(view: View, agent: str, rule: str) -> Iterator[Record]:
    """Rejections, undos and failed checks of actions that met the rule. An erased undo may be of any."""
    return _found(view, _term("setback", agent, rule), _term("erased undo"), _term("revoked", agent))


def uses(view: View, question: str) -> Iterator[Record]:
    """The records by which other actions went ahead on the yes to this question."""
    return _found(view, _term("use", question))


def last_certified(view: View, agent: str, rule: str) -> int:
    """The index of the last promotion or demotion, or of a restore, which may have dropped one. Else 0."""
    return max(next(view.find(term), 0) for term in (_term("certified", agent, rule), _term("restored")))


def stopped(view: View, agent: str) -> Literal["quarantined", "revoked"] | None:
    last = next(_found(view, _term("standing", agent)), None)
    if last is not None and last.fields["verdict"] == "deny":
        return "quarantined"
    return "revoked" if last and is_revocation(last) else None


def is_revocation(record: Record) -> bool:
    return str(record.fields.get("tool", "")).startswith(f"{_AGENT}revoke ")


def is_question(record: Record) -> bool:
    fields = record.fields
    asks = fields.get("verdict") == "ask" if record.kind == "decision" else fields.get("outcome") == "held"
    return asks and "same_as" not in fields and "reported" not in fields


def question_of(view: View, yes: Record) -> Record | None:
    """A yes to a stage on a node also answers the gateway's own question about those changes."""
    records = view.of_action(yes.action)
    if yes.kind == "answer":
        order = records[0].fields.get("order") if records else None
        judged = [each.fields for each in view.of_action(order) if each.kind == "changes"] if order else []
        asked = judged[-1].get("question") if judged and judged[-1]["verdict"] == "ask" else None
        records = view.of_action(asked) if asked else []
    return next((each for each in reversed(records) if each.index < yes.index and is_question(each)), None)


def family(view: View, action: str) -> list[Record]:
    """An action's records, then those of the run that it is a part of."""
    records = view.of_action(action)
    parent = next((records[0].fields[key] for key in PARENTS if records and key in records[0].fields), None)
    return records + (view.of_action(parent) if parent else [])


def _is_person(by: str) -> bool:
    """A registered name has no space or colon, as a panel's member and a gateway's bare word have."""
    return by.startswith("operator:") or not {" ", ":"} & set(by)


def is_rejection(record: Record) -> bool:
    return record.kind == "rejection" or record.fields.get("verb") == "reject"


def is_setback(record: Record) -> bool:
    fields = record.fields
    return (
        record.kind == "rejection"
        or (record.kind == "answer" and fields["verb"] != "approve")
        or (record.kind == "standing" and "undone" in fields["state"])
        or (record.kind == "compensation" and fields["step"] in ("request", "begin"))
        or (record.kind == "outcome" and fields.get("check") is False)
        or (record.kind == "outcome" and fields.get("skill", {}).get("failed") in ("check", "product"))
    )


def _terms(view: View, record: Record) -> Iterator[str]:
    fields, kind = record.fields, record.kind
    if kind == "decision" and "tool" in fields:
        yield from _of_operator(view, record)
    elif kind == "decision" and fields["verdict"] == "deny":
        if "quarantined" in fields["rules"] and len(fields["rules"]) > 1:
            yield _term("standing", fields["agent"])
    elif kind in ("promotion", "demotion"):
        yield _term("certified", fields["agent"], fields["rule"])
    elif fields.get("verdict") == "allow":
        if used := fields.get("approval") or fields.get("question"):
            yield _term("use", used)
    elif is_question(record):
        agent = _decision(view, record).fields.get("agent", "")
        yield from (_term("asked", agent, rule) for rule in fields["rules"])
    elif is_setback(record):
        yield from _against(view, record.action)
    elif kind in ("approval", "answer") and _is_person(fields["by"]):
        yield from _of_yes(view, record)


def _decision(view: View, record: Record) -> Record:
    return view.record(min(view.find(record.action), default=record.index))


def _of_yes(view: View, yes: Record) -> Iterator[str]:
    if question := question_of(view, yes):
        agent = _decision(view, question).fields["agent"]
        yield from (_term("yes", agent, *asked) for asked in question.fields.get("hashes", {}).items())


def _of_operator(view: View, decision: Record) -> Iterator[str]:
    tool = decision.fields["tool"]
    if tool == _UNDO:
        if (details := view.details(decision)) is None:
            yield _term("erased undo")
        for action in details["action"]["args"]["of"] if details else ():
            yield from _against(view, action)
    elif tool == RESTORE:
        yield _term("restored")
    elif tool.startswith(_AGENT):
        verb, _, name = tool.removeprefix(_AGENT).partition(" ")
        if verb in ("add", "release", "revoke"):
            yield _term("standing", name)
        if verb == "revoke":  # whoever gets the name next has earned nothing
            yield _term("revoked", name)


def _against(view: View, action: str) -> Iterator[str]:
    records = family(view, action)
    for record in records:
        for rule in (*record.fields.get("rules", ()), *record.fields.get("certificates", ())):
            yield _term("setback", records[0].fields.get("agent", ""), rule)


TERMS = Terms("autonomy 2", _terms)
