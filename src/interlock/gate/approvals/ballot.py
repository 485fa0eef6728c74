"""Where the vote on a question or a held stage stands, for those who are to answer it."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate.actions import Row, now_ms
from interlock.gate.approvals import target, votes
from interlock.gate.approvals.count import Tally, proof_needed
from interlock.gate.approvals.motion import Motion, motion_of
from interlock.gate.approvals.paths import resolve_excepted
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_demand
from interlock.gate.reading.history import Story, story
from interlock.gate.records import unpack_effects, unpack_matches
from interlock.gate.rules.policies import policy_for
from interlock.gate.stages.judge import relative
from interlock.model.approval import Demand, Proof, is_member
from interlock.model.errors import PolicyError
from interlock.policy import Policy


class OtherVote(Struct, frozen=True):
    by: str
    excepted: tuple[str, ...]
    """Relative to the workspace."""
    remember: bool


class Ballot(Struct, frozen=True, kw_only=True):
    subject: str
    demands: dict[str, Demand]
    """By rule. All of them must be met."""
    needs: Proof | None
    approved_by: tuple[str, ...]
    needed: int
    """How many more people must say yes."""
    waiting_for: tuple[str, ...]
    confirm: str
    """The name to type, if any."""
    must_confirm: bool
    """Whether the gate insists on that name. Otherwise it is for an interactive interface to ask."""
    expires: int | None
    """When the question does. A held stage does not."""
    lapses: int | None
    """When the oldest of the votes stops counting."""
    others: tuple[OtherVote, ...]
    """Votes on other terms, which do not count here."""


def policy_over(home: Home, place: Place, row: Row) -> Policy:
    """That of the action's workspace, wherever the approver stands."""
    return policy_for(home, replace(place, cwd=row.workspace, workspace=row.workspace))


def state_of(
    home: Home, row: Row, excepted: Sequence[str] = (), remember: bool = False, *, place: Place | None = None
) -> Ballot:
    """Paths are absolute, or relative to the workspace or to the folder of `place`."""
    if place is None:
        user_home = os.path.realpath(os.path.expanduser("~"))
        place = Place(row.workspace, row.workspace, user_home, home.path, os.environ)
    if row.node:
        from interlock.gate.on_node import answers, copies

        if copy := copies.of(home, row):
            return answers.ballot_for(home, place, copy, excepted, remember)
    try:
        policy = policy_over(home, place, row)
    except PolicyError:
        policy = None  # One project's mistake must not hide the whole list. Approving reports it.
    paths: Sequence[str] = ()
    if excepted and row.state == "held":
        paths = resolve_excepted(place, home.stage(row.id).manifest(), excepted)
    asked = story(home, row)
    motion = motion_of(asked, policy, paths, remember=remember)
    return ballot_of(asked, motion, motion.count(votes.tables(home.store), now_ms()))


def subject_of(
    home: Home, row: Row, excepted: Sequence[str] = (), remember: bool = False, *, place: Place | None = None
) -> str:
    """The digest of exactly what a yes would cover."""
    return state_of(home, row, excepted, remember, place=place).subject


def ballot_of(asked: Story, motion: Motion, tally: Tally) -> Ballot:
    row, confirm = asked.row, _name_to_type(asked, is_demanded=bool(motion.demands))
    approved_by = tuple(vote.by for vote in tally.counted)
    latest = {record.fields["by"]: record for record in asked.records if record.kind == "vote"}
    others = [
        OtherVote(
            by,
            tuple(relative(path, row.workspace) for path in (record.details or {}).get("except", ())),
            record.fields["of"] == "host",
        )
        for by, record in latest.items()
        if record.fields["subject"] != motion.salted
        and by not in approved_by
        and not is_member(by)
        and record.time + motion.lifetime > now_ms()
    ]
    # The yes that has completed a quorum lasts its own time, whenever the first was given.
    is_settled = row.state == "approved" and asked.records[-1].fields.get("subject") == motion.salted
    return Ballot(
        subject=motion.salted,
        demands=dict(motion.demands),
        needs=proof_needed(motion.demands.values()),
        approved_by=approved_by,
        needed=0 if is_settled else tally.needed,
        waiting_for=() if is_settled else tally.waiting_for,
        confirm=confirm,
        must_confirm=bool(confirm and motion.demands),
        expires=None if row.state == "held" else row.expires,
        lapses=min((vote.time + motion.lifetime for vote in tally.counted), default=None),
        others=tuple(others),
    )


def _name_to_type(asked: Story, *, is_demanded: bool) -> str:
    is_stage = asked.row.state == "held"
    details = ((asked.outcome or asked.records[0]) if is_stage else asked.records[0]).details
    if details is None:
        return asked.row.id[:6] * is_demanded
    effects = [effect for match in unpack_matches(details.get("matches", ())) for effect in match.effects]
    if not is_stage:
        effects += unpack_effects(details.get("effects", ()))
    final = [effect for effect in effects if target.is_grave(effect)]
    if is_demanded and not final:
        final = [effect for effect in effects if not effect.reversible and "confined" not in effect.traits]
    return (target.name_of(final) or asked.row.id[:6]) if final else ""


def describe(ballot: Ballot) -> list[str]:
    """Nothing, where any one yes will do."""
    if not ballot.demands:
        return ["Its node takes only a yes that is signed with a key that it trusts."] * bool(ballot.needs)
    lines = [f"{rule} demands {describe_demand(demand)}." for rule, demand in ballot.demands.items()]
    if ballot.approved_by:
        lines.append(f"Approved so far by {', '.join(ballot.approved_by)}.")
    for other in ballot.others:
        options = [*(f"--except {path}" for path in other.excepted), *["--remember"] * other.remember]
        terms = f"with {' '.join(options)}" if options else "on other terms"
        lines.append(f"{other.by} has approved {terms}. Only votes on the same terms add up.")
    if ballot.waiting_for:
        lines.append(f"{ballot.needed} more must approve, of: {', '.join(ballot.waiting_for)}.")
    if any(demand.approvers for demand in ballot.demands.values()) and ballot.needed > len(
        ballot.waiting_for
    ):
        lines.append("Too few approvers are left, since the proposer cannot be one. Name more in the rule.")
    if ballot.must_confirm and ballot.needed:
        lines.append(f"It cannot be undone, so each approver confirms with the name {ballot.confirm}.")
    return lines
