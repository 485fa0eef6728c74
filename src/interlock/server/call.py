"""What a handler is given: one request, and the gateway that serves it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from starlette.types import Receive

from interlock.gate.actions import Row
from interlock.gate.activity.upkeep import Upkeep
from interlock.gate.calls.door import AlsoAnswer, Door
from interlock.gate.home import REPLACED, Home
from interlock.gate.identity import agents
from interlock.gate.identity.agents import Principal
from interlock.gate.identity.gateways import Listing
from interlock.gate.identity.sessions import Session
from interlock.gate.on_node import copies
from interlock.gate.place import Place
from interlock.gate.reading import listing
from interlock.gate.remote.fence import predict_fenced
from interlock.gate.rules.policies import unseen_variables
from interlock.model.decision import Answer, Decision
from interlock.model.proposal import Proposal
from interlock.server import auth
from interlock.server.journal import Journal
from interlock.server.problems import RequestError
from interlock.server.route import Count, Route

if TYPE_CHECKING:
    from interlock.fleet.dispatch.dispatcher import Dispatcher
    from interlock.fleet.link.hub import Hub

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05
_WORKERS = 32
PATIENCE = {"Interlock-Patience": Count}
"""The header of a route that calls `require_patience`."""


class Gateway:
    """What all requests share."""

    def __init__(
        self, place: Place, routes: Sequence[Route], journal: Journal, listed: Listing | None
    ) -> None:
        """Without a listing, there is no origin at which to serve the dashboard."""
        self._home = Home.of(place)
        self.listed, self.origin = listed, listed.origin if listed else None
        self.upkeep = Upkeep(self._home)
        # An answer shows a command with its variables expanded, and the gateway's own are not for agents.
        public = {name: value for name, value in place.environment.items() if name in ("HOME", "PATH")}
        self.place = replace(place, environment=public)
        self.routes, self.journal = routes, journal
        self.closing = False
        self.dispatcher: Dispatcher | None = None
        self.hub: Hub | None = None
        """With `--node-port`."""
        # Apart, so that busy agents cannot keep a person from halting them. The ledger has the loop's own.
        self.agents_workers = ThreadPoolExecutor(_WORKERS)
        self.peoples_workers = ThreadPoolExecutor(_WORKERS)
        self._doors: dict[str, Door] = {}
        self._size, self._size_read = 0, 0.0

    @property
    def home(self) -> Home:
        self._home = self._home.switches.remember("home", self._follow_restore)
        return self._home

    def _follow_restore(self) -> Home:
        """Only that: to open a home which has been removed would make it anew."""
        return Home.of(self.place) if os.path.isdir(f"{self._home.path}/{REPLACED}") else self._home

    def door(self, agent: str) -> Door:
        return self._doors.get(agent) or self._doors.setdefault(
            agent, Door(self.place, agent, predict_fenced)
        )

    def recent_size(self) -> int:
        """Of the ledger, which other processes write too. One look serves all who wait."""
        if (now := time.monotonic()) > self._size_read + _POLL_SECONDS / 2:
            self._size, self._size_read = listing.ledger_size(self.home), now
        return self._size


class Call(Struct):
    gateway: Gateway
    who: Principal
    headers: dict[bytes, bytes]
    """By name in lower case."""
    receive: Receive
    session: Session | None = None
    is_large: bool = False
    """Whether the body is too large to work on in the event loop."""
    action: str | None = None
    verdict: str | None = None
    """A handler sets these two for the log and the metrics."""
    _departure: "asyncio.Future[Any] | None" = None

    @property
    def home(self) -> Home:
        return self.gateway.home

    @property
    def door(self) -> Door:
        return self.gateway.door(self.who.name)

    @property
    def confined_to(self) -> str | None:
        """The agent whose actions alone this caller sees, or None if it sees all."""
        return self.who.name if self.who.role == "agent" else None

    @property
    def origin(self) -> str | None:
        """The dashboard's. It never comes from a header."""
        return self.gateway.origin

    @property
    def by(self) -> str | None:
        """For the gate, which knows the operator as None."""
        return None if self.session and self.session.is_operator else self.who.name

    def manager(self) -> str | None:
        """`by`, for a change to who may do what. Else an admin could end its own quarantine."""
        if self.by and (obstacle := agents.obstacle(self.home.store, self.by)):
            raise RequestError(403, f"{self.by} is {obstacle.rule}", hint=obstacle.reason)
        return self.by

    def place_of(self, row: Row) -> Place:
        """The gateway's own folder has nothing to do with an action that it is asked about."""
        return replace(self.gateway.place, cwd=row.workspace, workspace=row.workspace)

    def find(self, id: str) -> Row:
        return copies.find(self.home, id, agent=self.confined_to)

    async def on_thread(
        self, work: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        gateway = self.gateway
        is_agent = self.who.role == "agent" and self.who is not auth.NOBODY
        workers = gateway.agents_workers if is_agent else gateway.peoples_workers
        return await asyncio.get_running_loop().run_in_executor(workers, partial(work, *args, **kwargs))

    def require_patience(self) -> None:
        """Before anything is recorded, tell a client that would give up on a panel too soon."""
        said = self.headers.get(b"interlock-patience", b"")
        if said.isdigit() and int(said[:9]) < (needed := self.door.panel_seconds()):
            raise RequestError(
                428,
                f"a review panel may take {needed} seconds",
                hint=f"Send it again with Interlock-Patience: {needed}, and wait that much longer.",
                headers={"interlock-patience": str(needed)},
            )

    def is_slow(self, proposal: Proposal) -> bool:
        """Predicting a command reads files and may run git."""
        return self.is_large or proposal.command is not None

    def _door_for(self, proposal: Proposal) -> Door:
        if proposal.command is None or "$" not in proposal.command:
            return self.door
        place = self.gateway.place
        unseen = unseen_variables(proposal.command)
        return Door(
            replace(place, environment={**unseen, **place.environment}), self.who.name, predict_fenced
        )

    def check(self, proposal: Proposal) -> Decision:
        return self._door_for(proposal).check(proposal)

    async def propose(self, proposal: Proposal, also: AlsoAnswer | None = None) -> Answer:
        answer = await self._record(proposal, also)
        if answer.verdict == "ask" and await self.is_approved_by_panel(answer):
            return await self._record(proposal, also)
        return answer

    def _record(self, proposal: Proposal, also: AlsoAnswer | None) -> Awaitable[Answer]:
        if self.is_slow(proposal):
            return self.on_thread(lambda: self._door_for(proposal).record(proposal, also=also))
        return self.door.record_async(proposal, None, also)

    async def is_approved_by_panel(self, answer: Answer) -> bool:
        """If so, the same is to be proposed again. No worker is held meanwhile."""
        if is_approved := await self.door.consult_async(answer):
            self.reidentify()
        return is_approved

    def _is_known(self) -> bool:
        return auth.identify(self.home, self.origin, self.headers)[0] == self.who

    def reidentify(self) -> None:
        """After a wait, during which the credential may have been revoked."""
        if not self._is_known():
            raise auth.unidentified()

    def goes_on(self) -> bool:
        """Not once the gateway is closing, the caller has left, or its credential no longer holds."""
        self._departure = self._departure or asyncio.ensure_future(self.receive())
        if self.gateway.closing or self._departure.done():
            return False
        return self._is_known()

    async def until_ledger_exceeds(self, size: float, deadline: float) -> None:
        """Returns early unless the call `goes_on`. The deadline is by the monotonic clock."""
        while self.goes_on() and self.gateway.recent_size() <= size and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
