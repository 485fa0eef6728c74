"""The list of what awaits a person, with as much of each action as fits a line."""

from typing import Literal

from msgspec import Struct

from interlock.gate.access import hosts
from interlock.gate.access.network import connections
from interlock.gate.actions import Row
from interlock.gate.approvals import review
from interlock.gate.calls import compensate
from interlock.gate.home import Home
from interlock.gate.inbox.files import Counts
from interlock.gate.reading.history import Story, story
from interlock.gate.records import unpack_effects
from interlock.ledger import Record
from interlock.model.effect import Effect
from interlock.model.proposal import State
from interlock.policy import RISKS, Risk, risk_of

Undo = Literal["yes", "partly", "no", "unknown"]
_HEADLINE = 200


class Line(Struct, frozen=True, kw_only=True):
    """`risk` is null where it is unknown, and `counts` where nothing is known to have changed."""

    id: str
    serial: int
    state: State
    kind: Literal["command", "call", "host", "stage"]
    agent: str
    node: str | None = None
    workspace: str
    time: int
    headline: str
    rules: list[str]
    risk: Risk | None
    undo: Undo
    counts: Counts | None


class Lines(Struct, frozen=True):
    """Unless `next` is null, give it as `after` for the newer ones."""

    items: list[Line]
    total: int
    next: int | None


def items(home: Home, after: int = 0, limit: int = 200) -> Lines:
    """Oldest first, from above the serial `after`."""
    pending = review.pending(home)
    rest = [row for row in pending if row.serial > after]
    lines = [line_of(home, story(home, row)) for row in rest[:limit]]
    return Lines(lines, len(pending), lines[-1].serial if len(rest) > limit else None)


def _samples(record: Record | None) -> list[tuple[Effect, int]]:
    """One of each set of effects that differ only in their path, with the size of the set."""
    packed = ((record and record.details) or {}).get("effects", ())
    firsts = unpack_effects({**group, "paths": group["paths"][:1]} for group in packed)
    return [(effect, len(group["paths"]) or 1) for effect, group in zip(firsts, packed, strict=True)]


def _loses(effect: Effect) -> bool:
    """Other effects on the same path have the trait too."""
    return "lost" in effect.traits and effect.kind in ("file.delete", "file.modify") and not effect.target


def sent_to(each: Story) -> list[str]:
    return list(dict.fromkeys(to.host for to in connections(each.records) if to.verdict == "allow"))


def line_of(home: Home, each: Story) -> Line:
    row, action, outcome, host = each.row, each.action, each.outcome, hosts.asked_about(each)
    observed = _samples(outcome)
    risks = [risk_of(effect) for effect, _ in (*_samples(each.records[0]), *observed)]
    counts = None
    if outcome is not None and (observed or row.state == "held"):
        counts = Counts(
            **{verb: outcome.fields[verb] for verb in ("created", "modified", "deleted")},
            lost=sum(number for one, number in observed if _loses(one)),
            git=sum(number for one, number in observed if one.kind == "git.update"),
        )
    is_call = action is not None and action.is_call
    is_stage = outcome is not None and outcome.fields["isolation"] == "staged"
    text = each.command if host is None else f"(on {row.node}) " * bool(row.node) + f"connect to {host}"
    return Line(
        id=row.id,
        serial=row.serial,
        state=each.status.state,
        kind="stage" if is_stage else "host" if host else "call" if is_call else "command",
        agent=row.agent,
        node=action.node if action else row.node,
        workspace=row.workspace,
        time=row.created,
        headline=text if len(text) <= _HEADLINE else text[: _HEADLINE - 1] + "…",
        rules=each.rules,
        risk=max(risks, key=RISKS.index, default=None),
        undo=undo_of(home, each)[0],
        counts=counts,
    )


def has_landed(home: Home, row: Row) -> bool:
    """Whether it has changed files, here or on a node, and what they replaced is still kept."""
    if row.state not in ("committed", "partly-undone"):
        return False
    if copy := review.copy_of(home, row):
        return bool(copy.standing and copy.standing.ballot)
    return bool(row.landing) and row.kept is not None


def undo_of(home: Home, each: Story) -> tuple[Undo, str]:
    """Whether it can be taken back, or could once it has gone ahead, and the same as a sentence."""
    row, action = each.row, each.action
    foreseen = [effect for effect, _ in _samples(each.records[0])]
    lasts = any(not effect.reversible and "confined" not in effect.traits for effect in foreseen)
    if row.state == "held" and "too-large-to-undo" in each.rules:
        return "no", "The files that it replaces are too large to keep."
    if row.state == "held" or has_landed(home, row):
        if lasts or sent_to(each):
            return "partly", "Undo restores the files, but not what it has done elsewhere."
        return "yes", "Undo restores the files."
    if row.state not in ("asked", "approved"):
        if compensate.state_of(home, row.id) == "offered":
            return "yes", "The tool has a compensation."
        return "no", "There is nothing that undo could take back."
    if action is None:
        return "unknown", "Its details have been erased."
    if hosts.asked_about(each):
        return "no", "What is sent cannot be taken back."
    if not lasts and (row.kept is not None or any("staged" in effect.traits for effect in foreseen)):
        return "yes", "Undo will restore the files that it changes."
    if any(effect.kind == "tool.call" for effect in foreseen):
        return "no" if lasts else "unknown", "Undo covers this only if the tool has a compensation."
    return "no", "Undo will not cover this."
