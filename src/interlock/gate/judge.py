"""Reads a stage whose command has ended, and works out its effects."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from interlock.effects.observe import observe
from interlock.effects.rebuildable import find_rebuildable
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.model.action import Action
from interlock.model.change import Change, Entry, is_folder, is_within, parent_of
from interlock.model.effect import Effect
from interlock.model.errors import StageError
from interlock.model.report import Changes
from interlock.model.settings import StageSettings
from interlock.sandbox.facts import StageFacts
from interlock.sandbox.git.layout import find_git_dirs
from interlock.sandbox.git.reader import Git, Repositories
from interlock.sandbox.git.state import FirstIndex, annotate
from interlock.sandbox.stage.journal import landed_manifest
from interlock.sandbox.stage.scan import Period, Scan
from interlock.sandbox.stage.stage import Manifest, Stage

_SCRATCH_MS = 2 * 3600 * 1000
"""For this long, what an agent has made counts as its own scratch work."""


class Start(Struct, frozen=True):
    """How things stood when a command began."""

    roots: tuple[str, ...]
    period: Period
    landing: int
    index: FirstIndex


def judge(
    home: Home, stage: Stage, action: Action, start: Start, named: Collection[str], settings: StageSettings
) -> tuple[Manifest, list[Effect]]:
    workspace = action.workspace
    scan = Scan(stage.tree, start.period, _landed(home, workspace, "landing > ?", start.landing))
    changes = scan.changes(start.roots)
    owners = find_git_dirs(changes, stage.tree, start.roots)
    repositories = Repositories(Git(workspace, stage.scratch), stage.tree, changes, owners)
    changes, refs = annotate(repositories, start.index, scan.is_recent)
    facts = StageFacts(repositories, workspace, refs)

    rebuildable = find_rebuildable(changes, workspace, settings, facts)
    changes = stage.seal(
        replace(change, on_conflict="replace") if change.path in rebuildable else change for change in changes
    )
    effects = observe(
        changes,
        facts,
        rebuildable=rebuildable,
        named=named,
        own_files=cache(lambda: _own_files(home, action)),
    )
    stage.save_excerpts(change for change in changes if is_worth_a_diff(change, owners.get(change.path)))
    return Manifest(start.roots, start.period.start, changes, sorted(set(owners.values())), refs), effects


def is_worth_a_diff(change: Change, git_dir: str | None) -> bool:
    if change.on_conflict == "replace" or change.only_touches:
        return False
    if git_dir is None:
        return not is_folder(change.after or change.before)
    name = change.path[len(git_dir) + 1 :]
    return change.after is not None and name.startswith(("config", "hooks/")) and not name.endswith(".sample")


def _landed(home: Home, workspace: str, condition: str, *parameters: object) -> Iterator[Change]:
    condition = f"workspace = ? AND landing IS NOT NULL AND kept IS NOT NULL AND {condition} ORDER BY landing"
    for row in actions.select(home.store, condition, actions.key(workspace), *parameters):
        with suppress(StageError):
            yield from landed_manifest(home.stage(row.id)).changes


def _own_files(home: Home, action: Action) -> dict[str, Entry]:
    own: dict[str, Entry] = {}
    recent = "agent = ? AND state = 'committed' AND landed > ?"
    for change in _landed(home, action.workspace, recent, action.agent, actions.now_ms() - _SCRATCH_MS):
        mine, found = own.pop(change.path, None), change.before
        untouched = found is None or (
            mine is not None and (mine.size, mine.mtime) == (found.size, found.mtime)
        )
        if change.after is not None and untouched:
            own[change.path] = change.after
    return own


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
        elif effect.kind in paths:
            paths[effect.kind].append(effect)
    created, modified, deleted = (_innermost(found, workspace) for found in paths.values())
    return Changes(created, modified, deleted, git)


def _innermost(effects: Iterable[Effect], workspace: str) -> list[str]:
    found = {effect.path for effect in effects if effect.path}
    return sorted(relative(path, workspace) for path in found - {parent_of(path) for path in found})
