"""All that the gate knows of the capabilities above it. `interlock.composition` says which they are."""

from importlib import import_module
from typing import Protocol, cast

from interlock import composition
from interlock.gate.home import Home
from interlock.gate.place import Place


class Approvals(Protocol):
    """A source of approvals. It answers through the gate's ordinary votes, and has no other power."""

    def consult(self, home: Home, place: Place, id: str, seconds: float | None = None) -> bool:
        """Put a recorded question or hold to it, for at most `seconds`. Whether that is now approved."""


def approvals() -> Approvals:
    return cast(Approvals, import_module(composition.APPROVALS))
