"""Programs that start other commands in ways that a table cannot state: shells, env and xargs."""

import re
import shlex

from msgspec.structs import replace

from interlock.effects.shell import limits
from interlock.effects.shell.builtins import set_option
from interlock.effects.shell.call import Call
from interlock.effects.shell.escapes import unescape
from interlock.effects.shell.redirects import content_of
from interlock.effects.shell.state import UNSET, State
from interlock.effects.shell.values import EMPTY, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_XARGS_WORD = re.compile(r"""(?:[^\s'"\\]|\\.|'[^'\n]*'|"[^"\n]*")+""", re.DOTALL)
_XARGS_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""", re.DOTALL)


def launches(call: Call) -> bool:
    """Whether a program with a handler does nothing but start another command."""
    match call.program.handler:
        case "shell":
            return _script(call) is not None
        case "env":
            return call.has("-S") or any("=" not in word.text for word in call.operands)
        case "find":
            return any(
                word.text in ("-exec", "-execdir", "-ok", "-okdir") for word in call.words
            ) and not any(word.text == "-delete" for word in call.words)
    return call.program.handler == "xargs"


def _script(call: Call) -> Value | None:
    """The text that a shell is given, or None for a script file."""
    if call.has("-c"):
        return call.operands[0] if call.operands else EMPTY
    if call.has("-s") or not call.operands or call.operands[0].text == "-":
        return call.state.stdin
    first = call.operands[0]
    # An unknown word may be `-c`.
    return (
        blur([first]) if first.text.startswith(UNKNOWN_TEXT) and first.many else content_of(first, call.state)
    )


def shell(call: Call) -> Value:
    script = _script(call)
    if script is None:
        call.use("read", call.operands[0])
        call.shell.report.mention(call.operands[0], call.state.cwd)
        call.shell.run_file(call.operands[0], call.operands[1:], call.state, call.argv, by_shell=True)
        return call.output()
    state, words = call.state.new_shell(), call.operands
    for name, value in call.options:
        state = set_option(call, state, value.text if value else name[1:], name[0] == "-")
    if call.has("-c"):
        state = replace(
            state, name=words[1] if words[1:] else Value(call.argv[0]), arguments=tuple(words[2:])
        )
    else:
        stdin = blur([script]) if script is call.state.stdin else state.stdin
        state = replace(state, arguments=tuple(words if call.has("-s") else words[1:]), stdin=stdin)
    return call.start_script(script, state)


def start_with_assignments(call: Call, words: list[Value], state: State) -> Value:
    secrets = call.shell.report.flows.secrets
    if words and not words[0].known and not secrets.keys().isdisjoint(words[0].sources):
        # `env $(cat .env) …` sets variables.
        words, state = words[1:], replace(state, opaque=True)
    count = next((n for n, word in enumerate(words) if "=" not in word.text), len(words))
    for word in words[:count]:
        name, _, text = word.text.partition("=")
        if name.startswith("BASH_"):
            call.unknown(f"a change to {name[:40]}")
        state = state.export(name, word.derive(text))
    return call.start(words[count:], state)


def env(call: Call) -> Value:
    state, words = call.state, call.operands
    call.check_options()
    if call.has("-i"):
        state = replace(state, variables={}, environment={})
    for name in call.values("-u"):
        state = state.bind(name.text, UNSET)
    if line := call.value("-S"):
        if re.search(r"[\\$#]", line.text) or line.text.count("'") % 2 or '"' in line.text:
            call.unknown("a line that env splits")
            return call.output()
        words = [Value("env"), *(replace(line, text=text) for text in shlex.split(line.text)), *words]
    return start_with_assignments(call, words, state)


def xargs(call: Call) -> Value:
    call.check_options()
    stdin = call.output() if call.has("-a") else call.state.stdin
    command = call.operands or [Value("echo")]
    marker = (call.value("-I", "-i") or Value("{}")).text if call.has("-I", "-i") else ""
    items = [stdin.derive(text, many=UNKNOWN_TEXT in text) for text in _items(call, stdin.text, bool(marker))]
    if len(items) > limits.MATCHES + 1 or call.has("-E", "-e", "-L", "-l", "-s"):
        items = [stdin.derive(UNKNOWN_TEXT, many=True)]
    if marker:
        lines = [[fill(word, marker, item) for word in command] for item in items]
    else:
        count = call.value("-n") or EMPTY
        size = int(count.text) if re.fullmatch("[1-9][0-9]{0,8}", count.text) else len(items) or 1
        lines = [command + items[start : start + size] for start in range(0, len(items), size)]
        lines = lines or ([] if call.has("-r") else [command])
    return join(call.start(line, replace(call.state, stdin=EMPTY)) for line in lines)


def fill(word: Value, marker: str, item: Value) -> Value:
    """Put an item where `{}` stands."""
    return join((word, item)).derive(word.text.replace(marker, item.text)) if marker in word.text else word


def _items(call: Call, text: str, whole_lines: bool) -> list[str]:
    call.shell.work.spend(len(text) // 64)
    if call.has("-0", "-d"):
        delimiter = unescape(given.text) if (given := call.value("-d")) else "\0"
        if len(delimiter) != 1 or delimiter == UNKNOWN_TEXT:
            return [UNKNOWN_TEXT]
        return text.removesuffix(delimiter).split(delimiter) if text else []
    words = (
        [line.lstrip() for line in text.split("\n") if line.strip()]
        if whole_lines
        else _XARGS_WORD.findall(text)
    )
    return [_XARGS_QUOTING.sub(lambda m: m[m.lastindex or 0], word).partition("\0")[0] for word in words]
