"""A command on its way through the pipeline."""

import glob
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from interlock.effects.predict import Prediction
from interlock.gate.actions import State
from interlock.gate.admit import Admission
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.entrusted import NEEDS_STAGE, with_sending
from interlock.gate.running.job import Job, Outlook, Purchase
from interlock.model.action import Action
from interlock.model.decision import Answer, Decision, Match
from interlock.model.effect import Effect
from interlock.model.report import Isolation, Report
from interlock.model.settings import SandboxSettings
from interlock.policy import Policy
from interlock.store import Transaction

if TYPE_CHECKING:
    from interlock.gate.remote.referral import Referral


def option_name(name: str, job: Job | None) -> str:
    """Its key in the action's `args`, where no input of a job can be taken for it."""
    return name if job is None else f"--{name}"


class Request(Struct, frozen=True):
    home: Home
    place: Place
    policy: Policy
    id: str
    action: Action
    prediction: Prediction
    """For a staged run."""
    argv: Sequence[str]
    """What really starts: the action's own words, or a shell with its script."""
    side_channel: int | None
    referral: "Referral | None" = None
    """Where a gateway decides too."""
    job: Job | None = None
    """What runs in place of `argv`."""
    outlook: Outlook | None = None
    """The job's."""
    entrusted: frozenset[bytes] = frozenset()
    """The forms of values in it that its proposer must not get."""
    before_asking: Callable[[], None] | None = None
    """Set while its input is unread, to give the try up."""

    @property
    def dry_run(self) -> bool:
        return option_name("dry_run", self.job) in (self.action.args or {})

    @property
    def unconfined(self) -> bool:
        return option_name("unconfined", self.job) in (self.action.args or {})

    @property
    def purchase(self) -> Purchase | None:
        return self.outlook.purchase if self.outlook else None

    def admit(
        self,
        effects: Sequence[Effect],
        isolation: Isolation,
        state: State,
        granted: Sequence[str] = (),
        question: Match | None = None,
    ) -> Decision | Report:
        """The decision that lets it run, or the report of why not."""
        question = question or next(iter(self._objections), None)
        if self.entrusted and isolation != "staged":
            question = NEEDS_STAGE
        elif self.entrusted and not self.dry_run:
            effects = with_sending(effects)
        if self.referral is not None:
            return self.referral.admit(effects, isolation, state, granted, question)
        return self.admit_here(effects, state, granted, question)

    @property
    def _objections(self) -> Sequence[Match]:
        return self.outlook.objections if self.outlook else ()

    def admit_here(
        self,
        effects: Sequence[Effect],
        state: State,
        granted: Sequence[str],
        question: Match | None,
        also: Callable[[Transaction, Answer], None] | None = None,
    ) -> Decision | Report:
        """By this machine's policy alone."""
        return Admission(
            self.home,
            self.policy,
            self.id,
            self.action,
            effects,
            files=self.prediction.mentioned,
            state=state,
            granted=granted,
            question=question,
            bound_by=self._objections,
            also=also,
            before_asking=self.before_asking,
            purchase=self.purchase,
        ).admit()

    def bounds(self) -> Bounds:
        """Once it is admitted."""
        own = Bounds.of(self.home, self.policy, self.action)
        return own if self.referral is None else own.within(self.referral.bounds)

    def sandbox_settings(self) -> SandboxSettings:
        settings = self.policy.settings.sandbox
        if self.referral is None or not self.referral.gateway.token_file:
            return settings
        return replace(settings, hide=(*settings.hide, glob.escape(self.referral.gateway.token_file)))
