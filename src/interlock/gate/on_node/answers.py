"""Answers on their way to a node. They wait in the database for whichever gateway has its link."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row, now_ms
from interlock.gate.approvals import votes
from interlock.gate.approvals.ballot import Ballot, policy_over
from interlock.gate.approvals.count import Vote, is_eligible, is_proved, proof_needed, tally
from interlock.gate.approvals.motion import Motion, motion_of, with_terms
from interlock.gate.approvals.yes import NotPermittedError, Yes
from interlock.gate.home import Home
from interlock.gate.on_node import copies
from interlock.gate.on_node.copies import Copy, Standing, Text
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.records import Also
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence
from interlock.model.report import Changes
from interlock.store import Store, Transaction

Verb = Literal["approve", "reject", "undo"]
_PICKUP_SECONDS = 2
_WORK_SECONDS = 120


class NodeAnswer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`by` is only the gateway's word. The node believes the `evidence`."""

    id: Text
    verb: Verb
    by: Text
    subject: Text = ""
    excepted: Annotated[tuple[Text, ...], Meta(max_length=10_000)] = ()
    remember: bool = False
    confirm: Text | None = None
    note: Text = ""
    evidence: Evidence | None = None


class Reply(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """With a `problem`, the node has refused the answer."""

    standing: Standing | None = None
    problem: Text = ""
    hint: Text = ""
    changes: Changes | None = None
    """If something has landed or been undone."""


def subject_for(copy: Copy, excepted: Sequence[str], remember: bool) -> tuple[str, tuple[str, ...]]:
    """What the node will work out for a yes that leaves these paths out, and the paths as it spells them."""
    standing = copy.known()
    if standing.ballot is None:
        raise InterlockError(
            f"{copy.theirs[:12]} can be neither approved nor undone: on {copy.node} it is {standing.state}",
            hint="See `interlock log` there.",
        )
    paths = tuple(posixpath.normpath(posixpath.join(standing.workspace, path)) for path in excepted)
    return with_terms(standing.salt, standing.ballot.subject, paths, remember=remember), paths


def own_motion(home: Home, place: Place, copy: Copy) -> Motion | None:
    """What the gateway's policy demands, if that holds the stage too."""
    if copy.question is None or (asked := home.find(copy.question)).state in ("approved", "used"):
        return None
    return motion_of(story(home, asked), policy_over(home, place, asked))


def send_yes(
    home: Home,
    place: Place,
    row: Row,
    copy: Copy,
    verb: Verb,
    excepted: Sequence[str],
    yes: Yes,
    check: Also,
    remember: bool,
) -> Reply | None:
    """None if the node has not had it yet. It gets none before the gateway's own demands are met."""
    subject, paths = subject_for(copy, excepted, remember)
    if yes.subject not in (None, subject):
        raise MovedOnError(
            f"this yes is for something other than {row.id[:12]} as it stands now", hint="Look at it again."
        )
    if verb == "approve" and copy.question and home.find(copy.question).state == "rejected":
        raise NotPermittedError(
            f"these changes were rejected as {copy.question[:12]}",
            hint=f"Run `interlock reject {row.id[:12]}`.",
        )
    evidence, own = yes.evidence, own_motion(home, place, copy) if verb == "approve" else None
    demands = own.demands.values() if own else ()
    vote = Vote(yes.by, subject, now_ms(), evidence.kind if evidence else None)
    if not (is_proved(vote.proof, demands) and is_eligible(yes.by, demands)):
        raise NotPermittedError(
            f"this yes of {yes.by} does not meet what the gateway's policy demands for {row.id[:12]}",
            hint=f"`interlock show {row.id[:12]}` says who must approve, and with what.",
        )
    answer = NodeAnswer(
        id=copy.theirs,
        verb=verb,
        by=yes.by,
        subject=subject,
        excepted=paths,
        remember=remember,
        confirm=yes.confirm,
        evidence=evidence,
    )

    def count(tx: Transaction) -> None:
        check(tx)
        if evidence is not None:
            from interlock.gate import keys

            keys.spend(tx, evidence, copy.theirs, yes.by, subject)
        votes.cast(tx, row.id, vote, evidence.key if evidence else None)
        since = vote.time - own.lifetime if own else 0
        if not tally(demands, votes.valid(tx, row.id), subject=subject, proposer="", since=since).needed:
            for id, kept in waiting(tx, "action = ? AND state = 'kept'", row.id):
                if kept.subject == subject:
                    tx.execute("UPDATE node_answers SET state = 'queued' WHERE id = ?", (id,))

    votes.tables(home.store)
    return _send(home, row, copy, answer, "kept", count)


def send_no(home: Home, row: Row, copy: Copy, by: str, note: str) -> Reply | None:
    def overrule(tx: Transaction) -> None:
        actions.advance(tx, row.id, row.state, row.state)
        for id, earlier in waiting(tx, "action = ? AND state IN ('kept', 'queued')", row.id):
            if earlier.verb != "reject":
                tx.execute("DELETE FROM node_answers WHERE id = ?", (id,))
        tx.execute("DELETE FROM votes WHERE action = ?", (row.id,))

    votes.tables(home.store)
    answer = NodeAnswer(id=copy.theirs, verb="reject", by=by, note=note)
    return _send(home, row, copy, answer, "queued", overrule)


def _send(home: Home, row: Row, copy: Copy, answer: NodeAnswer, state: str, step: Also) -> Reply | None:
    id, store = os.urandom(16).hex(), copies.tables(home)
    try:
        body = msgspec.json.encode(answer)
        msgspec.json.decode(body, type=NodeAnswer)
    except (ValueError, msgspec.MsgspecError) as error:
        raise InterlockError(
            f"this answer cannot be sent to a node: {error}", hint="Shorten it, or answer on the node."
        ) from error

    def queue(tx: Transaction) -> None:
        tx.insert("node_answers", [(id, copy.node, row.id, now_ms(), state, body, None)])
        step(tx)
        tx.signal(copies.TOPIC, copy.node)

    fields: dict[str, Any] = {"by": answer.by, "verb": answer.verb, "node": copy.node}
    fields |= {"subject": answer.subject, "signed": msgspec.to_builtins(answer.evidence)}
    home.ledger.append("answer", row.id, fields, {"note": answer.note, "except": answer.excepted}, also=queue)

    def past(*states: str) -> tuple[str, bytes | None] | None:
        found = store.query("SELECT state, reply FROM node_answers WHERE id = ?", (id,)) or [("gone", None)]
        return None if found[0][0] in states else (found[0][0], found[0][1])

    found = copies.patiently(lambda: past("queued"), _PICKUP_SECONDS)
    if found and found[0] == "sent":
        found = copies.patiently(lambda: past("sent"), _WORK_SECONDS)
    if not found or found[1] is None:
        return None
    reply = msgspec.json.decode(found[1], type=Reply)
    if reply.problem:
        raise NotPermittedError(f"{copy.node} has refused: {reply.problem}", hint=reply.hint)
    return reply


def waiting(source: Store | Transaction, condition: str, *parameters: object) -> list[tuple[str, NodeAnswer]]:
    query = f"SELECT id, body FROM node_answers WHERE {condition} ORDER BY created"
    return [(id, msgspec.json.decode(body, type=NodeAnswer)) for id, body in source.query(query, parameters)]


def describe(home: Home, copy: Copy) -> Iterator[str]:
    """The answers that have not had their effect."""
    query = "SELECT state, body, reply FROM node_answers WHERE action = ? ORDER BY created"
    for state, body, data in copies.tables(home).query(query, (copy.id,)):
        answer = msgspec.json.decode(body, type=NodeAnswer)
        what = f"{answer.by}'s answer ({answer.verb})"
        if state == "kept":
            yield f"{what} waits for the other approvers that the gateway's policy demands."
        elif data is None:
            yield f"{what} waits for {copy.node}, which gets it as soon as it is online."
        elif (reply := msgspec.json.decode(data, type=Reply)).problem and _is_current(reply, copy):
            yield f"{what} was refused: {reply.problem}. {reply.hint}"


def _is_current(reply: Reply, copy: Copy) -> bool:
    return not (reply.standing and copy.standing) or reply.standing.state == copy.standing.state


def ballot_for(home: Home, place: Place, copy: Copy, excepted: Sequence[str], remember: bool) -> Ballot:
    """The node's, with what the gateway demands besides."""
    if copy.standing is None or (ballot := copy.standing.ballot) is None:
        return Ballot(
            subject="",
            demands={},
            needs=None,
            approved_by=(),
            needed=1,
            waiting_for=(),
            confirm="",
            must_confirm=False,
            expires=None,
            lapses=None,
            others=(),
        )
    ballot = msgspec.structs.replace(ballot, subject=subject_for(copy, excepted, remember)[0])
    if copy.standing.state != "held" or not (own := own_motion(home, place, copy)) or not own.demands:
        return ballot
    cast, since = votes.valid(votes.tables(home.store), copy.id), now_ms() - own.lifetime
    here = tally(own.demands.values(), cast, subject=ballot.subject, proposer="", since=since)
    demands = ballot.demands | dict(own.demands)
    return msgspec.structs.replace(
        ballot,
        demands=demands,
        needs=proof_needed([*ballot.demands.values(), *own.demands.values()]) or ballot.needs,
        approved_by=tuple(dict.fromkeys((*ballot.approved_by, *(vote.by for vote in here.counted)))),
        needed=max(here.needed, 1) if here.counted else max(here.needed, ballot.needed),
        waiting_for=here.waiting_for or ballot.waiting_for,
    )
