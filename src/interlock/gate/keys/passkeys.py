"""The ceremonies in a browser: enrolling a passkey, approving with it, and signing in with it.

Each `origin` is the gateway's own, never one that a request names.
"""

import hashlib
import hmac
import os
from functools import partial
from typing import Any

from msgspec import Struct

from interlock.formats import passkey
from interlock.formats.note import to_base64
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.identity import agents, sessions
from interlock.gate.identity.agents import Principal
from interlock.gate.keys import proof, ring
from interlock.gate.keys.proof import LIFETIME_MS, Assertion, refusing
from interlock.gate.keys.ring import Key
from interlock.gate.place import Place
from interlock.gate.records import operator
from interlock.ledger.evidence import Enrolment, challenge_of, check_signed
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence

INVITATION_SECONDS = 15 * 60
_SIGN_IN = "interlock-sign-in-v1"
"""An approval's statement is a JSON object, so neither can pass for the other."""
_SECRET = os.urandom(32)
"""It marks this process's challenges for signing in, so that a stranger who asks for one stores nothing."""


class Challenge(Struct, frozen=True):
    """`options` are for `navigator.credentials.get`, in WebAuthn's JSON form."""

    statement: str
    options: dict[str, Any] | None
    approver: str | None = None


def _check_origin(origin: str) -> None:
    import ipaddress

    try:
        ipaddress.ip_address(passkey.relying_party(origin))
    except ValueError:
        return
    raise InterlockError(
        f"browsers make passkeys only for a name, and the dashboard is at {origin}",
        hint="Give `interlock serve` a --public-url with a host name.",
    )


def invite(home: Home, place: Place, name: str, origin: str, seconds: int = INVITATION_SECONDS) -> str:
    """A link that enrols one passkey. No route leads here, or a stolen token could meet a passkey rule."""
    _check_origin(origin)
    agents.make_approver(home, place, name)
    return sessions.make_link(home, origin, name, "enrol", seconds)


def _passkeys(home: Home, origin: str, name: str | None) -> list[Key]:
    condition = "credential IS NOT NULL AND revoked = 0"
    found = ring.select(home, f"{condition} AND owner = ?", name) if name else ring.select(home, condition)
    return [key for key in found if key.enrolment.origin == origin and not key.revoked]


def _enrolment_challenge(link: sessions.Link) -> bytes:
    return hashlib.sha256(b"interlock-enrolment-v1 " + link.digest).digest()


def enrolment_options(home: Home, origin: str, invitation: str) -> tuple[str, dict[str, Any]]:
    """The invited name, and the options for `navigator.credentials.create`."""
    link = sessions.look(home, invitation, "enrol", origin)
    handle = proof.user_handles(home, origin, link.name)[-1]
    known = [key.enrolment.credential for key in _passkeys(home, origin, link.name)]
    challenge = _enrolment_challenge(link)
    return link.name, passkey.creation_options(origin, challenge, link.name, handle, known, LIFETIME_MS)


def enrol(home: Home, origin: str, invitation: str, credential: dict[str, Any], label: str = "") -> Key:
    link = sessions.look(home, invitation, "enrol", origin)
    with refusing("passkey"):
        id, public_key, counter = passkey.check_registration(credential, _enrolment_challenge(link), origin)
    key = Enrolment(link.name, "passkey", to_base64(public_key), operator(), origin, id)
    return ring.enrol(home, key, label, counter, also=partial(sessions.use, link=link))


def challenge(home: Home, origin: str, action: str, subject: str, approver: str | None) -> Challenge:
    """Without an approver, for the one person who has a passkey here."""
    found = _passkeys(home, origin, approver)
    if not (owners := sorted({key.owner for key in found})):
        raise InterlockError(
            f"{f'{approver} has no' if approver else 'nobody has a'} passkey for {origin}",
            hint=f"On the gateway's machine, `interlock key invite {approver or 'NAME'}` enrols one.",
        )
    if len(owners) > 1:
        raise InterlockError(
            f"several people have a passkey here: {', '.join(owners)}",
            hint="Choose the approver, or sign in with your passkey.",
        )
    text = proof.statement(home, action, owners[0], subject)
    allowed = [key.enrolment.credential for key in found]
    return Challenge(
        text, passkey.request_options(origin, challenge_of(text), allowed, LIFETIME_MS), owners[0]
    )


def _marked(home: Home, text: str) -> str:
    return f"{text} {hmac.new(_SECRET, f'{home.ledger.vkey()} {text}'.encode(), 'sha256').hexdigest()}"


def sign_in_options(home: Home, origin: str) -> Challenge:
    """They name no credential, since anyone may ask."""
    text = _marked(home, f"{_SIGN_IN} {origin} {now_ms() + LIFETIME_MS} {os.urandom(16).hex()}")
    return Challenge(text, passkey.request_options(origin, challenge_of(text), [], LIFETIME_MS))


def sign_in(home: Home, assertion: Assertion) -> Principal:
    """Whose passkey has answered a challenge from `sign_in_options`, which is then used up."""
    with refusing("passkey"):
        text = assertion.statement
        if not hmac.compare_digest(text.encode(), _marked(home, text.rpartition(" ")[0]).encode()):
            raise ValueError("its challenge is not one for signing in here")
        _, origin, expires, nonce, _ = text.split(" ")
        if int(expires) <= now_ms():
            raise ValueError("its challenge has expired")
        key = proof.passkey_of(home, assertion.credential)
        if not assertion.credential.response.userHandle:
            raise ValueError("it has no user handle")
        if key.enrolment.origin != origin:
            raise ValueError("it was enrolled at another origin")
        evidence = Evidence("passkey", key.id, text, assertion.credential.response.signed())
        check_signed(evidence, key.enrolment)
        home.store.write(lambda tx: proof.use(tx, evidence, nonce))
    return Principal(key.owner, agents.check_approver(home.store, key.owner).role)
