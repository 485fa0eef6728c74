"""How a node gets on the roster and stays there: invitations and certificates."""

import hashlib
import hmac
import os
from collections.abc import Mapping, Sequence

from interlock.fleet import authority, roster
from interlock.fleet.authority import Authority, certificates
from interlock.fleet.invitation import Invitation, join_address, split_address
from interlock.fleet.link.link import ShutOutError
from interlock.formats.note import Verifier
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import InterlockError, LimitError
from interlock.store import Store, Transaction

USUAL_SECONDS = 3600
LONGEST_SECONDS = 7 * 24 * 3600


def invite(
    home: Home,
    place: Place,
    name: str,
    labels: Mapping[str, str] | None = None,
    *,
    seconds: int = USUAL_SECONDS,
    addresses: Sequence[str] = (),
    by: str | None = None,
) -> Invitation:
    """It replaces any earlier one for that name. The secret is stored only as a hash."""
    name, secret = roster.plain_name(name), os.urandom(32)
    if not 0 < seconds <= LONGEST_SECONDS:
        raise LimitError("an invitation lasts from a second to 7 days", hint="Give a time in that range.")
    given = [join_address(*split_address(each)) for each in addresses]
    if not (addresses := given or [each for some in roster.gateways(home).values() for each in some]):
        raise InterlockError(
            "no gateway of this home listens for nodes",
            hint="Start one with `interlock serve --node-port 8643`, or give its --address.",
        )
    root = authority.current(home).roots[0]

    def insert(tx: Transaction) -> None:
        known = roster.get(tx, name)
        if known and known.state in ("online", "offline"):
            raise InterlockError(
                f"{name} has joined already",
                hint=f"To put another machine or key in its place, first `interlock node revoke {name}`.",
            )
        encoded = roster.encode_labels(labels or (known.labels if known else {}))
        tx.execute("DELETE FROM nodes WHERE name = ?", (name,))
        tx.execute(
            "INSERT INTO nodes (name, standing, labels, expires, invitation) VALUES (?, 'invited', ?, ?, ?)",
            (name, encoded, now_ms() + seconds * 1000, hashlib.sha256(secret).digest()),
        )

    roster.change(home, place, "invite", name, insert, by, labels=dict(labels or {}), seconds=seconds)
    return Invitation(name, list(dict.fromkeys(addresses)), root, secret)


def _not_welcome(name: str, problem: str) -> ShutOutError:
    return ShutOutError(
        problem,
        hint=f"On the gateway, `interlock node invite {name}` makes a new invitation. "
        "Give it to `interlock node join --replace` here.",
    )


def not_a_member(name: str) -> ShutOutError:
    return _not_welcome(name, f"the gateway has revoked {name}, or does not know its key")


def _standing(source: Store | Transaction, name: str, key: bytes, secret: bytes) -> bytes | None:
    """The certificate of a member, or None for a node that is rightly invited. Anyone else is refused."""
    rows = source.query(
        "SELECT expires, invitation, public_key, certificate FROM nodes WHERE name = ?", (name,)
    )
    expires, invitation, pinned, certificate = rows[0] if rows else (0, None, None, None)
    if pinned is not None and bytes(pinned) == key:  # also one that missed the answer to its joining
        if expires + roster.GRACE_MS < now_ms():
            raise _not_welcome(name, f"{name} has been away for more than 30 days")
        return bytes(certificate)
    if not secret:
        raise not_a_member(name)
    hint = f"On the gateway, `interlock node invite {name}` makes a new one."
    if not hmac.compare_digest(bytes(invitation or b""), hashlib.sha256(secret).digest()):
        raise ShutOutError("this invitation has been used, replaced or withdrawn", hint=hint)
    if expires < now_ms():
        raise ShutOutError("this invitation has expired", hint=hint)
    return None


def _check_ledger_key(home: Home, ledger_key: str) -> None:
    try:
        Verifier.parse(ledger_key)
    except ValueError:
        raise ShutOutError("the key of the node's ledger is malformed") from None
    if ledger_key == home.ledger.vkey():
        raise ShutOutError(
            "a node cannot share the gateway's home",
            hint="Set INTERLOCK_HOME to another folder for the node.",
        )


def certify(home: Home, issuer: Authority, name: str, key: bytes, secret: bytes, ledger_key: str) -> bytes:
    """For a caller that has proved that it holds `key`. Asking again gives the same certificate."""
    name = roster.plain_name(name)
    if (held := _standing(roster.tables(home), name, key, secret)) is None:
        _check_ledger_key(home, ledger_key)
    elif certificates.is_issued_by(held, issuer.roots[0]) and not certificates.read(held).is_due:
        return held
    certificate = certificates.for_node(issuer.key, name, key)
    expires = certificates.read(certificate).expires

    def update(tx: Transaction) -> None:
        if (_standing(tx, name, key, secret) is None) != (held is None):
            raise InterlockError(f"{name} is joining twice at once", hint="Try again.")
        if held is None:
            for (twin,) in tx.query(
                "SELECT name FROM nodes WHERE ledger_key = ? AND standing = 'enrolled'", (ledger_key,)
            ):
                raise ShutOutError(
                    f"this home, or a copy of it, has joined already as {twin}",
                    hint=f"Give each node a new home, or `interlock node revoke {twin}` on the gateway.",
                )
            tx.execute("UPDATE nodes SET ledger_key = ? WHERE name = ?", (ledger_key, name))
        tx.execute(
            "UPDATE nodes SET standing = 'enrolled', invitation = NULL, public_key = ?, certificate = ?, "
            "expires = ? WHERE name = ?",
            (key, certificate, expires, name),
        )

    fields = {"node": name, "key": key.hex(), "expires": expires, "authority": issuer.generation}
    home.ledger.append(
        "certificate", "", fields if held else {**fields, "ledger_key": ledger_key}, also=update
    )
    return certificate
