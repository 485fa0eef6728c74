"""Runs one command at the level `confined`: judged beforehand, with a snapshot in place of a stage."""

from contextlib import suppress

from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.access import grants, network
from interlock.gate.keeping import collect
from interlock.gate.records import record_outcome
from interlock.gate.rules.policies import predict_at
from interlock.gate.running import hindsight
from interlock.gate.running.foresight import unstaged
from interlock.gate.running.request import Request
from interlock.gate.running.whole_input import UnreadInputError
from interlock.gate.stages.ending import RunError
from interlock.gate.stages.landing import exclusive
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError, StageError
from interlock.model.report import Report
from interlock.sandbox.confine import Exit, Layer, Spec
from interlock.sandbox.fallback import launch
from interlock.sandbox.fallback.rights import Rights


def run(request: Request) -> Report:
    home, place, id = request.home, request.place, request.id
    # The request's own prediction leaves out what a stage would observe.
    prediction = predict_at(place, request.action, settings=request.policy.settings.stage)
    spec = _spec(request)
    rights = Rights(spec, spec.caches)
    stage = home.stage(id)
    try:
        stage.create(())
        # Not as `running`: after a crash its changes are real, and `catch_up` has to record them.
        admitted = replace(request, prediction=prediction).admit(
            unstaged(prediction.effects), "confined", "allowed"
        )
        if not isinstance(admitted, Decision):
            stage.discard()
            return admitted
        exit = _execute(request, spec, rights)
        report = Report(
            id=id,
            outcome="committed",
            exit_code=exit.status,
            isolation="confined",
            matches=admitted.matches,
            interrupted=exit.interrupted,
            usage=exit.usage,
        )
        try:
            traffic = network.Traffic(home, id)
            report = replace(report, reached=tuple(traffic.reached()), notes=_notes(request, exit, traffic))
            with exclusive(home, place.workspace):
                report = hindsight.wind_up(home, place.workspace, report, request)
        except (InterlockError, OSError) as error:
            note = f"The command's changes are real, but not recorded yet: {error}. The snapshot is kept."
            return replace(report, notes=(*report.notes, note))
    except UnreadInputError:
        stage.discard()
        raise
    finally:
        stage.release()
    with suppress(InterlockError, OSError):
        collect.if_due(home, place, request.policy.settings.undo, id)
    return report


def _spec(request: Request) -> Spec:
    place, settings = request.place, request.policy.settings
    return Spec(
        argv=request.argv,
        cwd=place.cwd,
        environment=place.environment,
        workspace=place.workspace,
        layers=tuple(Layer(root, root, "") for root in place.roots),
        tmp="",
        caches=request.home.folder_for("confined", place.workspace),
        scratch="",
        state=request.home.path,
        settings=request.sandbox_settings(),
        side_channel=request.side_channel,
        proxy=network.proxy_for(request, None),
        limits=settings.limits,
    )


def _execute(request: Request, spec: Spec, rights: Rights) -> Exit:
    home, id, workspace = request.home, request.id, request.place.workspace
    try:
        spec = (bounds := request.bounds()).imposed(spec, request.place)
        rights = rights if spec.shown is None else Rights(spec, spec.caches)
        with exclusive(home, workspace):
            hindsight.prepare(request)
        exit = launch.run(spec, rights)
        return replace(exit, hint=bounds.explain(exit.status, exit.usage) or exit.hint)
    except (InterlockError, OSError) as error:
        cause = error
        if not isinstance(cause, InterlockError):
            cause = StageError(
                f"cannot take the snapshot for undo: {error}",
                hint=f"Check that you can read the whole workspace, and that {home.path} has room.",
            )
        report = Report(id=id, outcome="failed", notes=(str(cause),))
        hindsight.snapshot_of(home, workspace, id).drop()
        home.stage(id).discard()
        with suppress(InterlockError):
            record_outcome(
                home,
                id,
                report,
                also=lambda tx: actions.advance(tx, id, "allowed", "failed", call=None, kept=None),
            )
        raise RunError(cause, report) from error


def _notes(request: Request, exit: Exit, traffic: network.Traffic) -> tuple[str, ...]:
    notes = [*grants.notes_without_stage(request), *traffic.notes()]
    if exit.hint:
        notes.append(exit.hint)
    if exit.status and (why := request.place.why_read_only):
        notes.append(f"Nothing is writable: the workspace {request.place.workspace} {why}.")
    if exit.survivors:
        notes.append(f"Background processes that outlived the command were ended: {exit.survivors}.")
    return tuple(notes)
