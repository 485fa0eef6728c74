"""All that the gate knows of the capabilities above it. `interlock.composition` says which they are."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from interlock import composition
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.policy import Policy
from interlock.store import Transaction

if TYPE_CHECKING:
    from interlock.gate.reading.history import Story
    from interlock.ledger import Entry
    from interlock.model.report import Report


class Approvals(Protocol):
    """A source of approvals. It answers through the gate's ordinary votes, and has no other power."""

    def consult(self, home: Home, place: Place, id: str, seconds: float | None = None) -> bool:
        """Put a recorded question or hold to it, for at most `seconds`. Whether that is now approved."""


def approvals() -> Approvals:
    return cast(Approvals, import_module(composition.APPROVALS))


class Grants(Protocol):
    """A source of grants. Both calls may write records, so neither is made in a transaction."""

    def answering(
        self, home: Home, policy: Policy, action: Action, effects: Sequence[Effect], asking: Match
    ) -> str | None:
        """The id of the certificate that answers for this rule."""

    def notice(self, home: Home, place: Place, policy: Policy) -> None:
        """Told of each policy that is put in force, before anything is decided by it."""


class Participant(Protocol):
    """Takes part in the transaction of a record that lets an action run, or its stage land."""

    def take_part(self, home: Home, decision: Decision) -> Callable[[Transaction], None] | None:
        """If the step raises `MovedOnError`, the action is decided anew, or its stage is held."""


class Payments(Protocol):
    """For what becomes of a priced run once its own process has gone."""

    def paying_held(self, home: Home, held: "Story", report: "Report") -> "Entry | None":
        """To be written together with its landing. It raises if the stage may not land."""

    def settle(self, home: Home) -> None: ...


def payments() -> Payments:
    return cast(Payments, import_module(composition.PAYMENTS))


def refund_ended(home: Home) -> None:
    """After actions have ended unlanded, and outside any workspace's lock."""
    if has_part(home, composition.PAYMENTS_PART) and any(
        home.store.query(f"SELECT 1 FROM {composition.PAYMENTS_PART} LIMIT 1")
    ):
        payments().settle(home)


def has_part(home: Home, part: str) -> bool:
    known = home.switches.known()
    if (parts := known.get("parts")) is None:
        parts = known["parts"] = {name for (name,) in home.store.query("SELECT name FROM parts")}
    return part in parts


def grants(home: Home, policy: Policy) -> Grants | None:
    if policy.settings.autonomy.automatic or has_part(home, composition.GRANTS_PART):
        return cast(Grants, import_module(composition.GRANTS))
    return None


def steps(home: Home, decision: Decision) -> list[Callable[[Transaction], None]]:
    """What the participants do when this decision is carried out."""
    found = []
    for part, name in composition.PARTICIPANTS.items():
        if has_part(home, part) and (
            step := cast(Participant, import_module(name)).take_part(home, decision)
        ):
            found.append(step)
    return found
