"""Cursor's hook calls."""

import os
from collections.abc import Mapping
from typing import ClassVar

from interlock.hooks import tools
from interlock.hooks.dialects.base import Dialect, Event, Reply
from interlock.hooks.payload import Fields
from interlock.model.change import is_within


class Cursor(Dialect):
    name = "cursor"
    events: ClassVar[Mapping[str, Event]] = {
        "preToolUse": "before",
        "beforeShellExecution": "before",
        "beforeMCPExecution": "before",
        "beforeReadFile": "before",
        "postToolUse": "succeeded",
        "postToolUseFailure": "failed",
    }
    own_tools = tools.table(
        {
            tools.shell: "Shell",
            tools.read: "Read",
            tools.search: "Grep",
            tools.listing: "Glob List LS",
            tools.write_or_rewrite: "Write",
            tools.rewrite: "Edit EditNotebook StrReplace",
            tools.delete: "Delete",
            tools.patch: "ApplyPatch",
            tools.fetch: "Fetch WebFetch",
            tools.resource: "FetchMcpResource",
            tools.harmless: """
                AskQuestion CreatePlan ListMcpResources ReadLints SemanticSearch SwitchMode
                Task TodoWrite WebSearch
            """,
        }
    )
    _FLAT: ClassVar = {"beforeShellExecution": ("Shell", "command"), "beforeReadFile": ("Read", "file_path")}

    def tool_name(self, payload: Fields) -> str:
        event = payload.need(str, "hook_event_name")
        if event in self._FLAT:
            return self._FLAT[event][0]
        name = super().tool_name(payload)
        return f"MCP:{name.removeprefix('MCP:')}" if event == "beforeMCPExecution" else name

    def arguments(self, payload: Fields) -> Fields:
        if flat := self._FLAT.get(payload.need(str, "hook_event_name")):
            return Fields({flat[1]: payload.need(str, flat[1])})
        return payload.object_or_text("tool_input")

    def split(self, name: str, payload: Fields) -> tuple[str | None, str]:
        if not name.startswith("MCP:"):
            return None, name
        server, _, tool = name.removeprefix("MCP:").rpartition(":")
        return self.stated_server(payload) or server, tool

    def call_id(self, payload: Fields) -> str | None:
        # `beforeMCPExecution` has none, and its outcome must still be found.
        return None if self.tool_name(payload).startswith("MCP:") else super().call_id(payload)

    def stated_server(self, payload: Fields) -> str | None:
        return payload.get(str, "mcp_server_name")

    def launch(self, payload: Fields) -> str | None:
        is_mcp = payload.need(str, "hook_event_name") == "beforeMCPExecution"
        return payload.get(str, "command") or "" if is_mcp else None

    def cwd(self, payload: Fields) -> str:
        return payload.get(str, "cwd") or next(iter(payload.texts("workspace_roots")), "")

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        """A window can have several roots. The one that the call is about counts."""
        roots = payload.texts("workspace_roots")
        given = self.arguments(payload).values
        for path in (
            given.get("file_path"),
            given.get("working_directory"),
            given.get("cwd"),
            self.cwd(payload),
        ):
            for root in roots:
                if isinstance(path, str) and is_within(os.path.normpath(path), root):
                    return root
        return next(iter(roots), None)

    def passing(self) -> Reply:
        # Under `failClosed`, silence counts as a failure.
        return {"permission": "allow"}

    def denying(self, reason: str) -> Reply:
        return {"permission": "deny", "user_message": reason, "agent_message": reason}
