"""Gives what a node asks about or holds a row on the gateway, under the node's id, and keeps it current."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from interlock.fleet import roster, watch
from interlock.fleet.dispatch import paying
from interlock.fleet.messages import Outcome
from interlock.fleet.questions.messages import HostQuestion
from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row, State
from interlock.gate.home import Home
from interlock.gate.inbox.picture import Picture
from interlock.gate.on_node import copies
from interlock.gate.on_node.copies import Copy, Standing
from interlock.gate.outbox.waking import wake
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import decision_entry, new_action, record_outcome, unpack_effects
from interlock.gate.remote.wire import Frame
from interlock.gate.rules.policies import policy_for
from interlock.gate.standing import landing, went_ahead
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.report import Report
from interlock.store import Transaction

_MOST_OPEN = 1000
"""Questions of one node."""
_UNDONE: tuple[State, ...] = ("partly-undone", "undone")
_LATER: tuple[State, ...] = ("approved", "used", "committed", "rejected", "withdrawn", "expired", "failed")


def arrived(home: Home, place: Place, node: str, outcome: Outcome) -> None:
    """Call this before the outcome is recorded, so that the agent hears no unknown id. It can repeat."""
    ending, id = outcome.result.outcome, outcome.id
    if ending not in ("asked", "held") and not (ending == "committed" and outcome.changes):
        return
    store, run = copies.tables(home), story(home, home.find(outcome.run))
    if ending == "asked":
        _give_back_approval(home, run)
    known = copies.select(store, "theirs = ?", id)
    if len(id) != 64 or id.strip("0123456789abcdef") or (not known and actions.get(store, id)):
        return
    frame, result = Frame(place.workspace, place.user_home), outcome.result
    matches = frame.matches(result.reasons)
    if not known and ending == "committed":
        store.write(lambda tx: _insert(tx, run.row.id, id, node, None))
    elif not known:
        _open(home, node, run, id, matches, is_held=ending == "held")
    if ending == "held" and (row := actions.get(store, id)) and (row.node, row.state) == (node, "allowed"):
        judged = next((record for record in reversed(run.records) if record.kind == "changes"), None)
        seen = (judged and judged.details) or {}
        effects = frame.unpack(result.effects) or unpack_effects(seen.get("effects", ()))
        owe = None
        # What the gateway has allowed was paid for then.
        if run.action and not (judged and judged.fields["verdict"] == "allow"):
            written = seen.get("written", result.written)
            owe = landing(home, policy_for(home, place), id, run.action, effects, written, held=True)

        def hold(tx: Transaction) -> None:
            actions.advance(tx, id, "allowed", "held")
            tx.signal(copies.TOPIC, node)
            if owe:
                owe(tx)

        report = Report(
            id=id,
            outcome="held",
            exit_code=result.exit_code,
            isolation=result.isolation,
            matches=matches,
            changes=outcome.changes,
            reached=outcome.hosts,
            skill=outcome.skill,
        )
        record_outcome(home, id, report, also=hold, effects=effects)


def raised(home: Home, place: Place, node: str, question: HostQuestion) -> bool:
    store, row = copies.tables(home), actions.get(home.store, question.run)
    if row is None or row.node != node or actions.get(store, question.id):
        return False
    open = actions.select(store, "call = ? AND state = 'asked' AND expires > ?", row.call, actions.now_ms())
    if len(open) >= _MOST_OPEN or copies.select(store, "theirs = ?", question.id):
        return False
    action = new_action(place, row.agent, tool="connect", args={"host": question.host}, node=node)
    matches = Frame(place.workspace, place.user_home).matches(question.reasons)
    _record(
        home,
        node,
        question.id,
        action,
        Decision("ask", matches, ""),
        None,
        order=row.id,
        connection_of=row.id,
    )
    return True


def _insert(tx: Transaction, id: str, theirs: str, node: str, question: str | None) -> None:
    tx.execute(
        "INSERT INTO node_actions VALUES (?, ?, ?, ?, '', NULL, NULL, 1) ON CONFLICT DO NOTHING",
        (id, theirs, node, question),
    )
    tx.signal(copies.TOPIC, node)


def _open(home: Home, node: str, run: Story, id: str, matches: tuple[Match, ...], *, is_held: bool) -> None:
    """The command and the agent are from the gateway's own record, so a node cannot misname them."""
    if (action := run.action) is None:
        return
    judged = [record.fields for record in run.records if record.kind == "changes"]
    question = judged[-1].get("question") if judged and judged[-1]["verdict"] == "ask" else None
    # Without its seal, it cannot pass for a run.
    marks = ("--seal",) if action.skill else tuple(action.args or ())
    args = {name: value for name, value in (action.args or {}).items() if name not in marks}
    decision = Decision("allow", (), "") if is_held else Decision("ask", matches, "")
    _record(home, node, id, replace(action, args=args or None), decision, question, order=run.row.id)


def _record(
    home: Home,
    node: str,
    id: str,
    action: Action,
    decision: Decision,
    question: str | None,
    *,
    order: str,
    **links: Any,
) -> None:
    state: State = "asked" if decision.verdict == "ask" else "allowed"

    def also(tx: Transaction) -> None:
        actions.advance(tx, id, state, state, call=f"node {node}")
        _insert(tx, id, id, node, question)

    foreseen = [effect for match in decision.matches for effect in match.effects]
    home.ledger.write(
        decision_entry(
            id,
            action,
            foreseen,
            decision,
            state,
            also=also,
            insert=actions.insert_foreign,
            order=order,
            **links,
        )
    )


def _give_back_approval(home: Home, run: Story) -> None:
    """Nothing has run, so the gateway's own approval serves the try after the node has had its answer."""
    id = run.records[0].fields.get("approval")
    if not id or any(record.kind == "unused" for record in run.records):
        return
    said = (each.details or {} for each in home.ledger.of_action(id) if each.kind == "approval")
    if (mark := next(said, {}).get("fingerprint")) is None:
        return

    def give_back(tx: Transaction) -> None:
        if actions.open_question(tx, mark) is not None:
            raise MovedOnError("asked anew meanwhile")
        actions.advance(tx, id, "used", "approved", fingerprint=mark)

    with suppress(MovedOnError):
        home.ledger.append("unused", run.row.id, {"approval": id}, also=give_back)


def update(home: Home, node: str, standing: Standing, picture: Picture | None = None) -> bool:
    """Whether the gateway follows that action. A node's word counts only for its own."""
    ledger = watch.key_for(home, node, roster.find(home, node).ledger_key or "", standing.landing)
    while found := copies.select(copies.tables(home), "theirs = ? AND node = ?", standing.id, node):
        with suppress(MovedOnError):
            _update(home, home.find(found[0].id), found[0], ledger, standing, picture)
            if found[0].id == standing.id and standing.state != "held" and paying.is_owed(home):
                paying.settle(home, home.ledger.of_action(standing.id)[0].fields["order"])
            return True
    return False


def _update(
    home: Home, row: Row, copy: Copy, ledger: str, standing: Standing, picture: Picture | None
) -> None:
    if copy.standing is not None and copy.standing.serial > standing.serial:
        standing, ledger = copy.standing, copy.ledger if copy.standing.landing else ledger
    can_become = _UNDONE + _LATER * (copy.id == copy.theirs)
    state = standing.state if standing.state in can_become else row.state
    if standing.state == "asked" and row.state == "withdrawn":
        state = "asked"

    def keep(tx: Transaction) -> None:
        if copies.select(tx, "id = ?", copy.id) != [copy]:
            raise MovedOnError("reported meanwhile")
        expires = standing.expires if copy.id == copy.theirs else row.expires
        actions.advance(tx, row.id, row.state, state, expires=expires)
        change = "UPDATE node_actions SET {} WHERE id = ?".format
        tx.execute(change("ledger = ?, standing = ?"), (ledger, msgspec.json.encode(standing), row.id))
        if standing.ballot is None:
            tx.execute(change("files = NULL, stale = 0"), (row.id,))
        elif picture is not None:
            tx.execute(change("files = ?, stale = 0"), (msgspec.json.encode(picture), row.id))
        elif state != row.state:
            tx.execute(change("stale = 1"), (row.id,))
            tx.signal(copies.TOPIC, copy.node)
        if state != row.state:
            tx.execute("DELETE FROM node_answers WHERE action = ? AND state = 'kept'", (row.id,))
        if state != row.state == "held" and copy.question:
            tx.execute(
                "UPDATE actions SET state = ?, fingerprint = NULL "
                f"WHERE {actions.named_by('?')} AND state IN ('asked', 'approved')",
                ("used" if state == "committed" else "withdrawn", *[copy.question] * 3),
            )

    if state == row.state:
        home.store.write(keep)
    elif (row.state, state) == ("held", "committed"):
        held = story(home, row)
        note = f"It has landed on {copy.node}, approved by {standing.by or 'someone'}."
        report = replace(held.report, outcome="committed", notes=(note,))
        # A stage that a later order has taken up was paid for when that was judged.
        is_paid = not standing.by or (copy.question and home.find(copy.question).state == "used")
        pay = None if is_paid else went_ahead(home, row.id)

        def land(tx: Transaction) -> None:
            keep(tx)
            if pay:
                pay(tx)

        record_outcome(home, row.id, report, also=land, effects=held.effects)
    else:
        kind = "rejection" if state == "rejected" else "standing"
        fields = {"by": f"node {copy.node}", "state": state}
        home.ledger.append(kind, row.id, fields, {"note": standing.note}, also=keep, then=wake)
