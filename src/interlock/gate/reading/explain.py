"""Puts decisions and outcomes into words, for the agent and for the person who reviews them."""

import signal
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import astuple

from interlock.formats.secrets import scrub_words
from interlock.gate.stages.judge import relative
from interlock.model.approval import Demand
from interlock.model.decision import Answer, Match
from interlock.model.effect import UNKNOWN_TEXT, Effect
from interlock.model.report import UNSETTLED, Changes, Cost, Report

_VERBS = {
    "file.read": "reads",
    "file.create": "creates",
    "file.modify": "changes",
    "file.delete": "deletes",
    "git.update": "updates",
    "git.set_program": "changes",
    "net.connect": "connects to",
    "tool.call": "calls",
    "skill.run": "runs",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe_effect(effect: Effect, workspace: str) -> str:
    command = " ".join(scrub_words(effect.argv)).replace(UNKNOWN_TEXT, "…")[:200]
    path = effect.path and relative(effect.path, workspace).replace(UNKNOWN_TEXT, "…")
    if effect.kind == "process.exec":
        return f"runs {command}" + f" ({effect.target})" * bool(effect.target)
    if effect.kind == "git.remove_history":
        return f"removes history from {path}: {effect.target}"
    if effect.kind == "secret.read" and "declared" in effect.traits and not path:
        return f"gets the secret {effect.target}"
    subject = path or effect.host or effect.tool
    what = subject or effect.target or command
    text = f"{_VERBS.get(effect.kind, effect.kind + ':')} {what}" if what else effect.kind
    if subject and effect.target:
        text += f" ({effect.target})"
    if "lost" in effect.traits:
        text += ", which git cannot bring back"
    if effect.reversible:
        return text
    # The gate hears of a compensation only once the call has run.
    if effect.kind == "tool.call" or effect.traits & {"claimed", "described"}:
        return f"{text}; undo covers this only if the tool has a compensation"
    return f"{text}; undo does not cover this"


def describe_demand(demand: Demand) -> str:
    names = demand.approvers
    if demand.quorum == len(names):
        who = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    else:
        who = f"{demand.quorum} of {', '.join(names)}" if names else "an approver"
    proof = " with a passkey" if demand.passkey else " with a signature" if demand.signature else ""
    return f"a yes from {who}{proof}"


def rejection(note: str | None) -> Match:
    return Match(
        "rejected", "deny", f"A person rejected this. {note or 'Ask them what they want instead.'}", ()
    )


def _who(matches: Iterable[Match]) -> str:
    return "Its approvers" if any(match.demand for match in matches) else "A person"


def describe_matches(matches: Iterable[Match], workspace: str, most: int) -> Iterator[str]:
    for match in matches:
        yield f"{match.rule}: {match.reason}" if match.reason else f"rule {match.rule}"
        shown = dict.fromkeys(describe_effect(effect, workspace) for effect in match.effects[:most])
        yield from (f"  {line}" for line in shown)
        if len(match.effects) > most:
            yield f"  and {len(match.effects) - most:,} more"
        if match.demand:
            so_far = f"; approved so far by {', '.join(match.approved_by)}" * bool(match.approved_by)
            yield f"  needs {describe_demand(match.demand)}{so_far}"


def describe_changes(changes: Changes) -> str:
    counts = {"created": changes.created, "modified": changes.modified, "deleted": changes.deleted}
    parts = [f"{len(paths):,} {verb}" for verb, paths in counts.items() if paths]
    return ", ".join([*parts, *["git state updated"] * bool(changes.git)]) or "no changes"


def describe_reached(hosts: Sequence[str]) -> str:
    more = f" and {len(hosts) - 10:,} more" if len(hosts) > 10 else ""
    return f"What was sent to {', '.join(hosts[:10])}{more} cannot be taken back."


def describe_cost(cost: Cost) -> str:
    is_fixed = len(cost.items) == 1
    items = f" ({', '.join(f'{item.name} {item.amount}' for item in cost.items)})" * (not is_fixed)
    if cost.state == "paid":
        return f"{cost.charged} {cost.currency}{items}, paid for work by {cost.vendor}"
    if cost.state == "refunded":
        return f"nothing: {cost.most} {cost.currency} was refunded"
    when = "if it passes" if cost.state == "quoted" else "in escrow until it lands"
    return f"{'up to ' * (not is_fixed)}{cost.most} {cost.currency}{items} for {cost.vendor}, {when}"


def how_far(report: Report) -> str:
    """Of a run in which Interlock itself has failed."""
    if report.exit_code is None:
        return "The command has not run."
    return (
        "The command ran."
        if UNSETTLED in report.notes
        else "The command ran, but its changes were not applied."
    )


def describe_report(report: Report, workspace: str) -> list[str]:
    """What the agent must know. Nothing, when its command simply ran and landed for free."""
    id = report.id[:12]
    ran = f"The command ran (exit status {report.exit_code})"
    reasons = list(describe_matches(report.matches, workspace, 5))
    changes = describe_changes(report.changes)
    lines: list[str] = []
    if report.outcome == "held":
        lines = [
            f"held {id}. {ran}, but its changes were not applied: the workspace is as it was.",
            *reasons,
            f"Held back: {changes}.",
            f"{_who(report.matches)} must review this with `interlock show {id}`, "
            f"then run `interlock approve {id}` "
            f"or `interlock reject {id}`. Tell them, and do not try to get the same result another way.",
        ]
        if {match.rule for match in report.matches if match.verdict != "allow"} == {"conflict"}:
            lines[-1] = (
                f"Nobody need be asked before you run it again. `interlock show {id}` has the changes."
            )
    elif report.outcome == "asked":
        lines = [
            f"asked {id}. The command has not run: it needs a person's approval.",
            *reasons,
            f"{_who(report.matches)} must run `interlock approve {id}`. "
            "After that, the same command will run once.",
        ]
    elif report.outcome == "denied":
        what = (
            "The command has not run."
            if report.exit_code is None
            else f"{ran}, but its changes were not applied."
        )
        lines = [f"denied {id}. {what}", *reasons]
    elif report.outcome == "failed" and report.skill is not None and UNSETTLED not in report.notes:
        lines = [f"failed {id}. {report.skill.name} did not pass, so nothing has landed."]
    elif report.outcome == "previewed":
        lines = [f"previewed {id}. {ran}, and its changes were not applied: {changes}."]
        lines += list_changes(report.changes, 20)
        if report.matches:
            lines += [
                f"A real run would be {'denied' if report.matches[0].verdict == 'deny' else 'held'}:",
                *reasons,
            ]
    if report.reached and report.outcome != "committed":
        lines.append(f"{describe_reached(report.reached)} Running the command again would send it again.")
    if report.interrupted is not None:
        ended = f"The command was interrupted by {signal.Signals(report.interrupted).name}."
        if report.outcome == "committed" and report.changes:
            ended += f" Its partial changes have landed ({changes}); `interlock undo {id}` takes them back."
        elif report.outcome == "committed":
            ended += " It had made no changes."
        lines.append(ended)
    if report.cost:
        lines.append(f"Cost: {describe_cost(report.cost)}.")
    return [*lines, *report.notes]


def describe_answer(answer: Answer, workspace: str, *, host_asks: bool = False) -> list[str]:
    """Nothing, for an action that is allowed."""
    id, reasons = answer.id[:12], describe_matches(answer.matches, workspace, 5)
    if answer.verdict == "ask":
        next_step = (
            f"{_who(answer.matches)} must run `interlock approve {id}`. "
            "After that, the same call will go through once."
        )
        if host_asks:
            next_step = f"Where no prompt can be shown, a person can run `interlock approve {id}`."
        return [f"asked {id}. This has not been done: it needs a person's approval.", *reasons, next_step]
    return [f"denied {id}. This has not been done.", *reasons] if answer.verdict == "deny" else []


def list_changes(changes: Changes, most: int) -> Iterator[str]:
    for label, paths in zip(("created", "modified", "deleted", "git"), astuple(changes), strict=True):
        yield from (f"{label:9}{path}" for path in paths[:most])
        if len(paths) > most:
            yield f"{label:9}and {len(paths) - most:,} more"
