"""Where a script's commands and words lie, so that a secret is looked for in one command at a time.

The scanner in `effects` keeps no positions and refuses what it cannot read. This reads any text, and where
it takes code for a literal, that code is hidden only under a warning.
"""

import re
from collections.abc import Sequence

GAP = "\0"
"""Stands in a word for a substitution, whose commands are listed apart."""
_MOST_DEPTH = 40
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "su", "runuser", "flock", "script")
_TOKEN = (
    r"(?P<blank>[ \t]+|\\\n)|(?P<document><<(?!<)-?)|(?P<redirect><<<|[<>]&|>\||&>|[<>](?!\())"
    r"|(?P<control>[;&|()\n])|(?P<comment>#[^\n]*)"
)


class Word:
    """Its characters without their quoting, and the span of text that spells each."""

    def __init__(self, *, is_data: bool = False) -> None:
        self.characters: list[str] = []
        self.spans: list[tuple[int, int]] = []
        self.is_data = is_data
        """A comment or a here-document."""

    def add(self, character: str, begin: int, end: int) -> None:
        self.characters.append(character)
        self.spans.append((begin, end))

    @property
    def value(self) -> str:
        return "".join(self.characters)


Command = tuple[int, int, list[Word]]


def scripts_among(words: Sequence[str]) -> set[int]:
    """The places of the words that a shell will read."""
    places, has_shell = set(), False
    for place, word in enumerate(words[:-1]):
        if has_shell and re.fullmatch(r"-[a-zA-Z]*c[a-z]*", word):
            places.add(place + 1 + (words[place + 1] == "--"))
        has_shell = has_shell or word.rpartition("/")[2] in _SHELLS
    return {1} if len(words) == 2 and words[0] == "eval" else places


def operands_among(words: Sequence[str]) -> set[int]:
    """The places of the words that are no option's value."""
    last = words.index("--") if "--" in words else len(words)
    return {at for at in range(len(words)) if not (0 < at <= last and words[at - 1].startswith("-"))}


def commands_of(text: str) -> list[Command]:
    reader = _Reader(text)
    reader.commands("", 0)
    return reader.found


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.found: list[Command] = []

    def commands(self, closer: str, depth: int) -> None:
        text, begin, opened, opener = self.text, self.at, 0, ""
        tokens = re.compile(_TOKEN)
        words: list[Word] = []
        documents: list[tuple[str, bool, bool]] = []
        while self.at < len(text) and (text[self.at] != closer or (opened and closer == ")")):
            start = self.at
            if not (token := tokens.match(text, start)):
                words.append(self._word(closer, depth))
                if opener:
                    value = words[-1].value
                    documents.append((value, opener == "<<-", value == text[start : self.at]))
                opener = ""
                continue
            self.at = token.end()
            if token["document"]:
                opener = token[0]
            elif token["control"] or token["comment"]:
                self.found.append((begin, start, words))
                opened = max(0, opened + (token[0] == "(") - (token[0] == ")"))
                if token["comment"]:
                    self._data(start, self.at, depth, expands=False)
                while token[0] == "\n" and documents:
                    delimiter, has_tabs, expands = documents.pop(0)
                    line = re.compile("(?m)^" + "\t*" * has_tabs + re.escape(delimiter) + "$")
                    last = line.search(text, self.at)
                    self._data(self.at, last.start() if last else len(text), depth, expands=expands)
                    self.at = max(self.at, min(last.end() + 1, len(text)) if last else 0)
                begin, words = self.at, []
        self.found.append((begin, min(self.at, len(text)), words))
        self.at += 1

    def _data(self, begin: int, end: int, depth: int, *, expands: bool) -> None:
        word, self.at = Word(is_data=True), begin
        while self.at < end:
            if expands and self.text[self.at] == "\\" and self.at + 1 < end:
                self._take(word, 2)
            elif not (expands and self._substitution(word, ("$(", "`"), depth)):
                self._take(word, 1)
        self.found.append((begin, end, [word]))

    def _take(self, word: Word, length: int) -> None:
        end = min(self.at + length, len(self.text))
        word.add(self.text[end - 1], self.at, end)
        self.at = end

    def _substitution(self, word: Word, openers: tuple[str, ...], depth: int) -> bool:
        start = self.at
        if depth >= _MOST_DEPTH or not self.text.startswith(openers, start):
            return False
        is_old = self.text[start] == "`"
        self.at += 1 if is_old else 2
        self.commands("`" if is_old else ")", depth + 1)
        word.add(GAP, start, min(self.at, len(self.text)))
        return True

    def _word(self, closer: str, depth: int) -> Word:
        text, word, quote, start = self.text, Word(), "", self.at
        while self.at < len(text):
            character, following = text[self.at], text[self.at + 1 : self.at + 2]
            if quote and character == quote[-1]:
                quote, self.at = "", self.at + 1
            elif character == "\\" and following == "\n" and quote in ("", '"'):
                self.at += 2
            elif character == "\\" and quote != "'":
                self._take(word, 2 if quote != '"' or following in '"\\$`' else 1)
            elif quote:
                if not (quote == '"' and self._substitution(word, ("$(", "`"), depth)):
                    self._take(word, 1)
            elif character in "'\"" or character + following == "$'":
                quote = "$'" if character == "$" else character
                self.at += len(quote)
            elif character == closer == "`":
                break
            elif not self._substitution(word, ("$(", "`", "<(", ">("), depth):
                if character in " \t\n;&|()<>" and self.at > start:
                    break
                self._take(word, 1)
        return word
