"""Routes for `interlock run --url`: the gateway decides, and the caller's machine runs the command."""

from interlock.gate.remote.umpire import Umpire
from interlock.gate.remote.wire import Dial, Intent, Passage, PathwayIntent, Result, Ruling, Staged
from interlock.model.proposal import Status
from interlock.server.call import Call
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


@routes("POST", "/v1/runs", PROPOSERS, room=_ROOM)
def propose_run(call: Call, body: Intent) -> Ruling:
    """Decide on a command that the caller will run in its own sandbox, and record it."""
    call.require_patience()
    return _logged(call, _umpire(call).admit(body))


@routes("POST", "/v1/runs/pathways", PROPOSERS)
def propose_pathway(call: Call, body: PathwayIntent) -> Ruling:
    """Decide on a pathway that the caller will run, from the gateway's own copy of its skill."""
    call.require_patience()
    outline = outline_at(call.home, call.gateway.place, body.called)
    return _logged(call, _umpire(call).admit_pathway(body, outline))


@routes("POST", "/v1/runs/{id}/connections", PROPOSERS)
def propose_connection(call: Call, id: str, body: Dial) -> Passage:
    """Decide on a connection of one's own run."""
    call.require_patience()
    return _umpire(call).permit(id, body)


@routes("POST", "/v1/runs/{id}/changes", PROPOSERS, room=_ROOM)
def propose_changes(call: Call, id: str, body: Staged) -> Ruling:
    """Decide whether the changes of one's own run may land. An approval of them is used once."""
    return _logged(call, _umpire(call).judge(id, body))


@routes("POST", "/v1/runs/{id}/outcome", PROPOSERS, room=_ROOM)
def report_run(call: Call, id: str, body: Result) -> Status:
    """Record how one's own run has ended."""
    _umpire(call).conclude(id, body)
    status = call.door.status(id)
    call.action = status.id
    return status
