"""Values that were put into a command whose proposer has never seen them, as a node's vault does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats.secrets import learn
from interlock.model.decision import Match
from interlock.model.effect import UNKNOWN_TEXT, Effect

NEEDS_STAGE = Match(
    "placeholder-needs-stage",
    "deny",
    "A placeholder's value is given only to a command on a stage, where its files and connections are "
    "checked. Run it in the sandbox, or leave the placeholder out.",
    (),
)


class Entrusted(Struct, frozen=True):
    forms: frozenset[bytes]
    """The ways in which the values can show."""
    salt: str
    """Goes into the action, whose id and fingerprint would otherwise confirm a guess at the values."""


current: ContextVar[Entrusted | None] = ContextVar("entrusted", default=None)


@contextmanager
def entrusting(values: Entrusted | None) -> Iterator[None]:
    """Runs that start meanwhile hold these as secrets, and no record's details keep them."""
    token, source = current.set(values), f"{__name__} {id(values)}"
    learn(source, list(values.forms if values else ()), as_given=True)
    try:
        yield
    finally:
        learn(source, [])
        current.reset(token)


def sending(connection: Effect) -> Effect:
    """A program can send whatever it holds, so each of its connections counts as doing so."""
    traits = connection.traits & {"observed"}
    return replace(connection, kind="secret.send", traits=traits, target="a placeholder", reversible=False)


def with_sending(effects: Sequence[Effect]) -> list[Effect]:
    """One answer then covers a host and what goes to it. The proxy judges a host that the text hides."""
    judged: list[Effect] = []
    for each in effects:
        if each.kind == "net.connect" and each.host and UNKNOWN_TEXT not in each.host:
            judged += replace(each, traits=each.traits - {"confined"}), sending(each)
        else:
            judged.append(each)
    return judged
