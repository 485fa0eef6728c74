"""A simple command: its words and assignments, then the function, builtin or program that it names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.effects.programs.table import Program
from interlock.effects.shell import builtins, conditions, limits, printers, variables
from interlock.effects.shell.call import Call
from interlock.effects.shell.expansion import Expander
from interlock.effects.shell.redirects import redirected
from interlock.effects.shell.state import EXPORTED, State
from interlock.effects.shell.syntax import Assignment, Simple
from interlock.effects.shell.values import UNKNOWN, Value, join, texts

if TYPE_CHECKING:
    from interlock.effects.shell.interpreter import Shell


def run_simple(node: Simple, expander: Expander) -> list[State]:
    shell = expander.shell
    words: list[Value] = []
    for word in node.words:
        words += [_argument(word, expander)] if isinstance(word, Assignment) else expander.fields(word)
    shell.work.spend(len(words) // 4)
    if expander.vanished and words and words[0].text == "echo" and expander.state.stdout is None:
        # Whoever prints a token expects it to be set, and it may be where the command really runs.
        expander.state.write(Value("", expander.vanished))
    if expander.aborted:
        return [replace(expander.state, jump="exit", status=False)]

    def assign_all(state: State) -> State:
        expander.state = state
        for assignment in node.assignments:
            variables.assign(assignment, expander)
            if words:
                variable = expander.state.variable(assignment.name)
                expander.state = expander.state.bind(assignment.name, replace(variable, flags=EXPORTED))
        return expander.state

    def run(state: State) -> list[State]:
        saved = [(assignment.name, state.variable(assignment.name)) for assignment in node.assignments]
        ends = _dispatch(shell, words, assign_all(state))
        return [end.restore(saved) for end in ends] if saved else ends

    if words:
        return redirected(node.redirects, expander, texts(words), run)
    if not node.assignments and [redirect.operator for redirect in node.redirects] == ["<"]:
        # `$(<file)` gives the file's content.
        return redirected(node.redirects, expander, (), lambda state: [state.write(state.stdin).ending(True)])
    assign_all(expander.state)
    if expander.aborted:
        return [replace(expander.state, jump="exit", status=False)]
    return redirected(node.redirects, expander, (), lambda state: [state.ending(expander.status)])


def _argument(assignment: Assignment, expander: Expander) -> Value:
    """An assignment given to `declare` or its like, where it is neither split nor matched against files."""
    index = "" if assignment.index is None else f"[{expander.value(assignment.index).text}]"
    start = Value(assignment.name + index + ("+=" if assignment.append else "="))
    if assignment.items is None:
        return join((start, expander.value(assignment.value, assigning=True)))
    items = variables.expand_items(assignment, expander)
    return replace(join((start, Value("("), join(items, " "), Value(")"))), items=items)


def _dispatch(shell: Shell, words: list[Value], state: State, *, functions: bool = True) -> list[State]:
    name = words[0].text
    if functions and name in state.functions:
        return _call_function(shell, words, state)
    if name not in _BUILTINS:
        ends = [shell.run_program(words, state)]
        if functions and "command_not_found_handle" in state.functions:
            _call_function(shell, [Value("command_not_found_handle"), *words], state)
        return ends
    handler, grammar = _BUILTINS[name]
    call = Call(shell, state, texts(words), words[1:], grammar)
    if handler is not builtins.source:
        shell.report.execute(call.argv, wrapper=name not in ("echo", "printf", "pwd"))
    return handler(call)


def _call_function(shell: Shell, words: list[Value], state: State) -> list[State]:
    name = words[0].text
    shell.report.execute(texts(words), wrapper=True)
    if shell.calls.count(name) >= limits.RECURSION:
        shell.report.unknown("a function that keeps calling itself", texts(words))
        return [replace(state, opaque=True, status=None).write(UNKNOWN)]
    shell.calls.append(name)
    loops, shell.loops = shell.loops, 0
    ends = shell.run(state.functions[name], [replace(state, arguments=tuple(words[1:]), shadowed=())])
    shell.loops = loops
    shell.calls.pop()
    # An exit trap still sees the local variables of the function that exits.
    return [
        end
        if end.jump == "exit"
        else replace(
            end.restore(end.shadowed or ()), arguments=state.arguments, shadowed=state.shadowed, jump=""
        )
        for end in ends
    ]


def _command(call: Call) -> list[State]:
    """`command` and `builtin`."""
    if call.has("-v", "-V") or not call.operands:
        return _inform(call)
    with call.shell.deeper():
        return _dispatch(call.shell, call.operands, call.state, functions=False)


def _exec(call: Call) -> list[State]:
    if not call.operands:
        return call.end()
    return [replace(call.shell.run_program(call.operands, call.state), jump="exit")]


def _inform(call: Call) -> list[State]:
    return [call.state.write(call.output()).ending(None)]


def _table(
    *rows: tuple[str, Callable[[Call], list[State]], str],
) -> dict[str, tuple[Callable[[Call], list[State]], Program]]:
    return {
        name: (handler, Program(options=tuple(f"-{letter}=" for letter in valued), options_end=0))
        for names, handler, valued in rows
        for name in names.split()
    }


# Each row has the builtins' names, their code, and the letters of the options that take a value.
_BUILTINS = _table(
    (": true", lambda call: call.end(), ""),
    ("false", lambda call: call.end(False), ""),
    ("test [", conditions.test, ""),
    ("cd", builtins.cd, ""),
    ("pushd popd", builtins.pushd, ""),
    ("set", builtins.set_builtin, ""),
    ("shopt", builtins.shopt, ""),
    ("shift", builtins.shift, ""),
    ("exit return", builtins.leave, ""),
    ("break continue", builtins.leave_loop, ""),
    ("trap", builtins.trap, ""),
    ("eval", builtins.eval_builtin, ""),
    ("source .", builtins.source, ""),
    ("alias hash enable fc compgen", builtins.rebind, ""),
    ("declare typeset local export readonly", variables.declare, ""),
    ("unset", variables.unset, ""),
    ("let", variables.let, ""),
    ("read", variables.read, "adinNptu"),
    ("mapfile readarray", variables.mapfile, "dnOsuCc"),
    ("getopts", variables.getopts, ""),
    ("echo", printers.echo, ""),
    ("printf", printers.printf, "v"),
    ("pwd", printers.pwd, ""),
    ("command builtin", _command, ""),
    ("exec", _exec, "a"),
    ("type wait umask ulimit dirs times unalias disown caller help", _inform, ""),
)
