"""Decides on the connections of a run on another machine."""

from contextlib import suppress
from functools import lru_cache

from interlock.effects.predict import Prediction
from interlock.gate import standing
from interlock.gate.access.connect import Connections
from interlock.gate.home import Home
from interlock.gate.reading.history import Story
from interlock.gate.records import (
    unpack_effects,
)
from interlock.gate.remote.umpire import Umpire, as_seen, is_dry_run
from interlock.gate.remote.wire import Dial, Passage
from interlock.gate.running.request import Request
from interlock.model.errors import LedgerError, ProposalError
from interlock.policy import Policy
from interlock.sandbox.proxy.destination import Destination, ProxyError, address_of

_MOST_RUNS = 4096
_NOTHING = Prediction((), frozenset(), frozenset())


class _UnresolvedError(Exception):
    """The name may be looked up, which is for the client to do."""


def permit(umpire: Umpire, id: str, dial: Dial) -> Passage:
    run, action = umpire.run(id, dial.user, "allowed", "committed")
    if is_dry_run(action):
        return Passage(refusal="A dry run has no network.")

    def resolve() -> list[str]:
        if dial.addresses is None:
            raise _UnresolvedError
        return list(dial.addresses)

    if not all(map(address_of, dial.addresses or ())):
        raise ProposalError("one of the addresses is none", hint="Give IPv4 or IPv6 addresses.")
    addresses: list[str] = []
    try:
        to = Destination(dial.host, 0) if action.tool else Destination.of(dial.host, dial.port or 0)
        request = Request(umpire.home, umpire.place, umpire.policy, run.row.id, action, _NOTHING, (), None)
        connections = _connections(umpire.home, run.row.id).setdefault(
            None, _Connections(request, _hosts(run))
        )
        answered = connections.asking(umpire.policy, to.host)
        with suppress(_UnresolvedError):
            addresses = connections.permit(to, resolve)
    except ProxyError as refusal:
        if isinstance(refusal.__cause__, LedgerError):
            raise refusal.__cause__ from None  # It is no verdict, so a node asks again.
        return Passage(refusal=str(refusal))
    return Passage(addresses=tuple(addresses), answered=answered)


def _hosts(run: Story) -> tuple[str, ...] | None:
    """Those that a pathway was admitted with. A command can try any."""
    if run.action is None or run.action.tool is None:
        return None
    effects = unpack_effects((run.records[0].details or {}).get("effects", ()))
    return tuple(each.host for each in effects if each.kind == "net.connect" and each.host)


class _Connections(Connections):
    def __init__(self, request: Request, only: tuple[str, ...] | None) -> None:
        super().__init__(request, only)
        self._is_declared = request.action.skill is not None

    def _standing(self, policy: Policy, host: str) -> standing.Connection:
        return super()._standing(as_seen(policy, self._request.action), host)

    def asking(self, policy: Policy, host: str) -> tuple[str, ...]:
        decision = self._decide(policy, host)
        return tuple(decision.rules) if decision.verdict == "ask" else ()


@lru_cache(_MOST_RUNS)
def _connections(home: Home, id: str) -> dict[None, _Connections]:
    """A slot for what knows which approvals a run has used. Once that is forgotten, it asks again."""
    return {}
