"""An order on a node, from its arrival until its outcome is recorded."""

import asyncio
import os
import signal
from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from interlock.fleet.envelope import Envelope, EnvelopeError
from interlock.fleet.messages import (
    Outcome,
)
from interlock.fleet.node import intake, outcomes
from interlock.fleet.node.pool import Pool, Worker
from interlock.fleet.node.refusals import Refusals, match_for
from interlock.fleet.node.register import Taken
from interlock.fleet.node.streams import Inflow, Outflow
from interlock.fleet.node.worker import Done, Work, failure, refusal
from interlock.fleet.vault import Vault
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import InterlockError


class Site(Struct, frozen=True):
    """What all the orders of one node's process share."""

    home: Home
    place: Place
    life: int
    gateway: str
    """A verifier key of its ledger."""
    pool: Pool
    refusals: Refusals
    is_linked: Callable[[], bool]


class Flight:
    def __init__(self, site: Site, envelope: Envelope, taken: Taken) -> None:
        self._site, self._envelope, self.taken = site, envelope, taken
        self._vault = cache(lambda: outcomes.vault_of(site.home, taken))
        self.inflow = Inflow(envelope.order)
        self.outflow = Outflow(taken.run, cache(self._vault_for_output), site.is_linked)
        self._worker: Worker | None = None
        self._waiting: asyncio.Timeout | None = None
        """Until it has a worker."""
        self._is_cancelled = False

    def _vault_for_output(self) -> Vault:
        self._vault().expect_rows_of(intake.files_named(self._envelope.order, self._site.place))
        return self._vault()

    def signal(self, number: int) -> None:
        if self._worker is not None:
            self._worker.signal(number)
        elif self._waiting is not None and not self._waiting.expired():
            self._waiting.reschedule(0)
        self._is_cancelled = True

    async def carry_out(self) -> Outcome | None:
        """None if it is left for `Node._catch_up` to settle."""
        home, taken, outflow = self._site.home, self.taken, self.outflow
        pump = asyncio.ensure_future(outflow.pump())
        # A command whose output cannot be scrubbed would otherwise go on unheard.
        pump.add_done_callback(lambda _: self.signal(signal.SIGTERM))
        notes = []
        try:
            Home.of(self._site.place)  # which learns the secrets that have been stored since
            done = await self._work()
        except (InterlockError, OSError) as error:
            done = failure(f"The node cannot start the command: {error}.")
        finally:
            self.inflow.close()
            for descriptor in (self.inflow.source, *outflow.sinks):
                os.close(descriptor)
            outflow.end()
        try:
            await pump
        except (InterlockError, OSError) as error:
            notes.append(f"The output is cut short, since the node could not scrub or keep it: {error}.")
        if outflow.dropped:
            notes.append(f"The last {outflow.dropped:,} bytes of output were not sent: the link was down.")
        if done is None or not done.report.id:
            # The ledger knows best how far a command got.
            spent = outcomes.stored(home, taken)
            if done is None or (spent and not done.refusal):
                notes += done.report.notes if done else ()
                done = await asyncio.to_thread(outcomes.recovered, home, spent or taken)
        if done is None:
            return None
        if done.refusal:
            why = EnvelopeError(done.refusal[0], done.refusal[1], hint=done.refusal[2])
            await self._site.refusals.record(why, taken.envelope)
            done = Done(replace(done.report, matches=(match_for(why),)))
        return await asyncio.to_thread(
            outcomes.record,
            home,
            self._site.place,
            taken,
            self._site.life,
            done,
            self._vault(),
            notes,
            outflow.chunks,
        )

    async def _work(self) -> Done | None:
        """None if the worker has died."""
        inflow, envelope = self.inflow, self._envelope
        seconds = 0 if self._is_cancelled else (envelope.order.expires - now_ms()) / 1000
        try:
            async with asyncio.timeout(seconds) as self._waiting:
                await inflow.check()
                async with self._site.pool.lend() as worker:
                    if seconds <= 0 or self._is_cancelled:
                        raise TimeoutError
                    self._waiting.reschedule(None)
                    self._worker, pouring = worker, asyncio.ensure_future(inflow.pour())
                    work = Work(self._site.place, envelope, self.taken, self._site.life, self._site.gateway)
                    try:
                        return await worker.carry_out(work, [inflow.source, *self.outflow.sinks])
                    finally:
                        self._worker = None
                        pouring.cancel()
        except EnvelopeError as error:
            return refusal(error)
        except TimeoutError:
            if self._is_cancelled:
                return failure("The order was cancelled before the command began. It has not run.")
            return refusal(EnvelopeError("expired", "the order expired while it waited for its turn"))
        finally:
            self._waiting = None
