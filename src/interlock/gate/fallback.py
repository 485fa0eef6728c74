"""Runs a command at the level `confined`, where no stage can be had."""

from interlock.gate.request import Request
from interlock.model.report import Report


def run_if_fallback(request: Request) -> Report | None:
    return None
