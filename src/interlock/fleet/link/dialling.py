"""Reaches a gateway, and gets a certificate from it."""

import asyncio
import hashlib
import os
import ssl
from collections.abc import Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from interlock.fleet.authority import certificates
from interlock.fleet.invitation import Invitation, split_address
from interlock.fleet.link import greetings, membership
from interlock.fleet.link.greetings import Application, Certified, Challenge
from interlock.fleet.link.link import Handlers, Link, LinkLostError, RefusedError, ShutOutError
from interlock.fleet.link.membership import Membership
from interlock.formats.note import Verifier
from interlock.gate.home import Home
from interlock.model.errors import InterlockError

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 30.0
_NOT_YET_VALID, _EXPIRED = 9, 10
"""OpenSSL's codes."""


async def connect(address: str, tls: ssl.SSLContext, handlers: Handlers) -> Link:
    link = Link(handlers)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await asyncio.get_running_loop().create_connection(
                lambda: link, *split_address(address), ssl=tls, server_hostname=certificates.GATEWAY_NAME
            )
    except ssl.SSLCertVerificationError as error:
        is_clock = error.verify_code in (_NOT_YET_VALID, _EXPIRED)
        raise LinkLostError(
            f"{address} is not a gateway that this node's authority vouches for: {error.verify_message}",
            hint="Check the clocks of both machines."
            if is_clock
            else "Check the address. If the gateway has a new home, it must invite this node again.",
        ) from None
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        plain = os.strerror(number) if number > 0 else str(error)
        if isinstance(error, ssl.SSLError):
            plain = "it does not speak the TLS of a port for nodes"
        raise LinkLostError(
            f"cannot reach {address}: {plain or 'no answer'}",
            hint="That must be the --node-port of a running `interlock serve`. --gateway gives another.",
        ) from None
    except asyncio.CancelledError:
        link.close()
        raise
    return link


async def apply(address: str, member: Membership, secret: bytes = b"", ledger_key: str = "") -> Membership:
    """On a connection without a certificate, so that it works just the same after the last has expired."""
    link = await connect(address, certificates.node_tls(member.authority), Handlers())
    try:
        challenge = await link.ask(Challenge(), bytes, ANSWER_SECONDS)
        signature = member.private_key.sign(
            greetings.to_sign(challenge, link.certificate or b"", member.name)
        )
        key = member.private_key.public_key().public_bytes_raw()
        given = await link.ask(
            Application(member.name, key, signature, secret, ledger_key), Certified, ANSWER_SECONDS
        )
    finally:
        link.close()
    with suppress(ValueError, ssl.SSLError):
        Verifier.parse(given.gateway_key)
        certificates.read(given.authority)
        certificates.node_tls(given.authority)
        if certificates.read(given.certificate).key == key:
            return replace(
                member,
                certificate=given.certificate,
                authority=given.authority,
                gateway_key=member.gateway_key or given.gateway_key,
            )
    raise RefusedError(f"{address} gave a certificate that cannot be used", hint="See the gateway's log.")


async def join(
    home: Home, invitation: Invitation, addresses: Sequence[str] = (), *, replacing: bool = False
) -> Membership:
    """With an invitation that this home has used already, it does nothing."""
    digest = hashlib.sha256(invitation.secret).digest()
    if (earlier := membership.read(home)) and earlier.invitation == digest:
        return earlier
    if earlier and not replacing:
        raise InterlockError(
            f"this home has joined already, as {earlier.name}",
            hint="`interlock node start` serves it. To give that up for this invitation, add --replace.",
        )
    begun = membership.read(home, membership.JOINING)
    key = (
        begun.key
        if begun and begun.invitation == digest
        else Ed25519PrivateKey.generate().private_bytes_raw()
    )
    member = Membership(
        invitation.name, list(addresses or invitation.addresses), invitation.authority, key, digest
    )
    membership.save(home, member, membership.JOINING)
    for address in member.addresses:
        try:
            member = await apply(address, member, invitation.secret, home.ledger.vkey())
            break
        except InterlockError as error:
            if isinstance(error, ShutOutError) or address == member.addresses[-1]:
                raise
    authority = certificates.read(member.authority).key.hex()
    home.ledger.append(
        "join", "", {"node": member.name, "authority": authority, "gateway_key": member.gateway_key}
    )
    membership.save(home, member)
    os.unlink(f"{home.path}/{membership.JOINING}")
    return member
