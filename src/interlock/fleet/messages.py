"""What a gateway and a node say about an order. Each names it by `run`, the id of the gateway's action."""

from typing import Annotated, Literal

from msgspec import Meta

from interlock.fleet.envelope import Fault, Part, Sealed, Time
from interlock.gate.records import pack_skill
from interlock.gate.remote.wire import Count, Dial, Digest, Result, Staged
from interlock.ledger import verify_receipt
from interlock.model.errors import VerificationError
from interlock.model.receipt import Receipt
from interlock.model.report import Changes, SkillResult

CHUNK_BYTES = 256 << 10
_Chunk = Annotated[bytes, Meta(max_length=CHUNK_BYTES)]


class Noted(Part, frozen=True):
    """The reply that only says that a message has been dealt with."""


class Outcome(Part, frozen=True, kw_only=True):
    """How an order has ended. The node asks with it until a gateway, having recorded it, replies `Noted`."""

    run: Digest
    id: str
    """The node's action, or for a repeated question or hold the first one. Empty if none was recorded."""
    result: Result
    """In paths that start at the node's workspace. Scrubbed, as all the rest."""
    changes: Changes = Changes()
    hosts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    skill: SkillResult | None = None
    affidavit: Annotated[str, Meta(max_length=256 << 10)] = ""
    """For a priced pathway that has passed: the node's signed note of what ran, and what that used."""
    question: str | None = None
    """Set if it is the gateway that holds the changes: its question, or empty if it gave none."""
    chunks: Count = 0
    """How many `Output` messages there were."""
    receipt: Receipt
    """Of the node's `order` record. See `check_receipt`."""


class Fate(Part, frozen=True, kw_only=True):
    """With `refused` or `never`, this envelope has run nothing. A replay is `refused` too, so see `fault`."""

    state: Literal["running", "ended", "refused", "never", "unknown"]
    outcome: Outcome | None = None
    fault: Fault | None = None
    reason: str = ""


class Deliver(Part, frozen=True, kw_only=True):
    """From the gateway. The reply is a `Fate`, at once: `running` or `refused`."""

    sealed: Sealed


class Enquire(Part, frozen=True, kw_only=True):
    """From the gateway: what has become of an envelope? The reply is a `Fate`.

    `never` is durable: the node then takes no envelope that was issued at or before `issued`. The same
    order may go in a new one.
    """

    run: Digest
    issued: Time


class Input(Part, frozen=True, kw_only=True):
    """From the gateway. The reply, `Received`, comes once there is room. Send one at a time."""

    run: Digest
    offset: Count
    data: _Chunk = b""
    end: bool = False


class Received(Part, frozen=True, kw_only=True):
    offset: Count
    """Where the next `Input` must start."""
    closed: bool = False
    """The command takes no more."""


class Cancel(Part, frozen=True, kw_only=True):
    """From the gateway: as if the caller of a local run got this signal. The reply is `Noted`."""

    run: Digest
    signal: Literal[1, 2, 3, 15] = 15


class Unheard(Part, frozen=True, kw_only=True):
    """From the gateway: nobody reads these any more. The reply is `Noted`."""

    run: Digest
    streams: int
    """1 for stdout, 2 for stderr, 3 for both."""


class Output(Part, frozen=True, kw_only=True):
    """From the node, numbered from 0, one at a time. Without the reply `Noted`, it comes again."""

    run: Digest
    number: Count
    stream: Literal[1, 2]
    data: _Chunk


class ReferChanges(Part, frozen=True, kw_only=True):
    """From the node. The reply is a `Ruling`, as from `Umpire.judge`."""

    run: Digest
    staged: Staged


class ReferDial(Part, frozen=True, kw_only=True):
    """From the node. The reply is a `Passage`, as from `Umpire.permit`."""

    run: Digest
    dial: Dial


def signed_part(result: Result) -> dict[str, object]:
    """What a receipt shows of it. The rest names paths, so the record has only a salted digest of that."""
    names = ("outcome", "isolation", "exit_code", "signal")
    return {name: getattr(result, name) for name in names} | {"usage": result.usage and list(result.usage)}


def check_receipt(outcome: Outcome, envelope: str, key: str) -> None:
    """That the node with this verifier key has recorded this outcome of the envelope with this id."""
    record = verify_receipt(outcome.receipt, key)
    stated: dict[str, object] = {
        "envelope": envelope,
        "run": outcome.run,
        "id": outcome.id,
        "result": signed_part(outcome.result),
    }
    # Without its details, a node has only the record to tell of a pathway's run.
    stated |= {"skill": pack_skill(outcome.skill)} if outcome.skill else {}
    if record.kind != "order" or any(record.fields.get(name) != value for name, value in stated.items()):
        raise VerificationError(
            "the node's receipt is not of this outcome of this envelope",
            hint="Compare with `interlock log` on the node.",
        )
