"""Redirections: the files that they touch, and what they do to a command's stdin and stdout."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from interlock.effects.programs.table import Use
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.expansion import Expander
from interlock.effects.shell.state import Sink, State
from interlock.effects.shell.syntax import Redirect
from interlock.effects.shell.values import EMPTY, UNKNOWN, Argv, Value, join
from interlock.model.effect import UNKNOWN_TEXT

_NEWLINE = Value("\n", literal=True)
_DESCRIPTOR = re.compile(r"[0-9]+-?|-")
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/([0-9]+)")
_STANDARD = {"/dev/stdin": "0", "/dev/stdout": "1", "/dev/stderr": "2"}
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/[^/]+")
_FILTERS = frozenset("awk cat cut grep head jq sed sort tac tail tr uniq yq".split())
_WHOLE_DIFFS = {("git", "diff", *head, *binary) for head in ((), ("HEAD",)) for binary in ((), ("--binary",))}


def _discards(file: Value, content: Value) -> bool:
    """Whether a file is emptied, put back to a version in git, or cut before its own filter reads it."""
    return not content.text.strip() or any(
        (source[0] in _FILTERS and file.text in source[1:])
        or (source[:2] == ("git", "show") and source[-1].endswith(":" + file.text.removeprefix("./")))
        for source in content.sources
    )


def content_of(word: Value, state: State) -> Value | None:
    """What is read from a path that is no real file: a process substitution, or stdin."""
    if word.content is not None:
        return word.content
    if word.text == "/dev/null":
        return EMPTY
    descriptor = _descriptor_of(word.text)
    return None if descriptor is None else state.stdin if descriptor == "0" else UNKNOWN


def _descriptor_of(path: str) -> str | None:
    match = _DESCRIPTOR_PATH.fullmatch(path)
    return match[1] if match else _STANDARD.get(path)


def redirected(
    redirects: list[Redirect], expander: Expander, argv: Argv, body: Callable[[State], list[State]]
) -> list[State]:
    """Follow `body` under the redirections, then undo them."""
    if not redirects:
        return body(expander.state)
    shell, outer = expander.shell, expander.state
    streams = _Streams(expander, argv)
    for redirect in redirects:
        streams.apply(redirect)
    if expander.aborted:
        # The error ends only the child process, if the command is a program.
        return [replace(outer, jump="exit", status=False), outer.ending(False)]
    diversions = shell.diversions
    inner = expander.state
    ends = []
    if not streams.collected["1"]:
        inner = replace(inner, stdout=None, sink=Sink() if streams.file else outer.sink)
    finished = body(inner)
    if streams.file and inner.sink and inner.sink is not outer.sink and argv != ("exec",):
        streams.close(streams.file, join(inner.sink.values))
    for end in finished:
        if argv == ("exec",):
            ends.append(replace(end, stdout=outer.stdout).write(UNKNOWN))
            continue
        if streams.reads:
            end = replace(end, stdin=outer.stdin)
        if not streams.collected["1"]:
            end = replace(end, stdout=outer.stdout, sink=outer.sink)
        others = any(collected for name, collected in streams.collected.items() if name != "1")
        if others and (shell.diversions > diversions or not streams.collected["1"]):
            end = end.write(UNKNOWN)
        # A file that cannot be opened fails the command before it starts.
        ends.append(end.ending(None) if streams.may_fail and end.status and not end.jump else end)
    return [*ends, outer.ending(False)] if streams.may_fail and all(end.jump for end in ends) else ends


class _Streams:
    def __init__(self, expander: Expander, argv: Argv) -> None:
        self._expander = expander
        self._argv = argv
        self.collected = {"1": True}
        """For each descriptor, whether it leads where stdout led before."""
        self.reads = False
        self.may_fail = False
        self.file: Value | None = None
        """Where stdout goes."""
        self._appends = False

    def apply(self, redirect: Redirect) -> None:
        operator, expander = redirect.operator, self._expander
        descriptor = redirect.descriptor or ("0" if operator[0] == "<" else "1")
        if descriptor[0] == "{":
            expander.state = expander.state.assign(descriptor[1:-1], UNKNOWN)
        if operator.startswith("<<"):
            text = expander.value(redirect.target)
            self._input(descriptor, join((text, _NEWLINE)) if operator == "<<<" else text)
            return
        for word in expander.fields(redirect.target):
            duplicates = operator[-1] == "&" and (_DESCRIPTOR.fullmatch(word.text) or operator == "<&")
            other = word.text.rstrip("-") if duplicates else _descriptor_of(word.text)
            self.may_fail = self.may_fail or other not in (None, "1", "2")
            if operator[0] == "<":
                source = expander.state.stdin if other == "0" else UNKNOWN if duplicates else self._read(word)
                self._input(descriptor, source)
            else:
                self.collected[descriptor] = self.collected.get(other or "", False)
                expander.shell.diversions += other is not None and descriptor == "1"
            if other is None and operator != "<":
                self._open(word, "write")
                if descriptor == "1":
                    self.file, self._appends = word, operator.endswith(">>")

    def close(self, file: Value, content: Value) -> None:
        report, cwd, argv = self._expander.shell.report, self._expander.state.cwd, self._argv
        if _SOCKET.fullmatch(file.text):
            report.flows.send(content.sources, argv)
        elif file.text == "/dev/tty":
            report.flows.show([content])
        elif file.text != "/dev/null" and (path := absolute(file.text, cwd)):
            path = self._expander.shell.disk.resolve(path)
            report.flows.store(path, content, append=self._appends)
            if not self._appends and _discards(file, content):
                report.wipe(file, cwd, argv)
            elif argv in _WHOLE_DIFFS and report.removals:
                report.removals.save_edits(cwd, path)

    def _input(self, descriptor: str, value: Value) -> None:
        if descriptor == "0":
            self.reads = True
            self._expander.state = replace(self._expander.state, stdin=value)

    def _read(self, word: Value) -> Value:
        state = self._expander.state
        if (content := content_of(word, state)) is not None:
            return content
        source = ("cat", absolute(word.text, state.cwd) or word.text)
        self._open(word, "read", source)
        return EMPTY if word.text == "/dev/null" else Value(UNKNOWN_TEXT, word.sources | {source})

    def _open(self, word: Value, use: Use, source: Argv = ()) -> None:
        report = self._expander.shell.report
        self.may_fail = self.may_fail or word.text != "/dev/null"
        if socket := _SOCKET.fullmatch(word.text):
            report.add("net.connect", self._argv, host=socket[1])
        else:
            report.use(use, word, self._expander.state.cwd, self._argv, source=source)
