"""Runs one command on a stage."""

import os
from contextlib import suppress

from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.access import grants, network
from interlock.gate.background import control, lasting
from interlock.gate.keeping import collect
from interlock.gate.running.fallback import with_choice
from interlock.gate.running.foresight import beyond_the_stage
from interlock.gate.running.request import Request
from interlock.gate.running.whole_input import UnreadInputError
from interlock.gate.stages.ending import Ending
from interlock.gate.stages.judge import Start
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError
from interlock.model.report import Report
from interlock.model.settings import NetworkSettings
from interlock.sandbox import confine
from interlock.sandbox.git.state import FirstIndex
from interlock.sandbox.stage.scan import Period
from interlock.sandbox.stage.stage import Stage


def run(request: Request) -> Report:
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
        # Occupied before it is recorded, so that no other process takes it for a crashed run's.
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
    except (InterlockError, OSError) as error:
        report = ending.after(error if request.job else with_choice(error))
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
        # First of all, so that no later failure says that the command has not run.
        ending.report = replace(
            ending.report,
            exit_code=exit.status,
            isolation="staged" if start.roots else "confined",
            interrupted=exit.interrupted,
            usage=exit.usage,
        )
        exit = replace(exit, hint=bounds.explain(exit.status, exit.usage) or exit.hint)
        ending.hidden = None if spec.shown is None and not exit.hidden else exit.hidden
        traffic = network.Traffic(request.home, request.id)
        ending.report = replace(
            ending.report,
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
