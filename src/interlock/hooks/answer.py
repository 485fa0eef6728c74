"""Answers one hook call."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate.conclude import conclude
from interlock.gate.explain import describe_answer
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.propose import propose
from interlock.hooks import tools, wrapper
from interlock.hooks.dialects import CLAUDE_CODE, Call, ClaudeCode, Dialect
from interlock.hooks.payload import Fields
from interlock.hooks.project import place_in
from interlock.model.change import is_within
from interlock.sandbox.confine.scratch import Scratch


class Ruling(Struct, frozen=True):
    kind: Literal["pass", "staged", "ask", "deny"]
    """`pass` leaves the call to the host's own rules. With `staged`, the wrapper will decide."""
    lines: tuple[str, ...] = ()


def decide(dialect: Dialect, call: Call, payload: Fields, environment: Mapping[str, str]) -> Ruling:
    place = place_in(call.project, call.cwd, environment)
    home = Home.of(place)
    wrapped = isinstance(dialect, ClaudeCode) and wrapper.is_in_force(place, payload)
    if wrapped:
        wrapper.pin_workspace(place)
    use = _use(dialect, call, place)
    if wrapped and use.script is not None and wrapper.will_run(call):
        # An explicit allow would lift plan mode's ban on changes.
        allows = dialect is CLAUDE_CODE and payload.get(str, "permission_mode") != "plan"
        return Ruling("staged" if allows else "pass")
    if wrapped and use.touches is not None:
        needed = use.touches.writes if call.name != "Write" else ()
        for path in _outside(place, (*use.touches.reads, *needed)):
            if _scratch(home, place).bring_out(path):
                use = _use(dialect, call, place)
    if use.folder:
        place = replace(place, cwd=os.path.realpath(os.path.join(place.cwd, use.folder)))
    tool = call.name if use.script is None else None
    answer = propose(
        home,
        place,
        dialect.name,
        script=use.script,
        tool=tool,
        args=use.args,
        touches=use.touches,
        call=call.key,
    )
    kind: Literal["pass", "ask", "deny"] = "pass" if answer.verdict == "allow" else answer.verdict
    host_asks = dialect.asking("") is not None
    return Ruling(kind, tuple(describe_answer(answer, place.workspace, host_asks=host_asks)))


def hear_outcome(dialect: Dialect, call: Call, payload: Fields, environment: Mapping[str, str]) -> None:
    place = place_in(call.project, call.cwd, environment)
    home = Home.of(place)
    conclude(home, dialect.name, call.key, ok=call.event == "succeeded")
    if call.event == "succeeded" and dialect is CLAUDE_CODE and wrapper.is_in_force(place, payload):
        touches = _use(dialect, call, place).touches
        for path in _outside(place, touches.writes if touches else ()):
            _scratch(home, place).take_in(path)


def _use(dialect: Dialect, call: Call, place: Place) -> tools.Use:
    if call.server is not None:
        # So that an approval for one server's tool does not cover another's of the same name.
        return tools.Use(args=call.given.values | {"$server": call.server})
    return dialect.own_tools.get(call.name, tools.unknown)(call.given, place)


def _outside(place: Place, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not is_within(path, place.workspace)]


def _scratch(home: Home, place: Place) -> Scratch:
    return Scratch(
        upper=home.folder_for("tmp", place.workspace),
        notes=home.folder_for("scratch", place.workspace),
        open_folders=wrapper.scratch_folders(place.environment),
    )
