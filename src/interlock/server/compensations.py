"""Routes by which a program undoes its own tool calls."""

from typing import Literal

from msgspec import Struct

from interlock.gate.calls import compensate
from interlock.gate.calls.compensate import Compensation, Step
from interlock.server.call import Call
from interlock.server.route import PROPOSERS, Routes

routes = Routes()


class Waiting(Struct, forbid_unknown_fields=True):
    state: Literal["offered", "requested"]


@routes("POST", "/v1/actions/{id}/compensation", PROPOSERS)
def take_step(call: Call, id: str, body: Step) -> Compensation:
    """Record a step in undoing one's own tool call."""
    return compensate.take(call.door, id, body)


@routes("GET", "/v1/compensations", PROPOSERS)
def list_compensations(call: Call, query: Waiting) -> list[Compensation]:
    """One's own calls that can be undone, or that the operator wants undone, newest first."""
    return compensate.listing(call.door, query.state)
