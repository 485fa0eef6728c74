"""Assesses from the verified ledger. The policy says only what the rule is and how much is needed."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice

from msgspec.structs import replace

from interlock.autonomy import record
from interlock.autonomy.assessment import AUTHORIZING, Assessment, Channel, Evidence, Level
from interlock.autonomy.evidence import Case, History, extent_of, history
from interlock.gate.approvals.lifting import why_never
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.rules.policies import policy_for
from interlock.ledger.attestations import Cosignature, cosignatures
from interlock.ledger.view import View
from interlock.model.errors import InterlockError, VerificationError
from interlock.policy import Policy
from interlock.policy.rule import GATE_RULES, UNMATCHED, Rule

_MOST_CASES = 100
"""A longer history is judged by its latest part, which can only narrow the scope."""
_RECENT_QUESTIONS = 20
_NO_WITNESS = "No independent witness has cosigned the evidence, so an older copy of the ledger would pass."


def assess(
    home: Home, place: Place, agent: str, rule: str, *, whole: bool = False, view: View | None = None
) -> Assessment:
    """With `whole`, no earlier verification is relied on. A `view` comes from `record.verified`."""
    policy = policy_for(home, place)
    settings, found = policy.settings.autonomy, policy.rule(rule)
    blocked = Assessment(
        level="blocked",
        authorizing=False,
        agent=agent,
        rule=rule,
        rule_hash=found.hash if found else "",
        approvals_needed=settings.approvals,
        window=settings.window,
    )
    try:
        view = view or record.verified(home, whole=whole)
        blocked = replace(blocked, size=view.size, checkpoint=view.checkpoint)
        if found is None:
            return replace(blocked, missing=(_no_such_rule(policy, rule),))
        if obstacle := _disagreement(home) or _stop(home, view, agent):
            return replace(blocked, missing=(obstacle,))
        return _weigh(home, view, policy, found, blocked)
    except VerificationError as error:
        return blocked_by(error, blocked)


def blocked_by(error: InterlockError, assessment: Assessment) -> Assessment:
    """For a ledger that does not verify, or cannot even be opened."""
    hint = f" {error.hint[0].upper()}{error.hint[1:].rstrip('.')}." if error.hint else ""
    return replace(assessment, missing=(f"The ledger does not verify: {error}.{hint}",))


def _weigh(home: Home, view: View, policy: Policy, rule: Rule, assessment: Assessment) -> Assessment:
    needed, window = assessment.approvals_needed, assessment.window
    past = history(view, assessment.agent, rule.id, _hashes(rule), max(_MOST_CASES, needed + window))
    cases, never = past.cases, why_never(rule)
    barred = [f"No certificate can lift {rule.id}, which {never}."] if never else []
    if not cases and (past.is_erased or not past.cut):
        return replace(assessment, missing=(*barred, _no_evidence(view, rule, assessment.agent, past)))
    agreed, doubts = _agreed(cases, needed, window), _doubts(cases)
    witnesses = _witnesses(home, cases)
    unknowns = [*_unknowns(cases), *[_NO_WITNESS] * (not witnesses)]
    level: Level
    if len(cases) < needed:
        since = f" Only those since {past.cut} count." if past.cut else ""
        level, missing = "provisional", [*barred, f"{_more(needed - len(cases))} must succeed.{since}"]
    elif missing := [
        *barred,
        *_window_left(cases, assessment, agreed),
        *(doubts if rule.promotable is None else ()),
    ]:
        level = "partial"
    else:
        level, missing = "known-interface" if unknowns else "complete", unknowns
    return replace(
        assessment,
        level=level,
        authorizing=level in AUTHORIZING,
        scope=extent_of(cases),
        approvals=len(cases),
        agreed=agreed,
        missing=tuple(missing),
        channels=tuple(_channels(policy, rule, cases)),
        unknowns=tuple(unknowns),
        cosignatures=witnesses,
        evidence=tuple(
            Evidence(case.outcome.action, case.yes.fields["by"], tuple(map(view.receipt, case.proof)))
            for case in cases
        ),
    )


def _hashes(rule: Rule) -> set[str]:
    """`promotable` changes no question, so whoever sets it keeps the answers given so far."""
    return {rule.hash} | {
        replace(rule, promotable=value, stated=rule.stated | {"promotable": value}).hash
        for value in (None, False, True)
    }


def _more(number: int) -> str:
    return count(number, "more approved action")


def _agreed(cases: Sequence[Case], needed: int, window: int) -> int:
    """Each is held against the scope of those before it. A yes that widens it starts the window anew."""
    agreed = 0
    for at in range(len(cases) - 1, max(needed, len(cases) - window) - 1, -1):
        if not extent_of(cases[:at]).covers(cases[at].action, cases[at].effects):
            break
        agreed += 1
    return agreed


def _window_left(cases: Sequence[Case], assessment: Assessment, agreed: int) -> Iterator[str]:
    if agreed < assessment.window:
        text = f"{_more(assessment.window - agreed)} in a row must fall within the scope as it stood before."
        if len(cases) - agreed > assessment.approvals_needed:
            text += f" {cases[-agreed - 1].outcome.action[:12]} did not, so the window began again."
        yield text


def _doubts(cases: Sequence[Case]) -> list[str]:
    """What only the rule's author can accept."""
    found = []
    if kinds := sorted({kind for case in cases for kind in case.lasting}):
        found.append(f"cannot be undone ({', '.join(kinds)})")
    if not all(case.is_observed for case in cases):
        found.append("were not observed on a stage")
    advice = "If you accept that, set `promotable = true` on the rule."
    return [f"Some effects {', and some '.join(found)}. {advice}"] if found else []


def _unknowns(cases: Sequence[Case]) -> Iterator[str]:
    def share(number: int) -> str:
        return f"{number} of {count(len(cases), 'action')}"

    if unseen := sum(not case.is_observed for case in cases):
        yield f"What {share(unseen)} did is predicted or reported, and was not observed on a stage."
    if reached := sum(bool(case.outcome.fields.get("hosts")) for case in cases):
        yield f"What {share(reached)} sent to other hosts was not seen."


def _channels(policy: Policy, rule: Rule, cases: Sequence[Case]) -> Iterator[Channel]:
    for other in sorted({each for case in cases for each in case.rules} - {rule.id}):
        asked = sum(other in case.rules for case in cases)
        yield Channel(f"rule:{other}", f"{other} asked about {asked} of these actions too, and still asks.")
    yield Channel("other-rules", "Any other rule still asks or denies, before the run and on the stage.")
    yield Channel("outside-scope", f"{rule.id} still asks about anything outside the scope.")
    if any(case.action.task for case in cases):
        yield Channel("task", "Whoever granted the task still sets its budgets, and can close it.")
    for node in sorted({case.action.node for case in cases if case.action.node}):
        yield Channel(f"node:{node}", f"The policy of {node} has the last word there.")
    if any("reported" in case.outcome.fields and not case.action.node for case in cases):
        yield Channel("client", "The policy on the agent's own machine still asks or denies.")
    if any(case.outcome.fields["isolation"] == "none" for case in cases):
        yield Channel("host", "The program that carries the action out may ask its own user.")
    yield Channel("setback", "An undo or a rejection in the scope revokes the certificate.")
    yield Channel("operator", "The operator can revoke it, change the rule, revoke the agent or halt.")
    yield Channel("expiry", f"It expires after {count(policy.settings.autonomy.days, 'day')}.")


def _witnesses(home: Home, cases: Sequence[Case]) -> tuple[Cosignature, ...]:
    if not (cases and cosignatures(home.store)):
        return ()
    from interlock.fleet import watch

    size = max(case.outcome.index for case in cases) + 1
    return tuple(each.cosignature for each in watch.independent(home, size))


def _disagreement(home: Home) -> str | None:
    """An older copy of the ledger is sound in itself, so only its witnesses can tell."""
    if not cosignatures(home.store) and next(home.ledger.newest("watch"), None) is None:
        return None
    from interlock.fleet import watch

    error = next((each.disagreement() for each in watch.listing(home) if each.is_disputed), None)
    return f"The ledger is in dispute: {error}. {error.hint}" if error else None


def _stop(home: Home, view: View, agent: str) -> str | None:
    # The table is asked too, since it can only make the answer stricter.
    obstacle = agents.obstacle(home.store, agent)
    state = record.stopped(view, agent) or (obstacle and obstacle.rule)
    if state == "quarantined":
        return f"{agent} is quarantined. `interlock agent release {agent}` ends that."
    return f"{agent} may not act: {state}." if state else None


def _no_such_rule(policy: Policy, name: str) -> str:
    if name == UNMATCHED or name in GATE_RULES:
        return f"{name} is no rule of the policy, so nothing lifts it. Write an ask rule for those actions."
    near = get_close_matches(name.strip().lower(), [rule.id for rule in policy.rules], 1)
    advice = f"Did you mean {near[0]}?" if near else "`interlock autonomy suggest` lists those that ask."
    return f"The policy here has no rule {name}. {advice}"


def _no_evidence(view: View, rule: Rule, agent: str, past: History) -> str:
    """Why not, where the ledger shows that."""
    if past.cut:
        return f"Nothing has been approved and has succeeded since {past.cut}. What was erased is unknown."
    asked = list(islice(record.questions(view, agent, rule.id), _RECENT_QUESTIONS))
    if not asked:
        return f"{rule.id} has never asked about an action of {agent}."
    if _hashes(rule).isdisjoint(each.fields.get("hashes", {}).get(rule.id) for each in asked):
        return "The rule has changed since it last asked, and a yes to its old form does not count."
    return (
        "No action has had a person's yes and then succeeded. A yes from a panel, or in an agent host's own "
        "prompt, does not count. Nor does an action that has a secret in it."
    )
