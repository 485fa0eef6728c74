"""Follows uncommitted content through a script, and finds what survives nowhere.

Each command adds steps that copy or drop content: in the files, in git's index, in a stash or in a commit.
Git is asked once, at the end, and only about the paths at risk.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from interlock.effects.shell import limits
from interlock.effects.shell.context import Repositories, Status
from interlock.effects.shell.disk import above
from interlock.effects.shell.selections import Selection
from interlock.effects.shell.trees import Trees
from interlock.effects.shell.values import Argv
from interlock.model.change import is_within

FILES, INDEX, COMMITS = "files", "index", "commits"
"""The areas in which content can be. Each stash is one more."""


@dataclass(eq=False)
class Content:
    """What one file holds when the script starts."""

    path: str
    status: Status
    top: str
    """The path that git lists: this one, or a folder in which it tracks nothing."""
    copies: int = 1
    commits: set[Argv] = field(default_factory=set)
    """The commands that would commit it. They are not among `copies`, since a hook may refuse a commit."""
    tracked: bool = field(init=False)

    def __post_init__(self) -> None:
        self.tracked = self.status not in ("untracked", "ignored")


Test = Callable[[Content, str], bool]
"""Takes the content and the path at which it is by now."""


@dataclass
class Step:
    area: str
    selection: Selection
    test: Test | None = None
    to: str | None = None
    """The area that gets a copy. Without one, the content is dropped."""
    rename: Callable[[str], str] | None = None
    kind: str = "file.delete"
    argv: Argv = ()
    single: bool = False
    """The selection is one file, so that nothing need be searched."""
    committed: frozenset[Argv] = frozenset()
    """The commits that are sure to have been made by then."""


class Losses:
    def __init__(
        self,
        repositories: Repositories,
        trees: Trees,
        work: limits.Work,
        committed: Callable[[], frozenset[Argv]],
    ) -> None:
        self._committed = committed
        self._repositories = repositories
        self._trees = trees
        self._work = work
        self._steps: list[Step] = []
        self._files: set[str] = set()
        self._copied: set[tuple[str, str]] = set()
        self._scopes: dict[str, set[str]] = {}
        self._areas: dict[str, dict[str, set[Content]]] = {}

    @property
    def steps(self) -> int:
        return len(self._steps)

    def add(self, step: Step) -> None:
        step.committed = self._committed()
        self._steps.append(step)

    def copy(self, source: str, target: str, argv: Argv, *, single: bool) -> None:
        def rename(path: str) -> str:
            return target + path[len(source) :] if is_within(path, source) else target

        # A command is followed once for each state of the shell, but replaces nothing the second time.
        if single and (source, target) not in self._copied:
            self._copied.add((source, target))
            replaced = Selection((target,))
            self.add(
                Step(
                    FILES, replaced, lambda each, _: each.path not in (source, target), argv=argv, single=True
                )
            )
        self.add(Step(FILES, Selection((source,)), to=FILES, rename=rename, single=single))

    def risk_file(self, path: str) -> None:
        self._files.add(path)

    def risk_uncommitted(self, root: str, selection: Selection) -> None:
        if scopes := selection.scopes(root):
            self._scopes.setdefault(root, set()).update(scopes)

    def is_in(self, area: str, content: Content, path: str) -> bool:
        return content in self._areas.get(area, {}).get(path, ())

    def lost(self) -> Iterator[tuple[Content, Step]]:
        """Each with the step that drops its last copy. Raises StageError if git cannot answer."""
        if not self._scopes:
            # What is only moved needs no question.
            guesses = [Content(path, "untracked", path) for path in self._files]
            self._files = {content.path for content, _ in self._follow(guesses)}
        for content, step in self._follow(self._uncommitted()):
            if content.tracked or not self._is_disposable(content.path):
                yield content, step

    def _is_disposable(self, path: str) -> bool:
        item = self._trees.item(path)
        if item.kind == "folder":
            return item.rebuildable
        empty = item.kind == "link" or not self._repositories.start(path, 1)
        return empty or item.rebuildable or self._trees.is_leftover(path)

    def _uncommitted(self) -> list[Content]:
        folders = {posixpath.dirname(path) for path in self._files}
        roots = {folder: self._repositories.work_tree(folder) for folder in folders}
        asked = {root: set(scopes) for root, scopes in self._scopes.items()}
        statuses: dict[str, Status] = {}
        for path in self._files:
            if root := roots[posixpath.dirname(path)]:
                asked.setdefault(root, set()).add(path)
            else:
                statuses[path] = "untracked"
        paths = set(self._files)
        for root, scopes in asked.items():
            found = self._repositories.uncommitted(root, sorted(scopes))
            statuses |= found
            paths.update(*map(self.files_at, found if root in self._scopes else ()))
        tops = {path: next((top for top in above(path) if top in statuses), None) for path in sorted(paths)}
        return [Content(path, statuses[top], top) for path, top in tops.items() if top]

    def files_at(self, path: str) -> list[str]:
        item = self._trees.item(path)
        if item.kind != "folder":
            return [path] if item.kind else []
        if item.rebuildable:
            return []
        cut = len(self._trees.cut_short)
        items = [each for each in self._trees.below(path) if not each.rebuildable]
        files = [each.path for each in items if each.kind != "folder" or each.path.endswith("/.git")]
        return files + [path] * (len(self._trees.cut_short) > cut)

    def _follow(self, contents: list[Content]) -> Iterator[tuple[Content, Step]]:
        self._areas = {FILES: {content.path: {content} for content in contents}, INDEX: {}}
        for content in contents:
            if content.status in ("staged", "added"):
                self._put(INDEX, content.path, content)
        for step in self._steps if contents else ():
            area = self._areas.get(step.area, {})
            self._work.spend(0 if step.single else len(area) // 8)
            paths = step.selection.included if step.single else filter(step.selection.has, area)
            for path, content in [(at, each) for at in paths for each in area.get(at, ())]:
                if step.test is not None and not step.test(content, path):
                    continue
                if step.to == COMMITS:
                    content.commits.add(step.argv)
                    continue
                if step.to is not None:
                    self._put(step.to, step.rename(path) if step.rename else path, content)
                    continue
                area[path].discard(content)
                content.copies -= 1
                if step.area == INDEX and content.status != "modified":
                    content.tracked = content.status == "staged"
                if not content.copies and content.commits.isdisjoint(step.committed):
                    yield content, step

    def _put(self, area: str, path: str, content: Content) -> None:
        there = self._areas.setdefault(area, {}).setdefault(path, set())
        content.copies += content not in there
        content.tracked = content.tracked or area == INDEX
        there.add(content)
