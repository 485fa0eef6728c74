"""Assignments, and the builtins that set variables."""

import re

from msgspec.structs import replace

from interlock.effects.shell.arithmetic import apply, as_value, calculate
from interlock.effects.shell.call import Call
from interlock.effects.shell.expansion import Expander
from interlock.effects.shell.state import DEFAULT_IFS, EXPORTED, UNSET, State, Variable
from interlock.effects.shell.syntax import Assignment, Chars
from interlock.effects.shell.values import EMPTY, UNKNOWN_WORDS, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

_DECLARED = re.compile(r"([A-Za-z_]\w*)(?:\[(.*?)\])?(?:(\+?=)(.*))?", re.ASCII | re.DOTALL)
# Bash itself runs code from these, or looks commands up in them.
_RUN_BY_BASH = frozenset({"BASH_ALIASES", "BASH_CMDS", "BASH_ENV", "GLOBIGNORE", "PS4"})


def expand_items(assignment: Assignment, expander: Expander) -> tuple[Value, ...]:
    """The words of `name=(…)`."""
    items = []
    for word in assignment.items or ():
        if isinstance(word[0], Chars) and not word[0].quoted and word[0].text.startswith("["):
            keyed = expander.value(word)
            calculate(
                keyed.text.partition("]=")[0] if "$" in keyed.text or "`" in keyed.text else "", expander
            )
            items.append(blur([keyed], many=True))
        else:
            items += expander.fields(word)
    return tuple(items)


def assign(assignment: Assignment, expander: Expander) -> None:
    index = None if assignment.index is None else expander.value(assignment.index).text
    is_array = assignment.items is not None
    value = (
        expand_items(assignment, expander) if is_array else expander.value(assignment.value, assigning=True)
    )
    store(assignment.name, value, expander, index=index, append=assignment.append)


def store(
    name: str,
    value: Value | tuple[Value, ...],
    expander: Expander,
    *,
    index: str | None = None,
    append: bool = False,
) -> None:
    variable = expander.state.variable(name)
    items = variable.items
    expander.shell.work.spend(len(items) // 64)
    if name in _RUN_BY_BASH and (name != "PS4" or re.search(r"\$[(\[]|`", repr(value))):
        expander.shell.report.unknown(f"a change to {name}")
    if isinstance(value, tuple):
        expander.state = expander.state.assign(name, *(items + value if append else value))
        return
    position = 0 if index is None else None if "A" in variable.flags else calculate(index, expander)
    exact = index is None or not any(item.many for item in items)
    if position is None or not exact or not 0 <= position <= len(items):
        expander.state = expander.state.assign(name, blur([*items, value], many=True))
        return
    old = items[position] if append and position < len(items) else EMPTY
    if "i" in variable.flags:
        value = as_value(apply("+", calculate(old.text, expander), calculate(value.text, expander)))
    elif append:
        value = join((old, value))
    expander.state = expander.state.assign(name, *items[:position], value, *items[position + 1 :])


def store_at(call: Call, target: str, value: Value | tuple[Value, ...]) -> None:
    """Set a variable whose name, perhaps with a subscript, is an argument of the command."""
    if match := _reference(call, target):
        expander = Expander(call.shell, call.state)
        store(match[1], value, expander, index=match[2], append=match[3] == "+=")
        call.state = expander.state


def _reference(call: Call, text: str) -> re.Match[str] | None:
    match = _DECLARED.fullmatch(text)
    if not match and UNKNOWN_TEXT in text:
        call.state = replace(call.state, opaque=True)
    return match


def declare(call: Call) -> list[State]:
    name = call.argv[0]
    added = {option[1] for option, _ in call.options} | {"export": {"x"}, "readonly": {"r"}}.get(name, set())
    removed = {letter for word in call.operands if word.text.startswith("+") for letter in word.text}
    if name == "export" and "n" in added:
        added, removed = added - {"n", "x"}, {"x"}
    if added & {"f", "F", "p"}:
        exported = {f"export {word.text}" for word in call.operands if {"f", "x"} <= added}
        return [replace(call.state, options=call.state.options | exported, status=None).write(call.output())]
    if "n" in added:
        call.unknown("a variable that refers to another")
        call.state = replace(call.state, opaque=True)
    local = name not in ("export", "readonly") and "g" not in added
    for word in call.operands:
        if match := _reference(call, word.text):
            _declare_one(call, match, word, added & set("Ailnrux"), removed, local)
    return call.end(None) if call.operands else [call.state.write(call.output()).ending(True)]


def _declare_one(
    call: Call, match: re.Match[str], word: Value, added: set[str], removed: set[str], local: bool
) -> None:
    name, state = match[1], call.state
    variable = state.variable(name)
    if local and state.shadowed is not None and name not in dict(state.shadowed):
        state = replace(state, shadowed=(*state.shadowed, (name, variable)))
        variable = Variable((), variable.flags & EXPORTED)
    call.state = state.bind(name, replace(variable, flags=(variable.flags | (added - {"r"})) - removed))
    if word.items is not None:
        store_at(call, word.text, word.items)
    elif match[3] and match[4].startswith("(") and (call.has("-a", "-A") or len(variable.items) > 1):
        Expander(call.shell, call.state).template(match[4])
        store_at(call, word.text, (UNKNOWN_WORDS,))
    elif match[3]:
        store_at(call, word.text, word.derive(match[4]))
    if "r" in added:
        variable = call.state.variable(name)
        call.state = call.state.bind(name, replace(variable, flags=variable.flags | {"r"}))


def unset(call: Call) -> list[State]:
    for word in call.operands:
        state = call.state
        is_function = word.text in state.functions and state.variable(word.text) == UNSET
        if call.has("-f") or (is_function and not call.has("-v")):
            call.state = replace(
                state, functions={n: f for n, f in state.functions.items() if n != word.text}
            )
        elif (match := _reference(call, word.text)) and match[2] is not None:
            store_at(call, word.text, UNKNOWN_WORDS)
            store_at(call, match[1], (blur(state.variable(match[1]).items, many=True),))
        elif match and "r" not in state.variable(word.text).flags:
            call.state = state.bind(word.text, UNSET)
    return call.end(None)


def let(call: Call) -> list[State]:
    expander = Expander(call.shell, call.state)
    numbers = [calculate(word.text, expander) for word in call.words]
    return [expander.state.ending(None if not numbers or numbers[-1] is None else numbers[-1] != 0)]


def read(call: Call) -> list[State]:
    stdin, separators = call.state.stdin, call.state.text("IFS", DEFAULT_IFS)
    delimiter = (given.text[:1] or "\0") if (given := call.value("-d")) else "\n"
    line, found, rest = stdin.text.partition(delimiter)
    names = [word.text for word in call.operands] or ["REPLY"]
    call.shell.work.spend(len(stdin.text) // 4096)
    unclear = call.has("-n", "-N", "-t", "-u") or ("\\" in line and not call.has("-r"))
    if unclear or UNKNOWN_TEXT in separators or (UNKNOWN_TEXT in line and (len(names) > 1 or call.has("-a"))):
        for name in names:
            # What stands before `=` is a setting's name, and no secret.
            is_key = separators == "=" and names[1:] and name == names[0]
            store_at(call, name, blur([] if is_key else [stdin]))
        for array in call.values("-a"):
            store_at(call, array.text, (blur([stdin], many=True),))
        return [replace(call.state, stdin=blur([stdin]), status=None)]
    if target := call.value("-a"):
        store_at(call, target.text, tuple(map(stdin.derive, _split_line(line, separators, 0))))
    else:
        fields = _split_line(line, separators, len(names)) if call.operands else [line]
        for name, text in zip(names, fields + [""] * len(names), strict=False):
            store_at(call, name, stdin.derive(text))
    if UNKNOWN_TEXT not in line:
        return [replace(call.state, stdin=stdin.derive(rest), status=bool(found))]
    # Unknown text may hold any number of lines, so it is both used up and not.
    return [replace(call.state, status=None), *[replace(call.state, stdin=stdin.derive(rest))] * bool(rest)]


def _split_line(line: str, separators: str, count: int) -> list[str]:
    """At most `count` fields, or all if that is 0."""
    blanks = "".join(char for char in separators if char in DEFAULT_IFS)
    line = line.strip(blanks)
    if not separators:
        return [line] if line else []
    gap = f"[{blanks}]*" if blanks else ""
    others = re.escape("".join(char for char in separators if char not in blanks))
    pattern = "|".join([f"{gap}[{others}]{gap}"] * bool(others) + [f"[{blanks}]+"] * bool(blanks))
    fields = re.split(pattern, line)
    fields = fields if fields[-1] else fields[:-1]
    if not count or len(fields) <= count:
        return fields
    return re.split(pattern, line, maxsplit=count - 1) if count > 1 else [line]


def mapfile(call: Call) -> list[State]:
    stdin = call.state.stdin
    if call.has("-C"):
        call.unknown("a callback of mapfile")
    lines = re.findall(r"[^\n]*\n|[^\n]+", stdin.text)
    call.shell.work.spend(len(lines))
    items = tuple(stdin.derive(line.rstrip("\n") if call.has("-t") else line) for line in lines)
    plain = stdin.known and all(name == "-t" for name, _ in call.options)
    store_at(
        call,
        call.operands[0].text if call.operands else "MAPFILE",
        items if plain else (blur([stdin], many=True),),
    )
    return [replace(call.state, stdin=EMPTY if plain else blur([stdin]), status=True)]


def getopts(call: Call) -> list[State]:
    for word in call.words[1:2]:
        store_at(call, word.text, blur(call.state.arguments))
    return call.end(None)
