"""An order's run, as the gate sees it: a referred run in which the gateway's word can only tighten."""

import socket
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.fleet.envelope import Envelope, EnvelopeError
from interlock.fleet.messages import ReferChanges, ReferDial
from interlock.fleet.node import channel, intake, register, whole_input
from interlock.fleet.node.refusals import match_for
from interlock.fleet.node.register import Taken
from interlock.gate.actions import State
from interlock.gate.identity import agents
from interlock.gate.remote.gateway import Gateway
from interlock.gate.remote.referral import NOT_RUN_AGAIN, Referral
from interlock.gate.remote.wire import Dial
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.request import Request
from interlock.gate.running.whole_input import UnreadInputError
from interlock.gate.stages.ending import Ending
from interlock.model.action import RELAYED
from interlock.model.decision import Answer, Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.model.proposal import Status
from interlock.model.report import Isolation, Report
from interlock.policy import Policy
from interlock.store import Transaction


class _Line:
    """Through the serving process. What a command leaves running uses it too, so it keeps no descriptor."""

    url, token = "the node's gateway", ""

    def __init__(self, home: str, taken: Taken) -> None:
        self._home, self._taken = home, taken

    def request(self, method: str, path: str, body: Any = None, type: Any = Any, **options: Any) -> Any:
        run = self._taken.run
        message = (
            ReferDial(run=run, dial=body) if isinstance(body, Dial) else ReferChanges(run=run, staged=body)
        )
        try:
            with socket.socket(socket.AF_UNIX) as connection, channel.referral_address(self._home) as address:
                connection.connect(address)
                connection.sendall(channel.frame((self._taken, message)))
                answer = channel.receive(connection)
        except (OSError, EOFError) as error:
            raise InterlockError("the node is not serving", hint="Run `interlock node start`.") from error
        if not isinstance(answer, Struct):
            raise InterlockError(answer[0], hint=answer[1])
        return answer

    def wait(self, id: str, seconds: float) -> Status:
        raise InterlockError("a node does not wait for the gateway's approvers", hint="Order it again.")


class Sender(Gateway):
    """The gateway that has sent one envelope."""

    def __init__(self, home: str, envelope: Envelope, taken: Taken, life: int) -> None:
        super().__init__(_Line(home, taken), "")
        self.envelope, self.taken, self._life = envelope, taken, life
        order = envelope.order
        self.node, self.order = order.node, envelope.run
        marks = {"stdin": "from the gateway" if order.streams else order.stdin, "task there": order.task}
        self.marks = {name: value for name, value in marks.items() if value}
        self._has_unread_input = "stdin" in self.marks
        self.needs_input = False
        """Whether a try was given up, unrecorded, because it would ask about input that nobody has read."""
        self.last: Ordered | None = None

    def agent(self, unless_known: str) -> str:
        return self.taken.agent

    def referral(self, request: Request, task: str | None) -> Referral:
        self.last = Ordered(self, request, task)
        return self.last

    def spend(self, tx: Transaction, action: str) -> None:
        register.spend(tx, replace(self.taken, action=action), self._life)

    def decided(self, action: str, tx: Transaction, answer: Answer) -> None:
        """An approved decision still has the matches that asked."""
        asks = answer.verdict != "deny" and any(match.verdict == "ask" for match in answer.matches)
        if self._has_unread_input and (asks or answer.verdict == "ask"):
            raise UnreadInputError
        self.spend(tx, action)

    def fix_input(self) -> None:
        marks = {name: value for name, value in self.marks.items() if name != "stdin"}
        self.marks = marks | whole_input.fix(self.envelope.order)
        self._has_unread_input = self.needs_input = False


class Ordered(Referral):
    def __init__(self, sender: Sender, request: Request, task: str | None) -> None:
        super().__init__(sender, request, task)
        self._sender, self._run, terms = sender, sender.envelope.run, sender.envelope.terms
        self._user = sender.envelope.order.user
        # With a circle of its own choosing, it would share the /tmp and the caches of a task of the node's.
        self.bounds = Bounds(terms.milliseconds, terms.grants, RELAYED + terms.circle)

    @property
    def is_judged(self) -> bool:
        return self._judged

    def admit(
        self,
        effects: Sequence[Effect],
        isolation: Isolation,
        state: State,
        granted: Sequence[str],
        question: Match | None = None,
    ) -> Decision | Report:
        """The gateway has decided already, and the envelope says so."""
        request, question = self._request, self._obstacle() or question
        try:
            return request.admit_here(
                effects, state, granted, question, partial(self._sender.decided, request.id)
            )
        except UnreadInputError:
            self._sender.needs_input = True
            return Report(id=request.id, outcome="asked")

    def _obstacle(self) -> Match | None:
        # A relayed name brings its quarantine too.
        if stop := agents.obstacle(self._home.store, self._sender.envelope.order.agent):
            return stop
        try:
            if expects := self._sender.envelope.order.expects:
                intake.check_state(self._request, expects)
        except EnvelopeError as error:
            return match_for(error)
        return None

    def left_of(self, own: Decision, policy: Policy, asked_there: Collection[str]) -> Decision:
        return own

    def judge(
        self, own: Decision, effects: Sequence[Effect], essence: str, written: int
    ) -> tuple[Decision, dict[str, str]]:
        decision, notes = super().judge(own, effects, essence, written)
        if not self._judged or "gateway" not in notes:
            return decision, notes
        ours = {match.rule: match for match in own.matches if own.verdict == "ask"}
        theirs = decision.matches[: len(decision.matches) - len(ours)]
        notes["theirs"] = " ".join(match.rule for match in theirs if match.rule not in ours)
        if theirs and not notes["theirs"] and not any(match.demand for match in theirs):
            # Both ask the same, so one answer serves, and the node's operator may give it.
            del notes["gateway"]
        # Under the name of one of the node's rules, the gateway puts neither its words nor its demand.
        by_rule = {match.rule: match for match in theirs}
        for rule, match in ours.items():
            by_rule[rule] = replace(match, demand=match.demand or by_rule.get(rule, match).demand)
        return replace(decision, matches=tuple(by_rule.values())), notes

    def take_up(self) -> Report | None:
        """Both sides judge an earlier stage anew, since only the gateway knows what it has been answered."""
        request, outlook = self._request, self._request.outlook
        for id, _ in self._earlier_holds():
            if (outlook and outlook.is_refused) or self._obstacle():
                break
            self._held = id
            self._home.ledger.append(
                "referral", id, {"as": self._run}, also=lambda tx: self._sender.spend(tx, self._held)
            )
            if report := Ending(
                self._home, request.policy, request.action, self._home.stage(id), self
            ).resume():
                return replace(report, notes=(*report.notes, NOT_RUN_AGAIN))
            self._held = ""
        return None

    def conclude(self, report: Report) -> Report:
        """The serving process tells the gateway, once it has recorded the outcome."""
        return report
