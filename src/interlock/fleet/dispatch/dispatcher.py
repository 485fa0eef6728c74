"""Sees orders through. Each gateway attends to the nodes whose links it holds, and to its own clients."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from interlock.fleet.dispatch import intake, paying, queue, steps
from interlock.fleet.dispatch.queue import Row
from interlock.fleet.dispatch.wire import Chunk, Ending, Feed, Submission
from interlock.fleet.envelope import Envelope, seal
from interlock.fleet.link.link import Link, LinkLostError
from interlock.fleet.messages import (
    Cancel,
    Deliver,
    Enquire,
    Fate,
    Input,
    Noted,
    Outcome,
    Output,
    Received,
    ReferChanges,
    ReferDial,
    Unheard,
)
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.approvals.review_panel import connecting
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.umpire import Umpire, changes, connections
from interlock.gate.remote.wire import Passage, Ruling
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError, LedgerError
from interlock.store import signals

if TYPE_CHECKING:
    from interlock.fleet.link.hub import Hub

Result = TypeVar("Result")

WINDOW_BYTES = 4 << 20
"""With this much output unread, the command waits for its client, as it would at a full pipe."""
_ABANDONED_MS = 3600 * 1000
"""After this long without a reader, output is passed over so that the command can end."""
_LOOK_SECONDS = 5.0
_COMPARED_SECONDS = 300
"""A node shows its ledger at least every two minutes. One that has not for this long gets no work."""
_ENQUIRY_SECONDS = 9.0
"""A node that could record nothing of an order, as on a full disk, will not speak of it unasked."""
_AGAIN_SECONDS = 0.25
_REPLY_SECONDS = 30
_WORKERS = 32

_log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, home: Home, place: Place, hub: "Hub | None") -> None:
        self.home, self._place, self._hub = home, place, hub
        self._store = queue.tables(home)
        self._workers = ThreadPoolExecutor(_WORKERS)
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._attended: set[tuple[Link, str]] = set()
        self._reserved: dict[str, Envelope] = {}
        """Those that this process has yet to deliver. About one that is forgotten, the node is asked."""
        self._tasks: list[asyncio.Task[None]] = []
        if hub is not None:
            hub.handlers.on(Output, self._output)
            hub.handlers.on(Outcome, self._outcome)
            hub.handlers.on(ReferChanges, self._changes)
            hub.handlers.on(ReferDial, self._dial)
            hub.on_up.append(self._up)
            hub.on_down.append(self._down)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        if self._hub is not None or queue.select(self._store, "1 = 1 LIMIT 1"):
            self._start()
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._workers.shutdown(wait=False)

    def _start(self) -> None:
        """Not before it is needed, so that a gateway without a fleet listens to nothing."""
        self._tasks = self._tasks or [asyncio.create_task(work) for work in (self._listen(), self._sweep())]

    async def on_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._workers, work, *arguments)

    @contextmanager
    def watching(self, run: str) -> Iterator[asyncio.Event]:
        """The event is set whenever the order may have changed. Read it first, and then call `pause`."""
        self._start()
        self._watchers.setdefault(run, set()).add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._watchers[run].discard(changed)
            if not self._watchers[run]:
                del self._watchers[run]

    async def submit(self, agent: str, submission: Submission) -> Ending | None:
        """As `intake.submit`."""
        node, runs = submission.order.node, set[str]()

        def reserved(envelope: Envelope) -> None:
            """Before the commit, or a sweep could take the order for one that is lost."""
            self._reserved[envelope.run] = envelope
            runs.add(envelope.run)

        is_held = (link := self._hub and self._hub.links.get(node)) and _has_compared(link)
        try:
            return await self.on_thread(
                intake.submit, self.home, self._place, agent, submission, reserved if is_held else None
            )
        finally:
            for run in runs:
                self._take(node, run)
                asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._reserved.pop, run, None)

    def _wake(self, run: str) -> None:
        for changed in self._watchers.get(run, ()):
            changed.set()

    async def _listen(self) -> None:
        async with aclosing(signals.listen(self._store, queue.CHANGED)) as heard:
            async for signal in heard:
                if signal is signals.MISSED:
                    for run in self._watchers:
                        self._wake(run)
                    with suppress(LedgerError):
                        self._take_up("1 = 1")
                else:
                    node, run = signal.payload.split()
                    self._wake(run)
                    self._take(node, run)

    async def _sweep(self) -> None:
        """For what no signal tells of: time that has passed, and an attempt that has failed."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(LedgerError, MovedOnError):
                self._take_up("1 = 1")
                for row in filter(steps.is_overdue, queue.select(self._store, "state = 'queued'")):
                    await self.on_thread(steps.drop_unsent, self.home, row)
                await self.on_thread(queue.forget_old, self.home)
                await self.on_thread(paying.settle, self.home)

    def _open(self, condition: str, *parameters: object) -> list[Row]:
        return queue.select(self._store, f"state IN ('queued', 'sent') AND {condition}", *parameters)

    def _take_up(self, condition: str, *parameters: object) -> None:
        for row in self._open(condition, *parameters) if self._hub else ():
            self._take(row.node, row.run)

    def _up(self, link: Link) -> None:
        self._take_up("node = ?", link.node)

    async def _down(self, link: Link) -> None:
        for row in self._open("node = ? AND state = 'sent'", link.node):
            with suppress(MovedOnError):
                await self.on_thread(steps.doubt, self.home, row)

    def _take(self, node: str, run: str) -> None:
        if self._hub and (link := self._hub.links.get(node)) and (link, run) not in self._attended:
            self._attended.add((link, run))
            self._hub.spawn(self._attend(link, run))

    async def _attend(self, link: Link, run: str) -> None:
        """If this fails, the next sweep starts it again, and it then begins by asking the node."""
        assert self._hub
        feeder: asyncio.Future[Any] | None = None
        taken, signalled, unheard, again = None, 0, 0, 0.0
        try:
            with self.watching(run) as changed:
                while link.is_up and (row := queue.get(self._store, run)) and row.state != "ended":
                    if row.state == "queued" or row.envelope != taken or time.monotonic() > again:
                        with suppress(MovedOnError):
                            taken = await self._hand_over(link, row)
                        again = time.monotonic() + _ENQUIRY_SECONDS
                        continue
                    if row.interruption != signalled:
                        signalled = row.interruption
                        cancel = msgspec.convert({"run": run, "signal": signalled}, Cancel)
                        await link.ask(cancel, Noted, _REPLY_SECONDS)
                    if row.unheard != unheard:
                        unheard = row.unheard
                        await link.ask(Unheard(run=run, streams=unheard), Noted, _REPLY_SECONDS)
                    if (feeder is None or feeder.done()) and (
                        feed := queue.content(self._store, run, "feed")
                    ):
                        feeder = self._hub.spawn(
                            self._feed(link, row, msgspec.msgpack.decode(feed, type=Feed))
                        )
                    await pause(changed, _LOOK_SECONDS)
        except LinkLostError:
            pass
        except InterlockError as error:
            _log.warning("cannot attend to the order %s: %s", run[:12], error)
        finally:
            self._attended.discard((link, run))
            if feeder is not None:
                feeder.cancel()

    async def _hand_over(self, link: Link, row: Row) -> str:
        """Send an order, or ask about one that may have been sent. Returns the envelope's id."""
        if row.state == "sent" and not row.envelope:
            problem = "The gateway was restored from a backup in which it had not been sent yet."
            await self.on_thread(steps.doubt, self.home, row, problem)
            return ""
        if row.state == "queued" and not _has_compared(link):
            # A node that skipped it could hide that its ledger was rolled back.
            if steps.is_overdue(row):
                note = f"{row.node} has not shown the gateway its ledger, so it gets no work. See its log."
                await self.on_thread(partial(steps.drop, self.home, row, note=note))
            await asyncio.sleep(_AGAIN_SECONDS)
            return ""
        envelope = self._reserved.pop(row.run, None)
        if row.state == "queued":
            if (envelope := await self.on_thread(steps.send, self.home, self._place, row)) is None:
                return ""
            row = queue.get(self._store, row.run) or row
        message: Deliver | Enquire = Enquire(run=row.run, issued=row.issued)
        if envelope and (sealed := seal(envelope, self.home.ledger.sign)).id == row.envelope:
            message = Deliver(sealed=sealed)
        elif row.state != "sent":
            return ""
        fate = await link.ask(message, Fate, _REPLY_SECONDS)
        if fate.state != "running":
            await self.on_thread(steps.settle, self.home, self._place, row, fate)
        return row.envelope

    async def _feed(self, link: Link, row: Row, feed: Feed) -> None:
        taken = await link.ask(Input(run=row.run, offset=feed.offset, data=feed.data, end=feed.end), Received)
        is_fed = taken.closed or (feed.end and taken.offset == feed.offset + len(feed.data))
        with suppress(MovedOnError):
            note = partial(queue.change, row=row, feed=None, fed=taken.offset, is_fed=int(is_fed))
            await self.on_thread(self._store.write, note)
        self._wake(row.run)

    def _sent_to(self, link: Link, run: str) -> Row | None:
        row = queue.get(self._store, run)
        return row if row and row.node == link.node and row.state == "sent" else None

    async def _output(self, link: Link, output: Output) -> Noted:
        with self.watching(output.run) as changed:
            while link.is_up and (row := self._sent_to(link, output.run)) and output.number >= row.chunks:
                if row.unread < WINDOW_BYTES:
                    chunk = Chunk(output.number, output.stream, output.data)
                    await self.on_thread(
                        self._store.write, partial(queue.add_chunk, run=row.run, chunk=chunk)
                    )
                    break
                if row.interruption or now_ms() > row.touched + _ABANDONED_MS:
                    break
                await pause(changed, _LOOK_SECONDS)
        return Noted()

    async def _outcome(self, link: Link, outcome: Outcome) -> Noted:
        row = self._sent_to(link, outcome.run)
        if row and not await self.on_thread(steps.conclude, self.home, self._place, row, outcome):
            raise InterlockError("the gateway cannot verify this outcome", hint="Its ledger says why.")
        self._wake(outcome.run)  # sooner than the signal
        return Noted()

    def _umpire(self, link: Link, run: str) -> Umpire:
        """It refuses a run that is not this node's."""
        return Umpire(self.home, self._place, self.home.find(run).agent, link.node)

    async def _changes(self, link: Link, message: ReferChanges) -> Ruling:
        return await self.on_thread(
            lambda: changes.judge(self._umpire(link, message.run), message.run, message.staged)
        )

    async def _dial(self, link: Link, message: ReferDial) -> Passage:
        return await connecting(
            policy_for(self.home, self._place),
            lambda: connections.permit(self._umpire(link, message.run), message.run, message.dial),
            self.on_thread,
        )


def _has_compared(link: Link) -> bool:
    return time.monotonic() < link.compared + _COMPARED_SECONDS


async def pause(changed: asyncio.Event, seconds: float) -> None:
    timer = asyncio.get_running_loop().call_later(seconds, changed.set)
    try:
        await changed.wait()
    finally:
        timer.cancel()
    changed.clear()
