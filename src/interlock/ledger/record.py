"""A record: its envelope as it is hashed, and the form in which callers read it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from interlock.formats import canonical
from interlock.ledger import details as sealing
from interlock.model.errors import LedgerError, LimitError, VerificationError
from interlock.store import Transaction

VERSION = 1
MAX_RECORD_BYTES = 2**20
_MAX_NAME = 256
_MAX_FIELDS_BYTES = MAX_RECORD_BYTES - 2048

ERASE = "erase"
"""A record of this kind explains why earlier records of its action have no details."""

TAMPERED_HINT = "Keep this copy as evidence, and compare it with a backup or an earlier export."


class Record(Struct, frozen=True):
    index: int
    time: int
    """Milliseconds since the epoch."""
    kind: str
    action: str
    fields: dict[str, Any]
    details: dict[str, Any] | None
    """None if the record never had any, or if they were erased."""


class Envelope(Struct, gc=False, forbid_unknown_fields=True):
    """The members are in canonical order and `fields` is canonical, so plain encoding is canonical too."""

    action: str
    details: str | None
    fields: Raw
    index: int
    kind: str
    previous: str
    time: int
    version: int

    def record(self, details: dict[str, Any] | None) -> Record:
        return Record(
            self.index, self.time, self.kind, self.action, msgspec.json.decode(self.fields), details
        )


encode_envelope = msgspec.json.Encoder().encode
_UNDECODABLE = (ValueError, TypeError, RecursionError)


def link(leaf_hash: bytes) -> str:
    """What the next record holds as `previous`. It only locates a change, which the root has to detect."""
    return leaf_hash[:8].hex()


def bad_record(index: int, problem: str) -> VerificationError:
    return VerificationError(f"record {index} {problem}", hint=TAMPERED_HINT)


def read_envelope(leaf: bytes, index: int) -> Envelope:
    """Decode the record that should have this index, or say what is wrong with it."""
    try:
        envelope = msgspec.json.decode(leaf, type=Envelope)
    except _UNDECODABLE:
        envelope = None
    version = envelope.version if envelope else _version_of(leaf)
    if version > VERSION:
        raise VerificationError(
            f"record {index} has format {version}, and this Interlock knows only {VERSION}",
            hint="Upgrade Interlock; if none that is newer wrote this ledger, the record was changed.",
        )
    if envelope is None or version != VERSION:
        raise bad_record(index, "was changed or cut short: it is not a well-formed record")
    if envelope.index != index:
        raise bad_record(index, f"is missing or out of place: record {envelope.index} stands there")
    return envelope


def _version_of(leaf: bytes) -> int:
    try:
        return int(canonical.decode(leaf)["version"])
    except (*_UNDECODABLE, KeyError):
        return VERSION


Together = Callable[[Transaction, list[Any]], None]
"""Like `also`, but called once for all of a batch's entries that have it, with their items."""
Then = Callable[[Path], None]
"""Called with the home, once for each batch that has it, when that is durable. It must not raise or write."""


class Entry(Struct, gc=False):
    """A record that has no index yet."""

    kind: str
    action: str
    fields: Raw
    sealed: bytes | None
    digest: str | None
    also: Callable[[Transaction], None] | None
    together: Together | None
    item: Any
    then: Then | None = None
    beside: "Entry | None" = None
    """The next record. Both are written, or neither."""


def is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and text.isprintable()


def prepare(
    kind: str,
    action: str,
    fields: Mapping[str, Any],
    details: Mapping[str, Any] | None = None,
    *,
    also: Callable[[Transaction], None] | None = None,
    together: Together | None = None,
    item: Any = None,
    then: Then | None = None,
) -> Entry:
    """Do all that can fail for one record alone, before it joins a batch.

    `together` and `also` run in the record's transaction, perhaps on another thread. If one raises,
    neither their writes nor the record are kept.
    """
    if not (kind and is_name(kind) and is_name(action)):
        raise LedgerError(
            "cannot record this kind and action id",
            hint=f"Use up to {_MAX_NAME} printable characters for each.",
        )
    try:
        encoded = canonical.encode(fields if isinstance(fields, dict) else dict(fields), floats=False)
    except canonical.CanonicalError as error:
        raise LedgerError(
            f"cannot record these fields: {error}", hint="Put such values in the details."
        ) from error
    if len(encoded) > _MAX_FIELDS_BYTES:
        raise LimitError("a record must be smaller than 1 MiB", hint="Put large values in the details.")
    if details is None:
        return Entry(kind, action, Raw(encoded), None, None, also, together, item, then)
    sealed = sealing.seal(details)
    return Entry(kind, action, Raw(encoded), sealed, sealing.digest(sealed), also, together, item, then)
