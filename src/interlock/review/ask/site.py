"""The machine that a request is for, and what can be learnt about it without running anything."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from interlock.effects.predict import Context, predict
from interlock.effects.shell.elsewhere import OtherFiles
from interlock.fleet import roster
from interlock.fleet.dispatch.wire import Targets, Wish
from interlock.gate import actions, tasks
from interlock.gate.admit import preview
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.remote.gateway import Line
from interlock.gate.rules.policies import policy_for, predict_at, unseen_variables
from interlock.gate.running.foresight import beyond_the_stage
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.review.ask.agreement import Reading

AGENT = "ask"
MOST_HISTORY = 20
_MOST_SEARCHED = 200
_NODE_WORKSPACE, _NODE_HOME = "/unknown-parent/node-workspace", "/node-home"
"""Stand for a node's folders, which a client does not know. No draft would name them by chance."""
_WORD = r"\w(?:[\w.-]*\w)?"
_ON = rf"\bon\s+(?:the\s+)?(?:(?:node|host|server|machine)\s+)?[`'\"]?({_WORD})(?![\w/])"
_HERE = frozenset({"localhost", "here", "local", "this", "current", "laptop"})
_FILLERS = frozenset({"the", "my", "our", "own", "a", "and", "or", "on", "machine", "computer", "system"})
_KINDS = frozenset({"server", "servers", "node", "nodes", "host", "hosts"})
_HOST_LIKE = r"[a-z]+(?:-[a-z]+)*-\d+"


class Past(Struct, frozen=True):
    """An earlier action of the task."""

    command: str
    state: str
    note: str
    node: str | None


class _Shown(Struct):
    id: str
    state: str
    command: str
    note: str
    action: Action | None = None


class _Page(Struct):
    actions: list[_Shown]


class Site:
    def __init__(self, home: Home, place: Place, line: Line | None, task: str | None) -> None:
        self._home, self._place, self._line = home, place, line
        self.node: str | None = None
        self.task: str | None = None
        self.goal = ""
        if task is not None:
            view = self._task(task)
            self.task, self.goal = view.id, view.task.goal

    def _task(self, id: str) -> tasks.View:
        if not re.fullmatch("[0-9a-f]{1,64}", id := id.strip().lower()):
            raise InterlockError("that is not the id of a task", hint="`interlock task list` has them.")
        line = self._line
        view: tasks.View = (
            line.request("GET", f"/v1/tasks/{id}", None, tasks.View) if line else tasks.show(self._home, id)
        )
        if view.state != "open":
            raise InterlockError(f"the task {view.id[:12]} is {view.state}", hint="Create another.")
        if not line and view.task.agent != AGENT:
            raise InterlockError(
                f"the task {view.id[:12]} is for the agent {view.task.agent}",
                hint=f"Create one with `--agent {AGENT}`.",
            )
        return view

    def _nodes(self, selector: str) -> Targets:
        assert self._line
        found: Targets = self._line.request(
            "POST", "/v1/orders/targets", Wish(on=(selector,)), Targets, key="again"
        )
        return found

    def move_to(self, selector: str) -> None:
        """A plan builds on what it has seen, so all of it is for one node."""
        first, *others = self._nodes(selector).nodes
        if others:
            raise InterlockError(
                f"{selector!r} fits {1 + len(others):,} nodes, and a request is for one",
                hint="Ask for one node, then give its command to the rest with `interlock run --on`.",
            )
        if first.obstacle:
            raise InterlockError(first.obstacle, hint="On the gateway, see `interlock node list`.")
        self.node = first.name

    def _is_node(self, name: str) -> bool:
        if self._line is None:
            return roster.get(self._home, name) is not None
        try:
            return name != "all" and bool(self._nodes(name).nodes)
        except InterlockError as error:
            # Only the gateway's own "no" may leave the work here.
            if hasattr(error, "status"):
                raise
            return False

    def follow(self, intent: str, named: str = "") -> None:
        """Go to the node that the intent names. Work that is meant for another machine never runs here.

        `named` is triage's reading, which counts only as far as the person has written its words.
        """
        text, named = intent.lower(), named.strip().lower()
        names = {
            name
            for name in re.findall(_ON, text)[:20]
            if (re.fullmatch(_HOST_LIKE, name) and not self._exists(name)) or self._is_node(name)
        }
        read = set(re.findall(_WORD, named)).intersection(re.findall(_WORD, text)) - _FILLERS
        names |= (read - _KINDS) or (set() if names else read)
        own = socket.gethostname().lower()
        if not (names := names - _HERE - {own, own.partition(".")[0]}):
            return None
        if len(names) > 1:
            why = "and can go to only one node"
        elif self._line is None:
            why = "not for this machine"
        elif not self._is_node(min(names)):
            why = "which is no node"
        else:
            return self.move_to(min(names))
        raise InterlockError(
            f"the request seems to be for {' and '.join(sorted(names))}, {why}",
            hint="Name a node with --on, --url and --token-file, or add --here for this machine.",
        )

    def _exists(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self._place.cwd, name))

    @property
    def workspace(self) -> str:
        return _NODE_WORKSPACE if self.node else self._place.workspace

    @property
    def description(self) -> dict[str, str]:
        if self.node:
            return {"name": self.node, "folder": "The command starts in this machine's workspace."}
        return {"name": "the person's own", "folder": self._place.cwd, "workspace": self._place.workspace}

    def _action(self, command: str, user: str | None = None) -> Action:
        place = self._place
        return Action(
            agent=AGENT, workspace=place.workspace, cwd=place.cwd, script=command, task=self.task, user=user
        )

    def read(self, command: str) -> Reading:
        if self.node is None:
            return Reading(command, predict_at(self._place, self._action(command)).effects, self._place.cwd)
        variables = unseen_variables(command) | {"HOME": _NODE_HOME}
        context = Context(
            _NODE_WORKSPACE, _NODE_WORKSPACE, _NODE_HOME, variables, OtherFiles(_NODE_WORKSPACE)
        )
        return Reading(
            command, predict(self._action(command), context).effects, _NODE_WORKSPACE, is_blind=True
        )

    def denial(self, command: str, user: str) -> Sequence[Match]:
        """The rules that would deny it. What a gateway or a node would say is known only when it does."""
        if self._line:
            return ()
        action = self._action(command, user)
        effects = beyond_the_stage(predict_at(self._place, action, staged=True).effects)
        decision = preview(self._home, policy_for(self._home, self._place), action, effects)
        return decision.matches if decision.verdict == "deny" else ()

    def history(self) -> list[Past]:
        """Oldest first."""
        if self.task is None:
            return []
        found = (each for each in self._recent() if each.action and each.action.task == self.task)
        return [
            Past(each.action.script or each.command, each.state, each.note, each.action.node)
            for each in islice(found, MOST_HISTORY)
            if each.action
        ][::-1]

    def _recent(self) -> Iterator[_Shown]:
        if line := self._line:
            for each in line.request("GET", f"/v1/actions?limit={_MOST_SEARCHED}", None, _Page).actions:
                yield line.request("GET", f"/v1/actions/{each.id}", None, _Shown)
            return
        for row in islice(actions.newest(self._home.store, "agent = ?", [AGENT]), _MOST_SEARCHED):
            told = story(self._home, row)
            yield _Shown(row.id, told.status.state, told.command, told.status.note, told.action)

    def state_of(self, id: str, seconds: float) -> str:
        """Once a person has answered, or after that many seconds."""
        try:
            agent = self._home.find(id).agent
        except UnknownActionError:
            if self._line is None:
                raise
            return self._line.wait(id, seconds).state
        return Door(self._place, agent).wait(id, seconds).state
