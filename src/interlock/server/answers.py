"""Routes by which a person answers an action, or takes one back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from interlock.gate import keys
from interlock.gate.access.network import reached
from interlock.gate.actions import Row
from interlock.gate.approvals import review
from interlock.gate.approvals.yes import Yes
from interlock.gate.calls import compensate
from interlock.gate.records import operator
from interlock.gate.stages import undo as undoing
from interlock.gate.stages.judge import relative
from interlock.model.errors import StageError
from interlock.model.proposal import Status
from interlock.model.report import Changes
from interlock.sandbox.stage.rebase import Conflict, ConflictError
from interlock.server.actions import status_of
from interlock.server.call import Call
from interlock.server.problems import DetailedError, RequestError
from interlock.server.route import APPROVERS, Name, Routes

routes = Routes()
_MOST_CONFLICTS = 1000


class Approval(Struct, forbid_unknown_fields=True, rename={"excepted": "except"}):
    """`except` leaves paths of a held stage as they are. `remember` makes a yes to a host last.

    `subject` is the digest of what the approver was shown, and `confirm` the name that they typed.
    """

    excepted: tuple[Name, ...] = ()
    remember: bool = False
    subject: Name | None = None
    confirm: str | None = None
    assertion: keys.Assertion | None = None
    signature: keys.Signature | None = None


class Rejection(Struct, forbid_unknown_fields=True):
    note: str = ""


class Undo(Struct, forbid_unknown_fields=True, rename={"excepted": "except"}):
    """`except` leaves paths as they are. `again` gives another turn to a compensation that did not finish.

    A node takes an undo as it takes an approval: the rest is for the item's `undo_ballot`.
    """

    excepted: tuple[Name, ...] = ()
    again: bool = False
    subject: Name | None = None
    assertion: keys.Assertion | None = None
    signature: keys.Signature | None = None


class Undone(Struct):
    """`id` is the undo's own. `requested` means that a tool's compensation, or a node, has yet to act.

    What was sent to the hosts in `reached` is not taken back.
    """

    id: str
    state: Literal["undone", "requested"]
    changes: Changes
    reached: list[str]


@contextmanager
def _listing_conflicts(row: Row) -> Iterator[None]:
    try:
        yield
    except StageError as error:
        if not isinstance(cause := error.__cause__, ConflictError):
            raise
        some = cause.conflicts[:_MOST_CONFLICTS]
        conflicts = tuple(Conflict(relative(each.path, row.workspace), each.problem) for each in some)
        raise DetailedError(error, conflicts=conflicts) from error


@routes("POST", "/v1/actions/{id}/approve", APPROVERS)
def approve(call: Call, id: str, body: Approval) -> Status:
    """Say yes to someone else's action. The last yes that it needs lets it go ahead once, or lands it."""
    if call.session is not None and body.subject is None:
        raise RequestError(
            400, "a session must say what it has shown", hint="Send the `subject` from GET /v1/inbox/ID."
        )
    if body.assertion and body.signature:
        raise RequestError(400, "there is both an assertion and a signature", hint="Send one of them.")
    row, proof = call.find(id), body.assertion or body.signature
    with _listing_conflicts(row):
        review.approve(
            call.home,
            call.place_of(row),
            row.id,
            body.excepted,
            remember=body.remember,
            by=call.by,
            confirm=body.confirm,
            subject=body.subject,
            evidence=keys.verify(call.home, row.id, proof) if proof else None,
        )
    return status_of(call, row.id)


@routes("POST", "/v1/actions/{id}/reject", APPROVERS)
def reject(call: Call, id: str, body: Rejection) -> Status:
    """Refuse someone else's action, or discard its held stage."""
    review.reject(call.home, id, body.note, by=call.by)
    return status_of(call, id)


@routes("POST", "/v1/actions/{id}/undo", APPROVERS)
def undo(call: Call, id: str, body: Undo) -> Undone:
    """Take back what an action has landed, or ask for a tool's compensation."""
    home, by, row = call.home, call.manager(), call.find(id)
    call.action = row.id
    if compensate.state_of(home, row.id):
        if body.excepted:
            raise RequestError(400, "a tool call has no paths to leave out", hint="Drop `except`.")
        compensate.request(home, row, call.who.name, again=body.again)
        return Undone(row.id, "requested", Changes(), [])
    proof = body.assertion or body.signature
    evidence = keys.verify(home, row.id, proof) if proof else None
    yes = Yes(by or (keys.owner(evidence) if evidence else operator()), None, body.subject, evidence)
    if counted := undoing.on_node(home, call.place_of(row), row, body.excepted, yes):
        changes = counted.report.changes if counted.report else Changes()
        return Undone(row.id, "undone" if counted.report else "requested", changes, reached(home, row.id))
    rows = undoing.named(home, row.id)
    with _listing_conflicts(row):
        report = undoing.undo(home, call.place_of(row), rows, body.excepted, by=by)
    hosts = dict.fromkeys(host for each in rows for host in reached(home, each.id))
    return Undone(report.id, "undone", report.changes, list(hosts))
