"""What others have signed about this ledger: witnesses' cosignatures, and authorities' time stamps.

They are kept beside the records. As records they would grow the ledger, which would then want signing again.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from interlock.formats import checkpoint
from interlock.formats.checkpoint import Checkpoint
from interlock.formats.note import NoteError
from interlock.ledger.record import TAMPERED_HINT
from interlock.ledger.tree import as_bytes
from interlock.ledger.verify import Audit, Stamped, Witnessed, open_earlier, open_key
from interlock.model.errors import VerificationError
from interlock.store import Snapshot, Store, Transaction, has_part

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

STAMPS_CHECKED = 10
"""Each covers all that the ones before it do, so checking more would only make verifying ever slower."""

_SCHEMA = (
    """CREATE TABLE ledger_attestations (
        kind TEXT NOT NULL, name TEXT NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (kind, name)
    )""",
)


class Cosignature(Struct, frozen=True, tag="cosignature", forbid_unknown_fields=True):
    witness: str
    key: str
    """The verifier key of the witness's own ledger."""
    note: str
    """This ledger's checkpoint, with the witness's signature line."""

    def open(self) -> tuple[Checkpoint, int]:
        """What the witness saw, and when, in seconds since the epoch."""
        try:
            return checkpoint.verify_cosigned(self.note.encode(), open_key(self.key, "a witness's key"))
        except NoteError as error:
            raise VerificationError(
                f"the cosignature by {self.witness!r} does not verify: {error}", hint=TAMPERED_HINT
            ) from error


class Stamp(Struct, frozen=True, tag="stamp", forbid_unknown_fields=True):
    checkpoint: str
    reply: bytes
    """The authority's, in DER, over the checkpoint's bytes."""
    root: bytes
    """The certificate that it was checked against, in DER."""


_decoder: msgspec.json.Decoder[Cosignature | Stamp] = msgspec.json.Decoder(Cosignature | Stamp)


def tables(store: Store) -> Store:
    store.ensure("attestations", _SCHEMA)
    return store


def keep(tx: Transaction, name: str, attestation: Cosignature | Stamp) -> None:
    """In place of any of its kind with that name. Call `tables` first."""
    tx.execute(
        "INSERT INTO ledger_attestations VALUES (?, ?, ?) "
        "ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body",
        (attestation.__struct_config__.tag, name, msgspec.json.encode(attestation)),
    )


def lines(snapshot: Snapshot) -> Iterator[bytes]:
    """One JSON object each, with the stamps oldest first."""
    if has_part(snapshot, "attestations"):
        for (body,) in snapshot.stream("SELECT body FROM ledger_attestations ORDER BY kind, name"):
            yield as_bytes(body) + b"\n"


def _decode(line: bytes) -> Cosignature | Stamp:
    try:
        return _decoder.decode(line)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"a cosignature or stamp is malformed: {error}", hint=TAMPERED_HINT) from None


def cosignatures(store: Store) -> list[Cosignature]:
    """The latest of each witness, as stored."""
    rows = tables(store).query(
        "SELECT body FROM ledger_attestations WHERE kind = 'cosignature' ORDER BY name"
    )
    return [each for (body,) in rows if isinstance(each := _decode(as_bytes(body)), Cosignature)]


def demand(
    audit: Audit, stored: Iterable[bytes], witnesses: Sequence[str], roots: "Sequence[Certificate] | None"
) -> None:
    """Check the signatures, and have the audit hold what they cover against the records."""
    stamps: deque[Stamp] = deque(maxlen=STAMPS_CHECKED)
    missing = (pinned := {open_key(key, "the witness's key").vkey for key in witnesses}).copy()
    seen = set(audit.succession.vkeys)
    for each in map(_decode, filter(bytes.strip, stored)):
        if isinstance(each, Stamp):
            stamps.append(each)
            continue
        signed, time = each.open()
        what, key = f"the checkpoint that {each.witness!r} cosigned", open_key(each.key).vkey
        if signed.origin != audit.signed.origin:
            raise VerificationError(f"{what} is another ledger's", hint=TAMPERED_HINT)
        audit.expect(signed.size, signed.root, what)
        if key not in seen:
            audit.witnessed.append(Witnessed(each.witness, key, signed.size, time, key in pinned))
        seen.add(key)
        missing.discard(key)
    if missing:
        raise VerificationError(
            f"the ledger has no cosignature by {min(missing)}",
            hint="Check that this is the witness's current key; if so, the ledger was cut off from it.",
        )
    if roots is not None and not stamps:
        raise VerificationError("the ledger has no time stamp", hint="`interlock ledger stamp` gets one")
    for stamp in stamps:
        from interlock.ledger import stamping

        note, what = stamp.checkpoint.encode(), "the stamped checkpoint"
        signed = open_earlier(note, audit.succession, what)
        vouched = stamping.check(stamp.reply, note, roots or [stamping.read_root(stamp.root)])
        audit.expect(signed.size, signed.root, what)
        audit.stamped.append(Stamped(vouched.authority, signed.size, vouched.time, roots is not None))
