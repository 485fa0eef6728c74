"""From a statement to evidence: what an approver is given to sign, and what becomes of the signature."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from interlock.formats import canonical, passkey, sshsig
from interlock.gate import actions
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.keys import ring
from interlock.gate.keys.ring import Key
from interlock.ledger.evidence import Statement, check_covers, check_signed, key_id, read_statement
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence
from interlock.store import Transaction

LIFETIME_MS = 5 * 60 * 1000
NODE_LIFETIME_MS = 24 * 3600 * 1000
"""Of a statement for a node, which may be away for a while."""
_Text = Annotated[str, Meta(max_length=16_384)]
_Encoded = Annotated[str, Meta(max_length=16_384, pattern=r"^[A-Za-z0-9_=-]+\Z")]


class EvidenceError(InterlockError):
    """A passkey's assertion or a signature does not show what it should."""


class _NotEnrolledError(ValueError):
    pass


class Response(Struct, frozen=True):
    authenticatorData: _Encoded
    clientDataJSON: _Encoded
    signature: _Encoded
    userHandle: _Text | None = None

    def signed(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in passkey.ASSERTION_PARTS}


class Credential(Struct, frozen=True):
    """What `toJSON()` gives for the result of `navigator.credentials.get`."""

    id: _Encoded
    response: Response


class Assertion(Struct, frozen=True, forbid_unknown_fields=True):
    """A passkey's answer to the challenge of a statement."""

    statement: _Text
    credential: Credential


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    """A statement, and what `ssh-keygen -Y sign -n interlock-approval` writes for it."""

    statement: _Text
    signature: _Text


@contextmanager
def refusing(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        step = "Try again."
        if isinstance(error, _NotEnrolledError):
            command = "invite NAME" if what == "passkey" else "add NAME FILE.pub"
            step = f"Enrol it with `interlock key {command}`."
        hint = f"{step} `interlock key list` shows the enrolled keys."
        raise EvidenceError(f"the {what} is refused: {error}", hint=hint) from error


def _aim(home: Home, action: str) -> tuple[str, str, int]:
    """The ledger in which a yes to this action counts, the action's id there, and how long it may travel."""
    if (row := actions.get(home.store, action)) and row.node:
        from interlock.gate.on_node import copies

        if copy := copies.of(home, row):
            return copy.ledger, copy.theirs, NODE_LIFETIME_MS
    return home.ledger.vkey(), action, LIFETIME_MS


def statement(home: Home, action: str, approver: str, subject: str) -> str:
    """Nothing is stored: a statement is worth something only once it is signed."""
    ledger, action, lifetime = _aim(home, action)
    nonce, expires = os.urandom(16).hex(), now_ms() + lifetime
    made = Statement("interlock-approval-v1", ledger, action, subject, approver, nonce, expires)
    return canonical.encode(made).decode()


def usable_key(home: Home, column: str, value: str) -> Key:
    if not (found := ring.select(home, f"{column} = ?", value)):
        raise _NotEnrolledError("its key is not enrolled")
    if found[0].revoked:
        raise ValueError("its key has been revoked")
    ring.check_owner(home.store, found[0].owner)
    return found[0]


def user_handles(home: Home, origin: str, name: str) -> list[str]:
    """One for each key that the ledger has had, the current last.

    An authenticator keeps one passkey for each host name and handle, and many homes share localhost.
    """
    texts = (f"{vkey} {origin} {name}" for vkey in home.ledger.latest().succession.vkeys)
    return [passkey.to_base64url(hashlib.sha256(text.encode()).digest()) for text in texts]


def passkey_of(home: Home, credential: Credential) -> Key:
    key, handle = usable_key(home, "credential", credential.id), credential.response.userHandle
    if handle and handle.rstrip("=") not in user_handles(home, key.enrolment.origin, key.owner):
        raise ValueError("its user handle is not its owner's")
    return key


def verify(home: Home, action: str, proof: Assertion | Signature) -> Evidence:
    """That the statement's approver has signed it, for this action. The rest is for `spend` to check."""
    with refusing("passkey" if isinstance(proof, Assertion) else "signature"):
        read_statement(proof.statement)
        if isinstance(proof, Assertion):
            key = passkey_of(home, proof.credential)
            evidence = Evidence("passkey", key.id, proof.statement, proof.credential.response.signed())
        else:
            signature = sshsig.unarmour(proof.signature)
            key = usable_key(home, "id", key_id(sshsig.signer_of(signature)))
            evidence = Evidence("signature", key.id, proof.statement, {"signature": sshsig.armour(signature)})
    check(home, action, evidence)
    return evidence


def check(home: Home, action: str, evidence: Evidence, *, longest: int = 0) -> None:
    """As `verify`. A node gives the `longest` that a statement may last on its way from the gateway."""
    with refusing(evidence.kind):
        said, key = read_statement(evidence.statement), usable_key(home, "id", evidence.key)
        check_signed(evidence, key.enrolment)
        (ledger, action, lifetime), now = _aim(home, action), now_ms()
        lifetime = max(lifetime, longest + LIFETIME_MS)  # The other machine's clock may be ahead.
        check_covers(said, ledger=ledger, action=action, subject=said.subject, approver=key.owner, time=now)
        if said.expires > now + lifetime:
            most = "five minutes" if lifetime == LIFETIME_MS else "a day"
            raise ValueError(f"its statement would last longer than {most}")


def sign_here(home: Home, action: str, subject: str, key_file: str, name: str | None = None) -> Evidence:
    """With a key on this machine, in the name of its owner, who must be `name` if that is given."""
    from interlock.gate.keys.files import SigningKey

    signer = SigningKey(key_file)
    with refusing("signature"):
        key = usable_key(home, "id", key_id(signer.blob))
    if name is not None and name.lower() != key.owner.lower():
        raise EvidenceError(f"{key_file} is a key of {key.owner}, not of {name}", hint="Give your own key.")
    text = statement(home, action, key.owner, subject)
    return verify(home, action, Signature(text, signer.sign(text)))


def owner(evidence: Evidence) -> str:
    return read_statement(evidence.statement).approver


def fields(evidence: Evidence) -> dict[str, Any]:
    """For the approval's record."""
    return {"evidence": msgspec.to_builtins(evidence)}


def spend(tx: Transaction, evidence: Evidence, action: str, by: str, subject: str) -> None:
    """Call this in the transaction that records the approval, with evidence from `verify`."""
    with refusing(evidence.kind):
        said = read_statement(evidence.statement)
        check_covers(said, ledger=said.ledger, action=action, subject=subject, approver=by, time=now_ms())
        use(tx, evidence, said.nonce)


def use(tx: Transaction, evidence: Evidence, nonce: str) -> None:
    rows = tx.query("SELECT owner, counter FROM approver_keys WHERE id = ? AND revoked = 0", (evidence.key,))
    if not rows:
        raise ValueError("its key has been revoked")
    name, last = rows[0]
    ring.check_owner(tx, name)
    if not tx.execute("INSERT INTO spent_statements VALUES (?) ON CONFLICT DO NOTHING", (nonce,)):
        raise ValueError("it has been used before")
    if evidence.kind == "passkey":
        # A passkey that is synced between devices always gives 0.
        if (counter := passkey.counter_of(evidence.signed)) <= last and last:
            raise ValueError("its counter has not gone up, so the passkey may have been copied")
        tx.execute("UPDATE approver_keys SET counter = ? WHERE id = ?", (counter, evidence.key))
