"""Globs over one word, and a tree that finds the ones a word fits without trying them all."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")

_SPECIAL = re.compile(r"[*?[\]]")


@lru_cache(maxsize=16)
def escape(text: str) -> str:
    """Return the glob that fits `text` alone."""
    return re.sub(r"[*?[]", r"[\g<0>]", text)


class Glob:
    """A pattern with `*`, `?` and `[...]`. Whatever fits it starts with `prefix` and ends with `suffix`."""

    __slots__ = ("_regex", "literal", "prefix", "suffix", "text")

    def __init__(self, text: str) -> None:
        pieces = _SPECIAL.split(text)
        self.text = text
        self.literal = len(pieces) == 1
        self.prefix = pieces[0]
        self.suffix = pieces[-1]
        self._regex: re.Pattern[str] | None = None

    def fits(self, word: str) -> bool:
        if self.literal:
            return word == self.text
        if not (word.startswith(self.prefix) and word.endswith(self.suffix, len(self.prefix))):
            return False
        if self._regex is None:
            # Without its ends, the middle is mostly `*`, which is then compiled once for all globs.
            middle = self.text[len(self.prefix) : len(self.text) - len(self.suffix)]
            # fnmatch puts each `*` in an atomic group, so no pattern backtracks exponentially.
            self._regex = re.compile(fnmatch.translate(middle.replace("[^", "[!")))
        return self._regex.match(word, len(self.prefix), len(word) - len(self.suffix)) is not None


class GlobTree(Generic[T]):
    """A tree whose edges are globs, with values at its nodes."""

    __slots__ = ("_by_prefix", "_by_suffix", "_firsts", "_globbed", "_lasts", "_literal", "values")

    def __init__(self) -> None:
        self.values: list[T] = []
        self._literal: dict[str, GlobTree[T]] = {}
        self._globbed: dict[str, GlobTree[T]] = {}
        # Length of the literal end -> that end -> edges. A look-up costs one probe for each length.
        self._by_prefix: dict[int, dict[str, list[tuple[Glob, GlobTree[T]]]]] = {}
        self._by_suffix: dict[int, dict[str, list[tuple[Glob, GlobTree[T]]]]] = {}
        # The characters that those ends start or finish with, which turn most words away at once.
        self._firsts = self._lasts = ""

    @property
    def has_children(self) -> bool:
        return bool(self._literal or self._globbed)

    def grow(self, globs: Iterable[Glob]) -> "GlobTree[T]":
        """Return the node at the end of these edges, adding those that are missing."""
        node = self
        for glob in globs:
            children = node._literal if glob.literal else node._globbed
            if glob.text not in children:
                children[glob.text] = GlobTree()
                if not glob.literal:
                    node._file(glob, children[glob.text])
            node = children[glob.text]
        return node

    def _file(self, glob: Glob, child: "GlobTree[T]") -> None:
        if len(glob.prefix) >= len(glob.suffix):
            table, end = self._by_prefix, glob.prefix
            self._firsts += "" if end[:1] in self._firsts else end[0]
        else:
            table, end = self._by_suffix, glob.suffix
            self._lasts += "" if end[-1] in self._lasts else end[-1]
        table.setdefault(len(end), {}).setdefault(end, []).append((glob, child))

    def step(self, word: str) -> "list[GlobTree[T]]":
        """Return the children whose edge `word` fits."""
        found = [self._literal[word]] if word in self._literal else []
        if self._by_prefix and (not word or word[0] in self._firsts or 0 in self._by_prefix):
            for length, edges in self._by_prefix.items():
                for glob, child in edges.get(word[:length], ()):
                    if glob.fits(word):
                        found.append(child)
        if self._by_suffix and word and word[-1] in self._lasts:
            for length, edges in self._by_suffix.items():
                for glob, child in edges.get(word[-length:], ()):
                    if glob.fits(word):
                        found.append(child)
        return found

    def below(self) -> Iterator[T]:
        """Yield the values of every node under this one."""
        parents = [self]
        while parents:
            parent = parents.pop()
            for child in (*parent._literal.values(), *parent._globbed.values()):
                yield from child.values
                parents.append(child)
