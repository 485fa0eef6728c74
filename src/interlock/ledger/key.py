"""The signing key's file.

A new key is written under a pending name, and takes its real name once its first checkpoint is durable. So a
crash leaves a pending key, whereas a real key without a checkpoint means that the database was emptied.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock.formats.note import Signer
from interlock.model.errors import LedgerError, VerificationError
from interlock.store.database import UNWRITABLE_HINT, sync_folder

RESTORE_HINT = "Restore it from a backup; or, to start a new ledger, move Interlock's home aside."


def _read(path: Path) -> Signer:
    try:
        return Signer.parse(path.read_text("utf-8-sig").strip())
    except FileNotFoundError:
        problem = "is missing"
    except ValueError:
        problem = "is damaged"
    raise VerificationError(f"the ledger's signing key {path} {problem}", hint=RESTORE_HINT)


class KeyFile:
    def __init__(self, home: Path) -> None:
        self.path = home / "ledger.key"
        self._first = home / "ledger.key.new"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LedgerError(f"cannot use the ledger's key: {error}", hint=UNWRITABLE_HINT) from error

    def _save(self, signer: Signer, path: Path) -> None:
        from interlock.store.files import write_new

        with self._reporting():
            path.unlink(missing_ok=True)
            write_new(path, f"{signer.private_text()}\n".encode())
            sync_folder(self.path.parent)

    def create(self) -> Signer:
        """Call this only under the write lock, for a ledger that has no checkpoint."""
        self._save(signer := Signer.generate(f"interlock/{os.urandom(8).hex()}"), self._first)
        return signer

    def successor_path(self, key_id: str) -> Path:
        """Each has a name of its own, so that of two rotations at once neither can replace the other's."""
        return self.path.with_name(f"{self.path.name}.{key_id}")

    def create_successor(self, name: str) -> Signer:
        signer = Signer.generate(name)
        self._save(signer, self.successor_path(signer.verifier.id.hex()))
        return signer

    def load_successor(self, key_id: str) -> Signer:
        with self._reporting():
            signer = _read(path := self.successor_path(key_id))
        if signer.verifier.id.hex() != key_id:
            raise LedgerError(f"{path} holds another key than {key_id}", hint="Copy it again.")
        return signer

    def adopt(self, signer: Signer) -> None:
        """Destroy the retired key. Call this only once a checkpoint that its successor signed is durable."""
        self._take_name(self.successor_path(signer.verifier.id.hex()))

    def _take_name(self, pending: Path) -> None:
        # Not found: another process was quicker, or the key is lost.
        with self._reporting(), suppress(FileNotFoundError):
            pending.replace(self.path)
            sync_folder(self.path.parent)

    def load(self) -> Signer:
        """Call this only for a ledger whose first checkpoint is committed."""
        with self._reporting():
            if not self.path.exists():
                self._take_name(self._first)
            return _read(self.path)
