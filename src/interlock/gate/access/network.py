"""Gives a command its proxy, and reads back where it went."""

import os
import socket
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from interlock.gate.home import Home
from interlock.gate.running.request import Request
from interlock.ledger import Record
from interlock.model.decision import Verdict
from interlock.model.errors import LedgerError
from interlock.sandbox.confine import Proxy
from interlock.sandbox.proxy.variables import variables

if TYPE_CHECKING:
    from interlock.gate.access.connect import Connections

_MOST_NOTES = 10


class Connection(Struct, frozen=True):
    host: str
    port: int
    verdict: Verdict
    refusal: str
    """What the command was told, unless it was allowed."""


def proxy_for(request: Request, only: tuple[str, ...] | None) -> Proxy:
    """`only` is a grant's hosts."""
    # The workspace's other commands can reach the listener, and must not act in this one's name.
    credential, environment = f"interlock:{os.urandom(16).hex()}", request.place.environment

    def for_port(port: int) -> Mapping[str, str]:
        # Some of these extend the caller's own, which a job must not inherit.
        return variables(port, credential, environment if request.job is None else {})

    def serve(listener: socket.socket) -> None:
        from interlock.sandbox.proxy import dial, server

        server.serve(listener, credential, dial.Dialer(_permits(request, only).permit, environment))

    return Proxy(for_port, serve)


def _permits(request: Request, only: tuple[str, ...] | None) -> "Connections":
    if request.referral is not None:
        from interlock.gate.remote.connections import Referred

        return Referred(request, request.referral, only)
    from interlock.gate.access.connect import Connections

    return Connections(request, only)


def connections(records: Iterable[Record]) -> list[Connection]:
    """Among an action's records, oldest first. Those whose details are erased are left out."""
    return [
        Connection(told["host"], told["port"], record.fields["verdict"], told["refusal"])
        for record in records
        if record.kind == "connection" and (told := record.details) is not None
    ]


class Traffic:
    """An action's connections so far."""

    def __init__(self, home: Home, id: str) -> None:
        try:
            self._id, self._connections = id, connections(home.ledger.of_action(id))
        except LedgerError as error:
            unknown = "it is not known which hosts the command reached, and what it sent cannot be taken back"
            raise LedgerError(f"{error}, so {unknown}", hint=error.hint) from error

    def reached(self) -> list[str]:
        """The hosts that it was let through to. What it sent there cannot be held back or undone."""
        return list(dict.fromkeys(each.host for each in self._connections if each.verdict == "allow"))

    def notes(self) -> list[str]:
        """What the agent must hear of them, once the command has ended."""
        latest = {each.host: each for each in self._connections}
        notes = [each.refusal for each in latest.values() if each.refusal]
        if (more := len(notes) - _MOST_NOTES) > 0:
            notes[_MOST_NOTES:] = [f"{more:,} more hosts were refused: see `interlock show {self._id[:12]}`."]
        return notes


def reached(home: Home, id: str) -> list[str]:
    return Traffic(home, id).reached()
