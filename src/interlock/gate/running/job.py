"""The seam for a kind of action that brings its own executor, as a skill's pathway does."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from interlock.effects.predict import Prediction
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.model.report import Report, SkillResult
from interlock.policy import Policy
from interlock.policy.terms import Terms
from interlock.sandbox.confine import Exit, Spec

UNDECLARED = "undeclared-effect"


class Purchase(Protocol):
    """The paying for one try. Each entry is written together with the gate's own, or neither is."""

    def opening(self, *, goes_ahead: bool) -> Entry | Match | None:
        """For the decision, or why it must deny. If the entry raises `MovedOnError`, it is decided anew."""

    def holding(self, report: Report, written: int) -> Entry: ...

    def paying(self, report: Report, written: int) -> Entry:
        """For a stage that is about to land. If it raises, the run fails."""


class Outlook(Struct, frozen=True):
    """What is judged before one try of a job."""

    prediction: Prediction
    terms: Terms = Terms()
    """Its secrets, and the only hosts that it may reach. The policy still judges each of those."""
    objections: tuple[Match, ...] = ()
    """What asks or denies whatever the policy says, the weightiest first."""
    purchase: Purchase | None = None

    @property
    def is_refused(self) -> bool:
        return any(match.verdict == "deny" for match in self.objections)


class Job(Protocol):
    """It runs only on a stage, and leaves nothing running."""

    tool: str
    skill: str
    args: Mapping[str, str]

    def foresee(self, policy: Policy, action: Action, *, dry_run: bool) -> Outlook:
        """Called for each try, so again after a wait for a person."""

    def execute(self, spec: Spec, tree: str) -> tuple[Exit, SkillResult]:
        """Run in sandboxes that grant no more than `spec`, whose layers' files lie in `tree`."""

    def undeclared(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        """Those of the observed effects that hold its stage."""
