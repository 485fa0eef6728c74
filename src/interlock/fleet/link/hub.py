"""The gateway's end: accepts nodes, and keeps the roster and its links in step."""

import asyncio
import logging
import math
import os
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from interlock.fleet import authority, roster
from interlock.fleet.authority import certificates
from interlock.fleet.link import greetings, strangers
from interlock.fleet.link.end import End
from interlock.fleet.link.greetings import Application, Certified, Challenge, Hello, Welcome
from interlock.fleet.link.link import Handlers, Link, LinkLostError
from interlock.fleet.roster import Profile, enrolment, presence
from interlock.gate.actions import now_ms
from interlock.gate.place import Place
from interlock.model.errors import InterlockError, LedgerError
from interlock.store import Transaction, signals
from interlock.store.awaited import AwaitedGroup
from interlock.store.group import Group

Result = TypeVar("Result")
_Work = Callable[[Transaction], None]

GREETING_SECONDS = 10.0
BEAT_SECONDS = 5.0
_APPLICATION_BYTES = 4096
_HELLO_BYTES = 2 << 20
_DESCRIPTORS = 65536
_WORKERS = 4

_log = logging.getLogger(__name__)


def raise_descriptor_limit() -> int:
    """Each link takes one, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard if 0 < hard < _DESCRIPTORS else _DESCRIPTORS, 10240):  # the second is macOS's most
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft if soft > 0 else _DESCRIPTORS


def _oust(link: Link) -> None:
    link.close(LinkLostError("the node was revoked, let its certificate expire, or has connected again"))


class Hub(End):
    def __init__(
        self,
        place: Place,
        listeners: Sequence[socket.socket],
        addresses: Sequence[str],
        note: Callable[..., None],
    ) -> None:
        """`addresses` are where nodes find the listeners. `note` logs an event and its fields."""
        super().__init__(place)
        self.id = os.urandom(8).hex()
        self.links: dict[str, Link] = {}
        """Those that this process holds, by the name of the node."""
        self.counts = dict.fromkeys(("admitted", "certified", "refused", "failed", "dropped"), 0)
        """Connections, by what came of them."""
        self.strangers = strangers.Strangers(min(strangers.MOST, raise_descriptor_limit() // 4))
        self._listeners, self._addresses, self._note = listeners, addresses, note
        self._ids: dict[Link, str] = {}
        self._by_id: dict[str, Link] = {}
        """With those that are being admitted."""
        self._workers = ThreadPoolExecutor(_WORKERS)
        self._is_closing = False
        self._trouble = ""
        self._describing: dict[Link, Profile] = {}
        self.handlers.on(Profile, self._describe)
        self._take_authority()
        roster.tables(self.home).write(lambda tx: presence.begin(tx, self.id, addresses))

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._writes = AwaitedGroup(Group(self._write_all))
        self._start_tasks()
        for work in (*map(self._accept, self._listeners), self._keep_beating(), self._follow_signals()):
            self.spawn(work)
        try:
            yield
        finally:
            self._is_closing = True
            for link in list(self.links.values()):
                link.close(LinkLostError("the gateway is stopping"))
            await asyncio.sleep(0)
            await self._end_tasks()
            with suppress(LedgerError):
                await self._write(lambda tx: presence.end(tx, self.id, now_ms()))
            self._workers.shutdown(wait=False)

    async def _on_thread(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._workers, work)

    async def _write(self, work: _Work) -> None:
        await self._writes.submit(work)

    def _write_all(self, batch: list[_Work]) -> list[BaseException | None]:
        """After a restart every node arrives at once, and one commit serves many."""
        return self.home.store.write(lambda tx: [tx.attempt(work) for work in batch])

    def _take_authority(self) -> None:
        issuer = authority.current(self.home)
        self._credentials = issuer, *issuer.tls()

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, (host, *_) = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                _log.warning("cannot accept a node: %s", error.strerror)
                await asyncio.sleep(1)
                continue
            if self.strangers.make_room(origin := strangers.origin(host)):
                self.strangers.add(origin, self.spawn(self._greet(connection, host)))
            else:
                self.counts["dropped"] += 1
                connection.close()
            await asyncio.sleep(0)  # or a flood would keep the loop to itself

    async def _greet(self, connection: socket.socket, host: str) -> None:
        """Lasts until the peer is admitted or gone."""
        issuer, tls, own = self._credentials
        link, loop = Link(Handlers(), _APPLICATION_BYTES), asyncio.get_running_loop()
        hello: asyncio.Future[Hello | None] = loop.create_future()
        challenge, applied = os.urandom(32), False

        def greeted(message: Hello | None) -> None:
            if not hello.done():
                hello.set_result(message)

        async def apply(_: Link, message: Application) -> Certified:
            nonlocal applied
            if applied:
                link.close()
                raise InterlockError("a connection is good for one application")
            applied = True
            return await self._certify(issuer, message, greetings.to_sign(challenge, own, message.name), host)

        def made() -> None:
            if link.certificate:
                link.allowance = _HELLO_BYTES
                link.handlers.on(Hello, lambda _, message: greeted(message))
            else:
                link.handlers.on(Challenge, lambda *_: challenge)
                link.handlers.on(Application, apply)

        link.when_made = made
        link.ended.add_done_callback(lambda _: greeted(None))
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.connect_accepted_socket(lambda: link, connection, ssl=tls)
                message = await hello
        except OSError:
            self.counts["failed"] += 1
            message = None
        except asyncio.CancelledError:
            self.counts["dropped"] += 1
            link.close()
            raise
        if message is None:
            link.close()
        else:
            self.spawn(self._hold(link, message, host))

    async def _certify(
        self, issuer: authority.Authority, message: Application, signed: bytes, host: str
    ) -> Certified:
        def certify() -> Certified:
            try:
                Ed25519PublicKey.from_public_bytes(message.key).verify(message.signature, signed)
            except InvalidSignature:
                raise InterlockError("the application is not signed by its key") from None
            if authority.generation(self.home.store) != issuer.generation:
                raise InterlockError("this gateway has not taken up the new authority yet", hint="Try again.")
            certificate = enrolment.certify(
                self.home, issuer, message.name, message.key, message.secret, message.ledger_key
            )
            return Certified(certificate, issuer.roots[0], self.home.ledger.vkey())

        try:
            certified = await self._on_thread(certify)
        except InterlockError as error:
            raise self._refusal(error, message.name, host) from None
        self.counts["certified"] += 1
        return certified

    def _refusal(self, error: InterlockError, name: str, host: str) -> InterlockError:
        self.counts["refused"] += 1
        self._note("node refused", node=name, client=host, reason=str(error))
        if isinstance(error, LedgerError):  # whose words are not for strangers
            return InterlockError("the gateway cannot use its database", hint="Its log says why.")
        return error

    async def _hold(self, link: Link, hello: Hello, host: str) -> None:
        assert link.certificate
        node, id = certificates.read(link.certificate), os.urandom(8).hex()
        self._by_id[id] = link  # already, since the signal that ousts it may overtake the write's result
        try:
            if hello.version != greetings.VERSION:
                raise InterlockError(
                    f"the node's link has version {hello.version}, and the gateway's {greetings.VERSION}",
                    hint="Upgrade the older one.",
                )
            await self._write(lambda tx: presence.arrive(tx, self.id, id, node, hello.profile))
            if link.is_up:
                self._raise(link, node.name, id)
                self._note("node up", node=node.name, client=host)
                self._note("node down", node=node.name, reason=str(await link.wait()))
        except InterlockError as error:
            link.close(self._refusal(error, node.name, host))
            return
        finally:
            link.close()
            self._lower(link)
            del self._by_id[id]
        if not self._is_closing:
            with suppress(LedgerError):  # the next sweep sees to it
                await self._write(lambda tx: presence.leave(tx, node.name, id))

    def _raise(self, link: Link, name: str, id: str) -> None:
        if earlier := self.links.get(name):
            _oust(earlier)
            self._lower(earlier)
        link.node, link.handlers, link.allowance = name, self.handlers, math.inf
        self.links[name], self._ids[link] = link, id
        self.counts["admitted"] += 1
        link.post(Welcome())
        link.post(greetings.Authority(self._credentials[0].roots[0]))
        self._announce(self.on_up, link)

    def _lower(self, link: Link) -> None:
        if self._ids.pop(link, None):
            del self.links[link.node]
            self._announce(self.on_down, link)

    async def _describe(self, link: Link, profile: Profile) -> None:
        """One write at a time for each link, so that the last word is the one that stays."""
        is_under_way = link in self._describing
        self._describing[link] = profile
        if is_under_way:
            return
        try:
            written, id = None, self._ids.get(link, "")
            while (latest := self._describing[link]) is not written:
                await self._write(partial(presence.describe, name=link.node, link=id, profile=latest))
                written = latest
        finally:
            del self._describing[link]

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            await self._look_after(self._beat)

    async def _beat(self) -> None:
        await self._write(lambda tx: presence.beat(tx, self.id, self._addresses))
        await self._sweep()
        await self._follow_authority()

    async def _follow_signals(self) -> None:
        async with aclosing(signals.listen(self.home.store, roster.OUSTED, authority.ROTATED)) as heard:
            async for signal in heard:
                if signal is signals.MISSED:
                    await self._look_after(self._sweep)
                elif signal.topic == authority.ROTATED:
                    await self._look_after(self._follow_authority)
                elif link := self._by_id.get(signal.payload):
                    _oust(link)

    async def _look_after(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
        except (InterlockError, OSError) as error:
            if self._trouble != (trouble := f"{error} {getattr(error, 'hint', '')}"):
                _log.warning("%s", trouble)
            self._trouble = trouble

    async def _sweep(self) -> None:
        """Ends the links of nodes that are revoked, have let their certificate expire, or have moved."""
        held = list(self._ids.items())
        rightful = await self._on_thread(partial(presence.rightful, self.home.store, self.id))
        for link, id in held:
            if id not in rightful:
                _oust(link)
        # A row stays behind if the store was out of reach when its link ended.
        for id in rightful.keys() - self._by_id.keys():
            await self._write(partial(presence.leave, name=rightful[id], link=id))

    async def _follow_authority(self) -> None:
        issuer, _, own = self._credentials
        is_rotated = (
            await self._on_thread(partial(authority.generation, self.home.store)) != issuer.generation
        )
        if is_rotated or certificates.read(own).is_due:
            await self._on_thread(self._take_authority)
        if is_rotated:
            for link in self.links.values():
                link.post(greetings.Authority(self._credentials[0].roots[0]))
