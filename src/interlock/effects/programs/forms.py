"""Forms: short patterns for one way of calling a program, such as `s3 sync --delete`."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from interlock.effects.programs.table import Program
from interlock.model.effect import UNKNOWN_TEXT


class Shape(NamedTuple):
    """A command as forms see it. Operands and values are in lower case."""

    program: Program
    operands: Sequence[tuple[str, bool]]
    """Each with whether it may be no operand at all, but the value of an unlisted option."""
    options: Mapping[str, Sequence[str]]
    variable: Callable[[str], str | None]
    """The value that the script itself has given to a variable."""


class _Choice(NamedTuple):
    words: frozenset[str]
    globs: tuple[str, ...]

    def fits(self, word: str) -> bool:
        return word in self.words or any(fnmatchcase(word, glob) for glob in self.globs)


class _Test(NamedTuple):
    wanted: bool
    names: Sequence[str]
    """Options or variables. Without any, the test is on the operands."""
    values: _Choice | None


def _choice(text: str) -> _Choice:
    words = text.lower().split("|")
    return _Choice(frozenset(words), tuple(word for word in words if not set("*?[").isdisjoint(word)))


@cache
def _parse(form: str) -> tuple[list[_Choice | None], list[_Test]]:
    steps: list[_Choice | None] = []
    tests = []
    for term in form.split():
        body = term.removeprefix("!")
        if body.startswith(("-", "$")):
            names, equals, values = body.partition("=")
            tests.append(_Test(body == term, names.split("|"), _choice(values) if equals else None))
        elif body != term:
            tests.append(_Test(False, (), _choice(body)))
        else:
            steps.append(None if term == "..." else _choice(term))
    return steps, tests


def fits(form: str, shape: Shape) -> bool:
    steps, tests = _parse(form)
    return _begins_with(steps, shape.operands) and all(_holds(test, shape) == test.wanted for test in tests)


def _begins_with(steps: list[_Choice | None], operands: Sequence[tuple[str, bool]]) -> bool:
    starts: Sequence[int] = (0,)
    for step in steps:
        if step is None:
            starts = range(starts[0], len(operands) + 1)
            continue
        ends, position = [], 0
        for start in starts:
            if start < position:
                continue
            position = start
            while position < len(operands):
                word, doubtful = operands[position]
                position += 1
                if step.fits(word):
                    ends.append(position)
                if not doubtful and word != UNKNOWN_TEXT:
                    break
        if not ends:
            return False
        starts = ends
    return True


def _holds(test: _Test, shape: Shape) -> bool:
    given = [] if test.names else [[word for word, _ in shape.operands]]
    for name in test.names:
        if name[0] == "$":
            if (value := shape.variable(name[1:])) is not None:
                given.append([value.lower()])
        elif (values := shape.options.get(shape.program.option_name(name))) is not None:
            given.append(list(values))
    if test.values is None:
        # `--dry-run=none` is no dry run.
        return any(not values or values[-1] not in ("false", "none") for values in given)
    return any(test.values.fits(value) for values in given for value in values)
