"""Where the questions come from, and which of them a promotion would have saved. It authorizes nothing."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.autonomy import certificate_store, grants, record
from interlock.autonomy.assess import assess
from interlock.autonomy.assessment import Level
from interlock.autonomy.evidence import effects_in
from interlock.autonomy.grants import Issued
from interlock.autonomy.scope import Extent
from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest
from interlock.gate.rules.policies import policy_for
from interlock.ledger import Record
from interlock.ledger.view import View
from interlock.model.action import Action
from interlock.model.approval import is_member
from interlock.model.errors import PolicyError, VerificationError

SOURCES = 20
"""Each needs an assessment, so by default only the busiest are shown."""
_RECENT_ANSWERS = 1000
_RECENT_QUESTIONS = 500


class Source(Struct, kw_only=True):
    """One agent's latest questions to people under one rule."""

    agent: str
    rule: str
    workspace: str
    """That of the latest question. The rule is taken from the policy there."""
    questions: int
    approved: int
    rejected: int
    level: Level = "blocked"
    certificate: str | None = None
    """The one in force."""
    promotable: bool = False
    """The assessment is authorizing, and would answer more of these questions than that certificate does."""
    saved: int = 0
    """Questions that only this rule asked, that nobody rejected, and that the scope covers."""
    wrongly_passed: int = 0
    """Questions that the scope covers, and that a person rejected."""
    scope: list[str] = []
    digest: str = ""
    """Of the scope."""
    missing: tuple[str, ...] = ()
    unknowns: tuple[str, ...] = ()


class Suggestions(Struct):
    sources: list[Source] = []
    """The busiest first."""
    more: int = 0
    """How many are left out."""
    questions: int = 0
    saved: int = 0
    """If all that are promotable were promoted. A question that two rules asked needs both."""
    problem: str | None = None
    """Why the ledger does not verify."""


def suggest(home: Home, place: Place, most: int | None = SOURCES) -> Suggestions:
    try:
        return _suggest(home, place, record.verified(home), most)
    except VerificationError as error:
        return Suggestions(problem=f"The ledger does not verify: {error}. Run `interlock ledger verify`.")


def place_of(home: Home, place: Place, view: View, agent: str, rule: str) -> Place:
    """Where the rule has last asked about the agent, since a project's policy can have rules of its own."""
    latest = next(record.questions(view, agent, rule), None)
    workspace = home.find(latest.action).workspace if latest else place.workspace
    return replace(place, cwd=workspace, workspace=workspace)


def in_force(home: Home, place: Place) -> list[Issued]:
    """Newest first."""
    with suppress(PolicyError):
        policy_for(home, place)  # which ends those whose rule has changed
    found = (grants.standing(home, row) for row in certificate_store.select(home, "ended IS NULL"))
    return [each for each in found if not each.ended]


def _suggest(home: Home, place: Place, view: View, most: int | None) -> Suggestions:
    asked = {pair: _put_to_people(view, *pair) for pair in _pairs(home, view)}
    busiest = sorted((pair for pair in asked if asked[pair]), key=lambda pair: (-len(asked[pair]), pair))
    certified = {(each.agent, each.rule): each for each in reversed(in_force(home, place))}
    open_rules = {each.index: set(each.fields["rules"]) for each in chain(*asked.values())}
    sources = []
    for agent, rule in busiest[:most]:
        questions, issued = asked[agent, rule], certified.get((agent, rule))
        there, answers = place_of(home, place, view, agent, rule), [_answer(view, each) for each in questions]
        source = Source(
            agent=agent,
            rule=rule,
            workspace=there.workspace,
            questions=len(questions),
            approved=answers.count("approval"),
            rejected=answers.count("rejection"),
            certificate=issued.id if issued else None,
        )
        sources.append(source)
        try:
            assessment = assess(home, there, agent, rule, view=view)
        except PolicyError as error:  # one project's broken file must not hide the others
            source.missing = (f"The policy there does not load: {error}",)
            continue
        source.level, source.unknowns = assessment.level, assessment.unknowns
        source.scope, source.digest = assessment.scope.lines(), digest(assessment.scope)
        if not assessment.authorizing:
            source.missing = assessment.missing
            continue
        for question, answer in zip(questions, answers, strict=True):
            if not _covers(assessment.scope, view, question):
                continue
            if answer == "rejection":
                source.wrongly_passed += 1
            elif not (issued and _covers(issued.scope, view, question)):
                source.promotable = True
                source.saved += question.fields["rules"] == [rule]
                open_rules[question.index].discard(rule)
    saved = sum(not rules for rules in open_rules.values())
    return Suggestions(sources, len(busiest) - len(sources), len(open_rules), saved)


def _pairs(home: Home, view: View) -> set[tuple[str, str]]:
    """The agents and rules of the questions that are open, or were lately answered."""

    def answered(kind: str) -> Iterator[str]:
        return (each.action for each in islice(home.ledger.newest(kind), _RECENT_ANSWERS))

    ids = {*answered("approval"), *answered("rejection"), *(row.id for row in review.pending(home))}
    return {
        (records[0].fields["agent"], rule)
        for records in map(view.of_action, ids)
        for question in filter(record.is_question, records)
        for rule in question.fields["rules"]
    }


def _put_to_people(view: View, agent: str, rule: str) -> list[Record]:
    """A question that a panel has settled cost nobody any time, so no promotion saves it."""
    latest = islice(record.questions(view, agent, rule), _RECENT_QUESTIONS)
    return [each for each in latest if _answer(view, each) != "panel"]


def _answer(view: View, question: Record) -> str | None:
    """The last word, since an approval that has not been used can be rejected."""
    for each in reversed(view.of_action(question.action)):
        if each.index > question.index and each.kind in ("approval", "rejection"):
            return "panel" if is_member(each.fields["by"]) else each.kind
    return None


def _covers(scope: Extent, view: View, question: Record) -> bool:
    proposed, stopped = view.details(view.of_action(question.action)[0]), view.details(question)
    if proposed is None or stopped is None:
        return False
    effects = [*effects_in(proposed), *effects_in(stopped)]
    return scope.covers(msgspec.convert(proposed["action"], Action), effects)
