"""Values that were put into a command whose proposer has never seen them, as a node's vault does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec.structs import replace

from interlock.formats.secrets import learn
from interlock.model.decision import Match
from interlock.model.effect import Effect

NEEDS_STAGE = Match(
    "placeholder-needs-stage",
    "deny",
    "A placeholder's value is given only to a command on a stage, where its files and connections are "
    "checked. Run it in the sandbox, or leave the placeholder out.",
    (),
)
forms: ContextVar[frozenset[bytes]] = ContextVar("entrusted", default=frozenset())
"""How the values can show. A request takes them from here when it is made."""


@contextmanager
def entrusting(spellings: frozenset[bytes]) -> Iterator[None]:
    """Runs that start meanwhile hold these as secrets, and no record's details keep them."""
    token, source = forms.set(spellings), f"{__name__} {id(spellings)}"
    learn(source, list(spellings), as_given=True)
    try:
        yield
    finally:
        learn(source, [])
        forms.reset(token)


def sending(connection: Effect) -> Effect:
    """A program can send whatever it holds, so each of its connections counts as doing so."""
    traits = connection.traits & {"observed"}
    return replace(connection, kind="secret.send", traits=traits, target="a placeholder", reversible=False)


def with_sending(effects: Sequence[Effect]) -> list[Effect]:
    """A host that only the proxy learns of is judged there."""
    known = (each for each in effects if each.kind == "net.connect" and each.host)
    return [*effects, *map(sending, known)]
