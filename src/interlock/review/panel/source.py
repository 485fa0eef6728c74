"""Convenes the panels that a question's rules name, and casts their votes if they have a quorum."""

import time
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from interlock.gate import actions, keys
from interlock.gate.actions import now_ms
from interlock.gate.approvals import review
from interlock.gate.approvals.ballot import policy_over
from interlock.gate.approvals.motion import demand_of, has_drafted, motion_of
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.keys.files import SigningKey
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import digest
from interlock.ledger.evidence import OPINION, OPINION_NAMESPACE, Opinion
from interlock.model.errors import InterlockError
from interlock.policy import Policy
from interlock.review.panel import reputation, second_tries, sittings
from interlock.review.panel.seats import Seat, seats_of, sits_elsewhere
from interlock.review.panel.sittings import BarredError, Finding, Matter, TurnError
from interlock.store import Transaction

if TYPE_CHECKING:
    from interlock.review.panel.hearing import Said

_POLL_SECONDS = 0.05


def consult(home: Home, place: Place, id: str, seconds: float | None = None) -> bool:
    """Whether it is approved now. Whoever comes while the panel sits waits for that same sitting."""
    if (row := actions.get(home.store, id)) is None:
        return False
    if row.is_pending:
        sitting = _Sitting(home, place, policy_over(home, place, row), story(home, row))
        if sitting.panels:
            sitting.attend(seconds)
    return home.find(id).state in ("approved", "used", "committed")


class _Sitting:
    def __init__(self, home: Home, place: Place, policy: Policy, told: Story) -> None:
        self._home, self._place, self._policy, self._told = home, place, policy, told
        self._motion = motion_of(told, policy)
        self._rules = {
            rule.id: rule.panel
            for rule in map(policy.rule, told.rules)
            if rule and rule.panel and not has_drafted(told, rule.panel)
            if not sits_elsewhere(home, policy.panels[rule.panel])
        }
        self.panels = [policy.panels[name] for name in sorted(set(self._rules.values()))]
        self._benched: set[str] = set()

    def attend(self, seconds: float | None) -> None:
        home, id = self._home, self._told.row.id
        longest = max(panel.seconds for panel in self.panels)
        matter = self._matter(now_ms() + int(1000 * min(seconds or longest, longest)))
        if not sittings.enter(home, matter):
            while sittings.is_open(home, id) and now_ms() < matter.deadline + sittings.GRACE_MS:
                time.sleep(_POLL_SECONDS)
            return
        finding: Finding = "failed"
        problem = ""
        try:
            finding = self._sit(matter)
        except BarredError as barred:
            finding = barred.finding
        except (InterlockError, OSError) as error:
            problem = f"The cause: {error}."
        finally:
            fields = {"subject": self._motion.salted, "benched": sorted(self._benched)}
            sittings.close(home, id, finding, fields, problem)

    def _matter(self, deadline: int) -> Matter:
        row, action = self._told.row, self._told.action
        # A name that is not registered is only what the proposer calls itself.
        who = [
            row.workspace,
            row.agent * any(each.name == row.agent for each in agents.registered(self._home)),
        ]
        what = action and [action.script, action.argv, action.tool, action.args, action.cwd, action.node]
        topics = {digest([who, rule]): panel for rule, panel in self._rules.items()}
        return Matter(row.id, topics, digest([who, what, sorted(self._rules)]), deadline)

    def _sit(self, matter: Matter) -> Finding:
        # Only now, because a proposer that finds the panel at work has no use for them.
        from interlock.review.panel.case import case_of
        from interlock.review.panel.hearing import hear

        home, undone = self._home, reputation.undone(self._home)
        case = case_of(home, self._place, self._told)
        seats = [seat for panel in self.panels for seat in seats_of(home, panel)]
        if self._motion.panels:
            second_tries.check_people(home, matter, undone)
        self._open(matter, undone)
        for panel in self.panels:
            known = reputation.reputations(home, panel.name, undone)
            self._benched |= {seat.name for seat in seats if known[seat.name, self._model(seat)].is_benched}
        seconds = (matter.deadline - now_ms()) / 1000
        heard = hear(home, self._policy, seats, case, seconds, self._has_quorum)
        for said in heard:
            self._record(said)
        if not self._has_quorum(heard):
            return "no-quorum"
        if not self._motion.panels:
            return "advised"
        if not case.is_whole:
            return "incomplete"
        return "approved" if any(map(self._cast, self._yeses(heard))) else "no-quorum"

    def _open(self, matter: Matter, undone: dict[str, int]) -> None:
        home, decides = self._home, bool(self._motion.panels)

        def open(tx: Transaction) -> None:
            if decides:
                sittings.check_turn(tx, matter)
            second_tries.check_panels(tx, matter, undone, decides=decides)
            sittings.open(tx, matter, {panel.name: panel.per_hour for panel in self.panels})

        panels = {panel.name: msgspec.to_builtins(demand_of(panel)) for panel in self.panels}
        while True:
            try:
                if decides:
                    sittings.check_turn(home.store, matter)
                home.ledger.append("sitting", matter.id, {"panels": panels, "decides": decides}, also=open)
                return
            except TurnError:
                if now_ms() > matter.deadline - 1000 or sittings.is_crowded(home, matter):
                    raise BarredError("busy") from None
                time.sleep(_POLL_SECONDS)

    def _model(self, seat: Seat) -> str:
        return self._policy.models[seat.member.model].model

    def _yeses(self, heard: "list[Said]") -> list[Seat]:
        return [
            each.seat for each in heard if each.answer == "approve" and each.seat.name not in self._benched
        ]

    def _has_quorum(self, heard: "list[Said]") -> bool:
        names = {seat.name for seat in self._yeses(heard)}
        return all(
            len(names.intersection(each.approvers)) >= each.quorum for each in map(demand_of, self.panels)
        )

    def _record(self, said: "Said") -> None:
        seat, id = said.seat, self._told.row.id
        opinion = Opinion(seat.name, self._model(seat), self._motion.salted, said.answer, said.tokens)
        if said.answer != "none":
            signature = SigningKey(seat.key_file).sign(opinion.signed_text(id), OPINION_NAMESPACE)
            opinion = replace(opinion, key=seat.key.id, signature=signature)

        def check(tx: Transaction) -> None:
            if opinion.key and not keys.is_usable(tx, opinion.key):
                raise keys.EvidenceError(
                    f"the key of {seat.name} has been revoked", hint="See `interlock panel`."
                )
            if said.answer == "reject":
                sittings.note_no(tx, id)

        self._home.ledger.append(
            OPINION, id, msgspec.to_builtins(opinion), {"reason": said.reason}, also=check
        )

    def _cast(self, seat: Seat) -> bool:
        """As any approver would. Whether this yes has completed the quorum."""
        home, id, subject = self._home, self._told.row.id, self._motion.salted
        evidence = keys.sign_here(home, id, subject, seat.key_file, seat.name)
        return review.approve(home, self._place, id, subject=subject, evidence=evidence).complete
