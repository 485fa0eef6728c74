"""A verified ledger that can be searched. No table's index is believed, so none can hide a record.

The search index is built from the verified records. That of a large ledger is kept in a file under the
ledger's signature, and a later view verifies only the records that have been added since.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import blake2b, sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from interlock.formats import merkle
from interlock.formats.note import to_base64
from interlock.ledger import details, tree
from interlock.ledger.evidence import ENROLMENT, REVOCATION
from interlock.ledger.record import Record, bad_record, link, read_envelope
from interlock.ledger.verify import Audit, Start, open_signed
from interlock.model.errors import VerificationError
from interlock.model.receipt import Receipt
from interlock.store import Snapshot, Store

LARGE = 20_000
"""A ledger of fewer records is verified whole each time."""
FILE = "interlock.db.verified"

_STALE = 2000
"""So many new records are worth writing the file again."""
_KEYS = "approvers' keys"
_BUCKETS = 4096
_PRINT_BYTES, _KEY_BYTES, _INDEX_BYTES = 16, 11, 5
_ENTRY_BYTES = _KEY_BYTES + _INDEX_BYTES


class Terms(Struct, frozen=True):
    """What records are found by, besides their action's id."""

    name: str
    """A kept index serves only under the same name, so change it whenever `of` changes."""
    of: Callable[["View", Record], Iterable[str]]
    """It sees the view as far as that record."""


class _Index(Struct):
    peaks: list[bytes]
    prints: bytearray
    """The start of each record's leaf hash."""
    buckets: list[bytearray]
    """Entries, oldest first: the hash of a term, then a record's index."""

    @property
    def size(self) -> int:
        return len(self.prints) // _PRINT_BYTES

    def place(self, term: str) -> tuple[bytearray, bytes]:
        hashed = blake2b(term.encode(errors="surrogatepass"), digest_size=_KEY_BYTES + 2).digest()
        return self.buckets[int.from_bytes(hashed[:2]) % _BUCKETS], hashed[2:]


class View:
    """The ledger at one checkpoint. Reading a record that has been changed since raises."""

    def __init__(self, store: Store, terms: Terms, index: _Index | None = None) -> None:
        self.checkpoint = ""
        self._store, self._terms, self._root = store, terms, merkle.EMPTY_ROOT
        self._index = index or _Index([], bytearray(), [bytearray() for _ in range(_BUCKETS)])
        self._subtree = cache(tree.subtrees(store))

    @classmethod
    def kept(cls, store: Store, terms: Terms, vkey: str) -> "View | None":
        """As an earlier verification has left it, if this key has signed that."""
        with suppress(OSError, ValueError, VerificationError):
            note, body = msgspec.msgpack.decode((store.home / FILE).read_bytes(), type=tuple[bytes, Raw])
            if open_signed(note, vkey)[0] == _statement(terms, body):
                return cls(store, terms, msgspec.msgpack.decode(body, type=_Index))
        return None

    def start(self) -> Start:
        """From where an audit goes on. The last record is read, so a ledger cut short is noticed."""
        keys = [read_envelope(self._leaf(index), index) for index in sorted(self.find(_KEYS))]
        previous = link(merkle.leaf_hash(self._leaf(self.size - 1)))
        return Start(merkle.Frontier(self.size, self._index.peaks), previous, keys)

    def extend(self, snapshot: Snapshot, audit: Audit, sign: Callable[[str], bytes]) -> None:
        """Take in the records that the audit has just verified in this snapshot."""
        index, first = self._index, self.size
        stream = snapshot.stream("SELECT record FROM ledger_records WHERE idx >= ? ORDER BY idx", (first,))
        for number, (stored,) in enumerate(stream, first):
            index.prints += merkle.leaf_hash(leaf := tree.as_bytes(stored))[:_PRINT_BYTES]
            record = read_envelope(leaf, number).record(None)
            is_key = record.kind in (ENROLMENT, REVOCATION)
            for term in {_KEYS if is_key else record.action, *self._terms.of(self, record)}:
                bucket, key = index.place(term)
                bucket += key + number.to_bytes(_INDEX_BYTES)
        index.peaks, self._root = audit.frontier.peaks, audit.signed.root
        self.checkpoint = tree.require_head(snapshot).checkpoint.decode()
        if self.size >= LARGE and (not first or self.size - first >= _STALE):
            body = Raw(msgspec.msgpack.encode(index))
            _save(self._store.home, msgspec.msgpack.encode((sign(_statement(self._terms, body)), body)))

    @property
    def size(self) -> int:
        return self._index.size

    def find(self, term: str) -> Iterator[int]:
        """The indexes of the records with this term, newest first."""
        bucket, key = self._index.place(term)
        end = len(bucket)
        while (at := bucket.rfind(key, 0, end)) >= 0:
            if at % _ENTRY_BYTES == 0:
                yield int.from_bytes(bucket[at + _KEY_BYTES : at + _ENTRY_BYTES])
            end = at + _KEY_BYTES - 1

    def of_action(self, action: str) -> list[Record]:
        """Oldest first, without details."""
        return [self.record(index) for index in sorted(self.find(action))]

    def record(self, index: int) -> Record:
        """Without details."""
        return read_envelope(self._leaf(index), index).record(None)

    def details(self, record: Record) -> dict[str, Any] | None:
        """None if there are none, or none any longer."""
        index = record.index
        for (sealed,) in self._store.query("SELECT details FROM ledger_records WHERE idx = ?", (index,)):
            if sealed is not None:
                if details.digest(tree.as_bytes(sealed)) != read_envelope(self._leaf(index), index).details:
                    raise bad_record(index, "has details that do not match their digest")
                return details.unseal(tree.as_bytes(sealed))
        return None

    def receipt(self, index: int) -> Receipt:
        leaf, proof = self._leaf(index), merkle.prove_inclusion(index, self.size, self._subtree)
        try:
            merkle.check_inclusion(index, self.size, merkle.leaf_hash(leaf), proof, self._root)
        except merkle.ProofError:
            raise tree.stored_hashes_changed() from None
        return Receipt(leaf.decode(), index, tuple(map(to_base64, proof)), self.checkpoint)

    def _leaf(self, index: int) -> bytes:
        known = self._index.prints[index * _PRINT_BYTES : (index + 1) * _PRINT_BYTES]
        for (stored,) in self._store.query("SELECT record FROM ledger_records WHERE idx = ?", (index,)):
            if merkle.leaf_hash(leaf := tree.as_bytes(stored))[:_PRINT_BYTES] == known:
                return leaf
        raise bad_record(index, "was changed or removed after it had been verified")


def _statement(terms: Terms, body: Raw) -> str:
    return f"interlock-verified/v1\n{terms.name}\n{sha256(body).hexdigest()}\n"


def _save(home: Path, data: bytes) -> None:
    """It only saves time, so a full disk is no error, and a crash needs no flush."""
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=home, prefix=FILE) as draft:
        draft.write(data)
        draft.flush()
        os.replace(draft.name, home / FILE)


def forget(home: Path) -> None:
    with suppress(OSError):
        (home / FILE).unlink()
