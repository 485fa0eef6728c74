"""Programs that print paths, and the filters that pass some of those on."""

import posixpath
import re
from collections.abc import Callable
from functools import cache

from interlock.effects.shell import limits, patterns
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.launchers import fill
from interlock.effects.shell.values import Value, texts
from interlock.model.effect import UNKNOWN_TEXT

_LISTERS = frozenset({"fd", "fdfind", "find", "git", "grep", "ls", "rg"})
_NAMES_ONLY = frozenset({"-1", "-a", "-A", "-d", "-r", "-S", "-t", "--"})


def _print(call: Call, paths: list[str], *, nul: bool = False) -> Value:
    return call.output("".join(path + ("\0" if nul else "\n") for path in paths))


def _is_folder(call: Call, text: str) -> bool:
    path = absolute(text, call.state.cwd)
    return path is not None and call.shell.disk.is_folder(path)


def ls(call: Call) -> Value:
    words = texts(call.operands) or (".",)
    if call.state.stdout is None or any(name not in _NAMES_ONLY for name, _ in call.options):
        return call.output()
    if call.has("-d") or not any(_is_folder(call, word) for word in words):
        return _print(call, list(words))
    names = call.shell.disk.names(posixpath.join(call.state.cwd, words[0])) if len(words) == 1 else None
    if names is None or len(names) > limits.MATCHES:
        return call.output()
    return _print(call, [name for name in names if name[0] != "." or call.has("-a", "-A")])


def _lines(call: Call) -> list[str] | None:
    """The paths on stdin, if that is what it holds and the command reads nothing else."""
    stdin = call.state.stdin
    if call.read or "\0" in stdin.text or not any(source[0] in _LISTERS for source in stdin.sources):
        return None
    call.shell.work.spend(len(stdin.text) // 256)
    return stdin.text.splitlines()


def some_lines(call: Call) -> Value:
    """`sort`, `head` and their like. Which lines they keep is not worked out, so all of them count."""
    lines = None if call.has("-c", "-o") else _lines(call)
    if lines is None:
        return call.output()
    call.shell.report.filters[call.argv] = lambda _: True
    if len(lines) > 1 and ("-1" in call.argv or texts(call.values("-n")) == ("1",)):
        if removals := call.shell.report.removals:
            removals.exhausted -= call.state.stdin.sources
        lines = [_cover(lines)]
    return _print(call, lines)


def _cover(paths: list[str]) -> str:
    """One path with an unknown part that stands for each of them."""
    if len({posixpath.isabs(path) for path in paths}) > 1:
        return UNKNOWN_TEXT
    endings = {posixpath.splitext(path)[1] for path in paths}
    folder = posixpath.commonpath([posixpath.dirname(path) for path in paths]) or "."
    return posixpath.join(folder, UNKNOWN_TEXT) + (endings.pop() if len(endings) == 1 else "")


def _search(call: Call) -> Callable[[str], bool | None]:
    @cache
    def expression() -> Callable[[str], object] | None:
        import re2

        given = texts(call.values("-e") or call.operands[:1])
        if call.has("-F") or call.argv[0] == "fgrep":
            given = tuple(map(re2.escape, given))
        elif not call.has("-E", "-P") and call.argv[0] == "grep":
            given = tuple(re.sub(r"\\?[|(){}+?]", lambda m: m[0][1:] or "\\" + m[0], text) for text in given)
        text = "|".join(given)
        if not text or UNKNOWN_TEXT in text or call.has("-f", "-w", "-x", "-A", "-B", "-C"):
            return None
        options = re2.Options()
        options.log_errors, options.case_sensitive = False, not call.has("-i")
        try:
            search: Callable[[str], object] = re2.compile(text, options).search
        except (re2.error, UnicodeError):
            return None
        return search

    def passes(line: str) -> bool | None:
        search = expression() if line.isascii() else None
        return None if search is None else bool(search(line)) != call.has("-v")

    return passes


def grep(call: Call) -> Value:
    roots = call.operands[not call.has("-e", "-f", "--files") :]
    if call.has("-l", "-L", "--files"):
        places = texts(roots) or (".",)
        paths = [
            posixpath.join(place, UNKNOWN_TEXT) if _is_folder(call, place) else place for place in places
        ]
        return _print(call, paths, nul=call.has("-Z", "-0"))
    if roots or call.has("-c", "-o", "-q", "-n", "-r"):
        return call.output()
    passes = call.shell.report.filters[call.argv] = _search(call)
    lines = _lines(call)
    return call.output() if lines is None else _print(call, [x for x in lines if passes(x) is not False])


def fd(call: Call) -> Value:
    """The pattern is followed where it is a glob or plain text. Any other may match everything."""
    pattern, *roots = call.operands or [Value("")]
    command = []
    if call.has("-x", "-X"):
        # In `-xrm` or `--exec=rm`, the command starts inside the option's word.
        if call.options[-1] not in (("-x", None), ("-X", None)):
            call.unknown("the command that fd starts")
        command = call.rest
        pattern, *roots = call.operands[: len(call.operands) - len(command)] or [Value("")]
    plain = re.fullmatch(r"(\^?)((?:[\w-]|\\\.)+)(\$?)", pattern.text)
    name = patterns.blurred(pattern.text) if call.has("-g") and pattern.text else UNKNOWN_TEXT
    if plain and not call.has("-g", "-p"):
        name = UNKNOWN_TEXT * (not plain[1]) + plain[2].replace("\\", "") + UNKNOWN_TEXT * (not plain[3])
    endings = ["." + word.text.lstrip(".") for word in call.values("-e")] if name[-1] == UNKNOWN_TEXT else []
    places = texts(roots + call.values("--search-path")) or (".",)
    paths = [posixpath.join(place, UNKNOWN_TEXT, name + end) for place in places for end in endings or [""]]
    for path in paths if command else ():
        item = call.output().derive(path, many=True)
        words = [fill(word.derive(re.sub(r"\{[/.]+\}", "{}", word.text)), "{}", item) for word in command]
        call.start(words if any("{" in word.text for word in command) else [*command, item], call.state)
    return call.output() if command else _print(call, paths, nul=call.has("-0"))
