"""Routes for `interlock run --url`: the gateway decides, and the caller's machine runs the command."""

from collections.abc import Callable

from interlock.gate.approvals.review_panel import connecting
from interlock.gate.remote.umpire import Umpire, changes, connections, intents, results
from interlock.gate.remote.wire import Dial, Frame, Intent, Passage, PathwayIntent, Result, Ruling, Staged
from interlock.gate.rules.policies import policy_for
from interlock.model.decision import Answer
from interlock.model.proposal import Status
from interlock.server.call import PATIENCE, Call
from interlock.server.route import PROPOSERS, Routes
from interlock.skills.referred import outline_at

routes = Routes()
_ROOM = 32 << 20
"""Each changed path is listed."""


def _umpire(call: Call) -> Umpire:
    return Umpire(call.home, call.gateway.place, call.who.name)


def _logged(call: Call, ruling: Ruling) -> Ruling:
    call.action, call.verdict = ruling.id or None, ruling.verdict
    return ruling


async def _heard(call: Call, admit: Callable[[], Ruling]) -> Ruling:
    call.require_patience()
    ruling, place = await call.on_thread(admit), call.gateway.place
    if ruling.verdict == "ask" and ruling.id:
        matches = Frame(place.workspace, place.user_home).matches(ruling.reasons)
        if await call.is_approved_by_panel(Answer(id=ruling.id, verdict="ask", matches=matches)):
            ruling = await call.on_thread(admit)
    return _logged(call, ruling)


@routes("POST", "/v1/runs", PROPOSERS, headers=PATIENCE, room=_ROOM)
async def propose_run(call: Call, body: Intent) -> Ruling:
    """Decide on a command that the caller will run in its own sandbox, and record it."""
    return await _heard(call, lambda: intents.admit(_umpire(call), body))


@routes("POST", "/v1/runs/pathways", PROPOSERS, headers=PATIENCE)
async def propose_pathway(call: Call, body: PathwayIntent) -> Ruling:
    """Decide on a pathway that the caller will run, from the gateway's own copy of its skill."""
    return await _heard(
        call,
        lambda: intents.admit_pathway(
            _umpire(call), body, outline_at(call.home, call.gateway.place, body.called)
        ),
    )


@routes("POST", "/v1/runs/{id}/connections", PROPOSERS, headers=PATIENCE)
async def propose_connection(call: Call, id: str, body: Dial) -> Passage:
    """Decide on a connection of one's own run."""
    call.require_patience()
    policy = policy_for(call.home, call.gateway.place)
    return await connecting(policy, lambda: connections.permit(_umpire(call), id, body), call.on_thread)


@routes("POST", "/v1/runs/{id}/changes", PROPOSERS, room=_ROOM)
def propose_changes(call: Call, id: str, body: Staged) -> Ruling:
    """Decide whether the changes of one's own run may land. An approval of them is used once."""
    return _logged(call, changes.judge(_umpire(call), id, body))


@routes("POST", "/v1/runs/{id}/outcome", PROPOSERS, room=_ROOM)
def report_run(call: Call, id: str, body: Result) -> Status:
    """Record how one's own run has ended."""
    results.conclude(_umpire(call), id, body)
    status = call.door.status(id)
    call.action = status.id
    return status
