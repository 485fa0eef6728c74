"""Cuts a script into simple commands, keywords and operators.

tree-sitter-bash misreads ordinary text without reporting an error: it splits `$a/$b-x` in two, joins
some lines into one command, and ends here-documents early. So it is given an outline, in which all
that this scanner has read is a placeholder, and it supplies the grammar.
"""

import re

from interlock.effects.shell import limits
from interlock.effects.shell.outline import Outline
from interlock.effects.shell.syntax import (
    ALL_ARGUMENTS,
    NOTHING,
    Assignment,
    Calculation,
    Case,
    Chars,
    Clause,
    Condition,
    For,
    Function,
    Node,
    Redirect,
    Sequence,
    Simple,
    Substitution,
    Unreadable,
    While,
    Word,
    bare,
)
from interlock.effects.shell.words import BREAKS, ShellSyntaxError, WordReader

_END = r"(?=[ \t\n;&|()<>]|\Z)"
_BLANKS = re.compile(r"(?:[ \t]+|\\\n)*+(?:#[^\n]*)?")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|do|done|for|select|case|esac|function|coproc"
    rf"|time(?:[ \t]+-p)?(?:[ \t]+--)?|[{{}}!]|\[\[)(?=(?:\\\n)*{_END})"
)
_CONTROL = re.compile(r";;&?|;&|&&|\|[|&]?|;|&(?!>)")
_REDIRECT = re.compile(r"([0-9]+|\{\w+\})?(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?")
_ASSIGNED = re.compile(r"([A-Za-z_]\w*)(?=\+?=|\[)", re.ASCII)
_EQUALS = re.compile(r"\+?=")
_PARENTHESES = re.compile(r"\([ \t]*\)")
_IN = re.compile("in" + _END)
_ESAC = re.compile("esac" + _END)
_CONDITION_END = re.compile(r"\]\]" + _END)
_CONDITION_OPERATOR = re.compile(r"&&|\|\||[()]|[<>](?!\()|!(?=\()")
_COPROC_NAME = re.compile(r"\w+[ \t]+(?=[{(])")
_LINE = re.compile(r"([^\n]*)\n?")
_CONTINUED_LINE = re.compile(r"((?:[^\n\\]+|\\.?)*+)\n?", re.DOTALL)
_DECLARATIONS = frozenset({"declare", "typeset", "local", "export", "readonly"})


def parse(script: str, work: limits.Work) -> Node:
    if len(script) > limits.SCRIPT_LENGTH:
        raise limits.exceeded(f"it is longer than {limits.SCRIPT_LENGTH:,} characters")
    if "\0" in script:
        return Unreadable("a NUL character", [parse(script.replace("\0", ""), work)])
    return Scanner(script, work).commands(enclosed=False)


class Scanner(WordReader):
    def __init__(self, text: str, work: limits.Work, depth: int = 0) -> None:
        super().__init__(text, work, depth)
        self._documents: list[tuple[Redirect, str, bool]] = []
        """Here-documents whose bodies start on the next line, each with its delimiter and if it is quoted."""

    def commands(self, *, enclosed: bool) -> Node:
        outline = Outline()
        waiting, self._documents = self._documents, []
        self.depth += 1
        try:
            while self._token(outline, enclosed):
                self.work.spend(1)
                limits.check_nesting(self.depth + len(outline.open))
        except ShellSyntaxError as error:
            if enclosed:
                raise
            return outline.unreadable(str(error))
        self.depth -= 1
        self._documents = waiting + self._documents
        return outline.build()

    def _token(self, outline: Outline, enclosed: bool) -> bool:
        """Read what stands where a command may start. False at the end."""
        self.take(_BLANKS)
        if self.position == len(self.text):
            if enclosed:
                raise ShellSyntaxError("a missing )")
            return False
        if self.at("\n"):
            self._newline()
            outline.end_line()
        elif self.at(")"):
            self.position += 1
            if enclosed and not outline.open:
                return False
            outline.close(")", self._redirects())
        elif (expression := self.arithmetic()) is not None:
            outline.command(Calculation(expression), self._redirects())
        elif self.at("("):
            self.position += 1
            outline.begin("(")
        elif match := self.take(_CONTROL):
            if match[0] in (";;", ";&", ";;&"):
                outline.end_clause(match[0])
                self._clause(outline)
            else:
                outline.operator(match[0])
        elif match := self.take(_KEYWORD):
            self._keyword(match[0], outline)
        else:
            self._simple(outline)
        return True

    def _keyword(self, keyword: str, outline: Outline) -> None:
        self.take(_BLANKS)
        if keyword in ("if", "while", "until", "{"):
            outline.begin(keyword)
        elif keyword in ("then", "elif", "else", "do"):
            outline.divide(keyword)
        elif keyword in ("fi", "done", "esac", "}"):
            outline.close(keyword, self._redirects())
        elif keyword in ("for", "select"):
            outline.begin("for v in w", self._loop_header(keyword))
        elif keyword == "case":
            subject = self.required_word()
            self._skip_lines()
            if not self.take(_IN):
                raise ShellSyntaxError("a missing in")
            outline.begin("case w in", Case(subject, []))
            self._clause(outline)
        elif keyword == "function":
            name = self.required_word()
            self.take(_BLANKS)
            self.take(_PARENTHESES)
            outline.function(self._function(name))
        elif keyword == "[[":
            outline.command(self._condition(), self._redirects())
        elif keyword == "coproc":
            self.take(_COPROC_NAME)
            outline.prefix(keyword)
        elif keyword == "!":
            outline.prefix(keyword)
        else:
            # `time` changes nothing about its pipeline, but a rule may still name it.
            outline.prefix("time")

    def _loop_header(self, keyword: str) -> Node:
        """The loop, with an empty body."""
        if self.at("(("):
            self.position += 2
            start, test, step = (self.enclosed(closer, quoted=True) for closer in ";;)")
            self.expect(")")
            endless = all(isinstance(part, Chars) and part.text.isspace() for part in test)
            loop = While(NOTHING if endless else Calculation(test), NOTHING, Calculation(step))
            return Sequence([Calculation(start), loop])
        name = bare(self.required_word()) or ""
        self._skip_lines()
        words = [ALL_ARGUMENTS]
        if self.take(_IN):
            words = []
            while self.take(_BLANKS) and (word := self.word()):
                words.append(word)
        if keyword == "select":
            words.append((Chars("", quoted=True),))
        return For(name, words, NOTHING)

    def _clause(self, outline: Outline) -> None:
        """Read the patterns of a `case` clause, unless the statement ends here."""
        self._skip_lines()
        if _ESAC.match(self.text, self.position):
            return
        self.position += self.at("(")
        patterns = []
        while True:
            self.take(_BLANKS)
            patterns.append(self.required_word())
            self.take(_BLANKS)
            if not self.at("|"):
                break
            self.position += 1
        self.expect(")")
        outline.begin_clause(Clause(patterns, NOTHING))

    def _condition(self) -> Condition:
        words: list[Word] = []
        while True:
            self._skip_lines()
            if self.take(_CONDITION_END):
                return Condition(words)
            if words and bare(words[-1]) == "=~":
                words.append(self._regex())
            elif match := self.take(_CONDITION_OPERATOR):
                words.append((Chars(match[0], quoted=False),))
            else:
                words.append(self.required_word())

    def _regex(self) -> Word:
        parts = list(self.until(BREAKS.replace("|", "")))
        while self.at("("):
            parts += self.group() + self.until(BREAKS.replace("|", ""))
        return tuple(parts)

    def _function(self, name: Word) -> Function:
        if not (text := bare(name)):
            raise ShellSyntaxError("a bad function name")
        return Function(text, NOTHING)

    def _simple(self, outline: Outline) -> None:
        command = Simple([], [], [])
        name: Word = ()
        try:
            while True:
                command.redirects += self._redirects()
                if (not name or bare(name) in _DECLARATIONS) and (assignment := self._assignment()):
                    (command.words if name else command.assignments).append(assignment)
                elif word := self.word():
                    command.words.append(word)
                    name = name or word
                else:
                    break
        except ShellSyntaxError:
            outline.command(command, [])
            raise
        if len(command.words) == 1 and self.take(_PARENTHESES):
            outline.function(self._function(name))
        else:
            outline.command(command, [])

    def _assignment(self) -> Assignment | None:
        start = self.position
        if not (name := self.take(_ASSIGNED)):
            return None
        index = None
        if self.at("["):
            self.position += 1
            index = self.enclosed("]", quoted=True)
        if not (equals := self.take(_EQUALS)):
            self.work.spend((self.position - start) // 8)
            self.position = start
            return None
        if not self.at("("):
            return Assignment(name[1], index, equals[0] == "+=", self.word())
        self.position += 1
        items: list[Word] = []
        while True:
            self._skip_lines()
            if self.at(")"):
                self.position += 1
                return Assignment(name[1], index, equals[0] == "+=", (), items)
            items.append(self.required_word())

    def _redirects(self) -> list[Redirect]:
        redirects = []
        while self.take(_BLANKS) and (match := self.take(_REDIRECT)):
            self.take(_BLANKS)
            start = self.position
            redirect = Redirect(match[1] or "", match[2] or match[0], self.required_word())
            if redirect.operator in ("<<", "<<-"):
                self._await_document(redirect, self.text[start : self.position])
            redirects.append(redirect)
        return redirects

    def _await_document(self, redirect: Redirect, typed: str) -> None:
        chars = [part for part in redirect.target if isinstance(part, Chars)]
        if len(chars) < len(redirect.target):
            raise ShellSyntaxError(f"an expansion in the delimiter {typed[:40]}")
        redirect.target = ()
        self._documents.append((redirect, "".join(c.text for c in chars), any(c.quoted for c in chars)))

    def _skip_lines(self) -> None:
        while self.take(_BLANKS) and self.at("\n"):
            self._newline()

    def _newline(self) -> None:
        self.position += 1
        documents, self._documents = self._documents, []
        for redirect, delimiter, quoted in documents:
            lines = []
            while self.position < len(self.text) and (
                match := self.take(_LINE if quoted else _CONTINUED_LINE)
            ):
                line = match[1] if quoted else match[1].replace("\\\n", "")
                line = line.lstrip("\t") if redirect.operator == "<<-" else line
                if line == delimiter:
                    break
                if self.depth > 1 and line.startswith(delimiter + ")"):
                    # Inside a substitution, bash lets the closing parenthesis share the delimiter's line.
                    self.position = self.text.index(delimiter + ")", match.start()) + len(delimiter)
                    break
                lines.append(line + "\n")
            body = "".join(lines)
            redirect.target = (Chars(body, quoted=True),) if quoted else self.inner(body).template()

    def template(self) -> Word:
        """The text as bash expands it at run time. An error in it fails one command, not the script."""
        try:
            return self.document()
        except ShellSyntaxError as error:
            return (Substitution(Unreadable(str(error), []), quoted=True),)
