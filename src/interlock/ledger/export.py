"""An export: the records, their checkpoint and the verifier key, as files in a folder."""

import codecs
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from interlock.formats import note
from interlock.formats.succession import Succession
from interlock.ledger import attestations, tree
from interlock.ledger.record import MAX_RECORD_BYTES, bad_record
from interlock.ledger.verify import Audit, Verified, follow_checkpoint, open_key
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Snapshot
from interlock.store.database import sync_folder

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_RECORDS, CHECKPOINT, VKEY, ATTESTATIONS = "records.jsonl", "checkpoint", "vkey", "attestations.jsonl"
RECORD_FILES = "records"
"""A mirror has this folder in place of the one file."""
_BLOCK_BYTES = 2**18


def write_export(snapshot: Snapshot, folder: Path) -> int:
    head = tree.require_head(snapshot)
    verifier = open_key(head.vkey, "the ledger's key")
    signed, keys = follow_checkpoint(head.checkpoint, verifier, "the ledger's checkpoint")
    is_attested = any(attestations.lines(snapshot)) or os.path.lexists(folder / ATTESTATIONS)
    leaves = snapshot.stream("SELECT record FROM ledger_records ORDER BY idx")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _check_replaceable(folder, snapshot, keys)
        _write_files(
            folder,
            {
                # The key goes first: it marks the folder as this ledger's, should the rest be interrupted.
                VKEY: [f"{verifier.vkey}\n".encode()],
                _RECORDS: (tree.as_bytes(leaf) + b"\n" for (leaf,) in leaves),
                CHECKPOINT: [head.checkpoint],
                **({ATTESTATIONS: attestations.lines(snapshot)} if is_attested else {}),
            },
        )
    except OSError as error:
        raise LedgerError(
            f"cannot export to {folder}: {error}", hint="Name a writable folder on a disk with space."
        ) from error
    return signed.size


def _check_replaceable(folder: Path, snapshot: Snapshot, keys: Succession) -> None:
    taken = [
        folder / name for name in (_RECORDS, CHECKPOINT, VKEY, ATTESTATIONS) if os.path.lexists(folder / name)
    ]
    if not taken:
        return
    ours = False
    if all(path.is_file() and not path.is_symlink() for path in taken):
        with suppress(FileNotFoundError, VerificationError):
            ours = open_key(_read_small(folder / VKEY)).vkey in keys.vkeys
    if not ours:
        raise LedgerError(
            f"{taken[0]} exists and is not part of an export of this ledger", hint="Export to another folder."
        )
    try:
        # By its own signer, since a retired key's fork is evidence too.
        earlier = follow_checkpoint(_read_small(folder / CHECKPOINT), open_key(keys.vkeys[0]), CHECKPOINT)[0]
    except (FileNotFoundError, VerificationError):
        return
    # That export may be the only evidence of a rollback, and the only copy of the records that were lost.
    if not tree.extends(snapshot, earlier):
        raise VerificationError(
            f"the ledger does not extend its earlier export in {folder}",
            hint="Keep that export as evidence, and export to another folder.",
        )


def _write_files(folder: Path, contents: dict[str, Iterable[bytes]]) -> None:
    """Replace nothing until every file is written in full."""
    drafts = {name: folder / f".{name}.{os.urandom(8).hex()}" for name in contents}
    try:
        for name, draft in drafts.items():
            with draft.open("xb") as file:
                file.writelines(contents[name])
                file.flush()
                os.fsync(file.fileno())
        for name, draft in drafts.items():
            draft.replace(folder / name)
        sync_folder(folder)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _read_small(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(note.MAX_BYTES + 1)


def _lines(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from iter(partial(file.readline, note.MAX_BYTES), b"")


def _chunks(path: Path, count: int) -> Iterator[list[bytes]]:
    """The file's lines, exactly as they are: these are the bytes that were hashed."""
    rest = b""
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            *lines, rest = (rest + block).split(b"\n")
            if lines and not count:
                _check_not_converted(path, lines[0])
            yield lines
            count += len(lines)
            if len(rest) > MAX_RECORD_BYTES:
                raise bad_record(count, "is longer than any record can be")
    if rest:
        raise bad_record(count, f"is cut short: {path.name} does not end with a newline")


def _check_not_converted(path: Path, line: bytes) -> None:
    has_mark = line.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if has_mark or line.endswith(b"\r"):
        raise VerificationError(
            f"record 0 was changed: {path} has {'a byte order mark' if has_mark else 'CRLF line ends'}",
            hint="An editor or git converted the file: export it again, or copy it byte for byte.",
        )


def verify_export(
    folder: Path,
    key: str | None = None,
    since: bytes | None = None,
    witnesses: Sequence[str] = (),
    roots: "Sequence[Certificate] | None" = None,
) -> Verified:
    """Verify an export or a mirror. The other arguments are those of `Ledger.verify`."""
    try:
        verifier = open_key(_read_small(folder / VKEY), str(folder / VKEY)) if key is None else open_key(key)
        audit = Audit(_read_small(folder / CHECKPOINT), verifier, pinned_key=key is not None, since=since)
        attestations.demand(audit, _lines(folder / ATTESTATIONS), witnesses, roots)
        is_mirror = not (folder / _RECORDS).exists() and (folder / ATTESTATIONS).exists()
        for path in sorted((folder / RECORD_FILES).glob("*.jsonl")) if is_mirror else [folder / _RECORDS]:
            for leaves in _chunks(path, audit.frontier.size):
                audit.add(leaves)
    except OSError as error:
        raise VerificationError(
            f"cannot read the export: {error.filename or folder}: {error.strerror}",
            hint="Name a folder that `interlock ledger export` or `mirror` wrote.",
        ) from error
    return audit.finish()
