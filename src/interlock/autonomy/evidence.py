"""Which of an agent's approved actions count, and what each of them leaves open."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct

from interlock.autonomy import record
from interlock.autonomy.scope import Extent, narrowest
from interlock.formats.secrets import REDACTED
from interlock.gate.records import unpack_effects
from interlock.ledger import Record
from interlock.ledger.view import View
from interlock.model.action import Action
from interlock.model.effect import Effect


class Case(Struct, frozen=True):
    """An action that a person approved, and that then succeeded."""

    action: Action
    effects: tuple[Effect, ...]
    """Predicted and observed."""
    yes: Record
    outcome: Record
    proof: tuple[int, ...]
    """The indexes of the records that show it."""
    rules: frozenset[str]
    """All that asked a person about it."""

    @property
    def is_observed(self) -> bool:
        """A client's report is only its word. A node signs a receipt."""
        fields = self.outcome.fields
        return fields["isolation"] == "staged" and ("receipt" in fields or "reported" not in fields)

    @property
    def lasting(self) -> set[str]:
        """The kinds of its effects that cannot be undone."""
        kinds = {each.kind for each in self.effects if not each.reversible and "confined" not in each.traits}
        kinds |= {"net.connect"} if self.outcome.fields.get("hosts") else set()
        return kinds | ({"file.modify"} if "too-large-to-undo" in self.rules else set())


class History(Struct, frozen=True):
    cases: list[Case]
    """Oldest first."""
    cut: str = ""
    """What has made earlier actions stop counting, such as `the undo of 9f2c…`."""
    is_erased: bool = False
    """Whether that is an erasure."""


class _CutError(Exception):
    """Nothing before this yes counts."""


class _ErasedError(_CutError):
    pass


def extent_of(cases: Iterable[Case]) -> Extent:
    return narrowest((case.action, case.effects) for case in cases)


def history(view: View, agent: str, rule: str, hashes: Iterable[str], most: int) -> History:
    """The latest cases, up to `most`, since the last setback in their scope."""
    found: dict[str, Case] = {}
    cut: _CutError | None = None
    try:
        for yes in record.yeses(view, agent, rule, hashes):
            # A rule can ask about one action twice, before it runs and on its stage.
            if case := _case(view, agent, yes):
                found.setdefault(case.outcome.action, case)
            if len(found) >= most:
                break
    except _CutError as error:
        cut = error
    cases = list(reversed(found.values()))
    extent = extent_of(cases)
    first = cases[0].yes.index if cases else view.size
    for setback in takewhile(lambda each: each.index > first, record.setbacks(view, agent, rule)):
        if _is_in_scope(view, setback, rule, extent):
            return History([case for case in cases if case.yes.index > setback.index], _describe(setback))
    return History(cases, str(cut or ""), isinstance(cut, _ErasedError))


def _case(view: View, agent: str, yes: Record) -> Case | None:
    question = record.question_of(view, yes)
    assert question is not None
    if (said := view.details(yes)) is None:
        # It may have left paths out, which is a no to those.
        raise _ErasedError(f"the erasure of {yes.action[:12]}")
    if said.get("except"):
        raise _CutError(f"the approval of only a part of {yes.action[:12]}")
    for start in _starts(view, yes):
        records = view.of_action(start.action)
        outcome = next((each for each in reversed(records) if each.kind == "outcome"), None)
        if outcome is None or outcome.index < start.index or not _has_succeeded(outcome):
            continue
        if records[0].fields["agent"] != agent:  # a yes to a host serves every agent in the workspace
            continue
        run = view.of_action(records[0].fields["order"]) if yes.kind == "answer" else records
        action, effects = _what(view, [*run, outcome, question])
        if REDACTED in repr((action, effects)):
            return None
        asked = (each for each in (question, *run) if record.is_question(each) or _is_answered(each))
        rules = frozenset(rule for each in asked for rule in each.fields["rules"])
        proof = sorted({records[0].index, question.index, yes.index, start.index, outcome.index})
        return Case(action, effects, yes, outcome, tuple(proof), rules)
    return None


def _starts(view: View, yes: Record) -> Iterator[Record]:
    """Where something may have gone ahead on this yes: a later try, or else the action itself."""
    yield from record.uses(view, yes.action)
    yield yes


def _is_answered(step: Record) -> bool:
    return (
        step.kind != "outcome" and "rules" in step.fields and bool({"approval", "question"} & {*step.fields})
    )


def _has_succeeded(outcome: Record) -> bool:
    fields = outcome.fields
    return (
        fields["outcome"] == "committed"
        and not fields["exit_code"]
        and "signal" not in fields
        and fields.get("passed") is not False
    )


def _what(view: View, records: Sequence[Record]) -> tuple[Action, tuple[Effect, ...]]:
    """The action of the first record, with the effects of all."""
    steps = {each.index: each for each in records if each.kind in ("decision", "changes", "outcome")}
    told = []
    for step in steps.values():
        if (details := view.details(step)) is None:
            raise _ErasedError(f"the erasure of {step.action[:12]}")
        told.append(details)
    effects = dict.fromkeys(effect for details in told for effect in effects_in(details))
    return msgspec.convert(told[0]["action"], Action), tuple(effects)


def effects_in(details: Mapping[str, Any]) -> list[Effect]:
    """Of one record, with the version of the scripts that it has asked about."""
    return unpack_effects([*details["effects"], *details.get("versions", ())])


def _is_in_scope(view: View, setback: Record, rule: str, extent: Extent) -> bool:
    """It is, unless a person said no to a question about something that is plainly another action."""
    if not record.is_rejection(setback):
        return True
    records = record.family(view, setback.action)
    if any(rule in each.fields.get("certificates", ()) for each in records):
        return True
    for decision in (each for each in records if each.kind == "decision"):
        if (details := view.details(decision)) is None or REDACTED in repr(details["action"]):
            return True
        if extent.form_of(msgspec.convert(details["action"], Action)) is not None:
            return True
    return False


def _describe(setback: Record) -> str:
    id = setback.action[:12]
    if record.is_revocation(setback):
        return "the agent's revocation"
    if setback.kind == "decision":
        return f"the undo {id}"
    if setback.kind == "outcome":
        return f"the failed check of {id}"
    return f"the {'rejection' if record.is_rejection(setback) else 'undo'} of {id}"
