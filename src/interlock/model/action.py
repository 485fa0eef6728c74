"""What an agent proposes."""

from typing import Any

from msgspec import Struct

RELAYED = "gateway:"
"""On a node, it starts the name of an agent or a user for which there is only the gateway's word."""


def could_start_id(text: str) -> bool:
    """Ids are in lower-case hexadecimal, so all that start with such a text sort before `text + "g"`."""
    return bool(text) and not text.strip("0123456789abcdef")


class Action(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One proposal: a bash `script`, an `argv` to execute, or a `tool` with its `args`."""

    agent: str
    workspace: str
    cwd: str
    script: str | None = None
    argv: tuple[str, ...] = ()
    tool: str | None = None
    args: dict[str, Any] | None = None
    server: str | None = None
    """The MCP server or A2A agent that the tool belongs to."""
    skill: str | None = None
    """The hash of the pinned skill whose pathway is the `tool`. No proposer can set it."""
    task: str | None = None
    user: str | None = None
    """The end user for whom the agent says that it acts."""
    node: str | None = None
    """On a gateway, the node that is to run it. No proposer can set it without sending the work there."""
    nonce: str = ""
    expires: int = 0
    """Milliseconds since the epoch, after which the action can no longer be approved or run."""

    @property
    def is_call(self) -> bool:
        """Whether it is a tool's call, which runs on no stage."""
        return self.tool is not None and self.script is None and self.skill is None
