"""Copilot CLI's hook calls."""

import re
from collections.abc import Collection, Mapping
from typing import ClassVar

from msgspec.structs import replace

from interlock.hooks import tools
from interlock.hooks.dialects.base import Call, Dialect, Event, Reply
from interlock.hooks.dialects.claude_code import ClaudeCode
from interlock.hooks.payload import Fields


def _patch_in(payload: Fields) -> str | None:
    """A patch comes as bare text, with or without the lines of a here-document around it."""
    raw = payload.get(object, "toolArgs", "tool_input")
    return (
        raw
        if isinstance(raw, str) and not raw.lstrip().startswith("{") and "*** Begin Patch" in raw
        else None
    )


class Copilot(Dialect):
    name = "copilot"
    joint = "-"
    events = ClaudeCode.events
    # A hook that it takes from Claude Code's files gets that host's tool names.
    own_tools: ClassVar[Mapping[str, tools.Tool]] = ClaudeCode.own_tools | tools.table(
        {
            tools.shell: "bash",
            tools.shell_input: "write_bash",
            tools.read: "view",
            tools.search: "grep rg",
            tools.listing: "glob",
            tools.write: "create",
            tools.edit: "edit",
            tools.editor: "str_replace_editor",
            tools.patch: "apply_patch",
            tools.fetch: "web_fetch",
            tools.harmless: """
                ask_user exit_plan_mode fetch_copilot_cli_documentation list_agents list_bash read_agent
                read_bash report_intent session_store_sql skill sql stop_bash task task_complete update_todo
                web_search write_agent
            """,
        }
    )

    def event(self, payload: Fields) -> Event:
        if "hook_event_name" in payload:
            return super().event(payload)
        # Its own form does not name the event.
        if "toolResult" in payload:
            return (
                "succeeded" if payload.inner("toolResult").get(str, "resultType") == "success" else "failed"
            )
        return "failed" if "error" in payload else "before"

    def tool_name(self, payload: Fields) -> str:
        name = payload.need(str, "toolName", "tool_name")
        return "apply_patch" if name == "Edit" and _patch_in(payload) else name

    def arguments(self, payload: Fields) -> Fields:
        patch = _patch_in(payload)
        return Fields({"patch": patch}) if patch else payload.object_or_text("toolArgs", "tool_input")

    def split(self, name: str, payload: Fields) -> tuple[str | None, str]:
        """SERVER-TOOL, where both may hold hyphens. A name that could be read in two ways stays whole."""
        if name.startswith("github-mcp-server-"):
            return "github-mcp-server", name.removeprefix("github-mcp-server-")
        server, _, tool = name.partition("-")
        return (server, tool) if name.count("-") == 1 else super().split(name, payload)

    def may_be_mcp(self, call: Call) -> bool:
        return call.server is not None or "-" in call.name

    def as_configured(self, call: Call, servers: Collection[str]) -> Call:
        whole = call.name if call.server is None else f"{call.server}-{call.name}"
        fits = [name for name in servers if whole.startswith(re.sub("[^A-Za-z0-9_]", "-", name) + "-")]
        if len(fits) != 1 or call.server == "github-mcp-server":
            return call
        return replace(call, server=fits[0], name=whole[len(fits[0]) + 1 :], guessed=True)

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        return environment.get("COPILOT_PROJECT_DIR")

    def asking(self, reason: str) -> Reply:
        return {"permissionDecision": "ask", "permissionDecisionReason": reason}

    def denying(self, reason: str) -> Reply:
        return {"permissionDecision": "deny", "permissionDecisionReason": reason}
