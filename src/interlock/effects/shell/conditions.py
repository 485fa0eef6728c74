"""`test`, `[` and `[[`. Strings and numbers decide a branch. Files, which any command may change, do not."""

from __future__ import annotations

from typing import TYPE_CHECKING

from interlock.effects.shell import patterns
from interlock.effects.shell.arithmetic import apply, calculate
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.expansion import Expander
from interlock.effects.shell.state import State
from interlock.effects.shell.syntax import Word, bare
from interlock.effects.shell.values import Value

if TYPE_CHECKING:
    from interlock.effects.shell.interpreter import Shell

_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


def _negate(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def test(call: Call) -> list[State]:
    words = call.words
    if call.argv[0] == "[":
        if not words or words[-1].text != "]":
            return call.end(None)
        words = words[:-1]
    for index, word in enumerate(words[:-1]):
        if word.text == "-v":
            calculate(words[index + 1].text, Expander(call.shell, call.state))
    if (exists := _secret_exists(words, call.shell, call.state.cwd)) is not None:
        return call.end(exists)
    sure = not call.state.opaque and all(word.certain for word in words)
    return call.end(_test([word.text for word in words]) if sure else None)


def _secret_exists(words: list[Value], shell: Shell, cwd: str) -> bool | None:
    """Programs remove files in passing, but not `.env`. So `[ -f .env ] || cp …` is no risk."""
    if len(words) not in (2, 3) or words[-2].text not in ("-e", "-f") or (words[2:] and words[0].text != "!"):
        return None
    path = shell.disk.resolve(absolute(words[-1].text, cwd) or "/")
    return len(words) == 2 if shell.disk.surely(path, "file") and shell.report.flows.is_secret(path) else None


def _test(words: list[str]) -> bool | None:
    match words:
        case []:
            return False
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as operator, right]:
            return (left == right) == (operator != "!=")
        case [left, operator, right] if operator in _COMPARISONS:
            if not all(n.isascii() and n.removeprefix("-").isdigit() and len(n) < 19 for n in (left, right)):
                return None
            return bool(apply(_COMPARISONS[operator], int(left), int(right)))
        case ["!", *rest] if len(rest) <= 3 and rest[0] not in ("-a", "-o"):
            # A malformed test fails whether or not it is negated, but that gives None above.
            return _negate(_test(rest))
    return None


def evaluate_condition(words: list[Word], expander: Expander) -> bool | None:
    """Every operand is expanded, even one that `&&` or `||` would skip."""
    alternatives: list[list[list[Word]]] = [[[]]]
    grouped = expander.state.opaque
    for word in words:
        token = bare(word)
        if token == "||":
            alternatives.append([[]])
        elif token == "&&":
            alternatives[-1].append([])
        elif token in ("(", ")"):
            grouped = True
        else:
            alternatives[-1][-1].append(word)
    results = [[_primary(primary, expander) for primary in terms] for terms in alternatives]
    if grouped:
        return None
    if any(all(terms) for terms in results):
        return True
    return False if all(False in terms for terms in results) else None


def _primary(words: list[Word], expander: Expander) -> bool | None:
    negations = next((n for n, word in enumerate(words) if bare(word) != "!"), 0)
    truth = _comparison(words[negations:], expander)
    return _negate(truth) if negations % 2 else truth


def _comparison(words: list[Word], expander: Expander) -> bool | None:
    operator = bare(words[-2]) if len(words) > 1 else None
    values: list[Value] = [expander.value(word) for word in words[:-1]]
    is_match = len(words) == 3 and operator in ("=", "==", "!=")
    values += [expander.pattern(word) if is_match else expander.value(word) for word in words[-1:]]
    truth: bool | None
    if _secret_exists(values, expander.shell, expander.state.cwd):
        truth = True
    elif operator == "-v" or operator in _COMPARISONS:
        numbers = [calculate(value.text, expander) for value in (values[0], values[-1])]
        result = apply(_COMPARISONS[operator], *numbers) if operator != "-v" else None
        truth = None if result is None else bool(result)
    elif is_match:
        truth = patterns.matches(values[2].text, values[0].text)
        truth = _negate(truth) if operator == "!=" else truth
    else:
        truth = _test([value.text for value in values])
    return truth if all(value.certain for value in values) else None
