"""The vault's one key, from which the others are derived."""

import hmac
import os

from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.store.files import write_once

_BYTES = 32


def key_for(home: Home, purpose: bytes) -> bytes:
    path = f"{home.path}/vault.key"
    if not os.path.exists(path):
        write_once(path, os.urandom(_BYTES))
    with open(path, "rb") as file:
        key = file.read()
    if len(key) != _BYTES:
        raise InterlockError(
            "the node's vault.key is damaged",
            hint="Restore it from a backup, or remove it and lose the stored output and placeholders.",
        )
    return hmac.digest(key, purpose, "sha256")
