"""Turns what a command did to the real workspace into a landed stage, and judges it after the fact.

The caller holds the workspace's lock.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from interlock.effects.observe import through_links
from interlock.effects.rebuildable import find_rebuildable
from interlock.gate import actions, standing
from interlock.gate.calls import saved
from interlock.gate.home import Home
from interlock.gate.reading.explain import describe_matches
from interlock.gate.records import record_outcome
from interlock.gate.running.request import Request
from interlock.gate.stages.judge import (
    Scene,
    assess,
    command_digest,
    own_files,
    relative,
    summarise,
    worth_a_diff,
)
from interlock.gate.stages.landing import changes_something, committing
from interlock.model.change import Change, Entry
from interlock.model.effect import Effect
from interlock.model.report import Report
from interlock.sandbox.facts import StageFacts, protected_links
from interlock.sandbox.fallback.rewind import Rewound
from interlock.sandbox.fallback.snapshot import Listing, Snapshot
from interlock.sandbox.git.reader import Git, Repositories
from interlock.sandbox.git.state import FirstIndex
from interlock.sandbox.stage.stage import Manifest, Stage
from interlock.store import Transaction


def snapshot_of(home: Home, workspace: str, id: str) -> Snapshot:
    return Snapshot(home.folder_for("confined", workspace), id)


def prepare(request: Request) -> None:
    home, id, place, settings = request.home, request.id, request.place, request.policy.settings
    workspace = place.workspace
    facts = StageFacts(Repositories(Git(workspace, home.stage(id).scratch), "", (), {}), workspace, {})

    def skip(folders: Sequence[Change]) -> Collection[str]:
        # A precious folder can lie anywhere in a rebuildable one, and a branch can have any name.
        asked = [folder for folder in folders if "/.git/" not in folder.path and not settings.stage.precious]
        return find_rebuildable(asked, workspace, settings.stage, facts)

    with snapshot_of(home, workspace, id) as snapshot:
        snapshot.take(place.roots, skip, settings.undo.max_megabytes)
    home.store.write(lambda tx: actions.advance(tx, id, "allowed", "allowed", call=saved.SNAPSHOT, kept=0))


def wind_up(home: Home, workspace: str, report: Report, request: Request | None = None) -> Report:
    """Record the outcome. Without the request, as after a crash, nothing is judged."""
    with snapshot_of(home, workspace, report.id) as snapshot:
        return _wind_up(home, workspace, snapshot, report, request)


def _wind_up(
    home: Home, workspace: str, snapshot: Snapshot, report: Report, request: Request | None
) -> Report:
    stage = home.stage(report.id)
    listing = snapshot.listing()
    stage.drop_files()
    manifest = Manifest(listing.roots, listing.started, snapshot.changes(listing, stage.tree))
    effects: list[Effect] = []
    if manifest.changes:
        manifest, effects = _judge(stage, manifest, request)
    written = standing.bytes_written(manifest)
    notes = (*report.notes, *_warnings(request, effects, written), *_not_kept(listing, manifest))
    report = replace(report, changes=summarise(effects, workspace), notes=notes)
    if changed := changes_something(manifest):
        stage.save_excerpts(worth_a_diff(manifest), landed=True)
        stage.sync(Change(change.path, None, change.before) for change in manifest.changes)
        saved.mark_landed(stage, manifest)

    pay = request and standing.landing(
        home, request.policy, stage.id, request.action, effects, written, real=True
    )

    def commit(tx: Transaction) -> None:
        if pay:
            pay(tx)
        actions.advance(tx, stage.id, "allowed", "allowed", call=None)
        committing(stage.id, manifest, "allowed")(tx)

    record_outcome(home, stage.id, report, also=commit, effects=effects)
    snapshot.drop()
    if not changed:
        stage.discard()
    return report


def _judge(stage: Stage, manifest: Manifest, request: Request | None) -> tuple[Manifest, list[Effect]]:
    command = command_digest(request.action, {change.path for change in manifest.changes}) if request else ""
    with Rewound(stage.scratch, stage.tree, manifest.roots, manifest.changes) as view:

        def own() -> Sequence[dict[str, Entry]]:
            found = own_files(request.home, request.action, command) if request else ({}, {})
            return [{view.prefix + path: entry for path, entry in files.items()} for files in found]

        seen, effects = assess(
            replace(manifest, roots=view.roots, changes=view.changes),
            Scene(view.git, view.tree, FirstIndex(stage.scratch), lambda entry: False),
            request.policy.settings.stage if request else None,
            {view.prefix + path for path in request.prediction.named} if request else (),
            own,
        )
    real = view.real
    return replace(
        manifest,
        changes=[replace(change, path=real(change.path)) for change in seen.changes],
        git_dirs=list(map(real, seen.git_dirs)),
        refs={real(git_dir): moves for git_dir, moves in seen.refs.items()},
        command=command,
        moved=list(map(real, seen.moved)),
    ), [replace(effect, path=effect.path and real(effect.path)) for effect in effects]


def _warnings(request: Request | None, effects: list[Effect], written: int) -> list[str]:
    if request is None or not effects:
        return []
    place, id = request.place, request.id[:12]
    links = protected_links(place.workspace, place.user_home, place.state)
    effects = effects + through_links(effects, links)
    decision = standing.decide_observed(
        request.home, request.policy, request.action, effects, written=written
    )
    if decision.verdict == "allow":
        return []
    return [
        "A stage would have held these changes back. At the level `confined` they are already real.",
        *describe_matches(decision.matches, place.workspace, 5),
        f"Tell a person. `interlock show {id}` shows them, and `interlock undo {id}` takes them back.",
    ]


def _not_kept(listing: Listing, manifest: Manifest) -> list[str]:
    gone = [change.path for change in manifest.changes if change.path in listing.skipped and not change.after]
    names = ", ".join(relative(path, listing.roots[0]) for path in gone[:5]) + ", …" * (len(gone) > 5)
    return [f"An undo would not refill what a build makes again: {names}."] if gone else []
