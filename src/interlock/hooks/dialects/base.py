"""What all hosts' hook calls have in common."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate.place import Place
from interlock.hooks import tools
from interlock.hooks.payload import Fields, PayloadError

Event = Literal["before", "succeeded", "failed"]
Reply = dict[str, Any] | None


class Call(Struct, frozen=True, kw_only=True):
    event: Event
    name: str
    """The tool's own name, without its MCP server's."""
    server: str | None
    """None for one of the host's own tools."""
    guessed: bool = False
    """The server's name was cut out of a longer one."""
    launch: str | None = None
    """The command line that started the server, if the host says."""
    given: Fields
    cwd: str
    project: str
    """The folder that the host was started in."""
    key: str
    """The same in the call and in the report of its outcome."""


def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


class Dialect:
    """Claude Code's field names, from which the others each depart a little."""

    name: ClassVar[str]
    events: ClassVar[Mapping[str, Event]]
    own_tools: ClassVar[Mapping[str, tools.Tool]]
    joint: ClassVar[str] = "__"
    """What stands between the names of an MCP server and its tool."""

    def call(self, payload: Fields, environment: Mapping[str, str]) -> Call:
        event, full_name, given = self.event(payload), self.tool_name(payload), self.arguments(payload)
        server, name = self.split(full_name, payload)
        cwd = self.cwd(payload)
        if not os.path.isabs(cwd) or not name:
            raise PayloadError("cwd is not an absolute path" if name else "the tool has no name")
        session = payload.get(str, "session_id", "sessionId", "conversation_id") or ""
        id = self.call_id(payload) or json.dumps([full_name, given.values], sort_keys=True)
        key = hashlib.sha256(json.dumps([session, id]).encode()).hexdigest()
        project = self.project(payload, environment) or cwd
        return Call(
            event=event,
            name=name,
            server=server,
            guessed=server is not None and server != self.stated_server(payload),
            launch=self.launch(payload),
            given=given,
            cwd=cwd,
            project=project,
            key=key,
        )

    def call_id(self, payload: Fields) -> str | None:
        return payload.get(str, "tool_use_id")

    def stated_server(self, payload: Fields) -> str | None:
        return payload.inner("mcp_server").get(str, "name")

    def launch(self, payload: Fields) -> str | None:
        return None

    def event(self, payload: Fields) -> Event:
        name = payload.need(str, "hook_event_name")
        if name not in self.events:
            raise PayloadError(f"Interlock does not answer the event {name[:80]!r} for {self.name}")
        return (
            "failed" if self.events[name] == "succeeded" and self.went_wrong(payload) else self.events[name]
        )

    def went_wrong(self, payload: Fields) -> bool:
        return False

    def tool_name(self, payload: Fields) -> str:
        return payload.need(str, "tool_name")

    def arguments(self, payload: Fields) -> Fields:
        return Fields(payload.need(dict, "tool_input"))

    def split(self, name: str, payload: Fields) -> tuple[str | None, str]:
        if not name.startswith("mcp__"):
            return None, name
        rest = name.removeprefix("mcp__")
        server = self.stated_server(payload)
        if server and plain_name(rest).startswith(f"{plain_name(server)}__"):
            return server, rest[len(server) + 2 :]
        start = rest.partition("__")[0]
        return server or start, rest.removeprefix(f"{start}__")

    def cwd(self, payload: Fields) -> str:
        return payload.need(str, "cwd")

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        return None

    def may_be_mcp(self, call: Call) -> bool:
        return call.server is not None

    def as_configured(self, call: Call, servers: Collection[str]) -> Call:
        """Hosts bend a server's name to make a tool's. Rules use the name that the user gave it."""
        fits = [name for name in servers if plain_name(name) == plain_name(call.server or "")]
        return replace(call, server=fits[0]) if call.guessed and len(fits) == 1 else call

    def use(self, call: Call, place: Place) -> tools.Use:
        """A server cannot pass its tool off as one of the host's."""
        tool = self.own_tools.get(call.name) if call.server is None else None
        return (tool or tools.unknown)(call.given, place)

    def passing(self) -> Reply:
        return None

    def asking(self, reason: str) -> Reply:
        """None where the host cannot be relied on to ask."""
        return None

    def denying(self, reason: str) -> Reply:
        """What goes with exit status 2 and the reason on stderr."""
        return None
