"""One agent's way to the gate, for actions that it carries out itself. Each API and relay uses it."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from interlock.effects.predict import Prediction
from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.admit import Admission, answer_of, preview
from interlock.gate.approvals import review_panel
from interlock.gate.home import Home
from interlock.gate.place import Place, real_path, rooted
from interlock.gate.records import digest, new_action, outcome_entry
from interlock.gate.rules.policies import Current, predict_at
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.change import is_within
from interlock.model.decision import Answer, Decision, Match
from interlock.model.effect import KINDS, Effect
from interlock.model.errors import ProposalError, UnknownActionError
from interlock.model.proposal import Claim, Conclusion, Proposal, Status
from interlock.model.report import Report
from interlock.policy import Policy
from interlock.store import Transaction

AlsoAnswer = Callable[[Transaction, Answer], None]
_POLL_SECONDS = 0.05


class Door:
    """Safe to share between threads, and to use after a fork. An agent reaches only its own actions."""

    def __init__(self, place: Place, agent: str, predict: Callable[..., Prediction] = predict_at) -> None:
        """`predict` gives a command's effects, as `predict_at` does."""
        self._predict_command = predict
        self.place = place
        self.agent = agent
        self._current = Current(place)

    @property
    def home(self) -> Home:
        return self._current.get()[0]

    def check(self, proposal: Proposal, *, effects: Sequence[Effect] | None = None) -> Decision:
        """Decide as `propose` would, and record nothing."""
        home, policy = self._current.get()
        place = self.place
        action = Action(
            agent=self.agent,
            workspace=place.workspace,
            cwd=place.cwd,
            script=proposal.command,
            tool=proposal.tool,
            args=proposal.args,
            task=proposal.task,
            user=proposal.user,
            server=proposal.server,
        )
        return preview(home, policy, action, self._predict(policy, action, proposal, effects)[0])

    async def check_async(self, proposal: Proposal) -> Decision:
        if proposal.command is None:
            return self.check(proposal)
        import asyncio

        return await asyncio.to_thread(self.check, proposal)

    def propose(
        self,
        proposal: Proposal,
        *,
        effects: Sequence[Effect] | None = None,
        question: Match | None = None,
        about_tool: str | None = None,
        also: AlsoAnswer | None = None,
    ) -> Answer:
        """Decide and record. The keywords are for an interface's own knowledge, never for an agent's words.

        `effects` stand in for a plain `tool.call`. A person is asked the `question` unless the action is
        denied. If it is `about_tool`, whoever must approve that tool's calls must answer it. `also` runs in
        the record's transaction, and in a second one if a panel approves.
        """

        def record() -> Answer:
            return answer_of(*self._admission(proposal, effects, also, question, about_tool).record())

        return review_panel.heard(record, self._consult)

    async def propose_async(self, proposal: Proposal, *, also: AlsoAnswer | None = None) -> Answer:
        answer = await self.record_async(proposal, None, also)
        if answer.verdict == "ask" and await self.consult_async(answer):
            return await self.record_async(proposal, None, also)
        return answer

    def record(
        self, proposal: Proposal, effects: Sequence[Effect] | None = None, also: AlsoAnswer | None = None
    ) -> Answer:
        """As `propose`, for a caller that goes on to `consult_async` itself."""
        return answer_of(*self._admission(proposal, effects, also).record())

    async def record_async(
        self, proposal: Proposal, effects: Sequence[Effect] | None = None, also: AlsoAnswer | None = None
    ) -> Answer:
        if proposal.command is not None:  # which reads files and runs git
            import asyncio

            return await asyncio.to_thread(self.record, proposal, effects, also)
        return answer_of(*await self._admission(proposal, effects, also).record_async())

    def panel_seconds(self) -> int:
        """The longest that a proposal can be kept waiting."""
        return max((panel.seconds for panel in self._current.get()[1].panels.values()), default=0)

    def has_panel(self, answer: Answer) -> bool:
        return answer.verdict == "ask" and review_panel.has_panel(self._current.get()[1], answer.matches)

    def _consult(self, answer: Answer) -> bool:
        home, policy = self._current.get()
        return review_panel.consult(home, self.place, policy, answer.id, answer.matches)

    async def consult_async(self, answer: Answer) -> bool:
        """Whether a panel has approved this question."""
        return self.has_panel(answer) and await review_panel.consult_async(self.home, self.place, answer.id)

    def conclude(self, id: str, conclusion: Conclusion) -> None:
        """Record how an allowed action ended. A second report raises `MovedOnError`."""
        self.home.ledger.write(self._outcome(id, conclusion))

    async def conclude_async(self, id: str, conclusion: Conclusion) -> None:
        await self.home.ledger.write_async(self._outcome(id, conclusion))

    def withdraw(self, id: str) -> bool:
        """Take back a question, or an approval that has not been used. Return whether there was one."""
        while (row := self.own(id)).state in ("asked", "approved"):

            def withdraw(tx: Transaction) -> None:
                actions.advance(tx, row.id, row.state, "withdrawn", fingerprint=None)

            try:
                self.home.ledger.append("withdrawal", row.id, {"by": self.agent}, also=withdraw)
            except actions.MovedOnError:
                continue
            return True
        return False

    def status(self, id: str) -> Status:
        from interlock.gate.reading.history import story

        return story(self.home, self.own(id)).status

    def wait(self, id: str, seconds: float) -> Status:
        """Return once a person has answered, or after that many seconds."""
        deadline = time.monotonic() + seconds
        while self.own(id).is_pending and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return self.status(id)

    async def wait_async(self, id: str, seconds: float) -> Status:
        import asyncio

        deadline = time.monotonic() + seconds
        while self.own(id).is_pending and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return self.status(id)

    def own(self, id: str) -> Row:
        """Another agent's action looks like one that does not exist."""
        return self.home.find(id, agent=self.agent)

    def _admission(
        self,
        proposal: Proposal,
        effects: Sequence[Effect] | None,
        also: AlsoAnswer | None,
        question: Match | None = None,
        about_tool: str | None = None,
    ) -> Admission:
        home, policy = self._current.get()
        action = new_action(
            self.place,
            self.agent,
            script=proposal.command,
            tool=proposal.tool,
            args=proposal.args,
            task=proposal.task,
            user=proposal.user,
            server=proposal.server,
        )
        effects, files = self._predict(policy, action, proposal, effects)
        id = digest(action)
        bound_by: Sequence[Match] = ()
        if about_tool is not None:
            call = replace(action, tool=about_tool, args=None)
            bound_by = policy.binding(call, policy.predict_call(call), any_call=True)
        return Admission(
            home, policy, id, action, effects, files, "allowed", (), question, also, None, bound_by
        )

    def _predict(
        self, policy: Policy, action: Action, proposal: Proposal, effects: Sequence[Effect] | None
    ) -> tuple[Sequence[Effect], Any]:
        """The effects, and the files whose content an approval covers."""
        files: Any = ()
        if (action.tool is None) == (action.script is None) or action.tool == "":
            raise ProposalError("a proposal needs either a tool or a command", hint="Give exactly one.")
        if action.script is not None:
            if action.args:
                raise ProposalError("a command takes no args", hint="Put them in the command's text.")
            prediction = self._predict_command(self.place, action, settings=policy.settings.stage)
            effects, files = prediction.effects, prediction.mentioned
        elif effects is None:
            effects = policy.predict_call(action)
        elif described := policy.describe(action):
            effects = [*described, *(effect for effect in effects if effect.kind != "tool.call")]
        if proposal.effects:
            effects = [*effects, *map(self._claimed, proposal.effects)]
        return effects, files

    def _claimed(self, claim: Claim) -> Effect:
        if claim.kind not in KINDS:
            raise ProposalError(
                f"{claim.kind!r} is no kind of effect", hint=f"Use one of: {', '.join(KINDS)}."
            )
        path, traits = claim.path, {"claimed"}
        if path is not None:
            if "\0" in path:
                raise ProposalError("a declared path holds a NUL", hint="Remove it.")
            if path == "~" or path.startswith("~/"):
                path = self.place.user_home + path[1:]
            path = real_path(os.path.join(self.place.cwd, path))
            if not is_within(path, self.place.workspace):
                traits.add("outside")
            path = rooted(path)
        return Effect(
            claim.kind, path, frozenset(traits), host=claim.host, target=claim.target, reversible=False
        )

    def _outcome(self, id: str, conclusion: Conclusion) -> Entry:
        row = self.own(id)
        if row.call is not None or row.kept is not None:
            raise UnknownActionError(f"{row.id[:12]} is reported by its host", hint="Report your own calls.")
        succeeded = conclusion.ok and conclusion.check is not False
        report = Report(
            id=row.id,
            outcome="committed" if succeeded else "failed",
            notes=(conclusion.note,) if conclusion.note else (),
        )

        def conclude(tx: Transaction) -> None:
            actions.advance(tx, row.id, "allowed", "committed" if succeeded else "failed")

        fields = {} if conclusion.check is None else {"check": conclusion.check}
        return outcome_entry(row.id, report, also=conclude, fields=fields)
