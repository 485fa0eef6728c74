"""Work for a node: the agent's order, and the envelope in which a gateway signs it."""

import hashlib
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from interlock.formats import canonical
from interlock.gate.actions import now_ms
from interlock.gate.remote.wire import Count, Digest, Text
from interlock.model.errors import InterlockError, LimitError, ProposalError

ORDER_NAMESPACE = "interlock-order"
"""Of an agent's SSH signature over `Order.signed_bytes()`."""
ORDER_MS = 3600 * 1000
ENVELOPE_MS = 5 * 60 * 1000
SKEW_MS = 5 * 60 * 1000
"""How far another machine's clock may be ahead of the node's."""
MOST_BYTES = 768 << 10
MOST_SIGNED_INPUT = 16 << 20
ABSENT = "absent"
_HEADING = "interlock-envelope-v1"

Name = Annotated[str, Meta(min_length=1, max_length=240, pattern="^[^\\x00-\\x1f\\x7f]*\\Z")]
Time = Count
"""In milliseconds."""
Word = Annotated[str, Meta(pattern="^[^\\x00]*\\Z")]

Fault = Literal[
    "malformed",
    "changed",
    "gateway-signature",
    "wrong-node",
    "expired",
    "clock",
    "replay",
    "closed",
    "agent-signature",
    "approval",
    "input",
    "stale-state",
    "outside-workspace",
    "ledger",
    "busy",
]


class EnvelopeError(InterlockError):
    """The node does not take an envelope."""

    def __init__(self, fault: Fault, message: str, *, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.fault: Fault = fault


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Of what a gateway and a node send each other."""


class Pathway(Part, frozen=True, kw_only=True):
    """It runs only if the node has pinned the skill with this `hash`."""

    skill: Name
    pathway: Name
    hash: Digest
    inputs: dict[Name, Word] = {}


class Order(Part, frozen=True, kw_only=True):
    """A bash `script`, an `argv` or a `pathway`, for one node. The client makes it, with `new_order`."""

    node: Name
    agent: Name
    script: Word | None = None
    argv: tuple[Word, ...] = ()
    pathway: Pathway | None = None
    cwd: Text = "."
    """From the node's workspace, which it cannot leave."""
    task: Name | None = None
    """The gateway's. It grants nothing on the node."""
    user: Name | None = None
    dry_run: bool = False
    unconfined: bool = False
    stdin: Digest | None = None
    """The SHA-256 of all the input, which the node then collects and checks before the command starts."""
    streams: bool = False
    """Input follows as it comes. No signature can cover that, so a signed order has none."""
    optional_input: bool = False
    """That input may never end, as a terminal's. A command that needs an approval then gets none."""
    expects: Annotated[dict[Text, Name], Meta(max_length=1024)] = {}
    """From paths in the workspace to the SHA-256 of their content, or to `absent`."""
    nonce: Annotated[str, Meta(pattern="^[0-9a-f]{32}\\Z")]
    expires: Time

    def __post_init__(self) -> None:
        if (self.script is not None) + bool(self.argv) + (self.pathway is not None) != 1:
            raise ValueError("an order has exactly one of script, argv and pathway")
        if self.unconfined and (self.dry_run or self.pathway):
            raise ValueError("neither a dry run nor a pathway can be unconfined")
        if self.stdin and self.streams:
            raise ValueError("an order has either stdin or streams")
        if self.optional_input and not self.streams:
            raise ValueError("only input that streams can be optional")

    def signed_bytes(self) -> bytes:
        return canonical.encode(self)

    @property
    def id(self) -> str:
        return canonical.digest(self)


def checked_bytes(order: Order) -> bytes:
    """Half of an envelope's room is kept for approvals."""
    if len(data := order.signed_bytes()) > MOST_BYTES // 2:
        raise LimitError(f"an order has at most {MOST_BYTES >> 11} KiB", hint="Send the data on stdin.")
    return data


def new_order(node: str, agent: str, **what: Any) -> Order:
    expires = now_ms() + ORDER_MS
    try:
        order = Order(node=node, agent=agent, nonce=os.urandom(16).hex(), expires=expires, **what)
        return msgspec.json.decode(checked_bytes(order), type=Order)
    except (ValueError, msgspec.MsgspecError) as error:
        raise ProposalError(
            f"this cannot be sent to a node: {error}",
            hint="Give UTF-8 text without NUL. In a script, $'\\xff' stands for any other byte.",
        ) from error


class Terms(Part, frozen=True, kw_only=True):
    """The `Bounds` of the gateway's ruling. They can only narrow the node's own."""

    milliseconds: Time | None = None
    grants: list[list[tuple[Text, ...]]] | None = None
    circle: Text = ""


class Envelope(Part, frozen=True, kw_only=True):
    order: Order
    run: Digest
    """The id of the gateway's action that allowed it."""
    issued: Time
    expires: Time
    terms: Terms = Terms()
    signature: Annotated[str, Meta(max_length=4096)] | None = None
    """The agent's, as `ssh-keygen -Y sign -n interlock-order` writes it."""
    approvals: Annotated[tuple[dict[str, Any], ...], Meta(max_length=32)] = ()
    """Answers to the node's own questions, which `fleet.node.answers` reads and verifies."""


class Sealed(Struct, frozen=True, forbid_unknown_fields=True):
    """An envelope that has not been checked."""

    body: str
    """Its canonical JSON."""
    note: str
    """A signed note with the body's hash."""

    @property
    def id(self) -> str:
        return hashlib.sha256(self.body.encode()).hexdigest()


def new_envelope(order: Order, run: str, **more: Any) -> Envelope:
    now = now_ms()
    return Envelope(order=order, run=run, issued=now, expires=now + ENVELOPE_MS, **more)


def seal(envelope: Envelope, sign: Callable[[str], bytes]) -> Sealed:
    """`sign` makes a signed note with the gateway's ledger key. Two lines can pass for no checkpoint."""
    body = canonical.encode(envelope)
    return Sealed(body.decode(), sign(f"{_HEADING}\n{hashlib.sha256(body).hexdigest()}\n").decode())


def unseal(sealed: Sealed, open_note: Callable[[bytes], str]) -> Envelope:
    """`open_note` gives the text of a note that the gateway has signed, or raises ValueError."""
    if len(sealed.body) + len(sealed.note) > MOST_BYTES:
        raise EnvelopeError("malformed", f"the envelope is larger than {MOST_BYTES >> 10} KiB")
    try:
        text = open_note(sealed.note.encode())
    except ValueError as error:
        raise EnvelopeError("gateway-signature", f"the envelope is not the gateway's: {error}") from error
    if text != f"{_HEADING}\n{sealed.id}\n":
        raise EnvelopeError("changed", "the envelope is not the one that was signed")
    try:
        envelope = msgspec.json.decode(sealed.body, type=Envelope)
        # With a repeated key, two readers could see two commands.
        if canonical.encode(envelope) != sealed.body.encode():
            raise ValueError("it is not canonical JSON")
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise EnvelopeError(
            "malformed",
            f"the envelope cannot be read: {str(error)[:200]}",
            hint="Use the same version of Interlock on the gateway and the node.",
        ) from error
    return envelope


def check_fresh(envelope: Envelope, now: int) -> None:
    """No sender can make an envelope or an order last longer by saying so."""
    order, hint = envelope.order, "Check the clocks of the client, the gateway and the node."
    if (late := now - min(envelope.expires, order.expires)) >= 0:
        raise EnvelopeError("expired", f"the envelope expired {late // 1000:,} seconds ago", hint=hint)
    if envelope.issued > now + SKEW_MS or order.expires > now + SKEW_MS + ORDER_MS:
        raise EnvelopeError("clock", "the envelope or its order is dated in the future", hint=hint)
    if envelope.expires > envelope.issued + ENVELOPE_MS:
        raise EnvelopeError("malformed", f"an envelope lasts at most {ENVELOPE_MS // 1000} seconds")
