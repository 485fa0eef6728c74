"""Puts the gateway together and runs it on uvicorn."""

import asyncio
import importlib
import logging
import os
import pkgutil
import signal
import socket
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import FrameType

import uvicorn
from msgspec import Struct

from interlock import a2a, composition, server
from interlock.gate import seams
from interlock.gate.home import Home
from interlock.gate.identity import gateways, sessions
from interlock.gate.identity.gateways import Listing
from interlock.gate.outbox import waking
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.server import fleet, idempotency
from interlock.server.app import App, door_for
from interlock.server.call import Gateway
from interlock.server.connection import Connection
from interlock.server.journal import Journal
from interlock.server.listeners import is_localhost, listen
from interlock.server.pages import Pages
from interlock.server.policy_watch import watching_policy
from interlock.server.rate import Limiter
from interlock.server.route import Route
from interlock.skills.catalogue import require_sound

ROUTES: list[Route] = [
    route
    for module in pkgutil.iter_modules(server.__path__, f"{server.__name__}.")
    if module.name != __name__
    for route in getattr(importlib.import_module(module.name), "routes", ())
]
_LINGER_SECONDS = 600
"""For a gateway on demand. Whoever has just enrolled a passkey, or signed out, may want to sign in."""
_GRACE_SECONDS = 10
_RESTART_SECONDS = 2
"""A gateway that has just been killed keeps its ports until the system has cleared it away."""
_IDLE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection, or a request could cross its closing."""
_STDERR = 2


class Options(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    certificate: str | None
    key: str | None
    behind_proxy: bool
    rate: int | None
    most_bytes: int
    upstreams: Mapping[str, str]
    """A2A agents' URLs by name."""
    upstream_secrets: Mapping[str, str]
    public_origin: str | None
    on_demand: bool
    """Only for the dashboard, and only while someone wants it."""
    node_port: int | None = None
    node_host: str = "127.0.0.1"
    node_addresses: Sequence[str] = ()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway) -> None:
        super().__init__(config)
        self._gateway = gateway
        self._visited = time.monotonic()

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with fleet.running(self._gateway):
            await super().serve(sockets)

    async def on_tick(self, counter: int) -> bool:
        listed = self._gateway.listed
        if counter % 50 == 0:  # a tick is a tenth of a second
            waking.revive(self._gateway.place.state)
        if counter % 300 == 0:
            await self._sweep_money()
        if listed and listed.on_demand and counter % 5 == 0 and not self._is_wanted(listed):
            self.should_exit = self._gateway.closing = True
        return await super().on_tick(counter)

    async def _sweep_money(self) -> None:
        """So that refunds and holdbacks fall due on an idle gateway too."""
        with suppress(InterlockError, OSError):
            if seams.has_part(home := self._gateway.home, composition.PAYMENTS_PART):
                from interlock.settlement.sweep import sweep

                await asyncio.to_thread(sweep, home)

    def _is_wanted(self, listed: Listing) -> bool:
        home = self._gateway.home
        if not os.path.isdir(home.path) or listed not in gateways.listed(home):
            return False
        if time.monotonic() > self._visited + 1 and sessions.is_visited(home, listed.origin):
            self._visited = time.monotonic()
        return time.monotonic() < self._visited + _LINGER_SECONDS

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not raise the signal again: an orderly stop is a success."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._gateway.closing = True


def _tls(options: Options) -> ssl.SSLContext | None:
    if options.certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.certificate, options.key, password=lambda: b"")
    except OSError as error:
        raise InterlockError(
            f"cannot use the certificate {options.certificate} with its key: {error}",
            hint="Give PEM files: --tls-cert the certificate chain, and --tls-key its unencrypted key.",
        ) from error
    return context


def _listen(home: Home, options: Options) -> tuple[list[socket.socket], bool]:
    """The sockets, and whether the next gateway is likely to have the same origin."""
    earlier = [each for each in gateways.listed(home) if each.port == options.port]
    if options.on_demand:
        try:
            return listen(options.host, options.port, is_encrypted=False), True
        except InterlockError:
            return listen(options.host, 0, is_encrypted=False), not earlier
    leaving = [each for each in earlier if each.on_demand]
    for each in leaving:
        gateways.dismiss(home, each)
    is_encrypted = bool(options.certificate or options.behind_proxy)
    patience = 5 if leaving else _RESTART_SECONDS
    listeners = listen(options.host, options.port, is_encrypted=is_encrypted, patience=patience)
    return listeners, bool(options.port or options.public_origin)


def _listing(options: Options, host: str, port: int, lasting: bool) -> Listing | None:
    tls = options.certificate is not None
    origin = options.public_origin or (is_localhost(host) and gateways.local_origin(port, tls))
    return Listing(host, port, tls, origin, options.on_demand, lasting, os.urandom(32)) if origin else None


def serve(place: Place, options: Options, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT. `announce` gets a line for each port, once connections are accepted."""
    serves_agents = not options.on_demand
    tls = _tls(options)
    mounted = a2a.routes(options.upstreams, door_for, options.upstream_secrets, pathways=serves_agents)
    policy_for(Home.of(place), place)  # before a running dashboard is asked for its port
    if serves_agents:
        require_sound(Home.of(place))
    with ExitStack() as stack:
        listeners, lasting = _listen(Home.of(place), options)
        for listener in listeners:
            stack.enter_context(listener)
        host, port = listeners[0].getsockname()[:2]
        journal = Journal(_STDERR)
        logging.getLogger().addHandler(journal)
        gateway = Gateway(place, ROUTES, journal, _listing(options, host, port, lasting))
        gateway.home.ledger.vkey()
        gateway.home.store.ensure("idempotency", idempotency.SCHEMA)
        addresses: Sequence[str] = ()
        if options.node_port is not None:
            for_nodes = listen(
                options.node_host, options.node_port, is_encrypted=True, patience=_RESTART_SECONDS
            )
            for listener in for_nodes:
                stack.enter_context(listener)
            addresses = fleet.open_hub(gateway, for_nodes, options.node_addresses)
        if listed := gateway.listed:
            sessions.reclaim(gateway.home, listed.origin)
            gateways.add(gateway.home, listed)
            if not lasting:
                stack.callback(gateways.dismiss, gateway.home, listed)
        waking.wake(place.state)
        pages = Pages(gateway.origin, is_local=not (options.public_origin or options.behind_proxy))
        limiter = Limiter(options.rate, behind_proxy=options.behind_proxy)
        config = uvicorn.Config(
            App(gateway, mounted, pages, limiter, options.most_bytes, options.behind_proxy),
            interface="asgi3",
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # or a caller on loopback could choose its own address
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            ssl_context_factory=None if tls is None else lambda *_: tls,
        )
        running = _Server(config, gateway)
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        with running.capture_signals(), gateway.upkeep, watching_policy(gateway):
            journal.note("started", url=url)
            announce(f"Serving {url}")
            if addresses:
                announce(f"Nodes dial {' or '.join(addresses)}")
            try:
                running.run(listeners)
            finally:
                journal.note("stopped")
                journal.end()
