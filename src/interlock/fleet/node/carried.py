"""Approvals that an envelope carries: a signed yes to the gateway's question can answer the node's too."""

from functools import partial

import msgspec

from interlock.fleet.dispatch.wire import essence
from interlock.fleet.envelope import Envelope, EnvelopeError
from interlock.fleet.questions.messages import Carried
from interlock.gate import actions, keys
from interlock.gate.actions import now_ms
from interlock.gate.approvals import review, state_of
from interlock.gate.approvals.ballot import policy_over
from interlock.gate.approvals.motion import motion_of
from interlock.gate.approvals.yes import Yes
from interlock.gate.home import Home
from interlock.gate.keys import proof
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.ledger.evidence import check_signed, read_statement
from interlock.model.errors import InterlockError
from interlock.store import Transaction

_SCHEMA = ("CREATE TABLE carried_statements (nonce TEXT PRIMARY KEY, question TEXT NOT NULL)",)


def check(home: Home, envelope: Envelope, gateway: str) -> list[Carried]:
    """Those that are signed with a trusted key and unused. `gateway` is a verifier key of its ledger.

    One that is forged, spent or for something else refuses the whole envelope.
    """
    home.store.ensure("carried", _SCHEMA)
    try:
        all_of = [msgspec.convert(each, Carried) for each in envelope.approvals]
        trusted = [each for each in all_of if keys.is_usable(home.store, each.evidence.key)]
        return [each for each in trusted if _is_unused(home, each, essence(envelope.order), gateway)]
    except (ValueError, InterlockError) as error:
        raise EnvelopeError(
            "approval", f"an approval in the envelope is refused: {error}", hint="Approve it anew."
        ) from error


def _is_unused(home: Home, carried: Carried, seal: str, gateway: str) -> bool:
    key, said = proof.usable_key(home, "id", carried.evidence.key), read_statement(carried.evidence.statement)
    check_signed(carried.evidence, key.enrolment)
    if said.approver != key.owner:
        raise ValueError(f"its key is {key.owner}'s here")
    # A ledger's name outlasts its keys.
    if said.ledger.partition("+")[0] != gateway.partition("+")[0]:
        raise ValueError("it was made for another gateway")
    if said.subject != carried.opening.subject(seal):
        raise ValueError("it was made for another order")
    spent = home.store.query("SELECT question FROM carried_statements WHERE nonce = ?", (said.nonce,))
    # It comes again with each try while the question that it has voted on waits for other votes.
    if spent and home.find(spent[0][0]).state == "used":
        raise ValueError("it has been used before")
    return not spent


def honour(home: Home, place: Place, question: str, approvals: list[Carried]) -> bool:
    """Cast those that cover every rule that asks. True if the question is approved now."""
    for carried in approvals:
        asked = story(home, home.find(question))
        said, row = read_statement(carried.evidence.statement), asked.row
        if row.state != "asked" or not set(asked.rules) <= set(carried.opening.rules):
            continue
        signed = said.expires - proof.LIFETIME_MS
        if abs(now_ms() - signed) > motion_of(asked, policy_over(home, place, row)).lifetime:
            continue
        name = state_of(home, row, place=place).confirm
        yes = Yes(said.approver, name, None, None, carried.evidence)
        try:
            review.check_may_answer(home, row, yes.by)
            review.approve_question(home, place, asked, yes, also=partial(_spend, carried, question))
        except InterlockError as error:
            home.ledger.append("refusal", question, {"verb": "approve"}, {"problem": str(error)})
    now = actions.get(home.store, question)
    return bool(approvals) and now is not None and now.state == "approved"


def _spend(carried: Carried, question: str, tx: Transaction) -> None:
    nonce = read_statement(carried.evidence.statement).nonce
    with keys.refusing(carried.evidence.kind):
        proof.use(tx, carried.evidence, nonce)
    tx.execute("INSERT INTO carried_statements VALUES (?, ?)", (nonce, question))
