"""Reads a stage whose command has ended, and works out its effects."""

import os
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from interlock.effects.observe import THROUGH_LINK, is_own, moved_paths, observe, through_links
from interlock.effects.rebuildable import find_rebuildable
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.records import digest
from interlock.model.action import Action
from interlock.model.change import Change, Entry, is_folder, is_within, parent_of
from interlock.model.effect import Effect
from interlock.model.errors import StageError
from interlock.model.report import Changes
from interlock.model.settings import StageSettings
from interlock.sandbox.facts import StageFacts, protected_links
from interlock.sandbox.git.layout import find_git_dirs, owners_among
from interlock.sandbox.git.reader import Git, Repositories
from interlock.sandbox.git.state import FirstIndex, annotate
from interlock.sandbox.stage.disk import syncing
from interlock.sandbox.stage.entries import with_digest
from interlock.sandbox.stage.journal import landed_manifest
from interlock.sandbox.stage.scan import Period, Scan
from interlock.sandbox.stage.stage import Manifest, Stage

_MANY_FILES = 1000
"""More go to disk while they are judged."""
_SCRATCH_MS = 2 * 3600 * 1000
"""For this long, what an agent has made counts as its own scratch work."""


class Start(Struct, frozen=True):
    """How things stood when a command began."""

    roots: tuple[str, ...]
    period: Period
    landing: int
    index: FirstIndex
    review: Callable[[list[Change], str], tuple[list[Change], list[str]]] | None = None
    """For a copy from a live stage: `LiveStage.review`."""
    command: str = ""
    """For a later landing of a command's processes, the digest that its first one had."""


def judge(
    home: Home,
    stage: Stage,
    action: Action,
    start: Start,
    named: Collection[str],
    settings: StageSettings,
    *,
    dry_run: bool,
) -> tuple[Manifest, list[Effect]]:
    workspace = action.workspace
    meanwhile = _landed(home, workspace, "landing > ?", start.landing)
    scan = Scan(stage.tree, start.period, (change for landed in meanwhile for change in landed.changes))
    changes = scan.changes(start.roots)
    changes, grown = start.review(changes, stage.tree) if start.review else (changes, [])
    command = start.command or command_digest(action, {change.path for change in changes})
    is_large = not dry_run and sum(change.after is not None for change in changes) > _MANY_FILES
    with syncing(stage.folder) if is_large else nullcontext():
        manifest, effects = assess(
            Manifest(start.roots, start.period.start, changes, command=command, grown=grown),
            Scene(Git(workspace, stage.scratch), stage.tree, start.index, scan.is_recent),
            settings,
            named,
            partial(own_files, home, action, command),
        )
    if effects:
        effects += through_links(effects, protected_links(workspace, os.path.expanduser("~"), home.path))
    logs = set(grown)
    stage.save_excerpts(change for change in worth_a_diff(manifest) if change.path not in logs)
    return manifest, effects


class Scene(Struct, frozen=True):
    """Where changes that have not landed can be looked at."""

    git: Git
    tree: str
    """Holds the new content, each file at its absolute path."""
    index: FirstIndex
    is_recent: Callable[[Entry], bool]


def assess(
    scanned: Manifest,
    scene: Scene,
    settings: StageSettings | None,
    named: Collection[str],
    own: Callable[[], Sequence[Mapping[str, Entry]]],
) -> tuple[Manifest, list[Effect]]:
    """Complete a manifest, and observe its effects. Without `settings`, nothing counts as rebuildable."""
    workspace = scene.git.workspace
    owners = find_git_dirs(scanned.changes, scene.tree, scanned.roots)
    repositories = Repositories(scene.git, scene.tree, scanned.changes, owners)
    changes, refs = annotate(repositories, scene.index, scene.is_recent)
    facts = StageFacts(repositories, workspace, refs)
    rebuildable = find_rebuildable(changes, workspace, settings, facts) if settings else set()
    changes = [_sealed(change, scene.tree, is_rebuildable=change.path in rebuildable) for change in changes]
    effects = observe(changes, facts, rebuildable=rebuildable, named=named, own_files=own)
    git_dirs = sorted(set(owners.values()))
    return replace(
        scanned, changes=changes, git_dirs=git_dirs, refs=refs, moved=moved_paths(effects)
    ), effects


def _sealed(change: Change, tree: str, *, is_rebuildable: bool) -> Change:
    """With a digest of the new content, so that a later edit can be told from it."""
    if is_rebuildable:
        return replace(change, on_conflict="replace")
    if change.after is None or change.on_conflict == "replace":
        return change
    return replace(change, after=with_digest(tree + change.path, change.after))


def command_digest(action: Action, changed: Container[str]) -> str:
    """A command whose script file has been edited is another command."""
    if action.skill is not None:
        return digest([action.tool, action.skill, action.args])
    words = action.argv if action.script is None else re.split(r"""[\s;&|()'"]+""", action.script)
    paths = sorted({os.path.normpath(os.path.join(action.cwd, word)) for word in words})
    versions = []
    for path in paths:
        with suppress(OSError, ValueError):
            if path not in changed and os.path.isfile(path):
                versions.append(str(os.stat(path).st_mtime_ns))
    return digest([action.cwd, action.script, action.argv, versions])


def worth_a_diff(manifest: Manifest) -> Iterator[Change]:
    owners = owners_among(manifest)
    return (change for change in manifest.changes if is_worth_a_diff(change, owners.get(change.path)))


def is_worth_a_diff(change: Change, git_dir: str | None) -> bool:
    if change.on_conflict == "replace" or change.only_touches:
        return False
    if git_dir is None:
        return not is_folder(change.after or change.before)
    name = change.path[len(git_dir) + 1 :]
    return change.after is not None and name.startswith(("config", "hooks/")) and not name.endswith(".sample")


def _landed(home: Home, workspace: str, condition: str, *parameters: object) -> Iterator[Manifest]:
    condition = f"workspace = ? AND landing IS NOT NULL AND kept IS NOT NULL AND {condition} ORDER BY landing"
    for row in actions.select(home.store, condition, actions.key(workspace), *parameters):
        with suppress(StageError):
            yield landed_manifest(home.stage(row.id))


def own_files(home: Home, action: Action, command: str) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """The files that the agent has just made, and those of them that only this command has written."""
    own: dict[str, Entry] = {}
    outputs: dict[str, Entry] = {}
    # A server's files stay its own for as long as it runs.
    recent = "agent = ? AND state = 'committed' AND (landed > ? OR ? IN (id, follows))"
    first = None if action.tool else (action.args or {}).get("follows")
    for landed in _landed(
        home, action.workspace, recent, action.agent, actions.now_ms() - _SCRATCH_MS, first
    ):
        # What came from someone else's files or from a stash is not of the agent's making.
        moved = set(landed.moved)
        is_new = not any("refs/stash" in moves for moves in landed.refs.values()) and all(
            is_own(change, own) for change in landed.changes if change.path in moved
        )
        for files, counts in ((own, is_new), (outputs, is_new and landed.command == command)):
            for change in landed.changes:
                if change.after is not None and counts and (change.before is None or is_own(change, files)):
                    files[change.path] = change.after
                else:
                    files.pop(change.path, None)
    return own, outputs


def relative(path: str, workspace: str) -> str:
    return path[len(workspace) + 1 :] or "." if is_within(path, workspace) else path


def summarise(effects: Sequence[Effect], workspace: str) -> Changes:
    paths: dict[str, list[Effect]] = {"file.create": [], "file.modify": [], "file.delete": []}
    git = []
    for effect in effects:
        if effect.kind == "git.update" and effect.target in ("created", "deleted"):
            paths["file.create" if effect.target == "created" else "file.delete"].append(effect)
        elif effect.kind == "git.update":
            git.append(f"{relative(effect.path or '', workspace)}: {effect.target}")
        elif effect.kind in paths and effect.target != THROUGH_LINK:
            paths[effect.kind].append(effect)
    created, modified, deleted = (_innermost(found, workspace) for found in paths.values())
    return Changes(created, modified, deleted, git)


def _innermost(effects: Iterable[Effect], workspace: str) -> list[str]:
    found = {effect.path for effect in effects if effect.path}
    return sorted(relative(path, workspace) for path in found - {parent_of(path) for path in found})
