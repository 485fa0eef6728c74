"""Opens the connections that are permitted."""

import socket
from collections.abc import Callable, Mapping
from itertools import chain, zip_longest

from msgspec import Struct

from interlock.formats.hosts import plain_host
from interlock.sandbox.proxy.destination import Destination, Permit, ProxyError, address_of, is_loopback
from interlock.sandbox.proxy.upstream import CONNECT_SECONDS, Upstream, upstream_for

_SECONDS_WHILE_OTHERS_REMAIN = 4


def system_resolver(name: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class Dialer(Struct, frozen=True):
    permit: Permit
    environment: Mapping[str, str]
    """The user's, which may name an upstream proxy."""
    resolver: Callable[[str], list[str]] = system_resolver

    def dial(self, to: Destination, *, plain_http: bool = False) -> tuple[socket.socket, Upstream | None]:
        """A connection to the destination, or else to the upstream proxy that will forward a request."""
        upstream = upstream_for(to, self.environment, plain_http=plain_http)
        found: list[str] = []

        def resolve() -> list[str]:
            try:
                found.extend(self._addresses(to.host))
            except OSError as error:
                # Behind a proxy, outside names are often unknown to the machine itself.
                if upstream is None:
                    raise ProxyError(502, f"cannot resolve {to.host}: {error.strerror}") from error
            return found

        permitted = self.permit(to, resolve)
        if upstream is None:
            far = _connect(to, permitted)
        elif permitted != found:
            # Given the name, it might pick an address that was refused.
            far, upstream = upstream.tunnel(Destination(permitted[0], to.port)), None
        elif plain_http and upstream.speaks_http:
            far = upstream.connect()
        else:
            far, upstream = upstream.tunnel(to), None
        far.settimeout(None)
        return far, upstream

    def _addresses(self, host: str) -> list[str]:
        if address_of(host):
            return [host]
        if is_loopback(host):
            return ["127.0.0.1", "::1"]
        return list(dict.fromkeys(map(plain_host, self.resolver(host))))


def _connect(to: Destination, addresses: list[str]) -> socket.socket:
    # The families take turns, so that a network where one is broken costs a single wait.
    families: dict[int, list[tuple[int, str]]] = {}
    for address in addresses:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        families.setdefault(family, []).append((family, address))
    turns = list(filter(None, chain.from_iterable(zip_longest(*families.values()))))
    problem = "it has no address"
    for turn in turns:
        far = None
        try:
            far = socket.socket(turn[0])
            far.settimeout(CONNECT_SECONDS if turn is turns[-1] else _SECONDS_WHILE_OTHERS_REMAIN)
            far.connect((turn[1], to.port))
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return far
        except OSError as error:
            problem = error.strerror or str(error)
            if far is not None:
                far.close()
    raise ProxyError(502, f"cannot connect to {to}: {problem}")
