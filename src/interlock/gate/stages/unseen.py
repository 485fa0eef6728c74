"""Keeps a stage from harming the files that its command was not shown."""

import os
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from interlock.gate.stages.judge import Start, relative
from interlock.model.change import Change, is_folder, name_of, parent_of
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.sandbox.git.layout import follow_pointer, git_dir_in, read_small
from interlock.sandbox.git.reader import Git, Snapshot
from interlock.sandbox.stage.stage import Manifest, Stage
from interlock.sandbox.stage.veil import clashes, is_among, spare_hidden, upwards

_RULE = "hidden-path"
_REPLACED = (
    "A file or folder of this name exists outside the granted paths, so the command did not see it, and "
    "would replace it. Use another name, or have a person grant the path."
)
_UNSTAGED = (
    "Git took files outside the granted paths for deleted, and would record that. "
    "Name your own paths, as in `git add src`, and leave out -A and -a."
)
_PRUNED = (
    "Git took a worktree outside the granted paths for deleted, and would forget it and what is staged "
    "in it. Leave out `git worktree prune` and `git gc`."
)


def sparing(start: Start, hidden: Collection[str]) -> Start:
    def review(changes: list[Change], tree: str) -> tuple[list[Change], list[str]]:
        changes = spare_hidden(changes, tree, hidden)
        return start.review(changes, tree) if start.review else (changes, [])

    return replace(start, review=review)


def without_rebuilt(
    manifest: Manifest, effects: list[Effect], hidden: Collection[str]
) -> tuple[Manifest, list[Effect], tuple[str, ...]]:
    """A test run rewrites its caches. Where those are hidden, the old ones stay and the rest can land."""
    dropped = {each.path for each in clashes(manifest.changes, hidden) if each.on_conflict == "replace"}
    if not dropped or _holds_moved_work(manifest, dropped):
        return manifest, effects, ()
    changes = [change for change in manifest.changes if not is_among(change.path, dropped)]
    effects = [effect for effect in effects if not (effect.path and is_among(effect.path, dropped))]
    first = relative(min(dropped), manifest.roots[0]) + f" and {len(dropped) - 1:,} more" * (len(dropped) > 1)
    note = f"Build output that lies outside the granted paths was left as it was: {first}."
    return replace(manifest, changes=changes), effects, (note,)


def _holds_moved_work(manifest: Manifest, dropped: Collection[str]) -> bool:
    """A file that was moved there, as it was or edited, would be gone from both places."""
    moved = set(manifest.moved)
    names = {name_of(path) for path in moved}
    sizes = {change.before.size for change in manifest.changes if change.before and change.path in moved}
    return any(
        change.after.size in sizes or (change.before is None and name_of(change.path) in names)
        for change in manifest.changes
        if change.after and not is_folder(change.after) and is_among(change.path, dropped)
    )


def objections(stage: Stage, manifest: Manifest, hidden: Collection[str]) -> tuple[Match, ...]:
    if found := clashes(manifest.changes, hidden):
        return (Match(_RULE, "deny", _REPLACED, tuple(Effect("file.modify", each.path) for each in found)),)
    if not manifest.git_dirs:
        return ()
    changes = {change.path: change for change in manifest.changes}
    git = Git(manifest.roots[0], stage.scratch)
    for reason, effects in (
        (_PRUNED, tuple(_pruned(changes))),
        (_UNSTAGED, tuple(_unstaged(git, stage.tree, changes, hidden))),
    ):
        if effects:
            return (Match(_RULE, "deny", reason, effects),)
    return ()


def _pruned(changes: Mapping[str, Change]) -> Iterator[Effect]:
    """The worktrees that stay, while their repository forgets them."""
    for path, change in changes.items():
        entry = parent_of(path)
        if change.after is None and name_of(path) == "gitdir" and name_of(parent_of(entry)) == "worktrees":
            marker = follow_pointer(read_small(path), entry)
            repository = changes.get(parent_of(parent_of(entry)))
            if marker not in changes and os.path.isfile(marker) and (not repository or repository.after):
                yield Effect("git.update", parent_of(marker))


def _unstaged(
    git: Git, tree: str, changes: Mapping[str, Change], hidden: Collection[str]
) -> Iterator[Effect]:
    """The hidden files whose entries change in the index of a repository around them."""
    for work_tree in sorted({folder for path in hidden for folder in upwards(parent_of(path))}):
        git_dir = git_dir_in(work_tree)
        if git_dir is None or f"{git_dir}/index" not in changes:
            continue
        before, after = Snapshot(git, git_dir).index, Snapshot(git, git_dir, changes, tree).index
        paths = (f"{work_tree}/{name}" for name, blob in before.items() if after.get(name) != blob)
        yield from (Effect("git.update", path) for path in paths if is_among(path, hidden))
