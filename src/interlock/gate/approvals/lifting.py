"""Takes the rules that certificates answer for out of a question, and knows which none can."""

from collections.abc import Sequence

from msgspec.structs import replace

from interlock.gate import seams
from interlock.gate.home import Home
from interlock.gate.running.foresight import as_if_staged
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.policy import Policy, covering
from interlock.policy.rule import Rule

_BEYOND = "A certificate let this run, but it has ended or these changes go beyond its scope."


def why_never(rule: Rule | None) -> str | None:
    """Why no certificate can answer for a rule, as the rest of a sentence about it."""
    if rule is None:
        return "is no rule of the policy in force"
    if rule.verdict != "ask":  # a deny rule asks where it only may match
        return f"does not ask: its verdict is {rule.verdict}"
    if rule.locked:
        return "is locked"
    if rule.demand is not None:  # or one operator could stand in for those whom it names, and for their keys
        return "demands named approvers, a quorum, a signature or a passkey"
    return "says promotable = false" if rule.promotable is False else None


def _is_open(rule: Rule, match: Match) -> bool:
    """The gate's own questions have no effects. What touches Interlock is for a person."""
    return (
        match.demand is None
        and bool(match.effects)
        and not why_never(rule)
        and not any(each.kind == "guard.tamper" or "guard" in each.traits for each in match.effects)
    )


def lift(
    home: Home,
    policy: Policy,
    action: Action,
    effects: Sequence[Effect],
    asked: Decision,
    *,
    is_advice: bool = False,
) -> Decision:
    """`asked` is a question. Every rule that no certificate answers for goes on asking.

    What was earned on a stage holds off it only where the rule accepts unobserved effects, or nothing runs.
    """
    if (source := seams.grants(home, policy)) is None:
        return asked
    cited = {}
    for match in asked.matches:
        if (rule := policy.rule(match.rule)) and _is_open(rule, match):
            id = source.answering(home, policy, action, effects, match)
            if id is None and action.script is not None and (is_advice or rule.promotable):
                id = source.answering(home, policy, action, as_if_staged(effects), match)
            if id is not None:
                cited[rule.id] = id
    if not cited:
        return asked
    left = [match for match in asked.matches if match.rule not in cited]
    if not left and len(own := [each for each in effects if "claimed" not in each.traits]) < len(effects):
        # A claim can override one rule and set off another, which must not be all that is left to answer.
        covers = [covering(scope, action.workspace) for scope in asked.scopes]
        plain = policy.decide(action, own, covers=covers, past=asked.past)
        left = [match for match in plain.matches if match.verdict == "ask" and match.rule not in cited]
    decision = replace(
        asked, matches=tuple(left), certificates=tuple((dict(asked.certificates) | cited).items())
    )
    if left:
        return decision
    passed = (
        replace(match, verdict="allow", reason=f"The certificate {cited[match.rule][:12]} answers for this.")
        for match in asked.matches
    )
    return replace(decision, verdict="allow", matches=tuple(passed))


def still_asking(
    home: Home, policy: Policy, id: str, action: Action, effects: Sequence[Effect], decision: Decision
) -> Decision:
    """On a stage. A rule that a certificate answered before the run asks again, for `lift` to answer.

    Nobody has read this command, so its changes must be in the scope too, and the certificate still stand.
    """
    if not effects or decision.verdict == "deny" or seams.grants(home, policy) is None:
        return decision
    fields = home.ledger.of_action(id)[0].fields
    if "follows" in fields:
        fields = home.ledger.of_action(fields["follows"])[0].fields
    asking = {match.rule: match for match in decision.matches if match.verdict == "ask"}
    again = {rule: Match(rule, "ask", _BEYOND, tuple(effects)) for rule in fields.get("certificates", ())}
    return replace(decision, verdict="ask", matches=tuple((again | asking).values())) if again else decision
