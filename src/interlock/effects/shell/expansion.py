"""Turns words into values: tildes, substitutions, splitting and globs."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from interlock.effects.shell import patterns
from interlock.effects.shell.arithmetic import as_value, calculate
from interlock.effects.shell.braces import expand_braces
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.parameters import expand_parameter
from interlock.effects.shell.scanner import Scanner
from interlock.effects.shell.state import DEFAULT_IFS, State
from interlock.effects.shell.syntax import Arithmetic, Chars, Parameter, Substitution, Word, bare
from interlock.effects.shell.values import EMPTY, UNKNOWN, Argv, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

if TYPE_CHECKING:
    from interlock.effects.shell.interpreter import Shell

_NEEDS_EXPANSION = re.compile(rf"[~{{*?\[({UNKNOWN_TEXT}]")
_LIKE_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


class Piece(NamedTuple):
    value: Value
    quoted: bool
    splits: bool = False


GAP = Piece(Value(" "), quoted=True)
"""Stands between the words of `"$@"`."""


class Expander:
    """Expands words in one state, which `${x:=…}` and `$((x++))` change on the way."""

    def __init__(self, shell: Shell, state: State) -> None:
        self.shell = shell
        self.state = state
        self.status: bool | None = True
        """Of the last substitution."""
        self.aborted = False
        """An expansion such as `${unset:?}` has ended the shell."""
        self.vanished: frozenset[Argv] = frozenset()
        """The origin of what was empty here, and so left no word."""

    def fields(self, word: Word) -> list[Value]:
        if (text := bare(word)) and not _NEEDS_EXPANSION.search(text):
            return [Value(text, literal=self.shell.literal)]
        fields = []
        for variant in expand_braces(word, self.shell.work):
            head = variant[0].text if variant and isinstance(variant[0], Chars) else ""
            for pieces in self._split(self.pieces(variant, assigning=bool(_LIKE_ASSIGNMENT.match(head)))):
                fields += self._glob(pieces)
        self.shell.work.spend(len(fields))
        return fields

    def value(self, word: Word, *, assigning: bool = False) -> Value:
        """The word as one value, neither split nor matched against files."""
        return join(piece.value for piece in self.pieces(word, assigning=assigning))

    def pattern(self, word: Word) -> Value:
        pieces = self.pieces(word)
        return join(piece.value for piece in pieces).derive(_pattern(pieces))

    def number(self, word: Word) -> int | None:
        return calculate(self.value(word).text, self)

    def template(self, text: str) -> Value:
        """Expand text that bash evaluates a second time."""
        with self.shell.deeper():
            return self.value(Scanner(text, self.shell.work).template())

    def pieces(self, word: Word, *, assigning: bool = False) -> list[Piece]:
        pieces: list[Piece] = []
        for index, part in enumerate(word):
            if isinstance(part, Chars):
                if part.quoted or "~" not in part.text:
                    pieces.append(Piece(Value(part.text, literal=self.shell.literal), part.quoted))
                else:
                    pieces += self._tildes(part.text, index == 0, index == len(word) - 1, assigning)
                continue
            with self.shell.deeper():
                pieces += self._expand(part)
        self.shell.work.spend(sum(len(piece.value.text) for piece in pieces) // 256 + len(pieces) // 4)
        return pieces

    def _expand(self, part: Parameter | Substitution | Arithmetic) -> list[Piece]:
        if isinstance(part, Arithmetic):
            return self._spread([as_value(self.number(part.expression))], part.quoted)
        if isinstance(part, Substitution):
            return self._spread([self._substitute(part)], part.quoted)
        result = expand_parameter(part, self)
        if isinstance(result, list):
            return self._spread(result, part.quoted)
        pieces = [p if p.quoted else p._replace(splits=True) for p in self.pieces(result)]
        return [Piece(EMPTY, part.quoted), *pieces]

    def _spread(self, values: list[Value], quoted: bool) -> list[Piece]:
        pieces = []
        for value in values:
            pieces += [GAP, Piece(replace(value, literal=False), quoted, splits=not quoted)]
        return pieces[1:]

    def _substitute(self, part: Substitution) -> Value:
        if part.direction == ">":
            self.shell.capture(part.body, replace(self.state, stdin=UNKNOWN))
            return Value("/dev/fd/63")
        inner = replace(self.state, options=self.state.options - {"errexit"})
        output, end = self.shell.capture(part.body, inner)
        if part.direction:
            return Value("/dev/fd/63", output.sources, content=output)
        self.status = end.status
        self.state = replace(self.state, made=end.made)
        return output.derive(output.text.replace("\0", "").rstrip("\n"))

    def _tildes(self, text: str, first: bool, last: bool, assigning: bool) -> list[Piece]:
        starts = ["^"] * first + ["(?<=:)"] * assigning
        if assigning and first and (name := _LIKE_ASSIGNMENT.match(text)):
            starts.append(f"(?<=^.{{{name.end()}}})")
        end = "(?=/" + "|:" * assigning + r"|\Z" * last + ")"
        chunks = re.split(rf"(?:{'|'.join(starts)})~([\w.+-]*){end}", text) if starts else [text]
        literal = self.shell.literal
        return [
            Piece(Value(self._home(chunk) if index % 2 else chunk, literal=literal), quoted=bool(index % 2))
            for index, chunk in enumerate(chunks)
            if chunk or index % 2
        ]

    def _home(self, user: str) -> str:
        home = self.shell.context.home
        if user in ("+", "-"):
            return self.state.cwd if user == "+" else self.state.text("OLDPWD", "~-")
        if not user:
            return self.state.text("HOME", home)
        return home if user == posixpath.basename(home) else UNKNOWN_TEXT

    def _split(self, pieces: list[Piece]) -> list[list[Piece]]:
        fields: list[list[Piece]] = [[]]
        separators = self.state.text("IFS", DEFAULT_IFS)
        after_blank = False
        for piece in pieces:
            if piece is GAP:
                fields.append([])
            elif not piece.splits:
                fields[-1].append(piece)
            elif UNKNOWN_TEXT in separators:
                fields[-1].append(piece._replace(value=blur([piece.value])))
            else:
                chunks = re.split(f"([{re.escape(separators)}])", piece.value.text) if separators else []
                self.shell.work.spend(len(chunks) // 4)
                for index, chunk in enumerate(chunks or [piece.value.text]):
                    if not index % 2:
                        fields[-1].append(Piece(piece.value.derive(chunk), quoted=False, splits=True))
                        continue
                    # Blanks around another separator belong to it. Two others in a row enclose an empty word.
                    filled, blank = _is_word(fields[-1]), chunk in DEFAULT_IFS
                    if not filled and not blank and not after_blank:
                        fields[-1].append(Piece(EMPTY, quoted=True))
                    after_blank = blank and (filled or after_blank)
                    fields.append([])
        words = [field for field in fields if _is_word(field)]
        if not words:
            self.vanished |= blur(piece.value for piece in pieces).sources
        return words

    def _glob(self, pieces: list[Piece]) -> list[Value]:
        value = join(piece.value for piece in pieces)
        if not value.known:
            many = any(p.value.many or (not p.quoted and not p.value.known) for p in pieces)
            value = replace(value, many=many, literal=False)
        if "noglob" in self.state.options or not any(
            not piece.quoted and patterns.is_wild(piece.value.text + "]") for piece in pieces
        ):
            return [value]
        if not patterns.is_wild(pattern := _pattern(pieces)):
            return [value]
        value = replace(value, literal=False, sweeps=value.sweeps | self._swept(pattern))
        matches = self.shell.disk.glob(pattern, self.state.cwd, self.state.options)
        if matches is None:
            text = "/".join(patterns.blurred(part) for part in pattern.split("/"))
            relative = text.startswith(UNKNOWN_TEXT) and not pattern.startswith(UNKNOWN_TEXT)
            return [value.derive("./" * relative + text, many=True)]
        if not matches and "nullglob" in self.state.options:
            return []
        return [value.derive(match) for match in matches] or [value]

    def _swept(self, pattern: str) -> frozenset[str]:
        """The folder that `folder/*` empties."""
        parts = pattern.rstrip("/").split("/")
        while parts and parts[-1] in ("*", "**", "?*", "*?"):
            parts.pop()
        prefix = "/".join([*parts, ""])
        folder = None if patterns.is_wild(prefix) else absolute(patterns.plain(prefix), self.state.cwd)
        return frozenset([self.shell.disk.resolve(folder)] if folder else [])


def _is_word(pieces: list[Piece]) -> bool:
    return any(piece.quoted or piece.value.text for piece in pieces)


def _pattern(pieces: list[Piece]) -> str:
    return "".join(patterns.escape(p.value.text) if p.quoted else p.value.text for p in pieces)
