"""Processes that a command leaves running."""

from interlock.gate.ending import Ending
from interlock.gate.judge import Start
from interlock.gate.request import Request
from interlock.model.report import Report
from interlock.sandbox.confine import Lingering


def land_recent_writes(request: Request) -> None:
    """Let a new command see what the workspace's background processes have written so far."""


def conclude(request: Request, ending: Ending, start: Start, lingering: Lingering) -> Report:
    lingering.end()
    return ending.conclude(start, request.prediction.named)
