"""What comes of a question to a model."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from interlock.model.errors import InterlockError

T = TypeVar("T")
Kind = Literal[
    "setup",
    "too-large",
    "withheld",
    "time-out",
    "rate-limit",
    "unreachable",
    "error",
    "refusal",
    "truncated",
    "malformed",
]


class Tokens(Struct, frozen=True):
    """As the server counts them."""

    input: int = 0
    output: int = 0


class Answer(Struct, Generic[T], frozen=True):
    value: T
    """Of the right shape, and no more trustworthy than the data that the model has read."""
    tokens: Tokens


class Failure(Struct, frozen=True):
    kind: Kind
    message: str
    """It names the model, is scrubbed and is safe to print. It may quote the server."""
    hint: str
    tokens: Tokens = Tokens()


class Reply(Struct, frozen=True):
    """What either wire brings back, before it is judged."""

    text: str
    ending: Literal["complete", "refusal", "truncated", "other"]
    tokens: Tokens


class NoAnswerError(InterlockError):
    """Becomes a `Failure` before it leaves this package."""

    def __init__(self, kind: Kind, message: str, *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.kind: Kind = kind
