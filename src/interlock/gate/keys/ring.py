"""The enrolled keys. A row says where to look, and the signed records say whose a key is."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from interlock.formats import passkey, sshsig
from interlock.formats.note import from_base64, to_base64
from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.gate.identity import agents, sessions
from interlock.gate.place import Place
from interlock.gate.records import Also, operator
from interlock.ledger.evidence import ENROLMENT, REVOCATION, Enrolment
from interlock.model.action import could_start_id
from interlock.model.approval import is_member
from interlock.model.errors import InterlockError, LimitError, VerificationError
from interlock.model.evidence import KeyKind
from interlock.store import Store, Transaction

LONGEST_LABEL = 100
_LIST_HINT = "`interlock key list` shows the keys."
_SCHEMA = (
    """CREATE TABLE approver_keys (id TEXT PRIMARY KEY, owner TEXT NOT NULL, credential TEXT UNIQUE,
        revoked INTEGER NOT NULL, counter BIGINT NOT NULL)""",
    "CREATE TABLE spent_statements (nonce TEXT PRIMARY KEY)",
)


class UnknownKeyError(InterlockError):
    """An id names no key, or more than one."""


class Key(Struct, frozen=True):
    id: str
    enrolment: Enrolment
    label: str
    created: int
    revoked: bool

    @property
    def owner(self) -> str:
        return self.enrolment.owner

    def shown(self) -> "Shown":
        kind, origin = self.enrolment.kind, self.enrolment.origin or None
        fingerprint = None if origin else sshsig.fingerprint(from_base64(self.enrolment.public_key))
        return Shown(self.id, self.owner, kind, self.label, origin, fingerprint, self.created, self.revoked)


class Shown(Struct, frozen=True):
    """A key, as people see it. A passkey has an origin, and a signing key OpenSSH's fingerprint."""

    id: str
    owner: str
    kind: KeyKind
    label: str
    origin: str | None
    fingerprint: str | None
    created: int
    revoked: bool


def tables(home: Home) -> Store:
    home.store.ensure("keys", _SCHEMA)
    return home.store


def _believe(home: Home, id: str, owner: str, credential: str | None, revoked: int) -> Key:
    try:
        first, *later = home.ledger.of_action(id)
        signed = home.ledger.signed(first.index)
        enrolment = msgspec.convert(signed.fields, Enrolment)
        recorded = (signed.kind, enrolment.id, enrolment.owner, enrolment.credential or None)
        if recorded != (ENROLMENT, id, owner, credential):
            raise ValueError
    except (ValueError, VerificationError) as error:
        raise VerificationError(
            f"the stored key {id[:12]} is not the one that the ledger recorded",
            hint=f"Run `interlock ledger verify`, then `interlock key revoke {id[:12]}`.",
        ) from error
    is_revoked = bool(revoked) or any(record.kind == REVOCATION for record in later)
    return Key(id, enrolment, (first.details or {}).get("label", ""), signed.time, is_revoked)


def select(home: Home, condition: str, *parameters: object) -> list[Key]:
    """Oldest first."""
    query = f"SELECT id, owner, credential, revoked FROM approver_keys WHERE {condition}"
    keys = []
    for id, owner, credential, revoked in tables(home).query(query, parameters):
        # A bad row that has been revoked can do no harm, and must not hide the other keys for ever.
        with suppress(*[VerificationError] * bool(revoked)):
            keys.append(_believe(home, id, owner, credential, revoked))
    return sorted(keys, key=lambda key: key.created)


def is_usable(source: Store | Transaction, id: str) -> bool:
    """Ask the store before asking one of its transactions."""
    if isinstance(source, Store):
        source.ensure("keys", _SCHEMA)
    return bool(source.query("SELECT 1 FROM approver_keys WHERE id = ? AND revoked = 0", (id,)))


def listed(home: Home) -> list[Key]:
    return select(home, "1 = 1")


def find(home: Home, text: str) -> tuple[str, str]:
    """The id and the stored owner of the key with this start of an id, or this fingerprint."""
    text = text.strip()
    start = text.lower()
    if text.startswith("SHA256:"):
        with suppress(ValueError):
            start = from_base64(f"{text.removeprefix('SHA256:')}=").hex()
    rows = []
    if could_start_id(start):
        query = "SELECT id, owner FROM approver_keys WHERE id >= ? AND id < ? LIMIT 2"
        rows = tables(home).query(query, (start, start + "g"))
    if len(rows) != 1:
        how_many = "more than one" if rows else "no"
        raise UnknownKeyError(f"{how_many} key has an id that starts with {text!r}", hint=_LIST_HINT)
    return rows[0][0], rows[0][1]


def get(home: Home, text: str) -> Key:
    if not (found := select(home, "id = ?", find(home, text)[0])):
        raise UnknownKeyError(f"the ledger has no record of the key {text!r}", hint=_LIST_HINT)
    return found[0]


def check_owner(source: Store | Transaction, name: str) -> None:
    """A panel's member has only keys. It is not registered, so it can never get a token or a passkey."""
    if not is_member(name):
        agents.check_approver(source, name)


def check_new(source: Store | Transaction, key: Enrolment) -> None:
    query = "SELECT owner, revoked FROM approver_keys WHERE id = ? OR credential = ?"
    for owner, revoked in source.query(query, (key.id, key.credential)):
        if revoked:
            raise InterlockError("this key has been revoked, which is final", hint="Use a new key.")
        raise InterlockError(
            f"this key belongs to {owner} already",
            hint=_LIST_HINT if owner == key.owner else "Each person needs a key of their own.",
        )


def _check_no_twin(home: Home, key: Enrolment) -> None:
    """A passkey's form is not unique, so one key could get two ids, and with them two votes."""

    def bare(each: Enrolment) -> object:
        return (passkey.key_of if each.kind == "passkey" else sshsig.key_of)(from_base64(each.public_key))

    for other in select(home, "id <> ?" + " AND credential IS NOT NULL" * (key.kind != "passkey"), key.id):
        if bare(other.enrolment) == bare(key):
            check_new(home.store, other.enrolment)


def enrol(home: Home, key: Enrolment, label: str, counter: int = 0, also: Also | None = None) -> Key:
    if len(label) > LONGEST_LABEL:
        raise LimitError(f"a label has up to {LONGEST_LABEL} characters", hint="Give a shorter one.")
    tables(home)

    def insert(tx: Transaction) -> None:
        check_owner(tx, key.owner)
        check_new(tx, key)
        row = (key.id, key.owner, key.credential or None, counter)
        tx.execute("INSERT INTO approver_keys VALUES (?, ?, ?, 0, ?)", row)
        if also is not None:
            also(tx)

    check_owner(home.store, key.owner)
    _check_no_twin(home, key)
    home.ledger.append(ENROLMENT, key.id, msgspec.to_builtins(key), {"label": label}, also=insert)
    return select(home, "id = ?", key.id)[0]


def add(home: Home, place: Place, name: str, blob: bytes, label: str = "") -> Key:
    """Enrol a signing key, and register a new name as an approver. Only the operator may."""
    key = Enrolment(name, "signature", to_base64(blob), operator())
    check_new(tables(home), key)
    agents.make_approver(home, place, name)
    return enrol(home, key, label[:LONGEST_LABEL])


def revoke(home: Home, id: str, *, by: str | None = None) -> None:
    def mark(tx: Transaction) -> None:
        if not tx.execute("UPDATE approver_keys SET revoked = 1 WHERE id = ? AND revoked = 0", (id,)):
            raise MovedOnError(f"the key {id[:12]} is revoked already", hint=_LIST_HINT)
        for (owner,) in tx.query("SELECT owner FROM approver_keys WHERE id = ? AND credential <> ''", (id,)):
            sessions.end_passkey_sessions(tx, owner)

    tables(home)
    sessions.tables(home)
    with home.switches.changing():
        home.ledger.append(REVOCATION, id, {"by": by or operator()}, also=mark)


def revoke_all(home: Home, name: str, by: str | None) -> None:
    for (id,) in tables(home).query("SELECT id FROM approver_keys WHERE owner = ? AND revoked = 0", (name,)):
        with suppress(MovedOnError):
            revoke(home, id, by=by)
