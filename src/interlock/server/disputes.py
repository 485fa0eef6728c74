"""Routes for disputes. Each imports what it needs, so that a gateway without prices loads none of it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from interlock.gate import keys
from interlock.gate.approvals.review import NotPermittedError
from interlock.gate.keys import Challenge
from interlock.model.dispute import PAGE, Disputables, Dispute, Disputes, Outcome
from interlock.model.evidence import KeyKind
from interlock.server.call import Call
from interlock.server.keys import challenge_for
from interlock.server.problems import RequestError
from interlock.server.route import APPROVERS, EVERYONE, PROPOSERS, Name, Routes

routes = Routes()


class Complaint(Struct, forbid_unknown_fields=True):
    """`run` is the start of the id of a paid run."""

    run: Name
    reason: str


class Leaning(Struct, forbid_unknown_fields=True):
    """Only the local user's session may name an `approver` other than the caller."""

    outcome: Outcome
    kind: KeyKind = "passkey"
    approver: Name | None = None


class ArbitersVote(Struct, forbid_unknown_fields=True):
    """With either a passkey's assertion or a signature, over the statement for this outcome."""

    outcome: Outcome
    passkey: keys.Assertion | None = None
    signature: keys.Signature | None = None


class Paging(Struct, forbid_unknown_fields=True):
    before: Annotated[str, Meta(pattern=r"^[0-9]{1,16}-[0-9a-f]{64}(?![\s\S])")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = PAGE


class WhichDisputes(Paging, forbid_unknown_fields=True):
    state: Literal["open", "ended"] | None = None


@routes("GET", "/v1/holdbacks", EVERYONE)
def list_holdbacks(call: Call, query: Paging) -> Disputables:
    """List the runs that can still be disputed, newest first. An agent sees its own."""
    from interlock.settlement.disputes import cases

    return cases.disputable(call.home, payer=call.confined_to, **asdict(query))


@routes("GET", "/v1/disputes", EVERYONE)
def list_disputes(call: Call, query: WhichDisputes) -> Disputes:
    """List the disputes, newest first. An agent sees its own."""
    from interlock.settlement.disputes import cases, holdback

    holdback.sweep(call.home)
    return cases.listed(call.home, payer=call.confined_to, **asdict(query))


@routes("POST", "/v1/disputes", PROPOSERS)
def open_dispute(call: Call, body: Complaint) -> Dispute:
    """Dispute a run that you paid for. This takes a bond from your account."""
    from interlock.settlement.disputes import cases

    return cases.open(call.home, call.gateway.place, body.run, body.reason, by=call.by)


@routes("GET", "/v1/disputes/{id}", EVERYONE)
def show_dispute(call: Call, id: str) -> Dispute:
    """Show a dispute, by its own id or its run's."""
    from interlock.settlement.disputes import cases, holdback

    holdback.sweep(call.home)
    return cases.get(call.home, id, payer=call.confined_to)


@routes("POST", "/v1/disputes/{id}/challenge", APPROVERS)
def challenge_arbiter(call: Call, id: str, body: Leaning) -> Challenge:
    """Give the statement that an arbiter signs to vote for one outcome."""
    from interlock.settlement.disputes import cases, terms

    id = cases.get(call.home, id).id
    return challenge_for(call, id, terms.subject_of(id, body.outcome), body.kind, body.approver)


@routes("POST", "/v1/disputes/{id}/votes", APPROVERS)
def vote_on_dispute(call: Call, id: str, body: ArbitersVote) -> Dispute:
    """Vote as an arbiter. The vote that completes the quorum moves the money."""
    from interlock.settlement.disputes import cases

    if (proof := body.passkey or body.signature) is None or (body.passkey and body.signature):
        raise RequestError(400, "a vote has exactly one proof", hint="Send `passkey` or `signature`.")
    id = cases.get(call.home, id).id
    evidence = keys.verify(call.home, id, proof)
    if call.by not in (None, keys.owner(evidence)):
        raise NotPermittedError(f"this is a vote of {keys.owner(evidence)}", hint="Sign with your own key.")
    return cases.vote(call.home, id, body.outcome, evidence)
