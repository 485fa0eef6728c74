"""Waits for the answer to a question or a hold, and says what it means for the run."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from interlock.gate.actions import State
from interlock.gate.home import Home
from interlock.gate.reading.history import story
from interlock.gate.running.request import Request
from interlock.gate.stages.ending import rejected
from interlock.gate.stages.landing import LANDED
from interlock.model.report import Report

_POLL_SECONDS = 0.1


def await_answer(
    request: Request, report: Report, wait: float, on_wait: Callable[[Report], None]
) -> Report | None:
    """What a person makes of it in that many seconds. None if the command may now run."""
    if report.outcome not in ("asked", "held") or wait <= 0:
        return report
    on_wait(report)
    home, referral = request.home, request.referral
    if referral and referral.question is not None:
        answered = referral.wait(report, wait)
        # What the gateway has let go, this machine may still hold.
        return (
            await_answer(request, answered, wait, on_wait)
            if answered and referral.question is None
            else answered
        )
    return after_answer(request, report, _poll(home, report.id, wait))


def after_answer(request: Request, report: Report, state: State) -> Report | None:
    """None if the command may now run."""
    home, referral = request.home, request.referral
    if state == "rejected":
        report = rejected(report, story(home, home.find(report.id)).status.note)
    elif report.outcome == "held" and state in LANDED:
        landed = story(home, home.find(report.id)).report
        notes = ("A person approved only some of the changes: see `interlock show`.",) * (
            landed.changes != report.changes
        )
        report = replace(report, outcome="committed", changes=landed.changes, notes=notes, skill=landed.skill)
    else:
        return None if state in ("approved", "used") else report
    return referral.conclude(report) if referral else report


def _poll(home: Home, id: str, seconds: float) -> State:
    deadline = time.monotonic() + seconds
    while (state := home.find(id).state) in ("asked", "held") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return state
