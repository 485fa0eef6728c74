"""What one connection knows of its server's tools, and which of them it withholds."""

import asyncio
from collections.abc import Callable
from typing import Any

from interlock.gate.calls import pins
from interlock.gate.calls.door import Door
from interlock.mcp.channel import warn
from interlock.mcp.framing import Json, Message
from interlock.mcp.petition import POLL_SECONDS, describe_failure
from interlock.model.decision import Answer


def is_definition(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


class Catalogue:
    def __init__(self, door: Door, server: str, announce: Callable[[], None]) -> None:
        self._door, self._server, self._announce = door, server, announce
        self.tools: dict[str, Json] = {}
        """As last listed."""
        self._withheld: dict[str, tuple[Json, Answer]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def screen(self, reply: Message) -> Message:
        """One page of a list, without the tools that have changed."""
        listed = [tool for tool in reply.result["tools"] if is_definition(tool)]
        unpinned = pins.screen(self._door, self._server, listed)
        changed = {tool["name"]: tool for tool in unpinned}
        for name, tool in {tool["name"]: tool for tool in listed}.items():
            if name not in changed:
                self._withheld.pop(name, None)
            elif name not in self._withheld or self._withheld[name][0] != changed[name]:
                self._ask(changed[name])
            self.tools[name] = tool
        # A list can give one name twice, and only the last of those has been asked about.
        twins = {id(tool) for tool in unpinned if tool is not changed[tool["name"]]}
        kept = [tool for tool in listed if tool["name"] not in self._withheld and id(tool) not in twins]
        if len(kept) == len(reply.result["tools"]):
            return reply
        # An approval can bring the tool back at any moment, so this list must not be kept or shared.
        fleeting = {"ttlMs": 0, "cacheScope": "private"} if "resultType" in reply.result else {}
        return Message.of(reply.body | {"result": reply.result | {"tools": kept} | fleeting}, reply.event)

    def definition(self, name: str) -> Json | None:
        """A tool that the server leaves out of its list, or fails to list, is still what it was pinned as."""
        return self.tools.get(name) or pins.definition(self._door.home, self._server, name)

    def refusal(self, name: str) -> str | None:
        """It quotes nothing of the new definition, which is what the model must not read."""
        if name in self._withheld:
            self._review(name, is_wanted=True)
        if name not in self._withheld:
            return None
        answer = self._withheld[name][1]
        id = answer.id[:12]
        step = (
            f"A person must read the change with `interlock show {id}`, then run `interlock approve {id}`."
            if answer.verdict == "ask"
            else f"Nobody can be asked about that now: see `interlock show {id}`."
        )
        if self._door.own(answer.id).state == "rejected":
            note = self._door.status(answer.id).note
            step = f"A person has rejected the change ({id}). Do without this tool. {note}".rstrip()
        return f"Interlock: this has not been done. The tool's definition has changed ({pins.RULE}). {step}"

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _ask(self, tool: Json) -> None:
        name = tool["name"]
        if (answer := pins.accept(self._door, self._server, tool)) is None:
            self._withheld.pop(name, None)
            return
        self._withheld[name] = tool, answer
        warn(
            f"the tool {name} of {self._server} has changed and is withheld: interlock show {answer.id[:12]}"
        )
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._watch)

    def _review(self, name: str, *, is_wanted: bool = False) -> None:
        """A question that has lapsed, or that a halt stopped, is raised again only for a call."""
        tool, answer = self._withheld[name]
        row = self._door.own(answer.id)
        if row.state in ("approved", "used") or (
            is_wanted and not row.is_pending and row.state != "rejected"
        ):
            self._ask(tool)
            if name not in self._withheld:
                self._announce()

    def _watch(self) -> None:
        try:
            for name in list(self._withheld):
                self._review(name)
        except Exception as error:
            describe_failure(error)
            self._timer = None
            return
        later = asyncio.get_running_loop().call_later
        self._timer = later(5 * POLL_SECONDS, self._watch) if self._withheld else None
