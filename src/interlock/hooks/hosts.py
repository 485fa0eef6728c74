"""Where each host keeps its hooks, and what Interlock's look like there."""

import os
import shlex
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from interlock.gate.place import Place

_SECONDS = 30
"""Well above the hook's own deadline, after which it blocks the call."""
OR_BLOCK = " && exit; [ $? = 2 ] || echo 'interlock: blocked: the hook could not run.' >&2; exit 2"
"""For a host that cannot be told to block when a hook is killed, or when Python itself fails to start."""


class Host(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    folder: str
    """In the home folder."""
    moved_by: str = ""
    """The variable that names another folder. `beneath` leads from there to the settings."""
    beneath: str = ""
    file: str
    servers: str
    """The file that lists its MCP servers, in the same folder."""
    project_servers: Sequence[str]
    """The files in a project that list more."""
    blank: str = "{}\n"
    comments: bool = False
    byte_order_mark: bool = True
    before: Sequence[str]
    """The events at which a call is judged. The first is the usual one."""
    before_mcp: Sequence[str] = ()
    """The event that names a call's MCP server, if the usual one does not. Used once one is wrapped."""
    after: Sequence[str]
    entry: Callable[[Sequence[str], bool], dict[str, Any]]
    """From the hook's command, and whether a failure is to block."""
    caveat: str = ""
    switched_off: Callable[[Mapping[str, Any], str], str | None] = lambda settings, folder: None
    """Names the setting that keeps the host from running hooks."""

    @property
    def events(self) -> Sequence[str]:
        return (*self.before, *self.after)

    def path(self, place: Place, file: str | None = None) -> str:
        moved = place.environment.get(self.moved_by)
        folder = os.path.join(place.cwd, moved, self.beneath) if moved else f"{place.user_home}/{self.folder}"
        if file == ".claude.json" and not moved:
            folder = place.user_home
        return os.path.normpath(f"{folder}/{file or self.file}")


def _group(**hook: Any) -> dict[str, Any]:
    return {"matcher": "*", "hooks": [{"type": "command", **hook}]}


def _blocking(decides: bool) -> dict[str, str]:
    return {"onFailure": "block"} if decides else {}


def _codex_off(settings: Mapping[str, Any], folder: str) -> str | None:
    with suppress(OSError, ValueError, AttributeError), open(f"{folder}/config.toml", "rb") as file:
        if tomllib.load(file).get("features", {}).get("hooks") is False:
            return "[features] hooks in config.toml"
    return None


def _gemini_off(settings: Mapping[str, Any], folder: str) -> str | None:
    match settings.get("hooksConfig"):
        case {"enabled": False}:
            return "hooksConfig.enabled"
        case {"disabled": [*names]} if "interlock" in names:
            return "hooksConfig.disabled"
    return None


def _all_off(settings: Mapping[str, Any], folder: str) -> str | None:
    return "disableAllHooks" if settings.get("disableAllHooks") else None


_VERSIONED = '{\n  "version": 1\n}\n'
_HOSTS = (
    Host(
        name="claude-code",
        title="Claude Code",
        folder=".claude",
        moved_by="CLAUDE_CONFIG_DIR",
        file="settings.json",
        servers=".claude.json",
        project_servers=(".mcp.json",),
        before=("PreToolUse", "PreSkillShellCommand"),
        after=("PostToolUse", "PostToolUseFailure"),
        # With `args`, the host starts the hook directly, and not through a shell and the launcher.
        entry=lambda argv, decides: _group(
            command=argv[0], args=list(argv[1:]), timeout=_SECONDS, **_blocking(decides)
        ),
        switched_off=_all_off,
    ),
    Host(
        name="codex",
        title="Codex",
        folder=".codex",
        moved_by="CODEX_HOME",
        file="hooks.json",
        servers="config.toml",
        project_servers=(".codex/config.toml",),
        byte_order_mark=False,
        before=("PreToolUse",),
        after=("PostToolUse",),
        entry=lambda argv, decides: _group(command=shlex.join(argv), timeout=_SECONDS, **_blocking(decides)),
        caveat="Codex skips a new or changed hook until you trust it: open /hooks in Codex.",
        switched_off=_codex_off,
    ),
    Host(
        name="gemini",
        title="Gemini CLI",
        folder=".gemini",
        moved_by="GEMINI_CLI_HOME",
        beneath=".gemini",
        file="settings.json",
        servers="settings.json",
        project_servers=(".gemini/settings.json",),
        comments=True,
        byte_order_mark=False,
        before=("BeforeTool",),
        after=("AfterTool",),
        entry=lambda argv, decides: _group(
            name="interlock", command=shlex.join(argv) + OR_BLOCK * decides, timeout=_SECONDS * 1000
        ),
        caveat="Gemini CLI runs no hooks in a folder that you have not trusted.",
        switched_off=_gemini_off,
    ),
    Host(
        name="cursor",
        title="Cursor",
        folder=".cursor",
        file="hooks.json",
        servers="mcp.json",
        project_servers=(".cursor/mcp.json",),
        before_mcp=("beforeMCPExecution",),
        blank=_VERSIONED,
        before=("preToolUse",),
        after=("postToolUse", "postToolUseFailure"),
        entry=lambda argv, decides: {"command": shlex.join(argv), "timeout": _SECONDS, "failClosed": decides},
    ),
    Host(
        name="copilot",
        title="Copilot CLI",
        folder=".copilot",
        moved_by="COPILOT_HOME",
        file="hooks/interlock.json",
        servers="mcp-config.json",
        project_servers=(".mcp.json", ".github/mcp.json"),
        blank=_VERSIONED,
        before=("preToolUse",),
        after=("postToolUse", "postToolUseFailure"),
        entry=lambda argv, decides: {"type": "command", "bash": shlex.join(argv), "timeoutSec": _SECONDS},
        caveat="A project that sets disableAllHooks turns this hook off too.",
        switched_off=_all_off,
    ),
)
HOSTS = {host.name: host for host in _HOSTS}
