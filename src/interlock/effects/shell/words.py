"""Reads the inside of words: quotes, expansions and substitutions."""

import re
from abc import ABC, abstractmethod
from typing import Self

from interlock.effects.shell import limits
from interlock.effects.shell.escapes import unescape
from interlock.effects.shell.syntax import Arithmetic, Chars, Node, Parameter, Part, Substitution, Word

BREAKS = " \t\n;&|()<>"
_ORDINARY = re.compile(r"""[^ \t\n;&|()<>\\'"$`{}\[\]/:]+""")
_WHOLE_WORD = re.compile(r"""[^ \t\n;&|()<>\\'"$`]++(?=[ \t\n;&|)]|\Z)""")
_NAME = re.compile(r"[A-Za-z_](?:\w|\\\n)*|[0-9@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|[0-9]+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]|")
_ANSI_C = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_CONTINUATIONS = re.compile(r"(?:\\\n)*")
_OPENERS = {")": "(", "]": "["}


class ShellSyntaxError(Exception):
    """Bash would refuse this text, or the scanner cannot tell what bash would make of it."""


class WordReader(ABC):
    def __init__(self, text: str, work: limits.Work, depth: int = 0) -> None:
        self.text = text
        self.position = 0
        self.work = work
        self.depth = depth

    @abstractmethod
    def commands(self, *, enclosed: bool) -> Node:
        """Read commands to the end of the text or, if `enclosed`, past their closing parenthesis."""

    def inner(self, text: str) -> Self:
        self.work.spend(len(text) // 256)
        return type(self)(text, self.work, self.depth)

    def at(self, *prefixes: str) -> bool:
        return self.text.startswith(prefixes, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def expect(self, closer: str) -> None:
        if not self.at(closer):
            raise ShellSyntaxError(f"a missing {closer}")
        self.position += len(closer)

    def word(self) -> Word:
        self.work.spend(1)
        if match := self.take(_WHOLE_WORD):
            return (Chars(match[0], quoted=False),)
        parts: list[Part] = []
        while True:
            parts += self.until(BREAKS)
            last = parts[-1] if parts else None
            if self.at("<(", ">("):
                direction = self.text[self.position]
                self.position += 2
                parts.append(Substitution(self.commands(enclosed=True), True, direction))
            elif self.at("(") and isinstance(last, Chars) and not last.quoted and last.text[-1] in "?*+@!":
                parts += self.group()
            else:
                return tuple(parts)

    def required_word(self) -> Word:
        if word := self.word():
            return word
        raise ShellSyntaxError("a missing word")

    def group(self) -> Word:
        """The parentheses of a pattern, inside which blanks and bars are text."""
        self.position += 1
        return (Chars("(", quoted=False), *self.enclosed(")"), Chars(")", quoted=False))

    def enclosed(self, closer: str, *, quoted: bool = False) -> Word:
        word = self.until(closer, quoted=quoted)
        self.expect(closer)
        return word

    def document(self) -> Word:
        """The whole text, read as the body of an unquoted here-document."""
        return self.until("", quoted=True)

    def until(self, stops: str, *, quoted: bool = False) -> Word:
        """Read up to the first of `stops` that is neither quoted nor nested."""
        self.depth += 1
        limits.check_nesting(self.depth)
        parts: list[Part] = []
        run: list[str] = []
        opener, open_count = _OPENERS.get(stops), 0
        while self.position < len(self.text):
            self.work.spend(not quoted)
            if match := self.take(_ORDINARY):
                run.append(match[0])
                continue
            char = self.text[self.position]
            if char in stops and not open_count:
                break
            found = self._special(char, stops, quoted)
            if found is None:
                open_count += (char == opener) - (char == stops)
                run.append(char)
                self.position += 1
            elif found:
                self.work.spend(1)
                parts += [Chars("".join(run), quoted), *found] if run else found
                run = []
        if run:
            parts.append(Chars("".join(run), quoted))
        self.depth -= 1
        return tuple(parts)

    def _special(self, char: str, stops: str, quoted: bool) -> Word | None:
        """What starts at `char`, or None if it is plain text here."""
        if char == "\\":
            escaped = self.text[self.position + 1 : self.position + 2]
            if not escaped or (quoted and escaped not in "$`\\\n" + (stops and stops + '"')):
                return None
            self.position += 2
            return () if escaped == "\n" else (Chars(escaped, quoted=True),)
        if char == "'" and not quoted:
            start = self.position + 1
            end = self.text.find("'", start)
            if end < 0:
                raise ShellSyntaxError("a missing '")
            self.position = end + 1
            return (Chars(self.text[start:end], quoted=True),)
        if char == "'" and "}" in stops:
            # In "${x:-'…'}" the quotes hide a brace, yet they stay, and what is between them is expanded.
            self.position += 1
            return (Chars("'", True), *self.enclosed("'", quoted=True), Chars("'", True))
        if char == '"' and stops not in ("", "'"):
            self.position += 1
            return self.enclosed('"', quoted=True) or (Chars("", quoted=True),)
        if char == "`":
            if not (match := self.take(_BACKTICKS)):
                raise ShellSyntaxError("a missing `")
            script = re.sub(r'\\([$`\\"])' if stops == '"' else r"\\([$`\\])", r"\1", match[1])
            return (Substitution(self.inner(script).commands(enclosed=False), quoted),)
        if char in "<>" and not quoted and "}" in stops and self.at("<(", ">("):
            self.position += 2
            return (Substitution(self.commands(enclosed=True), True, char),)
        return self._dollar(quoted, "}" in stops) if char == "$" else None

    def _dollar(self, quoted: bool, in_braces: bool) -> Word:
        self.position += 1
        self.take(_CONTINUATIONS)
        if (expression := self.arithmetic()) is not None:
            return (Arithmetic(expression, quoted),)
        if self.at("(", "{", "["):
            opener = self.text[self.position]
            self.position += 1
            if opener == "(":
                return (Substitution(self.commands(enclosed=True), quoted),)
            if opener == "[":
                return (Arithmetic(self.enclosed("]", quoted=True), quoted),)
            return (self._braced(quoted),)
        if match := self.take(_NAME):
            name = match[0].replace("\\\n", "")
            return (Parameter(name, quoted, open_ended=not quoted and name.isidentifier()),)
        if in_braces or not quoted:
            if match := self.take(_ANSI_C):
                return (Chars(unescape(match[1]).partition("\0")[0], quoted=True),)
            if self.at('"'):
                return ()
        return (Chars("$", quoted),)

    def arithmetic(self) -> Word | None:
        """Read `((…))`, unless the two parentheses turn out to close apart, as nested subshells do."""
        if not self.at("(("):
            return None
        start = self.position
        self.position += 2
        expression = self.until(")", quoted=True)
        if self.at("))"):
            self.position += 2
            return expression
        self.work.spend((self.position - start) // 8)
        self.position = start
        return None

    def _braced(self, quoted: bool) -> Parameter:
        if not (match := self.take(_BRACED_NAME)):
            raise ShellSyntaxError("a bad substitution")
        index = None
        if self.at("["):
            self.position += 1
            index = self.enclosed("]", quoted=True)
        operator = found[0] if (found := self.take(_OPERATOR)) else ""
        operands = []
        if operator == ":" or operator.startswith("/"):
            operands.append(self.until(operator[0] + "}"))
            if self.at(operator[0]):
                self.position += 1
                operands.append(self.until("}"))
        elif operator:
            operands.append(self.until("}", quoted=quoted and operator[-1] in "-=?+"))
        self.expect("}")
        return Parameter(match[2], quoted, match[1] or "", index, operator, tuple(operands))
