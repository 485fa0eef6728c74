"""Decides whether a command or a pathway may start on another machine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from interlock.effects.predict import predict
from interlock.effects.shell.elsewhere import OtherFiles
from interlock.gate import tasks
from interlock.gate.admit import Admission, preview
from interlock.gate.records import (
    digest,
    new_action,
)
from interlock.gate.remote.blind import UNSEEN_VALUE, built_in_guards, is_unseen
from interlock.gate.remote.outline import Outline
from interlock.gate.remote.umpire import LACKS, REPORTED, Umpire, as_seen
from interlock.gate.remote.wire import Frame, Intent, PathwayIntent, Ruling
from interlock.gate.rules.policies import context_at, unseen_variables
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.foresight import UNCONFINED, beyond_the_stage, unstaged
from interlock.gate.running.job import Purchase
from interlock.gate.running.whole_input import UnreadInputError, give_up
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import ProposalError
from interlock.policy import Policy
from interlock.store import Transaction

AlsoRuling = Callable[[Transaction, Ruling], None]


def admit(
    umpire: Umpire, intent: Intent, also: AlsoRuling | None = None, refusal: Match | None = None
) -> Ruling:
    """`also` runs in the decision's transaction. A `refusal` denies the run whatever the policy says."""
    if (intent.script is None) == (not intent.argv):
        raise ProposalError("a run needs either a script or an argv", hint="Give exactly one.")
    if intent.isolation != "staged" and intent.dry_run:
        raise ProposalError("only a staged run can be dry", hint="Drop `dry_run`.")
    policy = umpire.policy
    theirs = Frame(*(umpire.frame.local(folder) for folder in (intent.workspace, intent.home)))
    cwd = theirs.local(intent.cwd)
    args: dict[str, Any] = {REPORTED: intent.isolation, "seal": intent.seal}
    args |= {name: True for name in ("dry_run", "unconfined") if getattr(intent, name)}
    args |= {"stdin text": intent.stdin} if intent.stdin else {}
    action = new_action(
        replace(umpire.place, cwd=umpire.frame.local(theirs.portable(cwd))),
        umpire.agent,
        script=intent.script,
        argv=intent.argv,
        args=args,
        task=intent.task and tasks.full_id(umpire.home, umpire.agent, intent.task),
        user=intent.user,
        node=umpire.node,
    )
    is_staged = intent.isolation == "staged" and not intent.unconfined
    own = _predict(umpire, action, theirs, cwd, staged=is_staged)
    own = beyond_the_stage(own) if is_staged else unstaged(own)
    effects = list(dict.fromkeys((*own, *umpire.frame.unpack(intent.effects))))
    question = refusal or (UNCONFINED if intent.unconfined else None)
    before_asking = give_up if intent.has_unread_input else None
    try:
        return _admit(umpire, policy, action, effects, question, intent.check, also, before_asking)
    except UnreadInputError:
        return Ruling(id="", verdict="ask", reasons=())


def admit_pathway(
    umpire: Umpire,
    intent: PathwayIntent,
    outline: Outline | Match,
    also: AlsoRuling | None = None,
    values: Mapping[str, str] | None = None,
    offer: Callable[[Action], Purchase] | None = None,
) -> Ruling:
    """The `outline` comes from the gateway's own copy of the skill. A `Match` says why there is none.

    The `values` of an order are for an approver to read. Only its node knows what they come to.
    """
    called = intent.called
    guards = built_in_guards(umpire.policy)
    lacks = sorted(id for id, rule in guards.items() if intent.guards.get(id) != rule.verdict)
    # No input can have one of these names.
    args: dict[str, Any] = {"--seal": intent.seal}
    args |= {name: value for name, value in (("--dry_run", intent.dry_run), (LACKS, lacks)) if value}
    action = new_action(
        replace(umpire.place, cwd=umpire.place.workspace),
        umpire.agent,
        tool=f"{called.skill}/{called.pathway}",
        args=args,
        task=intent.task and tasks.full_id(umpire.home, umpire.agent, intent.task),
        user=intent.user,
        node=umpire.node,
    )
    if isinstance(outline, Match):
        return _admit(umpire, umpire.policy, action, (), outline, intent.check, also)
    inputs = {name: (values or {}).get(name, UNSEEN_VALUE) for name in outline.inputs}
    action = replace(action, skill=called.hash, args=inputs | args)
    # A doubt about a write can wait for the stage, so that it is asked about once.
    own = (each for each in outline.effects if not (each.kind == "file.create" and is_unseen(each.path)))
    effects = list(dict.fromkeys((*own, *umpire.frame.unpack(intent.effects))))
    policy, purchase = as_seen(umpire.policy, action), offer(action) if offer else None
    return _admit(umpire, policy, action, effects, outline.question, intent.check, also, purchase=purchase)


def _admit(
    umpire: Umpire,
    policy: Policy,
    action: Action,
    effects: Sequence[Effect],
    question: Match | None,
    check: bool,
    also: AlsoRuling | None,
    before_asking: Callable[[], None] | None = None,
    purchase: Purchase | None = None,
) -> Ruling:
    home = umpire.home
    if check and question and question.verdict == "deny":
        return umpire.ruling("", Decision("deny", (question,), policy.hash))
    if check:
        return umpire.ruling("", preview(home, policy, action, effects))
    admission = Admission(
        home, policy, digest(action), action, effects, (), "allowed", (), question, is_remote=True
    )
    admission.before_asking, admission.purchase = before_asking, purchase
    if umpire.node:
        # So that the agent cannot report the outcome in the node's place.
        admission.columns = {"call": f"node {umpire.node}"}

    def ruling(id: str, decision: Decision) -> Ruling:
        bounds = Bounds.of(home, policy, action) if decision.verdict == "allow" else Bounds()
        return replace(umpire.ruling(id, decision), bounds=bounds)

    if also:
        admission.also = lambda tx, said: also(tx, ruling(said.id, Decision(said.verdict, said.matches, "")))
    return ruling(*admission.record())


def _predict(umpire: Umpire, action: Action, theirs: Frame, cwd: str, *, staged: bool) -> list[Effect]:
    """In the client's paths, which the text may spell out. The effects are moved to the gateway's."""
    context = replace(
        context_at(umpire.place, cwd, staged=staged, settings=umpire.policy.settings.stage),
        workspace=theirs.workspace,
        home=theirs.home,
        environment=unseen_variables(action.script or " ".join(action.argv)) | {"HOME": theirs.home},
        files=OtherFiles(cwd, mounts=dict.fromkeys((theirs.workspace, theirs.home), "")),
        repositories=None,
        guarded=(),
    )
    return [
        replace(each, path=umpire.frame.local(theirs.portable(each.path))) if each.path else each
        for each in predict(action, context).effects
    ]
