"""What an approver's key signs, and how that is checked: by the gate at once, and by an auditor later."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from interlock.formats import canonical, passkey, sshsig
from interlock.formats.note import from_base64
from interlock.model.evidence import Evidence, KeyKind

ENROLMENT, REVOCATION = "enrolment", "revocation"
NAMESPACE = "interlock-approval"
OPINION, OPINION_NAMESPACE = "opinion", "interlock-opinion"


class Statement(Struct, frozen=True, forbid_unknown_fields=True):
    purpose: Literal["interlock-approval-v1"]
    ledger: str
    action: str
    subject: str
    approver: str
    nonce: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    expires: int


class Enrolment(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The fields of an enrolment's record."""

    owner: str
    kind: KeyKind
    public_key: str
    """In base64: a passkey's COSE key, or a signing key in SSH's form."""
    by: str
    origin: str = ""
    credential: str = ""

    @property
    def id(self) -> str:
        return key_id(from_base64(self.public_key))


class Opinion(Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of what a panel's member has said. Its own namespace keeps it from serving as a yes."""

    by: str
    model: str
    subject: str
    answer: Literal["approve", "reject", "none"]
    tokens: int = 0
    key: str = ""
    signature: str = ""
    """Only `none` has no key and signature."""

    def signed_text(self, action: str) -> str:
        return canonical.encode([action, self.subject, self.by, self.model, self.answer]).decode()

    def check(self, action: str, key: Enrolment) -> None:
        signature, text = sshsig.unarmour(self.signature), self.signed_text(action).encode()
        sshsig.verify(from_base64(key.public_key), signature, text, OPINION_NAMESPACE)


def key_id(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()


def challenge_of(statement: str) -> bytes:
    return hashlib.sha256(statement.encode()).digest()


def read_statement(text: str) -> Statement:
    try:
        statement = msgspec.convert(canonical.decode(text), Statement)
    except ValueError as error:
        raise ValueError(f"its statement is not an approval's ({error})") from error
    if canonical.encode(statement) != text.encode():
        raise ValueError("its statement is not in canonical form")
    return statement


def check_signed(evidence: Evidence, key: Enrolment) -> None:
    """That this key signed the statement, whatever that says."""
    public_key, parts = from_base64(key.public_key), sorted(evidence.signed)
    if evidence.kind == key.kind == "passkey" and parts == list(passkey.ASSERTION_PARTS):
        passkey.check_assertion(public_key, evidence.signed, challenge_of(evidence.statement), key.origin)
    elif evidence.kind == key.kind == "signature" and parts == ["signature"]:
        signature = sshsig.unarmour(evidence.signed["signature"])
        sshsig.verify(public_key, signature, evidence.statement.encode(), NAMESPACE)
    else:
        raise ValueError("it does not have the form that its key signs in")


def check_covers(
    statement: Statement, *, ledger: str, action: str, subject: object, approver: object, time: int
) -> None:
    """That the statement says yes to exactly this."""
    if statement.ledger != ledger:
        raise ValueError("it was made for another ledger")
    if statement.action != action:
        raise ValueError("it was made for another action")
    if statement.subject != subject:
        raise ValueError("it was made for other content, or for other paths left out")
    if statement.approver != approver:
        raise ValueError(f"it was made for the approver {statement.approver!r}, not for {approver!r}")
    if statement.expires <= time:
        raise ValueError("its statement has expired")
