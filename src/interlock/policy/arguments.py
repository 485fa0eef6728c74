"""The `args` matcher: tests on a tool's arguments."""

from typing import Any

from msgspec import Struct

from interlock.policy.matching import EXACT, MAYBE, NO

Scalar = str | bool | int | float


class Condition(Struct, frozen=True):
    """The tests on one argument, as a policy file gives them. All must hold."""

    equal: Scalar | None = None
    one_of: tuple[Scalar, ...] | None = None
    min: int | float | None = None
    max: int | float | None = None
    pattern: str | None = None


class ArgumentTest:
    """A value of the wrong type is a doubt and not a miss, since many tools take "9000" for 9000."""

    def __init__(self, name: str, condition: Condition) -> None:
        if condition == Condition() or condition.one_of == ():
            raise ValueError("it tests nothing")
        self._keys = name.split(".")
        self._choices = [] if condition.one_of is None else [condition.one_of]
        if condition.equal is not None:
            self._choices.append((condition.equal,))
        self._ranged = condition.min is not None or condition.max is not None
        self._min = float("-inf") if condition.min is None else condition.min
        self._max = float("inf") if condition.max is None else condition.max
        if not self._min <= self._max:
            raise ValueError("no number lies between its min and its max")
        self._regex = None if condition.pattern is None else _compile(condition.pattern)

    def fit(self, args: dict[str, Any] | None) -> int:
        value: Any = args or {}
        for key in self._keys:
            if not isinstance(value, dict):
                return MAYBE
            value = value.get(key)
            if value is None:
                return NO
        sort = _sort(value)
        fit = EXACT
        for choices in self._choices:
            comparable = [choice for choice in choices if _sort(choice) is sort]
            if value not in comparable:
                fit = min(fit, NO if comparable else MAYBE)
        if self._ranged:
            fit = min(fit, MAYBE if sort is not float else EXACT if self._min <= value <= self._max else NO)
        if self._regex is not None:
            fit = min(fit, _fit_text(self._regex, value) if sort is str else MAYBE)
        return fit


def _sort(value: object) -> type | None:
    """Return what a value can be compared with: true is not 1, but 1 is 1.0."""
    if isinstance(value, bool):
        return bool
    if isinstance(value, int | float):
        return float if value == value else None  # NaN is neither inside a range nor outside it.
    return str if isinstance(value, str) else None


def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.dot_nl = True  # Or a line break in the value would slip past `.*`.
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"RE2 refuses its pattern ({error.args[0].decode(errors='replace')!r})") from None


def _fit_text(regex: Any, text: str) -> int:
    try:
        return EXACT if regex.fullmatch(text) else NO
    except UnicodeEncodeError:
        return MAYBE
