"""Finds the changes that would make git run a program outside the sandbox."""

import os
import re
from collections.abc import Iterator

from interlock.formats.git_settings import runs_program
from interlock.model.change import Change, is_folder, is_within, name_of, parent_of
from interlock.sandbox.git.layout import common_dir, follow_pointer, git_dir_in, read_small
from interlock.sandbox.git.reader import GitError, Repositories

_CONFIG_BYTES = 16 << 20
_TODO_LISTS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
# The message differs between versions. Nothing that a shell expands, or that ends the quotes, can be in it.
_LFS_HOOK = (
    rb"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| "
    rb"""\{ (?:echo|printf) >&2(?: "(?:[\w .,;'()/-]|\\n|%s)*")+; exit 2; \}\n"""
    rb'git lfs (?:pre-push|post-checkout|post-commit|post-merge) "\$@"\n'
)


def changed_programs(repositories: Repositories, workspace: str) -> Iterator[tuple[str, str]]:
    """Yield each such path with a description."""
    if all(change.keeps_folder and change.path == workspace for change in repositories.changes.values()):
        return
    hooks, includes = _named_by_repository(repositories, workspace)
    for path, change in repositories.changes.items():
        git_dir = repositories.owners.get(path)
        if git_dir is None and not (hooks or includes or path.endswith("/.git")):
            continue
        if path == git_dir and change.keeps_folder and not os.path.lexists(f"{path}/HEAD"):
            yield from _dormant_programs(repositories, path)
        if change.only_touches or (git_dir is not None and repositories.changes[git_dir].after is None):
            continue
        name = path[len(git_dir) + 1 :] if git_dir else ""
        if name in ("config", "config.worktree") or path in includes:
            yield from _changed_settings(repositories, change)
        elif is_folder(change.after or change.before):
            continue
        elif is_within(name, "hooks") or any(is_within(path, hook) for hook in hooks):
            if not path.endswith(".sample") and not _adds_lfs_hook(repositories, change):
                yield path, "a hook"
        elif (name == "commondir" or name_of(path) == ".git") and _points_away(repositories, change):
            yield path, "which git directory is used"
        elif name in _TODO_LISTS and re.search(
            rb"(?m)^\s*(x|exec)\s", repositories.content_after(path) or b""
        ):
            yield path, "a command that `git rebase --continue` runs"


def _adds_lfs_hook(repositories: Repositories, change: Change) -> bool:
    """Git LFS adds its hooks unasked, the first time that it is used in a repository."""
    if change.before is not None or change.after is None or change.after.kind != "file":
        return False
    return bool(re.fullmatch(_LFS_HOOK, repositories.content_after(change.path) or b""))


def _changed_settings(repositories: Repositories, change: Change) -> Iterator[tuple[str, str]]:
    if change.after is not None and change.after.kind != "file":
        yield change.path, "where the settings are read from"
        return
    try:
        old = set(repositories.git.settings(read_small(change.path, _CONFIG_BYTES)))
        new = set(repositories.git.settings(repositories.content_after(change.path) or b""))
    except GitError:
        yield change.path, "settings that git cannot parse"
        return
    for key in sorted({key for key, value in old ^ new if runs_program(key, value)}):
        yield change.path, f"the setting {key}"


def _dormant_programs(repositories: Repositories, git_dir: str) -> Iterator[tuple[str, str]]:
    """What was put in a folder before a HEAD made it a repository has never been judged."""
    if f"{git_dir}/HEAD" in repositories.changes and name_of(git_dir) != ".git":
        yield git_dir, "an existing folder becomes a repository"


def _points_away(repositories: Repositories, change: Change) -> bool:
    """A new worktree or submodule points at a git directory on the stage, which is judged like the rest."""
    if change.after is None:
        return False
    if change.after.kind != "file":
        return True
    target = follow_pointer(repositories.content_after(change.path) or b"", parent_of(change.path))
    return repositories.owners.get(target) != target


def _named_by_repository(repositories: Repositories, workspace: str) -> tuple[list[str], list[str]]:
    """Hooks and included settings that the workspace's repository keeps among ordinary files."""
    git_dir = git_dir_in(workspace)
    if git_dir is None:
        return [], []
    common = common_dir(git_dir)
    hooks, includes = [], []
    folder = f"{common}/hooks"
    if os.path.isdir(folder):
        links = [item.path for item in os.scandir(folder) if item.is_symlink()]
        hooks = [os.path.realpath(link) for link in links + [folder] * os.path.islink(folder)]
    config = read_small(f"{common}/config", _CONFIG_BYTES)
    if re.search(rb"(?i)hookspath|\[\s*include", config):
        for key, value in repositories.git.settings(config):
            if key == "core.hookspath":
                # Husky keeps its launchers in `_`, and the hooks that they run in the folder above.
                hooks.append(os.path.realpath(os.path.join(workspace, value)).removesuffix("/_"))
            elif key.startswith("include"):
                includes.append(os.path.realpath(os.path.join(common, value)))
    return [hook for hook in hooks if not is_within(workspace, hook)], includes
