"""A node and its gateway cosign each other's checkpoints. The node begins, so the gateway needs no timer."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from interlock.fleet import roster, watch
from interlock.fleet.link.dialler import Dialler
from interlock.fleet.link.end import End
from interlock.fleet.link.link import Link, LinkLostError
from interlock.fleet.node import register
from interlock.fleet.watch import GATEWAY, Note, Seen, Shown, acceptance
from interlock.fleet.watch.acceptance import Acceptance
from interlock.model.errors import InterlockError

BUSY_SECONDS = 3.0
"""Between exchanges while the node's ledger grows, or the two disagree."""
IDLE_SECONDS = 120.0
_PATIENCE_SECONDS = 30.0


class Compare(Struct, frozen=True):
    seen: Seen


class Compared(Struct, frozen=True):
    shown: Shown
    seen: Seen
    acceptance: Acceptance | None


class Cosign(Struct, frozen=True):
    shown: Shown
    seen: Seen
    cosigned: Note


class Cosigned(Struct, frozen=True):
    seen: Seen
    cosigned: Note


def serve(hub: End) -> None:
    """The gateway's part."""
    home = hub.home
    turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def compare(name: str, message: Compare) -> Compared:
        enrolled = roster.find(home, name).ledger_key or ""
        signed = acceptance.latest(home) if message.seen.is_alarmed else None
        return Compared(watch.show(home, message.seen), watch.known(home, name, enrolled).seen, signed)

    def cosign(name: str, message: Cosign) -> Cosigned:
        enrolled = roster.find(home, name).ledger_key or ""
        cosigned = watch.witness(home, name, enrolled, message.shown)
        watch.hear(home, hub.place, name, enrolled, message.seen, message.cosigned)
        return Cosigned(watch.known(home, name, enrolled).seen, cosigned)

    async def in_turn(answer: Callable[..., Struct], link: Link, message: Struct) -> Struct:
        """A node that floods has one thread, or it could keep every other node from agreeing."""
        async with turns[link.node]:
            return await asyncio.to_thread(answer, link.node, message)

    async def witness(link: Link, message: Cosign) -> Struct:
        reply = await in_turn(cosign, link, message)
        link.compared = time.monotonic()
        return reply

    hub.handlers.on(Compare, partial(in_turn, compare))
    hub.handlers.on(Cosign, witness)


class Watcher:
    """The node's part."""

    def __init__(self, dialler: Dialler, say: Callable[..., None]) -> None:
        self._dialler, self._say = dialler, say
        self._turn = asyncio.Lock()
        self._agreed_on: Link | None = None
        self._shown, self._due, self._said = "", 0.0, ""
        dialler.on_up.append(self._keep_comparing)

    async def agreed(self, link: Link) -> None:
        """Raises unless the latest exchange on this link found both ledgers sound. Await it before work."""
        if self._agreed_on is not link:
            async with self._turn:
                if self._agreed_on is not link:
                    await self._exchange(link)

    async def _keep_comparing(self, link: Link) -> None:
        while link.is_up:
            with suppress(InterlockError):
                async with self._turn:
                    note = (await asyncio.to_thread(self._dialler.home.ledger.latest)).note.decode()
                    if self._agreed_on is not link or note != self._shown or time.monotonic() > self._due:
                        await self._exchange(link)
            await asyncio.wait([link.ended], timeout=BUSY_SECONDS * random.uniform(0.5, 1))

    async def _exchange(self, link: Link) -> None:
        try:
            await self._compare(link)
        except InterlockError as error:
            self._agreed_on = None
            if str(error) != self._said and not isinstance(error, LinkLostError):
                self._said = str(error)
                self._say(f"work has stopped: {error}", error.hint)
            raise
        if self._said:
            self._say("the ledgers agree again")
        self._agreed_on, self._said = link, ""
        self._due = time.monotonic() + IDLE_SECONDS * random.uniform(0.5, 1)

    async def _compare(self, link: Link) -> None:
        home, place = self._dialler.home, self._dialler.place
        gateway = GATEWAY, self._dialler.membership.gateway_key

        def answer(theirs: Compared) -> Cosign:
            cosigned = watch.witness(home, *gateway, theirs.shown)
            return Cosign(watch.show(home, theirs.seen), watch.known(home, *gateway).seen, cosigned)

        def conclude(theirs: Cosigned) -> None:
            if theirs.seen.is_alarmed:
                register.after_restore(home)
            watch.hear(home, place, *gateway, theirs.seen, theirs.cosigned)
            watch.check(home, *gateway)

        known = await asyncio.to_thread(watch.known, home, *gateway)
        compared = await link.ask(Compare(known.seen), Compared, _PATIENCE_SECONDS)
        if compared.acceptance is not None:
            take = partial(acceptance.take, home, known, compared.acceptance)
            if await asyncio.to_thread(take):
                return await self._compare(link)
        ours = await asyncio.to_thread(answer, compared)
        if ours.seen.is_alarmed:  # at once, or the gateway could get more work done by withholding its reply
            self._agreed_on = None
        await asyncio.to_thread(conclude, await link.ask(ours, Cosigned, _PATIENCE_SECONDS))
        self._shown = ours.shown.note
        return None
