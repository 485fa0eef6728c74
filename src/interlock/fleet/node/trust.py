"""Whose word this node takes. Only its own operator changes that, and no message does.

Approvers' keys are in the home's ordinary key ring, so quorums, revocation and `ledger verify` work as ever.
"""

from typing import Literal

from msgspec import Struct

from interlock.formats import sshsig
from interlock.formats.note import from_base64, to_base64
from interlock.gate import keys
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.keys import ring
from interlock.gate.place import Place
from interlock.gate.records import operator, operator_action, record_operator_action
from interlock.ledger.evidence import Enrolment, key_id
from interlock.model.approval import is_member
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction

_SCHEMA = (
    "CREATE TABLE node_trust (kind TEXT NOT NULL, name TEXT NOT NULL, public_key TEXT NOT NULL)",
    "CREATE UNIQUE INDEX node_trust_once ON node_trust (kind, public_key)",
)


class Entry(Struct, frozen=True):
    """An approver's key, an agent's key, or one of the two switches."""

    kind: Literal["approver", "agent", "gateway", "require-signed"]
    name: str = ""
    public_key: str = ""
    """In base64."""
    origin: str = ""
    credential: str = ""
    """Only a passkey has these two."""

    @property
    def fingerprint(self) -> str:
        if not self.public_key:
            return ""
        blob = from_base64(self.public_key)
        return key_id(blob) if self.origin else sshsig.fingerprint(blob)


BARE_WORD, ONLY_SIGNED = Entry("gateway"), Entry("require-signed")


def _tables(home: Home) -> Store:
    home.store.ensure("node_trust", _SCHEMA)
    return home.store


def takes_bare_word(home: Home) -> bool:
    return bool(_tables(home).query("SELECT 1 FROM node_trust WHERE kind = 'gateway'"))


def requires_signatures(home: Home) -> bool:
    return bool(_tables(home).query("SELECT 1 FROM node_trust WHERE kind = 'require-signed'"))


def agent_keys(home: Home, name: str) -> list[bytes]:
    """In SSH's form."""
    query = "SELECT public_key FROM node_trust WHERE kind = 'agent' AND name = ?"
    return [from_base64(key) for (key,) in _tables(home).query(query, (name,))]


def listed(home: Home) -> list[Entry]:
    enrolled = (key.enrolment for key in keys.listed(home) if not key.revoked)
    others = _tables(home).query("SELECT kind, name, public_key FROM node_trust ORDER BY kind, name")
    return [
        *(Entry("approver", each.owner, each.public_key, each.origin, each.credential) for each in enrolled),
        *(Entry(*row) for row in others),
    ]


def add(home: Home, place: Place, entries: list[Entry]) -> list[Entry]:
    """Those that were new. Nothing is added if a key would have two owners, or an agent's would approve."""
    known = listed(home)
    new = [entry for entry in dict.fromkeys(entries) if entry not in known]
    owners = {entry.public_key: entry for entry in known}
    for entry in new:
        if entry.public_key and (owner := owners.setdefault(entry.public_key, entry)) != entry:
            raise InterlockError(
                f"the key {entry.fingerprint} is given for the {entry.kind} {entry.name} "
                f"and for the {owner.kind} {owner.name}",
                hint="Each needs a key of their own.",
            )
        if entry.public_key and not _is_model(entry):
            agents.check_name(entry.name)
        if entry.kind == "approver":
            ring.check_new(ring.tables(home), _enrolment(entry))
    for entry in new:
        if entry.kind == "approver":
            if not _is_model(entry):
                agents.make_approver(home, place, entry.name)
            ring.enrol(home, _enrolment(entry), "")
        else:
            _change(home, place, "trust", entry, "INSERT INTO node_trust VALUES (?, ?, ?)")
    return new


def _is_model(entry: Entry) -> bool:
    return entry.kind == "approver" and not entry.origin and is_member(entry.name)


def remove(home: Home, place: Place, entry: Entry) -> None:
    if entry.kind == "approver":
        keys.revoke(home, _enrolment(entry).id)
    else:
        statement = "DELETE FROM node_trust WHERE kind = ? AND name = ? AND public_key = ?"
        _change(home, place, "distrust", entry, statement)


def _enrolment(entry: Entry) -> Enrolment:
    kind: Literal["passkey", "signature"] = "passkey" if entry.origin else "signature"
    return Enrolment(entry.name, kind, entry.public_key, operator(), entry.origin, entry.credential)


def _change(home: Home, place: Place, verb: str, entry: Entry, statement: str) -> None:
    def change(tx: Transaction) -> None:
        tx.execute(statement, (entry.kind, entry.name, entry.public_key))

    action = operator_action(place, f"node {verb}", kind=entry.kind, who=entry.name, id=entry.fingerprint)
    record_operator_action(home, action, also=change)


def line_of(entry: Entry) -> str:
    """As `read_line` takes it."""
    if not entry.public_key:
        return entry.kind
    key = f"passkey {entry.public_key} {entry.origin} {entry.credential}"
    return f"{entry.kind} {entry.name} {key if entry.origin else f'ssh-ed25519 {entry.public_key}'}"


def read_line(line: str) -> Entry:
    """Raises ValueError. A signing key may be followed by its comment."""
    kind, *rest = line.split()
    match [kind.lower(), *rest]:
        case ["gateway"]:
            return BARE_WORD
        case ["require-signed"]:
            return ONLY_SIGNED
        case ["approver", name, "passkey", key, origin, credential]:
            return Entry("approver", name, to_base64(from_base64(key)), origin, credential)
        case ["approver" | "agent" as kind, name, "ssh-ed25519", key, *_]:
            blob = sshsig.blob_of(sshsig.key_of(from_base64(key)))
            return Entry("agent" if kind == "agent" else "approver", name, to_base64(blob))
    raise ValueError("it is in no known form")
