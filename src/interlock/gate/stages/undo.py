"""Takes back what has landed."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from interlock.effects.observe import plain_effects
from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.approvals.paths import resolve_excepted
from interlock.gate.approvals.review import Counted, copy_of, pass_on
from interlock.gate.approvals.yes import Yes
from interlock.gate.background.control import land_recent_writes
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.records import Also, digest, operator_action, record_operator_action, record_outcome
from interlock.gate.stages.held import explain_conflicts, leaving_out
from interlock.gate.stages.judge import summarise, worth_a_diff
from interlock.gate.stages.landing import exclusive, land
from interlock.model.errors import InterlockError, RecoveryError, StageError
from interlock.model.report import Report
from interlock.sandbox.git.layout import owners_among
from interlock.sandbox.git.state import keep_objects
from interlock.sandbox.stage.rebase import ConflictError
from interlock.sandbox.stage.reverse import fill, keep_only, reverse
from interlock.sandbox.stage.stage import Manifest
from interlock.store import Transaction


def latest(home: Home, workspace: str) -> list[Row]:
    """Repeated undos walk back through the work, so they step over each other, and over servers' writes."""
    land_recent_writes(home, workspace)
    condition = "workspace = ? AND landing IS NOT NULL AND state = 'committed' AND takes_back = 0"
    condition += " AND follows IS NULL ORDER BY landing DESC LIMIT 1"
    rows = actions.select(home.store, condition, actions.key(workspace))
    if not rows:
        raise InterlockError(
            f"there is nothing to undo in {workspace}", hint="`interlock log` shows what has run."
        )
    return _with_followers(home, rows[0])


def _with_followers(home: Home, row: Row) -> list[Row]:
    """A command's work includes what its background processes have landed since."""
    condition = "follows = ? AND landing IS NOT NULL AND state = 'committed' ORDER BY landing"
    return [row, *actions.select(home.store, condition, row.id)]


def named(home: Home, prefix: str) -> list[Row]:
    row = home.find(prefix)
    if row.state == "undone":
        raise InterlockError(
            f"{row.id[:12]} has been undone already",
            hint=f"`interlock show {row.id[:12]}` names the undo, which you can undo in turn.",
        )
    if row.state in ("allowed", "committed") and row.landing is None and _is_tool_call(home, row):
        raise InterlockError(
            f"{row.id[:12]} is a tool call without a compensation, so Interlock cannot take it back",
            hint=f"`interlock show {row.id[:12]}` has its arguments. Reverse it by hand.",
        )
    if row.state not in ("committed", "partly-undone") or row.landing is None:
        problem = (
            "changed nothing" if row.state == "committed" else f"has not landed: its state is {row.state}"
        )
        raise InterlockError(f"{row.id[:12]} {problem}", hint="There is nothing to undo.")
    land_recent_writes(home, row.workspace)
    return _with_followers(home, row)


def _is_tool_call(home: Home, row: Row) -> bool:
    """An agent's, of which no file was kept."""
    told = story(home, row)
    action = told.action
    is_agents = "tool" not in told.records[0].fields
    return bool(action and action.is_call and row.kept is None and is_agents)


def since(home: Home, workspace: str, start: Row | int) -> list[Row]:
    """All that is still in effect from an action on, or from a time in milliseconds."""
    if isinstance(start, Row):
        workspace = start.workspace
    column, first = ("landed", start) if isinstance(start, int) else ("landing", start.landing)
    if first is None:
        assert isinstance(start, Row)
        column, first = "landed", start.created
    condition = f"workspace = ? AND landing IS NOT NULL AND {column} >= ? ORDER BY landing"
    rows = actions.select(home.store, condition, actions.key(workspace), first)
    # An action and its undo cancel out, so neither is taken back if both lie in the stretch.
    live = {row.id: row for row in rows if row.state in ("committed", "partly-undone") and not row.takes_back}
    if not live:
        raise InterlockError(
            f"nothing that is still in effect has landed in {workspace} since then",
            hint="See `interlock log`.",
        )
    return list(live.values())


def on_node(home: Home, place: Place, row: Row, excepted: Sequence[str], yes: Yes) -> Counted | None:
    """Ask the action's node, which wants as much for that as for an approval. None if it has no node."""
    if (copy := copy_of(home, row)) is None:
        return None
    if row.state not in ("committed", "partly-undone"):
        named(home, row.id)  # which says why not
    return pass_on(home, place, row, copy, "undo", excepted, yes)


def undo(
    home: Home, place: Place, rows: Sequence[Row], excepted: Sequence[str] = (), *, by: str | None = None
) -> Report:
    """Take back `rows`, given oldest first, in one landing. `by` is an approver, or None for the operator."""
    workspace = rows[0].workspace
    with exclusive(home, workspace):
        for row in rows:
            if row != home.find(row.id):
                raise InterlockError(
                    f"{row.id[:12]} has just been undone or collected", hint="See `interlock log`."
                )
            if row.kept is None:
                raise StageError(
                    f"what {row.id[:12]} replaced is no longer in the undo store",
                    hint="To keep more, raise max_days or max_megabytes under [undo] in the policy.",
                )
            home.require_here(row.id)
        try:
            return _Undo(home, replace(place, workspace=workspace), rows, excepted, by).go()
        except ConflictError as error:
            raise explain_conflicts(
                error, workspace, f"undo {'--since ' * (len(rows) > 1)}{rows[0].id[:12]}"
            ) from error


class _Undo:
    def __init__(
        self, home: Home, place: Place, rows: Sequence[Row], excepted: Sequence[str], by: str | None
    ) -> None:
        self._home = home
        self._rows = rows
        manifest, self._sources = reverse([home.stage(row.id) for row in rows])
        self._excepted = resolve_excepted(place, manifest, excepted)
        self._manifest = leaving_out(keep_objects(manifest), self._excepted)
        self._action = operator_action(place, "undo", by=by, of=[row.id for row in rows])
        self._stage = home.stage(digest(self._action))
        self._report = Report(id=self._stage.id, outcome="committed", exit_code=0, isolation="staged")

    def go(self) -> Report:
        home, stage = self._home, self._stage
        try:
            stage.create(())
            record_operator_action(home, self._action, "running")
            manifest = replace(self._manifest, changes=fill(stage, self._manifest.changes, self._sources))
            stage.save_excerpts(worth_a_diff(manifest))
            land(home, stage, manifest, "running", self._record)
        except RecoveryError:
            raise
        except (InterlockError, OSError) as error:
            stage.discard()
            failed = Report(id=stage.id, outcome="failed", notes=(str(error),))
            with suppress(InterlockError):
                record_outcome(
                    home, stage.id, failed, also=lambda tx: actions.advance(tx, stage.id, "running", "failed")
                )
            raise
        finally:
            stage.release()
        # The restored files are still linked from the stores that they came from.
        for row in self._rows:
            keep_only(home.stage(row.id), self._excepted)
        return self._report

    def _record(self, landed: Manifest, commit: Also) -> None:
        effects = plain_effects(landed.changes, owners_among(landed), landed.refs)
        self._report = replace(self._report, changes=summarise(effects, landed.roots[0]))
        id, rows = self._stage.id, self._rows

        def also(tx: Transaction) -> None:
            commit(tx)
            actions.advance(tx, id, "committed", "committed", takes_back=int(not rows[-1].takes_back))
            for row in rows:
                if self._excepted:
                    actions.advance(tx, row.id, row.state, "partly-undone", undone_by=id)
                else:
                    actions.advance(tx, row.id, row.state, "undone", undone_by=id, kept=collect.RECORD_BYTES)

        record_outcome(
            self._home, id, self._report, also=also, effects=effects, details={"except": self._excepted}
        )
