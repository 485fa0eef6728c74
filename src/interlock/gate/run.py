"""Runs one command through the pipeline."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions, collect
from interlock.gate.actions import State
from interlock.gate.admit import HALTED, admit
from interlock.gate.conclude import catch_up
from interlock.gate.history import story
from interlock.gate.home import Home
from interlock.gate.judge import Start, judge, summarise
from interlock.gate.landing import bytes_replaced, changes_something, exclusive, land, recover
from interlock.gate.place import Place
from interlock.gate.policies import policy_for, predict_at
from interlock.gate.records import Also, digest, new_action, record_outcome
from interlock.model.action import Action
from interlock.model.change import Change
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError, RecoveryError, StageError
from interlock.model.report import Report
from interlock.sandbox import confine
from interlock.sandbox.git.layout import outside_git_dir
from interlock.sandbox.git.state import FirstIndex
from interlock.sandbox.stage.rebase import ConflictError, rebase
from interlock.sandbox.stage.scan import Period
from interlock.sandbox.stage.stage import Manifest, digest_changes
from interlock.store import Transaction

_WRITES = ("file.create", "file.modify", "file.delete", "git.update", "git.remove_history", "git.set_program")
_POLL_SECONDS = 0.1
BASH_OPTIONS = ("--norc", "-c", "--")
"""With a socket on stdin, as hosts give it, bash takes itself for a remote shell and reads ~/.bashrc."""


class Carrier(Struct, frozen=True):
    """How a script really starts, where its host puts trusted set-up around it."""

    argv: Sequence[str]
    side_channel: int | None = None


class RunError(InterlockError):
    """Interlock failed after the action had been recorded."""

    def __init__(self, cause: InterlockError, report: Report) -> None:
        super().__init__(str(cause), hint=cause.hint)
        self.report = report


def run(
    home: Home,
    place: Place,
    agent: str,
    *,
    script: str | None = None,
    argv: Sequence[str] = (),
    carrier: Carrier | None = None,
    dry_run: bool = False,
    wait: float = 0,
    on_wait: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Run a bash script or an argument list. With `wait`, give a person that many seconds to answer."""
    while True:
        if stuck := recover(home).get(place.workspace):
            raise stuck
        catch_up(home, place.workspace)
        action = new_action(
            place, agent, script=script, argv=tuple(argv), args={"dry_run": True} if dry_run else None
        )
        report = _Run(home, place, action, carrier, dry_run=dry_run).go()
        if report.outcome not in ("asked", "held") or wait <= 0:
            return report
        on_wait(report)
        state = _answer(home, report.id, wait)
        if state == "rejected":
            note = story(home, home.find(report.id)).records[-1].details or {}
            reason = f"A person rejected this. {note.get('note') or 'Ask them what they want instead.'}"
            return replace(report, outcome="denied", matches=(Match("rejected", "deny", reason, ()),))
        if report.outcome == "held" and state not in ("held", "expired", "failed"):
            landed = story(home, home.find(report.id)).report.changes
            notes = ("A person approved only some of the changes: see `interlock show`.",) * (
                landed != report.changes
            )
            return replace(report, outcome="committed", changes=landed, notes=notes)
        if state not in ("approved", "used"):
            return report


def _answer(home: Home, id: str, seconds: float) -> State:
    deadline = time.monotonic() + seconds
    while (state := home.find(id).state) in ("asked", "held") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return state


def _beyond_the_stage(effects: Sequence[Effect]) -> list[Effect]:
    """The predicted effects that matter before a staged run. What the stage takes is judged afterwards."""
    return [
        replace(effect, traits=effect.traits | {"confined"}) if _is_confined(effect) else effect
        for effect in effects
        if effect.kind not in _WRITES or effect.traits & {"outside", "vital"}
    ]


def _is_confined(effect: Effect) -> bool:
    if effect.kind == "secret.read":
        # The sandbox hides the user's credentials, but none of the project's own files.
        return effect.path is None or "outside" in effect.traits
    return effect.kind in (*_WRITES, "net.connect", "unknown")


class _Run:
    def __init__(
        self, home: Home, place: Place, action: Action, carrier: Carrier | None, *, dry_run: bool
    ) -> None:
        self._home = home
        self._place = place
        self._action = action
        self._carrier = carrier or Carrier(
            action.argv if action.script is None else ("bash", *BASH_OPTIONS, action.script)
        )
        self._dry_run = dry_run
        self._policy = policy_for(home, place)
        self._prediction = predict_at(place, action, staged=True)
        self._stage = home.stage(digest(action))
        self._report = Report(id=self._stage.id, outcome="failed")
        self._effects: list[Effect] = []

    def go(self) -> Report:
        home, stage, workspace = self._home, self._stage, self._place.workspace
        roots = (
            () if self._place.why_read_only else tuple(filter(None, (workspace, outside_git_dir(workspace))))
        )
        try:
            # Claimed before it is recorded, so that no other process takes it for a crashed run's.
            stage.create(roots)
            effects, files = _beyond_the_stage(self._prediction.effects), self._prediction.mentioned
            admitted = admit(
                home, self._policy, stage.id, self._action, effects, files=files, state="running"
            )
            if isinstance(admitted, Decision):
                return self._execute(roots, admitted)
            stage.discard()
            return admitted
        except RecoveryError:
            raise
        except (InterlockError, OSError) as error:
            raise self._fail(error) from error
        finally:
            stage.release()

    def _fail(self, error: InterlockError | OSError) -> RunError:
        if isinstance(error, OSError):
            error = StageError(
                f"cannot use the stage: {error}",
                hint=f"Check that {self._home.path} is writable and has room.",
            )
        report = replace(self._report, outcome="failed", matches=(), notes=(str(error),))
        # Freeing the stage first may be what makes room for the record.
        with suppress(OSError):
            self._stage.discard()
        with suppress(InterlockError):
            self._record(report, "failed")
        return RunError(error, report)

    def _execute(self, roots: tuple[str, ...], admitted: Decision) -> Report:
        home, action = self._home, self._action
        period = Period.begin()
        start = Start(
            roots, period, actions.last_landing(home.store, action.workspace), FirstIndex(action.workspace)
        )
        try:
            spec = self._spec(roots)
            period.wait_for_file_clock()
            self._note_exit(confine.run(spec), admitted, staged=bool(roots))
            with exclusive(home, action.workspace):
                named, settings = self._prediction.named, self._policy.settings.stage
                manifest, self._effects = judge(home, self._stage, action, start, named, settings)
                self._report = replace(self._report, changes=summarise(self._effects, action.workspace))
                report = self._conclude(manifest)
        finally:
            start.index.close()
        with suppress(InterlockError, OSError):
            collect.if_due(home, self._place, self._policy.settings.undo, self._stage.id)
        return report

    def _spec(self, roots: tuple[str, ...]) -> confine.Spec:
        def layer(number: int, root: str, upper: str) -> confine.Layer:
            os.mkdir(work := f"{self._stage.scratch}/{number}")
            return confine.Layer(root, upper, work)

        action, place = self._action, self._place
        os.makedirs(shared_tmp := self._home.folder_for("tmp", action.workspace), exist_ok=True)
        return confine.Spec(
            argv=self._carrier.argv,
            cwd=action.cwd,
            environment=place.environment,
            workspace=action.workspace,
            layers=tuple(layer(number, root, self._stage.tree + root) for number, root in enumerate(roots)),
            tmp=layer(len(roots), "/tmp", shared_tmp),
            state=self._home.path,
            settings=self._policy.settings.sandbox,
            side_channel=self._carrier.side_channel,
        )

    def _note_exit(self, exit: confine.Exit, admitted: Decision, *, staged: bool) -> None:
        notes = [exit.hint] if exit.hint else []
        if notes and not staged:
            notes = [
                f"Nothing is writable: the workspace {self._place.workspace} {self._place.why_read_only}. "
                "Run the command in a project's folder, or set INTERLOCK_WORKSPACE."
            ]
        if exit.survivors:
            notes.append(f"Background processes that outlived the command were ended: {exit.survivors}.")
        self._report = replace(
            self._report,
            exit_code=exit.status,
            isolation="staged" if staged else "confined",
            matches=admitted.matches,
            interrupted=exit.interrupted,
            notes=tuple(notes),
        )

    def _conclude(self, manifest: Manifest) -> Report:
        decision = self._policy.decide(self._action, self._effects)
        stopping = decision.matches if decision.verdict != "allow" else ()
        if self._dry_run or decision.verdict == "deny":
            return self._discard(manifest, stopping)
        if not changes_something(manifest) and all(_is_idle(change) for change in manifest.changes):
            report = replace(self._report, outcome="committed")
            self._record(report, "committed")
            self._stage.discard()
            return report
        stopping += self._own_reasons(manifest)
        report = replace(self._report, outcome="committed")
        try:
            if stopping:
                rebase(manifest)
            else:
                land(self._home, self._stage, manifest, "running", lambda _, also: self._write(report, also))
                return report
        except ConflictError as error:
            stopping += (_conflict_match(error),)
        except StageError as error:
            stopping += (Match("cannot-land", "ask", f"Interlock {error}.", ()),)
        return self._hold(manifest, stopping)

    def _own_reasons(self, manifest: Manifest) -> tuple[Match, ...]:
        """Why Interlock would hold a stage whatever the policy says."""
        if actions.is_halted(self._home.store) and changes_something(manifest):
            return (replace(HALTED, verdict="ask"),)
        work = replace(
            manifest, changes=[change for change in manifest.changes if change.on_conflict == "hold"]
        )
        if bytes_replaced(work) > (limit := self._policy.settings.undo.max_megabytes) << 20:
            reason = (
                f"The replaced files exceed the undo store's limit of {limit} MB, so they could not be kept."
            )
            return (Match("too-large-to-undo", "ask", reason, ()),)
        return ()

    def _discard(self, manifest: Manifest, stopping: tuple[Match, ...]) -> Report:
        report = replace(self._report, outcome="previewed" if self._dry_run else "denied", matches=stopping)
        self._stage.drop_files()
        self._stage.save_manifest(manifest)
        self._record(report, "previewed" if self._dry_run else "denied", kept=collect.RECORD_BYTES)
        return report

    def _hold(self, manifest: Manifest, stopping: tuple[Match, ...]) -> Report:
        home, stage = self._home, self._stage
        report = replace(self._report, outcome="held", matches=stopping)
        manifest = stage.hold(manifest)
        mark = digest([self._action.agent, report.rules, _essence(manifest)])
        for earlier in actions.select(home.store, "fingerprint = ? AND state = 'held'", mark):
            if _can_stand_in(home.stage(earlier.id).manifest(), manifest):
                self._record(report := replace(report, id=earlier.id), "repeated")
                stage.discard()
                return report
        kept = sum(change.after.size for change in manifest.changes if change.after)

        def hold(tx: Transaction) -> None:
            actions.advance(tx, stage.id, "running", "held", fingerprint=mark, kept=kept)

        self._write(report, hold, stage=digest_changes(manifest.changes))
        return report

    def _record(self, report: Report, state: State, kept: int | None = None) -> None:
        self._write(report, lambda tx: actions.advance(tx, self._stage.id, "running", state, kept=kept))

    def _write(self, report: Report, also: Also, **details: str) -> None:
        record_outcome(self._home, self._stage.id, report, also=also, effects=self._effects, details=details)


def _is_idle(change: Change) -> bool:
    return (
        change.keeps_folder
        and change.before is not None
        and change.after is not None
        and change.before.mtime == change.after.mtime
    )


def _conflict_match(error: ConflictError) -> Match:
    reason = (
        "Landing would overwrite someone else's change. Run the command again on the files as they are now, "
        "or have a person land the rest with `interlock approve --except PATH`."
    )
    effects = (Effect("file.modify", conflict.path, target=conflict.problem) for conflict in error.conflicts)
    return Match("conflict", "ask", reason, tuple(effects))


def _essence(manifest: Manifest) -> object:
    """What two tries of one command have in common, although times, caches and git's logs differ."""
    changes = (
        change for change in manifest.changes if change.on_conflict == "hold" and not change.only_touches
    )
    return digest_changes(changes), sorted(manifest.refs.items())


def _can_stand_in(earlier: Manifest, manifest: Manifest) -> bool:
    """Whether approving the earlier hold would do all that approving this one would."""
    stale = {change.path for change in manifest.changes if change.stale}
    return all(
        change.path in stale for change in earlier.changes if change.stale and change.on_conflict == "hold"
    )
