"""A warm process that carries out one order at a time, through the ordinary pipeline."""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from msgspec import Struct

from interlock.fleet.envelope import Envelope, EnvelopeError
from interlock.fleet.node import carried, channel, intake, register
from interlock.fleet.node.referred import Sender
from interlock.fleet.node.register import Taken
from interlock.fleet.vault import Vault
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.gate.running import run as gate
from interlock.gate.stages.ending import RunError
from interlock.model.action import RELAYED
from interlock.model.errors import InterlockError
from interlock.model.report import Report
from interlock.sandbox import afterwards, confine
from interlock.sandbox.confine import linux, stdio

_LOOK_SECONDS = 5


class Work(Struct, frozen=True):
    place: Place
    envelope: Envelope
    taken: Taken
    life: int
    gateway: str
    """A verifier key of its ledger."""


class Done(Struct, frozen=True):
    """None of it is scrubbed."""

    report: Report
    is_judged: bool = False
    question: str | None = None
    refusal: tuple[Any, str, str] | None = None
    """The fault, the message and the hint of an EnvelopeError."""


def failure(*notes: str) -> Done:
    return Done(Report(id="", outcome="failed", notes=notes))


def refusal(error: EnvelopeError) -> Done:
    return Done(Report(id="", outcome="denied"), refusal=(error.fault, str(error), error.hint))


def main() -> None:
    """Standard input is the socket to the serving process."""
    linux.die_with_parent()
    control, log = socket.socket(fileno=os.dup(0)), os.dup(2)
    stdio.discard(0, 1, 2)
    # What Python itself says is not for the gateway.
    sys.stdout = sys.stderr = open(log, "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()
    while True:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        confine.prepare()
        afterwards.catch_up()
        if not linux.wait_for([control.fileno()], _LOOK_SECONDS):
            continue
        try:
            streams = socket.recv_fds(control, 1, 3)[1]
            work: Work = channel.receive(control)
        except (ConnectionError, EOFError):  # The node has let it go, or has died.
            return
        for stream, descriptor in enumerate(streams):
            os.dup2(descriptor, stream)
            os.close(descriptor)
        with afterwards.postponing():
            done = _carry_out(work)
        stdio.discard(0, 1, 2)
        with suppress(ConnectionError):
            control.sendall(channel.frame(done))


def _carry_out(work: Work) -> Done:
    sender = Sender(work.place.state, work.envelope, work.taken, work.life)
    try:
        report = _run(work, sender)
    except EnvelopeError as error:
        return refusal(error)
    except RunError as error:
        report = error.report
    except (InterlockError, OSError) as error:
        return failure(f"{error}. {getattr(error, 'hint', '')}".strip())
    last = sender.last
    return Done(report, bool(last and last.is_judged), last.question if last else None)


def _run(work: Work, sender: Sender) -> Report:
    envelope, order, agent = work.envelope, work.envelope.order, work.taken.agent
    home, place = Home.of(work.place), intake.place_for(order, work.place)
    register.tables(home)
    if agent.startswith(RELAYED):
        intake.check_name_is_no_way_round(policy_for(home, place), agent)
    approvals = carried.check(home, envelope, work.gateway) if envelope.approvals else []
    if order.streams and not order.optional_input:
        approvals = []  # They were signed before anyone knew the input.
    given = Vault(home, agent, order.task, envelope.run).restore(
        place, script=order.script, argv=order.argv, inputs=order.pathway.inputs if order.pathway else {}
    )
    user = order.user and (RELAYED if agent.startswith(RELAYED) else "") + order.user
    how: dict[str, Any] = {"user": user, "gateway": sender, "dry_run": order.dry_run}

    def attempt() -> Report:
        if (pathway := order.pathway) is None:
            return gate.run(
                home, place, agent, script=given.script, argv=given.argv, unconfined=order.unconfined, **how
            )
        from interlock.skills import library
        from interlock.skills.running import run as skills

        if (pinned := library.find(home, pathway.skill)).hash != pathway.hash:
            raise InterlockError(
                f"the node has another version of {pinned.name}",
                hint="`interlock node find --skill` finds a node with this one.",
            )
        return skills.run(home, place, agent, pinned, pathway.pathway, given.inputs, **how)

    with given.entrusted():
        report = attempt()
        if sender.needs_input:
            sender.fix_input()
            report = attempt()
        if report.outcome == "asked" and carried.honour(home, place, report.id, approvals):
            return attempt()
    return report
