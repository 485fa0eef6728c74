"""The live ledger."""

import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from interlock.formats import merkle, succession
from interlock.formats.note import COSIGNATURE_HEADER, to_base64
from interlock.ledger import attestations, rows, tree
from interlock.ledger.export import write_export
from interlock.ledger.record import Entry, Record, Then, is_name, prepare
from interlock.ledger.verify import Audit, Stamped, Verified, open_key, verify_receipt
from interlock.ledger.writer import Latest, Writer
from interlock.model.errors import LedgerError, VerificationError
from interlock.model.receipt import Receipt
from interlock.store import Snapshot, Store, Transaction
from interlock.store.group import Group

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from interlock.ledger.view import Terms, View

_PAGE = 256
_PAST_EVERY_INDEX = 2**63 - 1


class Ledger:
    """Safe to share between threads. Any number of processes may use one home."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writer = Writer(store)
        self._appends = Group(self._write)
        self._this_thread = threading.local()

    def append(
        self,
        kind: str,
        action: str,
        fields: Mapping[str, Any],
        details: Mapping[str, Any] | None = None,
        *,
        also: Callable[[Transaction], None] | None = None,
        then: Then | None = None,
    ) -> int:
        return self.write(prepare(kind, action, fields, details, also=also, then=then))

    def _write(self, entries: list[Entry]) -> list[int | BaseException]:
        outcomes = self._writer.write(entries)
        besides = [entry.beside for entry in entries if entry.beside]
        for then in {entry.then for entry in entries + besides if entry.then}:
            then(self._store.home)
        return outcomes

    def write(self, entry: Entry, beside: Entry | None = None) -> int:
        """Return the record's index once it and a signed checkpoint over it are durable.

        `beside` is the next record: both are written, or neither.
        """
        self._store.check_not_writing()
        return self._appends.submit(replace(entry, beside=beside) if beside else entry)

    def write_all(self, entries: Sequence[Entry]) -> None:
        """Write in one transaction. An entry whose `also` raises is left out, and that is then raised."""
        self._store.check_not_writing()
        for outcome in self._appends.submit_all(entries) if entries else ():
            if isinstance(outcome, BaseException):
                raise outcome

    def write_async(self, entry: Entry, beside: Entry | None = None) -> Awaitable[int]:
        """`write` for coroutines. If the caller is cancelled, the record may still be written."""
        appends = getattr(self._this_thread, "appends", None)
        if appends is None or not appends.is_current():
            from interlock.store.awaited import AwaitedGroup

            appends = self._this_thread.appends = AwaitedGroup(self._appends)
        index: Awaitable[int] = appends.submit(replace(entry, beside=beside) if beside else entry)
        return index

    def of_action(self, action: str) -> list[Record]:
        """The records of one action, oldest first."""
        if not is_name(action):
            return []
        self._store.ensure("ledger", tree.TABLES)
        return list(rows.read(self._store, sorted(tree.BY_ACTION.among(self._store, "idx", [action]))))

    def newest(self, kind: str | None = None) -> Iterator[Record]:
        """Records from the newest back, read as they are asked for."""
        of_kind, kinds = ("", []) if kind is None else ("kind = ? AND", [kind])
        before = _PAST_EVERY_INDEX
        while page := self._select(
            "idx", f"{of_kind} idx < ? ORDER BY idx DESC LIMIT ?", *kinds, before, _PAGE
        ):
            yield from rows.read(self._store, page)
            before = page[-1][0]

    def vkey(self) -> str:
        """The current verifier key, in signed-note form."""
        return self.latest().signer.verifier.vkey

    def latest(self) -> Latest:
        return self._writer.current()

    def sign(self, text: str) -> bytes:
        """A signed note for `open_signed`. The text's first line must name its purpose."""
        signer, _, signed, keys = self.latest()
        reserved = (f"{signed.origin}\n", succession.HEADER, COSIGNATURE_HEADER)
        if text.startswith(reserved) or succession.split(text)[1]:
            raise LedgerError("this text could pass for the ledger's own", hint="Start it with its purpose.")
        return signer.sign(text + keys.lines)

    def prepare_key(self) -> Path:
        """Make a key for a later `rotate`. Its file's name ends with its id."""
        key = self._writer.key
        return key.successor_path(key.create_successor(self.latest().signed.origin).verifier.id.hex())

    def rotate(self, by: str, prepared: str | None = None) -> None:
        """Hand over to a new key, or to the prepared one with this id, and destroy the old."""
        self._writer.rotate(
            lambda old, new: prepare("rotation", "", {"by": by, "old": old, "new": new}), prepared
        )

    def receipt(self, index: int) -> Receipt:
        """Prove a record against the latest checkpoint."""
        return self._prove(index)[0]

    def signed(self, index: int) -> Record:
        """A record as the latest checkpoint's signature covers it, so without its details."""
        return self._prove(index)[1]

    def _prove(self, index: int) -> tuple[Receipt, Record]:
        # No snapshot is needed: the rows under a committed checkpoint never change.
        signer, note, (_, size, _), _ = self.latest()
        if not 0 <= index < size:
            raise LedgerError(f"the ledger has no record {index}", hint=f"It has {size}, numbered from 0.")
        leaf = b"".join(tree.as_bytes(row[0]) for row in self._select("record", "idx = ?", index))
        proof = merkle.prove_inclusion(index, size, tree.subtrees(self._store))
        receipt = Receipt(leaf.decode(errors="replace"), index, tuple(map(to_base64, proof)), note.decode())
        try:
            return receipt, verify_receipt(receipt, signer.verifier.vkey)
        except VerificationError as error:
            hint = "Run `interlock ledger verify` to find what was changed."
            raise VerificationError(str(error), hint=hint) from None

    def export(self, folder: Path) -> int:
        """Write the ledger, without details, into `folder`. Return the number of records."""
        self._writer.start()
        with self._store.snapshot() as snapshot:
            return write_export(snapshot, folder)

    def stamp(self, url: str, roots: "Sequence[Certificate]") -> Stamped:
        """Have an RFC 3161 authority stamp the latest checkpoint, and keep its reply."""
        from interlock.ledger import stamping

        _, note, signed, _ = self.latest()
        vouched = stamping.stamp(note, url, roots)
        stamp = attestations.Stamp(note.decode(), vouched.reply, vouched.root)
        name = f"{signed.size:020} {vouched.time:020} {vouched.authority}"
        attestations.tables(self._store).write(lambda tx: attestations.keep(tx, name, stamp))
        return Stamped(vouched.authority, signed.size, vouched.time, pinned=True)

    def verify(
        self,
        key: str | None = None,
        since: bytes | None = None,
        witnesses: Sequence[str] = (),
        roots: "Sequence[Certificate] | None" = None,
    ) -> Verified:
        """Verify all that is stored, also against what was kept elsewhere.

        That is a verifier key, an earlier checkpoint, the keys of witnesses that must have cosigned, and
        the roots under which it must have been stamped.
        """
        with self._auditing(key, since, witnesses, roots) as (snapshot, head, audit):
            return self._verify_whole(snapshot, head, audit)

    def view(self, terms: "Terms", *, whole: bool = False) -> "View":
        """Verify, for searching. Unless `whole`, a large ledger goes on from its last verification."""
        from interlock.ledger.view import View

        if not whole and (kept := View.kept(self._store, terms, self.vkey())):
            # After a restore the kept part no longer fits. Verifying it all says whether anything is wrong.
            with suppress(VerificationError), self._auditing() as (snapshot, head, audit):
                audit.skip_to(kept.start())
                rows.verify(snapshot, head, audit)
                kept.extend(snapshot, audit, self.sign)
                return kept
        with self._auditing() as (snapshot, head, audit):
            self._verify_whole(snapshot, head, audit)
            (view := View(self._store, terms)).extend(snapshot, audit, self.sign)
            return view

    def _verify_whole(self, snapshot: Snapshot, head: tree.Head, audit: Audit) -> Verified:
        try:
            return rows.verify(snapshot, head, audit)
        except VerificationError:
            from interlock.ledger.view import forget

            forget(self._store.home)  # or the next view would step over what is wrong
            raise

    @contextmanager
    def _auditing(
        self,
        key: str | None = None,
        since: bytes | None = None,
        witnesses: Sequence[str] = (),
        roots: "Sequence[Certificate] | None" = None,
    ) -> Iterator[tuple[Snapshot, tree.Head, Audit]]:
        self._writer.start()
        # The key file, not the database, says which key is ours: whoever edits one may not have the other.
        verifier = self.latest().signer.verifier if key is None else open_key(key)
        with self._store.snapshot() as snapshot:
            head = tree.require_head(snapshot)
            audit = Audit(head.checkpoint, verifier, pinned_key=key is not None, since=since)
            if head.vkey != audit.succession.current.vkey:
                raise tree.stored_hashes_changed()
            attestations.demand(audit, attestations.lines(snapshot), witnesses, roots)
            yield snapshot, head, audit

    def _select(self, columns: str, where: str, *params: Any) -> list[Any]:
        self._store.ensure("ledger", tree.TABLES)
        return self._store.query(f"SELECT {columns} FROM ledger_records WHERE {where}", params)
