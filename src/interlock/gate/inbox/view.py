"""One action in full: what it does, why it was stopped, and what a yes needs and covers."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, convert
from msgspec.structs import asdict, replace

from interlock.formats.secret_marks import warnings_in
from interlock.formats.secrets import REDACTED
from interlock.gate import approvals
from interlock.gate.access import hosts
from interlock.gate.actions import MovedOnError, Row
from interlock.gate.admit import stop_for
from interlock.gate.approvals import Ballot
from interlock.gate.approvals.review import copy_of
from interlock.gate.home import Home
from interlock.gate.inbox.files import has_files, picture_of
from interlock.gate.inbox.lines import Line, has_landed, line_of, sent_to, undo_of
from interlock.gate.inbox.opinions import describe_panel
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_cost, describe_effect
from interlock.gate.reading.history import Story, story
from interlock.gate.records import unpack_effects, unpack_skill
from interlock.model.decision import Verdict
from interlock.model.effect import Effect
from interlock.model.report import Cost, SkillResult
from interlock.policy import RISKS, Risk, risk_of

if TYPE_CHECKING:
    from interlock.gate.on_node.copies import Copy

ESCAPED_BYTE = re.compile(r"\\ud[c-f][0-9a-f]{2}")
"""How the ledger keeps a byte that is not UTF-8."""
_MOST_CHARACTERS = 200_000
_MOST_EFFECTS = 20


class Consequence(Struct, frozen=True):
    text: str
    kind: str
    risk: Risk
    reversible: bool


class Reason(Struct, frozen=True):
    """`more` counts the effects that are not listed, none of which is riskier than those that are."""

    rule: str
    verdict: Verdict
    reason: str
    effects: list[Consequence]
    more: int


class Reply(Struct, frozen=True):
    """A `vote` is a yes that has left the quorum open."""

    answer: Literal["vote", "approval", "rejection"]
    by: str
    time: int
    note: str


class Item(Line, frozen=True, kw_only=True):
    """`caveats` say where the text differs from what will happen. `arguments` is JSON as text.

    `besides` has the effects of some risk that no rule has stopped. `demanded` is the ballot in words.
    """

    pending: bool
    verdict: Verdict
    user: str | None
    task: str | None
    cwd: str
    command: str | None
    tool: str | None
    server: str | None
    arguments: str | None
    host: str | None
    reasons: list[Reason]
    besides: list[Consequence]
    more_besides: int
    undo_note: str
    sent: list[str]
    exit_code: int | None
    isolation: str | None
    notes: list[str]
    caveats: list[str]
    answers: list[Reply]
    ballot: Ballot | None
    demanded: list[str]
    subject: str | None
    blocked: str | None
    has_files: bool
    skill: SkillResult | None
    cost: Cost | None = None
    undo_ballot: Ballot | None = None
    """What a node needs in order to undo it."""
    panel: list[str]
    """What a panel of models has made of it, in words."""


def _skill_of(each: Story) -> SkillResult | None:
    """Its name and hash alone, where no step has run."""
    skill: SkillResult | None = convert(each.records[0].fields.get("skill"), SkillResult | None)
    return skill


def item(home: Home, place: Place, row: Row) -> Item:
    each = story(home, row)
    action, outcome, host, matches = each.action, each.outcome, hosts.asked_about(each), each.matches
    command = arguments = None
    if action is not None and (action.script is not None or action.argv):
        command = shlex.join(action.argv) if action.script is None else action.script
    if action is not None and action.args and host is None:
        arguments = json.dumps(action.args, ensure_ascii=False, indent=2)
    stopped = {_identity(effect) for match in matches for effect in match.effects}
    foreseen = unpack_effects((each.records[0].details or {}).get("effects", ()))
    others = [one for one in foreseen if risk_of(one) != "low" and _identity(one) not in stopped]
    besides, more_besides = _riskiest(others, row.workspace)
    pending = row.is_pending
    ballot = approvals.state_of(home, row, place=place) if pending else None
    ran = outcome.fields if outcome else {}
    shown = Item(
        **asdict(line_of(home, each)),
        pending=pending,
        verdict=each.verdict,
        user=action.user if action else None,
        task=each.records[0].fields.get("task") or (action.task if action else None),
        cwd=action.cwd if action else row.workspace,
        command=command and command[:_MOST_CHARACTERS],
        tool=action.tool if action and host is None else None,
        server=action.server if action else None,
        arguments=arguments and arguments[:_MOST_CHARACTERS],
        host=host,
        reasons=[
            Reason(match.rule, match.verdict, match.reason, *_riskiest(match.effects, row.workspace))
            for match in matches
        ],
        besides=besides,
        more_besides=more_besides,
        undo_note=undo_of(home, each)[1],
        sent=sent_to(each),
        exit_code=ran.get("exit_code"),
        isolation=ran.get("isolation"),
        notes=list(_notes(home, each)),
        caveats=list(_caveats(each, command or "", arguments or "")),
        answers=list(_replies(each)),
        ballot=ballot,
        demanded=approvals.describe(ballot) if ballot else [],
        subject=ballot.subject if ballot else None,
        blocked=_blocked(home, each) if pending else None,
        has_files=has_files(each),
        panel=describe_panel(each),
        cost=each.cost,
        skill=unpack_skill(outcome) if outcome and "skill" in ran else _skill_of(each),
    )
    copy = copy_of(home, row)
    return _on_node(home, place, row, copy, shown) if copy else shown


def _on_node(home: Home, place: Place, row: Row, copy: "Copy", shown: Item) -> Item:
    from interlock.gate.on_node.answers import describe

    picture, standing = picture_of(home, row), copy.standing
    caveats = [f"All but the command is as {copy.node} has reported it, with its private data scrubbed."]
    if picture and not picture.is_whole:
        caveats.append(f"Not all changes are shown. `interlock show {copy.theirs[:12]}` on the node has all.")
    workspace = standing.workspace if standing else shown.workspace
    return replace(
        shown,
        workspace=workspace,
        cwd=workspace + shown.cwd.removeprefix(shown.workspace),
        notes=[*shown.notes, *describe(home, copy)],
        caveats=shown.caveats + caveats,
        has_files=bool(picture and picture.trees),
        blocked=shown.blocked
        or (None if standing or not shown.pending else f"{copy.node} has yet to describe this."),
        undo_ballot=approvals.state_of(home, row, place=place) if has_landed(home, row) else None,
    )


def terms(
    home: Home, place: Place, row: Row, shown: str, excepted: Sequence[str] = (), *, remember: bool = False
) -> Ballot:
    """For a yes with paths left out or a host remembered, on the item whose subject was `shown`."""
    is_open = row.is_pending or (row.node and has_landed(home, row))
    if not is_open or approvals.subject_of(home, row, place=place) != shown:
        raise MovedOnError(f"{row.id[:12]} is no longer as it was shown", hint="Look at it again.")
    return approvals.state_of(home, row, excepted, remember, place=place)


def _identity(effect: Effect) -> object:
    """Without the command, whose words could be hashed once for each of its paths."""
    return effect.kind, effect.path, effect.host, effect.tool, effect.target


def _riskiest(effects: Sequence[Effect], workspace: str) -> tuple[list[Consequence], int]:
    """So that many harmless effects cannot crowd out a grave one."""
    ranked = sorted(effects, key=lambda effect: -RISKS.index(risk_of(effect)))
    shown = (
        Consequence(describe_effect(effect, workspace), effect.kind, risk_of(effect), effect.reversible)
        for effect in ranked[:_MOST_EFFECTS]
    )
    return list(dict.fromkeys(shown)), max(len(effects) - _MOST_EFFECTS, 0)


def _notes(home: Home, each: Story) -> Iterator[str]:
    first = each.records[0].fields
    if each.row.follows:
        yield f"These changes come from what {each.row.follows[:12]} left running."
    if "connection_of" in first:
        asker = line_of(home, story(home, home.find(first["connection_of"])))
        yield f"The command that wants it is {asker.id[:12]}: {asker.headline}"
    if cost := each.cost:
        yield f"Cost: {describe_cost(cost)}."
    if first.get("granted"):
        yield f"It was granted: {', '.join(first['granted'])}."
    yield from ((each.outcome and each.outcome.details) or {}).get("notes", ())


def _caveats(each: Story, *texts: str) -> Iterator[str]:
    if each.action is None:
        yield "Its details have been erased, so what it does cannot be shown."
    elif each.row.kept is not None and each.outcome is None and each.row.is_pending:
        yield "Of what the host's tool would write, only a digest is on record. The host shows the text."
    if any(REDACTED in text for text in texts):
        yield (
            f"Text that looks like a secret or personal data is shown as {REDACTED}. "
            "The action has the real text there, and a yes covers it."
        )
    if unseen := sum(count for text in texts for count in warnings_in(text)):
        yield f"{unseen:,} of the hidden characters may be code. Approve only if you know what they are."
    if any(map(ESCAPED_BYTE.search, texts)):
        yield "A byte that is not UTF-8 is shown as \\udc and its two hex digits."
    if hidden := sum(max(len(text) - _MOST_CHARACTERS, 0) for text in texts):
        yield (
            f"The text is cut short by {hidden:,} characters, and a yes covers them too. "
            f"`interlock show {each.row.id[:12]}` has all of it."
        )


def _replies(each: Story) -> Iterator[Reply]:
    for record in each.records:
        for kind in ("vote", "approval", "rejection"):
            if record.kind == kind:
                yield Reply(kind, record.fields["by"], record.time, (record.details or {}).get("note", ""))


def _blocked(home: Home, each: Story) -> str | None:
    if stop := stop_for(home.store, each.row.agent):
        who = "Interlock" if stop.rule == "halted" else each.row.agent
        return f"{who} is {stop.rule}, so this cannot be approved now."
    if gateway := ((each.outcome and each.outcome.details) or {}).get("gateway"):
        return f"This awaits an answer on the gateway {gateway}."
    return None
