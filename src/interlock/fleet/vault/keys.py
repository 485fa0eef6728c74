"""The vault's one key, from which the others are derived."""

import hmac
import os
import tempfile
from contextlib import suppress

from interlock.gate.home import Home
from interlock.model.errors import InterlockError

_BYTES = 32


def key_for(home: Home, purpose: bytes) -> bytes:
    path = f"{home.path}/vault.key"
    if not os.path.exists(path):
        with tempfile.NamedTemporaryFile(dir=home.path, prefix=".vault") as draft:
            draft.write(os.urandom(_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # another worker was first
                os.link(draft.name, path)
    with open(path, "rb") as file:
        key = file.read()
    if len(key) != _BYTES:
        raise InterlockError(
            "the node's vault.key is damaged",
            hint="Restore it from a backup, or remove it and lose the stored output and placeholders.",
        )
    return hmac.digest(key, purpose, "sha256")
