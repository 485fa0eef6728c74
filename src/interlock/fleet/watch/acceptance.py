"""One person's signature that accepts a restored gateway on every node that trusts their key."""

from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from interlock.fleet import watch
from interlock.formats import sshsig
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.keys.proof import usable_key
from interlock.gate.records import operator
from interlock.ledger.evidence import key_id
from interlock.model.approval import is_member
from interlock.model.errors import InterlockError

NAMESPACE = "interlock-accept"
LIFETIME_MS = 7 * 24 * 3600 * 1000


class Acceptance(Struct, frozen=True):
    """The gateway's ledger goes on from `checkpoint`, whatever was seen of it before `time`."""

    checkpoint: watch.Note
    time: watch.Number
    signature: Annotated[str, Meta(max_length=4096)]


def _text(checkpoint: str, time: int) -> str:
    return f"{time}\n{checkpoint}"


def sign(home: Home, key_file: str) -> None:
    """On the gateway."""
    from interlock.gate.keys.files import SigningKey

    checkpoint, time = home.ledger.latest().note.decode(), now_ms()
    signature = SigningKey(key_file).sign(_text(checkpoint, time), NAMESPACE)
    acceptance = msgspec.to_builtins(Acceptance(checkpoint, time, signature))
    home.ledger.append("acceptance", "", {"by": operator(), **acceptance})


def latest(home: Home) -> Acceptance | None:
    record = next(home.ledger.newest("acceptance"), None)
    return None if record is None else msgspec.convert(record.fields, Acceptance)


def take(home: Home, old: watch.Watched, acceptance: Acceptance) -> bool:
    """On a node, by its own list of approvers. Returns whether the alarm is over.

    Taking it moves `seen.time` past its own, so the gateway cannot use it for a second rollback.
    """
    if not (old.alarm and old.seen.time < acceptance.time <= now_ms() < acceptance.time + LIFETIME_MS):
        return False
    with suppress(ValueError, InterlockError):
        signature = sshsig.unarmour(acceptance.signature)
        owner = usable_key(home, "id", key_id(signer := sshsig.signer_of(signature))).owner
        if is_member(owner):
            return False
        sshsig.verify(signer, signature, _text(acceptance.checkpoint, acceptance.time).encode(), NAMESPACE)
        watch.go_on_from(home, old, acceptance.checkpoint, old.key, owner)
        return True
    return False
