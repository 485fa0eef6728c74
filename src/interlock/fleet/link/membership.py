"""What a node keeps of its enrolment. It is one file, so a crash cannot part a key from its certificate."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from interlock.fleet.authority import certificates
from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.store.files import write_whole

FILE = "node.json"
JOINING = "node.joining.json"
"""Has the new key until its certificate arrives. A join that fails leaves an earlier enrolment as it was."""


class Membership(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    addresses: list[str]
    authority: bytes
    key: bytes
    invitation: bytes
    """The digest of the one that it joined with."""
    certificate: bytes = b""
    gateway_key: str = ""
    """The verifier key of the gateway's ledger at the time of joining."""

    @property
    def private_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.key)


def read(home: Home, file: str = FILE) -> Membership | None:
    try:
        membership = msgspec.json.decode(Path(home.path, file).read_bytes(), type=Membership)
        certificates.read(membership.authority)
        public = membership.private_key.public_key().public_bytes_raw()
        if file == JOINING or certificates.read(membership.certificate).key == public:
            return membership
    except FileNotFoundError:
        return None
    except ValueError:
        pass
    raise InterlockError(
        f"{home.path}/{file} is damaged", hint="Restore it from a backup, or remove it and join again."
    )


def load(home: Home) -> Membership:
    if (membership := read(home)) is None:
        raise InterlockError(
            f"the home {home.path} has not joined a gateway",
            hint="Run `interlock node invite NAME` on the gateway, then `interlock node join` here.",
        )
    return membership


def save(home: Home, membership: Membership, file: str = FILE) -> None:
    write_whole(f"{home.path}/{file}", msgspec.json.encode(membership))


@contextmanager
def sole_process(home: Home) -> Iterator[None]:
    """A POSIX lock, which no forked worker inherits, so one that outlives a crash blocks no restart."""
    if sys.platform == "win32":
        raise InterlockError("a node needs a sandbox, and Windows has none", hint="Run it under WSL 2.")
    import fcntl

    descriptor = os.open(f"{home.path}/node.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            holder = os.read(descriptor, 20).decode(errors="replace").strip()
            raise InterlockError(
                f"a node already runs in the home {home.path}" + f", as process {holder}" * bool(holder),
                hint="Stop it first. A second node needs a home of its own: set INTERLOCK_HOME.",
            ) from None
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())
        yield
    finally:
        os.close(descriptor)
