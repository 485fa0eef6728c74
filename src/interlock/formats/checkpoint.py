"""Checkpoints: the size and root of a tree in a signed note (c2sp.org/tlog-checkpoint)."""

import re
from contextlib import suppress
from typing import NamedTuple

from interlock.formats.merkle import HASH_BYTES
from interlock.formats.note import NoteError, Signer, Verifier, from_base64, to_base64
from interlock.formats.succession import Succession, open_note


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes


def sign(size: int, root: bytes, signer: Signer, rotations: str = "") -> bytes:
    """The origin is the key's name. The lines of the rotations are the extension lines."""
    return signer.sign(f"{signer.verifier.name}\n{size}\n{to_base64(root)}\n{rotations}")


def _parse(text: str) -> Checkpoint:
    lines = re.fullmatch(r"(.+)\n(0|[1-9][0-9]{0,18})\n(.+)\n(?:.+\n)*", text)
    if not lines or len(root := from_base64(lines[3])) != HASH_BYTES:
        raise NoteError("its text is not an origin, a size and a root hash")
    return Checkpoint(lines[1], int(lines[2]), root)


def follow(note: bytes, pinned: Verifier) -> tuple[Checkpoint, Succession]:
    """Read a checkpoint that the pinned key or a successor signed. None is read without a signature."""
    text, succession = open_note(note, pinned)
    signed = _parse(text)
    if signed.origin != pinned.name:
        raise NoteError("its origin is not the name of its key")
    if succession.rotations and signed.size < succession.rotations[-1].size:
        raise NoteError("it is older than the key that signed it")
    return signed, succession


def verify(note: bytes, verifier: Verifier) -> Checkpoint:
    return follow(note, verifier)[0]


def verify_earlier(note: bytes, succession: Succession) -> Checkpoint:
    """Also one that a retired key signed in its time. Believe it only if the records give its root."""
    for rotation in succession.rotations:
        with suppress(NoteError):
            signed, then = follow(note, rotation.old)
            if then.current.vkey == rotation.old.vkey and signed.size < rotation.size:
                return signed
    return verify(note, succession.current)


def verify_cosigned(note: bytes, witness: Verifier) -> tuple[Checkpoint, int]:
    """What a witness saw, and when, in seconds since the epoch."""
    text, time = witness.open_cosigned(note)
    return _parse(text), time
