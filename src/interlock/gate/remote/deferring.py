"""What this machine's policy still says of a run on which a gateway decides too."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.policy import Policy
from interlock.policy.rule import BUILT_IN_SOURCE, UNMATCHED


def deferred(decision: Decision, policy: Policy, asked_there: Collection[str]) -> Decision:
    """This machine asks nothing for want of a rule, nor what the gateway asks by the same built-in rule."""
    if decision.verdict != "ask":
        return decision
    built_in = {rule.id for rule in policy.rules if rule.source == BUILT_IN_SOURCE}
    settled = {UNMATCHED, *built_in.intersection(asked_there)}
    left = tuple(match for match in decision.matches if match.rule not in settled)
    return replace(decision, verdict="ask" if left else "allow", matches=left)


def objecting(decision: Decision, asking: tuple[Match, ...]) -> Decision:
    """With what is asked here whatever the policy says."""
    if not asking or decision.verdict == "deny":
        return decision
    return replace(
        decision, verdict="ask", matches=(*asking, *(decision.matches if decision.verdict == "ask" else ()))
    )


class Deferring(Policy):
    def __init__(self, policy: Policy, asked_there: Collection[str], asking: tuple[Match, ...]) -> None:
        vars(self).update(vars(policy))
        self._asked_there, self._asking = asked_there, asking

    def decide(self, action: Action, effects: Sequence[Effect], **standing: Any) -> Decision:
        decision = objecting(super().decide(action, effects, **standing), self._asking)
        return deferred(decision, self, self._asked_there)
