"""Routes that propose actions and follow them."""

import time
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.responses import PlainTextResponse

from interlock.fleet.standing import standing
from interlock.gate.actions import MovedOnError, Row
from interlock.gate.reading import listing
from interlock.gate.reading.diff import diff
from interlock.gate.reading.history import Story, story
from interlock.model.action import Action
from interlock.model.decision import Match, Verdict
from interlock.model.proposal import Conclusion, Proposal, State, Status
from interlock.model.report import Changes
from interlock.server import idempotency, reasons
from interlock.server.call import PATIENCE, Call
from interlock.server.route import EVERYONE, OVERSEERS, PROPOSERS, Count, Name, Routes

routes = Routes()
_LONGEST_WAIT_SECONDS = 300
_HEADLINE = 300


class Decided(Struct, gc=False):
    """For `ask`, `id` is the question to approve."""

    id: str
    verdict: Verdict
    rules: list[str]
    matches: tuple[Match, ...]


class Checked(Struct):
    verdict: Verdict
    rules: list[str]
    matches: tuple[Match, ...]
    policy: str


class Summary(Struct):
    """`time` is in milliseconds since the epoch. `command` is cut short where it is long."""

    id: str
    state: State
    rules: list[str]
    note: str
    agent: str
    time: int
    verdict: Verdict
    command: str


class Shown(Summary):
    """`action` is as the ledger keeps it, scrubbed of secrets. `changes` are those seen on a stage."""

    action: Action | None
    matches: tuple[Match, ...]
    changes: Changes


class Page(Struct):
    """Unless `next` is null, give it as `before` for the older actions."""

    actions: list[Summary]
    next: int | None


class Selection(Struct, forbid_unknown_fields=True):
    agent: Name | None = None
    state: State | Literal["pending"] | None = None
    since: Count | None = None
    until: Count | None = None
    before: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Patience(Struct, forbid_unknown_fields=True):
    wait: Annotated[float, Meta(ge=0, description="Seconds. More than 300 count as 300.")] = 0


@routes("POST", "/v1/actions", PROPOSERS, headers={"Idempotency-Key": idempotency.Key, **PATIENCE})
async def propose(call: Call, body: Proposal) -> Decided:
    """Decide on an action and record it. Every verdict is answered with 200."""
    call.require_patience()
    if (key := call.headers.get(b"idempotency-key")) is not None:
        answer = await idempotency.propose_once(call, body, key)
    else:
        answer = await call.propose(body)
    call.action, call.verdict = answer.id, answer.verdict
    return Decided(answer.id, answer.verdict, answer.rules, reasons.told(call, answer.matches))


@routes("POST", "/v1/checks", PROPOSERS)
async def check(call: Call, body: Proposal) -> Checked:
    """Decide on an action, and record nothing."""
    decision = await call.on_thread(call.check, body) if call.is_slow(body) else call.check(body)
    return Checked(decision.verdict, decision.rules, reasons.told(call, decision.matches), decision.policy)


def _summarise(call: Call, each: Story) -> tuple[Any, ...]:
    row, status, command = each.row, each.status, each.command
    command = command if len(command) <= _HEADLINE else command[: _HEADLINE - 1] + "…"
    state = standing(call.home, row, status.state)[0]
    return row.id, state, status.rules, status.note, row.agent, row.created, each.verdict, command


@routes("GET", "/v1/actions", EVERYONE)
def list_actions(call: Call, query: Selection) -> Page:
    """List actions, newest first."""
    agent = call.confined_to or query.agent
    if query.agent not in (None, agent):
        return Page([], None)
    wanted = listing.Filter(agent=agent, state=query.state, since=query.since, until=query.until)
    found = listing.rows(call.home, wanted, query.before)
    page = list(islice(found, query.limit))
    summaries = [Summary(*_summarise(call, story(call.home, row))) for row in page]
    return Page(summaries, page[-1].serial if next(found, None) else None)


@routes("GET", "/v1/actions/{id}", EVERYONE)
async def show_action(call: Call, id: str, query: Patience) -> Shown:
    """Show one action. With `wait`, first wait that long for a person's answer."""
    deadline = time.monotonic() + min(query.wait, _LONGEST_WAIT_SECONDS)
    size, row = call.gateway.recent_size(), call.find(id)
    while row.is_pending and time.monotonic() < deadline and call.goes_on():
        await call.until_ledger_exceeds(size, deadline)
        size, row = call.gateway.recent_size(), call.find(row.id)
    call.reidentify()
    return await call.on_thread(_show, call, row)


def _show(call: Call, row: Row) -> Shown:
    each = story(call.home, row)
    members: tuple[Any, ...] = (
        *_summarise(call, each),
        each.action,
        reasons.told(call, each.matches),
        each.report.changes,
    )
    return Shown(*members)


@routes("GET", "/v1/actions/{id}/diff", OVERSEERS, media="text/plain")
def show_diff(call: Call, id: str) -> PlainTextResponse:
    """What a staged command changed, as a unified diff with secrets masked."""
    lines = diff(call.home, call.find(id), reveal=False)
    return PlainTextResponse("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))


def status_of(call: Call, id: str) -> Status:
    status = story(call.home, call.find(id)).status
    call.action = status.id
    return status


@routes("POST", "/v1/actions/{id}/outcome", PROPOSERS)
def report_outcome(call: Call, id: str, body: Conclusion) -> Status:
    """Record how one's own allowed action ended."""
    call.door.conclude(id, body)
    return status_of(call, id)


@routes("POST", "/v1/actions/{id}/withdraw", PROPOSERS)
def withdraw(call: Call, id: str) -> Status:
    """Take back one's own question, or an approval that has not been used."""
    if not call.door.withdraw(id):
        status = call.door.status(id)
        raise MovedOnError(
            f"{status.id[:12]} has nothing to withdraw: its state is {status.state}",
            hint="Only a question or an unused approval can be withdrawn.",
        )
    return status_of(call, id)
