"""Takes orders from the link, has workers carry them out, and tells the gateway how each has ended."""

import asyncio
import logging
import signal
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.fleet import watch
from interlock.fleet.envelope import Envelope, EnvelopeError, unseal
from interlock.fleet.link.dialler import Dialler
from interlock.fleet.link.link import Link, LinkLostError, UnavailableError
from interlock.fleet.messages import (
    Cancel,
    Deliver,
    Enquire,
    Fate,
    Input,
    Noted,
    Outcome,
    Received,
    ReferChanges,
    ReferDial,
    Unheard,
)
from interlock.fleet.node import channel, intake, outcomes, register
from interlock.fleet.node.flight import Flight, Site
from interlock.fleet.node.pool import Pool
from interlock.fleet.node.refusals import Refusals, match_for
from interlock.fleet.node.register import Taken
from interlock.fleet.watch.exchange import Watcher
from interlock.gate.remote.wire import Passage, Ruling
from interlock.ledger import open_signed
from interlock.model.errors import InterlockError, LedgerError, VerificationError

JOBS = 8
MOST_WAITING = 32
RELINK_SECONDS = 30.0
"""How long a connection or a stage waits for a lost link. Then the one is refused, and the other held."""
_LOOK_SECONDS = 2.0
_AGAIN_SECONDS = 0.5
_PARTING_SECONDS = 10

_log = logging.getLogger(__name__)


class Node:
    def __init__(self, dialler: Dialler, watcher: Watcher, jobs: int = JOBS) -> None:
        self._watcher = watcher
        self._dialler, self._home, self._jobs = dialler, dialler.home, jobs
        self._store = register.tables(self._home)
        place = dialler.place
        environment = {**place.environment, "INTERLOCK_WORKSPACE": place.workspace}
        self._site = Site(
            self._home,
            replace(place, environment=environment),
            self._store.write(register.begin_life),
            dialler.membership.gateway_key,
            Pool(jobs),
            Refusals(self._home, place),
            lambda: dialler.link is not None,
        )
        self._closing: list[Enquire] = []
        """Those that get the answer `never`, until that promise is stored."""
        self._flights: dict[str, Flight] = {}
        self._at_work: set[asyncio.Future[Any]] = set()
        self._told: list[str] = []
        self._is_leaving = False
        self._linked, self._settling = asyncio.Event(), asyncio.Lock()
        dialler.handlers.on(Deliver, self._deliver)
        dialler.handlers.on(Enquire, self._enquire)
        dialler.handlers.on(Input, self._input)
        dialler.handlers.on(Cancel, self._cancel)
        dialler.handlers.on(Unheard, self._unheard)
        dialler.on_up += [lambda link: self._linked.set(), self._catch_up]
        dialler.alongside += [self._serve, self._site.refusals.keep_count]

    async def _serve(self) -> None:
        self._site.pool.keep_one_ready()
        with channel.referral_address(self._home.path) as address:
            server = await asyncio.start_unix_server(self._refer, address)
        try:
            while True:
                with suppress(InterlockError):
                    await self._catch_up(self._dialler.link)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._is_leaving = True
            self._linked.set()
            await self._stop_work()
            self._site.pool.close()
            server.close()
            await self._note_told()

    async def _stop_work(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for flight in self._flights.values():
                flight.signal(number)
            if self._at_work:
                await asyncio.wait(self._at_work, timeout=_PARTING_SECONDS)

    def _open_note(self, note: bytes) -> str:
        try:
            return open_signed(note, watch.pinned(self._home, watch.GATEWAY, self._site.gateway))[0]
        except VerificationError as error:
            raise ValueError(str(error)) from error

    async def _deliver(self, link: Link, message: Deliver) -> Fate:
        """Nothing is awaited between the checks and the taking, so no twin or enquiry comes between them."""
        id = message.sealed.id
        try:
            await self._agreed(link)
            envelope = unseal(message.sealed, self._open_note)
            taken = Taken.of(envelope, id, self._check(envelope))
        except EnvelopeError as error:
            await self._site.refusals.record(error, id)
            return Fate(state="refused", fault=error.fault, reason=match_for(error).reason)
        flight = Flight(self._site, envelope, taken)
        self._flights[taken.run] = flight
        # Not among the dialler's tasks, so that it can record its outcome when those are cancelled.
        self._at_work.add(work := asyncio.ensure_future(flight.carry_out()))
        work.add_done_callback(self._at_work.discard)
        self._dialler.spawn(self._report(flight, work))
        return Fate(state="running")

    async def _agreed(self, link: Link) -> None:
        try:
            await self._watcher.agreed(link)
        except (LinkLostError, UnavailableError):
            raise  # This is no disagreement. The gateway will ask about the order, and send it anew.
        except InterlockError as error:
            raise EnvelopeError("ledger", str(error), hint=error.hint) from error

    def _check(self, envelope: Envelope) -> str:
        nonces = (flight.taken.nonce for flight in self._flights.values())
        if envelope.run in self._flights or envelope.order.nonce in nonces:
            raise intake.replayed()
        agent = intake.check(self._home, self._dialler.name, envelope)
        closing = [each.issued for each in self._closing if each.run == envelope.run]
        if envelope.issued <= max([register.closed(self._store, envelope.run), *closing]):
            raise EnvelopeError(
                "closed", "the node has promised not to take this envelope", hint="Order it again."
            )
        if self._is_leaving or len(self._flights) >= self._jobs + MOST_WAITING:
            raise EnvelopeError(
                "busy",
                "the node is stopping"
                if self._is_leaving
                else f"the node runs {self._jobs} orders at once, and {MOST_WAITING} more are waiting",
                hint="Try again later.",
            )
        return agent

    async def _report(self, flight: Flight, work: asyncio.Future[Outcome | None]) -> None:
        try:
            is_wanted = True
            while output := await flight.outflow.next():
                try:
                    if is_wanted:
                        await self._ask(output, Noted)
                except InterlockError:
                    is_wanted = False
            # An outcome that cannot be recorded now is left for `_catch_up`, or for an enquiry.
            with suppress(InterlockError):
                if outcome := await asyncio.shield(work):
                    await self._ask(outcome, Noted)
                    self._told.append(outcome.run)
        finally:
            if work.done():  # Otherwise the node is stopping, and has yet to end it.
                del self._flights[flight.taken.run]

    async def _ask(self, message: Struct, reply: type[Struct]) -> Any:
        """Again over the next link if this one is lost, and again if the gateway's database is away."""
        while True:
            if (link := self._dialler.link) is not None and link.is_up:
                try:
                    return await link.ask(message, reply)
                except LinkLostError:
                    pass
                except UnavailableError:
                    if self._is_leaving:
                        raise
                    await asyncio.sleep(_AGAIN_SECONDS)
            elif self._is_leaving:
                raise LinkLostError("the node is stopping")
            else:
                self._linked.clear()
                await self._linked.wait()

    async def _catch_up(self, link: Link | None) -> None:
        """Settle what a crash has left, and offer each outcome that no gateway has taken."""
        await self._note_told()
        for taken in register.select(self._store, "told = 0 ORDER BY seen"):
            if taken.run in self._flights or taken.run in self._told:
                continue
            try:
                if (link or not taken.ended) and (outcome := await self._settled(taken)) and link:
                    await link.ask(outcome, Noted, RELINK_SECONDS)
                    self._told.append(taken.run)
            except LinkLostError:
                return
            except InterlockError as error:
                _log.info("the outcome of %s is kept: %s", taken.run[:12], error)

    async def _note_told(self) -> None:
        """Late and in one write, since an outcome that is told twice does no harm."""
        if runs := self._told[:]:
            await asyncio.to_thread(self._store.write, lambda tx: register.note_told(tx, runs))
            self._told = [run for run in self._told if run not in runs]

    async def _settled(self, taken: Taken) -> Outcome | None:
        def settle() -> Outcome | None:
            home, now = self._home, outcomes.stored(self._home, taken) or taken
            if now.ended:
                return outcomes.read(home, now)
            note = "The node stopped while it had this order, so some output may be missing."
            if (done := outcomes.recovered(home, now)) is None:
                return None
            vault = outcomes.vault_of(home, now)
            return outcomes.record(home, self._site.place, now, self._site.life, done, vault, [note])

        async with self._settling:
            return await asyncio.to_thread(settle)

    async def _enquire(self, link: Link, message: Enquire) -> Fate:
        if message.run in self._flights:
            return Fate(state="running")
        try:
            return await self._look_up(link, message)
        except LedgerError as error:
            return Fate(state="unknown", reason=f"It {error}.")

    async def _look_up(self, link: Link, message: Enquire) -> Fate:
        # First, since a node that was rolled back would deny having taken what it has forgotten.
        with suppress(watch.DisagreementError):
            await self._watcher.agreed(link)
        if message.run in self._flights:
            return Fate(state="running")
        for taken in register.select(self._store, "run = ?", message.run):
            outcome = await self._settled(taken)
            return Fate(state="ended" if outcome else "running", outcome=outcome)
        if register.may_be_forgotten(self._store, message.issued):
            return Fate(state="unknown", reason="The node has been restored from a backup since.")
        self._closing.append(message)
        try:
            await asyncio.to_thread(
                self._store.write, lambda tx: register.close(tx, message.run, message.issued)
            )
        finally:
            self._closing.remove(message)
        return Fate(state="never")

    async def _input(self, link: Link, message: Input) -> Received:
        if (flight := self._flights.get(message.run)) is None:
            return Received(offset=message.offset, closed=True)
        return await flight.inflow.take(message)

    def _cancel(self, link: Link, message: Cancel) -> Noted:
        if (flight := self._flights.get(message.run)) is not None:
            flight.signal(message.signal)
        return Noted()

    def _unheard(self, link: Link, message: Unheard) -> Noted:
        if (flight := self._flights.get(message.run)) is not None:
            flight.outflow.shut(message.streams)
        return Noted()

    async def _refer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A worker's question about a connection or a stage."""
        with suppress(OSError, EOFError):
            try:
                answer: object = await self._referred(*await channel.received(reader))
            except InterlockError as error:
                answer = str(error), error.hint
            writer.write(channel.frame(answer))
            await writer.drain()
        writer.close()

    async def _referred(self, taken: Taken, message: ReferChanges | ReferDial) -> object:
        def scrubbed() -> Struct:
            vault = outcomes.vault_of(self._home, taken)
            if isinstance(message, ReferChanges):
                staged = message.staged
                return replace(message, staged=replace(staged, effects=vault.value(staged.effects)))
            return replace(message, dial=replace(message.dial, host=vault.text(message.dial.host)))

        try:
            async with asyncio.timeout(RELINK_SECONDS):
                reply = Ruling if isinstance(message, ReferChanges) else Passage
                return await self._ask(await asyncio.to_thread(scrubbed), reply)
        except TimeoutError:
            raise LinkLostError(f"it did not answer within {RELINK_SECONDS:g} seconds") from None
