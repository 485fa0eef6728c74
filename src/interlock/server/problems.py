"""Errors as HTTP answers."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.fleet.roster import UnknownNodeError
from interlock.formats.secrets import scrub
from interlock.gate.approvals.review import NotPermittedError
from interlock.gate.identity.agents import UnknownAgentError
from interlock.gate.identity.sessions import SignInError
from interlock.gate.keys import EvidenceError, UnknownKeyError
from interlock.gate.tasks import ForbiddenTaskError, TaskError, UnknownTaskError
from interlock.model import errors
from interlock.model.errors import InterlockError
from interlock.sandbox.stage.rebase import Conflict

_MOST_CHARACTERS = 4000
"""A message can quote the request."""
_STATUSES: dict[type, int] = {
    errors.ProposalError: 400,
    TaskError: 400,
    SignInError: 401,
    NotPermittedError: 403,
    EvidenceError: 403,
    ForbiddenTaskError: 403,
    UnknownAgentError: 404,
    UnknownKeyError: 404,
    UnknownNodeError: 404,
    UnknownTaskError: 404,
    errors.UnknownActionError: 404,
    errors.LimitError: 413,
    errors.PolicyError: 503,
    errors.LedgerError: 503,
    errors.SandboxError: 503,
    InterlockError: 409,
}


class Problem(Struct, omit_defaults=True):
    """`conflicts` are the paths that kept a stage from landing. `challenge` is for a passkey to sign."""

    error: str
    hint: str
    kind: str
    conflicts: tuple[Conflict, ...] = ()
    challenge: Any = None


class RequestError(InterlockError):
    """The gateway refuses a request before the gate has seen it."""

    def __init__(
        self, status: int, message: str, *, hint: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message, hint=hint)
        self.status, self.headers = status, headers or {}


class DetailedError(InterlockError):
    """Another error, with more members for its `Problem`."""

    def __init__(self, error: InterlockError, **members: Any) -> None:
        super().__init__(str(error), hint=error.hint)
        self.error, self.members = error, members


def status_of(error: InterlockError) -> int:
    if isinstance(error, DetailedError):
        return status_of(error.error)
    if isinstance(error, RequestError):
        return error.status
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def problem_of(error: InterlockError) -> Problem:
    if isinstance(error, DetailedError):
        return replace(problem_of(error.error), **error.members)
    return Problem(scrub(str(error)[:_MOST_CHARACTERS]), error.hint, type(error).__name__)
