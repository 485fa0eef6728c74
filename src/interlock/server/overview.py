"""Routes behind the dashboard's activity and overview."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.fleet.standing import standing
from interlock.gate.actions import now_ms
from interlock.gate.activity import search
from interlock.gate.activity.detail import Detail, detail
from interlock.gate.activity.figures import Figures, Range, figures
from interlock.gate.activity.search import Entry, Search, Timeline
from interlock.gate.activity.upkeep import Verification
from interlock.server.call import Call
from interlock.server.route import OVERSEERS, Count, Routes

routes = Routes()


class Sought(Search, frozen=True, kw_only=True, forbid_unknown_fields=True):
    before: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class Period(Struct, forbid_unknown_fields=True):
    range: Range = "day"
    offset: Annotated[int, Meta(ge=-1440, le=1440, description="The viewer's minutes ahead of UTC.")] = 0


def _as_it_stands(call: Call, entry: Entry) -> Entry:
    if entry.state != "allowed":
        return entry
    return replace(entry, state=standing(call.home, call.find(entry.id), "allowed")[0])


@routes("GET", "/v1/activity", OVERSEERS)
def search_activity(call: Call, query: Sought) -> Timeline:
    """Search actions, newest first."""
    found = search.timeline(call.gateway.upkeep.index, query, query.before, query.limit)
    return replace(found, entries=[_as_it_stands(call, each) for each in found.entries])


@routes("GET", "/v1/activity/agents", OVERSEERS)
def list_active_agents(call: Call) -> list[str]:
    """Name the agents that have acted, the latest first."""
    return search.agents(call.gateway.upkeep.index)


@routes("GET", "/v1/actions/{id}/records", OVERSEERS)
def show_records(call: Call, id: str) -> Detail:
    """Show one action with its records."""
    found = detail(call.home, call.find(id))
    return replace(found, entry=_as_it_stands(call, found.entry))


@routes("GET", "/v1/overview", OVERSEERS)
def show_overview(call: Call, query: Period) -> Figures:
    """Count verdicts over time, the rules that ask most, and the time to approval."""
    return figures(call.gateway.upkeep.index, query.range, now_ms(), query.offset)


@routes("GET", "/v1/ledger/verification", OVERSEERS)
def show_verification(call: Call) -> Verification:
    """How far the ledger is verified. If the last check is old, another starts in the background."""
    return call.gateway.upkeep.verification()


@routes("POST", "/v1/ledger/verification", OVERSEERS)
def verify_ledger(call: Call) -> Verification:
    """Start verifying the ledger in the background."""
    return call.gateway.upkeep.verification(again=True)
