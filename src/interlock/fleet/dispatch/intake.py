"""The gateway's decision on an order, which is queued in the same transaction."""

import posixpath
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from interlock.fleet import envelope, roster
from interlock.fleet.dispatch import choosing, paying, queue, steps
from interlock.fleet.dispatch.wire import Ending, Submission, essence
from interlock.fleet.envelope import Envelope, Order
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.blind import built_in_guards
from interlock.gate.remote.umpire import Umpire
from interlock.gate.remote.umpire.intents import AlsoRuling, admit, admit_pathway
from interlock.gate.remote.wire import Called, Frame, Intent, PathwayIntent, Ruling
from interlock.gate.rules.policies import policy_for
from interlock.model.change import is_within
from interlock.model.decision import Match
from interlock.model.errors import InterlockError, ProposalError
from interlock.model.report import Report
from interlock.skills import library
from interlock.skills.inputs import as_text
from interlock.skills.referred import outline_at
from interlock.skills.running.effects import effects_of
from interlock.skills.skill import Input
from interlock.store import Transaction


class _SubmittedError(InterlockError):
    """The same order has been queued meanwhile, so this decision is not recorded."""


def submit(
    home: Home,
    place: Place,
    agent: str,
    submission: Submission,
    reserved: Callable[[Envelope], object] | None = None,
) -> Ending | None:
    """None once it is in the queue. Submitting it again changes nothing.

    A gateway that holds the node's link gives `reserved`, and so spares a transaction.
    """
    order, id = submission.order, submission.order.id
    if order.agent != agent:
        raise ProposalError(f"the order names another agent than {agent}", hint="Name the token's agent.")
    if queue.select(queue.tables(home), "id = ?", id):
        return None
    node = _check(home, order)
    assert node.profile

    def enqueue(tx: Transaction, ruling: Ruling) -> None:
        if queue.select(tx, "id = ?", id):
            raise _SubmittedError(id)
        if ruling.verdict != "allow":
            return
        row = queue.add(tx, ruling.id, id, agent, node.name, msgspec.json.encode(submission))
        # The approvals that an envelope carries are found through this decision's record.
        if reserved and all(each.verdict == "allow" for each in ruling.reasons):
            reserved(steps.reserve(tx, row, node, submission, ruling.bounds))
        else:
            queue.announce(tx, row)

    refusal = steps.bar(home, agent, node)
    # An approval is not spent on a node that cannot take the work.
    if not refusal and (obstacle := choosing.obstacle(node)):
        raise InterlockError(
            obstacle, hint="On the gateway, `interlock node list` shows how each node stands."
        )
    try:
        ruling = _decide(home, place, order, node.profile, enqueue, refusal)
    except _SubmittedError:
        return None
    if ruling.verdict == "allow":
        return None
    matches = Frame(node.profile.workspace, node.profile.user_home).matches(ruling.reasons)
    report = Report(id=ruling.id, outcome="asked" if ruling.verdict == "ask" else "denied", matches=matches)
    return Ending(report, node.profile.workspace)


def _check(home: Home, order: Order) -> roster.Node:
    if not 0 < order.expires - now_ms() <= envelope.ORDER_MS + envelope.SKEW_MS:
        raise ProposalError(
            "the order has expired, or is dated in the future", hint="Compare your clock with the gateway's."
        )
    envelope.checked_bytes(order)
    node = roster.find(home, order.node)
    if node.name != order.node:
        raise ProposalError(f"the order must spell its node {node.name}", hint="Use lower case.")
    if node.profile is None:
        raise InterlockError(choosing.obstacle(node), hint="Run `interlock node join` or `node start` there.")
    return node


def _decide(
    home: Home, place: Place, order: Order, profile: roster.Profile, also: AlsoRuling, refusal: Match | None
) -> Ruling:
    umpire, seal = Umpire(home, place, order.agent, order.node), essence(order)
    if (pathway := order.pathway) is None:
        cwd = posixpath.normpath(posixpath.join(profile.workspace, order.cwd))
        if not is_within(cwd, posixpath.normpath(profile.workspace)):
            raise ProposalError(
                f"{order.cwd!r} is outside the workspace of {order.node}", hint="Give a folder within it."
            )
        intent = Intent(
            script=order.script,
            argv=order.argv,
            workspace=profile.workspace,
            home=profile.user_home,
            cwd=cwd,
            isolation=profile.isolation,
            seal=seal,
            task=order.task,
            user=order.user,
            dry_run=order.dry_run,
            unconfined=order.unconfined,
        )
        return admit(umpire, intent, also, refusal)
    called = Called(
        skill=pathway.skill, pathway=pathway.pathway, hash=pathway.hash, inputs=tuple(pathway.inputs)
    )
    outline = refusal or outline_at(home, place, called, on_node=True, dry_run=order.dry_run)
    values: dict[str, str] = {}
    offer = None
    if not isinstance(outline, Match):
        pinned = library.find(home, pathway.skill)
        known = pinned.skill.pathways[pathway.pathway]
        values = {name: _value(name, known.inputs[name], pathway, profile) for name in outline.inputs}
        # The paths are known here, as they are not for a pathway on the agent's own machine.
        own = effects_of(place.workspace, f"{called.skill}/{called.pathway}", known, values)
        effects = (*(each for each in outline.effects if not each.path), *(each for each in own if each.path))
        outline = replace(outline, effects=effects)
        if known.price:
            terms = policy_for(home, place).settings.money
            offer = partial(paying.orders().purchase, home, terms, pinned, pathway.pathway, values)
    asked = PathwayIntent(
        called=called,
        seal=seal,
        guards={id: rule.verdict for id, rule in built_in_guards(policy_for(home, place)).items()},
        task=order.task,
        user=order.user,
        dry_run=order.dry_run,
    )
    return admit_pathway(umpire, asked, outline, also, values, offer)


def _value(name: str, input: Input, pathway: envelope.Pathway, profile: roster.Profile) -> str:
    """As the node will spell it, but for links, which only it can follow."""
    if (given := pathway.inputs.get(name, input.default)) is None:
        raise ProposalError(f"the input {name} is missing", hint=f"Give it with --set {name}=VALUE.")
    text = as_text(name, input, given)
    if input.type != "path":
        return text
    return posixpath.relpath(posixpath.join(profile.workspace, text), profile.workspace)
