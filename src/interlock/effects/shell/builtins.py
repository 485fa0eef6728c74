"""The builtins that steer the shell: its folder, options, traps and jumps."""

import re

from msgspec.structs import replace

from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute, normalise
from interlock.effects.shell.redirects import content_of
from interlock.effects.shell.state import Jump, State, with_entry
from interlock.effects.shell.values import UNKNOWN, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_SET_UP = re.compile(
    r"(?:ssh-agent|dircolors|keychain|lesspipe|dbus-launch)\b|\w+env (?:virtualenv-)?init\b"
    r"|(?:direnv|mise|rtx|fnm|opam|brew|conda|mamba|micromamba|pixi|minikube|docker-machine|starship|zoxide"
    r"|poetry|pdm|asdf|devbox|luarocks) (?:\w+ )?(?:export|hook|shell|activate|env|docker-env|init|path)"
    r"|\S+ completions? |(?:cat|grep|sed) (?:.*[ /])?[\w.]*\.env[\w.]*$"
)
_TIDIES = re.compile(r"(?:grep|sed|echo|tr|printenv) ")
_LETTERS = {"a": "allexport", "e": "errexit", "f": "noglob", "u": "nounset", "k": "keyword", "P": "physical"}
_FOLLOWED = {
    "allexport",
    "dotglob",
    "errexit",
    "globstar",
    "noglob",
    "nounset",
    "nullglob",
    "physical",
    "pipefail",
}
_NOT_FOLLOWED = {
    "cdable_vars",
    "execfail",
    "expand_aliases",
    "keyword",
    "lastpipe",
    "nocaseglob",
    "nocasematch",
}


def set_option(call: Call, state: State, option: str, on: bool) -> State:
    """Turn an option of `set` or `shopt` on or off. It is given by name or by letter."""
    option = _LETTERS.get(option, option)
    if on and (option in _NOT_FOLLOWED or UNKNOWN_TEXT in option):
        call.unknown(f"the shell option {option}")
    if option not in _FOLLOWED:
        return state
    return replace(state, options=state.options | {option} if on else state.options - {option})


def set_builtin(call: Call) -> list[State]:
    state, words = call.state, call.words[::-1]
    while words and words[-1].text.startswith(("-", "+")):
        flags = words.pop().text
        if flags in ("-", "--"):
            return [replace(state, arguments=tuple(words[::-1]), status=True)]
        for letter in flags[1:]:
            option = words.pop().text if letter == "o" and words else letter
            state = set_option(call, state, option, flags[0] == "-")
    state = state if call.words else state.write(call.output())
    return [replace(state, arguments=tuple(words[::-1]) or state.arguments, status=None)]


def shopt(call: Call) -> list[State]:
    if not call.has("-s", "-u"):
        return [call.state.write(call.output()).ending(None)]
    for word in call.operands:
        call.state = set_option(call, call.state, word.text, call.has("-s"))
    return call.end(None)


def _count(call: Call) -> int | None:
    text = call.words[0].text if call.words else "1"
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def shift(call: Call) -> list[State]:
    count, arguments = _count(call), call.state.arguments
    if count is None or any(argument.many for argument in arguments[:count]):
        return [replace(call.state, arguments=(blur(arguments, many=True),), status=None)]
    if count > len(arguments):
        return call.end(False)
    return [replace(call.state, arguments=arguments[count:], status=True)]


def leave(call: Call) -> list[State]:
    """`exit` and `return`."""
    jump: Jump = "return" if call.argv[0] == "return" else "exit"
    if jump == "return" and call.state.shadowed is None and not call.shell.calls:
        return call.end(False)
    code = _count(call)
    status = call.state.status if not call.words else None if code is None else code % 256 == 0
    refused = call.end(False) if len(call.words) > 1 or call.has("--help") else []
    return [replace(call.state, jump=jump, status=status), *refused]


def leave_loop(call: Call) -> list[State]:
    """`break` and `continue`."""
    jump: Jump = "break" if call.argv[0] == "break" else "continue"
    count, loops = _count(call), call.shell.loops
    if not loops:
        return call.end()
    levels = [min(count, loops)] if count else range(1, loops + 1)
    return [replace(call.state, jump=jump, levels=level, status=True) for level in levels]


def _enter(call: Call, state: State, text: str) -> list[State]:
    """A folder that is not there now may be by then, so both outcomes are followed."""
    disk, path = call.shell.disk, absolute(text, state.cwd)
    if path is None or (state.text("CDPATH") and not text.startswith(("/", "."))):
        target, sure = UNKNOWN_TEXT, False
    else:
        target = disk.resolve(path) if call.has("-P") or "physical" in state.options else normalise(path)
        sure = disk.surely_folder(target, state.made)
    moved = replace(state, cwd=target, status=True).assign("OLDPWD", Value(state.cwd))
    moved = moved.assign("PWD", Value(target))
    sure = sure and all(name in ("-L", "-P", "--") for name, _ in call.options)
    return [moved] if sure else [moved, call.state.ending(False)]


def cd(call: Call) -> list[State]:
    state = call.state
    if len(call.operands) > 1:
        return _enter(call, state, UNKNOWN_TEXT) if any(w.many for w in call.operands) else call.end(False)
    text = call.operands[0].text if call.operands else state.text("HOME")
    if text == "-":
        text = state.text("OLDPWD")
        if not text:
            return call.end(False)
        state = state.write(Value(text + "\n"))
    return _enter(call, state, text)


def pushd(call: Call) -> list[State]:
    state = call.state.write(call.output())
    stack = state.folder_stack
    if call.options or any(word.text.startswith("+") for word in call.operands) or UNKNOWN_TEXT in stack[-1:]:
        return _enter(call, replace(state, folder_stack=(UNKNOWN_TEXT,)), UNKNOWN_TEXT)
    if call.argv[0] == "pushd" and call.operands:
        return _enter(call, replace(state, folder_stack=(*stack, state.cwd)), call.operands[0].text)
    if not stack:
        return call.end(False)
    swapped = (state.cwd,) if call.argv[0] == "pushd" else ()
    return _enter(call, replace(state, folder_stack=stack[:-1] + swapped), stack[-1])


def trap(call: Call) -> list[State]:
    state = call.state
    if call.has("-l", "-p") or not call.operands:
        return [state.write(call.output()).ending(True)]
    action, *signals = call.operands
    for signal in signals or [action]:
        name = "EXIT" if signal.text == "0" else signal.text.upper()
        if action.text in ("", "-") or not signals:
            state = replace(state, traps={key: old for key, old in state.traps.items() if key != name})
            continue
        if name in ("DEBUG", "RETURN"):
            call.unknown(f"a {name} trap")
        if name != "EXIT":
            # A signal may come at any time. The two ends of that time are followed: now, and the exit.
            call.shell.evaluate(action, replace(state, traps={}), call.argv)
        state = replace(state, traps=with_entry(state.traps, name, action))
    return [state.ending(None)]


def sets_up_shell(script: Value) -> bool:
    """Whether text is a tool's shell settings, as from `pyenv init -`. That is like a sourced file."""
    if script.known or script.text.strip(UNKNOWN_TEXT + " \n"):
        return False
    lines = [" ".join(source[:6]) for source in script.sources]
    return any(map(_SET_UP.match, lines)) and all(_SET_UP.match(s) or _TIDIES.match(s) for s in lines)


def eval_builtin(call: Call) -> list[State]:
    words = call.words[1:] if call.argv[1:2] == ("--",) else call.words
    return call.shell.evaluate(join(words, " "), call.state, call.argv)


def source(call: Call) -> list[State]:
    shell, state = call.shell, call.state
    if not call.operands:
        return call.end(False)
    path, *arguments = call.operands
    script = content_of(path, state)
    shell.report.execute(call.argv, wrapper=script is not None)
    if script is None:
        call.use("read", path)
        shell.report.mention(path, state.cwd)
        shell.run_file(path, arguments, state, call.argv, by_shell=True)
        return [replace(state, opaque=True, status=None).write(UNKNOWN)]
    shell.calls.append("")
    ends = shell.evaluate(script, replace(state, arguments=tuple(arguments) or state.arguments), call.argv)
    shell.calls.pop()
    ends = [replace(end, jump="") if end.jump == "return" else end for end in ends]
    return [replace(end, arguments=state.arguments) for end in ends] if arguments else ends


def rebind(call: Call) -> list[State]:
    """Builtins that can change what a name runs, or run commands from elsewhere."""
    name = call.argv[0]
    harmless = not call.has("-p") if name == "hash" else name == "alias" and "=" not in "".join(call.argv)
    if not harmless:
        call.unknown(f"what {name} makes a name run")
    return [call.state.write(call.output()).ending(None)]
