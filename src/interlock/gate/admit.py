"""Decides on an action before it runs, asks a person where needed, and records the intent."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions, seams, standing, tasks
from interlock.gate.actions import MovedOnError, NewRow, State, open_question
from interlock.gate.fingerprint import fingerprint
from interlock.gate.home import Home
from interlock.gate.identity import agents, quarantine
from interlock.gate.on_node import placement
from interlock.gate.place import Place
from interlock.gate.records import (
    Also,
    decision_entry,
    operator_action,
    record_operator_action,
)
from interlock.gate.running.job import Purchase
from interlock.gate.running.versions import versions
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.decision import Answer, Decision, Match
from interlock.model.effect import Effect
from interlock.model.report import Report
from interlock.policy import Policy
from interlock.store import Store, Transaction

HALTED = Match(
    "halted", "deny", "The operator has stopped all actions. Wait until they run `interlock resume`.", ()
)


def set_halted(home: Home, place: Place, *, halted: bool, by: str | None = None) -> None:
    def switch(tx: Transaction) -> None:
        tx.execute("DELETE FROM halts", ())
        if halted:
            tx.execute("INSERT INTO halts VALUES (?)", (actions.now_ms(),))

    record_operator_action(home, operator_action(place, "halt" if halted else "resume", by=by), also=switch)


def preview(home: Home, policy: Policy, action: Action, effects: Sequence[Effect]) -> Decision:
    """The decision as things stand now."""
    if stop := _remembered_stop(home, action.agent, action.node is None):
        return Decision("deny", (stop,), policy.hash)
    return standing.decide(home, policy, action, effects)


def _remembered_stop(home: Home, agent: str, own_side: bool) -> Match | None:
    known = home.switches.known()
    if (key := ("stop", agent, own_side)) not in known:
        known[key] = stop_for(home.store, agent) or (placement.obstacle(home, agent) if own_side else None)
    stop: Match | None = known[key]
    return stop


def stop_for(source: Store | Transaction, agent: str) -> Match | None:
    """What denies an agent everything: the stop switch, a quarantine or a revocation."""
    obstacle = agents.obstacle(source, agent)
    return HALTED if actions.is_halted(source) else obstacle


def _insert_unless_stopped(tx: Transaction, rows: list[NewRow]) -> None:
    if any(stop_for(tx, agent) for agent in {row[2] for row in rows}):
        raise MovedOnError("stopped meanwhile")
    actions.insert(tx, rows)


def answer_of(id: str, decision: Decision) -> Answer:
    return Answer(id, decision.verdict, decision.matches)


class Admission(Struct, gc=False):
    """Records an action in `state` if it may go ahead, and otherwise as denied or asked about."""

    home: Home
    policy: Policy
    id: str
    action: Action
    effects: Sequence[Effect]
    files: Collection[str]
    state: State
    granted: Sequence[str] = ()
    """The names of what it gets if it goes ahead."""
    question: Match | None = None
    """Unless it is denied, a person is asked this, whatever the policy says. A `deny` here denies it."""
    also: Callable[[Transaction, Answer], None] | None = None
    columns: Mapping[str, object] | None = None
    """For its row, unless it is denied."""
    bound_by: Sequence[Match] = ()
    """Rules whose demands hold for `question`, although they match none of the effects."""
    before_asking: Callable[[], None] | None = None
    """It may raise, before a question is put or its approval is used."""
    is_remote: bool = False
    """Its paths are another machine's."""
    purchase: Purchase | None = None
    _beside: Entry | None = None
    _quarantines: bool = False

    def record(self) -> tuple[str, Decision]:
        """The decision, and the id that stands for the action: an earlier one's, if it repeats a question."""
        while True:
            entry, result = self._attempt()
            # Each record checks, in its own transaction, the state that led to it.
            try:
                self.home.ledger.write(entry, self._beside)
                return result
            except MovedOnError:
                self.home.switches.forget()
            finally:
                if self._quarantines:
                    self.home.switches.renew()

    def admit(self) -> Decision | Report:
        """For a command: the decision that lets it run, or the report of why not."""
        id, decision = self.record()
        if decision.verdict == "allow":
            return decision
        return Report(
            id=id, outcome="denied" if decision.verdict == "deny" else "asked", matches=decision.matches
        )

    async def record_async(self) -> tuple[str, Decision]:
        while True:
            entry, result = self._attempt()
            try:
                await self.home.ledger.write_async(entry, self._beside)
                return result
            except MovedOnError:
                self.home.switches.forget()
            finally:
                if self._quarantines:
                    self.home.switches.renew()

    def _attempt(self) -> tuple[Entry, tuple[str, Decision]]:
        home, id, action, effects = self.home, self.id, self.action, self.effects
        decision = preview(home, self.policy, action, effects)
        if self.question is not None:
            decision = self._with_question(decision, self.question)
        # Such a refusal is not the agent's doing, so it does not count towards a quarantine.
        is_blameless = self.question is not None and self.question.verdict == "deny"
        state: State = "denied" if decision.verdict == "deny" else self.state
        steps: list[Also] = []
        links: dict[str, str] = {}
        self._beside = None
        if decision.verdict == "ask":
            state, decision, links = self._ask(decision, steps)
        elif (
            state == "denied"
            and not is_blameless
            and (denial := quarantine.count_denial(home, self.policy, action, decision))
        ):
            decision, self._quarantines = denial.decision, denial.quarantines
            steps.append(denial)
        if self.purchase and state in (self.state, "asked"):
            if isinstance(opening := self.purchase.opening(goes_ahead=state != "asked"), Match):
                # No question is put, and no approval is used up.
                state, decision, steps, links = "denied", self._with_question(decision, opening), [], {}
            else:
                self._beside = opening
        if self.columns and state != "denied":
            steps.append(lambda tx: actions.advance(tx, id, state, state, **self.columns or {}))
        if step := standing.participant(home, self.policy, id, action, effects, decision, state):
            steps.append(step)
        if decision.verdict == "allow":
            steps += seams.steps(home, decision)
        result = links.get("same_as", id), decision
        if (
            action.task is not None
            and (task := tasks.full_id(home, action.agent, action.task)) != action.task
        ):
            links["task"] = task
        if also := self.also:
            steps.append(lambda tx: also(tx, answer_of(*result)))
        goes_ahead = decision.verdict == "allow"
        entry = decision_entry(
            id,
            action,
            effects,
            decision,
            state,
            also=partial(_take, steps) if steps else None,
            insert=_insert_unless_stopped if goes_ahead else actions.insert,
            granted=self.granted if goes_ahead else (),
            policy=self.policy,
            versions=versions(action, effects) if state == "asked" and not self.is_remote else (),
            **links,
        )
        return entry, result

    def _with_question(self, decision: Decision, question: Match) -> Decision:
        if question.verdict == "deny":
            return replace(decision, verdict="deny", matches=(question,))
        if decision.verdict == "deny":
            return decision
        asking = decision.matches if decision.verdict == "ask" else ()
        by_rule = {match.rule: match for match in (*self.bound_by, *asking, question)}
        return replace(decision, verdict="ask", matches=tuple(by_rule.values()))

    def _ask(self, decision: Decision, steps: list[Also]) -> tuple[State, Decision, dict[str, str]]:
        """Raise the question, repeat it, use its approval, or pass on its rejection."""
        from interlock.gate.approvals import answers

        if self.before_asking:
            self.before_asking()
        home, mark = self.home, fingerprint(self.action, self.effects, decision, self.files)
        question = answers.question_for(home, self.policy, mark, self.action.agent)

        def ask(tx: Transaction) -> None:
            if open_question(tx, mark) is not None:
                raise MovedOnError("asked already")
            actions.advance(tx, self.id, "asked", "asked", fingerprint=mark)

        if question is None and (no := answers.rejection_of(home, mark)):
            # Not counted towards a quarantine: the agent may have had no other way to hear the answer.
            steps.append(no.tell)
            return "denied", replace(decision, verdict="deny", matches=(no.match,)), {"same_as": no.id}
        if question is None:
            steps.append(ask)
            return "asked", decision, {}
        if not question.is_approved:
            matches = answers.with_votes(home, self.policy, question.row, decision.matches)
            return "repeated", replace(decision, matches=matches), {"same_as": question.row.id}
        steps.append(question.use)
        return self.state, replace(decision, verdict="allow"), {"approval": question.row.id}


def _take(steps: list[Also], tx: Transaction) -> None:
    for step in steps:
        step(tx)
