"""Routes for approvers' keys. None of them makes an invitation, and none enrols a key without one."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from interlock.gate import keys
from interlock.gate.keys import Challenge, Shown
from interlock.model.evidence import KeyKind
from interlock.server import auth
from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.server.route import ADMINS, APPROVERS, OVERSEERS, STRANGERS, Name, Routes

routes = Routes()


class Invitation(Struct, forbid_unknown_fields=True):
    """The secret in the link that `interlock key invite` gave."""

    invitation: Name


class Registration(Invitation):
    """`credential` is what `toJSON()` gives for the result of `navigator.credentials.create`."""

    credential: dict[str, Any]
    label: str = ""


class Invited(Struct):
    """`options` are for `navigator.credentials.create`, in WebAuthn's JSON form."""

    name: str
    options: dict[str, Any]


class Intent(Struct, forbid_unknown_fields=True):
    """Only the local user's session may name an `approver` other than the caller."""

    subject: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
    kind: KeyKind = "passkey"
    approver: Name | None = None


@routes("POST", "/v1/enrolment/options", STRANGERS)
def enrolment_options(call: Call, body: Invitation) -> Invited:
    """Begin to enrol a passkey. This does not use the invitation up."""
    origin = auth.check_page(call.origin, call.headers)
    return Invited(*keys.enrolment_options(call.home, origin, body.invitation))


@routes("POST", "/v1/enrolment", STRANGERS)
def enrol_passkey(call: Call, body: Registration) -> Shown:
    """Enrol a passkey for the invited name."""
    origin = auth.check_page(call.origin, call.headers)
    return keys.enrol(call.home, origin, body.invitation, body.credential, body.label).shown()


@routes("POST", "/v1/actions/{id}/challenge", APPROVERS)
def challenge(call: Call, id: str, body: Intent) -> Challenge:
    """Give a statement to sign, for `approve` to take with its assertion or signature."""
    return challenge_for(call, call.find(id).id, body.subject, body.kind, body.approver)


def challenge_for(call: Call, action: str, subject: str, kind: KeyKind, named: str | None) -> Challenge:
    approver = call.by or named
    if named not in (None, approver):
        raise RequestError(403, f"{approver} cannot sign for another approver", hint="Leave `approver` out.")
    if kind == "passkey":
        origin = auth.check_page(call.origin, call.headers)
        return keys.challenge(call.home, origin, action, subject, approver)
    if approver is None:
        raise RequestError(400, "the local user has no key", hint="Name the key's owner as `approver`.")
    return Challenge(keys.statement(call.home, action, approver, subject), None, approver)


@routes("GET", "/v1/keys", OVERSEERS)
def list_keys(call: Call) -> list[Shown]:
    """List the approvers' keys, revoked ones too."""
    return [key.shown() for key in keys.listed(call.home)]


@routes("POST", "/v1/keys/{id}/revoke", APPROVERS)
def revoke_key(call: Call, id: str) -> Shown:
    """End one of your keys for good. An admin may end anyone's."""
    key = keys.get(call.home, id)
    if key.owner != call.who.name:
        auth.require(call.who, ADMINS)
        if call.by is not None:
            call.manager()
    keys.revoke(call.home, key.id, by=call.by)
    return keys.get(call.home, key.id).shown()
