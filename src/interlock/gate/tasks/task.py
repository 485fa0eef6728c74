"""What a task is."""

from msgspec import Struct, field

from interlock.model.errors import InterlockError
from interlock.model.scope import Scope


class TaskError(InterlockError):
    """A task cannot be made or used."""


class UnknownTaskError(TaskError):
    """An id names no task, or more than one."""


class ForbiddenTaskError(TaskError):
    """The caller's role does not reach this far."""


class Budgets(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """None sets no limit, and 0 allows none."""

    actions: int | None = None
    tool_calls: int | None = None
    retries: int | None = None
    seconds: int | None = None
    requests: int | None = None
    bytes: int | None = None


class Draft(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A task that someone asks for."""

    agent: str | None = None
    """A sub-task is for its parent's agent unless it names another."""
    goal: str = ""
    scope: Scope = field(default_factory=Scope)
    budgets: Budgets = field(default_factory=Budgets)
    money: str | None = None
    """The budget for priced runs, such as `5.00` or `5.00 EUR`."""
    expires_in: int | None = None
    """Seconds. Unless given, a day, and for a sub-task what its parent has left."""
    serial: bool = False
    parent: str | None = None


class Task(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The whole grant. Its id is the digest of this."""

    agent: str
    by: str
    goal: str
    workspace: str
    user_home: str
    """What `~` stands for in its patterns."""
    scope: Scope
    budgets: Budgets
    serial: bool
    parent: str | None
    created: int
    expires: int
    nonce: str
    money: str | None = None
