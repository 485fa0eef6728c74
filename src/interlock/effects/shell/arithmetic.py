"""Bash's integer arithmetic. None is a number known only at run time."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from interlock.effects.shell.values import UNKNOWN, Value
from interlock.model.effect import UNKNOWN_TEXT

if TYPE_CHECKING:
    from interlock.effects.shell.expansion import Expander

_TOKEN = re.compile(rf"[\w#{UNKNOWN_TEXT}]+|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S")
_LEVELS = [",", "= += -= *= /= %= <<= >>= &= |= ^=", "?", "||", "&&", "|", "^", "&", "== !=", "< > <= >="]
_LEVELS += ["<< >>", "+ -", "* / %", "**"]
_PRECEDENCE = {token: level for level, tokens in enumerate(_LEVELS) for token in tokens.split()}
_ASSIGNMENT, _UNARY = 1, len(_LEVELS)


def _divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
    "**": lambda a, b: pow(a, b, 2**64),
}


def apply(token: str, a: int | None, b: int | None) -> int | None:
    if a is None or b is None:
        return None
    try:
        return (_BINARY[token](a, b) + 2**63) % 2**64 - 2**63
    except (ZeroDivisionError, ValueError):
        return None


def as_value(number: int | None) -> Value:
    return UNKNOWN if number is None else Value(str(number))


def calculate(text: str, expander: Expander) -> int | None:
    if "$" in text or "`" in text:
        # Bash expands a subscript again, so `a[$(cmd)]` runs cmd even where it was quoted.
        expander.template(text)
        expander.shell.report.unknown("arithmetic on text that holds an expansion")
        return None
    tokens = _TOKEN.findall(text)
    expander.shell.work.spend(1 + len(tokens) // 4)
    if not tokens:
        return 0
    calculator = _Calculator(tokens, expander)
    number = calculator.expression(0, live=True)
    if calculator.tokens == [""]:
        return number
    for name in filter(str.isidentifier, tokens):
        calculator.read(name)
        expander.state = expander.state.assign(name, UNKNOWN)
    return None


class _Calculator:
    """`live` says whether a part is evaluated: `&&`, `||` and `?:` skip some, or perhaps do."""

    def __init__(self, tokens: list[str], expander: Expander) -> None:
        self.tokens = ["", *reversed(tokens)]
        self._expander = expander

    def _next(self) -> str:
        if self.tokens[-1]:
            return self.tokens.pop()
        self.tokens.append("")  # Marks the expression as broken.
        return ""

    def _expect(self, token: str) -> None:
        if self._next() != token:
            self.tokens.append("")

    def expression(self, level: int, live: bool | None) -> int | None:
        with self._expander.shell.deeper():
            left = self._operand(live)
            while _PRECEDENCE.get(token := self.tokens[-1], -1) >= level:
                self._next()
                left = self._infix(token, left, live)
            return left

    def _infix(self, token: str, left: int | None, live: bool | None) -> int | None:
        def given(truth: bool) -> bool | None:
            return live and (None if left is None else bool(left) == truth)

        level = _PRECEDENCE[token]
        if token == "?":
            yes = self.expression(0, given(True))
            self._expect(":")
            no = self.expression(level, given(False))
            return None if left is None else yes if left else no
        if token in ("&&", "||"):
            right = self.expression(level + 1, given(token == "&&"))
            decisive = left if bool(left) == (token == "||") or left is None else right
            return None if decisive is None else int(bool(decisive))
        right = self.expression(level + (token != "**"), live)
        return right if token == "," else None if level == _ASSIGNMENT else apply(token, left, right)

    def _operand(self, live: bool | None) -> int | None:
        token = self._next()
        if token == "(":
            number = self.expression(0, live)
            self._expect(")")
            return number
        if token in ("++", "--") and self.tokens[-1].isidentifier():
            name = self._next()
            return self._store(name, apply(token[0], self.read(name), 1), live)
        if token in ("-", "+", "!", "~", "++", "--"):
            number = self.expression(_UNARY, live)
            step, first = {"-": ("-", 0), "!": ("==", 0), "~": ("^", -1)}.get(token, ("+", 0))
            return apply(step, first, number)
        return self._variable(token, live) if token.isidentifier() else _number(token)

    def _variable(self, name: str, live: bool | None) -> int | None:
        if indexed := self.tokens[-1] == "[":
            self._next()
            self.expression(0, live)
            self._expect("]")
            for item in self._expander.state.variable(name).items:
                calculate(item.text, self._expander)
            live = live and None
        token = self.tokens[-1]
        number = None if indexed or token == "=" else self.read(name)
        if token in ("++", "--"):
            self._store(name, apply(self._next()[0], number, 1), live)
        elif _PRECEDENCE.get(token) == _ASSIGNMENT:
            self._next()
            right = self.expression(_ASSIGNMENT, live)
            return self._store(name, right if token == "=" else apply(token[:-1], number, right), live)
        return number

    def read(self, name: str) -> int | None:
        return calculate(self._expander.state.text(name), self._expander)

    def _store(self, name: str, number: int | None, live: bool | None) -> int | None:
        if live is not False:
            stored = as_value(number) if live else Value(UNKNOWN_TEXT, many=True)
            self._expander.state = self._expander.state.assign(name, stored)
        return number


def _number(token: str) -> int | None:
    base, _, digits = token.rpartition("#")
    try:
        radix = int(base) if base else 16 if token[:2] in ("0x", "0X") else 8 if token[:1] == "0" else 10
        return apply("+", int(digits, radix), 0)
    except ValueError:
        return None
