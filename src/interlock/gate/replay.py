"""Shows what another policy would have decided differently."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from msgspec import Struct

from interlock.formats.personal import scrub_personal
from interlock.formats.secrets import REDACTED
from interlock.gate.history import Story, stories
from interlock.gate.home import Home
from interlock.gate.outside import UNCONFINED
from interlock.gate.records import unpack_effects
from interlock.model.action import Action
from interlock.model.decision import Decision, Verdict
from interlock.policy import Policy

_STRICTNESS = ("allow", "ask", "deny")
_OWN_RULES = ("conflict", "halted", "cannot-land", "too-large-to-undo", "secret-in-stage")


class Replayed(Struct, frozen=True):
    story: Story
    was: Verdict
    would_be: Decision | None
    """None where the details have been erased, or scrubbed of what decides."""


def replay(home: Home, candidate_in: Callable[[str], Policy]) -> Iterator[Replayed]:
    """Decide each past action again from its recorded effects, newest first.

    `candidate_in` gives the policy for a workspace. What no policy decided (a halt, a conflict, the
    operator's own commands) is left out.
    """
    candidate_in = lru_cache(maxsize=64)(candidate_in)
    for story in stories(home):
        first, action = story.records[0], story.action
        if "tool" in first.fields or first.fields["rules"] == ["halted"]:
            continue
        was: Verdict = "ask" if "approval" in first.fields else first.fields["verdict"]
        if action is None or first.details is None:
            yield Replayed(story, was, None)
            continue
        policy = candidate_in(story.row.workspace)
        decisions = [policy.decide(action, unpack_effects(first.details["effects"]))]
        judged = next(
            (record for record in story.records if record.fields.get("isolation") == "staged"), None
        )
        if judged is not None and judged.details is not None:
            decisions.append(policy.decide(action, unpack_effects(judged.details["effects"])))
            said = [
                match["verdict"] for match in judged.details["matches"] if match["rule"] not in _OWN_RULES
            ]
            was = max([was, *said], key=_STRICTNESS.index)
        if action.tool is None and "unconfined" in (action.args or {}):
            decisions.append(Decision("ask", (UNCONFINED,), policy.hash))
        decision = max(decisions, key=lambda decision: _STRICTNESS.index(decision.verdict))
        doubtful = decision.verdict != was and _turns_on_scrubbed(policy, action)
        yield Replayed(story, was, None if doubtful else decision)


def _turns_on_scrubbed(policy: Policy, action: Action) -> bool:
    """Whether a rule may have gone by a value that the record no longer has."""
    if REDACTED in str(action.args):
        return any(rule.args for rule in policy.rules)
    patterns = (each for rule in policy.rules if rule.command for each in rule.command.include)
    return REDACTED in str((action.script, action.argv)) and any(
        scrub_personal(word.text) != word.text for each in patterns for word in each.words
    )
