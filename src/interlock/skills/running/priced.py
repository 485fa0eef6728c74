"""What a price adds to a run. Its output is part of the work, so that waits until the run is paid for."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Final, Protocol

from msgspec.structs import replace

from interlock import composition
from interlock.gate.home import Home
from interlock.gate.running import job
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.report import Cost, Report, SkillResult
from interlock.policy import Policy
from interlock.sandbox.confine import Exit
from interlock.skills.library import Pinned
from interlock.skills.running.output import MOST_OUTPUT_BYTES, Output, captured

if TYPE_CHECKING:
    from interlock.gate.remote.gateway import Gateway

_UNPAID_ERROR_BYTES: Final = 2048
"""Enough to say why a step has failed."""


class _Purchase(job.Purchase, Protocol):
    printed: int
    """The bytes of the steps' stdout."""

    def cost(self, report: Report) -> Cost | None:
        """Once an outcome is recorded. It refunds what that calls for."""


def refusal(tool: str, *, dry_run: bool, far: bool) -> Match | None:
    """It is `far` if a gateway decides, and the agent's own machine executes."""
    if dry_run:
        reason = f"A dry run would do the work for nothing. `interlock money quote {tool}` has its price."
        return Match("priced-dry-run", "deny", reason, ())
    if far:
        reason = "This machine's word cannot decide a payment on the gateway. Run it on a node, with --on."
        return Match("priced-elsewhere", "deny", reason, ())
    return None


class Sale:
    def __init__(
        self, home: Home, pinned: Pinned, pathway: str, values: Mapping[str, str], gateway: "Gateway | None"
    ) -> None:
        self._home, self._what = home, (pinned, pathway, values)
        self._order = gateway and gateway.order
        self._is_far = gateway is not None and not self._order
        self._purchase: _Purchase | None = None
        self._output = Output()

    def refusal(self, tool: str, *, dry_run: bool) -> Match | None:
        return refusal(tool, dry_run=dry_run, far=self._is_far)

    def offer(self, policy: Policy, action: Action) -> job.Purchase:
        make: Callable[..., _Purchase] = (
            import_module(composition.COMMISSIONS).Commission
            if self._order
            else import_module(composition.PAYMENTS).Purchase
        )
        self._purchase = make(self._home, self._order or policy.settings.money, action, *self._what)
        return self._purchase

    def withholding(self, execute: Callable[[], tuple[Exit, SkillResult]]) -> tuple[Exit, SkillResult]:
        assert self._purchase
        with captured() as self._output:
            exit, result = execute()
        self._purchase.printed = len(self._output.stdout)
        if self._purchase.printed >= MOST_OUTPUT_BYTES:
            note = f"A priced run may print less than {MOST_OUTPUT_BYTES >> 20} MiB."
            return replace(exit, notes=(note,)), replace(result, products=(), failed="step")
        return exit, result

    def deliver(self, report: Report) -> Report:
        """Give the caller as much as has been paid for. It is called again after a wait."""
        if self._purchase is None:
            return report
        cost, output = self._purchase.cost(report), self._output
        # An order is paid for on its gateway, out of an escrow that only a pass pays out.
        if report.passed if self._order else cost is not None and cost.state == "paid":
            _print(1, output.stdout or self._kept(report))
            _print(2, output.stderr)
            return replace(report, cost=cost)
        # Only then, since a link in the workspace can lead a product to stderr.
        if report.skill and report.skill.failed == "step" and report.interrupted is None:
            _print(2, output.stderr[-_UNPAID_ERROR_BYTES:])
        if output.stdout and report.outcome == "held":
            with suppress(OSError), open(self._home.stage(report.id).output, "xb") as file:
                file.write(output.stdout)
        # A digest would confirm a guess at a product.
        return replace(report, cost=cost, skill=report.skill and replace(report.skill, products=()))

    def _kept(self, report: Report) -> bytes:
        """What an earlier order printed, whose held changes this one has landed."""
        with suppress(FileNotFoundError), open(self._home.stage(report.id).output, "rb") as file:
            return file.read()
        return b""


def _print(stream: int, data: bytes) -> None:
    """The run is paid for, whether or not anyone still listens."""
    if data:
        with suppress(OSError), open(os.dup(stream), "wb") as file:
            file.write(data)
