"""Signed notes (c2sp.org/signed-note) and cosignatures (c2sp.org/tlog-cosignature), with Ed25519 keys."""

import base64
import hashlib
import os
import re
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

MAX_BYTES = 2**20
MAX_SIGNATURES = 100

_ED25519 = b"\x01"
_COSIGNER = b"\x04"
COSIGNATURE_HEADER = "cosignature/v1\n"
_PRIVATE = "PRIVATE+KEY+"


class NoteError(ValueError):
    """A note or key is malformed, or a signature is wrong."""


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise NoteError("it has malformed base64") from None
    # The last character has spare bits, so several texts would otherwise pass for one.
    if to_base64(data) != text:
        raise NoteError("it has malformed base64")
    return data


def _split_key(text: str) -> tuple[str, str, bytes]:
    parts = re.fullmatch(r"([^+]*)\+([0-9a-fA-F]{8})\+(\S+)", text)
    if not parts:
        raise NoteError("a key is one line of the form NAME+ID+BASE64")
    key = from_base64(parts[3])
    if key[:1] != _ED25519 or len(key) != 33:
        raise NoteError("it is not an Ed25519 key")
    return parts[1], parts[2].lower(), key[1:]


class Verifier:
    """A public key with its name. `vkey` is its text form."""

    def __init__(self, name: str, public: bytes) -> None:
        if not re.fullmatch(r"[^\s+]+", name) or not name.isprintable():
            raise NoteError("a key's name must be printable, without spaces or plus signs")
        self.name = name
        self.id = hashlib.sha256(name.encode() + b"\n" + _ED25519 + public).digest()[:4]
        self.cosigner_id = hashlib.sha256(name.encode() + b"\n" + _COSIGNER + public).digest()[:4]
        self.vkey = f"{name}+{self.id.hex()}+{to_base64(_ED25519 + public)}"
        self._key = Ed25519PublicKey.from_public_bytes(public)

    @classmethod
    def parse(cls, vkey: str) -> Self:
        if vkey.startswith(_PRIVATE):
            raise NoteError("it is a private key, where the verifier key is wanted")
        name, key_id, public = _split_key(vkey)
        verifier = cls(name, public)
        verifier._check_id(key_id)
        return verifier

    def _check_id(self, key_id: str) -> None:
        if key_id != self.id.hex():
            raise NoteError("the key does not match its ID")

    def open(self, note: bytes) -> str:
        """Return the text of a note that this key signed. Other keys' signatures are ignored."""
        text, signatures = split_note(note)
        for signature in self._ours(signatures, self.id):
            self.check(signature, text.encode())
        return text

    def open_cosigned(self, note: bytes) -> tuple[str, int]:
        """Return the text of a note that this key cosigned, and when, in seconds since the epoch."""
        text, signatures = split_note(note)
        for signed in self._ours(signatures, self.cosigner_id):
            if (time := int.from_bytes(signed[:8], "big")) >= 2**63:
                raise NoteError("its cosignature's time is out of range")
            self.check(signed[8:], _cosigned_message(text, time))
        return text, time

    def _ours(self, signatures: list[tuple[str, bytes]], key_id: bytes) -> list[bytes]:
        ours = [signed[4:] for name, signed in signatures if (name, signed[:4]) == (self.name, key_id)]
        if not ours:
            raise NoteError(f"it is not signed by the key {self.name}+{self.id.hex()}")
        return ours

    def check(self, signature: bytes, message: bytes) -> None:
        try:
            self._key.verify(signature, message)
        except InvalidSignature:
            raise NoteError("its signature does not match its text") from None


class Signer:
    """A private key with its name."""

    def __init__(self, name: str, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.verifier = Verifier(name, self._key.public_key().public_bytes_raw())

    @classmethod
    def generate(cls, name: str) -> Self:
        return cls(name, os.urandom(32))

    @classmethod
    def parse(cls, private_text: str) -> Self:
        if not private_text.startswith(_PRIVATE):
            raise NoteError(f"a private key starts with {_PRIVATE}")
        name, key_id, seed = _split_key(private_text.removeprefix(_PRIVATE))
        signer = cls(name, seed)
        signer.verifier._check_id(key_id)
        return signer

    def private_text(self) -> str:
        key = to_base64(_ED25519 + self._key.private_bytes_raw())
        return f"{_PRIVATE}{self.verifier.name}+{self.verifier.id.hex()}+{key}"

    def sign(self, text: str) -> bytes:
        _check_text(text)
        signature = to_base64(self.verifier.id + self._key.sign(text.encode()))
        return f"{text}\n— {self.verifier.name} {signature}\n".encode()

    def sign_bytes(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def cosign(self, note: bytes, time: int) -> bytes:
        """The note with one more signature line. `time` is in seconds since the epoch."""
        signature = self._key.sign(_cosigned_message(split_note(note)[0], time))
        signed = to_base64(self.verifier.cosigner_id + time.to_bytes(8, "big") + signature)
        return note + f"— {self.verifier.name} {signed}\n".encode()


def _cosigned_message(text: str, time: int) -> bytes:
    return f"{COSIGNATURE_HEADER}time {time}\n{text}".encode()


def _check_text(text: str) -> None:
    if re.search(r"[\x00-\x09\x0b-\x1f]", text):
        raise NoteError("it has a control character, such as a tab or a carriage return")
    if not text.endswith("\n"):
        raise NoteError("it does not end with a newline")


def split_note(note: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    if len(note) > MAX_BYTES:
        raise NoteError("it is too large to be a signed note")
    try:
        whole = note.decode()
    except UnicodeDecodeError:
        raise NoteError("it is not UTF-8 text") from None
    _check_text(whole)
    text, gap, block = whole.rpartition("\n\n")
    lines = block.split("\n")[:-1]
    if not gap or not 0 < len(lines) <= MAX_SIGNATURES:
        raise NoteError(f"it must end with an empty line and 1 to {MAX_SIGNATURES} signature lines")
    signatures = []
    for line in lines:
        parts = re.fullmatch(r"— ([^\s+]+) (\S{8,})", line)
        if not parts:
            raise NoteError("a signature line is not of the form '— NAME BASE64'")
        signatures.append((parts[1], from_base64(parts[2])))
    return text + "\n", signatures
