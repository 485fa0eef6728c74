"""What the Python API raises. Every member has a default, which is what lets an exception be unpickled."""

import logging
from typing import Any

from interlock.model.decision import Match
from interlock.model.errors import InterlockError, LimitError, ProposalError

log = logging.getLogger("interlock")


class Refused(InterlockError):
    """The tool's function has not been called. The message is written for the agent to read."""

    def __init__(
        self, message: str, *, id: str = "", tool: str = "", matches: tuple[Match, ...] = (), note: str = ""
    ) -> None:
        super().__init__(message)
        self.id = id
        self.tool = tool
        self.matches = matches
        self.note = note

    @property
    def rules(self) -> list[str]:
        return [match.rule for match in self.matches]


class Denied(Refused):
    """The gate has said no, or could not be asked. In that case `id` is empty."""


class Rejected(Denied):
    """A person has said no. `note` is what they wrote."""


class ApprovalRequired(Refused):
    """Once a person has approved `id`, the same call goes through once."""


class CheckFailed(InterlockError):
    """The tool's function has run, and its `result` did not pass the tool's check."""

    def __init__(self, message: str, *, hint: str = "", id: str = "", result: Any = None) -> None:
        super().__init__(message, hint=hint)
        self.id = id
        self.result = result


class GatewayError(InterlockError):
    """The gateway gave no usable answer."""

    status: int | None = None
    """Of HTTP, if it answered at all."""
    is_untaken = False
    """Whether the request is known to have had no effect."""


def no_decision(error: InterlockError) -> tuple[Match, ...]:
    """The reason for denying what the gate could not judge. Logged, as callers may read only the verdict."""
    if isinstance(error, ProposalError | LimitError):
        raise error  # the caller's own mistake
    reason = f"Interlock could not decide: {error}. {error.hint}".rstrip()
    log.warning("%s", reason)
    return (Match("no-decision", "deny", reason, ()),)
