"""Decides whether what a run has changed on another machine may land there."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from interlock.gate import actions, standing
from interlock.gate.actions import MovedOnError, open_question
from interlock.gate.admit import stop_for
from interlock.gate.approvals import answers
from interlock.gate.records import (
    decision_entry,
    digest,
    new_action,
    pack_effects,
    remarks,
)
from interlock.gate.remote.umpire import UNLANDED, Umpire, as_seen, is_dry_run
from interlock.gate.remote.wire import Ruling, Staged
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.effect import Effect
from interlock.model.errors import StageError
from interlock.store import Transaction


def judge(umpire: Umpire, id: str, staged: Staged) -> Ruling:
    run, action = umpire.run(id, staged.user, "allowed", UNLANDED, "committed")
    effects = [
        replace(each, traits=each.traits | {"observed"}) for each in umpire.frame.unpack(staged.effects)
    ]
    while True:
        # Each record checks, in its own transaction, the state that led to it.
        try:
            return _judge(umpire, run.row.id, action, effects, staged)
        except (MovedOnError, StageError):
            umpire.home.switches.forget()


def _judge(umpire: Umpire, id: str, action: Action, effects: Sequence[Effect], staged: Staged) -> Ruling:
    home, policy, is_dry = umpire.home, as_seen(umpire.policy, action), is_dry_run(action)
    decision = standing.decide_observed(home, policy, action, effects, written=staged.written, run=id)
    question, no, asked_as, answer = None, None, "", id
    if decision.verdict != "deny" and (stop := stop_for(home.store, action.agent)):
        decision, answer = Decision("ask", (replace(stop, verdict="ask"),), policy.hash), ""
    elif decision.verdict == "ask" and not is_dry:
        asked = [(match.rule, sorted(map(digest, match.effects))) for match in decision.matches]
        mark = digest([replace(action, nonce="", expires=0), staged.stage, asked])
        question = answers.question_for(home, policy, mark, action.agent)
        if question is None and (no := answers.rejection_of(home, mark)):
            decision = replace(decision, verdict="deny", matches=(no.match,))
        elif question is None:
            answer = asked_as = _ask(umpire, id, action, effects, decision, mark)
        elif question.is_approved:
            decision, asked_as = replace(decision, verdict="allow"), question.row.id
        else:
            answer = asked_as = question.row.id
            matches = answers.with_votes(home, policy, question.row, decision.matches)
            decision = replace(decision, matches=matches)
    lands = decision.verdict == "allow" and not is_dry
    pay = lands and standing.landing(
        home, policy, id, action, effects, staged.written, real=bool(question), decision=decision
    )

    def land(tx: Transaction) -> None:
        if stop_for(tx, action.agent):
            raise MovedOnError("stopped meanwhile")
        if question:
            question.use(tx)
        if pay:
            pay(tx)

    fields: dict[str, Any] = {
        "verdict": decision.verdict,
        "rules": decision.rules,
        "policy": decision.policy,
    }
    fields |= {"question": asked_as} if asked_as else {}
    fields |= remarks(decision)
    details = {"effects": pack_effects(effects), "stage": staged.stage, "written": staged.written}
    home.ledger.append("changes", id, fields, details, also=land if lands else no.tell if no else None)
    return umpire.ruling(answer, decision)


def _ask(
    umpire: Umpire, id: str, run: Action, effects: Sequence[Effect], decision: Decision, mark: str
) -> str:
    fresh = new_action(umpire.place, run.agent)
    args = {**(run.args or {}), "--changes of": id} if run.skill else {"changes of": id}
    args.pop("--seal", None)  # or the question would pass for a run
    action = replace(run, args=args, nonce=fresh.nonce, expires=fresh.expires)
    question = digest(action)

    def ask(tx: Transaction) -> None:
        if open_question(tx, mark) is not None:
            raise MovedOnError("asked already")
        actions.advance(tx, question, "asked", "asked", fingerprint=mark)

    umpire.home.ledger.write(
        decision_entry(
            question, action, effects, decision, "asked", also=ask, policy=umpire.policy, changes_of=id
        )
    )
    return question
