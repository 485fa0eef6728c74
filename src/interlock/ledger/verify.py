"""The checks that the live ledger, an export and a receipt have in common. No I/O happens here."""

import heapq
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct

from interlock.formats import checkpoint, merkle
from interlock.formats.checkpoint import Checkpoint
from interlock.formats.note import NoteError, Verifier, from_base64, to_base64
from interlock.formats.succession import Succession, open_note
from interlock.ledger.record import (
    TAMPERED_HINT,
    Envelope,
    Record,
    bad_record,
    link,
    read_envelope,
)
from interlock.model.errors import VerificationError
from interlock.model.receipt import Receipt

Read = TypeVar("Read")


class Signed(Struct, frozen=True):
    """How many approvals one key has signed."""

    approver: str
    kind: str
    key: str
    approvals: int


class Witnessed(Struct, frozen=True):
    """A witness has cosigned the first `size` records."""

    witness: str
    key: str
    size: int
    time: int
    """Seconds since the epoch, by its clock."""
    pinned: bool
    """Whether the caller supplied its key."""


class Stamped(Struct, frozen=True):
    """An authority says that the first `size` records existed at `time`, in seconds since the epoch."""

    authority: str
    size: int
    time: int
    pinned: bool
    """Whether the caller supplied its root."""


class Verified(Struct, frozen=True):
    size: int
    root: str
    """In base64, as in the checkpoint."""
    pinned_key: bool
    """Whether the caller supplied the key."""
    extended: bool
    """Whether the ledger was shown to extend a checkpoint that the caller supplied."""
    notes: tuple[str, ...]
    """What this verification could not show."""
    signed_approvals: tuple[Signed, ...] = ()
    """The approvals whose evidence was checked, by key."""
    unsigned_approvals: int = 0
    """Those for which there is only the ledger's word."""
    keys: tuple[str, ...] = ()
    """Each verifier key that the ledger has had, oldest first."""
    cosignatures: tuple[Witnessed, ...] = ()
    stamps: tuple[Stamped, ...] = ()


class Start(Struct, frozen=True):
    """The end of the records that an earlier audit has verified."""

    frontier: merkle.Frontier
    previous: str
    keys: list[Envelope]
    """The enrolments and revocations among them."""


def _as_written(saved: bytes, what: str) -> str:
    """Take off what editors and shells add. No key or checkpoint of ours holds any of it."""
    try:
        return "\n".join(line.strip() for line in saved.decode("utf-8-sig").strip().splitlines())
    except UnicodeDecodeError:
        raise VerificationError(
            f"{what} is not UTF-8 text", hint="Save it as UTF-8, or copy it again."
        ) from None


@lru_cache(maxsize=16)
def open_key(vkey: bytes | str, what: str = "the given key") -> Verifier:
    saved = vkey.encode(errors="surrogatepass") if isinstance(vkey, str) else vkey
    try:
        return Verifier.parse(_as_written(saved, what))
    except NoteError as error:
        raise VerificationError(
            f"{what} cannot be used: {error}", hint="Give the line in the `vkey` file of an export."
        ) from error


def _read_note(read: Callable[[bytes], Read], note: bytes, what: str) -> Read:
    try:
        return read(f"{_as_written(note, what)}\n".encode())
    except NoteError as error:
        raise VerificationError(
            f"{what} does not verify: {error}",
            hint="Check that the key and the checkpoint are of the same ledger; if so, one was changed.",
        ) from error


def follow_checkpoint(note: bytes, pinned: Verifier, what: str) -> tuple[Checkpoint, Succession]:
    return _read_note(lambda note: checkpoint.follow(note, pinned), note, what)


def open_checkpoint(note: bytes, verifier: Verifier, what: str) -> Checkpoint:
    return follow_checkpoint(note, verifier, what)[0]


def open_earlier(note: bytes, succession: Succession, what: str) -> Checkpoint:
    """A retired key may have signed it, so hold it against the records."""
    return _read_note(lambda note: checkpoint.verify_earlier(note, succession), note, what)


def open_signed(note: bytes, key: str) -> tuple[str, str]:
    """The text that `Ledger.sign` signed with the pinned key or a successor, and the key that did."""
    try:
        text, succession = open_note(note, open_key(key))
    except NoteError as error:
        raise VerificationError(
            f"the signed text does not verify: {error}", hint="Check that the pinned key is the signer's."
        ) from error
    return text, succession.current.vkey


def check_size(found: int, signed: Checkpoint) -> None:
    if found < signed.size:
        raise bad_record(found, f"is missing: the checkpoint covers {signed.size} records")
    if found > signed.size:
        raise bad_record(signed.size, f"was added unsigned: the checkpoint covers {signed.size} records")


def first_difference(found: Sequence[Any], expected: Sequence[Any]) -> int | None:
    if found == expected:
        return None
    return next(place for place, pair in enumerate(zip(found, expected, strict=True)) if pair[0] != pair[1])


class Audit:
    """Takes a ledger's records in order, a chunk at a time, and holds them against its checkpoint."""

    def __init__(self, note: bytes, verifier: Verifier, *, pinned_key: bool, since: bytes | None) -> None:
        from interlock.ledger.approvals import Approvals  # here, since every command imports this module

        self.signed, self.succession = follow_checkpoint(note, verifier, "the ledger's checkpoint")
        self.frontier = merkle.Frontier()
        self.witnessed: list[Witnessed] = []
        self.stamped: list[Stamped] = []
        self._pinned_key = pinned_key
        self._is_key_retired = verifier.vkey != self.succession.current.vkey
        self._has_since = since is not None
        self._earlier: list[tuple[int, bytes, str]] = []
        self._waiting: list[int] = []
        self._roots = {0: merkle.EMPTY_ROOT}
        if since is not None:
            then = open_earlier(since, self.succession, "the earlier checkpoint")
            self.expect(then.size, then.root, "the earlier checkpoint")
        for rotation in self.succession.rotations:
            self.expect(rotation.size, rotation.root, "the key's rotation")
        self._previous = ""
        self._approvals = Approvals(self.succession.vkeys)

    def expect(self, size: int, root: bytes, what: str) -> None:
        """Demand that the first records give this root. Call it before any is added."""
        self._earlier.append((size, root, what))
        if size:
            heapq.heappush(self._waiting, size)

    def skip_to(self, start: Start) -> None:
        """Call it after `expect` and before `add`. The signed root still has to come from `start`."""
        size = start.frontier.size
        if size > self.signed.size:
            check_size(size, self.signed)
        self.frontier, self._previous = start.frontier, start.previous
        self._earlier = [each for each in self._earlier if each[0] > size]
        self._waiting = sorted(each for each in self._waiting if each > size)
        self._approvals.add(start.keys)

    def add(self, leaves: list[bytes]) -> tuple[list[Envelope], list[tuple[int, list[bytes]]]]:
        """Return the records' envelopes and the subtrees that they complete."""
        start = self.frontier.size
        hashes = list(map(merkle.leaf_hash, leaves))
        links = [self._previous, *map(link, hashes)]
        envelopes, failure = _read_envelopes(leaves[: self.signed.size - start], start)
        broken = first_difference([envelope.previous for envelope in envelopes], links[: len(envelopes)])
        if broken is not None:
            raise bad_record(
                max(start + broken - 1, 0), "was changed: the next record's link to it is broken"
            )
        if failure:
            raise failure
        if start + len(leaves) > self.signed.size:
            check_size(start + len(leaves), self.signed)
        then = merkle.Frontier(start, self.frontier.peaks)
        while self._waiting and self._waiting[0] <= start + len(leaves):
            then.extend(hashes[then.size - start : heapq.heappop(self._waiting) - start])
            self._roots[then.size] = then.root()
        self._previous = links[-1]
        self._approvals.add(envelopes)
        return envelopes, self.frontier.extend(hashes)

    def finish(self, *notes: str) -> Verified:
        size = self.signed.size
        check_size(self.frontier.size, self.signed)
        if self.frontier.root() != self.signed.root:
            raise bad_record(
                max(size - 1, 0),
                "was changed, or a run of records up to it: they do not give the signed root",
            )
        for covered, root_then, what in self._earlier:
            if covered > size:
                raise bad_record(size, f"is missing: {what} covers {covered} records")
            if root_then != self._roots[covered]:
                raise VerificationError(
                    f"the first {covered} records are not those of {what}", hint=TAMPERED_HINT
                )
        if self._approvals.failure:
            raise self._approvals.failure
        notes += tuple(self._approvals.notes())
        if not self._pinned_key:
            notes += ("The key came with the ledger, so a ledger signed anew would pass. Pin it with --key.",)
        elif self._is_key_retired:
            notes += (
                "The given key is retired, and whoever still has it could sign another ledger. "
                f"Pin its successor: {self.succession.current.vkey}",
            )
        if self.witnessed and not any(each.pinned for each in self.witnessed):
            notes += ("The witnesses' keys came with the ledger. Insist on one with --witness.",)
        if self.stamped and not self.stamped[-1].pinned:
            notes += ("The authority's root came with the ledger. Insist on yours with --ca.",)
        if not self._has_since:
            notes += (
                "No earlier checkpoint was given, so an older copy, or a rewrite by the key's holder, "
                "would pass. Give one with --since.",
            )
        root, approvals = to_base64(self.signed.root), self._approvals
        signed = tuple(Signed(key.owner, key.kind, key.id, count) for key, count in approvals.signed())
        keys = tuple(self.succession.vkeys)
        return Verified(
            size,
            root,
            self._pinned_key,
            self._has_since,
            notes,
            signed,
            approvals.unsigned,
            keys,
            tuple(self.witnessed),
            tuple(self.stamped),
        )


def _read_envelopes(leaves: list[bytes], start: int) -> tuple[list[Envelope], VerificationError | None]:
    """The envelopes up to the first that is malformed or out of place, and what is wrong with that one."""
    envelopes: list[Envelope] = []
    try:
        for index, leaf in enumerate(leaves, start):
            envelopes.append(read_envelope(leaf, index))
    except VerificationError as failure:
        return envelopes, failure
    return envelopes, None


def verify_receipt(receipt: Receipt, key: str) -> Record:
    """Check a receipt offline against its signer's key or an earlier one. Its record has no details."""
    signed = open_checkpoint(
        receipt.checkpoint.encode(errors="surrogatepass"), open_key(key), "the checkpoint"
    )
    leaf = receipt.record.encode(errors="surrogatepass")
    try:
        proof = [from_base64(step) for step in receipt.proof]
        merkle.check_inclusion(receipt.index, signed.size, merkle.leaf_hash(leaf), proof, signed.root)
    except ValueError as error:
        raise bad_record(receipt.index, f"is not shown to be in the ledger: {error}") from error
    return read_envelope(leaf, receipt.index).record(None)
