"""What a client and its gateway say to each other about orders."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.fleet.envelope import Name, Order
from interlock.fleet.messages import CHUNK_BYTES
from interlock.formats import canonical
from interlock.gate.remote.wire import Count, Digest, Message, Text
from interlock.model.receipt import Receipt
from interlock.model.report import Report

Seconds = Annotated[float, Meta(ge=0, le=60)]


class Wish(Message, frozen=True, kw_only=True):
    """Each of `on` has names or labels. With `able`, only online nodes that have the `skill` count."""

    on: Annotated[tuple[Text, ...], Meta(max_length=1024)] = ()
    skill: Name | None = None
    hash: Digest | None = None
    """Of the skill. Without one, that of the gateway's own copy."""
    able: bool = False


class Target(Struct, frozen=True):
    name: str
    obstacle: str = ""
    """Why it can take no order now."""


class Targets(Struct, frozen=True):
    agent: str
    nodes: list[Target]
    hash: str | None = None


class Submission(Message, frozen=True, kw_only=True):
    order: Order
    signature: Annotated[str, Meta(max_length=4096)] | None = None
    wait: Seconds = 0
    """For the first output or the end."""


class Chunk(Struct, frozen=True):
    number: int
    stream: Literal[1, 2]
    data: bytes


class Ending(Struct, frozen=True):
    """For `asked` and `held`, the report's id is the one to approve. Otherwise it is the gateway's run."""

    report: Report
    workspace: str
    """Where the report's paths lie."""
    action: str = ""
    """The id in the node's own ledger."""
    receipt: Receipt | None = None
    """The node's, which the gateway has verified."""
    chunks: int = 0


class Progress(Struct, frozen=True):
    node: str
    run: str
    state: Literal["queued", "running", "unknown", "ended"]
    chunks: tuple[Chunk, ...] = ()
    ending: Ending | None = None
    problem: str = ""
    """For `unknown`: why waiting is of little use."""


class Feed(Message, frozen=True, kw_only=True):
    """Input for the command."""

    offset: Count
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)] = b""
    end: bool = False


class Fed(Struct, frozen=True):
    offset: int
    """How much the node has taken. Unless that includes this input, send the same again."""
    closed: bool


class Interruption(Message, frozen=True, kw_only=True):
    signal: Literal[1, 2, 3, 13, 15]
    stream: Literal[1, 2] = 1
    """For 13, SIGPIPE: the one whose reader has left. The node closes it, and the command goes on."""


def essence(order: Order) -> str:
    """What a second try has in common with the first, and so what an approval is for."""
    return canonical.digest(replace(order, nonce="0" * 32, expires=0))
