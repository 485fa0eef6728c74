"""Records how an action ended that its caller carried out itself."""

from contextlib import suppress
from typing import Any

from interlock.effects.observe import plain_effects
from interlock.gate import actions, standing
from interlock.gate.actions import MovedOnError, Row, State
from interlock.gate.calls import saved
from interlock.gate.home import Home
from interlock.gate.records import digest, record_outcome
from interlock.gate.stages.judge import summarise
from interlock.gate.stages.landing import exclusive
from interlock.model.errors import InterlockError, RecoveryError, StageError
from interlock.model.report import Report
from interlock.sandbox.stage.stage import Manifest
from interlock.store import Transaction


def call_key(agent: str, call: str) -> str:
    return digest([agent, call])


def conclude(home: Home, agent: str, call: str, *, ok: bool) -> None:
    """Record how an action ended. A call that was never proposed, or was denied, is ignored."""
    for row in actions.select(home.store, "call = ? ORDER BY serial DESC LIMIT 1", call_key(agent, call)):
        if row.kept is None:
            # A failure after a question may only mean that the person said no.
            if ok or row.state == "allowed":
                _record(home, row, None, ok=ok)
            return
        with exclusive(home, row.workspace):
            if row == actions.get(home.store, row.id):
                manifest = saved.look(home.stage(row.id), reported=True, allowed=True)
                if ok or manifest or row.state == "allowed":
                    _record(home, row, manifest, ok=ok)


def catch_up(home: Home, workspace: str | None = None, superseded: set[str] | None = None) -> None:
    """Note the edits that callers have made without reporting them, so that they can be undone in order."""
    where = ("workspace = ? AND", actions.key(workspace)) if workspace else ("",)
    condition = f"{where[0]} call IS NOT NULL AND kept IS NOT NULL ORDER BY workspace"  # which has an index
    for row in sorted(actions.select(home.store, condition, *where[1:]), key=lambda row: row.serial):
        if home.is_elsewhere(row.id):
            continue
        stage = home.stage(row.id)
        with suppress(RecoveryError), exclusive(home, row.workspace):
            if row != actions.get(home.store, row.id):
                continue
            if row.call == saved.SNAPSHOT:
                _wind_up_if_crashed(home, row)
                continue
            try:
                manifest = saved.look(stage, reported=False, allowed=row.state == "allowed")
                paths = {change.path for change in stage.manifest().changes}
            except (StageError, OSError):
                _forget(home, row)
                continue
            if manifest is not None:
                _record(home, row, manifest, ok=True)
            elif row.expires < actions.now_ms() or not paths.isdisjoint(superseded or ()):
                _forget(home, row)


def _wind_up_if_crashed(home: Home, row: Row) -> None:
    from interlock.gate.running import hindsight

    note = "Recorded late, so the changes include whatever else happened in the workspace until then."
    report = Report(id=row.id, outcome="committed", isolation="confined", notes=(note,))
    if (stage := home.stage(row.id)).occupy():
        try:
            # The snapshot stays for the next try. Meanwhile `gc` and the other commands must work.
            with suppress(InterlockError, OSError):
                hindsight.wind_up(home, row.workspace, report)
        finally:
            stage.release()


def _forget(home: Home, row: Row) -> None:
    with suppress(MovedOnError):
        home.store.write(lambda tx: actions.advance(tx, row.id, row.state, row.state, kept=None))
        home.stage(row.id).discard()


def _record(home: Home, row: Row, manifest: Manifest | None, *, ok: bool) -> None:
    stage = home.stage(row.id)
    effects = plain_effects(manifest.changes, {}, {}) if manifest else []
    notes = () if row.state == "allowed" else ("The host went ahead after asking its own user.",)
    if notes and "demands" in home.ledger.of_action(row.id)[0].fields:
        notes = (
            "The host went ahead although it was told not to, without the approvers that a rule demands.",
        )
    report = Report(
        id=row.id,
        outcome="committed" if ok or manifest else "failed",
        changes=summarise(effects, row.workspace),
        notes=notes,
    )

    question = home.ledger.of_action(row.id)[0].fields.get("same_as") if row.state == "repeated" else None

    pay = None if row.state == "allowed" else standing.went_ahead(home, row.id)

    def conclude(tx: Transaction) -> None:
        if pay is not None:
            pay(tx)
        # The host's user has answered the question that this call repeated. A yes here would be a second one.
        if question and (first := actions.get(tx, question)) and first.state in ("asked", "approved"):
            actions.advance(tx, question, first.state, "used", fingerprint=None)
        columns: dict[str, Any] = {"kept": None}
        if manifest is not None:
            columns = {"landing": actions.last_landing(tx, row.workspace) + 1, "landed": actions.now_ms()}
        state: State = "committed" if report.outcome == "committed" else "failed"
        actions.advance(tx, row.id, row.state, state, call=None, fingerprint=None, **columns)

    if manifest is not None:
        saved.mark_landed(stage, manifest)
    with suppress(MovedOnError):
        record_outcome(home, row.id, report, also=conclude, effects=effects)
        if manifest is None and row.kept is not None:
            stage.discard()
