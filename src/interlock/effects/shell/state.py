"""One way that the shell may stand at a point in the script. A branch gives several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from interlock.effects.shell import limits
from interlock.effects.shell.syntax import Node
from interlock.effects.shell.values import UNKNOWN, UNKNOWN_WORDS, Argv, Value, blur, either, join
from interlock.model.effect import UNKNOWN_TEXT

_T = TypeVar("_T")
Jump = Literal["", "break", "continue", "return", "exit"]

_SET_BY_BASH = frozenset(
    {"_", "COPROC", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "EUID", "FUNCNAME", "GROUPS", "HISTCMD"}
    | {"HOSTNAME", "HOSTTYPE", "LINENO", "MACHTYPE", "OPTARG", "OPTERR", "OPTIND", "OSTYPE", "PIPESTATUS"}
    | {"PS4", "RANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "SRANDOM", "UID"}
)
_DEFAULTED = frozenset({"PATH", "SHELL", "TERM"})
"""Bash gives these a value if the environment does not."""
DEFAULT_IFS = " \t\n"
PARENT: Argv = ("echo", "$PPID")
"""The origin of the id of the process that started the shell."""


class Variable(Struct, frozen=True):
    items: tuple[Value, ...] = ()
    """None if it is unset, one for a string, any number for an array."""
    flags: frozenset[str] = frozenset()
    """The letters of `declare`: `x` for exported, `r` for read-only, and so on."""


UNSET = Variable()
EXPORTED = frozenset("x")


class Sink:
    """Takes the output that no pipe or substitution collects: the screen's, or a file's."""

    def __init__(self) -> None:
        self.values: list[Value] = []


class State(Struct, frozen=True):
    status: bool | None
    """Whether the last command succeeded, if that is known."""
    cwd: str
    variables: Mapping[str, Variable]
    """What the script has set or unset, over `environment`."""
    environment: Mapping[str, str]
    functions: Mapping[str, Node]
    traps: Mapping[str, Value]
    arguments: tuple[Value, ...] = ()
    name: Value = UNKNOWN
    """`$0`."""
    jump: Jump = ""
    levels: int = 0
    """How many loops a `break` or `continue` has yet to leave."""
    options: frozenset[str] = frozenset()
    shadowed: tuple[tuple[str, Variable], ...] | None = None
    """In a function, what its local variables hide."""
    folder_stack: tuple[str, ...] = ()
    made: frozenset[str] = frozenset()
    """Folders that the script has made on the way here."""
    committed: frozenset[Argv] = frozenset()
    """The `git commit` commands that must have succeeded for the shell to get here."""
    committing: frozenset[Argv] = frozenset()
    """Those that must have succeeded if the last command did."""
    opaque: bool = False
    """Code that was not seen, such as a sourced file, may have set any variable."""
    stdin: Value = UNKNOWN
    stdout: Value | None = None
    """What has been written so far, while a pipe or substitution collects it."""
    sink: Sink | None = None

    def variable(self, name: str) -> Variable:
        if name == "PPID":
            return Variable((Value(UNKNOWN_TEXT, frozenset([PARENT])),))
        if name in _SET_BY_BASH or name.startswith("BASH"):
            return Variable((UNKNOWN_WORDS,))
        if (found := self.variables.get(name)) is not None:
            return found
        if name in self.environment:
            return Variable((Value(self.environment[name]),), EXPORTED)
        return Variable((UNKNOWN_WORDS,)) if self.opaque or name in _DEFAULTED else UNSET

    def text(self, name: str, default: str = "") -> str:
        items = self.variable(name).items
        return items[0].text if items else default

    def bind(self, name: str, variable: Variable) -> State:
        return replace(self, variables=with_entry(self.variables, name, variable))

    def assign(self, name: str, *items: Value) -> State:
        flags = self.variable(name).flags
        if "r" in flags:
            return self
        if not flags.isdisjoint("Alnu"):
            items = (blur(items, many=True),)
        return self.bind(name, Variable(items, flags | EXPORTED if "allexport" in self.options else flags))

    def export(self, name: str, value: Value) -> State:
        return self.bind(name, Variable((value,), EXPORTED))

    def restore(self, saved: Iterable[tuple[str, Variable]]) -> State:
        return replace(self, variables={**self.variables, **dict(saved)})

    def ending(self, status: bool | None) -> State:
        return self if status is self.status else replace(self, status=status)

    def succeeding(self) -> State:
        if not self.committing:
            return self.ending(True)
        return replace(self, status=True, committed=self.committed | self.committing)

    def write(self, value: Value) -> State:
        if self.stdout is not None:
            return replace(self, stdout=join((self.stdout, value)))
        if self.sink is not None:
            self.sink.values.append(value)
        return self

    def new_shell(self) -> State:
        """How a shell that this one starts begins."""
        exported = {name: v if "x" in v.flags else UNSET for name, v in self.variables.items()}
        functions = {name: body for name, body in self.functions.items() if f"export {name}" in self.options}
        state = State(
            True,
            self.cwd,
            exported,
            self.environment,
            functions,
            {},
            made=self.made,
            committed=self.committed,
        )
        state = replace(state, opaque=self.opaque, stdin=self.stdin, stdout=self.stdout, sink=self.sink)
        return state.bind("IFS", Variable((Value(DEFAULT_IFS),))).export("PWD", Value(self.cwd))


def with_entry(mapping: Mapping[str, _T], name: str, value: _T) -> Mapping[str, _T]:
    if len(mapping) >= limits.NAMES and name not in mapping:
        raise limits.exceeded(f"it sets more than {limits.NAMES:,} variables or functions")
    return {**mapping, name: value}


def split(states: list[State]) -> tuple[list[State], list[State], list[State]]:
    """The states that may have succeeded, those that may have failed, and those that are jumping."""
    running = [state for state in states if not state.jump]
    return (
        [state.succeeding() for state in running if state.status is not False],
        [
            replace(state, status=False, committing=frozenset())
            for state in running
            if state.status is not True
        ],
        [state for state in states if state.jump],
    )


def merge(states: list[State]) -> list[State]:
    """Drop repeats. If too many states remain, give up the values in which they differ."""
    if len(states) < 2:
        return states
    kept: list[State] = []
    for state in states:
        for index, other in enumerate(kept):
            if _with_certainties(state, [other]) == other:
                kept[index] = _with_certainties(other, [state, other])
                break
        else:
            kept.append(state)
        if len(kept) > 2 * limits.STATES:
            kept = widen(kept)
    return widen(kept) if len(kept) > limits.STATES else kept


def _with_certainties(state: State, ways: list[State]) -> State:
    """`state`, knowing only what holds whichever of `ways` the shell came."""
    first = ways[0]
    status, made, committed = first.status, first.made, first.committed
    for way in ways[1:]:
        status = status if way.status is status else None
        made, committed = made & way.made, committed & way.committed
    committing = committed_on_success(ways) if ways[1:] else first.committing
    return replace(state, status=status, made=made, committed=committed, committing=committing)


def committed_on_success(ways: list[State]) -> frozenset[Argv]:
    good = [way.committed | way.committing for way in ways if way.status is not False]
    return frozenset.intersection(*good) if good else frozenset()


def widen(states: list[State], *, folders: int = limits.STATES // 2) -> list[State]:
    """Few states that cover all of `states`. They keep their folder unless there are more than `folders`."""
    if len({state.cwd for state in states}) > folders:
        states = [replace(state, cwd=UNKNOWN_TEXT) for state in states]
    groups: dict[object, list[State]] = {}
    for state in states:
        code = (tuple(map(id, state.functions.values())), tuple(state.traps.items()))
        groups.setdefault((state.cwd, state.jump, state.levels, state.options, code), []).append(state)
    if len(groups) > 2 * limits.STATES:
        raise limits.exceeded("its branches leave too many different functions, traps and options")
    return [_cover(group) for group in groups.values()]


def _cover(states: list[State]) -> State:
    first = states[0]
    variables = dict(first.variables)
    for name in {name for state in states for name in state.variables}:
        variables[name] = _cover_variables([state.variable(name) for state in states])
    hidden = [dict(state.shadowed or ()) for state in states]
    shadowed = tuple(
        (name, _cover_variables([h.get(name, s.variable(name)) for h, s in zip(hidden, states, strict=True)]))
        for name in sorted(set().union(*hidden))
    )
    same_stack = all(state.folder_stack == first.folder_stack for state in states)
    return replace(
        _with_certainties(first, states),
        variables=variables,
        arguments=_cover_variables([Variable(state.arguments) for state in states]).items,
        shadowed=None if first.shadowed is None else shadowed,
        folder_stack=first.folder_stack if same_stack else (UNKNOWN_TEXT,),
        opaque=any(state.opaque for state in states),
        stdin=either([state.stdin for state in states]),
        stdout=first.stdout and either([state.stdout or UNKNOWN for state in states]),
    )


def _cover_variables(variables: list[Variable]) -> Variable:
    if all(variable == variables[0] for variable in variables):
        return variables[0]
    items = (item for variable in variables for item in variable.items)
    return Variable((blur(items, many=True),), frozenset().union(*(v.flags for v in variables)) - {"r"})
