"""What rules lend to a command."""

from msgspec import Struct

from interlock.gate.request import Request
from interlock.sandbox.confine import Exit, Loans


class Grant(Struct, frozen=True):
    loans: Loans = Loans()
    hosts: tuple[str, ...] | None = None
    """The only hosts that the command may reach, since it holds secrets. They need no other rule."""


def grant_for(request: Request) -> Grant:
    return Grant()


def advice(request: Request, exit: Exit) -> str | None:
    """The rule to offer, if the command failed for want of one."""
    return None
