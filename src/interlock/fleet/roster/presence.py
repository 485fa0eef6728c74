"""Which hub holds which link. A hub's one heartbeat stands for all its nodes, so idle ones cost no writes."""

from collections.abc import Sequence

import msgspec

from interlock.fleet import roster
from interlock.fleet.authority.certificates import Facts
from interlock.fleet.roster import Profile
from interlock.fleet.roster.enrolment import not_a_member
from interlock.gate.actions import now_ms
from interlock.store import Store, Transaction

_FORGOTTEN_MS = 24 * 3600 * 1000


def beat(tx: Transaction, hub: str, addresses: Sequence[str]) -> None:
    tx.execute(
        "INSERT INTO node_gateways VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET seen = excluded.seen",
        (hub, " ".join(addresses), now_ms()),
    )


def begin(tx: Transaction, hub: str, addresses: Sequence[str]) -> None:
    for id, seen in tx.query(
        "SELECT id, seen FROM node_gateways WHERE seen < ?", (now_ms() - _FORGOTTEN_MS,)
    ):
        end(tx, id, seen)
    beat(tx, hub, addresses)


def end(tx: Transaction, hub: str, seen: int) -> None:
    tx.execute("UPDATE nodes SET gateway = NULL, link = NULL, seen = ? WHERE gateway = ?", (seen, hub))
    tx.execute("DELETE FROM node_gateways WHERE id = ?", (hub,))


def arrive(tx: Transaction, hub: str, link: str, node: Facts, profile: Profile) -> None:
    rows = tx.query(
        "SELECT link, expires FROM nodes WHERE name = ? AND public_key = ?", (node.name, node.key)
    )
    if not rows:
        raise not_a_member(node.name)
    earlier, expires = rows[0]
    # A store that was restored from a backup has not heard of the latest certificate.
    tx.execute(
        "UPDATE nodes SET gateway = ?, link = ?, seen = ?, expires = ? WHERE name = ?",
        (hub, link, now_ms(), max(expires, node.expires), node.name),
    )
    describe(tx, node.name, link, profile)
    if earlier is not None:
        tx.signal(roster.OUSTED, earlier)


def describe(tx: Transaction, name: str, link: str, profile: Profile) -> None:
    encoded = msgspec.json.encode(profile).decode()
    tx.execute("UPDATE nodes SET profile = ? WHERE name = ? AND link = ?", (encoded, name, link))


def leave(tx: Transaction, name: str, link: str) -> None:
    tx.execute(
        "UPDATE nodes SET gateway = NULL, link = NULL, seen = ? WHERE name = ? AND link = ?",
        (now_ms(), name, link),
    )


def rightful(store: Store, hub: str) -> dict[str, str]:
    """The links that a hub may keep: their nodes' names, by id."""
    return dict(
        store.query("SELECT link, name FROM nodes WHERE gateway = ? AND expires > ?", (hub, now_ms()))
    )
