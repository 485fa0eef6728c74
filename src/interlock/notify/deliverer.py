"""The process that sends notifications and retries payments. It holds the lease until nothing waits."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress

from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.outbox.queue import PAYMENTS, UndeliveredError
from interlock.gate.outbox.waking import Post, touch
from interlock.gate.place import Place
from interlock.model.errors import InterlockError, PolicyError
from interlock.notify.notices import notice_of, summary_of
from interlock.notify.receivers import Receivers, channel_of, event_in
from interlock.policy.receivers import Receiver

NOTICES_A_MINUTE = 5
"""For a receiver that people read. What comes faster is gathered into a summary."""
_MOST_IN_SUMMARY = 10_000
_PANEL_POLL_MS = 500
_TICK_SECONDS = 0.2
_LINGER_SECONDS = 10.0
_SETTLE_SECONDS = 2.0
"""An editor that saves the policy can leave it empty or absent for a moment."""
_SWEEP_SECONDS = 30.0


async def deliver(receivers: Receivers, receiver: Receiver) -> None:
    """Try all that is due for one receiver."""
    while await _deliver_next(receivers, receiver):
        await asyncio.sleep(0)


async def _deliver_next(receivers: Receivers, receiver: Receiver) -> bool:
    home, outbox, channel = receivers.home, receivers.outbox, channel_of(receiver.id)
    room = most = 1
    if receiver.kind != "webhook":
        room = NOTICES_A_MINUTE - outbox.successes_since(channel, actions.now_ms() - 60_000)
        most = _MOST_IN_SUMMARY
    if room <= 0 or not (due := outbox.due(channel, most)):
        return False
    # In this order, or a question that a panel settles in between would be announced.
    early = {each.id: each for each in due if event_in(each).is_early(home)}
    outbox.defer(list(early.values()), _PANEL_POLL_MS)
    messages = receivers.drop_stale([each for each in due if each.id not in early])
    if len(messages) <= room:
        messages = messages[:1]
    events = [event_in(each) for each in messages]

    async def send() -> None:
        try:
            notice = notice_of(home, events[0]) if len(events) == 1 else summary_of(home, events)
        except InterlockError as error:
            raise UndeliveredError(str(error)) from error
        await receivers.send(receiver, messages[0].id, notice)

    if messages:
        await outbox.attempt(messages, send)
    return True


class Deliverer:
    def __init__(self, home: str, lease: int) -> None:
        self._post, self._lease = Post(home), os.fstat(lease)
        self._place = Place(cwd="/", workspace="/", user_home="/", state=home, environment={})
        self._sending: dict[Receiver, asyncio.Task[None]] = {}
        self._paying: asyncio.Task[None] | None = None

    def has_lease(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._lease, os.stat(self._post.lease))
        return False

    async def run(self) -> None:
        """Until all is sent, the lease is taken away, or Interlock is upgraded."""
        receivers = Receivers(Home.of(self._place))
        known: list[Receiver] = []
        busy = changed = swept = time.monotonic()
        installed = os.stat(__file__).st_ctime_ns
        while self.has_lease() and os.stat(__file__).st_ctime_ns == installed:
            now = time.monotonic()
            # This learns of new secrets, to keep them out of notices.
            if (home := Home.of(self._place)) is not receivers.home:
                receivers = Receivers(home)
            try:
                configured = receivers.configured()
            except PolicyError:
                if now - busy > _LINGER_SECONDS:
                    raise
                configured, changed = [], now
            if configured != known:
                known, changed = configured, now
            if settled := now - changed > _SETTLE_SECONDS:
                receivers.forget_all_but(known)
            if now - swept > _SWEEP_SECONDS:  # or an answered question would keep this process for hours
                swept = now
                for each in known:
                    receivers.drop_stale(receivers.outbox.messages(channel_of(each.id), "waiting"))
            is_behind = receivers.collect(known)
            if self._send(receivers, known):
                busy = now
            elif settled and now - busy > _LINGER_SECONDS and self._is_done(receivers, known):
                return
            await asyncio.sleep(0 if is_behind else _TICK_SECONDS)

    def _send(self, receivers: Receivers, known: list[Receiver]) -> bool:
        """Keep a task going for each receiver that has messages, and say whether any has."""
        for receiver, task in list(self._sending.items()):
            if task.done():
                self._sending.pop(receiver).result()
            elif receiver not in known:
                self._sending.pop(receiver).cancel()
        for each in known:
            if each not in self._sending and receivers.outbox.has_waiting(channel_of(each.id)):
                self._sending[each] = asyncio.create_task(deliver(receivers, each))
        return self._pay(receivers) or bool(self._sending)

    def _pay(self, receivers: Receivers) -> bool:
        """On a thread, since Stripe's client blocks. Say whether a payment waits."""
        if self._paying and self._paying.done():
            self._paying.result()
            self._paying = None
        if not self._paying and receivers.outbox.due(PAYMENTS, 1):
            from interlock.settlement.rails import sending

            self._paying = asyncio.create_task(asyncio.to_thread(sending.deliver, receivers.home))
        return receivers.outbox.has_waiting(PAYMENTS)

    def _is_done(self, receivers: Receivers, known: list[Receiver]) -> bool:
        # The flag goes first: a record that the last look misses is followed by a wake that sets it again.
        with suppress(FileNotFoundError):
            os.unlink(self._post.due)
        if receivers.collect(known, leaving=True) or self._send(receivers, known):
            touch(self._post.due)
            return False
        return True


def main(home: str, lease: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Ignored signals are inherited, and with this one ignored no program's status could be read.
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    post, deliverer = Post(home), Deliverer(home, lease)
    if not deliverer.has_lease():
        return
    try:
        asyncio.run(deliverer.run())
    except InterlockError as error:
        sys.exit(str(error))
    is_stopped = not deliverer.has_lease()
    os.close(lease)
    # A wake that found the lease still held has started nobody.
    if not is_stopped and os.path.exists(post.due):
        post.start()
