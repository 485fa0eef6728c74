"""One simple command after expansion, as the code for a builtin or program sees it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.effects.programs import forms
from interlock.effects.programs.options import Span, parse_options
from interlock.effects.programs.table import Program, Use
from interlock.effects.shell import limits
from interlock.effects.shell.addresses import host_of
from interlock.effects.shell.state import State
from interlock.effects.shell.values import EMPTY, Argv, Value, blur, texts
from interlock.model.change import is_within

if TYPE_CHECKING:
    from interlock.effects.shell.interpreter import Shell


class Call:
    def __init__(self, shell: Shell, state: State, argv: Argv, words: list[Value], program: Program) -> None:
        self.shell = shell
        self.state = state
        """Holds the command's folder, environment and stdin."""
        self.argv = argv
        self.words = words
        """Those after the name of the program or subcommand."""
        self.program = program
        self._parsed = parsed = parse_options(program, texts(words))
        self.options = [(name, span and self._word(span)) for name, span in parsed.options]
        self.operands = [words[position] for position in parsed.operands]
        self.rest = words[parsed.end :]
        """The words after the end of the options, such as those after `--`."""
        self.read: set[Value] = set()
        """The words that it is known to read."""
        self.unlisted = [] if program.other_flags else parsed.unlisted
        self._given = {name for name, _ in parsed.options}

    def _word(self, span: Span) -> Value:
        word = self.words[span.position]
        return replace(word, text=word.text[span.offset :])

    def has(self, *names: str) -> bool:
        return not self._given.isdisjoint(names)

    def fits(self, *any_of: str) -> bool:
        """Whether the command has one of these forms."""
        return any(forms.fits(form, self._shape) for form in any_of)

    @cached_property
    def _shape(self) -> forms.Shape:
        doubtful = self._parsed.doubtful
        options: dict[str, list[str]] = {}
        for name, value in self.options:
            options.setdefault(name, []).extend([value.text.lower()] if value else [])
        operands = [(self.words[n].text.lower(), n in doubtful) for n in self._parsed.operands]
        for position in self._parsed.operands:
            if position in doubtful:
                options[doubtful[position]].append(self.words[position].text.lower())
        return forms.Shape(self.program, operands, options, self._assigned)

    def _assigned(self, name: str) -> str | None:
        return self.state.text(name) if name in self.state.variables else None

    def values(self, *names: str) -> list[Value]:
        return [value for name, value in self.options if name in names and value is not None]

    def value(self, *names: str) -> Value | None:
        """The last one given, which is the one that programs go by."""
        return next(reversed(self.values(*names)), None)

    def unknown(self, what: str) -> None:
        self.shell.report.unknown(what, self.argv)

    def cause(self, kind: str, target: str = "") -> None:
        """Record an effect that nothing can take back."""
        self.shell.report.add(kind, self.argv, target=target[:200] or None, reversible=False)

    def connect(self, address: str) -> None:
        """Record a connection to a URL, or to `user@host:path`."""
        if host := host_of(address):
            self.shell.report.add("net.connect", self.argv, host=host)

    def check_options(self) -> None:
        """If an unlisted option takes a value, the inner command starts a word later than it seems."""
        if self.unlisted and len(self.operands) > 1:
            self.unknown(f"the option {self.unlisted[0][:40]} of {self.argv[0]}")

    def start(self, words: list[Value], state: State) -> Value:
        """Follow a program that this one starts, and return its output."""
        if not words:
            return self.output()
        return self._started(self.shell.run_program(words, replace(state, stdout=EMPTY)))

    def start_script(self, script: Value, state: State) -> Value:
        return self._started(self.shell.run_shell(script, replace(state, stdout=EMPTY), self.argv))

    def _started(self, end: State) -> Value:
        self.state = replace(self.state, made=end.made, committing=end.committing)
        return end.stdout or EMPTY

    def use(self, use: Use, word: Value) -> None:
        path = self.shell.report.use(use, word, self.state.cwd, self.argv)
        made = self.state.made
        if use == "read":
            self.read.add(word)
        if path and use == "make-folder" and len(made) < limits.MADE_FOLDERS:
            self.state = replace(self.state, made=made | {path})
        elif path and made and use.startswith("delete"):
            self.state = replace(self.state, made=frozenset(f for f in made if not is_within(f, path)))

    def output(self, text: str | None = None) -> Value:
        """What the command prints: unknown, unless `text` says what is expected."""
        origin = blur([self.state.stdin, *self.words])
        self.shell.work.spend(len(origin.sources) // 8)
        return Value(origin.text if text is None else text, origin.sources | {self.argv})

    def end(self, status: bool | None = True) -> list[State]:
        return [self.state.ending(status)]
