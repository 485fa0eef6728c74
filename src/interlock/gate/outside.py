"""Runs a program outside the sandbox, judged as under a hook."""

from interlock.gate.request import Request
from interlock.model.report import Report


def run_if_outside(request: Request) -> Report | None:
    return None
