"""Follows a script's control flow, in every state that the shell may be in."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from interlock.effects.shell import limits, patterns, syntax
from interlock.effects.shell.builtins import sets_up_shell
from interlock.effects.shell.commands import run_simple
from interlock.effects.shell.conditions import evaluate_condition
from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import Disk, absolute
from interlock.effects.shell.expansion import Expander
from interlock.effects.shell.external import run_program
from interlock.effects.shell.flows import Frame
from interlock.effects.shell.redirects import redirected
from interlock.effects.shell.report import Report
from interlock.effects.shell.scanner import parse
from interlock.effects.shell.state import State, committed_on_success, merge, split, widen, with_entry
from interlock.effects.shell.syntax import Node
from interlock.effects.shell.values import EMPTY, UNKNOWN, Argv, Value, blur, either, texts
from interlock.model.effect import UNKNOWN_TEXT

_FOR_SHELL = re.compile(r"(?!#!)|#!.*\b(?:ba|da|z|k)?sh\b")
States = list[State]
_Round = Callable[[States], tuple[States, States]]
"""One round of a loop. It gives the states that go round again, and those that leave."""


class Shell:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.work = limits.Work()
        self.disk = Disk(context.files, self.work)
        self.report = Report(context, self.disk, self.work)
        self.literal = True
        """False inside a script that was put together from variables or output: its words name nothing."""
        self.diversions = 0
        """How often output has gone to another descriptor, from which it may come back."""
        self.calls: list[str] = []
        self.loops = 0
        self._depth = 0
        self._tested = False

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        limits.check_nesting(self._depth)
        self.work.spend(1)
        yield
        self._depth -= 1

    def elsewhere(self, context: Context) -> Shell:
        """A shell on another machine, under the same limits as this one."""
        other = Shell(context)
        other.work, other._depth = self.work, self._depth
        other.report.flows.downloads = self.report.flows.downloads
        return other

    def evaluate(self, script: Value, state: State, argv: Argv = ()) -> States:
        """Follow text as commands of this shell."""
        self.report.flows.run(script, argv)
        if script.sources and (self.report.flows.is_from_file(script) or sets_up_shell(script)):
            return [replace(state, opaque=True, status=None).write(UNKNOWN)]
        if not script.known:
            origin = ", ".join(sorted({source[0][:40] for source in script.sources})[:3])
            self.report.unknown("a script known only at run time" + (origin and f", from {origin}"), argv)
            state = replace(state, opaque=True)
            if not script.text.strip(UNKNOWN_TEXT + " \n"):
                return [state.write(blur([script])).ending(None)]
        self.work.spend(len(script.text) // 64)
        outer, self.literal = self.literal, script.literal
        states = self.run(parse(script.text, self.work), [state])
        self.literal = outer
        return states

    def run_shell(self, script: Value, state: State, argv: Argv = ()) -> State:
        """Follow text as a shell of its own, and return a state that covers all its ends."""
        outer = self._tested, self.loops
        self._tested, self.loops = False, 0
        ends = self.evaluate(script, state, argv)
        self._tested, self.loops = outer
        return self._finish(ends, state)

    def run_program(self, words: list[Value], state: State) -> State:
        flows = self.report.flows
        if "/" in words[0].text:
            self.run_file(words[0], words[1:], state, texts(words), by_shell=False)
        flows.frames.append(Frame(words, state.stdin))
        end = run_program(self, words, state)
        flows.leave()
        return end

    def written(self, file: Value, state: State, argv: Argv) -> Value | None:
        """A file is run. Gives its text, if the script wrote that itself and no stage will judge it."""
        flows = self.report.flows
        path = absolute(file.text, state.cwd) if flows.files else None
        if path is None or (content := flows.content(self.disk.resolve(path))) is None:
            return None
        flows.run(content, argv)
        return content if content.known and not self.context.staged else None

    def run_file(
        self, file: Value, arguments: list[Value], state: State, argv: Argv, *, by_shell: bool
    ) -> None:
        script = self.written(file, state, argv)
        if script and file.text not in self.calls and (by_shell or _FOR_SHELL.match(script.text)):
            self.calls.append(file.text)
            self.run_shell(script, replace(state.new_shell(), name=file, arguments=tuple(arguments)), argv)
            self.calls.pop()

    def capture(self, node: Node, state: State) -> tuple[Value, State]:
        """The output of a subshell, and its end."""
        end = self._subshell(node, replace(state, stdout=EMPTY))
        return end.stdout or EMPTY, end

    def _subshell(self, node: Node, state: State) -> State:
        return self._finish(self.run(node, [replace(state, traps={})]), state)

    def _finish(self, states: States, parent: State) -> State:
        """Run the traps of a shell that ends, and give the parent what outlives it."""
        ends = []
        for state in states:
            ends.append(state)
            for action in dict.fromkeys(state.traps.values()):
                ends += self.evaluate(action, replace(state, jump="", traps={}))
        if not ends:
            return parent.write(UNKNOWN).ending(None)
        return replace(
            parent,
            status=ends[0].status if all(end.status is ends[0].status for end in ends) else None,
            made=ends[0].made.intersection(*(end.made for end in ends)),
            committing=committed_on_success(ends),
            stdin=either([end.stdin for end in ends]),
            stdout=parent.stdout and either([end.stdout or UNKNOWN for end in ends]),
        )

    def run(self, node: Node, states: States) -> States:
        """Follow `node` from each of `states`, none of which is jumping."""
        if not states:
            return []
        with self.deeper():
            match node:
                case syntax.Sequence(nodes):
                    return self._sequence(nodes, states)
                case syntax.AndOr():
                    return self._and_or(node, states)
                case syntax.If():
                    return self._if(node, states)
                case syntax.Not(body):
                    succeeded, failed, jumping = self._test(body, states)
                    return merge(
                        [replace(s, status=not s.status, committing=frozenset()) for s in succeeded + failed]
                        + jumping
                    )
                case syntax.While():
                    return self._repeat(lambda again: self._while_round(node, again), states)
                case syntax.Unreadable(problem, nodes):
                    self.report.unknown(f"a syntax error: {problem}")
                    for seen in nodes:
                        states = merge(states + [replace(s, jump="") for s in self.run(seen, states)])
                    return [state.write(UNKNOWN).ending(None) for state in states]
            return merge([end for state in states for end in self._step(node, state)])

    def _step(self, node: Node, state: State) -> States:
        self.work.spend(1 + len(state.variables) // 64)
        if state.committing:
            state = replace(state, committing=frozenset())
        self.report.committed = state.committed
        expander = Expander(self, state)
        match node:
            case syntax.Simple():
                return self._errexit(run_simple(node, expander))
            case syntax.Pipeline(stages):
                return self._errexit([self._pipeline(stages, state)])
            case syntax.Subshell(body, background=False):
                return self._errexit([self._subshell(body, state)])
            case syntax.Subshell(body):
                self._subshell(body, state)
                return [state.write(UNKNOWN).ending(True)]
            case syntax.Redirected(body, redirects):
                return redirected(redirects, expander, (), lambda inner: self.run(body, [inner]))
            case syntax.For():
                return self._for(node, expander)
            case syntax.Case():
                return self._case(node, expander)
            case syntax.Function(name, body):
                return [replace(state, functions=with_entry(state.functions, name, body), status=True)]
            case syntax.Condition(words):
                status = evaluate_condition(words, expander)
            case syntax.Calculation(expression):
                number = expander.number(expression)
                status = None if number is None else number != 0
            case _:
                self.report.unknown(f"a {type(node).__name__} statement")
                status = None
        return self._errexit([expander.state.ending(status)])

    def _errexit(self, states: States) -> States:
        if self._tested or not any("errexit" in state.options for state in states):
            return states
        succeeded, failed, jumping = split([state for state in states if "errexit" in state.options])
        stopped = [replace(state, jump="exit") for state in failed]
        return succeeded + stopped + jumping + [state for state in states if "errexit" not in state.options]

    def _sequence(self, nodes: list[Node], states: States) -> States:
        if not nodes:
            return [state.ending(True) for state in states]
        jumping: States = []
        for node in nodes:
            states = self.run(node, states)
            if any(state.jump for state in states):
                jumping = merge(jumping + [state for state in states if state.jump])
                states = [state for state in states if not state.jump]
        return states + jumping

    def _test(self, node: Node, states: States) -> tuple[States, States, States]:
        """Follow a command whose failure the script looks at, so that `set -e` lets it pass."""
        outer, self._tested = self._tested, True
        states = self.run(node, states)
        self._tested = outer
        return split(states)

    def _and_or(self, node: syntax.AndOr, states: States) -> States:
        succeeded, failed, jumping = self._test(node.first, states)
        for index, (operator, command) in enumerate(node.rest, 1):
            entering = succeeded if operator == "&&" else failed
            last = index == len(node.rest)
            good, bad, gone = split(self.run(command, entering)) if last else self._test(command, entering)
            succeeded = good if operator == "&&" else merge(succeeded + good)
            failed = merge(failed + bad) if operator == "&&" else bad
            jumping = merge(jumping + gone)
        return merge(succeeded + failed + jumping)

    def _if(self, node: syntax.If, states: States) -> States:
        ends: States = []
        for condition, body in node.branches:
            succeeded, states, jumping = self._test(condition, states)
            ends = merge(ends + jumping + self.run(body, succeeded))
        return merge(ends + self.run(node.otherwise, states))

    def _pipeline(self, stages: list[Node], state: State) -> State:
        stdin, certain = state.stdin, True
        for stage in stages[:-1]:
            stdin, end = self.capture(stage, replace(state, stdin=stdin))
            certain = certain and bool(end.status)
        end = self._subshell(stages[-1], replace(state, stdin=stdin))
        status = end.status if certain or "pipefail" not in state.options else None
        return replace(state, stdout=end.stdout, status=status)

    def _case(self, node: syntax.Case, expander: Expander) -> States:
        subject = expander.value(node.subject)
        ends: States = []
        falling: States = []
        trying = [expander.state.ending(True)]
        for clause in node.clauses:
            entering, missed = falling, []
            for state in trying:
                matched = self._matches(clause.patterns, subject, Expander(self, state))
                entering = entering + [state] * (matched is not False)
                missed += [state] * (matched is not True)
            after = self.run(clause.body, merge(entering))
            running = [state for state in after if not state.jump]
            ends = merge(ends + [state for state in after if state.jump or clause.terminator == ";;"])
            falling = running if clause.terminator == ";&" else []
            trying = merge(missed + running) if clause.terminator == ";;&" else missed
        return ends + falling + trying

    def _matches(self, words: list[syntax.Word], subject: Value, expander: Expander) -> bool | None:
        result: bool | None = False
        for word in words:
            pattern = expander.pattern(word)
            sure = pattern.text == "*" or not (subject.sources or pattern.sources or expander.state.opaque)
            matched = patterns.matches(pattern.text, subject.text) if sure else None
            if matched:
                return True
            result = result if matched is False else None
        return result

    def _for(self, node: syntax.For, expander: Expander) -> States:
        items = [field for word in node.words for field in expander.fields(word)]
        states, ends = [expander.state if items else expander.state.ending(True)], list[State]()
        for index, item in enumerate(items):
            spent = self.work.scarce and index < len(items) - 1
            value = blur(items[index:]) if spent else replace(item, many=False)

            def one_round(entering: States, value: Value = value) -> tuple[States, States]:
                return self._body(node.body, [state.assign(node.name, value) for state in entering])

            if spent or item.many:
                states, _, left = split(self._any_rounds(one_round, states))
            else:
                states, left = one_round(states)
            ends = merge(ends + left)
            if spent or not states:
                break
        return states + [replace(s, jump="") if s.jump == "break" and not s.levels else s for s in ends]

    def _any_rounds(self, one_round: _Round, states: States) -> States:
        """Follow a round any number of times. A state that broke out keeps its `break`."""

        def optional(entering: States) -> tuple[States, States]:
            again, left = one_round(entering)
            return again, left + [state.ending(True) for state in entering]

        return self._fixpoint(optional, states)

    def _while_round(self, node: syntax.While, states: States) -> tuple[States, States]:
        self.loops += 1
        succeeded, failed, jumping = self._test(node.condition, states)
        self.loops -= 1
        again, left = self._body(node.body, succeeded)
        resumed, gone = _after_round(jumping)
        if node.step:
            good, bad, _ = self._test(node.step, again)
            again = good + bad
        return merge(again + resumed), [state.ending(None) for state in failed] + left + gone

    def _body(self, body: Node, states: States) -> tuple[States, States]:
        self.work.rounds += 1
        self.loops += 1
        states = self.run(body, states)
        self.loops -= 1
        return _after_round(states)

    def _repeat(self, one_round: _Round, states: States) -> States:
        ends = self._fixpoint(one_round, states)
        # An endless loop is left by a signal, which may run a trap.
        ends = ends or [replace(state, jump="exit", status=None).write(UNKNOWN) for state in states]
        return merge([replace(s, jump="") if s.jump == "break" and not s.levels else s for s in ends])

    def _fixpoint(self, one_round: _Round, states: States) -> States:
        """Go round with real values while they decide the way, then with blurred ones until none is new."""
        ends: States = []
        rounds = undecided = 0
        while states:
            again, left = one_round(states)
            ends = merge(ends + left)
            rounds += 1
            undecided += bool(left)
            if all(state in states for state in again):
                break
            if undecided > 2 or rounds >= limits.WHILE_ROUNDS or self.work.scarce:
                again = widen(states + again, folders=1)
                if again == states:
                    break
            states = again
        return ends


def _after_round(states: States) -> tuple[States, States]:
    """Sort states into those that go round again and those that leave. This loop's `break` has level 0."""
    again, left = [], []
    for state in states:
        if not state.jump or (state.jump == "continue" and state.levels == 1):
            again.append(replace(state, jump="", levels=0))
        else:
            left.append(replace(state, levels=max(state.levels - 1, 0)))
    return again, left
