"""Idempotency keys: a request that is sent again gets its first answer, and makes no second action."""

from typing import Annotated

from msgspec import Meta

from interlock.gate import actions
from interlock.gate.actions import MovedOnError
from interlock.gate.reading.explain import rejection
from interlock.gate.reading.history import story
from interlock.gate.records import digest
from interlock.model.decision import Answer, Match
from interlock.model.proposal import Proposal
from interlock.server import wire
from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.store import Store, Transaction

Key = Annotated[str, Meta(min_length=1, max_length=255)]

SCHEMA = (
    """CREATE TABLE idempotency (
        name TEXT PRIMARY KEY, proposal TEXT NOT NULL, action TEXT NOT NULL, expires BIGINT NOT NULL)""",
    "CREATE INDEX idempotency_by_expiry ON idempotency (expires)",
)
_LIFETIME_MS = 24 * 3600 * 1000
_ITS_OWN_DOING = ("task-budget", "task-serial")
"""The first request may itself have spent the last of a budget, or be a serial task's open decision."""


class _TakenError(Exception):
    """A duplicate was recorded first. Not a `MovedOnError`, after which the gate would decide again."""


def _earlier(source: Store | Transaction, name: str) -> tuple[str, str] | None:
    query = "SELECT proposal, action FROM idempotency WHERE name = ? AND expires > ?"
    return next(iter(source.query(query, (name, actions.now_ms()))), None)


async def propose_once(call: Call, proposal: Proposal, header: bytes) -> Answer:
    key = wire.decode_text(header.decode("latin-1"), Key, "the Idempotency-Key")
    # The key salts the proposal's digest and is not kept itself, so the table confirms no guess at a value.
    name = digest([call.who.name, key])
    mark = await call.on_thread(digest, [key, proposal]) if call.is_large else digest([key, proposal])

    def reserve(tx: Transaction, answer: Answer) -> None:
        if _earlier(tx, name) not in (None, earlier):
            raise _TakenError
        now = actions.now_ms()
        tx.execute("DELETE FROM idempotency WHERE expires <= ? OR name = ?", (now, name))
        tx.insert("idempotency", [(name, mark, answer.id, now + _LIFETIME_MS)])

    while True:
        if earlier := _earlier(call.home.store, name):
            if earlier[0] != mark:
                raise RequestError(
                    422,
                    "this Idempotency-Key was used for another proposal",
                    hint="Give each new proposal a new key.",
                )
            answer = await call.on_thread(_replay, call, proposal, earlier[1])
            if _earlier(call.home.store, name) != earlier:
                continue  # a duplicate has used the approval meanwhile
            if answer:
                return answer
        try:
            return await call.propose(proposal, reserve)
        except _TakenError:
            continue


def _replay(call: Call, proposal: Proposal, id: str) -> Answer | None:
    """None once a question is approved: sending the proposal again is how the approval is used."""
    first = story(call.home, call.find(id))
    state = first.status.state
    if state == "approved":
        return None
    if state == "rejected":
        return Answer(id, "deny", (rejection(first.status.note),))
    if first.verdict == "allow":
        # An `allow` says "go ahead now", so it is repeated only while that is still true.
        if state != "allowed":
            raise MovedOnError(
                f"{id[:12]} was allowed, and its outcome has been reported: {state}",
                hint="To do the same again, propose it with a new Idempotency-Key.",
            )
        for match in call.check(proposal).matches:
            if match.verdict == "deny" and match.rule not in _ITS_OWN_DOING:
                raise MovedOnError(
                    f"{id[:12]} was allowed, but the rule {match.rule} denies it now", hint=match.reason
                )
    explained = {match.rule: match for match in first.matches}
    matches = (explained.get(rule) or Match(rule, first.verdict, "", ()) for rule in first.rules)
    return Answer(id, first.verdict, tuple(matches))
