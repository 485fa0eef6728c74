"""Answers a prediction's questions about this machine's files and repositories."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from interlock.sandbox.git.layout import enclosing_work_tree, git_dir_in
from interlock.sandbox.git.reader import Git, GitError, Snapshot, few, lines, split
from interlock.sandbox.stage.entries import open_file

_Status = Literal["modified", "assumed", "staged", "added", "unmerged", "untracked", "ignored"]
_STATUSES: dict[str, _Status] = {"??": "untracked", "!!": "ignored", "A ": "added", "M ": "staged"}
_STATUSES |= dict.fromkeys(("UU", "AA", "AU", "UA", "DU", "UD"), "unmerged")


class RealFiles:
    def kind(self, path: str) -> Literal["file", "folder", "link"] | None:
        try:
            mode = os.lstat(path).st_mode
        except (OSError, ValueError):
            return None
        return "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "file"

    def listdir(self, path: str) -> list[str]:
        try:
            return os.listdir(path)
        except (OSError, ValueError):
            return []

    def resolve(self, path: str) -> str:
        return path if "\0" in path else os.path.realpath(path)


class RealRepositories:
    def __init__(self, workspace: str, state: str) -> None:
        self._workspace = workspace
        self._state = state

    @contextmanager
    def _open(self, root: str) -> Iterator[Snapshot]:
        try:
            # In Interlock's home, no confined command can slip a setting into the made-up directory.
            os.makedirs(self._state, 0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="git-", dir=self._state) as scratch:
                yield Snapshot(Git(self._workspace, scratch), git_dir_in(root) or root)
        except OSError as error:
            raise GitError(f"cannot read the repository in {root}: {error.strerror}") from error

    def start(self, path: str, size: int) -> bytes:
        with suppress(OSError):
            if os.path.isfile(path):
                with open_file(path) as file:
                    return file.read(size)
        return b""

    def work_tree(self, folder: str) -> str | None:
        return enclosing_work_tree(folder)

    def uncommitted(self, root: str, paths: Sequence[str]) -> dict[str, _Status]:
        with self._open(root) as snapshot:
            if hidden := _hidden(snapshot, root, paths):
                snapshot = snapshot.with_index(snapshot.read(f"{snapshot.git_dir}/index"))
                for option in ("--no-assume-unchanged", "--no-skip-worktree"):
                    words = ("-C", root, "--work-tree=.", "update-index", option, "-z", "--stdin")
                    snapshot.run(*words, feed=lines(hidden, b"\0"))
            listing = snapshot.run(
                *("-C", root, "--work-tree=.", "-c", f"core.excludesFile={snapshot.common}/info/exclude"),
                *("-c", "core.fileMode=false", "status", "--porcelain", "-z", "--no-renames"),
                # To look into a submodule, git would start another git, which reads the real settings.
                *("--ignore-submodules=all", "--untracked-files=normal", "--ignored=matching"),
                *("--", *_names(root, paths)),
            )
        return {
            os.path.join(root, row[3:].rstrip("/")): _STATUSES.get(row[:2]) or hidden.get(row[3:], "modified")
            for row in split(listing)
            if row[:2] != "D "
        }

    def tracked(self, root: str, paths: Sequence[str]) -> list[str]:
        with self._open(root) as snapshot:
            listing = snapshot.run("ls-files", "-z", "--", *_names(root, paths))
        return [os.path.join(root, name) for name in split(listing)]

    def refs(self, root: str) -> Mapping[str, str]:
        with self._open(root) as snapshot:
            return snapshot.refs

    def stashes(self, root: str) -> int:
        with self._open(root) as snapshot:
            return len(snapshot.stashes)

    def is_merged(self, root: str, ref: str, without: frozenset[str]) -> bool:
        with self._open(root) as snapshot:
            refs = snapshot.refs
            others = [
                tip
                for name, tip in refs.items()
                if name not in without and name != "refs/stash" and not tip.startswith("ref: ")
            ]
            return not snapshot.walk([ref], others, "--max-count=1")


def _hidden(snapshot: Snapshot, root: str, paths: Sequence[str]) -> dict[str, _Status]:
    """The files whose edits `git status` is told to overlook. A reset spares skip-worktree ones."""
    return {
        row[2:]: "assumed" if row[0] == "h" else "ignored"
        for row in split(snapshot.run("ls-files", "-v", "-z", "--", *_names(root, paths)))
        if row[0] in "hsS" and os.path.lexists(os.path.join(root, row[2:]))
    }


def _names(root: str, paths: Sequence[str]) -> list[str]:
    return [os.path.relpath(path, root) for path in few(paths)]
