"""Where a home's gateways serve the dashboard, and how to tell one from whatever else has its port."""

import hmac
import os

from msgspec import Struct

from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.store import Store, Transaction

DEFAULT_PORT = 8642
CHALLENGE, PROOF = "interlock-challenge", "interlock-proof"
"""The headers of `GET /health` with which a gateway is asked for its `proof`, and gives it."""
_SCHEMA = (
    """CREATE TABLE gateways (host TEXT NOT NULL, port BIGINT NOT NULL, tls BIGINT NOT NULL,
        origin TEXT NOT NULL, on_demand BIGINT NOT NULL, lasting BIGINT NOT NULL,
        secret BYTEA PRIMARY KEY, started BIGINT NOT NULL)""",
    "ALTER TABLE gateways ADD COLUMN machine TEXT NOT NULL DEFAULT ''",
)
_HERE = "(machine = ? OR ? = 1)"


class Listing(Struct, frozen=True):
    host: str
    port: int
    tls: bool
    origin: str
    """Where a browser finds it."""
    on_demand: bool
    """Started by `interlock ui`. It leaves when it is dismissed, or nobody has wanted it for a while."""
    lasting: bool
    """Whether it is likely to return at the same origin. If so, it stays listed after it has stopped."""
    secret: bytes
    """New with each process."""

    def proof(self, challenge: bytes, address: str, port: int) -> str:
        """It covers the address that was dialled, or an impostor could pass the challenge on."""
        return hmac.new(self.secret, f"{address} {port} ".encode() + challenge, "sha256").hexdigest()


def local_origin(port: int, tls: bool = False) -> str:
    """A name, since a passkey cannot belong to an address."""
    return f"{'https' if tls else 'http'}://localhost" + f":{port}" * (port != (443 if tls else 80))


def _table(home: Home) -> Store:
    home.store.ensure("gateways", _SCHEMA)
    return home.store


def _machine() -> str:
    import socket

    return ascii(socket.gethostname())


def _here(home: Home) -> tuple[str, bool]:
    """The values for `_HERE`. A machine's name can change, so it counts only where there may be several."""
    return _machine(), not home.store.is_shared


def listed(home: Home) -> list[Listing]:
    """Those on this machine, newest first."""
    columns = "host, port, tls, origin, on_demand, lasting, secret"
    query = f"SELECT {columns} FROM gateways WHERE {_HERE} ORDER BY started DESC"
    return [
        Listing(host, port, bool(tls), origin, bool(on_demand), bool(lasting), bytes(secret))
        for host, port, tls, origin, on_demand, lasting, secret in _table(home).query(query, _here(home))
    ]


def origin(home: Home) -> str | None:
    """For a link to the dashboard."""
    query = f"SELECT origin FROM gateways WHERE {_HERE} OR origin LIKE 'https:%' ORDER BY started DESC"
    return next((origin for (origin,) in _table(home).query(query, _here(home))), None)


def add(home: Home, new: Listing) -> None:
    def insert(tx: Transaction) -> None:
        tx.execute(
            f"DELETE FROM gateways WHERE host = ? AND port = ? AND {_HERE}",
            (new.host, new.port, *_here(home)),
        )
        where = (new.host, new.port, int(new.tls), new.origin)
        tx.insert(
            "gateways", [(*where, int(new.on_demand), int(new.lasting), new.secret, now_ms(), _machine())]
        )

    _table(home).write(insert)


def dismiss(home: Home, gateway: Listing) -> None:
    """One on demand leaves when it no longer finds its secret."""

    def strike(tx: Transaction) -> None:
        tx.execute("DELETE FROM gateways WHERE secret = ? AND lasting = 0", (gateway.secret,))
        tx.execute("UPDATE gateways SET secret = ? WHERE secret = ?", (os.urandom(32), gateway.secret))

    _table(home).write(strike)
