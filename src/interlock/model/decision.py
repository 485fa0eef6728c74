"""The verdict on an action, with its reasons."""

from typing import Literal

from msgspec import Struct

from interlock.model.approval import Demand
from interlock.model.effect import Effect
from interlock.model.scope import Scope

Verdict = Literal["allow", "ask", "deny"]


class Match(Struct, frozen=True, omit_defaults=True):
    """A rule, with the effects for which it had the last word."""

    rule: str
    verdict: Verdict
    reason: str
    effects: tuple[Effect, ...]
    demand: Demand | None = None
    approved_by: tuple[str, ...] = ()
    """With a demand, who had said yes when the request was repeated."""


class Decision(Struct, frozen=True, gc=False):
    verdict: Verdict
    matches: tuple[Match, ...]
    """The rules that gave `verdict`, sorted by id."""
    policy: str
    """The hash of the policy in force."""
    shadow: tuple[Match, ...] = ()
    """What shadow rules would have said."""
    past: tuple[str, ...] = ()
    """The marks of earlier actions that were consulted."""
    scopes: tuple[Scope, ...] = ()
    """The grants that were consulted: the task's and its ancestors'."""
    certificates: tuple[tuple[str, str], ...] = ()
    """Each rule that would have asked, with the id of the certificate that has answered for it."""

    @property
    def rules(self) -> list[str]:
        return [match.rule for match in self.matches]


class Answer(Struct, frozen=True):
    """To a caller that carries the action out itself."""

    id: str
    """For `ask`, the id to approve."""
    verdict: Verdict
    matches: tuple[Match, ...]

    @property
    def rules(self) -> list[str]:
        return [match.rule for match in self.matches]
