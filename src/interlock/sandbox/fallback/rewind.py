"""Shows changes that are already real as a stage that has yet to land, so that one judge serves both."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from interlock.model.change import Change, is_folder, parent_of
from interlock.sandbox.git.layout import git_dir_in
from interlock.sandbox.git.reader import Git
from interlock.sandbox.stage.disk import remove_tree


class Rewound:
    """Under `prefix` the workspace is as it was, mostly by links. Under `tree + prefix` it is as it is."""

    def __init__(self, scratch: str, store: str, roots: tuple[str, ...], changes: Sequence[Change]) -> None:
        self._scratch = scratch
        self.prefix, self.tree = f"{scratch}/before", f"{scratch}/after"
        self.roots = tuple(self.prefix + root for root in roots)
        self.changes = [replace(change, path=self.prefix + change.path) for change in changes]
        self.git = Git(self.roots[0], scratch, untrusted=roots[0])
        os.makedirs(self.tree + scratch)
        os.symlink("/", self.tree + self.prefix)
        changed = {change.path for change in changes}
        kept = {change.path for change in changes if change.keeps_folder} | (set(roots) - changed)
        # A linked worktree finds its repository by an absolute path, and the refs from there by `..`.
        pointer, git_dir = f"{roots[0]}/.git", git_dir_in(roots[0])
        if roots[1:] and git_dir and pointer not in changed:
            kept |= {git_dir, parent_of(git_dir)} - changed if git_dir != roots[1] else set()
            os.makedirs(self.prefix + roots[0])
            with open(self.prefix + pointer, "wb") as file:
                file.write(os.fsencode(f"gitdir: {self.prefix}{git_dir}\n"))
            changed.add(pointer)
        for folder in kept | {change.path for change in changes if is_folder(change.before)}:
            os.makedirs(self.prefix + folder, exist_ok=True)
        for change in changes:
            if change.before is not None and change.before.kind != "folder":
                os.link(store + change.path, self.prefix + change.path, follow_symlinks=False)
        for folder in kept:
            for name in os.listdir(folder):
                if (path := f"{folder}/{name}") not in changed and path not in kept:
                    os.symlink(path, self.prefix + path)

    def __enter__(self) -> "Rewound":
        return self

    def __exit__(self, *_: object) -> None:
        remove_tree(self._scratch)

    def real(self, path: str) -> str:
        return path.removeprefix(self.prefix)
