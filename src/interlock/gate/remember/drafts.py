"""A rule is drafted and shown first, and saved only if it is still the one that was shown."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions, approvals
from interlock.gate.access import hosts
from interlock.gate.actions import MovedOnError, Row, State
from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import (
    digest,
    operator_action,
    record_operator_action,
    record_outcome,
    unpack_effects,
)
from interlock.gate.remember import rules
from interlock.gate.remember.rules import NoRuleError, Shape
from interlock.gate.rules import user_policy
from interlock.gate.rules.policies import policy_for
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence
from interlock.model.report import Report
from interlock.model.scope import Scope
from interlock.policy import Policy, covering
from interlock.policy.rule import BUILT_IN_SOURCE, UNMATCHED
from interlock.store import Transaction


class Draft(Struct, frozen=True, kw_only=True):
    """Either `toml` with its `digest` and what it `covers`, or the `refusal` that says why there is none."""

    file: str
    toml: str | None = None
    digest: str | None = None
    covers: list[str] = []
    refusal: str | None = None
    has_arguments: bool = False


def draft(home: Home, place: Place, row: Row, *, any_arguments: bool = False) -> Draft:
    """With `any_arguments`, a rule for a tool does not hold it to this call's."""
    result, place = Draft(file=user_policy.path_of(home)), _within(place, row)
    try:
        asked = story(home, row)
        action, policy = _action(asked), policy_for(home, place)
        if "order" in asked.records[0].fields:
            raise NoRuleError("It is the node's policy that asks, so the rule must be written on the node.")
        _check_liftable(home, place, asked, policy)
        shapes = rules.shapes_of(asked.matches)
        _check_variables(asked, action, shapes)
        by_arguments = any(rules.goes_by_arguments(action, shape) for shape in shapes)
        result = replace(result, has_arguments=by_arguments and bool(action.args))
        taken = (rule.id for rule in (*policy.rules, *policy.shadows))
        toml = rules.write(row.id, action, shapes, taken, any_arguments=any_arguments)
        decision = _decide(user_policy.try_out(home, place, toml).policy, asked, action)
        if decision.verdict != "allow":
            raise NoRuleError(f"A rule this narrow would not get it past {', '.join(decision.rules)}.")
    except NoRuleError as error:
        return replace(result, refusal=str(error))
    except InterlockError as error:
        text = str(error)
        return replace(result, refusal=f"{text[:1].upper()}{text[1:]}. {error.hint}")
    covers = list(_covers(action, shapes, any_arguments=any_arguments))
    return replace(result, toml=toml, digest=digest([row.id, toml]), covers=covers)


def _within(place: Place, row: Row) -> Place:
    return replace(place, cwd=row.workspace, workspace=row.workspace)


def _action(asked: Story) -> Action:
    if not asked.row.is_pending:
        raise NoRuleError("It no longer awaits an answer.")
    if (action := asked.action) is None or not asked.matches:
        raise NoRuleError("Its details have been erased.")
    # A connection is judged as part of the command that makes it, which is no tool.
    return replace(action, tool=None, args=None) if hosts.asked_about(asked) else action


def _check_liftable(home: Home, place: Place, asked: Story, policy: Policy) -> None:
    if demands := approvals.state_of(home, asked.row, place=place).demands:
        raise NoRuleError(f"The rule {min(demands)} demands its own approval each time.")
    if _decide(policy, asked, _action(asked)).verdict == "deny":
        raise NoRuleError("The policy has changed, and now denies it.")
    known = {rule.id: rule for rule in policy.rules}
    for name in asked.rules:
        if name == UNMATCHED:
            continue
        if (rule := known.get(name)) is None:
            raise NoRuleError(
                f"It was stopped as {name}, which is no rule of the policy, so none can lift it."
            )
        if rule.locked:
            raise NoRuleError(f"The rule {name} is locked.")
        if rule.terms:
            raise NoRuleError(f"The rule {name} grants something too, and lifting it would end the grant.")
        if rule.source not in (BUILT_IN_SOURCE, user_policy.path_of(home)):
            raise NoRuleError(f"The rule {name} is the project's, so it can be lifted only in {rule.source}.")


def _check_variables(asked: Story, action: Action, shapes: Collection[Shape]) -> None:
    """Of `make deploy ENV=$TARGET`, `typed` sees no value, and `command` sees only `make deploy`."""
    if not {"$", "`"}.intersection(action.script or ""):
        return
    foreseen = unpack_effects((asked.records[0].details or {})["effects"])
    judged = {shape.argv for shape in shapes if shape.argv}
    programs = {argv[0] for argv in judged}
    for effect in foreseen:
        if (
            "wrapper" in effect.traits
            and effect.argv not in judged
            and programs.intersection(effect.argv[:1])
        ):
            raise NoRuleError(
                f"Rules see {effect.argv[0]} without some of these words, so none can hold a variable "
                "among them to its value. Have the agent spell it out."
            )


def _decide(policy: Policy, asked: Story, action: Action) -> Decision:
    """On the effects, grants and history that are on record."""
    noted = asked.records[0].details or {}
    effects = asked.effects if asked.row.state == "held" else unpack_effects(noted["effects"])
    scopes = msgspec.convert(noted.get("scopes", ()), tuple[Scope, ...])
    covers = [covering(scope, action.workspace) for scope in scopes]
    return policy.decide(action, effects, covers=covers, past=noted.get("past", ()))


def _covers(action: Action, shapes: Collection[Shape], *, any_arguments: bool) -> Iterator[str]:
    """Where the rule is wider than this one action, because the policy cannot say less."""
    yield f"It holds for {action.agent} alone, in any task and for any end user, until you remove it."
    loose = [shape for shape in shapes if not rules.goes_by_text(action, shape)]
    if len(loose) < len(shapes):
        yield "It goes by this very text in this folder, not by its environment or the files that it reads."
    if any(shape.paths for shape in loose) and not rules.is_call(action):
        yield "It lets any command do the same to these paths, whatever they hold by then."
    if not all(shape.paths for shape in loose):
        yield "It applies in every workspace."
    if rules.is_call(action) and (any_arguments or any(shape.paths or shape.host for shape in shapes)):
        yield "The call may have any arguments, as long as it does no more than the rule names."
    if rules.is_call(action) and not action.server:
        yield "It covers a tool of this name on any server."


def save(
    home: Home,
    place: Place,
    row: Row,
    shown: str,
    *,
    any_arguments: bool = False,
    by: str | None = None,
    subject: str | None = None,
    confirm: str | None = None,
    evidence: Evidence | None = None,
) -> review.Counted:
    """Approve the action, and add the draft whose digest is `shown` to the user's policy."""
    if by is not None and not any(one.name == by and one.role == "admin" for one in agents.registered(home)):
        raise review.NotPermittedError(
            f"{by} is not an admin, so it cannot change the policy", hint="Approve it once, or ask an admin."
        )
    drafted, place = draft(home, place, row, any_arguments=any_arguments), _within(place, row)
    if drafted.toml is None:
        raise InterlockError(f"{row.id[:12]} cannot be remembered", hint=drafted.refusal or "")
    if drafted.digest != shown:
        raise MovedOnError("the rule is not the one that was shown", hint="Look at the draft again.")
    # The answer comes first: one that is refused, or loses a race, must leave no rule behind.
    counted = review.approve(home, place, row.id, by=by, subject=subject, confirm=confirm, evidence=evidence)
    if not counted.complete:
        raise MovedOnError(
            f"{row.id[:12]} now needs more approvals", hint="Your yes counts. No rule is saved."
        )
    intent = operator_action(place, "remember", by=by, of=[row.id], rule=drafted.toml)
    try:
        _append(home, place, intent, drafted.toml, row.id if hosts.asked_about(story(home, row)) else None)
    except (InterlockError, OSError) as error:
        raise InterlockError(
            f"{row.id[:12]} is approved, but the rule is not saved: {error}",
            hint=f"Add it to {drafted.file} by hand, or remember it the next time.",
        ) from error
    return counted


def _append(home: Home, place: Place, intent: Action, toml: str, host_question: str | None) -> None:
    id = digest(intent)

    def advance(state: State, tx: Transaction) -> None:
        actions.advance(tx, id, "allowed", state)
        # A yes to a host is the workspace's. This agent no longer needs it, so another would get it.
        if state == "committed" and host_question is not None:
            with suppress(MovedOnError):
                actions.advance(tx, host_question, "approved", "used", fingerprint=None)

    def conclude(state: Literal["committed", "failed"]) -> None:
        record_outcome(home, id, Report(id=id, outcome=state), also=partial(advance, state))

    record_operator_action(home, intent, "allowed")
    try:
        user_policy.append(home, place, toml)
    except (InterlockError, OSError):
        conclude("failed")
        raise
    conclude("committed")
