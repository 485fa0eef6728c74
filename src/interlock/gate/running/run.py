"""Runs one command through the pipeline."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions, tasks
from interlock.gate.access import grants, network
from interlock.gate.actions import State
from interlock.gate.approvals.review_panel import consult
from interlock.gate.background import control, lasting
from interlock.gate.calls.conclude import catch_up
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.records import digest, new_action
from interlock.gate.rules.policies import policy_for, predict_at
from interlock.gate.running import entrusted
from interlock.gate.running.fallback import run_if_fallback, with_choice
from interlock.gate.running.foresight import beyond_the_stage
from interlock.gate.running.job import Job
from interlock.gate.running.outside import run_if_outside
from interlock.gate.running.request import Request, option_name
from interlock.gate.running.whole_input import OwnInput, UnreadInputError, give_up
from interlock.gate.stages.ending import Ending, RunError, rejected
from interlock.gate.stages.judge import Start
from interlock.gate.stages.landing import recover
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError, RecoveryError
from interlock.model.report import Report
from interlock.model.settings import NetworkSettings
from interlock.sandbox import confine
from interlock.sandbox.git.state import FirstIndex
from interlock.sandbox.stage.scan import Period
from interlock.sandbox.stage.stage import Stage

if TYPE_CHECKING:
    from interlock.gate.remote.referral import Gateway

_POLL_SECONDS = 0.1
BASH_OPTIONS = ("--norc", "-c", "--")
"""With a socket on stdin, as hosts give it, bash takes itself for a remote shell and reads ~/.bashrc."""


class Carrier(Struct, frozen=True):
    """How a script really starts, where its host puts trusted set-up around it."""

    argv: Sequence[str]
    side_channel: int | None = None


def run(
    home: Home,
    place: Place,
    agent: str,
    *,
    script: str | None = None,
    argv: Sequence[str] = (),
    job: Job | None = None,
    task: str | None = None,
    user: str | None = None,
    gateway: "Gateway | None" = None,
    carrier: Carrier | None = None,
    stdin: OwnInput | None = None,
    dry_run: bool = False,
    unconfined: bool = False,
    wait: float = 0,
    on_wait: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Run a bash script, an argument list or a job. With `wait`, a person has that many seconds to answer."""
    # An empty --task names no task that exists, so a script's unset variable cannot widen a run.
    task = place.environment.get("INTERLOCK_TASK") or None if task is None else task
    args: dict[str, object] = {
        option_name(name, job): True for name, on in (("dry_run", dry_run), ("unconfined", unconfined)) if on
    }
    if values := entrusted.current.get():
        args[option_name("placeholders", job)] = values.salt
    carrier = carrier or Carrier(tuple(argv) if script is None else ("bash", *BASH_OPTIONS, script))
    own_task = task and tasks.full_id(home, agent, task) if gateway is None else None
    if gateway is not None:
        agent, args[option_name("gateway", job)] = gateway.agent(agent), gateway.line.url
        args |= {option_name(name, job): value for name, value in gateway.marks.items()}
    unheard = {"asked", "held"}
    while True:
        if stuck := recover(home).get(place.workspace):
            raise stuck
        catch_up(home, place.workspace)
        action = new_action(
            place, agent, script=script, argv=tuple(argv), args=args or None, task=own_task, user=user
        )
        action = replace(action, node=gateway.node) if gateway else action
        policy, outlook = policy_for(home, place), None
        if job is not None:
            action = replace(action, tool=job.tool, skill=job.skill, args={**job.args, **args})
            outlook = job.foresee(policy, action, dry_run=dry_run)
        prediction = outlook.prediction if outlook else predict_at(place, action, staged=True)
        request = Request(
            home, place, policy, digest(action), action, prediction, carrier.argv, carrier.side_channel
        )
        request = replace(
            request, job=job, outlook=outlook, entrusted=values.forms if values else frozenset()
        )
        if stdin and stdin.is_unread:
            request = replace(request, before_asking=give_up)
        if gateway is not None and (gateway.node or not (outlook and outlook.is_refused)):
            request = replace(request, referral=gateway.referral(request, task))
        try:
            report = _carry_out(request)
        except UnreadInputError:
            assert stdin, "no other input is left unread"
            args |= stdin.fix(home, script or " ".join(argv))
            continue
        # Once for each, or a command whose files keep changing would be asked about without end.
        if report.outcome in unheard and _panel_approves(request, report):
            unheard.remove(report.outcome)
            answered = _answered(request, report, home.find(report.id).state)
        else:
            answered = _awaited(request, report, wait, on_wait)
        if answered:
            return replace(answered, notes=(*answered.notes, *stdin.notes)) if stdin else answered


def _panel_approves(request: Request, report: Report) -> bool:
    is_ours = request.referral is None or request.referral.question is None
    return is_ours and consult(request.home, request.place, request.policy, report.id, report.matches)


def _carry_out(request: Request) -> Report:
    referral = request.referral
    try:
        report = referral.take_up() if referral else None
        report = report or run_if_outside(request) or run_if_fallback(request) or _run_staged(request)
    except RunError as error:
        if referral:
            referral.conclude(error.report)
        raise
    return referral.conclude(report) if referral else report


def _awaited(
    request: Request, report: Report, wait: float, on_wait: Callable[[Report], None]
) -> Report | None:
    """What a person makes of it in that many seconds. None if the command may now run."""
    if report.outcome not in ("asked", "held") or wait <= 0:
        return report
    on_wait(report)
    home, referral = request.home, request.referral
    if referral and referral.question is not None:
        answered = referral.wait(report, wait)
        # What the gateway has let go, this machine may still hold.
        return (
            _awaited(request, answered, wait, on_wait) if answered and referral.question is None else answered
        )
    return _answered(request, report, _answer(home, report.id, wait))


def _answered(request: Request, report: Report, state: State) -> Report | None:
    home, referral = request.home, request.referral
    if state == "rejected":
        report = rejected(report, story(home, home.find(report.id)).status.note)
    elif report.outcome == "held" and state not in ("held", "expired", "failed"):
        landed = story(home, home.find(report.id)).report
        notes = ("A person approved only some of the changes: see `interlock show`.",) * (
            landed.changes != report.changes
        )
        report = replace(report, outcome="committed", changes=landed.changes, notes=notes, skill=landed.skill)
    else:
        return None if state in ("approved", "used") else report
    return referral.conclude(report) if referral else report


def _answer(home: Home, id: str, seconds: float) -> State:
    deadline = time.monotonic() + seconds
    while (state := home.find(id).state) in ("asked", "held") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return state


def _run_staged(request: Request) -> Report:
    home, place, action, prediction = request.home, request.place, request.action, request.prediction
    stage = home.stage(request.id)
    ending = Ending(home, request.policy, action, stage, request.referral)
    ending.purchase, roots = request.purchase, place.roots
    control.land_recent_writes(home, place.workspace)
    # Begun this early, so that the wait for the file clock passes during the set-up.
    start = Start(
        roots, Period.begin(), actions.last_landing(home.store, place.workspace), FirstIndex(place.workspace)
    )
    try:
        # Claimed before it is recorded, so that no other process takes it for a crashed run's.
        stage.create(roots)
        grant = grants.grant_for(request)
        # What a job declares is judged as it stands, its writes too.
        effects = (
            prediction.effects if request.job else beyond_the_stage((*prediction.effects, *grant.effects))
        )
        admitted = request.admit(effects, "staged", "running", grant.names)
        if not isinstance(admitted, Decision):
            stage.discard()
            return admitted
        ending.report = replace(ending.report, matches=admitted.matches)
        report = _execute(request, grant, stage, start, ending)
    except UnreadInputError:
        stage.discard()
        raise
    except RecoveryError:
        raise
    except (InterlockError, OSError) as error:
        raise ending.fail(error if request.job else with_choice(error)) from error
    finally:
        stage.release()
        start.index.close()
    with suppress(InterlockError, OSError):
        collect.if_due(home, place, request.policy.settings.undo, stage.id)
    return report


def _execute(request: Request, grant: grants.Grant, stage: Stage, start: Start, ending: Ending) -> Report:
    stopped = control.notes(request.home, request.place.workspace)
    attendant = lasting.Attendant(request, start)
    try:
        bounds = request.bounds()
        spec = replace(
            bounds.imposed(_spec(request, grant, stage, start.roots), request.place),
            before_start=start.period.wait_for_file_clock,
            when_lasting=None if request.job else attendant.accompany,
        )
        ending.secrets = request.entrusted.union(spec.loans.masks)
        exit, result = request.job.execute(spec, stage.tree) if request.job else (confine.run(spec), None)
        exit = replace(exit, hint=bounds.explain(exit.status, exit.usage) or exit.hint)
        ending.hidden = None if spec.shown is None and not exit.hidden else exit.hidden
        traffic = network.Traffic(request.home, request.id)
        ending.report = replace(
            ending.report,
            exit_code=exit.status,
            isolation="staged" if start.roots else "confined",
            interrupted=exit.interrupted,
            usage=exit.usage,
            reached=tuple(traffic.reached()),
            notes=(*exit.notes, *stopped, *grant.notes, *_notes(request, exit, traffic)),
            skill=result,
        )
        return attendant.conclude(ending, exit.lingering)
    finally:
        attendant.close()


def _spec(request: Request, grant: grants.Grant, stage: Stage, roots: tuple[str, ...]) -> confine.Spec:
    def layer(number: int, root: str, upper: str) -> confine.Layer:
        os.mkdir(work := f"{stage.scratch}/{number}")
        return confine.Layer(root, upper, work)

    place, settings, dry_run = request.place, request.policy.settings, request.dry_run
    return confine.Spec(
        argv=grant.argv,
        cwd=grant.cwd,
        environment=place.environment,
        workspace=place.workspace,
        layers=tuple(layer(number, root, stage.tree + root) for number, root in enumerate(roots)),
        tmp=request.home.folder_for("tmp", place.workspace),
        caches=request.home.folder_for("caches", place.workspace),
        scratch=stage.scratch,
        state=request.home.path,
        settings=request.sandbox_settings(),
        side_channel=request.side_channel,
        proxy=None
        if dry_run
        else network.proxy_for(request, grant.terms.reach if request.job else grant.hosts),
        ports=NetworkSettings() if dry_run else settings.network,
        loans=grants.loans_for(request, grant),
        limits=settings.limits,
        # A credential must not outlast its command in /tmp, a cache or a background process.
        apart=dry_run or grant.holds_credentials or bool(request.entrusted),
        # Nor may it reach code that the agent has put in a cache, where npx and corepack find programs.
        pristine=grant.holds_credentials,
    )


def _notes(request: Request, exit: confine.Exit, traffic: network.Traffic) -> tuple[str, ...]:
    """One explanation of a failure is enough, and the most specific comes first."""
    place, hint = request.place, exit.hint
    if hint and place.why_read_only:
        hint = (
            f"Nothing is writable: the workspace {place.workspace} {place.why_read_only}. "
            "Run the command in a project's folder, or set INTERLOCK_WORKSPACE."
        )
    notes = traffic.notes()
    if exit.status and not exit.interrupted and not notes:
        notes += filter(None, [hint if request.job else grants.advice(request, exit) or hint])
    notes += lasting.advice(request, exit.errors)
    if exit.lingering is not None:
        notes += [f"Port {port} is not published: it is in use on this machine." for port in exit.unpublished]
    if exit.survivors:
        notes.append(f"Background processes that outlived the command were ended: {exit.survivors}.")
    return tuple(notes)
