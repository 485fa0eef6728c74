"""Runs a program outside the sandbox, judged as under a hook."""

import math
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from interlock.client import SIGNALS
from interlock.gate import actions
from interlock.gate.access import grants
from interlock.gate.access.grants import Grant
from interlock.gate.records import record_outcome
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.foresight import UNCONFINED, unstaged
from interlock.gate.running.request import Request
from interlock.model.decision import Decision, Match
from interlock.model.errors import InterlockError
from interlock.model.report import Report, Usage

_GRACE_SECONDS = 3


def run_if_outside(request: Request) -> Report | None:
    environment = request.place.environment
    if request.job is not None:
        return None
    if request.unconfined:
        return _run(request, Grant(argv=request.argv, cwd=request.place.cwd), environment, UNCONFINED)
    grant = grants.grant_for(request)
    if not grant.terms.outside:
        return None
    return _run(request, grant, {**environment, "PATH": grants.search_path(request), "PWD": grant.cwd}, None)


def _run(request: Request, grant: Grant, environment: Mapping[str, str], question: Match | None) -> Report:
    home, id, prediction = request.home, request.id, request.prediction
    stage = home.stage(id)
    stage.create(())  # Its lock tells other processes that the action is alive.
    try:
        effects = unstaged((*prediction.effects, *grant.effects))
        admitted = request.admit(effects, "none", "running", grant.names, question)
        if not isinstance(admitted, Decision):
            return admitted
        report = Report(id=id, outcome="committed", isolation="none", matches=admitted.matches)
        report = _execute(report, grant, environment, request.bounds())
        try:
            record_outcome(home, id, report, also=lambda tx: actions.advance(tx, id, "running", "committed"))
        except (InterlockError, OSError) as error:
            note = f"The command has run, but its outcome is not recorded: {error}."
            return replace(report, notes=(*report.notes, note))
        return report
    finally:
        with suppress(OSError):
            stage.discard()
        stage.release()


def _execute(report: Report, grant: Grant, environment: Mapping[str, str], bounds: Bounds) -> Report:
    import subprocess

    received: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        # A key has reached the whole foreground group already.
        if child is not None and not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
            child.send_signal(number)

    heeded = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in heeded}
    started = time.monotonic()
    try:
        child = subprocess.Popen(
            grant.argv,
            cwd=grant.cwd,
            env=environment,
            stderr=1 if grant.merges_errors else None,
            preexec_fn=_die_with_caller,
        )
        for number in received[:1]:
            child.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(None if bounds.milliseconds is None else bounds.milliseconds / 1000)
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        child.kill()
        status = child.wait()
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        return replace(report, exit_code=status, notes=(f"{grant.argv[0]}: {error.strerror}",))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    usage = Usage(milliseconds=math.ceil((time.monotonic() - started) * 1000))
    return replace(
        report,
        exit_code=status if status >= 0 else 128 - status,
        interrupted=-status if -status in received else None,
        usage=usage,
        notes=tuple(filter(None, [bounds.explain(status, usage)])),
    )


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _die_with_caller() -> None:
    if sys.platform == "linux":
        from interlock.sandbox.confine import linux

        linux.die_with_parent()
