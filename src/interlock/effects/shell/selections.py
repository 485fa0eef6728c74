"""Sets of paths that a word with unknown parts, or a git pathspec, stands for."""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from interlock.effects.shell import patterns
from interlock.effects.shell.disk import above, known_folder, normalise
from interlock.model.change import is_within
from interlock.model.effect import UNKNOWN_TEXT

_MAGIC = re.compile(r":(?:\(([^)]*)\)|([/!^]*):?)")


class Selection(NamedTuple):
    """Paths with all that lies below them. Unknown text in one matches any text, slashes too."""

    included: tuple[str, ...]
    excluded: tuple[str, ...] = ()

    def scopes(self, root: str) -> list[str]:
        """Paths in `root` that hold all that is selected there."""
        return [path if is_within(path, root) else root for path in map(known_folder, self.included)]

    def has(self, path: str) -> bool:
        return _covers(self.included, path) and not _covers(self.excluded, path)


@lru_cache(maxsize=64)
def _split(paths: tuple[str, ...]) -> tuple[frozenset[str], list[str]]:
    wild = [path for path in paths if UNKNOWN_TEXT in path]
    # `a/…/b` stands for `a/b` as well.
    wild += [path.replace(f"/{UNKNOWN_TEXT}/", "/") for path in wild]
    return frozenset(paths), [patterns.escape(path).replace(UNKNOWN_TEXT, "*") for path in wild]


def _covers(paths: tuple[str, ...], path: str) -> bool:
    exact, globs = _split(paths)
    return "/" in exact or any(
        each in exact or any(patterns.matches(glob, each) is not False for glob in globs)
        for each in above(path)
    )


def pathspecs(words: Sequence[str], cwd: str, root: str) -> Selection:
    """With only exclusions or no words at all, git starts from the current folder."""
    included: list[str] = []
    excluded: list[str] = []
    for word in words:
        magic = _MAGIC.match(word)
        marks = (magic[1] or magic[2] or "") if magic else ""
        text = word[magic.end() :] if magic else word
        excludes = bool(re.search("exclude|[!^]", marks))
        if "icase" in marks or "attr" in marks or (excludes and UNKNOWN_TEXT in text):
            included += [root] * (not excludes)
            continue
        start = root if "top" in marks or "/" in marks else cwd
        blurred = "/".join(patterns.blurred(part) for part in text.split("/"))
        spellings = {text, blurred} if patterns.is_wild(text) else {text}
        (excluded if excludes else included).extend(normalise(posixpath.join(start, s)) for s in spellings)
    return Selection(tuple(included) or (cwd,), tuple(excluded))
