"""Details: what a record is about, kept beside it so that they can be erased."""

import os
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec

from interlock.formats import secrets
from interlock.formats.canonical import MAX_BYTES, MAX_DEPTH
from interlock.formats.personal import may_hold_personal, scrub_personal, scrub_personal_words
from interlock.formats.secret_marks import mark_for
from interlock.model.errors import LedgerError, LimitError

_SALT_BYTES = 16
_PLACES = ("path", "paths", "cwd", "workspace", "host")
"""Replay and undo go by these, so only secrets are taken out of them."""


def _builtin(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else os.fsdecode(value)


_encoder = msgspec.json.Encoder(enc_hook=_builtin)


def seal(details: Mapping[str, Any]) -> bytes:
    """The bytes to store: a salt, so that the digest confirms no guess, then the scrubbed JSON."""
    try:
        text = _encode_if_clean(details) or _encoder.encode(
            _clean(msgspec.to_builtins(details, enc_hook=_builtin), "", MAX_DEPTH)
        )
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        raise LedgerError(f"cannot record these details: {error}", hint="Pass only JSON's types.") from error
    if len(text) > MAX_BYTES:
        raise LimitError(
            f"the action's details are larger than {MAX_BYTES // 2**20} MiB",
            hint="Split it into smaller ones.",
        )
    return os.urandom(_SALT_BYTES) + text


def digest(sealed: bytes) -> str:
    return sha256(sealed).hexdigest()


def unseal(sealed: bytes) -> dict[str, Any]:
    details: dict[str, Any] = msgspec.json.decode(memoryview(sealed)[_SALT_BYTES:])
    return details


def _encode_if_clean(details: Mapping[str, Any]) -> bytes | None:
    """Most details need no cleaning, and one look at their JSON shows it."""
    try:
        text = _encoder.encode(details)
    except UnicodeEncodeError:
        return None
    may_be_deep = text.count(b"[") + text.count(b"{") > MAX_DEPTH
    plain = text.decode()
    return None if may_be_deep or secrets.may_hold_secret(plain) or may_hold_personal(plain) else text


def _too_deep() -> LimitError:
    return LimitError(
        f"the action's details are nested more than {MAX_DEPTH} levels deep", hint="Flatten them."
    )


def _well_formed(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _clean(value: Any, key: str, room: int) -> Any:
    if isinstance(value, (str, int)) and secrets.is_secret_entry(key, str(value)):
        return mark_for(str(value))
    if isinstance(value, str):
        text = secrets.scrub_script(value) if key == "script" else secrets.scrub(value)
        return _well_formed(text if key in _PLACES else scrub_personal(text))
    if isinstance(value, int) and scrub_personal(secrets.conceal(str(value))) != str(value):
        return value if key == "expires" else secrets.REDACTED
    if not isinstance(value, (dict, list, tuple)):
        return value
    if not room:
        raise _too_deep()
    if isinstance(value, dict):
        return _clean_object(value, room - 1)
    if key == "argv" and all(isinstance(word, str) for word in value):
        return [_well_formed(word) for word in scrub_personal_words(secrets.scrub_words(value))]
    return [_clean(member, key, room - 1) for member in value]


def _clean_object(value: dict[Any, Any], room: int) -> dict[str, Any]:
    cleaned: dict[str, Any] = {}
    for key, member in value.items():
        name = _well_formed(secrets.scrub(str(key)))
        while name in cleaned:  # cleaning can make two keys alike, and neither entry may vanish
            name = f"{name} ({len(cleaned)})"
        cleaned[name] = _clean(member, str(key), room)
    return cleaned
