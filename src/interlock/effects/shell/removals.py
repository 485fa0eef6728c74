"""What it means to remove, empty or copy a path where no stage will show the result."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from interlock.effects.shell import limits
from interlock.effects.shell.context import Context, Repositories
from interlock.effects.shell.disk import Disk, known_folder
from interlock.effects.shell.losses import FILES, Losses, Step
from interlock.effects.shell.selections import Selection
from interlock.effects.shell.trees import Item, Trees
from interlock.effects.shell.values import Argv, Value
from interlock.model.effect import UNKNOWN_TEXT
from interlock.model.errors import StageError

if TYPE_CHECKING:
    from interlock.effects.shell.report import Report

LISTED = "./" + UNKNOWN_TEXT
"""Stands for the names that git lists, until a command would destroy them."""
_IN_GIT_DIRECTORY = re.compile(r"(.*?/\.git)(?:/(.*))?", re.DOTALL)
_GIT_PROGRAMS = re.compile(r"(?:modules/.*/)?(?:config(?:\.worktree)?|hooks(?:/(?!.*\.sample$).*)?)")
_GIT_STATE = re.compile(
    r".*\.(?:lock|sample|pid|log|swp)|[A-Z_]+_(?:HEAD|MSG|EDITMSG|MODE)|description|index"
    r"|(?:info|rebase-merge|rebase-apply|sequencer|rr-cache|refs/remotes)(?:/.*)?"
)


class Removals:
    def __init__(
        self, report: Report, context: Context, repositories: Repositories, disk: Disk, work: limits.Work
    ) -> None:
        self._report = report
        self._places = report.places
        self._disk = disk
        self._work = work
        self.repositories = repositories
        self.trees = Trees(context, repositories, disk, self._places.workspace)
        self.losses = Losses(repositories, self.trees, work, lambda: report.committed)
        self.listings: dict[Argv, Callable[[], list[str]]] = {}
        """For each command that printed `LISTED`, how to get the names."""
        self.exhausted: set[Argv] = set()
        """Searches that listed every match. What else they print can only be a file made by then."""
        self.stashes: dict[str, list[tuple[str, Selection]]] = {}
        """For each repository, the stashes that the script has made, the latest first."""
        self.applied: set[tuple[str, int]] = set()
        """The older stashes that it has applied."""
        self.new_repositories: set[str] = set()
        self.removed_refs: set[str] = set()

    def expand(self, word: Value) -> list[Value]:
        """The words that a word from git's own listings stands for. Any other word stays as it is."""
        filters = self._report.filters
        sources = word.sources - filters.keys()
        if LISTED not in word.text or not sources or not sources <= self.listings.keys():
            return [word]
        try:
            names = [name for source in sorted(sources) for name in self.listings[source]()]
        except StageError:
            return [word]
        self._work.spend(len(names) // 8)
        tests = [filters[source] for source in word.sources - sources]
        kept = [name for name in names if all(test(name) is not False for test in tests)]
        return [Value(word.text.replace(LISTED, "./" + name)) for name in kept]

    def remove(self, path: str, word: Value, argv: Argv, *, recursive: bool, moved: bool) -> set[str]:
        """Record what goes with a path, and return the path's own further traits."""
        marks = {"moved"} if moved else set()
        wild = UNKNOWN_TEXT in path
        if wild and self._matches_nothing_yet(word):
            return {"scratch"}
        self.losses.add(Step(FILES, Selection((path,)), argv=argv, single=not recursive and not wild))
        traits = self._places.traits(path)
        if not traits.isdisjoint(("vital", "temporary", "rebuildable")):
            return marks
        for guarded in self._places.guarded_in(path) if recursive else ():
            self._report.touch("file.delete", guarded, argv, {"folder"})
        item = self.trees.item(path)
        if item.rebuildable or (wild and self.trees.is_leftover(path)):
            return marks | {"rebuildable" if item.rebuildable else "temporary"}
        self.in_git_directory(path, argv, removes=True)
        if wild or (recursive and item.kind == "folder" and not path.endswith("/.git")):
            selection, cut = Selection((path,)), len(self.trees.cut_short)
            for each in self.trees.below(known_folder(path)):
                if not wild or (selection.has(each.path) and (recursive or each.kind != "folder")):
                    self._work.spend(1)
                    self._report.touch("file.delete", each.path, argv, marks | self._marks(each))
                    if each.path.endswith("/.git") and not moved:
                        self.in_git_directory(each.path, argv, removes=True)
            if len(self.trees.cut_short) > cut and "outside" not in traits:
                self._report.unknown(f"more than {limits.REMOVED_ENTRIES:,} files to look through", argv)
        return marks if wild else marks | self._marks(item)

    def _matches_nothing_yet(self, word: Value) -> bool:
        sources = word.sources - self._report.filters.keys()
        return bool(sources) and sources <= self.exhausted

    def _marks(self, item: Item) -> set[str]:
        if item.kind == "file" and not item.rebuildable and self._places.is_inside(item.path):
            self.losses.risk_file(item.path)
        holds = {
            "folder": item.kind == "folder",
            "rebuildable": item.rebuildable,
            "scratch": item.kind is None and self._places.is_inside(item.path),
            "temporary": self.trees.is_leftover(item.path),
        }
        return {trait for trait, applies in holds.items() if applies}

    def wipe(self, path: str, word: Value, argv: Argv) -> None:
        """The file stays, but what it holds is discarded."""
        wild, selection = UNKNOWN_TEXT in path, Selection((path,))
        if wild and self._matches_nothing_yet(word):
            return
        self.losses.add(Step(FILES, selection, kind="file.modify", argv=argv, single=not wild))
        if self._places.is_inside(path):
            for item in self.trees.below(known_folder(path)) if wild else [self.trees.item(path)]:
                if selection.has(item.path):
                    self._marks(item)

    def arrive(self, folder: str, target: str, argv: Argv) -> None:
        """A folder's content is copied or moved to `target`, where it may land on settings."""
        for item in self.trees.below(folder):
            path = target + item.path[len(folder) :]
            if item.kind != "folder" and "/." in path:
                kind = "file.modify" if self._disk.real_kind(path) else "file.create"
                self._report.touch(kind, path, argv, set())
                self.in_git_directory(path, argv, removes=False)

    def save_edits(self, cwd: str, patch: str) -> None:
        """The edits to tracked files are written to a patch."""
        if root := self.repositories.work_tree(known_folder(cwd)):
            edits = Selection((root,))
            self.losses.add(Step(FILES, edits, lambda content, _: content.tracked, FILES, lambda _: patch))

    def in_git_directory(self, path: str, argv: Argv, *, removes: bool) -> None:
        """Record what a direct change to git's own files amounts to."""
        match = _IN_GIT_DIRECTORY.fullmatch(path) if "/.git" in path else None
        if match is None or not self._places.is_inside(path):
            return
        git_dir, name = match[1], match[2] or ""
        if _GIT_PROGRAMS.fullmatch(name):
            if name != "hooks" or removes:
                self._report.add("git.set_program", argv, path=path)
        elif (
            self._disk.real_kind(git_dir) == "folder"
            and not _GIT_STATE.fullmatch(name)
            and (removes or self._disk.real_kind(path) == "file")
        ):
            self._report.add("git.remove_history", argv, path=git_dir, target=name or "the repository")

    def conclude(self) -> None:
        try:
            for content, step in self.losses.lost():
                self._report.touch(step.kind, content.path, step.argv, {"lost"})
        except StageError as error:
            self._report.unknown(f"what is not committed, since {error}")
