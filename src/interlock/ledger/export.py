"""An export: the records, their checkpoint and the verifier key, as three files in a folder."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from interlock.formats import merkle, note
from interlock.ledger import tree
from interlock.ledger.record import MAX_RECORD_BYTES, bad_record
from interlock.ledger.verify import Audit, Verified, open_checkpoint, open_key
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Snapshot
from interlock.store.database import sync_folder

_RECORDS, _CHECKPOINT, _VKEY = "records.jsonl", "checkpoint", "vkey"
_BLOCK_BYTES = 2**18


def write_export(snapshot: Snapshot, folder: Path) -> int:
    head = tree.require_head(snapshot)
    verifier = open_key(head.vkey, "the ledger's key")
    size = open_checkpoint(head.checkpoint, verifier, "the ledger's checkpoint").size
    leaves = snapshot.stream("SELECT record FROM ledger_records ORDER BY idx")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _check_replaceable(folder, snapshot, verifier)
        _write_files(
            folder,
            {
                # The key goes first: it marks the folder as this ledger's, should the rest be interrupted.
                _VKEY: [f"{verifier.vkey}\n".encode()],
                _RECORDS: (tree.as_bytes(leaf) + b"\n" for (leaf,) in leaves),
                _CHECKPOINT: [head.checkpoint],
            },
        )
    except OSError as error:
        raise LedgerError(
            f"cannot export to {folder}: {error}", hint="name a writable folder on a disk with space"
        ) from error
    return size


def _check_replaceable(folder: Path, snapshot: Snapshot, verifier: note.Verifier) -> None:
    taken = [folder / name for name in (_RECORDS, _CHECKPOINT, _VKEY) if os.path.lexists(folder / name)]
    if not taken:
        return
    ours = False
    if all(path.is_file() and not path.is_symlink() for path in taken):
        with suppress(FileNotFoundError, VerificationError):
            ours = open_key(_read_small(folder / _VKEY)).vkey == verifier.vkey
    if not ours:
        raise LedgerError(
            f"{taken[0]} exists and is not part of an export of this ledger", hint="export to another folder"
        )
    try:
        earlier = open_checkpoint(_read_small(folder / _CHECKPOINT), verifier, _CHECKPOINT)
    except (FileNotFoundError, VerificationError):
        return
    # That export may be the only evidence of a rollback, and the only copy of the records that were lost.
    if merkle.range_root(0, earlier.size, tree.subtrees(snapshot)) != earlier.root:
        raise VerificationError(
            f"the ledger does not extend its earlier export in {folder}",
            hint="keep that export as evidence, and export to another folder",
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


def _chunks(path: Path) -> Iterator[list[bytes]]:
    """The file's lines, exactly as they are: these are the bytes that were hashed."""
    count, rest = 0, b""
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
            hint="an editor or git converted the file: export it again, or copy it byte for byte",
        )


def verify_export(folder: Path, key: str | None = None, since: bytes | None = None) -> Verified:
    """Verify an export. `key` is a verifier key and `since` an earlier checkpoint, both kept elsewhere."""
    try:
        verifier = (
            open_key(_read_small(folder / _VKEY), str(folder / _VKEY)) if key is None else open_key(key)
        )
        audit = Audit(_read_small(folder / _CHECKPOINT), verifier, pinned_key=key is not None, since=since)
        for leaves in _chunks(folder / _RECORDS):
            audit.add(leaves)
    except OSError as error:
        raise VerificationError(
            f"cannot read the export: {error}", hint="name a folder that `interlock ledger export` wrote"
        ) from error
    return audit.finish()
