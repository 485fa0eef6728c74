"""Codex's hook calls."""

import os
from collections.abc import Mapping
from typing import ClassVar

from interlock.hooks import tools
from interlock.hooks.dialects.base import Dialect, Event
from interlock.hooks.payload import Fields


class Codex(Dialect):
    name = "codex"
    events: ClassVar[Mapping[str, Event]] = {"PreToolUse": "before", "PostToolUse": "succeeded"}
    own_tools = tools.table(
        {
            tools.shell: "Bash",
            tools.patch: "apply_patch",
            tools.read: "view_image",
            tools.resource: "read_mcp_resource",
            tools.harmless: """
                close_agent create_goal followup_task get_goal interrupt_agent list_agent_models list_agents
                list_mcp_resource_templates list_mcp_resources request_permissions
                request_user_input resume_agent send_input send_message spawn_agent tool_search update_goal
                update_plan wait wait_agent
            """,
        }
    )

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        # The payload's `cwd` is the agent's choice for this call. The hook starts in the session's folder.
        return payload.get(str, "workspace_cwd") or os.getcwd()
