"""Commands whose output can be told beforehand, so that it can be followed into a pipe or a word."""

import posixpath
import re

from interlock.effects.shell import limits
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.escapes import unescape
from interlock.effects.shell.redirects import content_of
from interlock.effects.shell.state import State
from interlock.effects.shell.values import EMPTY, Value, blur, join
from interlock.effects.shell.variables import store_at
from interlock.model.effect import UNKNOWN_TEXT

_DIRECTIVE = re.compile(r"(%[-+ #0-9.*]*(?:\([^)]*\))?.)", re.DOTALL)


def _print(call: Call, value: Value, status: bool | None = True) -> list[State]:
    return [call.state.write(value).ending(status)]


def echo(call: Call) -> list[State]:
    count = next(
        (n for n, w in enumerate(call.words) if not re.fullmatch("-[neE]+", w.text)), len(call.words)
    )
    flags = "".join(word.text for word in call.words[:count])
    line = join(call.words[count:], " ")
    text = unescape(line.text, echo=True) if flags.rfind("e") > flags.rfind("E") else line.text
    return _print(call, line.derive(text if "n" in flags else text + "\n"))


def printf(call: Call) -> list[State]:
    if not call.operands:
        return call.end(False)
    template, *arguments = call.operands
    value = join(call.operands).derive(_format(template.text, arguments[::-1], call.shell.work))
    if target := call.value("-v"):
        store_at(call, target.text, value)
        return call.end()
    return _print(call, value, True if value.known and not call.options else None)


def _format(template: str, arguments: list[Value], work: limits.Work) -> str:
    chunks, output = _DIRECTIVE.split(template), []
    while True:
        work.spend(len(chunks) // 4 + len(template) // 256)
        before = len(arguments)
        for index, chunk in enumerate(chunks):
            if not index % 2 or chunk == "%%":
                output.append("%" if index % 2 else unescape(chunk))
                continue
            text = arguments.pop().text if arguments else ""
            plain = chunk == "%s" or (chunk == "%d" and re.fullmatch("0|-?[1-9][0-9]{0,17}", text))
            output.append(text if plain else unescape(text, echo=True) if chunk == "%b" else UNKNOWN_TEXT)
        if len(arguments) in (0, before):
            return "".join(output)


def pwd(call: Call) -> list[State]:
    cwd = call.state.cwd
    cwd = call.shell.disk.resolve(cwd) if call.has("-P") and cwd[0] == "/" else cwd
    return _print(call, Value(cwd + "\n"), None if call.options else True)


def cat(call: Call) -> Value:
    state = call.state
    parts = [state.stdin if word.text == "-" else content_of(word, state) for word in call.operands]
    if call.options or None in parts:
        return call.output()
    return join(part or EMPTY for part in parts) if parts else state.stdin


def tee(call: Call) -> Value:
    if not call.state.stdin.text.strip() and not call.has("-a", "--append"):
        for word in call.operands:
            call.shell.report.wipe(word, call.state.cwd, call.argv)
    return call.state.stdin


def path_part(call: Call) -> Value:
    """`dirname` and `basename`."""
    if call.options or len(call.operands) != 1 or not call.operands[0].known:
        return call.output()
    word = call.operands[0]
    folder, name = posixpath.split(word.text.rstrip("/") or word.text[:1])
    text = (folder or ".") if call.argv[0] == "dirname" else (name or folder)
    return Value(text + "\n", word.sources)


def realpath(call: Call) -> Value:
    paths = [absolute(word.text, call.state.cwd) for word in call.operands]
    if [name for name, _ in call.options] != ["-f"] * (call.argv[0] == "readlink"):
        return call.output()
    return call.output("".join((call.shell.disk.resolve(p) if p else UNKNOWN_TEXT) + "\n" for p in paths))


def seq(call: Call) -> Value:
    if (
        call.options
        or not 1 <= len(call.words) <= 2
        or not re.fullmatch(r"([0-9]{1,9} )+", " ".join(call.argv[1:]) + " ")
    ):
        return call.output()
    numbers = range(int(call.argv[1]) if len(call.words) == 2 else 1, int(call.argv[-1]) + 1)
    if len(numbers) > limits.BRACE_WORDS:
        return call.output()
    return blur(call.words).derive("".join(f"{number}\n" for number in numbers))


def mktemp(call: Call) -> Value:
    template = call.operands[0].text if call.operands else "tmp.XXX"
    name = re.sub("X{3,}(?=[^X]*$)", UNKNOWN_TEXT, template) + (call.value("--suffix") or EMPTY).text
    folder = "."
    if not call.operands or call.has("-p", "-t", "--tmpdir"):
        folder = (call.value("-p", "--tmpdir") or EMPTY).text or call.state.text("TMPDIR") or "/tmp"
    path = posixpath.join(folder, name)
    if not call.has("-u"):
        call.use("make-folder" if call.has("-d") else "make", Value(path))
    return call.output(path + "\n")


def top_level(call: Call) -> Value:
    """`git rev-parse --show-toplevel`."""
    folder = call.state.cwd
    if [word.text for word in call.words] != ["--show-toplevel"] or UNKNOWN_TEXT in folder:
        return call.output()
    folder = call.shell.disk.resolve(folder)
    while not call.shell.disk.kind(posixpath.join(folder, ".git")):
        if folder == "/":
            return call.output()
        folder = posixpath.dirname(folder)
    return call.output(folder + "\n")
