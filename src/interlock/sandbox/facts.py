"""Answers the judge's questions about the workspace, the stage and git."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from interlock.model.change import Entry, is_within, parent_of
from interlock.sandbox.git.content import WorkTree
from interlock.sandbox.git.history import removed_history
from interlock.sandbox.git.layout import git_dir_in
from interlock.sandbox.git.programs import changed_programs
from interlock.sandbox.git.reader import GitError, Repositories
from interlock.sandbox.machine import RealFiles
from interlock.sandbox.stage.entries import digest_of, open_file
from interlock.sandbox.stage.stage import RefMoves

_HOST_FOLDERS = (".claude", ".codex", ".gemini", ".cursor", ".copilot", ".github", ".github/copilot")
_HOST_FILES = """settings.json settings.local.json config.toml config.json hooks.json mcp.json mcp-config.json
    cli.json trustedFolders.json hooks""".split()


def protected_links(workspace: str, user_home: str, state: str) -> dict[str, str]:
    """Where those settings really are that a link leads into the workspace, as with a dotfiles repository."""
    listdir = RealFiles().listdir
    names = [name for name in listdir(workspace) if name.startswith(".env")]
    paths = [f"{workspace}/{name}" for name in (*names, "interlock.toml", ".mcp.json")]
    paths += [f"{state}/policy.toml", f"{user_home}/.claude.json"]
    for folder in (f"{top}/{host}" for top in (workspace, user_home) for host in _HOST_FOLDERS):
        if os.path.lexists(folder):
            paths += [f"{folder}/{name}" for name in _HOST_FILES]
            paths += [f"{folder}/hooks/{name}" for name in listdir(f"{folder}/hooks")]
            paths += [f"{folder}/rules"] * folder.endswith("/.codex")
    targets = {path: os.path.realpath(path) for path in paths}
    return {path: real for path, real in targets.items() if real != path and is_within(real, workspace)}


class StageFacts:
    def __init__(self, repositories: Repositories, workspace: str, refs: dict[str, RefMoves]) -> None:
        self._repositories = repositories
        self._workspace = workspace
        self._work_trees: dict[str, WorkTree | None] = {}
        self.git_dirs = repositories.owners
        self.refs = refs

    def _place(self, path: str, staged: bool) -> str:
        return self._repositories.tree + path if staged else path

    def exists(self, path: str, *, staged: bool) -> bool:
        return os.path.lexists(self._place(path, staged))

    def digest(self, path: str, entry: Entry, *, staged: bool) -> str:
        if len(entry.digest) == 64:
            return entry.digest
        with suppress(OSError):
            return digest_of(self._place(path, staged), entry)
        return ""

    def content(self, path: str, limit: int, *, staged: bool) -> bytes:
        with suppress(OSError), open_file(self._place(path, staged)) as file:
            return file.read(limit)
        return b""

    def _work_tree(self, folder: str) -> WorkTree | None:
        below = []
        while folder not in self._work_trees:
            if (git_dir := git_dir_in(folder)) is not None:
                self._work_trees[folder] = WorkTree(self._repositories, folder, git_dir)
            elif not folder:
                self._work_trees[folder] = None
            else:
                below.append(folder)
                folder = parent_of(folder)
        self._work_trees.update(dict.fromkeys(below, self._work_trees[folder]))
        return self._work_trees[folder]

    def _ask(
        self, question: Callable[[WorkTree, Sequence[str]], set[str]], paths: Iterable[str], *, in_doubt: bool
    ) -> set[str]:
        """Ask each path's own repository. `in_doubt` is the cautious answer, for when git fails."""
        groups: dict[WorkTree, list[str]] = {}
        for path in paths:
            if (work_tree := self._work_tree(parent_of(path))) is not None:
                groups.setdefault(work_tree, []).append(path)
        answer: set[str] = set()
        for work_tree, group in groups.items():
            try:
                answer |= question(work_tree, group)
            except GitError:
                answer.update(group if in_doubt else ())
        return answer

    def tracked(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.tracked, paths, in_doubt=True)

    def committed(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.committed, paths, in_doubt=False)

    def saved(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.saved, paths, in_doubt=False)

    def checked_out(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.checked_out, paths, in_doubt=False)

    def reset(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.reset, paths, in_doubt=True)

    def written_by_git(self, paths: Iterable[str]) -> set[str]:
        return self._ask(WorkTree.written_by_git, paths, in_doubt=True)

    def removed_history(self) -> Iterable[tuple[str, str]]:
        return removed_history(self._repositories, self.refs)

    def changed_programs(self) -> Iterable[tuple[str, str]]:
        return changed_programs(self._repositories, self._workspace)
