"""Works out which paths a command is shown, under a task or a policy that allows only what it names."""

import os
from collections.abc import Sequence
from contextlib import suppress

from interlock.gate.place import Place
from interlock.model.errors import LimitError, PolicyError
from interlock.policy import matching
from interlock.policy.paths import PathPattern, PathSet

Grant = Sequence[Sequence[str]]
"""Lists of patterns, each as in a rule's `path`. It grants what all of them match."""

_MOST_ENTRIES = 2_000_000
_KERNEL = ("/proc", "/sys", "/dev")


class _Patterns:
    def __init__(self, words: Sequence[str], place: Place) -> None:
        here = matching.Place(place.workspace, place.user_home)
        try:
            self._include = [PathPattern(word, here) for word in words if not word.startswith("!")]
            self._exclude = [PathPattern(word[1:], here) for word in words if word.startswith("!")]
        except ValueError as error:
            raise PolicyError(f"a granted path is no pattern: {error}", hint="Correct the grant.") from None
        if self._exclude and not self._include:
            self._include = [PathPattern("/", here)]
        self._set = PathSet([*self._include, *self._exclude], place.workspace)
        self._seen = self._set.start()

    def weigh(self, path: str, *, is_folder: bool) -> bool | None:
        """Whether the path and all beneath it are matched, or nothing of that. None if a part may be."""
        hits = self._set.hits(path, is_folder, self._seen)
        if not is_folder:
            return hits.isdisjoint(self._exclude) and not hits.isdisjoint(self._include)
        if any(pattern.covers and pattern in hits for pattern in self._exclude):
            return False
        names = path.split("/")[1:] if path != "/" else []
        if any(pattern.covers and pattern in hits for pattern in self._include):
            return None if any(_reaches_into(pattern, names) for pattern in self._exclude) else True
        return None if any(_reaches_into(pattern, names) for pattern in self._include) else False


def _reaches_into(pattern: PathPattern, folder: Sequence[str]) -> bool:
    start = pattern.runs[0]
    return (len(pattern.runs) > 1 or len(start) > len(folder)) and all(
        glob.fits(name) for glob, name in zip(start, folder, strict=False)
    )


def shown_by(grants: Sequence[Grant], place: Place) -> tuple[str, ...]:
    """The fewest existing paths that hold all that one of the grants gives, and nothing else."""
    search = _Search([[_Patterns(words, place) for words in grant] for grant in grants if grant])
    shown = search.paths()
    # A linked worktree's git directory goes with its `.git` file.
    return (*shown, *(place.roots[1:] if search.weigh(f"{place.workspace}/.git", is_folder=False) else ()))


class _Search:
    def __init__(self, grants: list[list[_Patterns]]) -> None:
        self._grants, self._left = grants, _MOST_ENTRIES

    def weigh(self, path: str, *, is_folder: bool) -> bool | None:
        best: bool | None = False
        for grant in self._grants:
            verdicts = {patterns.weigh(path, is_folder=is_folder) for patterns in grant}
            if verdicts == {True}:
                return True
            best = best if False in verdicts else None
        return best

    def paths(self) -> list[str]:
        found: list[str] = []
        # Each folder is met again after its entries, with where they began in `found` and their number.
        todo: list[tuple[str, bool] | tuple[str, int, int]] = [("/", True)]
        while todo:
            match todo.pop():
                case (path, first, count):
                    is_whole = count and len(found) - first == count
                    if is_whole and all(os.path.dirname(each) == path for each in found[first:]):
                        found[first:] = [path] if self.weigh(path, is_folder=False) else found[first:]
                case (path, is_folder):
                    if (verdict := self.weigh(path, is_folder=is_folder)) is None:
                        entries = self._entries(path)
                        if not entries and self.weigh(path, is_folder=False) and os.access(path, os.R_OK):
                            found.append(path)
                        todo += [(path, len(found), len(entries)), *entries]
                    elif verdict:
                        found.append(path)
        return found

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = [(each.path, each.is_dir(follow_symlinks=False)) for each in listing]
        self._left -= len(entries)
        if self._left < 0:
            raise LimitError(
                f"finding the granted paths takes a search of more than {_MOST_ENTRIES:,} files",
                hint="Start the patterns with a folder, as in ./src or ~/data/**/*.csv.",
            )
        return [entry for entry in entries if entry[0] not in _KERNEL]
