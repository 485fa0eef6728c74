"""The nodes that a gateway knows, and which gateway holds the link of each."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import Also, operator_action, record_operator_action
from interlock.gate.remote.wire import Folder
from interlock.model.errors import InterlockError, LimitError
from interlock.model.report import Isolation
from interlock.store import Store, Transaction

State = Literal["invited", "online", "offline", "lapsed", "revoked"]

OUSTED = "ousted"
"""The signal that a link must end. The payload is its id."""
GRACE_MS = 30 * 24 * 3600 * 1000
"""For how long after its certificate's expiry a node's key alone gets it another."""
GATEWAY_SILENCE_MS = 20_000
_NAME = r"[a-z0-9][a-z0-9_.-]{0,62}"
_VALUE = r"[A-Za-z0-9][A-Za-z0-9_.:/@+-]{0,127}"
_MOST_LABELS = 64
_RESERVED = ("gateway", "all", "any")

_SCHEMA = (
    """CREATE TABLE nodes (name TEXT PRIMARY KEY, standing TEXT NOT NULL, labels TEXT NOT NULL,
        expires BIGINT NOT NULL, invitation BYTEA, public_key BYTEA, certificate BYTEA, ledger_key TEXT,
        profile TEXT, gateway TEXT, link TEXT, seen BIGINT)""",
    "CREATE INDEX nodes_by_gateway ON nodes (gateway)",
    "CREATE INDEX nodes_by_ledger_key ON nodes (ledger_key)",
    "CREATE TABLE node_gateways (id TEXT PRIMARY KEY, addresses TEXT NOT NULL, seen BIGINT NOT NULL)",
)

_Word = Annotated[str, Meta(max_length=256)]


class UnknownNodeError(InterlockError):
    """No node has a name."""


class Profile(Struct, frozen=True):
    """What a node says of itself. It is untrusted text."""

    workspace: Folder
    user_home: Folder
    state: Folder
    """Interlock's home."""
    isolation: Isolation
    skills: Annotated[dict[_Word, _Word], Meta(max_length=10_000)] = {}
    """Hashes by name."""


class Node(Struct, frozen=True):
    name: str
    state: State
    labels: dict[str, str]
    """The operator's, never the node's own."""
    gateway: str | None
    """The id of the hub that holds its link, while it is online."""
    seen: int | None
    expires: int
    """Of its certificate, or its invitation. Times are in milliseconds since the epoch."""
    ledger_key: str | None
    """As it was when the node joined."""
    profile: Profile | None


def tables(home: Home) -> Store:
    home.store.ensure("nodes", _SCHEMA)
    return home.store


def _node(row: Sequence[Any], now: int) -> Node:
    name, state, labels, expires, ledger_key, profile, gateway, seen, gateway_seen = row
    if state == "enrolled":
        is_held = gateway_seen is not None and gateway_seen > now - GATEWAY_SILENCE_MS
        state = "online" if is_held else "lapsed" if expires + GRACE_MS < now else "offline"
    return Node(
        name,
        state,
        msgspec.json.decode(labels),
        gateway if state == "online" else None,
        max(seen or 0, gateway_seen or 0) or None,
        expires,
        ledger_key,
        profile and msgspec.json.decode(profile, type=Profile),
    )


def _select(source: Home | Transaction, condition: str, *parameters: object) -> list[Node]:
    rows = (tables(source) if isinstance(source, Home) else source).query(
        "SELECT name, standing, labels, expires, ledger_key, profile, gateway, nodes.seen, hubs.seen "
        f"FROM nodes LEFT JOIN node_gateways AS hubs ON id = gateway WHERE {condition} ORDER BY name",
        parameters,
    )
    now = now_ms()
    return [_node(row, now) for row in rows]


def listing(home: Home) -> list[Node]:
    return _select(home, "1 = 1")


def get(source: Home | Transaction, name: str) -> Node | None:
    """Call `tables` before asking a transaction."""
    name = name.strip().lower()
    return next(iter(_select(source, "name = ?", name)), None) if re.fullmatch(_NAME, name) else None


def find(source: Home | Transaction, name: str) -> Node:
    if (node := get(source, name)) is None:
        raise UnknownNodeError(f"no node is named {name!r}", hint="`interlock node list` has the names.")
    return node


def plain_name(name: str) -> str:
    """Like a host's, a node's name has no letter case."""
    if not re.fullmatch(_NAME, plain := name.strip().lower()) or plain in _RESERVED:
        raise InterlockError(
            f"{name!r} cannot be a node's name",
            hint="Use up to 63 ASCII letters, digits, '_', '.' or '-', and start with a letter or digit. "
            f"These are taken: {', '.join(_RESERVED)}.",
        )
    return plain


def parse_labels(texts: Sequence[str]) -> dict[str, str]:
    """Each text is `KEY=VALUE`, or several with commas between."""
    labels: dict[str, str] = {}
    for pair in filter(str.strip, ",".join(texts).split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if labels.setdefault(key.lower(), value) != value:
            raise InterlockError(f"the label {key!r} is given two values", hint="Give one.")
    encode_labels(labels)
    return labels


def encode_labels(labels: Mapping[str, str]) -> str:
    if len(labels) > _MOST_LABELS:
        raise LimitError(f"a node can have at most {_MOST_LABELS} labels", hint="Remove some.")
    for key, value in labels.items():
        if not (re.fullmatch(_NAME, key) and re.fullmatch(_VALUE, value)):
            raise InterlockError(
                f"{f'{key}={value}' if value else key!r} is not a label",
                hint="Write KEY=VALUE, such as role=web, in ASCII letters, digits, '_', '.' and '-'.",
            )
    return msgspec.json.encode(labels, order="sorted").decode()


def change(home: Home, place: Place, verb: str, name: str, how: Also, by: str | None, **args: object) -> None:
    tables(home)
    record_operator_action(home, operator_action(place, f"node {verb} {name}", by=by, **args), also=how)


def label(
    home: Home,
    place: Place,
    name: str,
    add: Mapping[str, str],
    remove: Sequence[str],
    *,
    by: str | None = None,
) -> Node:
    name, remove = find(home, name).name, [key.strip().lower() for key in remove]

    def update(tx: Transaction) -> None:
        labels = find(tx, name).labels
        if absent := [key for key in remove if key not in labels]:
            raise InterlockError(
                f"{name} has no label {absent[0]!r}", hint=f"It has: {', '.join(labels) or 'none'}."
            )
        kept = {key: value for key, value in labels.items() if key not in remove}
        tx.execute("UPDATE nodes SET labels = ? WHERE name = ?", (encode_labels({**kept, **add}), name))

    change(home, place, "label", name, update, by, add=dict(add), remove=remove)
    return find(home, name)


def shut_out(tx: Transaction, name: str) -> None:
    for (link,) in tx.query("SELECT link FROM nodes WHERE name = ? AND link IS NOT NULL", (name,)):
        tx.signal(OUSTED, link)
    tx.execute(
        "UPDATE nodes SET standing = 'revoked', invitation = NULL, public_key = NULL, "
        "certificate = NULL, gateway = NULL, link = NULL, seen = ? WHERE name = ?",
        (find(tx, name).seen, name),
    )


def revoke(home: Home, place: Place, name: str, *, by: str | None = None) -> Node:
    """Ends its link and its invitation. Its ledger's key stays, since its receipts still verify."""
    name = find(home, name).name

    change(home, place, "revoke", name, lambda tx: shut_out(tx, name), by)
    return find(home, name)


def gateways(source: Home | Transaction) -> dict[str, list[str]]:
    """The addresses of the hubs that are alive, by id."""
    rows = (tables(source) if isinstance(source, Home) else source).query(
        "SELECT id, addresses FROM node_gateways WHERE seen > ? ORDER BY seen DESC",
        (now_ms() - GATEWAY_SILENCE_MS,),
    )
    return {id: addresses.split() for id, addresses in rows}
