"""Notes that carry their key's history, so that whoever pinned an earlier key can follow it to the signer.

Each rotation is one of the last lines of the note's text, signed by the key that it retires.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from interlock.formats.note import NoteError, Signer, Verifier, from_base64, split_note, to_base64

MAX_ROTATIONS = 200
HEADER = "interlock-rotation/v1\n"
_START = "rotation "


class Rotation(NamedTuple):
    size: int
    """The first tree that the new key signed. Its last record is the rotation's."""
    root: bytes
    old: Verifier
    new: Verifier


class Succession(NamedTuple):
    """A key's verified history."""

    current: Verifier
    rotations: tuple[Rotation, ...] = ()
    lines: str = ""

    @property
    def vkeys(self) -> list[str]:
        """Oldest first."""
        return [*(rotation.old.vkey for rotation in self.rotations), self.current.vkey]

    def then(self, size: int, root: bytes, old: Signer, new: Verifier) -> "Succession":
        line = f"{_START}{size} {to_base64(root)} {old.verifier.vkey} {new.vkey}"
        signature = old.sign_bytes(f"{HEADER}{self.lines}{line}\n".encode())
        return _read(f"{self.lines}{line} {to_base64(signature)}\n")


@lru_cache(maxsize=32)
def _read(lines: str) -> Succession:
    if lines.count("\n") > MAX_ROTATIONS:
        raise NoteError(f"a key can be rotated {MAX_ROTATIONS} times")
    rotations: list[Rotation] = []
    earlier = ""
    for line in lines.split("\n")[:-1]:
        parts = re.fullmatch(rf"({_START}([1-9][0-9]{{0,18}}) (\S+) (\S+) (\S+)) (\S+)", line)
        if not parts:
            raise NoteError("a rotation is malformed")
        step = Rotation(int(parts[2]), from_base64(parts[3]), *map(Verifier.parse, parts.group(4, 5)))
        if rotations and (step.old.vkey != rotations[-1].new.vkey or step.size <= rotations[-1].size):
            raise NoteError("a rotation does not follow the one before")
        rotations.append(step)
        if step.new.name != step.old.name or any(step.new.vkey == each.old.vkey for each in rotations):
            raise NoteError("a rotation leads to a retired key, or to another ledger's")
        step.old.check(from_base64(parts[6]), f"{HEADER}{earlier}{parts[1]}\n".encode())
        earlier += f"{line}\n"
    return Succession(rotations[-1].new, tuple(rotations), lines)


def split(text: str) -> tuple[str, str]:
    """A text, and the lines of its rotations."""
    own, found, lines = text.partition(f"\n{_START}")
    return (f"{own}\n", _START + lines) if found else (text, "")


def open_note(note: bytes, pinned: Verifier) -> tuple[str, Succession]:
    """The text of a note that the pinned key or a successor signed. No predecessor is believed."""
    text, lines = split(split_note(note)[0])
    succession = _read(lines) if lines else Succession(pinned)
    signer = succession.current if pinned.vkey in succession.vkeys else pinned
    signer.open(note)
    if signer is not succession.current:
        raise NoteError("its rotations do not lead to the key that signed it")
    return text, succession
