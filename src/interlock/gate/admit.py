"""Decides on an action before it runs, asks a person where needed, and records the intent."""

import hashlib
import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.actions import MovedOnError, Row, State
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import (
    digest,
    operator_action,
    pack_effects,
    record_decision,
    record_operator_action,
)
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.report import Report
from interlock.policy import Policy
from interlock.store import Store, Transaction

HALTED = Match(
    "halted", "deny", "The operator has stopped all actions. Wait until they run `interlock resume`.", ()
)


def set_halted(home: Home, place: Place, *, halted: bool) -> None:
    def switch(tx: Transaction) -> None:
        tx.execute("DELETE FROM halts", ())
        if halted:
            tx.execute("INSERT INTO halts VALUES (?)", (actions.now_ms(),))

    record_operator_action(home, operator_action(place, "halt" if halted else "resume"), also=switch)


def fingerprint(action: Action, effects: Sequence[Effect], decision: Decision, files: Collection[str]) -> str:
    """What a retry has in common with the first try.

    The effects bring in the values of variables and globs. The rules are there because a person
    who answered one question has not answered another that the policy has gained since.
    """
    contents = {}
    for path in files:
        with suppress(OSError, ValueError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    contents[path] = hashlib.file_digest(file, "sha256").hexdigest()
    same = replace(action, nonce="", expires=0)
    return digest([same, pack_effects(effects), decision.rules, sorted(contents.items())])


def admit(
    home: Home,
    policy: Policy,
    id: str,
    action: Action,
    effects: Sequence[Effect],
    *,
    files: Collection[str],
    state: State,
    granted: Sequence[str] = (),
    question: Match | None = None,
    **columns: object,
) -> Decision | Report:
    """Record the action in `state` and return the decision that lets it go ahead, or report why not.

    Unless it is denied, its row gets `columns` too, and a person is asked the `question`, if there is one.
    `granted` names what it gets if it goes ahead.
    """
    decision = policy.decide(action, effects)
    if question is not None and decision.verdict != "deny":
        asking = decision.matches if decision.verdict == "ask" else ()
        decision = Decision("ask", (*asking, question), decision.policy)
    mark = fingerprint(action, effects, decision, files) if decision.verdict == "ask" else None
    while True:
        # Each record checks, in its own transaction, the state that led to it.
        with suppress(MovedOnError):
            return _record(home, id, action, effects, decision, mark, state, granted, columns)


def open_question(source: Transaction | Store, mark: str) -> Row | None:
    condition = "fingerprint = ? AND state IN ('approved', 'asked') AND expires > ? ORDER BY state LIMIT 1"
    return next(iter(actions.select(source, condition, mark, actions.now_ms())), None)


def _record(
    home: Home,
    id: str,
    action: Action,
    effects: Sequence[Effect],
    decision: Decision,
    mark: str | None,
    state: State,
    granted: Sequence[str],
    columns: dict[str, object],
) -> Decision | Report:
    if actions.is_halted(home.store):
        decision = Decision("deny", (HALTED,), decision.policy)
    if decision.verdict == "deny":
        record_decision(home, id, action, effects, decision, "denied")
        return Report(id=id, outcome="denied", matches=decision.matches)
    question = open_question(home.store, mark) if mark else None

    def go_ahead(tx: Transaction) -> None:
        if actions.is_halted(tx):
            raise MovedOnError("halted")
        if question is not None:
            actions.advance(tx, question.id, "approved", "used", fingerprint=None)
        if columns:
            actions.advance(tx, id, state, state, **columns)

    def ask(tx: Transaction) -> None:
        if mark is None or open_question(tx, mark) is not None:
            raise MovedOnError("asked already")
        actions.advance(tx, id, "asked", "asked", fingerprint=mark, **columns)

    def repeat(tx: Transaction) -> None:
        actions.advance(tx, id, "repeated", "repeated", **columns)

    if mark is None:
        record_decision(home, id, action, effects, decision, state, also=go_ahead, granted=granted)
    elif question is None:
        record_decision(home, id, action, effects, decision, "asked", also=ask)
        return Report(id=id, outcome="asked", matches=decision.matches)
    elif question.state == "asked":
        record_decision(home, id, action, effects, decision, "repeated", also=repeat, same_as=question.id)
        return Report(id=question.id, outcome="asked", matches=decision.matches)
    else:
        decision = replace(decision, verdict="allow")
        record_decision(
            home, id, action, effects, decision, state, also=go_ahead, granted=granted, approval=question.id
        )
    return decision
