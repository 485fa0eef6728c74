"""Stores secrets in Interlock's home, one private file each."""

import os
import re
from contextlib import suppress

from interlock.formats.secret_forms import SHORTEST
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import operator_action, record_operator_action
from interlock.model.errors import InterlockError
from interlock.policy.terms import SECRET_NAME
from interlock.store.files import drafted

MOST_BYTES = 64 << 10


def check_name(name: str) -> None:
    if not re.fullmatch(SECRET_NAME, name):
        raise InterlockError(
            "a secret's name has up to 100 letters, digits, '_', '.' or '-', and starts with a letter or '_'",
            hint="Give the name alone. The value is asked for, or read from stdin.",
        )


def set_secret(home: Home, place: Place, name: str, value: bytes) -> None:
    check_name(name)
    # One line comes with whatever `echo` or an editor put around it. Anything else stays exact.
    line = value.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    with suppress(UnicodeDecodeError):
        value = line if line.decode().isprintable() else value
    if len(value) > MOST_BYTES:
        raise InterlockError(f"the value is larger than {MOST_BYTES >> 10} KiB", hint="Store the key alone.")
    if len(value.strip()) < SHORTEST:
        raise InterlockError(
            f"the value has fewer than {SHORTEST} characters, so it could not be told from ordinary output",
            hint="Give a longer one.",
        )
    os.makedirs(home.secrets_folder, 0o700, exist_ok=True)
    with drafted(path := f"{home.secrets_folder}/{name}", value) as draft:
        record_operator_action(home, operator_action(place, f"secret set {name}"))
        os.replace(draft, path)


def remove_secret(home: Home, place: Place, name: str) -> None:
    if name not in home.secrets():
        raise InterlockError(f"no secret is named {name!r}", hint="`interlock secret list` has the names.")
    record_operator_action(home, operator_action(place, f"secret remove {name}"))
    os.unlink(f"{home.secrets_folder}/{name}")
