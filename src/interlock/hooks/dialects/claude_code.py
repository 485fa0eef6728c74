"""Claude Code's hook calls."""

from collections.abc import Mapping
from typing import ClassVar

from interlock.hooks import tools
from interlock.hooks.dialects.base import Dialect, Event, Reply
from interlock.hooks.payload import Fields


class ClaudeCode(Dialect):
    name = "claude-code"
    events: ClassVar[Mapping[str, Event]] = {
        "PreToolUse": "before",
        "PostToolUse": "succeeded",
        "PostToolUseFailure": "failed",
    }
    own_tools = tools.table(
        {
            tools.shell: "Bash",
            tools.monitor: "Monitor",
            tools.read: "Read NotebookRead",
            tools.search: "Grep",
            tools.listing: "Glob LS",
            tools.write: "Write",
            tools.edit: "Edit",
            tools.rewrite: "MultiEdit NotebookEdit",
            tools.fetch: "WebFetch",
            tools.resource: "ReadMcpResourceTool",
            tools.leave_worktree: "ExitWorktree",
            tools.harmless: """
                Agent AskUserQuestion BashOutput CronCreate CronDelete CronList EnterPlanMode EnterWorktree
                ExitPlanMode KillShell ListAgents ListMcpResourcesTool LSP ProposeGoal PushNotification
                ReadMcpResourceDirTool ReadNotifications RefreshMcpTools ReportFindings
                ScheduleWakeup SendMessage Skill SlashCommand StructuredOutput Task TaskCreate TaskGet
                TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch WaitForMcpServers WebSearch
                Workflow
            """,
        }
    )

    def project(self, payload: Fields, environment: Mapping[str, str]) -> str | None:
        return environment.get("CLAUDE_PROJECT_DIR")

    def asking(self, reason: str) -> Reply:
        return self.deciding("ask", reason)

    def deciding(self, verdict: str, reason: str) -> Reply:
        decision = {"permissionDecision": verdict, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


class ClaudeCodeSkill(ClaudeCode):
    """A command in a skill's text. It is no tool call, and the host shows no prompt for it."""

    events: ClassVar[Mapping[str, Event]] = {"PreSkillShellCommand": "before"}

    def tool_name(self, payload: Fields) -> str:
        return "Bash"

    def asking(self, reason: str) -> Reply:
        return None
