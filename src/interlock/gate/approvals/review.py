"""A person's answers: approve and reject."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions, seams
from interlock.gate.access import hosts
from interlock.gate.actions import Row
from interlock.gate.approvals import answers, votes
from interlock.gate.approvals.ballot import Ballot, policy_over
from interlock.gate.approvals.motion import motion_of
from interlock.gate.approvals.yes import ConfirmationError as ConfirmationError
from interlock.gate.approvals.yes import NotPermittedError as NotPermittedError
from interlock.gate.approvals.yes import Yes
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.keeping import collect
from interlock.gate.outbox.waking import wake
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import Also, operator
from interlock.gate.stages.held import land_held
from interlock.gate.stages.landing import exclusive
from interlock.model.action import RELAYED
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence
from interlock.model.report import Report
from interlock.store import Store, Transaction

if TYPE_CHECKING:
    from interlock.gate.on_node.answers import Verb
    from interlock.gate.on_node.copies import Copy

_WHY_NOT_PENDING = {
    "approved": "is approved already, and waits for the command to be run again",
    "used": "was approved, and that approval has been used",
    "committed": "has landed already",
    "repeated": "only repeated an earlier request",
    "withdrawn": "has been withdrawn",
}


class Counted(Struct, frozen=True):
    """What has come of a yes."""

    ballot: Ballot
    report: Report | None = None
    """Of the stage that it has landed."""
    notes: tuple[str, ...] = ()
    """Why a node has not had it yet."""

    @property
    def complete(self) -> bool:
        return not self.ballot.needed


def pending(home: Home) -> list[Row]:
    """Oldest first."""
    condition = "state = 'held' OR (state = 'asked' AND expires > ?) ORDER BY serial"
    rows = actions.select(home.store, condition, actions.now_ms())
    hidden = covered(home)
    return [row for row in rows if row.id not in hidden]


def covered(home: Home) -> set[str]:
    """The gateway's own questions about stages on nodes. A yes to such a stage answers them too."""
    held = "state = 'held' AND call LIKE ?"
    if not actions.select(home.store, f"{held} LIMIT 1", "node %"):
        return set()
    from interlock.gate.on_node import copies

    found = copies.select(copies.tables(home), f"id IN (SELECT id FROM actions WHERE {held})", "node %")
    asked = (actions.get(home.store, copy.question) for copy in found if copy.question)
    return {row.id for row in asked if row and row.is_pending}


def copy_of(home: Home, row: Row) -> "Copy | None":
    """If the action is a node's."""
    if not row.node:
        return None
    from interlock.gate.on_node import copies

    return copies.of(home, row)


def _awaiting(home: Home, prefix: str, *also: str) -> Row:
    row = home.find(prefix)
    if row.state == "asked" and row.expires <= actions.now_ms():
        raise InterlockError(
            f"the question {row.id[:12]} has expired", hint="Run the command again to ask anew."
        )
    if row.state not in ("asked", "held", *also):
        problem = _WHY_NOT_PENDING.get(row.state, f"awaits no answer: its state is {row.state}")
        raise InterlockError(
            f"{row.id[:12]} {problem}", hint="`interlock pending` lists what awaits an answer."
        )
    return row


def _has_asked(home: Home, name: str, row: Row) -> bool:
    if agents.likeness(name) == agents.likeness(row.agent.removeprefix(RELAYED)):
        return True
    # A question about a host is the workspace's, so other agents can repeat it. Any other is one agent's.
    return "connection_of" in story(home, row).records[0].fields and any(
        row.id in record.fields.values()
        for own in actions.select(home.store, "agent = ? AND expires > ?", name, row.created)
        for record in home.ledger.of_action(own.id)
    )


def _answerer(home: Home, row: Row, by: str | None) -> str:
    """Without a name it is the operator, who proposes nothing."""
    if by is None or by == operator():
        return operator()
    _check_answerer(home.store, by)
    if _has_asked(home, by, row):
        raise NotPermittedError(
            f"{by} has asked for {row.id[:12]}, so it cannot answer it", hint="Ask another approver."
        )
    return by


def check_may_answer(home: Home, row: Row, by: str) -> None:
    _answerer(home, row, by)


def _check_answerer(source: Store | Transaction, by: str) -> None:
    if by != operator() and (stop := agents.obstacle(source, by)):
        raise NotPermittedError(f"{by} is {stop.rule}, so it cannot answer", hint="Ask another approver.")


def _check_approvable(source: Store | Transaction, row: Row) -> None:
    if actions.is_halted(source):
        raise InterlockError(
            "Interlock is halted, so nothing can be approved", hint="Run `interlock resume` first."
        )
    if stop := agents.obstacle(source, row.agent):
        verb = "release" if stop is agents.QUARANTINED else "add"
        raise InterlockError(
            f"{row.id[:12]} comes from {row.agent}, which is {stop.rule}",
            hint=f"Reject it, or run `interlock agent {verb} {row.agent}` first.",
        )


def approve(
    home: Home,
    place: Place,
    prefix: str,
    excepted: Sequence[str] = (),
    *,
    remember: bool = False,
    by: str | None = None,
    confirm: str | None = None,
    subject: str | None = None,
    evidence: Evidence | None = None,
    released: bool = False,
) -> Counted:
    """Say yes. The yes that meets all demands lands a held stage, or lets a question's action run once.

    With `remember`, the answer to a question about a host stands for its workspace. `by` names a
    registered approver, whose role the caller has checked. `subject` is what the approver was shown.
    On a node, `released` says that the gateway no longer holds the stage.
    """
    row = _awaiting(home, prefix, *["approved"] * remember)
    asked = story(home, row)
    host = hosts.asked_about(asked) if remember else None
    if remember and host is None:
        raise InterlockError(
            f"{row.id[:12]} is not a question about a host, so it cannot be remembered",
            hint="Drop --remember, or add an allow rule to the policy.",
        )
    if by is None and evidence is not None:
        from interlock.gate import keys

        by = keys.owner(evidence)
    yes = Yes(_answerer(home, row, by), confirm, subject, evidence)
    _check_approvable(home.store, row)
    if excepted and row.state != "held":
        raise InterlockError(
            f"{row.id[:12]} has not run, so it has no paths to leave out", hint="Drop --except."
        )
    if copy := copy_of(home, row):
        return pass_on(home, place, row, copy, "approve", excepted, yes, remember=remember)
    if row.state == "held":
        with exclusive(home, row.workspace):
            row = _awaiting(home, row.id)
            check = partial(_check_open, row, yes.by)
            return Counted(*land_held(home, place, row, excepted, yes, check, released=released))
    return approve_question(home, place, asked, yes, host)


def approve_question(
    home: Home, place: Place, asked: Story, yes: Yes, host: str | None = None, also: Also | None = None
) -> Counted:
    """With a `host`, that is remembered."""
    row, remember = asked.row, host is not None
    motion = motion_of(asked, policy_over(home, place, row), remember=remember)

    def settle(tx: Transaction) -> None:
        if host is None:
            expires = min(row.expires, actions.now_ms() + motion.lifetime)
            actions.advance(tx, row.id, "asked", "approved", expires=expires)
        else:
            hosts.remember(tx, row, host)

    def check(tx: Transaction) -> None:
        _check_open(row, yes.by, tx)
        if also is not None:
            also(tx)

    details = {"fingerprint": row.fingerprint}
    of = "host" if remember else "action"
    return Counted(yes.cast(home, asked, motion, of, details, check, settle))


def pass_on(
    home: Home,
    place: Place,
    row: Row,
    copy: "Copy",
    verb: "Verb",
    excepted: Sequence[str],
    yes: Yes,
    *,
    remember: bool = False,
) -> Counted:
    """Send a yes to the node whose action it is, and wait for its reply if it is online."""
    from interlock.gate.on_node import answers as travelling

    check = partial(_check_open, row, yes.by) if verb == "approve" else partial(_check_answerer, by=yes.by)
    reply = travelling.send_yes(home, place, row, copy, verb, excepted, yes, check, remember)
    copy = copy_of(home, row) or copy
    ballot = travelling.ballot_for(home, place, copy, excepted, remember)
    if reply is None:
        return Counted(replace(ballot, needed=1), None, tuple(travelling.describe(home, copy))[-1:])
    if reply.changes is not None:
        return Counted(
            replace(ballot, needed=0), Report(id=row.id, outcome="committed", changes=reply.changes)
        )
    is_open = verb == "undo" or copy.known().state in ("asked", "held")
    return Counted(replace(ballot, needed=max(ballot.needed, 1) if is_open else 0))


def _check_open(row: Row, by: str, tx: Transaction) -> None:
    _check_approvable(tx, row)
    _check_answerer(tx, by)
    actions.advance(tx, row.id, row.state, row.state)


def reject(home: Home, prefix: str, note: str = "", *, by: str | None = None) -> Row:
    """Discard a held stage, refuse a question, or withdraw an approval that has not been used."""
    row = _awaiting(home, prefix, "approved")
    by = _answerer(home, row, by)
    if copy := copy_of(home, row):
        from interlock.gate.on_node.answers import send_no

        send_no(home, row, copy, by, note)
        return row
    votes.tables(home.store)

    def refuse(tx: Transaction) -> None:
        # A no also ends a question whose last yes has come in meanwhile.
        now = actions.get(tx, row.id) or row
        state = "approved" if now.state == "approved" else row.state
        kept = collect.RECORD_BYTES if state == "held" else None
        actions.advance(tx, row.id, state, "rejected", fingerprint=None, kept=kept)
        answers.keep_rejection(tx, now)

    with exclusive(home, row.workspace):
        home.ledger.append("rejection", row.id, {"by": by}, {"note": note}, also=refuse, then=wake)
        home.stage(row.id).drop_files()
    seams.refund_ended(home)
    return row
