"""Text that may be only partly known, and where it came from."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from interlock.effects.shell import limits
from interlock.model.effect import UNKNOWN_TEXT

Argv = tuple[str, ...]


class Value(Struct, frozen=True, cache_hash=True):
    """A word, a variable's content, or all that flows through a pipe."""

    text: str
    """Holds `UNKNOWN_TEXT` wherever only a run would tell."""
    sources: frozenset[Argv] = frozenset()
    """The commands whose output went into it, however far upstream. A file read by `<` counts as `cat`."""
    literal: bool = False
    """The script spells it out: no variable, glob or substitution had a part in it."""
    many: bool = False
    """It stands for any number of words, none included."""
    sweeps: frozenset[str] = frozenset()
    """The folders whose whole content it is one part of, as each match of `folder/*` is."""
    content: Value | None = None
    """What is read from the path that `<(…)` gives."""
    items: tuple[Value, ...] | None = None
    """The array in an argument such as `declare name=(…)`."""

    @property
    def known(self) -> bool:
        return UNKNOWN_TEXT not in self.text

    @property
    def certain(self) -> bool:
        """Sure enough to rule out a branch. What a program is expected to print is not."""
        return self.known and not self.sources

    def derive(self, text: str, *, many: bool = False) -> Value:
        """Other text from the same origin."""
        return Value(text, self.sources, many=many, sweeps=self.sweeps)


EMPTY = Value("")
UNKNOWN = Value(UNKNOWN_TEXT)
UNKNOWN_WORDS = Value(UNKNOWN_TEXT, many=True)


def join(values: Iterable[Value], separator: str = "") -> Value:
    parts = list(values)
    if len(parts) == 1 and not parts[0].many:
        return parts[0]
    fits = sum(len(part.text) for part in parts) <= limits.VALUE_LENGTH
    return Value(
        separator.join(part.text for part in parts) if fits else UNKNOWN_TEXT,
        frozenset().union(*(part.sources for part in parts)),
        literal=fits and all(part.literal for part in parts),
        sweeps=frozenset().union(*(part.sweeps for part in parts)),
    )


def blur(values: Iterable[Value], *, many: bool = False) -> Value:
    """Unknown text that may come from any of `values`."""
    return Value(UNKNOWN_TEXT, frozenset().union(*(value.sources for value in values)), many=many)


def either(values: list[Value]) -> Value:
    return values[0] if all(value.text == values[0].text for value in values) else blur(values)


def texts(words: Iterable[Value]) -> Argv:
    return tuple([word.text for word in words])
