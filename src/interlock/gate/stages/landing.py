"""Lands a stage together with the record of its outcome, and recovers from a crash between the two."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from interlock.gate import actions, seams
from interlock.gate.actions import MovedOnError, Row, State
from interlock.gate.home import Home
from interlock.gate.records import Also, record_outcome
from interlock.model.errors import InterlockError, RecoveryError, StageError
from interlock.model.report import Report
from interlock.sandbox import afterwards
from interlock.sandbox.git import state as git_state
from interlock.sandbox.git.reader import Git
from interlock.sandbox.stage.journal import Journal, Landing, unfinished
from interlock.sandbox.stage.rebase import rebase
from interlock.sandbox.stage.stage import Manifest, Stage
from interlock.store import Transaction

LANDED: tuple[State, ...] = ("committed", "partly-undone", "undone")
_BLOCK = 4096


def changes_something(manifest: Manifest) -> bool:
    """Not if only the times of folders or of git's own files differ, or the index was only refreshed."""
    git_dirs = tuple(git_dir + "/" for git_dir in manifest.git_dirs)
    return any(
        change.on_conflict != "skip"
        and not (change.only_touches and (change.keeps_folder or change.path.startswith(git_dirs)))
        for change in manifest.changes
    )


def bytes_replaced(manifest: Manifest) -> int:
    grown = set(manifest.grown)
    return sum(
        max(change.before.size, _BLOCK)
        for change in manifest.changes
        if change.before is not None and change.path not in grown
    )


def land(
    home: Home, stage: Stage, manifest: Manifest, state: State, record: Callable[[Manifest, Also], None]
) -> None:
    """Land all of `manifest` or none of it. The caller holds the workspace's lock.

    `record` writes the outcome, given what really landed and the change of state that goes with it.
    """
    workspace = manifest.roots[0]
    landing = Landing(stage, Journal(manifest))
    with _uninterrupted():
        try:
            if locks := git_state.lock_paths(manifest):
                landing.note_locks(locks)
                git_state.take_locks(locks, stage.id)
            manifest = git_state.reconcile(manifest, Git(workspace, stage.scratch), stage.tree)
            if state == "held":
                stage.check_intact(manifest)
            manifest = rebase(manifest)
            landing.apply(manifest)
            record(manifest, committing(stage.id, manifest, state))
        except BaseException as error:
            # A write can fail and be durable all the same, so the store decides, as after a crash.
            with _kept_for_recovery(stage):
                has_landed = _settle(home, landing, stage)
            if not has_landed:
                if isinstance(error, OSError):
                    raise StageError(
                        f"cannot land the changes: {error.strerror}"
                        + f" ({error.filename})" * bool(error.filename),
                        hint="The workspace is unchanged. Remove the cause, then try again.",
                    ) from error
                raise
        else:
            # The changes have landed. What is left can be repeated by the next process.
            with suppress(OSError):
                landing.finish()
        landing.set_folder_times()
    if not changes_something(manifest) and stage.id not in unfinished(home.path):
        afterwards.do(stage.discard)


def committing(id: str, manifest: Manifest, state: State) -> Also:
    def commit(tx: Transaction) -> None:
        if changes_something(manifest):
            number = actions.last_landing(tx, manifest.roots[0]) + 1
            columns = {
                "landing": number,
                "landed": actions.now_ms(),
                "kept": bytes_replaced(manifest) + 16 * _BLOCK,
            }
            actions.advance(tx, id, state, "committed", fingerprint=None, **columns)
        else:
            actions.advance(tx, id, state, "committed", fingerprint=None, kept=None)

    return commit


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _settle(home: Home, landing: Landing, stage: Stage, *, keep_edits: bool = False) -> bool:
    """Finish a landing that is recorded, or roll back one that is not. True if it has landed."""
    row = actions.get(home.store, stage.id)
    if row is not None and row.state in LANDED:
        landing.finish()
        return True
    if (edited := landing.roll_back(keep_edits=keep_edits)) and row is not None:
        note = f"{len(edited)} paths stay as they were edited. What they replaced is in {stage.rescued}."
        _fail(home, row, f"The landing was interrupted and rolled back. {note}")
    return False


def _fail(home: Home, row: Row, note: str) -> None:
    def fail(tx: Transaction) -> None:
        actions.advance(tx, row.id, row.state, "failed", fingerprint=None, kept=None)

    stage = home.stage(row.id)
    report = Report(id=row.id, outcome="failed", isolation="staged", notes=(note,))
    if row.state == "running" and not os.path.isdir(stage.tree):
        note = (
            "Interlock was killed or crashed. No stage has this action's changes, so any that it made stay."
        )
        report = Report(id=row.id, outcome="failed", notes=(note,))
    with suppress(MovedOnError):
        record_outcome(home, row.id, report, also=fail)
        stage.discard()


@contextmanager
def exclusive(home: Home, workspace: str, *, keep_edits: bool = False) -> Iterator[None]:
    """Hold the workspace's lock, with no landing left half done."""
    with home.locked(workspace):
        for id in unfinished(home.path):
            row = actions.get(home.store, id)
            if row is None or row.workspace == workspace:
                with _kept_for_recovery(stage := home.stage(id)):
                    _settle(home, Landing.resume(stage), stage, keep_edits=keep_edits)
        yield


@contextmanager
def _kept_for_recovery(stage: Stage) -> Iterator[None]:
    """After any other error a caller discards the stage, which now has the only copy of what was replaced."""
    try:
        yield
    except RecoveryError:
        raise
    except (OSError, InterlockError) as error:
        raise RecoveryError(
            f"the landing of {stage.id[:12]} was interrupted and cannot be rolled back: {error}",
            hint=f"Remove the cause and run `interlock recover`. The replaced files are in {stage.folder}.",
        ) from error


def recover(home: Home, *, keep_edits: bool = False) -> dict[str, InterlockError]:
    """Clear up after processes that died. Returns the workspaces where that failed, with the reason."""
    stuck: dict[str, InterlockError] = {}
    has_failed = False
    interrupted = [row for id in unfinished(home.path) if (row := actions.get(home.store, id))]
    for row in {
        row.id: row for row in (*interrupted, *actions.select(home.store, "state = 'running'"))
    }.values():
        stage = home.stage(row.id)
        if home.is_elsewhere(row.id) or not stage.occupy():
            continue
        try:
            with exclusive(home, row.workspace, keep_edits=keep_edits):
                if row.state == "running":
                    _fail(home, row, "Interlock was killed or crashed. None of this action's changes landed.")
                    has_failed = True
        except InterlockError as error:
            stuck[row.workspace] = error
        finally:
            stage.release()
    if has_failed:
        seams.refund_ended(home)
    return stuck
