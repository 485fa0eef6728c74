"""The gateway's certificate authority. Its certificates are in the store, and its key is a file.

Each authority signs its successor. A gateway presents that line of signatures, so a node that pins any
earlier root can verify it, and no earlier key needs to be kept.
"""

import os
import ssl
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Struct

from interlock.fleet.authority import certificates
from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction
from interlock.store.database import sync_folder
from interlock.store.files import write_whole

FOLDER = "authority"
ROTATED = "authority"
"""The signal."""
_GENERATIONS = 32
_SCHEMA = ("CREATE TABLE authorities (generation BIGINT PRIMARY KEY, root BYTEA NOT NULL, succession BYTEA)",)


class Authority(Struct, frozen=True):
    key: Ed25519PrivateKey
    generation: int
    roots: list[bytes]
    succession: list[bytes]
    """Both are newest first."""
    is_vouched_for: bool
    """By its predecessor."""
    folder: str

    @property
    def name(self) -> str:
        return certificates.authority_name(self.key.public_key())

    def tls(self) -> tuple[ssl.SSLContext, bytes]:
        """It trusts earlier roots too. That admits nobody, since the roster pins each node's key."""
        return certificates.gateway_tls(self.key, self.succession, self.roots, self.folder)


def generation(source: Store | Transaction) -> int:
    """0 if there is no authority yet."""
    if isinstance(source, Store):
        source.ensure("authority", _SCHEMA)
    return int(source.query("SELECT COALESCE(MAX(generation), 0) FROM authorities")[0][0])


def _key_path(home: Home, root: bytes) -> Path:
    return Path(home.path, FOLDER, f"{certificates.read(root).name}.key")


def current(home: Home) -> Authority:
    """Makes the first, if there is none."""
    if not generation(home.store):
        with suppress(MovedOnError):
            _succeed(home, None)
    rows = home.store.query(
        "SELECT generation, root, succession FROM authorities ORDER BY generation DESC LIMIT ?",
        (_GENERATIONS,),
    )
    roots = [bytes(row[1]) for row in rows]
    path, key = _key_path(home, roots[0]), None
    with suppress(FileNotFoundError, ValueError, TypeError):
        key = load_pem_private_key(path.read_bytes(), None)
    public = certificates.read(roots[0]).key
    if not isinstance(key, Ed25519PrivateKey) or key.public_key().public_bytes_raw() != public:
        raise MissingKeyError(
            f"the key of the fleet's authority, {path}, is missing or damaged",
            hint="Copy it from the gateway that made it, or from a backup. If it is lost, "
            "`interlock node rotate --lost-key` starts afresh, and every node must join again.",
        )
    for earlier in roots[1:]:
        with suppress(OSError):
            _key_path(home, earlier).unlink()
    succession = [bytes(row[2]) for row in rows if row[2]]
    return Authority(key, rows[0][0], roots, succession, bool(rows[0][2]), str(path.parent))


class MissingKeyError(InterlockError):
    """This home lacks the key of the current authority."""


def _succeed(home: Home, earlier: Ed25519PrivateKey | None, after: int = 0) -> None:
    """The key is durable before the store names it, and its predecessor goes only after that."""
    key = Ed25519PrivateKey.generate()
    root = certificates.for_authority(key, key.public_key())
    succession = earlier and certificates.for_authority(earlier, key.public_key())
    path = _key_path(home, root)
    os.makedirs(path.parent, 0o700, exist_ok=True)
    write_whole(path, certificates.private_text(key).encode())
    sync_folder(path.parent.parent)

    def insert(tx: Transaction) -> None:
        if generation(tx) != after:
            path.unlink(missing_ok=True)
            raise MovedOnError("the authority has just been replaced", hint="Try again.")
        tx.execute("INSERT INTO authorities VALUES (?, ?, ?)", (after + 1, root, succession))
        tx.signal(ROTATED)

    fields = {"generation": after + 1, "key": key.public_key().public_bytes_raw().hex()}
    home.ledger.append("authority", "", {**fields, "vouched": earlier is not None}, also=insert)


def rotate(home: Home, *, lost_key: bool = False) -> Authority:
    """With `lost_key`, nothing vouches for the new authority. A key that is still here always does."""
    if not (after := generation(home.store)):
        raise InterlockError(
            "this home has no authority yet", hint="`interlock serve --node-port PORT` makes the first."
        )
    try:
        earlier = current(home)
    except MissingKeyError:
        if not lost_key:
            raise
        _succeed(home, None, after)
    else:
        _succeed(home, earlier.key, earlier.generation)
    return current(home)
