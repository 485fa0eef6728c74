"""What the matchers share: how well something fits, and lists of patterns with exclusions."""

import posixpath
from typing import Final, Generic, TypeVar

from msgspec import Struct

from interlock.model.settings import MoneySettings
from interlock.policy.globs import Glob

P = TypeVar("P")

# How well an effect fits a matcher. Doubt always counts against the action.
NO: Final = 0
MAYBE: Final = 1
"""It depends on something unknown: an ask or deny rule asks."""
LIKE: Final = 2
"""Close enough for an ask or deny rule, such as `./make` for `make`."""
EXACT: Final = 3
"""The only fit that can allow or override."""


class Place(Struct, frozen=True):
    """What relative patterns, `~` and a bare sum of money stand for."""

    workspace: str
    home: str
    currency: str = MoneySettings().currency

    def expand(self, word: str) -> str:
        return self.home + word[1:] if word == "~" or word.startswith("~/") else word

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workspace, self.expand(path)))


class Patterns(Struct, Generic[P], frozen=True):
    """A matcher's list. An exclusion wins wherever it stands."""

    include: tuple[P, ...]
    exclude: tuple[P, ...]


def name_fits(patterns: Patterns[Glob], name: str | None) -> bool:
    if name is None:
        return False
    for glob in patterns.exclude:
        if glob.fits(name):
            return False
    for glob in patterns.include:  # noqa: SIM110 (a generator would double the cost of every match)
        if glob.fits(name):
            return True
    return False
