"""From docs/approver-keys.md: "The format". Every tree and checkpoint here is sound."""

import base64
import hashlib
import json
import textwrap

from conformance.authoring.by_hand import (
    KEY,
    NEXT,
    STRANGER,
    TIME,
    Key,
    b64,
    chain,
    checkpoint,
    compact,
    export,
    record,
    refused,
    rotated,
    rotation,
    sha,
    valid,
)
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

ACTION, SUBJECT = sha("deploy").hex(), sha("subject").hex()
ORIGIN = "https://gate.example.com"


def _strings(*parts):
    return b"".join(len(part).to_bytes(4, "big") + part for part in parts)


def _url64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class SigningKey:
    kind, more = "signature", ()

    def __init__(self, owner):
        self.owner, self.key = owner, Key(owner)
        self.public = _strings(b"ssh-ed25519", self.key.public)

    def sign(self, statement, namespace=b"interlock-approval", digest="sha512"):
        head = _strings(namespace, b"", digest.encode())
        raw = self.key.sign(b"SSHSIG" + head + _strings(hashlib.new(digest, statement.encode()).digest()))
        blob = b"SSHSIG\0\0\0\1" + _strings(self.public) + head + _strings(_strings(b"ssh-ed25519", raw))
        lines = [
            "-----BEGIN SSH SIGNATURE-----",
            *textwrap.wrap(b64(blob), 70),
            "-----END SSH SIGNATURE-----",
        ]
        return {"signature": "\n".join(lines) + "\n"}


class Passkey:
    kind, more = "passkey", (("origin", ORIGIN), ("credential", "AAECAw"))

    def __init__(self, owner, es256=False):
        self.owner = owner
        if es256:
            private = ec.derive_private_key(int.from_bytes(sha(owner)[:31]), ec.SECP256R1())
            point = private.public_key().public_numbers()
            self.public = bytes.fromhex(f"a5 0102 0326 2001 215820{point.x:064x} 225820{point.y:064x}")
            self.raw = lambda data: private.sign(data, ec.ECDSA(SHA256(), deterministic_signing=True))
        else:
            self.public = bytes.fromhex("a4 0101 0327 2006 215820") + Key(owner).public
            self.raw = Key(owner).sign

    def sign(self, statement, host="gate.example.com", flags=0x05, **client):
        usual = {"type": "webauthn.get", "challenge": _url64(sha(statement)), "origin": ORIGIN}
        client_data = json.dumps(usual | client).encode()
        device_data = sha(host) + bytes([flags, 0, 0, 0, 0])
        return {
            "authenticatorData": _url64(device_data),
            "clientDataJSON": _url64(client_data),
            "signature": _url64(self.raw(device_data + sha(client_data))),
        }


ANN, BOB, CY, DI = SigningKey("ann"), SigningKey("bob"), Passkey("cy"), Passkey("di", es256=True)


def enrol(key):
    fields = {"owner": key.owner, "by": "operator:demo", "kind": key.kind, "public_key": b64(key.public)}
    return record("enrolment", sha(key.public).hex(), fields | dict(key.more))


def _revoke(key):
    return record("revocation", sha(key.public).hex(), {"by": "operator:demo"})


def statement(key, **changes):
    usual = {"action": ACTION, "approver": key.owner, "expires": TIME + 60_000, "ledger": KEY.vkey}
    usual |= {"nonce": sha(key.owner)[:16].hex(), "purpose": "interlock-approval-v1", "subject": SUBJECT}
    return compact(usual | changes)


def yes(key, text=None, signed=None, kind="approval", **fields):
    text = text or statement(key)
    evidence = {
        "kind": key.kind,
        "key": sha(key.public).hex(),
        "statement": text,
        "signed": signed or key.sign(text),
    }
    return record(
        kind, ACTION, {"by": key.owner, "subject": SUBJECT, "needs": key.kind, "evidence": evidence} | fields
    )


def _ledger(*records):
    return export(chain(records))


def _by(key, *args, **keys):
    return _ledger(enrol(key), yes(key, *args, **keys))


MEMBERS = [SigningKey(f"panel:review:{name}") for name in ("safety", "intent", "cost")]
PANELS = {"review": {"approvers": [each.owner for each in MEMBERS[:2]], "quorum": 2}}


def _opinion(key, signed="approve", namespace=b"interlock-opinion"):
    text = compact([ACTION, SUBJECT, key.owner, "small", signed])
    fields = {"by": key.owner, "model": "small", "subject": SUBJECT, "answer": "approve", "tokens": 9}
    return record("opinion", ACTION, fields | {"key": sha(key.public).hex(), **key.sign(text, namespace)})


def _panels():
    def sitting(*records):
        return _ledger(*map(enrol, MEMBERS), *records)

    first, second, outsider = MEMBERS
    vote, last = yes(first, kind="vote", panels=PANELS), yes(second, panels=PANELS)
    whole = sitting(_opinion(first), _opinion(second), vote, last)
    yield valid("panel: a quorum", whole, signed={first.owner: 1, second.owner: 1}, unsigned=0)
    silent = {"by": first.owner, "model": "small", "subject": SUBJECT, "answer": "none"}
    yield valid("panel: no answer", sitting(record("opinion", ACTION, silent)), signed={}, unsigned=0)
    yield refused("panel: too few votes", sitting(last), "too few")
    again = yes(first, statement(first, nonce="0" * 32), panels=PANELS)
    yield refused("panel: one member twice", sitting(vote, again), "too few")
    yield refused(
        "panel: a vote from outside", sitting(yes(outsider, kind="vote", panels=PANELS), last), "too few"
    )
    other = sha("other").hex()
    elsewhere = yes(first, statement(first, subject=other), kind="vote", subject=other, panels=PANELS)
    yield refused("panel: a vote on another subject", sitting(elsewhere, last), "too few")
    yield refused("panel: none is named", sitting(yes(first)), "lacks its panel")
    bare = record("vote", ACTION, {"by": first.owner, "subject": SUBJECT, "panels": PANELS})
    yield refused("panel: an unsigned vote", sitting(bare), "its signature")
    yield refused("panel: an opinion is turned round", sitting(_opinion(first, "reject")), "does not match")
    misplaced = _opinion(first, namespace=b"interlock-approval")
    yield refused("panel: an opinion in another namespace", sitting(misplaced), "namespace")
    yield refused("panel: an opinion's key is not enrolled", _ledger(_opinion(first)), "not enrolled")


def vectors():
    def good(name, given, unsigned=0, **signed):
        return valid(name, given, signed=signed, unsigned=unsigned)

    anns, cys = statement(ANN), statement(CY)
    yield good("a signing key", _by(ANN), ann=1)
    yield good("a signature over SHA-256", _by(ANN, signed=ANN.sign(anns, digest="sha256")), ann=1)
    yield good("an Ed25519 passkey", _by(CY), cy=1)
    yield good("an ES256 passkey", _by(DI), di=1)
    yield good("a passkey where a signature is needed", _by(CY, needs="signature"), cy=1)
    yield good(
        "a vote and an approval",
        _ledger(enrol(ANN), enrol(BOB), yes(ANN, kind="vote"), yes(BOB)),
        ann=1,
        bob=1,
    )
    yield good("no key is needed or used", _ledger(record("approval", ACTION, {"by": "ann"})), unsigned=1)
    yield good("the key is revoked afterwards", _ledger(enrol(ANN), yes(ANN), _revoke(ANN)), ann=1)
    yield good("in its last millisecond", _by(ANN, statement(ANN, expires=TIME + 2)), ann=1)
    lines = chain([enrol(ANN), yes(ANN), rotated()])
    yield good(
        "the ledger's key is rotated since",
        export(lines, checkpoint(lines, NEXT, rotation(lines)), NEXT),
        ann=1,
    )

    yield refused(
        "a key is needed and none used",
        _ledger(record("approval", ACTION, {"by": "ann", "needs": "signature"})),
        "lacks the signature",
    )
    yield refused("a signing key where a passkey is needed", _by(ANN, needs="passkey"), "lacks the passkey")
    yield refused("the key is not enrolled", _ledger(yes(ANN)), "not enrolled")
    yield refused("the key is enrolled afterwards", _ledger(yes(ANN), enrol(ANN)), "not enrolled")
    yield refused(
        "the key is someone else's", _by(ANN, statement(ANN, approver="bob"), by="bob"), "not enrolled"
    )
    yield refused("the key was revoked", _ledger(enrol(ANN), _revoke(ANN), yes(ANN)), "revoked")
    yield refused("a key is enrolled twice", _ledger(enrol(ANN), _revoke(ANN), enrol(ANN)), "enrolled before")
    yield refused(
        "an enrolment has another key's id",
        _ledger(enrol(ANN) | {"action": sha(BOB.public).hex()}),
        "another id",
    )
    for name, changes, because in [
        ("another action", {"action": sha("other").hex()}, "another action"),
        ("another subject", {"subject": sha("other").hex()}, "other content"),
        ("another approver", {"approver": "bob"}, "for the approver"),
        ("another ledger", {"ledger": STRANGER.vkey}, "another ledger"),
        ("another purpose", {"purpose": "interlock-sign-in-v1"}, "purpose"),
        ("expired", {"expires": TIME + 1}, "expired"),
        ("a short nonce", {"nonce": "ab"}, "nonce"),
        ("a nonce with a final newline", {"nonce": "ab" * 16 + "\n"}, "nonce"),
        ("one member more", {"remember": True}, "remember"),
    ]:
        yield refused(f"statement: {name}", _by(ANN, statement(ANN, **changes)), because)
    yield refused("statement: not canonical", _by(ANN, anns.replace(",", ", ")), "canonical form")
    yield refused(
        "statement: used twice", _ledger(enrol(ANN), yes(ANN, kind="vote"), yes(ANN)), "used before"
    )
    other = statement(ANN, expires=TIME + 9)
    yield refused("signature: of another statement", _by(ANN, signed=ANN.sign(other)), "does not match")
    yield refused("signature: by another key", _by(ANN, signed=BOB.sign(anns)), "another key")
    yield refused("signature: another namespace", _by(ANN, signed=ANN.sign(anns, b"git")), "namespace")
    yield refused("signature: a passkey's form", _by(ANN, signed=CY.sign(anns)), "form")
    yield refused("a vote is checked too", _by(ANN, signed=BOB.sign(anns), kind="vote"), "valid vote")
    for name, signed, because in [
        ("another challenge", CY.sign(other), "challenge"),
        ("another origin", CY.sign(cys, origin=f"{ORIGIN}:8443"), "origin"),
        ("another host", CY.sign(cys, host="example.com"), "RP ID"),
        ("a registration", CY.sign(cys, type="webauthn.create"), "type"),
        ("in another site's frame", CY.sign(cys, crossOrigin=True), "frame"),
        ("the user is not verified", CY.sign(cys, flags=0x01), "verif"),
        ("the user is not present", CY.sign(cys, flags=0x04), "present"),
        ("by another key", Passkey("eve").sign(cys), "signature"),
    ]:
        yield refused(f"passkey: {name}", _by(CY, signed=signed), because)
    yield from _panels()
