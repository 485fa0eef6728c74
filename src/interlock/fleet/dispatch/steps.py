"""Each change in an order's state, with the record that explains it. All raise MovedOnError if too late."""

from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from interlock.fleet import roster, watch
from interlock.fleet.dispatch import choosing, paying, queue
from interlock.fleet.dispatch.queue import Row
from interlock.fleet.dispatch.wire import Ending, Submission
from interlock.fleet.envelope import Envelope, Terms, new_envelope
from interlock.fleet.messages import Fate, Outcome, check_receipt
from interlock.fleet.questions.arrival import arrived
from interlock.fleet.questions.carrying import carried
from interlock.formats import canonical
from interlock.gate import actions
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.admit import stop_for
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import outcome_entry
from interlock.gate.remote.umpire import Umpire, results
from interlock.gate.remote.wire import Frame
from interlock.gate.running.bounds import Bounds
from interlock.model.decision import Match
from interlock.model.errors import InterlockError, LedgerError, LimitError, PolicyError
from interlock.model.report import Report, Usage
from interlock.store import Transaction

QUEUED_MS = 30_000
"""Whoever gave an order does not expect it to start much later."""
_MOST_RECEIPT_BYTES = 256 << 10
"""It goes into a record for good."""


def bar(home: Home, agent: str, node: roster.Node) -> Match | None:
    """What keeps any order of this agent's from this node."""
    if error := watch.known(home, node.name, node.ledger_key or "").disagreement():
        return Match("ledgers-disagree", "deny", f"Work has stopped: {error}. {error.hint}", ())
    return choosing.barring(home, agent)(node)


def reserve(
    tx: Transaction, row: Row, node: roster.Node, given: Submission, bounds: Bounds, **more: object
) -> Envelope:
    """Whoever commits this is the one who may deliver the envelope, once."""
    envelope = new_envelope(
        given.order, row.run, terms=Terms(**asdict(bounds)), signature=given.signature, **more
    )
    id = canonical.digest(envelope)
    queue.swap(tx, row, state="sent", envelope=id, issued=envelope.issued, ledger_key=node.ledger_key)
    return envelope


def send(home: Home, place: Place, row: Row) -> Envelope | None:
    """Reserve an order that has waited in the queue, or drop it if it may no longer go."""
    node = roster.find(home, row.node)
    data = queue.content(home.store, row.run, "submission")
    if match := stop_for(home.store, row.agent) or bar(home, row.agent, node):
        drop(home, row, match=match)
    elif row.interruption or data is None or is_overdue(row):
        drop_unsent(home, row)
    elif paying.is_refunded(home, row.run):
        drop(home, row, note=f"Its price was refunded while it waited for {row.node}. Order it again.")
    else:
        given, approvals = msgspec.json.decode(data, type=Submission), carried(home, place, row.run)
        bounds = Umpire(home, place, row.agent, row.node).bounds(row.run)
        return home.store.write(lambda tx: reserve(tx, row, node, given, bounds, approvals=approvals))
    return None


def standing(home: Home, row: Row) -> tuple[Literal["queued", "running", "unknown"], str]:
    """Of an order that has not ended. Also why waiting is of little use, if so."""
    if row.state == "queued":
        return "queued", ""
    node = roster.find(home, row.node)
    problem = row.problem or f"{node.name} has been revoked since." * (node.state == "revoked")
    return "running" if node.state == "online" and not problem else "unknown", problem


def _record(home: Home, row: Row, event: str, **columns: object) -> None:
    fields = {"node": row.node, "event": event, "envelope": row.envelope}
    details = {"problem": columns["problem"]} if columns.get("problem") else None
    home.ledger.append("dispatch", row.run, fields, details, also=lambda tx: queue.change(tx, row, **columns))


def is_overdue(row: Row) -> bool:
    return now_ms() > row.created + QUEUED_MS


def drop_unsent(home: Home, row: Row) -> None:
    why = "It was interrupted before it reached" if row.interruption else "It did not get through in time to"
    drop(home, row, note=f"{why} {row.node}.")


def drop(home: Home, row: Row, *, match: Match | None = None, note: str = "") -> None:
    """For an order that is known to have run nothing."""
    report = Report(
        id=row.run,
        outcome="denied" if match else "failed",
        matches=(match,) if match else (),
        notes=(note,) if note else (),
    )

    def end(tx: Transaction) -> None:
        queue.end(tx, row, msgspec.json.encode(Ending(report, "/")))
        actions.advance(tx, row.run, "allowed", "denied" if match else "failed")

    home.ledger.write(
        outcome_entry(row.run, report, also=end, fields={"node": row.node, "envelope": row.envelope})
    )
    paying.settle(home, row.run)


def doubt(home: Home, row: Row, problem: str = "") -> None:
    """Nobody knows what has become of it. Without a `problem`, the node will say once it is back."""
    if not problem or problem != row.problem:
        _record(home, row, "unknown", problem=problem or row.problem)


def settle(home: Home, place: Place, row: Row, fate: Fate) -> None:
    """Act on the node's word about an order that was sent."""
    if roster.find(home, row.node).ledger_key != row.ledger_key:
        doubt(home, row, f"It went to the machine that was {row.node} before the present one joined.")
    elif fate.state == "ended" and fate.outcome and fate.outcome.run == row.run:
        conclude(home, place, row, fate.outcome)
    elif fate.state == "never":
        _record(home, row, "returned", state="queued", problem="", envelope="")
    elif fate.state == "refused":
        reason = f"{row.node} refused the envelope: {fate.reason[:2000]}"
        drop(home, row, match=Match(f"envelope-{fate.fault or 'refused'}", "deny", reason, ()))
    elif fate.state != "running":
        doubt(home, row, f"{row.node} cannot say either. {fate.reason[:2000]}".strip())


def conclude(home: Home, place: Place, row: Row, outcome: Outcome) -> bool:
    """Whether the outcome was sound, and is recorded."""
    key = watch.key_for(home, row.node, row.ledger_key, outcome.receipt)
    try:
        if len(msgspec.json.encode(outcome.receipt)) > _MOST_RECEIPT_BYTES:
            raise LimitError("its receipt is too large")
        check_receipt(outcome, row.envelope, key)
    except InterlockError as error:
        return _distrust(home, row, error)
    profile, result = roster.find(home, row.node).profile, outcome.result
    frame = Frame(profile.workspace, profile.user_home) if profile else Frame("/", "/")
    try:
        report = Report(
            id=outcome.id,
            outcome=result.outcome,
            exit_code=result.exit_code,
            isolation=result.isolation,
            matches=frame.matches(result.reasons),
            changes=outcome.changes,
            interrupted=result.signal,
            usage=result.usage and Usage(*result.usage),
            reached=outcome.hosts,
            notes=outcome.notes,
            skill=outcome.skill,
        )
        money = None
        if paying.is_owed(home, row.run):
            report, money = paying.orders().ending(home, row, outcome, key, report)
        waits = result.outcome in ("asked", "held")
        told = replace(report, id=(waits and outcome.id) or row.run)
        ending = msgspec.json.encode(
            Ending(told, frame.workspace, outcome.id, outcome.receipt, outcome.chunks)
        )
        arrived(home, place, row.node, outcome)
        end = partial(queue.end, row=row, ending=ending)
        umpire = Umpire(home, place, row.agent, row.node)
        results.conclude(
            umpire, row.run, result, results.FromNode(report, row.envelope, outcome.receipt, end, money)
        )
    except (LedgerError, PolicyError, MovedOnError):
        raise
    except InterlockError as error:
        return _distrust(home, row, error)
    if money is not None and report.passed:
        paying.orders().gather(home)
    return True


def _distrust(home: Home, row: Row, error: InterlockError) -> bool:
    doubt(home, row, f"What {row.node} has reported cannot be trusted: {error}.")
    return False
