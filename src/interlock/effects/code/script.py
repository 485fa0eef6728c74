"""What the calls of a script in another language do, whichever parser found them."""

import os.path
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from interlock.effects.programs.table import Use
from interlock.effects.shell import patterns, transfers
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.flows import DECODER, ENVIRONMENT, variable_source
from interlock.effects.shell.values import EMPTY, UNKNOWN, Argv, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

WHOLE_ENVIRONMENT = Value(UNKNOWN_TEXT, frozenset([ENVIRONMENT]))
_URL = re.compile("(?:https?|ftp)://")
_REMOVALS: dict[str, Use] = {
    "delete": "delete",
    "delete-tree": "delete-tree",
    "delete-folder": "delete-folder",
}


@cache
def roles(language: str) -> dict[str, str]:
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), "calls.toml"), "rb") as file:
        table: dict[str, str] = tomllib.load(file)[language]
    return {name: role for role, names in table.items() for name in names.split()}


def sequence(items: Sequence[Value]) -> Value:
    return replace(blur(items), items=tuple(items))


def flatten(values: Sequence[Value]) -> list[Value]:
    return [item for value in values for item in ([value] if value.items is None else value.items)]


class Script:
    def __init__(self, call: Call, language: str, text: Value, arguments: Sequence[Value]) -> None:
        self.call = call
        self.language = language
        self.text = text
        self.arguments = arguments
        self.printed: list[Value] = []
        self._sources: set[Argv] = set()
        """All that it reads. Callbacks hide where that goes, so any of it may be sent or run."""
        self._connects = False
        self._evaluated: list[Value] = []

    def variable(self, name: Value, default: Value = UNKNOWN) -> Value:
        items = self.call.state.variable(name.text).items if name.known else (UNKNOWN,)
        source = variable_source(name.text, self.call.state.environment)
        return Value((items[0] if items else default).text, source)

    def enter(self, folder: Value) -> None:
        state = self.call.state
        self.call.state = replace(state, cwd=absolute(folder.text, state.cwd) or UNKNOWN_TEXT)

    def note(self, value: Value) -> Value:
        self._sources |= value.sources
        return value

    def finish(self) -> Value:
        """Record what takes the whole script to tell, and return its output."""
        call, flows = self.call, self.call.shell.report.flows
        sources = frozenset(self._sources) | call.state.stdin.sources
        if self._connects:
            flows.send(sources, call.argv, variables=False)
            flows.downloads.add(call.argv)
        for code in self._evaluated:
            flows.run(Value(UNKNOWN_TEXT, code.sources | sources | {call.argv}), call.argv)
            if not flows.is_from_file(code):
                call.unknown("code known only at run time")
        return blur([call.state.stdin, *self.printed])

    def perform(self, role: str, values: Sequence[Value], named: Mapping[str, Value] = {}) -> Value:
        """Record what a function with this role does, and return what it gives."""
        self.call.shell.work.spend(1 + len(values))
        first, second = [*values, UNKNOWN, UNKNOWN][:2]
        if role in ("read", "open") and _URL.match(first.text):
            role = "connect"
        result = self._calculate(role, values, first, second)
        if result is None:
            result = self._act(role, values, named, first, second)
        return result or blur([*values, *named.values()])

    def _calculate(self, role: str, values: Sequence[Value], first: Value, second: Value) -> Value | None:
        state = self.call.state
        match role:
            case "same":
                return first
            case "fact":
                return UNKNOWN
            case "home" | "cwd":
                return Value(
                    state.text("HOME", self.call.shell.context.home) if role == "home" else state.cwd
                )
            case "temporary" | "temporary-folder":
                return Value((state.text("TMPDIR") or "/tmp") + f"/tmp{UNKNOWN_TEXT}" * (role == "temporary"))
            case "temporary-pair":
                return sequence([UNKNOWN, self.perform("temporary", ())])
            case "variable":
                return self.variable(first, second)
            case "path":
                parts = [value.text for value in values] or ["."]
                if self.language == "python":
                    return join(values).derive(posixpath.join(*parts))
                return join(values).derive("/".join(parts))
            case "parent":
                return (
                    first.derive(posixpath.dirname(first.text.rstrip("/")) or ".") if first.known else first
                )
            case "expand":
                home = self._calculate("home", (), first, second) or EMPTY
                return first.derive(
                    re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home.text, first.text)
                )
            case "words":
                plain = first.known and len(values) == 1 and not re.search("['\"]", first.text)
                return sequence([first.derive(word) for word in first.text.split()]) if plain else first
            case "glob" | "search":
                parts = [value.text for value in values[:2] if value.items is None]
                parts[1:1] = ["*"] * (role == "search")
                return sequence([self._matches(first, posixpath.join(*parts or ["*"]))])
            case "children" | "names":
                folder = first.text if values and role == "children" else "."
                return sequence([first.derive(posixpath.join(folder, UNKNOWN_TEXT))])
            case "walk":
                names = sequence([Value("./" + UNKNOWN_TEXT)])
                return sequence(
                    [sequence([first.derive(posixpath.join(first.text, UNKNOWN_TEXT)), names, names])]
                )
            case "decode":
                return self.note(Value(UNKNOWN_TEXT, first.sources | {DECODER}))
        return None

    def _matches(self, origin: Value, pattern: str) -> Value:
        text = "/".join(patterns.blurred(part) for part in pattern.split("/"))
        return origin.derive(text if pattern.startswith(UNKNOWN_TEXT) else posixpath.join(".", text))

    def _act(
        self, role: str, values: Sequence[Value], named: Mapping[str, Value], first: Value, second: Value
    ) -> Value | None:
        call = self.call
        match role:
            case "delete" | "delete-tree" | "delete-folder":
                for path in flatten(values if self.language in ("perl", "ruby") else [first]):
                    call.use(_REMOVALS[role], self._path(path))
            case "move" | "copy":
                if role == "move" or self._is_placed(second):
                    transfers.transfer(
                        call, [first], second, "read" if role == "copy" else "delete-tree", "write"
                    )
            case "link":
                self._write("replace", second)
            case "read":
                return self._read(first)
            case "open":
                return self._open(first, named.get("mode", second if values[1:] else EMPTY))
            case "write" | "modify" | "empty":
                self._write("write", first)
                if role == "empty" or (role == "write" and not second.text):
                    call.shell.report.wipe(first, call.state.cwd, call.argv)
            case "shell" | "process" | "program" | "exec":
                return self._start(role, values, named)
            case "eval":
                self._evaluate(first)
            case "connect" | "download":
                return self._connect(role, [*values, *named.values()], second)
            case "print":
                self.printed += values
            case "map":
                self.perform(roles(self.language).get(first.text, ""), values[1:])
            case "sql" if ":memory:" not in self.text.text and second.known:
                from interlock.effects.shell.queries import judge_queries

                judge_queries(call, "sql", [second])
            case _ if "." in role:
                call.cause(role, second.text.strip(UNKNOWN_TEXT))
        return None

    def _path(self, value: Value) -> Value:
        """R expands `~` by itself."""
        return self.perform("expand", [value]) if self.language == "r" else value

    def _is_placed(self, path: Value) -> bool:
        return absolute(path.text, self.call.state.cwd) is not None

    def _write(self, use: Use, path: Value) -> None:
        # Programs work out the names of their outputs all the time. Like a script file's, those are not seen.
        if self._is_placed(path):
            self.call.use(use, path)

    def _read(self, path: Value) -> Value:
        report, argv = self.call.shell.report, self.call.argv
        source = ("cat", path.text)
        report.use("read", self._path(path), self.call.state.cwd, argv, source=source)
        return self.note(Value(UNKNOWN_TEXT, path.sources | {source}))

    def _open(self, path: Value, mode: Value) -> Value:
        if re.search("[wax+>]", mode.text):
            self._write("write", path)
            return UNKNOWN
        return self._read(path)

    def _start(self, role: str, values: Sequence[Value], named: Mapping[str, Value]) -> Value:
        call, state = self.call, replace(self.call.state, stdin=named.get("input", EMPTY))
        if folder := named.get("cwd"):
            state = replace(state, cwd=absolute(folder.text, state.cwd) or UNKNOWN_TEXT)
        values = values or [named.get("args", UNKNOWN)]
        if role == "shell" or (role == "process" and len(values) == 1 and values[0].items is None):
            # Text that the script fills in is taken for words, not for more commands.
            script = join(flatten(values[:1]), " ")
            call.shell.report.flows.run(script, call.argv)
            arguments = (script.derive(UNKNOWN_TEXT),)
            text = script.text.replace(UNKNOWN_TEXT, "${1}")
            output = call.start_script(Value(text), replace(state.new_shell(), arguments=arguments))
        else:
            words = flatten(values[:1] if self.language == "python" and role == "process" else values)
            output = call.start(words[role == "exec" :], state)
        self.printed.append(output)
        return self.note(blur([output]))

    def _evaluate(self, code: Value) -> None:
        if not code.known:
            self._evaluated.append(code)
            return
        from interlock.effects.shell.interpreters import follow

        with self.call.shell.deeper():
            self.printed.append(follow(self.call, self.language, code, self.arguments))

    def _connect(self, role: str, values: Sequence[Value], file: Value) -> Value:
        self._connects = True
        for value in flatten(values)[:1]:
            if _URL.match(value.text):
                self.call.connect(value.text)
        self.note(blur(values))
        if role == "download":
            self._write("write", file)
        return Value(UNKNOWN_TEXT, frozenset([self.call.argv]))
