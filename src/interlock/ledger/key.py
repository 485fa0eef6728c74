"""The signing key's file.

A new key is written under a pending name, and takes its real name once the ledger's first checkpoint is
durable. So a crash at the start leaves a pending key, whereas a real key without a checkpoint means that
the database was emptied.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock.formats.note import Signer
from interlock.model.errors import LedgerError, VerificationError
from interlock.store.database import UNWRITABLE_HINT, sync_folder

RESTORE_HINT = "restore it from a backup; or, to start a new ledger, move Interlock's home aside"


class KeyFile:
    def __init__(self, home: Path) -> None:
        self.path = home / "ledger.key"
        self._pending = home / "ledger.key.new"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LedgerError(f"cannot use the ledger's key: {error}", hint=UNWRITABLE_HINT) from error

    def create(self) -> Signer:
        """Call this only under the write lock, for a ledger that has no checkpoint."""
        signer = Signer.generate(f"interlock/{os.urandom(8).hex()}")
        with self._reporting():
            self._pending.unlink(missing_ok=True)
            with open(self._pending, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(f"{signer.private_text()}\n".encode())
                file.flush()
                os.fsync(file.fileno())
            sync_folder(self.path.parent)
        return signer

    def load(self) -> Signer:
        """Call this only for a ledger whose first checkpoint is committed."""
        with self._reporting():
            if not self.path.exists():
                with suppress(FileNotFoundError):  # another process was quicker, or the key is lost
                    self._pending.rename(self.path)
                    sync_folder(self.path.parent)
            try:
                return Signer.parse(self.path.read_text("utf-8-sig").strip())
            except FileNotFoundError:
                problem = "is missing"
            except ValueError:
                problem = "is damaged"
        raise VerificationError(f"the ledger's signing key {self.path} {problem}", hint=RESTORE_HINT)
