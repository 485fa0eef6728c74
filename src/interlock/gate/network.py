"""Decides which hosts a command reaches."""

from interlock.gate.request import Request
from interlock.sandbox.confine import Proxy


def proxy_for(request: Request, only: tuple[str, ...] | None) -> Proxy | None:
    """`only` is a grant's hosts."""
    return None


def notes_on(request: Request) -> list[str]:
    """What the agent must hear of the command's connections, once it has ended."""
    return []
