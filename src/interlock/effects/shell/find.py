"""`find`, followed on the real folders. A test that needs more than a name or a type may go either way."""

import posixpath
import re
from typing import NamedTuple

from msgspec.structs import replace

from interlock.effects.shell import limits, patterns
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.launchers import fill
from interlock.effects.shell.values import Value, join
from interlock.model.effect import UNKNOWN_TEXT

_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_WRITES = ("-fls", "-fprint", "-fprint0", "-fprintf")
_ACTIONS = (*_RUNS, *_WRITES, "-delete", "-print", "-print0", "-printf", "-ls")
_SETTINGS = (
    "-maxdepth",
    "-mindepth",
    "-depth",
    "-xdev",
    "-mount",
    "-noleaf",
    "-daystart",
    "-regextype",
    "-true",
)
_TAKES_ONE = re.compile(
    r"-(i?(l?name|path|wholename|regex)|[acm](min|time|newer)|newer\w*|x?type|m(ax|in)depth|size|perm|user|group"
    r"|[ug]id|links|inum|samefile|fstype|used|regextype|context|printf|fls|fprint0?|files0-from)"
)
_TYPES = {"file": "f", "folder": "d", "link": "l"}


class _Term(NamedTuple):
    name: str
    words: list[Value]
    negated: bool
    group: list[list["_Term"]]
    """For parentheses: alternatives, each a list of terms that must all hold."""
    found: list[str]
    """For an action: the paths that may reach it."""


class _Entry(NamedTuple):
    path: str
    kind: str | None


def find(call: Call) -> Value:
    words = call.words[::-1]
    while words and re.fullmatch(r"-[HLPD]|-O[0-9]|--", words[-1].text):
        del words[-2 if words[-1].text == "-D" else -1 :]
    roots = []
    while words and not words[-1].text.startswith("-") and words[-1].text not in ("(", "!"):
        roots.append(words.pop())
    search = _Search(call, words)
    return join(search.run(root) for root in roots or [Value(".")])


class _Search:
    def __init__(self, call: Call, words: list[Value]) -> None:
        self._call = call
        self._terms: list[_Term] = []
        self._pruned = False
        self._exhausted = True
        self._expression = self._parse(words)
        if not any(term.name in _ACTIONS for term in self._terms):
            self._terms.append(_Term("-print", [], False, [], []))
            self._expression = [[_Term("(", [], False, self._expression, []), self._terms[-1]]]
        self._depths = {"-mindepth": 0, "-maxdepth": limits.DISK_ENTRIES}
        for term in self._terms:
            if term.name in self._depths and re.fullmatch("[0-9]{1,9}", join(term.words).text):
                self._depths[term.name] = int(term.words[0].text)

    def _parse(self, words: list[Value]) -> list[list[_Term]]:
        alternatives: list[list[_Term]] = [[]]
        negated = False
        while words and (name := words.pop().text) != ")":
            if name in ("!", "-not"):
                negated = not negated
            elif name in ("-o", "-or"):
                alternatives.append([])
            elif name not in ("-a", "-and"):
                with self._call.shell.deeper():
                    group = self._parse(words) if name == "(" else []
                self._terms.append(_Term(name, _arguments(name, words), negated, group, []))
                alternatives[-1].append(self._terms[-1])
                negated = False
        return alternatives

    def run(self, root: Value) -> Value:
        call, places = self._call, self._call.shell.report.places
        call.use("read", root)
        start = absolute(root.text, call.state.cwd) if root.known else None
        names = {term.name for term in self._terms}
        if any(UNKNOWN_TEXT in name or name in (",", "-files0-from") for name in names):
            call.unknown("an expression of find")
        if call.state.stdout is None and names.isdisjoint((*_RUNS, *_WRITES, "-delete")):
            return call.output()
        complete = start is not None and "-L" not in call.argv and self._walk(root.text, start)
        everything = names <= {*_ACTIONS, *_SETTINGS, "-type", "("} and self._depths["-maxdepth"] > 0
        sweeps = frozenset([call.shell.disk.resolve(start)] if start and everything else [])
        named = any(name.endswith(("name", "path", "regex")) for name in names)
        if start and not named and (folder := call.shell.disk.resolve(start)) in places.temporary_folders:
            sweeps |= {folder}
        listed = complete and all(len(term.found) <= limits.MATCHES for term in self._terms)
        self._exhausted &= listed and places.is_inside(call.shell.disk.resolve(start or "/"))
        if removals := call.shell.report.removals:
            (removals.exhausted.add if self._exhausted else removals.exhausted.discard)(call.argv)
        origin = replace(call.output(), sweeps=sweeps | root.sweeps if everything else sweeps)
        outputs = []
        for term, found in [(term, list(term.found)) for term in self._terms if term.name in _ACTIONS]:
            paths = found[: limits.MATCHES]
            # With no match now, an earlier command may still make one.
            if not complete or not paths or len(paths) < len(found):
                paths += self._any_matches(root.text, term)
            outputs.append(self._act(term, [origin.derive(p, many=UNKNOWN_TEXT in p) for p in paths]))
        for term in self._terms:
            term.found.clear()
        return join(outputs)

    def _any_matches(self, root: str, action: _Term) -> list[str]:
        """Paths with unknown parts that cover all that may reach an action."""
        anything = posixpath.join(root, UNKNOWN_TEXT)
        given = [join(term.words).text for term in self._terms if term.name in ("-name", "-iname")]
        names = [
            name
            for name in map(patterns.blurred, given[: limits.STATES])
            if any(self._reaches(action, name.replace(UNKNOWN_TEXT, "0"), kind) for kind in _TYPES)
        ]
        if not names or given[limits.STATES :] or any(self._reaches(action, "", kind) for kind in _TYPES):
            return [anything]
        return [f"{anything}/{name}" for name in names]

    def _reaches(self, action: _Term, name: str, kind: str) -> bool:
        """Whether a file of this name, in any folder, may reach an action. No name stands for any other."""
        action.found.clear()
        self._any(self._expression, _Entry(posixpath.join(UNKNOWN_TEXT, name or "\x01"), kind), sure=False)
        return bool(action.found)

    def _walk(self, root: str, start: str) -> bool:
        """False if some folder could not be listed."""
        disk = self._call.shell.disk
        stack = [(root, disk.entry(start), 0)]
        while stack:
            path, real, depth = stack.pop()
            entry = _Entry(path, disk.kind(real))
            self._pruned = False
            self._call.shell.work.spend(1 + len(self._terms) // 8)
            if entry.kind and depth >= self._depths["-mindepth"]:
                self._any(self._expression, entry, sure=True)
            if entry.kind == "folder" and depth < self._depths["-maxdepth"] and not self._pruned:
                if (names := disk.names(real)) is None:
                    return False
                stack += [(posixpath.join(path, n), posixpath.join(real, n), depth + 1) for n in names[::-1]]
        return True

    def _any(self, alternatives: list[list[_Term]], entry: _Entry, sure: bool) -> bool | None:
        """`sure` is false once getting this far depends on a test that may go either way."""
        result: bool | None = False
        for terms in alternatives:
            holds: bool | None = True
            for term in terms:
                truth = self._test(term, entry, sure and result is False and holds is True)
                if truth is None:
                    holds = None
                elif truth == term.negated:
                    holds = False
                    break
            if holds:
                return True
            result = result if holds is False else None
        return result

    def _test(self, term: _Term, entry: _Entry, sure: bool) -> bool | None:
        name, text = term.name, term.words[0].text if term.words else ""
        if name == "(":
            return self._any(term.group, entry, sure)
        if name in ("-name", "-iname", "-path", "-ipath", "-wholename"):
            subject = (
                posixpath.basename(entry.path.rstrip("/")) if name[-5:] in ("-name", "iname") else entry.path
            )
            return patterns.matches(*((text.lower(), subject.lower()) if name[1] == "i" else (text, subject)))
        if name == "-type" and set(text) <= set("fdl,"):
            return _TYPES[entry.kind or "file"] in text
        if name == "-empty" and entry.kind == "file" and (facts := self._call.shell.context.repositories):
            return not facts.start(posixpath.join(self._call.state.cwd, entry.path), 1)
        if name == "-prune":
            self._pruned = sure and not any(other.name in ("-depth", "-delete") for other in self._terms)
            return True
        if name in _ACTIONS:
            term.found.append(entry.path)
            return None if name in _RUNS else True
        return True if name in _SETTINGS else None

    def _act(self, term: _Term, paths: list[Value]) -> Value:
        call = self._call
        if term.name in ("-print", "-print0"):
            end = "\n" if term.name == "-print" else "\0"
            return join(path.derive(path.text + end) for path in paths)
        if term.name == "-delete":
            files = self._reaches(term, "", "file") or len(self._any_matches("", term)[0]) > 1
            for path in paths:
                if path.known or files:
                    call.use("delete", path)
                if (path.known or not files) and posixpath.basename(path.text) != ".":
                    call.use("delete-folder", path)
        elif term.name in _WRITES and term.words:
            call.use("write", term.words[0])
        elif term.name == "-exec" and [word.text for word in term.words[-2:]] == ["{}", "+"]:
            return call.start(term.words[:-2] + paths, call.state)
        elif term.name in _RUNS:
            return join(self._run_on(term, path) for path in paths)
        return call.output()

    def _run_on(self, term: _Term, path: Value) -> Value:
        state = self._call.state
        if term.name.endswith("dir"):
            folder, name = posixpath.split(path.text)
            state = replace(state, cwd=absolute(folder, state.cwd) or UNKNOWN_TEXT)
            path = path.derive("./" + name)
        return self._call.start([fill(word, "{}", path) for word in term.words[:-1]], state)


def _arguments(name: str, words: list[Value]) -> list[Value]:
    """Take a term's words from the reversed `words`. A command keeps its closing `;` or `+`."""
    if name not in _RUNS:
        count = 2 if name == "-fprintf" else 1 if _TAKES_ONE.fullmatch(name) else 0
        return [words.pop() for _ in range(min(count, len(words)))]
    taken: list[Value] = []
    while words:
        taken.append(words.pop())
        if taken[-1].text == ";" or [word.text for word in taken[-2:]] == ["{}", "+"]:
            return taken
    return [*taken, Value(";")]
