"""What becomes of a stage once nothing writes to it: it is judged, then landed, held or dropped."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.gate import actions, standing
from interlock.gate.actions import State
from interlock.gate.admit import stop_for
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.reading.explain import rejection
from interlock.gate.reading.history import story
from interlock.gate.records import Also, digest, outcome_entry, remarks, rule_hashes
from interlock.gate.running.job import UNDECLARED, Job, Purchase
from interlock.gate.stages.judge import Start, judge, summarise
from interlock.gate.stages.landing import bytes_replaced, changes_something, exclusive, land
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.change import Change
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError, RecoveryError, StageError
from interlock.model.report import UNSETTLED, Report
from interlock.policy import Policy
from interlock.sandbox import afterwards
from interlock.sandbox.stage.rebase import ConflictError, rebase
from interlock.sandbox.stage.stage import Manifest, Stage, digest_changes
from interlock.store import Transaction

if TYPE_CHECKING:
    from interlock.gate.remote.referral import Referral

_LEAK = "secret-in-stage"


class RunError(InterlockError):
    """Interlock failed after the action had been recorded."""

    def __init__(self, cause: InterlockError, report: Report) -> None:
        super().__init__(str(cause), hint=cause.hint)
        self.report = report


def despite(error: InterlockError | OSError, report: Report) -> Report:
    """The outcome stands. An error in its place would have the caller run the command again."""
    return replace(report, notes=(*report.notes, f"Afterwards, Interlock failed: {error}."))


def rejected(report: Report, note: str | None) -> Report:
    return replace(report, outcome="denied", matches=(rejection(note),))


class Ending:
    """Of an action that is recorded as running, or as held for a gateway."""

    def __init__(
        self, home: Home, policy: Policy, action: Action, stage: Stage, referral: "Referral | None" = None
    ) -> None:
        self._referral = referral
        self._follows = False
        self._state: State = "running"
        self._leaks: tuple[Match, ...] = ()
        self._undeclared: tuple[Match, ...] = ()
        self._decision: Decision | None = None
        """This machine's, on the stage."""
        self._for_later: dict[str, str] = {}
        """What a hold notes for the gateway's sake."""
        self._home = home
        self._policy = policy
        self._action = action
        self._stage = stage
        self._effects: list[Effect] = []
        self._recorded: Report | None = None
        self._doubtful: Report | None = None
        """A hold whose write has failed, and may be durable all the same."""
        self.report = Report(id=stage.id, outcome="failed")
        """What is known so far. Whoever ran the command fills in how that went."""
        self.secrets: Collection[bytes] = ()
        """What the command was granted, and must not leave on the stage."""
        self.hidden: Collection[str] | None = None
        """What the command did not see of the workspace, if it was shown only granted paths."""
        self.purchase: Purchase | None = None
        self.command = ""
        """The manifest's digest of it, once it is judged."""

    def carry_on(self, first: "Ending") -> None:
        """This is a later landing of what the command of `first` has left running."""
        self.secrets, self.hidden, self._referral = first.secrets, first.hidden, first._referral
        self._follows = True

    def conclude(
        self, start: Start, named: Collection[str], *, dry_run: bool = False, job: Job | None = None
    ) -> Report:
        if self.report.skill is not None and self.report.skill.failed:
            # The folder goes last. Without it, a run counts as crashed, or as another gateway's.
            self._stage.drop_contents()
            self._record(report := replace(self.report, outcome="failed", matches=()), "failed")
            self._stage.discard()
            return report
        with exclusive(self._home, self._action.workspace):
            manifest, objections = self._judge(start, named, dry_run=dry_run)
            self.command = manifest.command
            if job is not None and (effects := job.undeclared(self._effects)):
                reason = "The pathway has changed more than it declares. Its author should know."
                self._undeclared = (Match(UNDECLARED, "ask", reason, tuple(effects)),)
            self.report = replace(self.report, changes=summarise(self._effects, self._action.workspace))
            if objections:
                report = self._discard(manifest, objections, dry_run=dry_run)
            else:
                report = self._conclude(manifest, dry_run=dry_run)
        return self._referral.conclude(report) if self._referral and self._follows else report

    def resume(self) -> Report | None:
        """Judge anew a stage that was held for a gateway. None if it is no longer held."""
        home, stage = self._home, self._stage
        with exclusive(home, self._action.workspace):
            held = story(home, home.find(stage.id))
            if held.row.state != "held":
                return None
            manifest, noted = stage.manifest(), (held.outcome and held.outcome.details) or {}
            if noted.get("referred") != digest_changes(manifest.changes):
                raise StageError(
                    f"the stage of {stage.id[:12]} is not the one that was held for the gateway",
                    hint=f"Run `interlock reject {stage.id[:12]}`, then run the command again.",
                )
            self._state, self._effects = "held", held.effects
            self._leaks = tuple(match for match in held.matches if match.rule == _LEAK)
            self._undeclared = tuple(match for match in held.matches if match.rule == UNDECLARED)
            self.report = replace(held.report, matches=(), notes=())
            return self._conclude(manifest, dry_run=False, essence=noted["essence"])

    def after(self, error: InterlockError | OSError) -> Report:
        """The outcome, if it is recorded already. Otherwise this drops the stage and raises RunError."""
        if isinstance(error, RunError):
            raise error
        if self._doubtful is not None:
            try:
                row = actions.get(self._home.store, self._stage.id)
            except InterlockError as unknown:
                # The stage stays. If it is not held, recovery drops it.
                raise RunError(unknown, self._failure(unknown)) from error
            self._recorded = self._doubtful if row and row.state != self._state else None
        if self._recorded is not None:
            # The stage is now a hold or the undo store, and so the only copy of something.
            return despite(error, self._recorded)
        raise self._fail(error) from error

    def _failure(self, error: InterlockError, *notes: str) -> Report:
        return replace(self.report, outcome="failed", matches=(), notes=(str(error), *notes))

    def _fail(self, error: InterlockError | OSError) -> RunError:
        if isinstance(error, OSError):
            error = StageError(
                f"cannot use the stage: {error}",
                hint=f"Check that {self._home.path} is writable and has room.",
            )
        report = self._failure(error)
        # Freeing the stage first may be what makes room for the record.
        with suppress(OSError):
            self._stage.drop_contents()
        with suppress(InterlockError):
            self._record(report, "failed")
        with suppress(OSError):
            self._stage.discard()
        return RunError(error, report)

    def _judge(
        self, start: Start, named: Collection[str], *, dry_run: bool
    ) -> tuple[Manifest, tuple[Match, ...]]:
        """With what keeps it from landing whatever anyone says."""
        home, stage, settings = self._home, self._stage, self._policy.settings.stage
        if self.hidden is None:
            manifest, self._effects = judge(
                home, stage, self._action, start, named, settings, dry_run=dry_run
            )
            return manifest, ()
        from interlock.gate.stages import unseen

        start = unseen.sparing(start, self.hidden)
        judged = judge(home, stage, self._action, start, named, settings, dry_run=dry_run)
        manifest, self._effects, notes = unseen.without_rebuilt(*judged, self.hidden)
        self.report = replace(self.report, notes=(*self.report.notes, *notes))
        return manifest, unseen.objections(stage, manifest, self.hidden)

    def _decide(self, manifest: Manifest, essence: str) -> Decision:
        written = standing.bytes_written(manifest)
        decision = standing.decide_observed(
            self._home, self._policy, self._action, self._effects, written=written, run=self._stage.id
        )
        self._decision = decision
        if self._referral is None or decision.verdict == "deny" or not changes_something(manifest):
            return decision
        essence = essence or digest(_essence(manifest))
        decision, notes = self._referral.judge(decision, self._effects, essence, written)
        self._for_later = notes and notes | {"essence": essence}
        return decision

    def _conclude(self, manifest: Manifest, *, dry_run: bool, essence: str = "") -> Report:
        decision = self._decide(manifest, essence)
        stopping = decision.matches if decision.verdict != "allow" else ()
        stopping += self._undeclared if decision.verdict != "deny" else ()
        if dry_run or decision.verdict == "deny":
            return self._discard(manifest, stopping, dry_run=dry_run)
        if not changes_something(manifest) and all(_is_idle(change) for change in manifest.changes):
            report = replace(self.report, outcome="committed")
            self._record(report, "committed", beside=self._payout(report, manifest))
            afterwards.do(self._stage.discard)
            return report
        if self.secrets:
            from interlock.gate.access.leaks import find_leaks

            self._leaks = find_leaks(self._stage.tree, manifest.changes, self.secrets)
        own = [match for match in self._own_reasons(manifest) if match not in stopping]
        if own or self._leaks or self._undeclared:
            self._for_later.pop("theirs", None)  # which would say that only the gateway's rules hold it
        stopping += (*own, *self._leaks)
        report = replace(self.report, outcome="committed")
        payout = None if stopping else self._payout(report, manifest)

        def commit(_: Manifest, also: Also) -> None:
            self._write(report, self._paying(also, manifest, held=False), payout)

        try:
            if stopping:
                rebase(manifest)
            else:
                land(self._home, self._stage, manifest, self._state, commit)
                self._recorded = report
                return report
        except RecoveryError as error:
            raise RunError(error, self._failure(error, UNSETTLED)) from error
        except ConflictError as error:
            stopping += (_conflict_match(error),)
        except StageError as error:
            stopping += (Match("cannot-land", "ask", f"Interlock {error}.", ()),)
        return self._hold(manifest, stopping)

    def _payout(self, report: Report, manifest: Manifest) -> Entry | None:
        return self.purchase.paying(report, standing.bytes_written(manifest)) if self.purchase else None

    def _paying(self, also: Also, manifest: Manifest, *, held: bool) -> Also:
        written = standing.bytes_written(manifest)
        pay = standing.landing(
            self._home,
            self._policy,
            self._stage.id,
            self._action,
            self._effects,
            written,
            held=held,
            decision=self._decision,
        )

        def both(tx: Transaction) -> None:
            also(tx)
            if pay is not None:
                pay(tx)

        return both

    def _own_reasons(self, manifest: Manifest) -> tuple[Match, ...]:
        """Why Interlock would hold a stage whatever the policy says."""
        if changes_something(manifest) and (stop := stop_for(self._home.store, self._action.agent)):
            return (replace(stop, verdict="ask"),)
        work = replace(
            manifest, changes=[change for change in manifest.changes if change.on_conflict == "hold"]
        )
        if bytes_replaced(work) > (limit := self._policy.settings.undo.max_megabytes) << 20:
            reason = (
                f"The replaced files exceed the undo store's limit of {limit} MB, so they could not be kept."
            )
            return (Match("too-large-to-undo", "ask", reason, ()),)
        return ()

    def _discard(
        self, manifest: Manifest, stopping: tuple[Match, ...], *, dry_run: bool, also: Also | None = None
    ) -> Report:
        report = replace(self.report, outcome="previewed" if dry_run else "denied", matches=stopping)
        self._stage.drop_files()
        self._stage.save_manifest(manifest)
        self._record(report, "previewed" if dry_run else "denied", kept=collect.RECORD_BYTES, also=also)
        return report

    def _hold(self, manifest: Manifest, stopping: tuple[Match, ...]) -> Report:
        from interlock.gate.approvals import answers

        home, stage = self._home, self._stage
        report = replace(self.report, outcome="held", matches=stopping)
        manifest = stage.hold(manifest)
        notes = self._for_later
        asker = [self._action.agent, self._action.task, notes.get("seal"), notes.get("question")]
        if report.skill is not None:
            unsalted = tuple(replace(product, salt="") for product in report.skill.products)
            asker.append(digest([replace(report.skill, products=unsalted), self._action.args]))
        mark = digest([asker, report.rules, _essence(manifest)])
        for earlier in actions.select(home.store, "fingerprint = ? AND state = 'held'", mark):
            if self._state == "running" and _can_stand_in(home.stage(earlier.id).manifest(), manifest):
                # The earlier hold is the one that lands, so its salts are the receipt's.
                skill = report.skill and story(home, earlier).report.skill
                self._record(report := replace(report, id=earlier.id, skill=skill), "repeated")
                stage.discard()
                return replace(report, matches=answers.with_votes(home, self._policy, earlier, stopping))
        if no := answers.rejection_of(home, mark):
            return self._discard(manifest, (no.match,), dry_run=False, also=no.tell)
        kept = sum(change.after.size for change in manifest.changes if change.after)

        def hold(tx: Transaction) -> None:
            actions.advance(tx, stage.id, self._state, "held", fingerprint=mark, kept=kept)

        # A person here can approve only what is noted as `stage`, so not what a gateway holds.
        names = ["referred"] * bool(notes) + ["stage"] * ("gateway" not in notes)
        notes = notes | dict.fromkeys(names, digest_changes(manifest.changes))
        affidavit = self.purchase.holding(report, standing.bytes_written(manifest)) if self.purchase else None
        self._write(report, self._paying(hold, manifest, held=True), affidavit, **notes)
        return report

    def _record(
        self,
        report: Report,
        state: State,
        kept: int | None = None,
        also: Also | None = None,
        beside: Entry | None = None,
    ) -> None:
        def move(tx: Transaction) -> None:
            actions.advance(tx, self._stage.id, self._state, state, kept=kept)
            if also is not None:
                also(tx)

        self._write(report, move, beside)

    def _write(self, report: Report, also: Also, beside: Entry | None, **details: str) -> None:
        fields = remarks(self._decision) if self._decision else {}
        if report.outcome == "held":
            fields |= rule_hashes(self._policy, report.rules)
        entry = outcome_entry(
            self._stage.id, report, also=also, effects=self._effects, fields=fields, details=details
        )
        self._doubtful = report if report.outcome == "held" else None
        self._home.ledger.write(entry, beside)
        self._recorded, self._doubtful = report, None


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
