"""The certificates that were issued here. A row authorizes nothing: its signature and the ledger do."""

import json
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import Struct

from interlock.autonomy.certificate import Certificate, CertificateError, Document, id_of, open_note
from interlock.autonomy.scope import Extent
from interlock.composition import GRANTS_PART
from interlock.gate import seams
from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.records import digest
from interlock.ledger.tree import as_bytes
from interlock.model.action import could_start_id
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction

_SCHEMA = (
    """CREATE TABLE certificates (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, rule TEXT NOT NULL, size BIGINT NOT NULL,
        ended TEXT, note BYTEA NOT NULL, scope BYTEA NOT NULL, mark BYTEA, assessment TEXT NOT NULL)""",
    "CREATE INDEX certificates_by_agent ON certificates (agent, rule)",
)


class Stored(Struct, frozen=True):
    id: str
    agent: str
    rule: str
    size: int
    """Of the ledger, when it was issued or, later, when it was ended."""
    ended: str | None
    note: bytes
    scope: bytes
    mark: bytes | None
    """A signed note of the tree up to which nothing had revoked it."""


def tables(home: Home) -> Store:
    if not seams.has_part(home, GRANTS_PART):
        with home.switches.changing():
            home.store.ensure(GRANTS_PART, _SCHEMA)
    return home.store


def select(home: Home, condition: str = "1 = 1", *parameters: object) -> list[Stored]:
    """Newest first."""
    if not seams.has_part(home, GRANTS_PART):
        return []
    columns = ", ".join(Stored.__struct_fields__)
    query = f"SELECT {columns} FROM certificates WHERE {condition} ORDER BY size DESC, id"
    return [Stored(*row) for row in home.store.query(query, parameters)]


def unended(home: Home) -> list[Stored]:
    return home.switches.remember(GRANTS_PART, lambda: select(home, "ended IS NULL"))


def find(home: Home, prefix: str) -> Stored:
    prefix = prefix.strip().lower()
    is_id = could_start_id(prefix)
    rows = select(home, "id >= ? AND id < ?", prefix, prefix + "g") if is_id else []
    if len(rows) != 1:
        raise InterlockError(
            f"{'more than one' if rows else 'no'} certificate has an id that starts with {prefix!r}",
            hint="`interlock autonomy list --all` lists them.",
        )
    return rows[0]


@lru_cache(maxsize=1024)
def _open(id: str, note: bytes, scope: bytes, key: str) -> tuple[Certificate, Extent]:
    certificate = open_note(note, key)
    with suppress(ValueError, RecursionError):
        if id_of(note) == id and digest(plain := json.loads(scope)) == certificate.scope:
            return certificate, msgspec.convert(plain, Extent)
    raise CertificateError("is stored with another id or scope than the one that was signed")


def opened(home: Home, row: Stored) -> tuple[Certificate, Extent]:
    """What the ledger's present key has signed."""
    return _open(row.id, as_bytes(row.note), as_bytes(row.scope), home.ledger.vkey())


def document(home: Home, row: Stored) -> Document:
    ((assessment,),) = home.store.query("SELECT assessment FROM certificates WHERE id = ?", (row.id,))
    try:
        return Document(as_bytes(row.note).decode(), json.loads(assessment))
    except ValueError as error:
        raise CertificateError(f"is damaged: {error}") from error


def end(home: Home, row: Stored, why: str, by: str = "gate") -> None:
    """Record that it is revoked, unless another process has."""
    size = home.ledger.latest().signed.size

    def change(tx: Transaction) -> None:
        statement = "UPDATE certificates SET ended = ?, size = ? WHERE id = ? AND ended IS NULL"
        if not tx.execute(statement, (why, size, row.id)):
            raise MovedOnError("ended already")

    fields = {"agent": row.agent, "rule": row.rule, "by": by, "why": why}
    with suppress(MovedOnError), home.switches.changing():
        home.ledger.append("demotion", row.id, fields, also=change)


def erasing(home: Home) -> Holder:
    """A scope quotes its evidence, so a certificate goes with any of that."""
    if not seams.has_part(home, GRANTS_PART):
        return Holder()
    return Holder(
        lambda tx, id: tx.execute("DELETE FROM certificates WHERE assessment LIKE ?", (f"%{id}%",)),
        lambda id: home.switches.renew(),
    )
