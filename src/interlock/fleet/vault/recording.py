"""A run's raw output, encrypted as it comes.

A file is a series of parts, one for each `Recording`. A part is a frame that holds its salt, and then
AES-GCM frames, each numbered by its nonce. A frame is a kind (1 byte), a length (4) and the data.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from interlock.fleet.vault import retention
from interlock.fleet.vault.keys import key_for
from interlock.gate.home import Home
from interlock.model.errors import InterlockError

STREAMS = {"stdout": 1, "stderr": 2}
CUT = 3
"""The kind of the frame after which output was no longer kept."""
_SALT = 0
_HEAD = struct.Struct(">BI")


def _cipher(home: Home, run: str, salt: bytes) -> AESGCM:
    return AESGCM(key_for(home, b"output " + run.encode() + salt))


class Recording:
    def __init__(self, home: Home, run: str) -> None:
        os.makedirs(retention.folder(home), 0o700, exist_ok=True)
        self._path = f"{retention.folder(home)}/{run}"
        self._cipher, self._frames = _cipher(home, run, salt := os.urandom(16)), 0
        self.size = 0
        self.is_cut = False
        self._append(_SALT, salt, os.O_CREAT)

    def add(self, stream: str, chunk: bytes) -> None:
        if self.is_cut:
            return
        room = max(0, retention.MOST_RUN_BYTES - self.size)
        self._seal(STREAMS[stream], chunk[:room])
        if len(chunk) > room:
            self._seal(CUT, b"")
            self.is_cut = True

    def _seal(self, kind: int, data: bytes) -> None:
        self._append(kind, self._cipher.encrypt(self._frames.to_bytes(12), data, bytes([kind])))
        self._frames += 1

    def _append(self, kind: int, data: bytes, flags: int = 0) -> None:
        """Opened each time, so that no command inherits it and an erased file stays erased."""
        with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | flags, 0o600), "wb") as file:
            self.size += file.write(_HEAD.pack(kind, len(data)) + data)


def find(home: Home, prefix: str) -> str:
    """The run, by the start of its own id or of the id of its action on this node."""
    retention.prepare(home)
    prefix, kept = prefix.strip().lower(), set()
    with suppress(FileNotFoundError):
        kept = set(os.listdir(retention.folder(home)))
    linked = home.store.query(
        "SELECT run FROM vault_runs WHERE action >= ? AND action < ?", (prefix, prefix + "g")
    )
    runs = {run for run in kept if run.startswith(prefix)} | kept.intersection(row[0] for row in linked)
    runs = {
        run for run in runs if prefix and not retention.is_expired(os.stat(f"{retention.folder(home)}/{run}"))
    }
    if not runs:
        raise InterlockError(
            f"no output is kept for an id that starts with {prefix!r}",
            hint="Run this on the node that ran it, where `interlock log` lists the ids. "
            f"Output goes after {retention.DAYS} days, when the store is full, and with `ledger erase`.",
        )
    if len(runs) > 1:
        raise InterlockError(f"more than one id starts with {prefix!r}", hint="Give more of it.")
    return runs.pop()


def read(home: Home, run: str) -> Iterator[tuple[int, bytes]]:
    """Each piece with its kind, in the order in which they came."""
    damaged = InterlockError(
        "the rest of this output is damaged, or was stored under another key",
        hint="A backup of the node's home has the output and its vault.key.",
    )
    cipher, frames = None, 0
    with open(f"{retention.folder(home)}/{run}", "rb") as file:
        while head := file.read(_HEAD.size):
            kind, size = _HEAD.unpack(head.ljust(_HEAD.size, b"\xff"))
            data = file.read(min(size, 2 * retention.MOST_RUN_BYTES))
            if kind == _SALT and len(data) == size == 16:
                cipher, frames = _cipher(home, run, data), 0
                continue
            if cipher is None:
                raise damaged
            try:
                yield kind, cipher.decrypt(frames.to_bytes(12), data, bytes([kind]))
            except InvalidTag:
                raise damaged from None
            frames += 1
