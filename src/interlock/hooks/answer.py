"""Answers one hook call."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate.calls.conclude import conclude
from interlock.gate.calls.propose import propose
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_answer
from interlock.hooks import wrapper
from interlock.hooks.dialects import CLAUDE_CODE
from interlock.hooks.dialects.base import Call, Dialect
from interlock.hooks.dialects.claude_code import ClaudeCode
from interlock.hooks.hosts import HOSTS
from interlock.hooks.payload import Fields
from interlock.hooks.project import place_in
from interlock.model.change import is_within
from interlock.model.errors import InterlockError
from interlock.sandbox.confine.scratch import Scratch


class Ruling(Struct, frozen=True):
    kind: Literal["pass", "staged", "ask", "deny"]
    """`pass` leaves the call to the host's own rules. With `staged`, the wrapper will decide."""
    lines: tuple[str, ...] = ()


def decide(dialect: Dialect, call: Call, payload: Fields, environment: Mapping[str, str]) -> Ruling:
    place = place_in(call.project, call.cwd, environment)
    home = Home.of(place)
    if dialect.may_be_mcp(call):
        from interlock.hooks import relayed

        servers = relayed.configured(dialect, call, place)
        call = dialect.as_configured(call, {server.name for server in servers})
        if _is_heard_again(dialect, call, place) or relayed.is_relayed(home, place, dialect, call, servers):
            return Ruling("pass")
    wrapped = isinstance(dialect, ClaudeCode) and wrapper.is_in_force(place, payload)
    if wrapped:
        wrapper.pin_workspace(place)
    use = dialect.use(call, place)
    if wrapped and use.script is not None and wrapper.will_run(call):
        # An explicit allow would lift plan mode's ban on changes.
        allows = dialect is CLAUDE_CODE and payload.get(str, "permission_mode") != "plan"
        return Ruling("staged" if allows else "pass")
    if wrapped and use.touches is not None:
        needed = use.touches.writes if call.name != "Write" else ()
        for path in _outside(place, (*use.touches.reads, *needed)):
            if _scratch(home, place).bring_out(path):
                use = dialect.use(call, place)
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
        server=call.server or None,
        task=environment.get("INTERLOCK_TASK") or None,
        touches=use.touches,
        call=call.key,
    )
    kind: Literal["pass", "ask", "deny"] = "pass" if answer.verdict == "allow" else answer.verdict
    if any(match.demand for match in answer.matches) and kind == "ask":
        kind = "deny"  # A click in the host's own prompt would stand in for the approvers.
    host_asks = kind == "ask" and dialect.asking("") is not None
    return Ruling(kind, tuple(describe_answer(answer, place.workspace, host_asks=host_asks)))


def _is_heard_again(dialect: Dialect, call: Call, place: Place) -> bool:
    """Whether the host will send this call to the hook once more, with the name of its server."""
    host = HOSTS[dialect.name]
    if call.launch is not None or not host.before_mcp:
        return False
    from interlock.hooks.settings import Settings

    with suppress(InterlockError, OSError):
        return any(
            "matcher" not in entry for entry in Settings(host, place).ours().hooks.get(host.before_mcp[0], ())
        )
    return False


def hear_outcome(dialect: Dialect, call: Call, payload: Fields, environment: Mapping[str, str]) -> None:
    place = place_in(call.project, call.cwd, environment)
    home = Home.of(place)
    conclude(home, dialect.name, call.key, ok=call.event == "succeeded")
    if call.event == "succeeded" and dialect is CLAUDE_CODE and wrapper.is_in_force(place, payload):
        touches = dialect.use(call, place).touches
        for path in _outside(place, touches.writes if touches else ()):
            _scratch(home, place).take_in(path)


def _outside(place: Place, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not is_within(path, place.workspace)]


def _scratch(home: Home, place: Place) -> Scratch:
    return Scratch(
        upper=home.folder_for("tmp", place.workspace),
        notes=home.folder_for("scratch", place.workspace),
        open_folders=wrapper.scratch_folders(place.environment),
    )
