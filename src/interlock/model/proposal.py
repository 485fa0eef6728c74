"""What an agent says to the gate and hears back, whichever interface carries it."""

from typing import Any, Literal

from msgspec import Struct

State = Literal[
    "denied",
    "asked",
    "approved",
    "used",
    "repeated",
    "allowed",
    "running",
    "held",
    "rejected",
    "withdrawn",
    "expired",
    "previewed",
    "failed",
    "committed",
    "partly-undone",
    "undone",
    "queued",
    "unknown",
]
"""The last two are never stored. They say how an `allowed` order for a node stands."""


class Claim(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An effect that the proposer declares. It is judged besides the others, so it can only tighten."""

    kind: str
    path: str | None = None
    host: str | None = None
    target: str | None = None


class Proposal(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A `tool` with its `args`, or a shell `command`, which the proposer will carry out itself."""

    tool: str | None = None
    args: dict[str, Any] | None = None
    command: str | None = None
    effects: tuple[Claim, ...] = ()
    task: str | None = None
    user: str | None = None
    server: str | None = None


class Conclusion(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """How an allowed action ended, in the words of whoever carried it out."""

    ok: bool
    check: bool | None = None
    """Whether the result passed the tool's check, if it has one."""
    note: str = ""


class Status(Struct, frozen=True):
    """Where an action stands. `approved` allows nothing by itself: the same proposal must be made again."""

    id: str
    state: State
    rules: list[str]
    note: str = ""
    """What the person who rejected it has said."""
