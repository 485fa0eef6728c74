"""The messages by which a node gets a certificate, and is admitted with it."""

from typing import Annotated

from msgspec import Meta, Struct, msgpack

from interlock.fleet.roster import Profile

VERSION = 1
Short = Annotated[str, Meta(max_length=256)]


class Challenge(Struct, frozen=True):
    """Asks for the bytes that an `Application` on this connection must sign."""


class Application(Struct, frozen=True):
    """For a certificate: the first, with an invitation's secret, or a later one, without."""

    name: Short
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    signature: bytes
    secret: bytes = b""
    ledger_key: Short = ""


def to_sign(challenge: bytes, gateway_certificate: bytes, name: str) -> bytes:
    """With the certificate that the node saw, so that nobody in between can pass the signature on."""
    return msgpack.encode(("interlock node application", challenge, gateway_certificate, name))


class Certified(Struct, frozen=True):
    certificate: bytes
    authority: bytes
    """The root to trust from now on."""
    gateway_key: Short
    """The verifier key of the gateway's ledger."""


class Hello(Struct, frozen=True):
    version: int
    profile: Profile


class Welcome(Struct, frozen=True):
    pass


class Authority(Struct, frozen=True):
    """The current root. A node that holds another renews its certificate."""

    root: bytes
