"""Which skills are pinned. A row holds the manifest, and the signed records say whether to believe it."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from interlock.formats import canonical
from interlock.gate.home import Home
from interlock.gate.records import operator
from interlock.ledger import Entry, Record, prepare
from interlock.ledger.tree import as_bytes
from interlock.model.errors import InterlockError, VerificationError
from interlock.skills.library import copies
from interlock.skills.library.pinned import DriftError, Manifest, Pinned, UnknownSkillError
from interlock.store import Store, Transaction

PIN: Final = "skill-pin"
UNPIN: Final = "skill-unpin"
_SCHEMA: Final = (
    "CREATE TABLE skill_pins (name TEXT PRIMARY KEY, hash TEXT NOT NULL, manifest BYTEA NOT NULL)",
)
_MOST_BELIEVED: Final = 4096
_believed: dict[tuple[str, str], tuple[Record, Pinned]] = {}
"""By home and name. It spares checking the same signature and parsing the same manifest for each run."""


class _Fields(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    hash: str
    signers: tuple[str, ...]
    stamp: str
    by: str


def table(home: Home) -> Store:
    home.store.ensure("skills", _SCHEMA)
    return home.store


def _id(name: str) -> str:
    """All records about one name share it, so that an older pin cannot pass for the present one."""
    return hashlib.sha256(f"skill {name}".encode()).hexdigest()


def pin_entry(pinned: Pinned, manifest: bytes) -> Entry:
    def store(tx: Transaction) -> None:
        tx.execute(
            """INSERT INTO skill_pins VALUES (?, ?, ?)
            ON CONFLICT (name) DO UPDATE SET hash = excluded.hash, manifest = excluded.manifest""",
            (pinned.name, pinned.hash, manifest),
        )

    fields = msgspec.to_builtins(_Fields(pinned.name, pinned.hash, pinned.signers, pinned.stamp, operator()))
    return prepare(PIN, _id(pinned.name), fields, {"path": pinned.origin}, also=store)


def unpin_entry(home: Home, name: str) -> Entry:
    def delete(tx: Transaction) -> None:
        tx.execute("DELETE FROM skill_pins WHERE name = ?", (name,))

    _look_up(home, name)
    return prepare(UNPIN, _id(name), {"name": name, "by": operator()}, also=delete)


def _look_up(home: Home, name: str) -> tuple[tuple[str, bytes] | None, Record | None]:
    """The row, and the record that pins it. A skill that has neither is unknown."""
    row = record = None
    if name.isprintable():
        rows = table(home).query("SELECT hash, manifest FROM skill_pins WHERE name = ?", (name,))
        row = (rows[0][0], as_bytes(rows[0][1])) if rows else None
        try:
            record = next((last for last in home.ledger.of_action(_id(name))[-1:] if last.kind == PIN), None)
        except VerificationError as error:
            raise copies.drift(name, f"its record cannot be used: {error}") from error
    if row is None and record is None:
        from difflib import get_close_matches

        names = hashes(home)
        near = [each for each in names if each.endswith(f":{name}")] or get_close_matches(name, names, 1)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Pin it with `interlock skill add`."
        raise UnknownSkillError(f"no skill is named {name!r}", hint=f"{hint} `interlock skill list` has all.")
    return row, record


def find(home: Home, name: str) -> Pinned:
    """The pin as the ledger recorded it. `verify` checks its files."""
    for _ in range(2):  # an update can come between reading the row and reading the record
        row, record = _look_up(home, name)
        if row and record and record.fields.get("hash") == row[0] == hashlib.sha256(row[1]).hexdigest():
            break
    else:
        raise copies.drift(name, "its row or manifest is not the one that the ledger recorded")
    known, pinned = _believed.get((home.path, name), (None, None))
    if pinned is None or known != record:
        if len(_believed) >= _MOST_BELIEVED:
            _believed.clear()
        _believed[home.path, name] = record, (pinned := _believe(home, name, record, row[1]))
    return pinned


def find_if_sound(home: Home, name: str) -> Pinned | None:
    with suppress(UnknownSkillError, DriftError):
        return find(home, name)
    return None


def _believe(home: Home, name: str, record: Record, manifest: bytes) -> Pinned:
    try:
        home.ledger.signed(record.index)  # raises unless the signature covers the record
        fields = msgspec.convert(record.fields, _Fields)
        stored = msgspec.json.decode(manifest, type=Manifest)
    except (VerificationError, msgspec.DecodeError) as error:
        raise copies.drift(name, f"its record cannot be used: {error}") from error
    folder, origin = f"{copies.root(home)}/{fields.hash}", (record.details or {}).get("path", "")
    return Pinned(name, fields.hash, stored.files, folder, stored.skill, fields.signers, origin, fields.stamp)


def hashes(home: Home) -> dict[str, str]:
    """By name, sorted, as the rows have them."""
    query = "SELECT name, hash FROM skill_pins"
    return dict(sorted((str(name), str(hash)) for name, hash in table(home).query(query)))


def every(home: Home) -> dict[str, Pinned | DriftError]:
    """By name, sorted. A row that the ledger does not bear out hides none of the others."""
    found: dict[str, Pinned | DriftError] = {}
    for name in hashes(home):
        try:
            found[name] = find(home, name)
        except UnknownSkillError:
            continue  # removed meanwhile
        except DriftError as error:
            found[name] = error
    return found


def listing(home: Home) -> list[Pinned]:
    """Those of `every` that are believed."""
    return [each for each in every(home).values() if isinstance(each, Pinned)]


def library_hash(home: Home) -> str:
    """Of the rows, which `problems` checks."""
    return hashlib.sha256(canonical.encode(hashes(home))).hexdigest()


def problems(home: Home, names: Collection[str] = ()) -> Iterator[InterlockError]:
    """Hash every byte of these skills, or else of all that have a row or a record."""
    recorded = (str(record.fields.get("name")) for record in home.ledger.newest(PIN))
    for name in names or sorted({*recorded, *hashes(home)}):
        try:
            copies.verify(find(home, name), thorough=True)
        except InterlockError as error:
            if names or not isinstance(error, UnknownSkillError):
                yield error
