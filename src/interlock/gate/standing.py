"""What the gate knows of a proposer besides the policy. Every decision on an agent's action is made here.

Each decision is made twice from the same code: first on what is committed, then in its record's transaction.
So whatever makes the second refuse is seen by the next try of the first, and no retry goes on for ever.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.gate import past, seams
from interlock.gate.actions import MovedOnError, State, now_ms
from interlock.gate.approvals.lifting import lift, still_asking
from interlock.gate.home import Home
from interlock.gate.records import Also
from interlock.gate.tasks import budgets, clock, life, stored, tries
from interlock.gate.tasks.bill import Bill
from interlock.gate.tasks.bill import went_ahead as went_ahead
from interlock.gate.tasks.budgets import Cost
from interlock.gate.tasks.stored import Chain
from interlock.gate.tasks.task import TaskError
from interlock.model.action import Action
from interlock.model.change import is_file
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import StageError
from interlock.model.scope import Scope
from interlock.policy import Policy
from interlock.policy.rule import Rule
from interlock.store import Store, Transaction

if TYPE_CHECKING:
    from interlock.sandbox.stage.stage import Manifest

_CONNECTION = Cost(requests=1)


class _Case:
    """Some effects of an action, with its task."""

    def __init__(self, home: Home, policy: Policy, action: Action, effects: Sequence[Effect]) -> None:
        self.home, self.policy, self.action, self.effects = home, policy, action, effects
        self.store = stored.tables(home)
        self.chain, self._refusal = _chain(home, action)
        self._has_purse = any(link.task.money for link in self.chain)
        if self._has_purse:
            from interlock.gate.tasks import purse

            purse.tables(home)

    def obstacle(self, source: Store | Transaction, cost: Cost) -> Match | None:
        if not self.chain:
            return self._refusal
        ended = life.ended(self.chain, source if isinstance(source, Transaction) else None)
        return ended or budgets.shortfall(self.home, source, self.chain, cost)

    def by_policy(self, source: Store | Transaction) -> Decision:
        policy, action, effects = self.policy, self.action, self.effects
        marks = past.read(source, policy, action.agent) if policy.looks_back(action, effects) else ()
        return policy.decide(action, effects, covers=[link.cover for link in self.chain], past=marks)

    def decide(self, source: Store | Transaction, cost: Cost, rival: Match | None = None) -> Decision:
        if obstacle := self.obstacle(source, cost) or rival:
            return Decision("deny", (obstacle,), self.policy.hash)
        return self.by_policy(source)

    def admit(self, source: Store | Transaction, call: str) -> tuple[Decision, Cost]:
        cost = Cost()
        if self.chain:
            is_retry = tries.is_retry(self.home, source, self.chain, call)
            cost = budgets.cost_of(self.action, self.effects, is_retry=is_retry)
        rival = tries.rival(source, self.chain, self.action.agent, call)
        return self.decide(source, replace(cost, seconds=1), rival or self._too_dear(source)), cost

    def _too_dear(self, source: Store | Transaction) -> Match | None:
        if not self._has_purse:
            return None
        from interlock.gate.tasks import purse

        return purse.shortfall(source, self.chain, self.effects, self.policy.settings.money.currency)

    def reserve(self, tx: Transaction, id: str) -> None:
        if self._has_purse:
            from interlock.gate.tasks import purse

            purse.reserve(tx, self.chain, id, self.effects, self.policy.settings.money.currency)

    def review(self, source: Store | Transaction, written: int) -> Decision:
        """The work is done, so what the task cannot take is held for a person, and not thrown away."""
        decision = self.by_policy(source)
        obstacle = self.obstacle(source, Cost(bytes=written)) if self.effects or written else None
        if obstacle is None or decision.verdict == "deny":
            return decision
        asking = decision.matches if decision.verdict == "ask" else ()
        return replace(decision, verdict="ask", matches=(*asking, replace(obstacle, verdict="ask")))

    def bill(self, cost: Cost) -> Bill:
        return Bill.of(self.action.agent, self.chain, cost, self.policy.marks(self.action, self.effects))


def _chain(home: Home, action: Action) -> tuple[Chain, Match | None]:
    """The action's task with its ancestors, or why it has no use of the one that it names."""
    if action.task is None:
        return (), None
    try:
        chain = stored.chain_for(home, action.agent, action.task)
    except TaskError as error:
        text = str(error)
        return (), Match("task-unknown", "deny", f"{text[0].upper()}{text[1:]}. {error.hint}", ())
    task = chain[0].task
    if action.workspace != task.workspace and any(
        each.task.scope.paths or each.task.scope.commands for each in chain
    ):
        reason = f"The task {chain[0].id[:12]} grants paths or commands in {task.workspace}. Work there."
        return (), Match("task-elsewhere", "deny", reason, ())
    return chain, None


def _is_stricter(now: Decision, before: Decision) -> bool:
    """`before` may be a question that a person has answered, which keeps its rules."""
    answered = {*before.rules, *dict(before.certificates)}
    return now.verdict == "deny" or (now.verdict == "ask" and not answered.issuperset(now.rules))


def _is_plain(policy: Policy, action: Action, effects: Sequence[Effect]) -> bool:
    return (
        action.task is None and not policy.marks(action, effects) and not policy.looks_back(action, effects)
    )


def decide(home: Home, policy: Policy, action: Action, effects: Sequence[Effect]) -> Decision:
    """On an action that has not begun."""
    if action.task is None and not policy.looks_back(action, effects):
        decision = policy.decide(action, effects)
    else:
        case = _Case(home, policy, action, effects)
        decision = case.admit(case.store, tries.call_of(action, case.chain))[0]
    return lift(home, policy, action, effects, decision) if decision.verdict == "ask" else decision


def participant(
    home: Home,
    policy: Policy,
    id: str,
    action: Action,
    effects: Sequence[Effect],
    decision: Decision,
    state: State,
) -> Also | None:
    """What changes in the transaction that records the decision and gives the action `state`.

    It raises `MovedOnError` if what `decide` has read no longer holds, and the action is then decided anew.
    """
    if state == "denied" or _is_plain(policy, action, effects):
        return None
    case = _Case(home, policy, action, effects)
    chain, call = case.chain, tries.call_of(action, case.chain)

    def take_part(tx: Transaction) -> None:
        now, cost = case.admit(tx, call)
        if _is_stricter(now, decision):
            raise MovedOnError("the agent's standing has changed")
        if state != "repeated":
            tries.take_turn(tx, chain, call, id)
        if decision.verdict == "allow":
            case.bill(cost).pay(tx)
            case.reserve(tx, id)
            tries.note_try(tx, chain, call, id)
            clock.start(home, tx, chain, id)
        else:
            case.bill(cost).defer(tx, id)

    return take_part


def seconds_left(home: Home, action: Action) -> float | None:
    """How long an action may run from now on. None without a task."""
    if action.task is None:
        return None
    chain = _chain(home, action)[0]
    if not chain or life.ended(chain):
        return 0.0
    left = [chain[0].task.expires - now_ms()]
    for link in chain:
        if (limit := link.task.budgets.seconds) is not None:
            left.append(1000 * limit - clock.elapsed(home, home.store, link.id))
    return max(0, min(left)) / 1000


def keep_time(home: Home, action: Action, seconds: float) -> None:
    """Processes that a command has left running keep its task's clock going for that much longer."""
    chain = _chain(home, action)[0]
    if any(link.task.budgets.seconds is not None for link in chain):
        home.store.write(lambda tx: clock.start(home, tx, chain, lease_ms=round(1000 * seconds)))


def bytes_written(manifest: "Manifest") -> int:
    """The size of each file with new content. Of a background process's log, only what was added."""
    grown = set(manifest.grown)
    return sum(
        max(0, change.after.size - (change.before.size if change.before and change.path in grown else 0))
        for change in manifest.changes
        if change.after
        and is_file(change.after)
        and change.on_conflict != "skip"
        and not change.keeps_content
    )


def decide_observed(
    home: Home, policy: Policy, action: Action, effects: Sequence[Effect], *, written: int = 0, run: str = ""
) -> Decision:
    """On what a command has changed. `run` is its id, if those changes can still be held."""
    if action.task is None and not policy.looks_back(action, effects):
        decision = policy.decide(action, effects)
    else:
        case = _Case(home, policy, action, effects)
        decision = case.review(case.store, written)
    if run:
        decision = still_asking(home, policy, run, action, effects, decision)
    return lift(home, policy, action, effects, decision) if decision.verdict == "ask" else decision


def landing(
    home: Home,
    policy: Policy,
    id: str,
    action: Action,
    effects: Sequence[Effect],
    written: int,
    *,
    held: bool = False,
    real: bool = False,
    decision: Decision | None = None,
) -> Also | None:
    """What changes with a command's outcome. It raises `StageError` if the stage may no longer land.

    A `held` stage pays once it is approved. Changes that are `real` already pay even past a budget.
    `decision` is the one on the stage.
    """
    steps = seams.steps(home, decision) if decision and not held else []
    if not _is_plain(policy, action, effects):
        case = _Case(home, policy, action, effects)
        bill, lifted = case.bill(Cost(bytes=written)), dict(decision.certificates if decision else ())

        def pay(tx: Transaction) -> None:
            for match in () if real else case.review(tx, written).matches:
                if match.verdict == "deny" or (match.verdict == "ask" and match.rule not in lifted):
                    raise StageError(f"cannot land the changes. {match.reason.rstrip('.')}")
            bill.pay(tx)

        steps.append((lambda tx: bill.defer(tx, id)) if held else pay)

    def land(tx: Transaction) -> None:
        try:
            for step in steps:
                step(tx)
        except MovedOnError as error:
            raise StageError(f"cannot land the changes: {error}") from error

    return land if steps else None


class Connection:
    """One that a running command asks the proxy for."""

    def __init__(self, home: Home, policy: Policy, action: Action, effect: Effect) -> None:
        self._case = case = _Case(home, policy, action, [effect])
        self.decision = case.decide(case.store, _CONNECTION)
        self._bill = case.bill(_CONNECTION)
        self.is_counted, self.leaves_marks = bool(case.chain), bool(self._bill.marks)

    def rules(self) -> list[Rule]:
        """All that match it. The decision names only the strictest, which an untrusted project can add."""
        case = self._case
        return case.policy.matching(case.action, case.effects[0], self.decision.past)

    def asked_by_history(self) -> Decision | None:
        """What the agent's past alone asks, for a host that something other than the policy has opened."""
        case = self._case
        policy, action, effects = case.policy, case.action, case.effects
        covers = [stored.cover_of(Scope(hosts=("*",)), action.workspace)]
        now = policy.decide(action, effects, covers=covers, past=past.read(case.store, policy, action.agent))
        anyway = policy.decide(action, effects, covers=covers).rules
        matches = tuple(match for match in now.matches if match.rule not in anyway)
        return replace(now, matches=matches) if matches and now.verdict != "allow" else None

    def pay(self, tx: Transaction) -> None:
        """It raises `MovedOnError` if the decision no longer holds."""
        now = self._case.decide(tx, _CONNECTION)
        if now != self.decision and _is_stricter(now, self.decision):
            raise MovedOnError("the agent's standing has changed")
        self._bill.pay(tx)
