"""A node's end: keeps one link up, and its certificate fresh."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle

from interlock.fleet.authority import certificates
from interlock.fleet.link import dialling, greetings, membership
from interlock.fleet.link.end import End
from interlock.fleet.link.greetings import Hello, Welcome
from interlock.fleet.link.link import Link, LinkLostError, ShutOutError
from interlock.fleet.roster import Profile
from interlock.gate.actions import now_ms
from interlock.gate.place import Place
from interlock.model.errors import InterlockError

LOOK_SECONDS = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_STEADY_SECONDS = 10
"""A link that ends sooner counts as a failure, or two copies of one node would oust each other flat out."""
_RENEWAL_PAUSE_SECONDS = 60


def pauses() -> Iterator[float]:
    """Random, so that nodes which lost their gateway together do not return together."""
    longest = _FIRST_PAUSE
    while True:
        yield random.uniform(longest / 4, longest)
        longest = min(longest * 2, _LONGEST_PAUSE)


class Dialler(End):
    def __init__(self, place: Place, describe: Callable[[], Profile], say: Callable[..., None]) -> None:
        """`describe` is called on a thread, again and again. `say` takes lines for the node's operator."""
        super().__init__(place)
        self.membership = membership.load(self.home)
        self.name = self.membership.name
        self.link: Link | None = None
        """While it is up."""
        self._describe, self._say = describe, say
        self._said: set[str] = set()
        self._gateways_root = self.membership.authority
        self._news = asyncio.Event()
        self._address = ""
        self.handlers.on(Welcome, self._welcomed)
        self.handlers.on(greetings.Authority, self._heard_of)

    async def run(self) -> None:
        """Until it is cancelled, or raises ShutOutError."""
        self._start_tasks()
        try:
            await self._keep_dialling()
        finally:
            await self._end_tasks()

    async def _keep_dialling(self) -> None:
        addresses = random.sample(self.membership.addresses, len(self.membership.addresses))
        waits = pauses()
        for tries, self._address in enumerate(cycle(addresses), 1):
            try:
                if await self._dial() > _STEADY_SECONDS:
                    waits = pauses()
            except ShutOutError:
                raise
            except (InterlockError, OSError) as error:
                self._report(f"{error}. Trying again.", getattr(error, "hint", ""))
            # Each address gets its turn before the pause grows.
            await asyncio.sleep(next(pauses() if tries % len(addresses) else waits))

    def _report(self, *lines: str) -> None:
        """Once, however long it goes on."""
        if lines[0] not in self._said:
            self._said.add(lines[0])
            self._say(*filter(None, lines))

    async def _dial(self) -> float:
        """Returns for how many seconds the link was up."""
        if certificates.read(self.membership.certificate).expires < now_ms() + 3600_000:
            await self._renew()
        tls = certificates.node_tls(self.membership.authority)
        certificates.present(tls, self.membership.private_key, [self.membership.certificate], self.home.path)
        profile = await asyncio.to_thread(self._describe)
        link = await dialling.connect(self._address, tls, self.handlers)
        link.node, started = self.name, time.monotonic()
        link.ended.add_done_callback(lambda _: self._news.set())
        try:
            link.post(Hello(greetings.VERSION, profile))
            await self._tend(link, profile)
        finally:
            link.close(LinkLostError("the node is stopping"))
            if was_up := self.link is link:
                self.link = None
                self._announce(self.on_down, link)
        why = link.ended.result()
        if was_up and not isinstance(why, ShutOutError):
            self._report(f"lost {self._address}: {why}. Trying again.")
            return time.monotonic() - started
        if isinstance(why, LinkLostError):
            # TLS gives no reason for refusing a certificate. Applying mends that, or does give one.
            await self._renew()
        raise why

    async def _tend(self, link: Link, told: Profile) -> None:
        patience, next_renewal = time.monotonic() + dialling.ANSWER_SECONDS, 0.0
        while link.is_up:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await self._news.wait()
            self._news.clear()
            if self.link is not link or not link.is_up:
                if time.monotonic() > patience:
                    link.close(LinkLostError(f"{self._address} has not answered"))
                continue
            try:
                if (profile := await asyncio.to_thread(self._describe)) != told:
                    link.post(told := profile)
                if self._is_due() and time.monotonic() > next_renewal:
                    next_renewal = time.monotonic() + _RENEWAL_PAUSE_SECONDS * random.uniform(0.5, 1)
                    await self._renew()
                    if not self._is_due():
                        next_renewal = 0
            except ShutOutError:
                raise
            except (InterlockError, OSError) as error:  # no reason to end work that is under way
                self._report(f"{error}. Trying again.", getattr(error, "hint", ""))

    def _is_due(self) -> bool:
        member = self.membership
        return member.authority != self._gateways_root or certificates.read(member.certificate).is_due

    async def _renew(self) -> None:
        renewed = await dialling.apply(self._address, self.membership)
        if renewed != self.membership:
            await asyncio.to_thread(membership.save, self.home, renewed)
        self.membership, self._gateways_root = renewed, renewed.authority

    def _welcomed(self, link: Link, _: Welcome) -> None:
        if self.link is not link:
            self.link = link
            self._said.clear()
            self._report(f"connected to {self._address} as {self.name}")
            self._announce(self.on_up, link)

    def _heard_of(self, _: Link, message: greetings.Authority) -> None:
        self._gateways_root = message.root
        self._news.set()
