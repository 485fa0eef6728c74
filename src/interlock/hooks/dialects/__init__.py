"""How each host words a hook call, and how it wants the answer."""

from collections.abc import Mapping

from interlock.hooks.dialects.base import Dialect
from interlock.hooks.dialects.claude_code import ClaudeCode, ClaudeCodeSkill
from interlock.hooks.dialects.codex import Codex
from interlock.hooks.dialects.copilot import Copilot
from interlock.hooks.dialects.cursor import Cursor
from interlock.hooks.dialects.gemini import Gemini
from interlock.hooks.payload import Fields

CLAUDE_CODE = ClaudeCode()
DIALECTS: Mapping[str, Dialect] = {
    each.name: each for each in (CLAUDE_CODE, Codex(), Gemini(), Cursor(), Copilot())
}


def spoken(host: str, payload: Fields) -> Dialect:
    """Other hosts run the hooks in Claude Code's files too, and would misread an answer in its dialect."""
    if host == CLAUDE_CODE.name:
        if "cursor_version" in payload or "workspace_roots" in payload:
            host = "cursor"
        elif payload.get(str, "hook_event_name") in Gemini.events:
            host = "gemini"
        elif "toolName" in payload or ("timestamp" in payload and "tool_use_id" not in payload):
            host = "copilot"
        elif "turn_id" in payload:
            host = "codex"
        elif payload.get(str, "hook_event_name") in ClaudeCodeSkill.events:
            return ClaudeCodeSkill()
    return DIALECTS[host]
