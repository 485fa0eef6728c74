"""Whether a certificate still stands, by all that the ledger has recorded since its assessment.

Nobody has to tell a certificate of a rejection or an undo. Before each use, the records that are new are
hashed up to the latest signed checkpoint and read. So no writer can forget, and no index can hide one.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from interlock.autonomy import certificate_store
from interlock.autonomy.certificate import Certificate, CertificateError
from interlock.autonomy.certificate_store import Stored
from interlock.autonomy.record import PARENTS, RESTORE, is_rejection, is_setback
from interlock.autonomy.scope import Extent
from interlock.formats import checkpoint, merkle
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.ledger import Record, open_signed, tree
from interlock.ledger.record import read_envelope
from interlock.ledger.verify import check_size, open_checkpoint, open_key
from interlock.model.action import Action
from interlock.model.errors import LedgerError, VerificationError

_MARK = "interlock-certificate-mark/v1"
_MARK_EVERY = 256
"""Records. A new process reads no more than about this many, for a certificate that is in use."""
_PAGE = 4096


class _Tree(NamedTuple):
    size: int
    root: bytes


_reached: dict[tuple[str, str], _Tree] = {}
"""By home and certificate, the tree up to which this process has found it issued and not revoked."""


def why_ended(home: Home, row: Stored) -> str | None:
    """Only reads. A `LedgerError` says that the certificate or the ledger cannot be trusted."""
    certificate, extent = certificate_store.opened(home, row)
    certificate.check_time(actions.now_ms())
    start = _reached.get((home.path, row.id)) or _marked(home, row)
    is_recorded = start is not None
    if start is None:
        key = open_key(home.ledger.vkey())
        assessed = open_checkpoint(certificate.checkpoint.encode(), key, "the assessment's checkpoint")
        start = _Tree(assessed.size, assessed.root)
    latest = home.ledger.latest().signed
    case = _Case(home, row.id, certificate, extent)
    for record in _between(home, start, latest):
        is_recorded |= (record.kind, record.action) == ("promotion", row.id)
        if why := case.ended_by(record):
            return why
    if not is_recorded:
        raise CertificateError("is not in the ledger", hint="Run `interlock ledger verify`.")
    _reached[home.path, row.id] = _Tree(latest.size, latest.root)
    return None


def leave_mark(home: Home, row: Stored) -> None:
    """Spare other processes the records that this one has read."""
    reached, marked = _reached.get((home.path, row.id)), _marked(home, row)
    if reached and reached.size - (marked or row).size >= _MARK_EVERY:
        mark = home.ledger.sign(f"{_MARK}\n{row.id}\n{reached.size}\n{reached.root.hex()}\n")
        statement = "UPDATE certificates SET mark = ? WHERE id = ?"
        with home.switches.changing():
            home.store.write(lambda tx: tx.execute(statement, (mark, row.id)))


@lru_cache(maxsize=1024)
def _marked(home: Home, row: Stored) -> _Tree | None:
    if row.mark is not None:
        with suppress(VerificationError, ValueError):
            purpose, id, size, root = open_signed(tree.as_bytes(row.mark), home.ledger.vkey())[0].split()
            if (purpose, id) == (_MARK, row.id):
                return _Tree(int(size), bytes.fromhex(root))
    return None


def _between(home: Home, start: _Tree, end: checkpoint.Checkpoint) -> Iterator[Record]:
    """Without details. They are verified only once the last is out, so until then they can only revoke."""
    store = home.store
    (last,) = store.query("SELECT MAX(idx) FROM ledger_records WHERE idx < ?", (end.size,))[0]
    check_size(0 if last is None else last + 1, end)
    if start == (end.size, end.root):
        return
    subtree = tree.subtrees(store)
    levels = (level for level in reversed(range(start.size.bit_length())) if start.size >> level & 1)
    frontier = merkle.Frontier(start.size, [subtree(level, (start.size >> level) - 1) for level in levels])
    is_same_past = frontier.root() == start.root
    query = "SELECT record FROM ledger_records WHERE idx >= ? AND idx < ? ORDER BY idx"
    for first in range(start.size, end.size, _PAGE):
        leaves = [
            tree.as_bytes(leaf) for (leaf,) in store.query(query, (first, min(first + _PAGE, end.size)))
        ]
        frontier.extend([merkle.leaf_hash(leaf) for leaf in leaves])
        yield from (read_envelope(leaf, index).record(None) for index, leaf in enumerate(leaves, first))
    if not is_same_past or (frontier.size, frontier.root()) != (end.size, end.root):
        raise CertificateError(
            "rests on a ledger that has been changed or cut short", hint="Run `interlock ledger verify`."
        )


class _Case(NamedTuple):
    home: Home
    id: str
    certificate: Certificate
    extent: Extent

    def ended_by(self, record: Record) -> str | None:
        """The reason holds no value, since it goes into a record's fields."""
        kind, fields, agent = record.kind, record.fields, self.certificate.agent
        if kind == "demotion":
            return str(fields["why"]) if record.action == self.id else None
        if kind == "decision":
            tool = fields.get("tool")
            if tool == RESTORE:
                return "the ledger was restored from a backup"
            if tool == f"interlock agent revoke {agent}":
                return "its agent was revoked"
            if fields["agent"] == agent and "quarantined" in fields["rules"]:
                return "its agent was quarantined"
            if tool == "interlock undo":
                undone = (id for id in self._undone_by(record.action) if self._is_in_scope(id))
                return next((f"{id[:12]} was undone" for id in undone), None)
        elif is_setback(record) and self._is_in_scope(record.action):
            return f"{record.action[:12]} {_what_befell(record)}"
        return None

    def _undone_by(self, undo: str) -> list[str]:
        records = self._records(undo)
        if records and records[0].details is not None:
            return list(records[0].details["action"]["args"]["of"])
        return [row.id for row in actions.select(self.home.store, "undone_by = ?", undo)] or [undo]

    def _records(self, id: str) -> list[Record]:
        """Of an action, with the first one proved. None, if that cannot be done."""
        with suppress(LedgerError):
            records = self.home.ledger.of_action(id)
            if records and records[0].kind == "decision" and self.home.ledger.signed(records[0].index):
                return records
        return []

    def _is_in_scope(self, id: str) -> bool:
        """What cannot be told is. Effects do not count: a command in scope that did more is a setback too."""
        if not (records := self._records(id)):
            return True
        first = records[0]
        if first.fields["agent"] != self.certificate.agent:
            return False
        return (
            first.details is None
            or any(self.id in record.fields.get("certificates", {}).values() for record in records)
            or self.extent.form_of(msgspec.convert(first.details["action"], Action)) is not None
            or any(self._is_in_scope(first.fields[name]) for name in PARENTS if name in first.fields)
        )


def _what_befell(setback: Record) -> str:
    if setback.kind == "outcome":
        return "failed its check"
    return "was rejected" if is_rejection(setback) else "was undone"
