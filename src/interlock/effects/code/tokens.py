"""Finds the calls in a script without knowing its language's whole grammar.

Strings, comments and regular expressions are told from code. Of the rest, only calls, lists, joined text
and assignments are understood, and anything else is passed over.
"""

import re
from functools import cache

from interlock.effects.code.script import WHOLE_ENVIRONMENT, Script, flatten, roles, sequence
from interlock.effects.shell.values import UNKNOWN, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_COMMENTS = {"javascript": r"//.*|/\*[\s\S]*?(?:\*/|\Z)", "php": r"(?://|#).*", "lua": "--.*"}
_STRING = r"""(?P<string>"(?:\\[\s\S]|[^"\\])*"?|'(?:\\[\s\S]|[^'\\])*'?|`(?:\\[\s\S]|[^`\\])*`?)"""
_QUOTED = (
    r"(?P<quoted>(?:\bq[qxw]?|%[xwq])(?:\([^)]{0,999}\)|\{[^}]{0,999}\}|\[[^\]]{0,999}\]|/[^/]{0,999}/))"
)
_GLOB = r"(?P<glob><[\w./~-]{0,999}\*[\w./*-]{0,999}>)"
_REGEX = re.compile(r"/(?:\\.|[^/\\\n])+/\w*")
_EDITS = "|".join(rf"[{d}](?:(?:\\.|[^\\{d}]){{0,999}}[{d}]){{2}}" for d in "/|#!,")
_SUBSTITUTION = rf"(?P<skip_edit>(?:s|tr|y)(?:{_EDITS}|(?:\{{[^}}]{{0,999}}\}}){{2}}))"
_INSERTS = {
    "javascript": r"\$\{([^}]{0,999})\}",
    "ruby": r"#\{([^}]{0,999})\}",
    "perl": r"(\$ENV\{\w+\}|\$\w+)",
    "php": r"\{?(\$\w+)(?:\['?\w+'?\])?\}?",
}
_JOINS = {"perl": ".", "php": ".", "lua": ".."}
_MEMBERS = {"perl": ("->", "::"), "php": ("->", "::"), "lua": (".", ":")}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ENDS = frozenset(
    [",", ";", "\n", ")", "]", "}", "", "if", "unless", "or", "and", "for", "foreach", "do", "end"]
)
_ARGUMENTS = frozenset({"process.argv", "Deno.args", "ARGV", "$ARGV", "@ARGV", "$argv"})
_ESCAPES = {"n": "\n", "t": "\t"}


@cache
def _scanner(language: str) -> re.Pattern[str]:
    kinds = [rf"(?P<skip>[ \t\r]+|{_COMMENTS.get(language, '(?<![$])#.*')})", _STRING]
    kinds += [_QUOTED] * (language in ("perl", "ruby")) + [_SUBSTITUTION, _GLOB] * (language == "perl")
    return re.compile(
        "|".join([*kinds, r"(?P<name>[$@%]?\w+|\$)", r"(?P<mark>->|::|\.\.|=>|[=!<>]=+|>>|\|\||[\s\S])"])
    )


def _tokens(language: str, text: str) -> list[tuple[str, str]]:
    tokens: list[tuple[str, str]] = []
    position = 0
    while match := _scanner(language).match(text, position):
        kind, last = match.lastgroup or "", tokens[-1] if tokens else ("mark", ";")
        divides = (last[0] != "mark" or last[1] in (")", "]")) and last[1] not in (
            "m",
            "if",
            "unless",
            "split",
        )
        if match[0] == "/" and not divides and (regex := _REGEX.match(text, position, position + 1000)):
            match, kind = regex, "regex"
        if not kind.startswith("skip"):
            tokens.append((kind, match[0]))
        position = match.end()
    return tokens


def follow(script: Script) -> None:
    _Reader(script, script.text.text, {}, {}).until("")


class _Reader:
    def __init__(self, script: Script, text: str, names: dict[str, Value], modules: dict[str, str]) -> None:
        self._script = script
        self._language = script.language
        self._roles = roles(script.language)
        self._names = names
        self._modules = modules
        """The full names of what has been imported."""
        self._tokens = [("mark", ""), *_tokens(script.language, text)[::-1]]

    @property
    def _next(self) -> str:
        return self._tokens[-1][1]

    def _take(self) -> tuple[str, str]:
        self._script.call.shell.work.spend(len(self._tokens) % 2)
        return self._tokens.pop() if self._next else self._tokens[-1]

    def until(self, closer: str) -> list[Value]:
        """The values between commas, up to a closing bracket."""
        values: list[Value] = []
        fresh = True
        with self._script.call.shell.deeper():
            while self._next not in (closer, ""):
                if self._next in _ENDS:
                    fresh = self._take()[1] == "," or fresh
                else:
                    value = self._expression()
                    values.append(value if fresh else blur([values.pop(), value]))
                    fresh = False
        self._take()
        return values

    def _expression(self) -> Value:
        parts = [self._term()]
        while True:
            if self._next == _JOINS.get(self._language, "+"):
                self._take()
            elif (
                self._language != "awk"
                or self._tokens[-1][0] not in ("string", "name")
                or self._next in _ENDS
            ):
                break
            parts.append(self._term())
        value = join(parts)
        if self._language == "awk" and self._next == "|" and self._tokens[-2][1] == "getline":
            self._script.perform("shell", [value])
        return value

    def _term(self) -> Value:
        if self._next in _ENDS:
            return UNKNOWN
        kind, text = self._take()
        if kind == "name":
            return self._name(text)
        if kind == "glob":
            return self._script.perform("glob", [self._script.perform("expand", [Value(text[1:-1])])])
        if kind in ("string", "quoted"):
            value = self._string(text) if kind == "string" else self._quoted(text)
        elif text in _CLOSERS:
            values = self.until(_CLOSERS[text])
            value = (
                values[0]
                if text == "(" and len(values) == 1
                else sequence(values)
                if text != "{"
                else blur(values)
            )
        else:
            return UNKNOWN
        return self._chain([], value)

    def _quoted(self, text: str) -> Value:
        start = 1 if text[0] == "q" and not text[1].isalpha() else 2
        body = text[start + 1 : -1]
        if text[1] == "w":
            return sequence([Value(word) for word in body.split()])
        return self._string({"x": "`", "q": '"'}.get(text[1], "'") + body + " ")

    def _string(self, text: str) -> Value:
        quote, body = text[0], re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), text[1:-1])
        javascript = self._language == "javascript"
        inserts = _INSERTS.get(self._language) if quote == "`" or (quote == '"' and not javascript) else None
        value = join(
            join(_Reader(self._script, part, self._names, self._modules).until("") or [UNKNOWN])
            if index % 2
            else Value(part)
            for index, part in enumerate(re.split(inserts, body) if inserts else [body])
        )
        return self._script.perform("shell", [value]) if quote == "`" and not javascript else value

    def _name(self, name: str) -> Value:
        if name in ("await", "new", "my", "const", "let", "var", "local", "return"):
            with self._script.call.shell.deeper():
                return self._term()
        if self._next == "=" or (self._next == "<" and self._language == "r"):
            self._take()
            if self._next == "require" and len(self._tokens) > 4 and self._tokens[-5][1] != ".":
                self._modules[name] = _module(self._tokens[-3][1][1:-1])
            with self._script.call.shell.deeper():
                self._names[name] = self._expression()
            return self._names[name]
        if self._next == "of" and self._language == "javascript":
            self._take()
            self._names[name] = _any_of(self._expression())
            return UNKNOWN
        return self._chain([self._modules.get(name, name)], self._names.get(name, UNKNOWN))

    def _role(self, path: list[str]) -> tuple[str, bool]:
        """The role, and whether it is a method's."""
        name = path[-1] if path else ""
        if self._language == "python":
            path = ["builtins", *path]
        elif self._language == "javascript" and len(path) == 1:
            # Imported by itself, as in `const { exec } = require("child_process")`.
            path = [next((m for m in ("child_process", "fs", "path") if self._has(m, name)), ""), name]
        role = self._roles.get(".".join(path[-2:])) or self._roles.get(name)
        return (role, False) if role else (self._roles.get("." + name, ""), True)

    def _has(self, module: str, name: str) -> bool:
        return f"{module}.{name}" in self._roles and module in self._script.text.text[:2000]

    def _chain(self, path: list[str], value: Value) -> Value:
        """Follow members, indexes and calls. `path` has the names since the last call."""
        while True:
            role, is_method = self._role(path)
            member = self._next in _MEMBERS.get(self._language, (".", "::")) and self._tokens[-2][0] == "name"
            if role == "environment":
                value, path = self._environment(member), []
            elif ".".join(path) in _ARGUMENTS:
                skipped = [UNKNOWN] * (path[0] in ("process", "$argv"))
                value, path = sequence([*skipped, *self._script.arguments]), []
            elif member and not (role in ("home", "cwd") or (role and is_method and path[1:])):
                self._take()
                path = [*(path[-1:] or [""]), self._take()[1]]
            elif self._next == "(" or (role and self._starts_bare_call(role, is_method)):
                value, path = self._call(path, role, [value] * is_method)
            elif self._next == "[":
                self._take()
                index = self._next
                keys = self.until("]")
                if role == "glob":
                    value = self._script.perform(role, keys)
                else:
                    known = value.items and index.isdecimal() and int(index[:6]) < len(value.items)
                    value = value.items[int(index[:6])] if known and value.items else blur([value])
                path = []
            elif self._next == "{" and path[-1:] == ["each"] and self._tokens[-2][1] == "|":
                self._names[self._tokens[-3][1]] = _any_of(value)
                return UNKNOWN
            else:
                return blur([value]) if path[1:] else value

    def _starts_bare_call(self, role: str, is_method: bool) -> bool:
        if self._language == "javascript":
            return role == "shell" and self._next.startswith("`")
        if role in ("home", "cwd", "temporary") or is_method:
            return self._language == "ruby"
        return self._tokens[-1][0] in ("string", "quoted", "glob", "name") and self._next not in _ENDS

    def _environment(self, member: bool) -> Value:
        if self._next == "(":
            self._take()
            self._take()
        elif member and self._language == "javascript":
            self._take()
            return self._script.variable(Value(self._take()[1]))
        elif self._next in ("[", "{"):
            closer, bare = _CLOSERS[self._take()[1]], self._next
            key = join(self.until(closer))
            return self._script.variable(
                Value(bare) if self._language == "perl" and bare.isidentifier() else key
            )
        elif member and self._tokens[-2][1] == "fetch":
            del self._tokens[-2:]
            return self._call([], "variable", [])[0]
        return WHOLE_ENVIRONMENT

    def _call(self, path: list[str], role: str, owner: list[Value]) -> tuple[Value, list[str]]:
        script = self._script
        if self._next == "(":
            self._take()
            if path[-1:] in (["forEach"], ["map"]) and owner:
                # The callback's parameter is the first name.
                self._names[next((t for k, t in self._tokens[:-3:-1] if k == "name"), "")] = _any_of(owner[0])
            callback = self._next
            values = self.until(")")
            if path[-1:] == ["then"] and callback == "eval":
                script.perform("eval", owner)
        elif owner or role in ("home", "cwd", "temporary"):
            values = []
        else:
            with script.call.shell.deeper():
                values = [self._expression()]
                while self._next == ",":
                    self._take()
                    values.append(self._expression())
        if path[-1:] in (["require"], ["import"]) and values:
            return UNKNOWN, [_module(values[0].text)]
        if self._language == "perl" and role == "open" and values[1:]:
            mode = re.match(r"\s*([+<>]*)\s*(.*)", values[1].text, re.DOTALL)
            values = (
                [values[2], values[1]] if values[2:] else [Value(mode[2]), Value(mode[1])] if mode else []
            )
            # The handle is not followed, so what is read may be printed.
            script.printed.append(script.perform(role, values))
            return UNKNOWN, []
        if self._language == "awk" and role == "print" and self._next in ("|", ">", ">>"):
            piped, target = self._take()[1] == "|", self._expression()
            if piped and re.fullmatch(r"\S*sh", target.text):
                script.perform("shell", [join(values, " ")])
            else:
                script.perform("shell" if piped else "modify", [target])
        if role == "program" or path[-1:] == ["slice"]:
            values = [values[0], *(values[1].items or ())] if values[1:] else values
        if path[-1:] == ["chdir"] and values:
            script.enter(values[0])
        return script.perform(role, [*owner, *values]), []


def _module(name: str) -> str:
    return name.removeprefix("node:").rpartition("/")[2].replace("fs-extra", "fs")


def _any_of(value: Value) -> Value:
    """What a loop's variable stands for. The body is read once, so it is the whole list."""
    items = flatten([value])
    return items[0] if len(items) == 1 else value if value.items else value.derive(UNKNOWN_TEXT)
