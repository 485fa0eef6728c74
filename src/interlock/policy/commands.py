"""The `command` matcher: the words that a command starts with."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from typing import Final

from interlock.model.action import Action
from interlock.model.effect import UNKNOWN_TEXT
from interlock.policy.globs import Glob, GlobTree, T, escape
from interlock.policy.matching import EXACT, LIKE, MAYBE, NO, Patterns, Place

# Where only an administrator installs programs. An agent can put its own `make` in /tmp or the home folder.
_SYSTEM: Final = ("/bin/", "/sbin/", "/usr/", "/opt/", "/snap/", "/nix/store/", "/run/current-system/")
_OPERATORS: Final = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>"})
_QUOTING, _WORD = re.compile(r"""["'\\]"""), re.compile(r"[^ \t\r\n]+")

# The part that an effect's command plays in its script.
PROGRAM: Final = 0
WRAPPER: Final = 1
RESPELT: Final = 2
"""A command as typed, whose spelling without global options is an effect of its own."""


def split(text: str, *, posix: bool = True) -> list[str]:
    """`shlex` reads a character at a time, which only quotes and escapes need."""
    return shlex.split(text, posix=posix) if _QUOTING.search(text) else _WORD.findall(text)


class CommandPattern:
    __slots__ = ("_path", "_place", "_relative", "words")

    def __init__(self, text: str, place: Place) -> None:
        words = split(text)
        if not words:
            raise ValueError("it has no words")
        if re.match(r"\w+=", words[0]) or _OPERATORS.intersection(split(text, posix=False)):
            raise ValueError("it must be a program and its first arguments, with no operator or assignment")
        self._place = place
        escaped = Place(escape(place.workspace), escape(place.home))
        program, *arguments = map(escaped.expand, words)
        self._path = Glob(_resolve(program, escaped)) if "/" in program else None
        self._relative = "/" in program and not program.startswith("/")
        self.words = tuple(map(Glob, [_name(program), *arguments]))

    def fit(self, argv: Sequence[str], role: int) -> int:
        if role != PROGRAM and not self._names_wrapper(argv[0], role):
            return NO
        fit = self._fit_program(argv[0])
        if fit <= MAYBE:
            return fit
        for position, glob in enumerate(self.words[1:], start=1):
            word_fit = _fit_word(glob, argv[position]) if position < len(argv) else NO
            if word_fit <= MAYBE:
                # Unknown text can split into several words, so the later ones prove nothing.
                return word_fit
            fit = min(fit, word_fit)
        return fit

    def _names_wrapper(self, program: str, role: int) -> bool:
        # A rule on all of `git` already sees `git log`. If it saw `git -C x log` too, an exception
        # for `git log` would stop working as soon as a global option came first.
        return self.words[0].text == _name(program) and (role == WRAPPER or len(self.words) > 1)

    def _fit_program(self, program: str) -> int:
        name = self.words[0]
        fit = _fit_word(name, _name(program))
        if fit == NO:
            return NO
        if "/" not in program:
            if self._path is None or fit == MAYBE:
                return fit
            return LIKE if name.literal and not self._relative else NO
        path = _resolve(program, self._place)
        known = UNKNOWN_TEXT not in program
        absolute = program.startswith("/")  # After a `cd`, a relative path could lead anywhere.
        if self._path is None:
            own = (self._place.workspace + "/", self._place.home + "/")
            installed = absolute and path.startswith(_SYSTEM) and not path.startswith(own)
            same = installed or name.text.startswith("*")
        else:
            same = self._path.fits(path)
            if not same and not name.literal:
                return NO if known else MAYBE
            same = same and (absolute or self._relative)
        return fit if same and known else min(fit, LIKE)


def command_fit(patterns: Patterns[CommandPattern], argv: Sequence[str], role: int) -> int:
    if not argv:
        return NO
    fit = max(pattern.fit(argv, role) for pattern in patterns.include)
    excluded = max((pattern.fit(argv, PROGRAM) for pattern in patterns.exclude), default=NO)
    if excluded == NO:
        return fit
    # A doubtful exclusion frees nothing from an ask or deny rule, and is enough to withhold an allow.
    return NO if excluded == EXACT else min(fit, LIKE)


def as_typed(action: Action) -> str | None:
    """The whole text, since splitting it into words would make `'a;' b` the same as `a; b`."""
    return (shlex.join(action.argv) or None) if action.script is None else action.script


def look_up(tree: GlobTree[T], argv: Sequence[str]) -> list[T]:
    """Return what is filed under the words of any pattern that `argv` might fit."""
    found: list[T] = []
    nodes = [tree]
    for word in (_name(argv[0]), *argv[1:]):
        if UNKNOWN_TEXT in word:
            return found + [value for node in nodes for value in node.below()]
        nodes = [child for node in nodes for child in node.step(word)]
        for node in nodes:
            found += node.values
    return found


def _fit_word(glob: Glob, word: str) -> int:
    if UNKNOWN_TEXT not in word:
        return EXACT if glob.fits(word) else NO
    if glob.fits(word):
        return LIKE
    start, *_, end = word.split(UNKNOWN_TEXT)
    starts = glob.prefix.startswith(start) or (not glob.literal and start.startswith(glob.prefix))
    ends = glob.suffix.endswith(end) or (not glob.literal and end.endswith(glob.suffix))
    return MAYBE if starts and ends else NO


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def _resolve(program: str, place: Place) -> str:
    return posixpath.normpath(posixpath.join(place.workspace, program))
