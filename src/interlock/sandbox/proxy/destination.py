"""Where a client wants to go, and how the proxy asks whether it may."""

import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from msgspec import Struct

from interlock.formats.hosts import plain_host

# A last label that is a number would be an address to some resolvers and a name to others.
_NAME = re.compile(r"(?=.{1,253}\Z)(?:[a-z0-9_-]{1,63}\.)*(?!(?:0x[0-9a-f]*|[0-9]+)\Z)[a-z0-9_-]{1,63}")
_NAT64 = ip_network("64:ff9b::/96")


class ProxyError(Exception):
    """Why a client gets no connection, with the HTTP status that says so."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Destination(Struct, frozen=True):
    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Destination":
        plain = plain_host(host)
        if not (_NAME.fullmatch(plain) or address_of(plain)) or not 0 < port < 65536:
            raise ProxyError(400, f"{host[:300]!a} with port {port} is not a destination")
        return cls(plain, port)

    @classmethod
    def parse(cls, authority: str, usual_port: int = 0) -> "Destination":
        try:
            parts = urlsplit(f"//{authority}")
            return cls.of(parts.hostname or "", usual_port if parts.port is None else parts.port)
        except ValueError:
            raise ProxyError(400, f"{authority[:300]!a} is not a host and a port") from None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Permit = Callable[[Destination, Callable[[], list[str]]], list[str]]
"""Gets a destination and a function that resolves it. Returns those of its addresses that may be used, or
raises a ProxyError. There are none to begin with where only an upstream proxy can resolve the name."""


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return None if "%" in host else ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.rpartition(".")[2] == "localhost"


def is_public(host: str) -> bool:
    """Whether this is an address on the internet, and not of this machine or a network around it."""
    address = address_of(host)
    if isinstance(address, IPv6Address):
        carried = IPv4Address(address.packed[12:]) if address in _NAT64 else address.sixtofour
        address = None if address.is_site_local else carried or address
    return address is not None and address.is_global and not (address.is_reserved or address.is_multicast)
