"""The ledger's tables, and the Merkle tree as they hold it."""

from contextlib import suppress
from typing import Any, NamedTuple

from interlock.formats import merkle
from interlock.formats.checkpoint import Checkpoint
from interlock.ledger.record import TAMPERED_HINT
from interlock.model.errors import VerificationError
from interlock.store import Snapshot, Store
from interlock.store.lookup import Lookup

BY_ACTION = Lookup("ledger_records", "idx", "action")
TABLES = (
    """CREATE TABLE ledger_records (
        idx BIGINT PRIMARY KEY, kind TEXT NOT NULL, action TEXT NOT NULL, record BYTEA NOT NULL, details BYTEA
    )""",
    *BY_ACTION.statements,
    "CREATE INDEX ledger_records_by_kind ON ledger_records (kind)",
    "CREATE TABLE ledger_nodes (id BIGINT PRIMARY KEY, hash BYTEA NOT NULL)",
    """CREATE TABLE ledger_head (
        id BIGINT PRIMARY KEY CHECK (id = 0),
        vkey TEXT NOT NULL, checkpoint BYTEA NOT NULL, peaks BYTEA NOT NULL
    )""",
)

_LOWEST_STORED = 4
"""Lower subtrees are hashed from their records, which spares appends fifteen rows in sixteen."""
_LEVELS = 64


class Head(NamedTuple):
    """The latest checkpoint as it is stored. Nothing here has been verified."""

    vkey: str
    checkpoint: bytes
    peaks: bytes


def as_bytes(column: Any) -> bytes:
    """SQLite lets an edit put any type in any column. What that gives must fail a check, not crash it."""
    return column if isinstance(column, bytes) else str(column).encode()


def read_head(reader: Store | Snapshot) -> Head | None:
    for vkey, note, peaks in reader.query("SELECT vkey, checkpoint, peaks FROM ledger_head"):
        return Head(str(vkey), as_bytes(note), as_bytes(peaks))
    return None


def require_head(reader: Store | Snapshot) -> Head:
    head = read_head(reader)
    if head is None:
        raise checkpoint_missing()
    return head


def checkpoint_missing() -> VerificationError:
    return VerificationError(
        "the ledger's checkpoint is missing: its database was emptied, removed or replaced",
        hint="Restore interlock.db from a backup; or, to start a new ledger, move Interlock's home aside.",
    )


def stored_hashes_changed() -> VerificationError:
    return VerificationError(
        "the ledger's stored hashes or key do not match its checkpoint", hint=TAMPERED_HINT
    )


def frontier_of(head: Head, signed: Checkpoint) -> merkle.Frontier:
    """The stored frontier, provided that it gives the signed root."""
    size = merkle.HASH_BYTES
    with suppress(merkle.ProofError):
        frontier = merkle.Frontier(
            signed.size, (head.peaks[start : start + size] for start in range(0, len(head.peaks), size))
        )
        if frontier.root() == signed.root:
            return frontier
    raise stored_hashes_changed()


def _node_id(level: int, position: int) -> int:
    """Ordered by the size at which the subtree becomes complete, so that rows are only ever appended."""
    return ((position + 1) << level) * _LEVELS + level


def node_rows(completed: list[tuple[int, list[bytes]]]) -> list[tuple[int, bytes]]:
    """The rows of `ledger_nodes` for what `Frontier.extend` returned."""
    return sorted(
        (_node_id(level, position), node)
        for level, (first, nodes) in enumerate(completed[_LOWEST_STORED:], _LOWEST_STORED)
        for position, node in enumerate(nodes, first)
    )


def stored_node_rows(reader: Snapshot, old_size: int, new_size: int) -> list[tuple[Any, ...]]:
    return reader.query(
        "SELECT id, hash FROM ledger_nodes WHERE id >= ? AND id < ? ORDER BY id",
        ((old_size + 1) * _LEVELS, (new_size + 1) * _LEVELS),
    )


def subtrees(reader: Store | Snapshot) -> merkle.Subtree:
    """Look up subtrees. A missing row gives a wrong hash, so check what is built from them."""

    def subtree(level: int, position: int) -> bytes:
        if level >= _LOWEST_STORED:
            rows = reader.query("SELECT hash FROM ledger_nodes WHERE id = ?", (_node_id(level, position),))
            return as_bytes(rows[0][0]) if rows else merkle.EMPTY_ROOT
        rows = reader.query(
            "SELECT record FROM ledger_records WHERE idx >= ? AND idx < ? ORDER BY idx",
            (position << level, (position + 1) << level),
        )
        return merkle.root([merkle.leaf_hash(as_bytes(leaf)) for (leaf,) in rows])

    return subtree


def extends(reader: Store | Snapshot, earlier: Checkpoint) -> bool:
    return merkle.range_root(0, earlier.size, subtrees(reader)) == earlier.root
