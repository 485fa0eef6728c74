"""Lands a held stage, whole or with some paths left out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from interlock.gate import seams, standing
from interlock.gate.actions import Row
from interlock.gate.approvals.ballot import Ballot, policy_over
from interlock.gate.approvals.motion import motion_of
from interlock.gate.approvals.paths import resolve_excepted
from interlock.gate.approvals.yes import Yes
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import Also, record_outcome
from interlock.gate.stages.judge import relative, summarise
from interlock.gate.stages.landing import land
from interlock.model.change import is_within, parent_of
from interlock.model.errors import InterlockError, StageError
from interlock.model.report import Report, SkillResult
from interlock.policy import Policy
from interlock.policy.rule import UNMATCHED
from interlock.sandbox.stage.rebase import ConflictError, without
from interlock.sandbox.stage.stage import Manifest, Stage, digest_changes
from interlock.sandbox.stage.veil import upwards
from interlock.store import Transaction


def _check_not_denied(policy: Policy, held: Story, excepted: Sequence[str]) -> None:
    """A question is decided again when the agent comes back. For a stage, this is the last chance."""
    # The record is scrubbed, so under the same policy the first judgement is the better one.
    if (action := held.action) is None or held.records[0].fields.get("policy") == policy.hash:
        return
    effects = [
        effect for effect in held.effects if not any(is_within(effect.path or "", path) for path in excepted)
    ]
    decision = policy.decide(action, effects)
    # What no rule matches may have been granted by a task.
    if decision.verdict == "deny" and (rules := [rule for rule in decision.rules if rule != UNMATCHED]):
        raise InterlockError(
            f"the policy now denies changes of {held.row.id[:12]}: {', '.join(rules)}",
            hint="Reject it, leave those paths out with --except, or change the policy.",
        )


def land_held(
    home: Home, place: Place, row: Row, excepted: Sequence[str], yes: Yes, check: Also, *, released: bool
) -> tuple[Ballot, Report | None]:
    """Count a yes, with `check` in its transaction. There is a report if it has landed the stage."""
    home.require_here(row.id)
    stage = home.stage(row.id)
    manifest = stage.manifest()
    digest = digest_changes(manifest.changes)
    held = story(home, row)
    details = (held.outcome and held.outcome.details) or {}
    if (gateway := details.get("gateway")) and not released:
        raise InterlockError(
            f"{row.id[:12]} awaits an answer on the gateway {gateway}",
            hint=f"An approver there must approve {details.get('question', '')[:12] or 'it'}. "
            "Then run the same command again.",
        )
    if details.get("referred" if gateway else "stage") != digest:
        raise StageError(
            f"the stage of {row.id[:12]} is not the one that the ledger recorded",
            hint=f"Run `interlock reject {row.id[:12]}`, then run the command again.",
        )
    paths = resolve_excepted(place, manifest, excepted)
    policy = policy_over(home, place, row)
    _check_not_denied(policy, held, paths)
    motion = motion_of(held, policy, paths)
    effects = [
        effect
        for effect in held.effects
        if not any(is_within(effect.path or "", path) or is_within(path, effect.path or "") for path in paths)
    ]
    report = replace(held.report, outcome="committed", changes=summarise(effects, row.workspace), notes=())
    if report.skill is not None:
        report = replace(report, skill=_without_products(report.skill, paths, row.workspace, stage.tree))
    # Before the yes, so that none is counted for a run that can no longer be paid for.
    is_priced = any(each.kind == "affidavit" for each in held.records)
    payout = seams.payments().paying_held(home, held, report) if is_priced else None
    ballot = yes.cast(home, held, motion, "stage", {"stage": digest, "except": paths}, check)
    if ballot.needed:
        return ballot, None

    spend = standing.went_ahead(home, row.id)

    def record(_: Manifest, landed: Also) -> None:
        def also(tx: Transaction) -> None:
            landed(tx)
            if spend is not None:
                spend(tx)

        record_outcome(home, row.id, report, also=also, effects=effects, beside=payout)

    try:
        with _set_aside(stage, paths):
            land(home, stage, leaving_out(manifest, paths), "held", record)
    except ConflictError as error:
        raise explain_conflicts(error, row.workspace, f"approve {row.id[:12]}") from error
    return ballot, report


def _without_products(skill: SkillResult, excepted: Sequence[str], workspace: str, tree: str) -> SkillResult:
    """A run has not passed if any part of a product is left out. Behind a link, any path may be one."""

    def is_left_out(path: str) -> bool:
        is_linked = any(os.path.islink(top + step) for step in upwards(path) for top in ("", tree))
        return any(is_linked or is_within(path, other) or is_within(other, path) for other in excepted)

    kept = tuple(
        each for each in skill.products if not is_left_out(os.path.normpath(f"{workspace}/{each.path}"))
    )
    return skill if kept == skill.products else replace(skill, products=kept, failed="product")


def leaving_out(manifest: Manifest, paths: Sequence[str]) -> Manifest:
    def is_left_out(path: str) -> bool:
        return any(is_within(path, excepted) for excepted in paths)

    refs = {
        git_dir: {name: values for name, values in moves.items() if not is_left_out(f"{git_dir}/{name}")}
        for git_dir, moves in manifest.refs.items()
    }
    return replace(manifest, changes=without(manifest.changes, paths), refs=refs)


@contextmanager
def _set_aside(stage: Stage, paths: Sequence[str]) -> Iterator[None]:
    """Take paths off the stage, or they would land along with a new folder that holds them."""
    moved = {}
    try:
        for path in paths:
            slot = stage.tree + path
            if os.path.lexists(slot) and os.path.realpath(parent_of(slot)) == parent_of(slot):
                os.makedirs(stage.scratch, exist_ok=True)
                os.rename(slot, aside := f"{stage.scratch}/{os.urandom(8).hex()}")
                moved[slot] = aside
        yield
    except BaseException:
        for slot, aside in reversed(moved.items()):
            os.rename(aside, slot)
        raise


def explain_conflicts(error: ConflictError, workspace: str, command: str) -> StageError:
    shown = [f"{relative(conflict.path, workspace)} {conflict.problem}" for conflict in error.conflicts[:10]]
    more = f", and {len(error.conflicts) - 10} more" if len(error.conflicts) > 10 else ""
    return StageError(
        f"nothing was changed, because of a conflict: {'; '.join(shown)}{more}",
        hint=f"To leave such a path as it is and do the rest, run `interlock {command} --except PATH`.",
    )
