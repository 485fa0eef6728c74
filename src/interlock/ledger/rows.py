"""Reads and verifies the rows of the live ledger, with all that is stored beside the records."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from interlock.ledger import details, tree
from interlock.ledger.record import ERASE, TAMPERED_HINT, Envelope, Record, bad_record, read_envelope
from interlock.ledger.verify import Audit, Verified
from interlock.model.errors import VerificationError
from interlock.store import Snapshot, Store, Transaction
from interlock.store.connection import Row

_CHUNK = 512


def _check_row(reader: Store | Snapshot, envelope: Envelope, row: tuple[Any, ...]) -> bool:
    """Check a row's index, kind, action and digest of details. Return whether the details were erased."""
    index, kind, action, digest = row
    if (index, kind, action) != (envelope.index, envelope.kind, envelope.action):
        raise bad_record(envelope.index, "is filed under another index, kind or action than its own")
    if digest == envelope.details:
        return False
    if digest is not None:
        raise bad_record(index, "has details that do not match their digest")
    steps = tree.BY_ACTION.among(reader, "idx, kind", [action])
    if not any(later > index and its_kind == ERASE for later, its_kind in steps):
        raise bad_record(index, "has lost its details, and no record says that they were erased")
    return True


def read(store: Store, indexes: list[Row]) -> Iterator[Record]:
    """One at a time, since the details of each may be large."""
    for (index,) in indexes:
        rows = store.query("SELECT kind, action, record, details FROM ledger_records WHERE idx = ?", (index,))
        for kind, action, leaf, sealed in rows:
            envelope = read_envelope(tree.as_bytes(leaf), index)
            digest = None if sealed is None else details.digest(tree.as_bytes(sealed))
            _check_row(store, envelope, (index, kind, action, digest))
            yield envelope.record(None if sealed is None else details.unseal(tree.as_bytes(sealed)))


def have_details(store: Store, action: str) -> bool:
    return any(kept for (kept,) in tree.BY_ACTION.among(store, "details IS NOT NULL", [action]))


def drop_details(tx: Transaction, action: str) -> None:
    """Only in the transaction of an `erase` record, without which the ledger would not verify."""
    for index in tree.BY_ACTION.among(tx, "idx", [action]):
        tx.execute("UPDATE ledger_records SET details = NULL WHERE idx = ?", index)


def verify(snapshot: Snapshot, head: tree.Head, audit: Audit) -> Verified:
    rest, first = ("WHERE idx >= ?", [audit.frontier.size]) if audit.frontier.size else ("", [])
    stream = snapshot.stream(
        f"SELECT idx, kind, action, record, details FROM ledger_records {rest} ORDER BY idx", first
    )
    erased = 0
    nodes_match = keys_match = True
    while True:
        leaves, rows = [], []
        for index, kind, action, leaf, sealed in islice(stream, _CHUNK):
            leaves.append(tree.as_bytes(leaf))
            rows.append(
                (index, kind, action, None if sealed is None else details.digest(tree.as_bytes(sealed)))
            )
        if not leaves:
            break
        start = audit.frontier.size
        envelopes, completed = audit.add(leaves)
        for envelope, row in zip(envelopes, rows, strict=True):
            if row != (envelope.index, envelope.kind, envelope.action, envelope.details):
                erased += _check_row(snapshot, envelope, row)
        nodes_match &= tree.node_rows(completed) == tree.stored_node_rows(
            snapshot, start, start + len(leaves)
        )
        actions = [envelope.action for envelope in envelopes]
        keys_match &= tree.BY_ACTION.has_filed(snapshot, start, actions, audit.signed.size)
    verified = audit.finish(*([f"Records whose details were erased: {erased}."] if erased else []))
    # Only now, because a changed record spoils these too and is the better thing to name.
    if not nodes_match:
        raise tree.stored_hashes_changed()
    if not keys_match:
        raise VerificationError(
            "the ledger's index of actions was changed, which hides records", hint=TAMPERED_HINT
        )
    tree.frontier_of(head, audit.signed)
    return verified
