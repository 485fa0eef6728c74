"""A certificate's format, and its verification offline. Pure: the caller brings the key and the time."""

import hashlib
import json
from typing import Any

import msgspec
from msgspec import Struct

from interlock.autonomy.assessment import AUTHORIZING
from interlock.gate.records import digest
from interlock.ledger import open_signed, verify_receipt
from interlock.model.approval import is_member
from interlock.model.errors import VerificationError
from interlock.model.receipt import Receipt

HEADER = "interlock-certificate/v1\n"
_HINT = "Rely only on a certificate as `interlock autonomy show ID --json` prints it, with its ledger's key."


class CertificateError(VerificationError):
    """A certificate authorizes nothing."""

    def __init__(self, problem: str, *, hint: str = _HINT) -> None:
        super().__init__(f"the certificate {problem}", hint=hint)


class Certificate(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is signed."""

    agent: str
    rule: str
    rule_hash: str
    workspace: str
    """Whose policy has that rule."""
    level: str
    assessment: str
    scope: str
    """This and `assessment` are digests."""
    checkpoint: str
    """The one at which the assessment was computed."""
    by: str
    issued: int
    expires: int
    nonce: str

    def text(self) -> str:
        return f"{HEADER}{json.dumps(msgspec.to_builtins(self), sort_keys=True, separators=(',', ':'))}\n"

    def check_time(self, now: int) -> None:
        if now >= self.expires:
            raise CertificateError("has expired", hint="`interlock autonomy promote` issues another.")
        if now < self.issued:
            raise CertificateError("is not valid yet", hint="Check this machine's clock.")


class Document(Struct, frozen=True, forbid_unknown_fields=True):
    """A certificate as it is handed to an auditor."""

    note: str
    assessment: dict[str, Any]


class _Evidence(Struct):
    receipts: list[Receipt]


class _Assessment(Struct):
    """The members that are checked. The digest covers the others."""

    agent: str
    rule: str
    rule_hash: str
    level: str
    checkpoint: str
    scope: dict[str, Any]
    evidence: list[_Evidence]


def id_of(note: bytes) -> str:
    return hashlib.sha256(note).hexdigest()


def open_note(note: bytes, key: str) -> Certificate:
    """Whatever the time is."""
    try:
        text = open_signed(note, key)[0]
    except VerificationError as error:
        raise CertificateError(
            f"was forged or edited, or signed by another or a retired key ({error})"
        ) from error
    if not text.startswith(HEADER):
        raise CertificateError("is a signed text of another kind or version")
    try:
        certificate = msgspec.convert(json.loads(text.removeprefix(HEADER)), Certificate)
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"is malformed: {error}") from error
    if certificate.text() != text:  # or two readers could differ over a repeated member
        raise CertificateError("is not in its canonical form")
    if certificate.level not in AUTHORIZING:
        raise CertificateError(f"has the level {certificate.level}, which authorizes nothing")
    return certificate


def read_document(data: bytes) -> Document:
    try:
        return msgspec.convert(json.loads(data, object_pairs_hook=_once), Document)
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"is malformed: {error}") from error


def _once(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) != len(members):
        raise ValueError("a member is repeated")
    return found


def verify(document: Document, key: str, now: int) -> Certificate:
    """`now` is in milliseconds. Only the ledger can say whether the certificate has been revoked since."""
    certificate = open_note(document.note.encode(errors="replace"), key)
    certificate.check_time(now)
    try:
        assessment = msgspec.convert(document.assessment, _Assessment)
        is_bound = digest(document.assessment) == certificate.assessment
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"has a malformed assessment: {error}") from error
    if not is_bound:
        raise CertificateError("has another assessment than the one that was signed")
    if digest(assessment.scope) != certificate.scope:
        raise CertificateError("and its assessment differ in their scope")
    for name in ("agent", "rule", "rule_hash", "level", "checkpoint"):
        if getattr(assessment, name) != getattr(certificate, name):
            raise CertificateError(f"and its assessment differ in their {name}")
    if not assessment.evidence:
        raise CertificateError("has no evidence")
    for evidence in assessment.evidence:
        _check_evidence(evidence, certificate, key)
    return certificate


def _check_evidence(evidence: _Evidence, certificate: Certificate, key: str) -> None:
    try:
        records = [verify_receipt(receipt, key) for receipt in evidence.receipts]
    except VerificationError as error:
        raise CertificateError(f"has evidence that does not verify: {error}") from error
    own = {
        each.action
        for each in records
        if (each.kind, each.fields.get("agent")) == ("decision", certificate.agent)
    }
    done = {
        each.action for each in records if each.action in own and each.fields.get("outcome") == "committed"
    }
    if not done:
        raise CertificateError("has evidence that shows no successful action of its agent")
    # Or a yes to another agent could be put beside any success of this one.
    used = (
        each.fields.get(name) for each in records if each.action in done for name in ("approval", "question")
    )
    tied = done.union(id for id in used if isinstance(id, str))
    if not any(
        certificate.rule in each.fields.get("rules", ()) for each in records if each.action in own | tied
    ):
        raise CertificateError("has evidence that is not of its rule")
    yeses = (each for each in records if each.kind == "approval" or each.fields.get("verb") == "approve")
    if all(is_member(each.fields.get("by", "")) for each in yeses if each.action in tied):
        raise CertificateError("has evidence without a person's approval")
