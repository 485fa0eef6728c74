"""Appends batches of records, each batch under one signature."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from interlock.formats import checkpoint, merkle
from interlock.formats.note import NoteError, Signer
from interlock.formats.succession import Succession
from interlock.ledger import tree
from interlock.ledger.key import KeyFile
from interlock.ledger.record import TAMPERED_HINT, VERSION, Entry, Envelope, Together, encode_envelope, link
from interlock.ledger.verify import check_size, follow_checkpoint
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Store, Transaction


class Latest(NamedTuple):
    """The key that signs now, and the latest checkpoint with what it says."""

    signer: Signer
    note: bytes
    signed: checkpoint.Checkpoint
    succession: Succession


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.key = KeyFile(store.home)
        self._started = False
        self._signer: Signer | None = None
        # This writer's last checkpoint and its meaning. While that is the head, its signature needs no check.
        self._signed: tuple[bytes, checkpoint.Checkpoint, Succession] | None = None
        # Its peaks as stored and as a list. They are known to give that root.
        self._tree: tuple[checkpoint.Checkpoint, bytes, list[bytes]] | None = None
        self._acknowledged = 0

    def start(self) -> None:
        """Give a new home its tables, its key and the checkpoint of the empty tree."""
        self._store.ensure("ledger", tree.TABLES)
        if tree.read_head(self._store) is None:
            self._store.write(self._begin)
            self.key.load()
        self._started = True

    def _begin(self, tx: Transaction) -> None:
        if tree.read_head(tx):
            return
        if self.key.path.exists() or tx.query("SELECT 1 FROM ledger_records LIMIT 1"):
            raise tree.checkpoint_missing()
        signer = self.key.create()
        note = checkpoint.sign(0, merkle.EMPTY_ROOT, signer)
        tx.insert("ledger_head", [(0, signer.verifier.vkey, note, b"")])

    def current(self) -> Latest:
        """Read anew each time, since any process may have rotated the key."""
        if not self._started:
            self.start()
        head = tree.require_head(self._store)
        try:
            return self._open(head)
        except VerificationError:
            # A rotation may have replaced the key file since the head was read.
            return self._open(tree.require_head(self._store))

    def _open(self, head: tree.Head) -> Latest:
        signer, known = self._signer, self._signed
        if signer and known and known[0] == head.checkpoint and known[2].current.vkey == signer.verifier.vkey:
            return Latest(signer, *known)
        if signer is None or signer.verifier.vkey != head.vkey:
            signer = self.key.load()
        signed, succession = follow_checkpoint(head.checkpoint, signer.verifier, "the ledger's checkpoint")
        if succession.current.vkey != signer.verifier.vkey:
            signer = self._successor(succession)
        self._signer, self._signed = signer, (head.checkpoint, signed, succession)
        return Latest(signer, head.checkpoint, signed, succession)

    def _successor(self, succession: Succession) -> Signer:
        """Finish a rotation that a crash cut short, or that another gateway made with a prepared key."""
        current = succession.current
        with suppress(VerificationError):
            if (pending := self.key.load_successor(current.id.hex())).verifier.vkey == current.vkey:
                self.key.adopt(pending)
        if (signer := self.key.load()).verifier.vkey != current.vkey:
            raise VerificationError(
                f"the ledger's key was rotated to {current.id.hex()}, and {self.key.path} is retired",
                hint="Copy ledger.key here from the home in which `interlock ledger rotate` ran.",
            )
        return signer

    def rotate(self, entry: Callable[[str, str], Entry], prepared: str | None) -> None:
        """`entry` makes the rotation's record from the old verifier key and the new."""
        name = self.current().signer.verifier.name
        if prepared is None:
            new = self.key.create_successor(name)
        elif re.fullmatch("[0-9a-f]{8}", prepared) and self.key.successor_path(prepared).exists():
            new = self.key.load_successor(prepared)
        else:
            raise LedgerError(
                f"no key {prepared!r} is prepared",
                hint="Give the id from `interlock ledger rotate --prepare`.",
            )

        def hand_over(tx: Transaction) -> None:
            old = self._open(tree.require_head(tx)).signer
            self._append(tx, [entry(old.verifier.vkey, new.verifier.vkey)], new)

        try:
            self._store.write(hand_over)
        except NoteError as error:
            raise LedgerError(
                f"cannot rotate the key: {error}", hint="The old key is still in use."
            ) from error
        self.current()

    def write(self, entries: list[Entry]) -> list[int | BaseException]:
        """Return each entry's index, or what its step raised. One thread at a time may call this."""
        if not self._started:
            self.start()
        outcomes, self._acknowledged = self._store.write(lambda tx: self._append(tx, entries))
        return outcomes

    def _append(
        self, tx: Transaction, entries: list[Entry], successor: Signer | None = None
    ) -> tuple[list[int | BaseException], int]:
        head = tree.require_head(tx)
        signer, _, signed, succession = self._open(head)
        frontier, previous = self._resume(tx, head, signed)
        now = time.time_ns() // 1_000_000
        index = frontier.size
        outcomes: list[int | BaseException] = []
        rows, hashes = [], []
        for first, failure in zip(entries, _take_part(tx, entries), strict=True):
            outcomes.append(index if failure is None else failure)
            entry = first if failure is None else None
            while entry:
                leaf = encode_envelope(
                    Envelope(
                        entry.action, entry.digest, entry.fields, index, entry.kind, previous, now, VERSION
                    )
                )
                hashes.append(merkle.leaf_hash(leaf))
                previous = link(hashes[-1])
                rows.append((index, entry.kind, entry.action, leaf, entry.sealed))
                entry, index = entry.beside, index + 1
        if rows:
            tx.insert("ledger_records", rows)
            tree.BY_ACTION.file(tx, frontier.size, index)
            tx.insert("ledger_nodes", tree.node_rows(frontier.extend(hashes)))
            signed = checkpoint.Checkpoint(signer.verifier.name, index, frontier.root())
            if successor:
                succession = succession.then(signed.size, signed.root, signer, successor.verifier)
                tx.execute("UPDATE ledger_head SET vkey = ?", (successor.verifier.vkey,))
            note = checkpoint.sign(signed.size, signed.root, successor or signer, succession.lines)
            peaks = b"".join(frontier.peaks)
            self._signed, self._tree = (note, signed, succession), (signed, peaks, frontier.peaks)
            tx.execute("UPDATE ledger_head SET checkpoint = ?, peaks = ?", (note, peaks))
        return outcomes, index

    def _resume(
        self, tx: Transaction, head: tree.Head, signed: checkpoint.Checkpoint
    ) -> tuple[merkle.Frontier, str]:
        """The tree that was last signed, and the link to its last record.

        The next root is built from that tree, never from the records. A changed record therefore goes on
        failing verification, however many are appended after it.
        """
        if self._tree and self._tree[:2] == (signed, head.peaks):
            frontier = merkle.Frontier(signed.size, self._tree[2])
        else:
            frontier = tree.frontier_of(head, signed)
        if signed.size < self._acknowledged:
            raise VerificationError(
                f"the ledger went back from {self._acknowledged} records to {signed.size}", hint=TAMPERED_HINT
            )
        last = tx.query("SELECT idx, record FROM ledger_records ORDER BY idx DESC LIMIT 1")
        check_size(last[0][0] + 1 if last else 0, signed)
        return frontier, link(merkle.leaf_hash(tree.as_bytes(last[0][1]))) if last else ""


def _take_part(tx: Transaction, entries: list[Entry]) -> list[BaseException | None]:
    """Do what changes with each entry, and say what that raised.

    What is done together comes first, so such records are as good as the first of their batch.
    """
    shared: dict[Together, list[Any]] = {}
    own: dict[Together | int, Callable[[Transaction], None]] = {}
    turns: list[Together | int | None] = []
    for position, entry in enumerate(entries):
        if entry.also or entry.beside:
            own[position] = partial(_do_alone, entry)
            turns.append(position)
        else:
            if entry.together:
                shared.setdefault(entry.together, []).append(entry.item)
            turns.append(entry.together)
    works = {work: partial(_do_together, work, items) for work, items in shared.items()} | own
    if len(works) == 1 and None not in turns:  # all stand or fall with it, so it needs no savepoint
        works.popitem()[1](tx)
    failures: dict[object, BaseException | None] = {turn: tx.attempt(work) for turn, work in works.items()}
    return list(map(failures.get, turns))


def _do_together(work: Together, items: list[Any], tx: Transaction) -> None:
    work(tx, items)


def _do_alone(entry: Entry, tx: Transaction) -> None:
    if entry.together:
        entry.together(tx, [entry.item])
    if entry.also:
        entry.also(tx)
    if entry.beside:
        _do_alone(entry.beside, tx)
