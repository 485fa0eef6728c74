"""Checkpoints: the size and root of a tree in a signed note (c2sp.org/tlog-checkpoint)."""

import re
from typing import NamedTuple

from interlock.formats.merkle import HASH_BYTES
from interlock.formats.note import NoteError, Signer, Verifier, from_base64, to_base64


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes


def sign(size: int, root: bytes, signer: Signer) -> bytes:
    """The origin is the key's name."""
    return signer.sign(f"{signer.verifier.name}\n{size}\n{to_base64(root)}\n")


def verify(note: bytes, verifier: Verifier) -> Checkpoint:
    """The only way to read a checkpoint, so that none is used without its signature."""
    lines = re.fullmatch(r"(.+)\n(0|[1-9][0-9]{0,18})\n(.+)\n(?:.+\n)*", verifier.open(note))
    if not lines or len(root := from_base64(lines[3])) != HASH_BYTES:
        raise NoteError("its text is not an origin, a size and a root hash")
    if lines[1] != verifier.name:
        raise NoteError("its origin is not the name of its key")
    return Checkpoint(lines[1], int(lines[2]), root)
