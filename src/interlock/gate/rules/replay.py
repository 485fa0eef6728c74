"""Shows what another policy would have decided differently, and what shadow rules have said."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import msgspec
from msgspec import Struct

from interlock.formats.personal import scrub_personal
from interlock.formats.secrets import REDACTED
from interlock.gate.home import Home
from interlock.gate.reading.history import Story, stories
from interlock.gate.records import unpack_effects
from interlock.gate.running.foresight import UNCONFINED
from interlock.ledger import Record
from interlock.model.action import Action
from interlock.model.decision import Decision, Verdict
from interlock.model.effect import Effect
from interlock.model.scope import Scope
from interlock.policy import Policy, covering
from interlock.policy.rule import GATE_RULES, UNMATCHED
from interlock.policy.weighing import STRICTNESS

_DID_NOT_GO_AHEAD = ("denied", "asked", "approved", "used", "repeated", "withdrawn", "previewed")


class Replayed(Struct, frozen=True):
    story: Story
    was: Verdict
    would_be: Decision | None
    """None where the details have been erased, or scrubbed of what decides."""


def replay(home: Home, candidate_in: Callable[[str], Policy]) -> Iterator[Replayed]:
    """Decide each past action again from its recorded effects, task and history, newest first.

    `candidate_in` gives the policy for a workspace. What no policy decided (a halt, a conflict, a spent
    budget, the operator's own commands) is left out.
    """
    candidate_in = lru_cache(maxsize=64)(candidate_in)
    pasts = _pasts(home, candidate_in)
    for story in stories(home):
        first, action = story.records[0], story.action
        if _is_not_the_policys(first):
            continue
        was: Verdict = first.fields["verdict"]
        if was == "allow" and ("approval" in first.fields or story.certificates):
            was = "ask"  # whoever has answered it
        if action is None or first.details is None:
            yield Replayed(story, was, None)
            continue
        policy = candidate_in(story.row.workspace)
        scopes = msgspec.convert(first.details.get("scopes", ()), tuple[Scope, ...])
        covers = [_covering(scope, action.workspace) for scope in scopes]
        past = pasts.get(story.row.id, frozenset()).union(first.details.get("past", ()))
        decisions = []
        for effects in _effects(story, action, policy):
            decisions.append(policy.decide(action, effects, covers=covers, past=past))
            past |= policy.marks(action, effects)
        if (judged := _judged(story)) and judged.details:
            said = [
                match["verdict"] for match in judged.details["matches"] if match["rule"] not in GATE_RULES
            ]
            was = max([was, *said], key=STRICTNESS.__getitem__)
        if not action.is_call and ("--gateway" if action.skill else "gateway") in (action.args or {}):
            # What no rule here knows of was left to the gateway.
            decisions = [
                Decision("allow", (), policy.hash)
                if (each.verdict, each.rules) == ("ask", [UNMATCHED])
                else each
                for each in decisions
            ]
        if action.tool is None and "unconfined" in (action.args or {}):
            decisions.append(Decision("ask", (UNCONFINED,), policy.hash))
        decision = max(decisions, key=lambda decision: STRICTNESS[decision.verdict])
        doubtful = decision.verdict != was and _turns_on_scrubbed(policy, action)
        yield Replayed(story, was, None if doubtful else decision)


_covering = lru_cache(maxsize=64)(covering)


def _is_not_the_policys(first: Record) -> bool:
    return "tool" in first.fields or not GATE_RULES.isdisjoint(first.fields["rules"])


def _judged(story: Story) -> Record | None:
    return next((record for record in story.records if record.fields.get("isolation") == "staged"), None)


def _effects(story: Story, action: Action, policy: Policy) -> list[Sequence[Effect]]:
    """Those that were judged beforehand, with a tool as this policy describes it, and then the stage's."""
    details = (record.details for record in (story.records[0], _judged(story)) if record)
    before, *after = (unpack_effects(each["effects"]) for each in details if each is not None)
    if any(each.kind == "tool.call" and "builtin" not in each.traits for each in before):
        described = policy.describe(action)
        if described or any("described" in each.traits for each in before):
            others = [each for each in before if each.kind != "tool.call" and "described" not in each.traits]
            before = [*(described or [Effect("tool.call", tool=action.tool, reversible=False)]), *others]
    return [before, *after]


def _pasts(home: Home, candidate_in: Callable[[str], Policy]) -> dict[str, frozenset[str]]:
    """By action, the marks that the candidate would have seen. Records hold only those of the old policy.

    Going back in time, each action that looks back waits for the marks of its agent and of its task.
    """
    pasts: dict[str, frozenset[str]] = {}
    waiting: dict[tuple[str, str], list[tuple[str, int]]] = {}
    served: dict[tuple[tuple[str, str], str], int] = {}
    for story in stories(home):
        first, action = story.records[0], story.action
        if action is None or "tool" in first.fields:
            continue
        policy = candidate_in(story.row.workspace)
        phases = _effects(story, action, policy)
        keys = [("agent", action.agent), *([("task", task)] if (task := first.fields.get("task")) else [])]
        if first.fields["verdict"] == "allow" and story.row.state not in _DID_NOT_GO_AHEAD:
            for mark in {mark for effects in phases for mark in policy.marks(action, effects)}:
                for key in keys:
                    later = waiting.get(key, [])
                    for id, time in later[served.get((key, mark), 0) :]:
                        if key[0] == "task" or time - first.time < 1000 * policy.within(mark):
                            pasts[id] = pasts.get(id, frozenset()) | {mark}
                    served[key, mark] = len(later)
        if any(policy.looks_back(action, effects) for effects in phases):
            for key in keys:
                waiting.setdefault(key, []).append((story.row.id, first.time))
    return pasts


def shadowed(home: Home) -> Iterator[tuple[Story, str, Verdict]]:
    """Each action on which a shadow rule had a say, newest first, with the rule and its verdict."""
    for story in stories(home):
        said = {
            rule: verdict for each in story.records for rule, verdict in each.fields.get("shadow", {}).items()
        }
        yield from ((story, rule, verdict) for rule, verdict in said.items())


def _turns_on_scrubbed(policy: Policy, action: Action) -> bool:
    """Whether a rule may have gone by a value that the record no longer has."""
    if REDACTED in (action.user or "") and any(rule.user for rule in policy.rules):
        return True
    if REDACTED in str(action.args):
        return any(rule.args for rule in policy.rules) or policy.describe(action) is not None
    if REDACTED not in str((action.script, action.argv, action.cwd)):
        return False
    patterns = (each for rule in policy.rules if rule.command for each in rule.command.include)
    texts = [word.text for each in patterns for word in each.words]
    texts += [text for rule in policy.rules for text in rule.typed | rule.cwd]
    return any(scrub_personal(text) != text for text in texts)
