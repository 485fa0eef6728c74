"""The client's side: each decision on a run is referred to a gateway, and this machine may still refuse."""

import hmac
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.actions import State
from interlock.gate.admit import Admission, preview
from interlock.gate.approvals import review
from interlock.gate.approvals.answers import question_for
from interlock.gate.fingerprint import fingerprint
from interlock.gate.home import Home
from interlock.gate.reading.history import story
from interlock.gate.records import decision_entry, digest
from interlock.gate.remote.deferring import Deferring, deferred, objecting
from interlock.gate.remote.gateway import Gateway
from interlock.gate.remote.result import result_of
from interlock.gate.remote.wire import (
    Dial,
    Frame,
    Intent,
    Passage,
    PathwayIntent,
    Ruling,
    Staged,
    clean,
    clean_script,
    clean_words,
)
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.foresight import UNCONFINED
from interlock.gate.running.request import Request
from interlock.gate.running.whole_input import salt_of
from interlock.gate.stages.ending import Ending, rejected
from interlock.model.decision import Decision, Match, Verdict
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.model.proposal import Status
from interlock.model.report import Isolation, Report
from interlock.policy import Policy

_NO_DECISION = "no-decision"
NOT_RUN_AGAIN = "The command was not run again. These are the changes of its earlier run."


class Referral:
    """One try of one command."""

    def __init__(self, gateway: Gateway, request: Request, task: str | None) -> None:
        self.gateway, self._request, self._task = gateway, request, task
        self._home, self._line = request.home, gateway.line
        self._frame = Frame(request.place.workspace, request.place.user_home)
        self._user = request.action.user and clean(request.action.user)
        self._salt = salt_of(request.home)
        prediction = request.prediction
        same = fingerprint(
            request.action, prediction.effects, Decision("allow", (), ""), prediction.mentioned
        )
        self._seal = self._sealed(digest([same, task]))
        self._run, self._held, self._judged = "", "", False
        self._left_to_gateway: Match | None = UNCONFINED
        """The question that it asks of its own accord."""
        self.bounds = Bounds()
        self.question: str | None = None
        """What the gateway's approvers have to answer. Empty while it is halted."""

    def admit(
        self,
        effects: Sequence[Effect],
        isolation: Isolation,
        state: State,
        granted: Sequence[str],
        question: Match | None = None,
    ) -> Decision | Report:
        """Neither side's approval is used up while the other's is missing."""
        home, request = self._home, self._request
        action, files = request.action, request.prediction.mentioned
        objections = dict.fromkeys((*(request.outlook.objections if request.outlook else ()), question))
        asking = tuple(each for each in objections if each and each != self._left_to_gateway)

        def here(ruling: Ruling | None) -> Decision | Report:
            policy = Deferring(request.policy, _asked(ruling) if ruling else (), asking)
            return Admission(
                home,
                policy,
                request.id,
                action,
                effects,
                files=files,
                state=state,
                granted=granted,
                before_asking=request.before_asking,
            ).admit()

        own = objecting(preview(home, request.policy, action, effects), asking)
        if own.verdict == "deny":
            return self._refuse(effects, own, "")
        intent = self._intent(effects, isolation)
        try:
            if self.gateway.failure is not None:
                raise self.gateway.failure
            if deferred(own, request.policy, ()).verdict == "ask":
                foreseen = self._propose(replace(intent, check=True))
                own = deferred(own, request.policy, _asked(foreseen))
                if request.before_asking and own.verdict == "ask":
                    request.before_asking()
                answer = question_for(
                    home, request.policy, fingerprint(action, effects, own, files), action.agent
                )
                is_open = own.verdict == "ask" and not (answer and answer.is_approved)
                if is_open and foreseen.verdict != "deny" and isinstance(report := here(foreseen), Report):
                    return report
            ruling = self._propose(intent)
            decision = Decision(ruling.verdict, self._frame.matches(ruling.reasons), "")
        except InterlockError as error:
            return self._refuse(effects, Decision("deny", (_no_decision(error, "deny"),), ""), "")
        if request.before_asking and ruling.verdict == "ask":
            request.before_asking()
        if ruling.verdict != "allow":
            self.question = ruling.id if ruling.verdict == "ask" else None
            return self._refuse(effects, decision, ruling.id)
        self._run, self.bounds = ruling.id, ruling.bounds
        if isinstance(admitted := here(ruling), Report):
            return admitted
        self._note_referral(ruling.id)
        return replace(admitted, matches=decision.matches)

    def judge(
        self, own: Decision, effects: Sequence[Effect], essence: str, written: int
    ) -> tuple[Decision, dict[str, str]]:
        """Both sides' decision on a stage, and what a hold must note for a later try to take it up."""
        notes = {"run": self._run, "seal": self._seal}
        staged = Staged(
            effects=self._frame.pack(effects), stage=self._sealed(essence), written=written, user=self._user
        )
        self.question = None
        try:
            ruling: Ruling = self._post(f"/{self._run}/changes", staged, Ruling)
            theirs = self._frame.matches(ruling.reasons)
        except InterlockError as error:
            asking = own.matches if own.verdict == "ask" else ()
            if not isinstance(error, UnknownActionError):
                notes |= self._open_there()
            return replace(own, verdict="ask", matches=(*asking, _no_decision(error, "ask"))), notes
        self._judged = True
        own = self.left_of(own, self._request.policy, _asked(ruling))
        if ruling.verdict == "allow":
            return own, {}
        if ruling.verdict == "deny":
            return replace(own, verdict="deny", matches=theirs), {}
        self.question = None if self._request.dry_run else ruling.id
        asking = own.matches if own.verdict == "ask" else ()
        notes |= {"gateway": self._line.url, "question": ruling.id}
        return replace(own, verdict="ask", matches=(*theirs, *asking)), notes

    def left_of(self, own: Decision, policy: Policy, asked_there: Collection[str]) -> Decision:
        """What this machine still says, once the gateway has spoken."""
        return deferred(own, policy, asked_there)

    def _open_there(self) -> dict[str, str]:
        """A stage on which the gateway has made a demand stays the gateway's while that is out of reach."""
        for record in reversed(self._home.ledger.of_action(self._held) if self._held else ()):
            if "demands" in record.fields and "gateway" in (noted := record.details or {}):
                return {name: noted[name] for name in ("gateway", "question")}
        return {}

    def dial(self, host: str, port: int | None, addresses: Sequence[str] | None) -> Passage:
        dial = Dial(
            host=clean(host),
            port=port,
            addresses=None if addresses is None else tuple(addresses),
            user=self._user,
        )
        try:
            passage: Passage = self._post(f"/{self._run}/connections", dial, Passage)
        except InterlockError as error:
            return Passage(refusal=f"The connection to {host} was refused: {error}.")
        return passage

    def take_up(self) -> Report | None:
        """Land the stage of an earlier try, if the gateway has approved it or has yet to judge it."""
        if self.gateway.failure is not None:
            return None
        for id, notes in self._earlier_holds():
            self._held, self._run = id, notes["run"]
            report = self._follow_answer(notes.get("question", ""), 0)
            if report is not None and "rejected" not in report.rules:
                return replace(report, notes=(*report.notes, NOT_RUN_AGAIN))
            self._held = self._run = ""
        return None

    def _earlier_holds(self) -> Iterator[tuple[str, dict[str, str]]]:
        """The ids of this command's stages that wait for the gateway, with what each has noted."""
        home, action = self._home, self._request.action
        condition = "state = 'held' AND agent = ? ORDER BY serial"
        held = actions.select(home.store, condition, action.agent)
        for row in (each for each in held if each.workspace == action.workspace):
            if _seal_of(home, row.id) == self._seal:
                yield row.id, _notes_of(home, row.id)

    def wait(self, report: Report, seconds: float) -> Report | None:
        """For the gateway's answer to `report`. None if the command may now be proposed again."""
        if not self.question:
            return report
        if report.outcome == "held":
            answered = self._follow_answer(self.question, seconds)
            return report if answered is None else self.conclude(answered)
        try:
            status = self._line.wait(self.question, seconds)
        except InterlockError as error:
            return replace(report, notes=(*report.notes, _no_decision(error, "ask").reason))
        if status.state == "rejected":
            return rejected(replace(report, notes=()), status.note)
        return None if status.state in ("approved", "used") else report

    def conclude(self, report: Report) -> Report:
        """Tell the gateway how the run has ended. Returns the report as the caller needs it."""
        notes = report.notes
        if self._run:
            try:
                result = result_of(self._home, self._frame, report, is_judged=self._judged)
                self._post(f"/{self._run}/outcome", result, Status)
            except InterlockError as error:
                if _NO_DECISION not in report.rules:
                    notes += (f"The outcome is recorded only here: {error}.",)
        if report.outcome == "held":
            self._held = report.id
        if self.question is None or report.outcome not in ("asked", "held"):
            return replace(report, notes=notes)
        where = f"That is done on the gateway, {self._line.url}."
        if report.outcome == "held":
            where += (
                f" The changes are kept here as {report.id[:12]}. Once the gateway allows them, "
                "the same command lands them and does not run again."
            )
        return replace(report, id=self.question or report.id, notes=(where, *notes))

    def _follow_answer(self, question: str, seconds: float) -> Report | None:
        """What becomes of the held stage. None while the question is open."""
        request, home, id = self._request, self._home, self._held
        try:
            status = self._line.wait(question, seconds) if question else None
        except UnknownActionError:
            return None
        except InterlockError as error:
            # The stage may be approved, so the command must not run again.
            self.gateway.failure = error
            return None
        if status is not None and status.state == "asked":
            return None
        if status is not None and status.state in ("rejected", "withdrawn"):
            with suppress(InterlockError):
                review.reject(home, id, status.note, by="gateway")
            return rejected(story(home, home.find(id)).report, status.note)
        ending = Ending(home, request.policy, request.action, home.stage(id), self)
        return ending.resume()

    def _intent(self, effects: Sequence[Effect], isolation: Isolation) -> Intent | PathwayIntent:
        request, action = self._request, self._request.action
        return Intent(
            script=action.script and clean_script(action.script),
            argv=clean_words(action.argv),
            workspace=clean(action.workspace),
            home=clean(request.place.user_home),
            cwd=clean(action.cwd),
            isolation=isolation,
            seal=self._sealed(digest([self._seal, isolation])),
            effects=self._frame.pack(effects),
            task=self._task,
            user=self._user,
            dry_run=request.dry_run,
            unconfined=request.unconfined,
            stdin=(action.args or {}).get("stdin text"),
            has_unread_input=request.before_asking is not None,
        )

    def _refuse(self, effects: Sequence[Effect], decision: Decision, theirs: str) -> Report:
        """A question of the gateway's is only repeated here, so that nobody here can answer it."""
        request, is_asked = self._request, decision.verdict == "ask"
        entry = decision_entry(
            request.id, request.action, effects, decision, "repeated" if is_asked else "denied"
        )
        self._home.ledger.write(entry)
        if theirs:
            self._note_referral(theirs)
        return Report(id=request.id, outcome="asked" if is_asked else "denied", matches=decision.matches)

    def _note_referral(self, theirs: str) -> None:
        self._home.ledger.append("referral", self._request.id, {"as": theirs}, {"gateway": self._line.url})

    def _propose(self, intent: Intent | PathwayIntent) -> Ruling:
        ruling: Ruling = self._post("" if isinstance(intent, Intent) else "/pathways", intent, Ruling)
        return ruling

    def _post(self, rest: str, body: Struct, answer: type) -> Any:
        return self._line.request("POST", f"/v1/runs{rest}", body, answer)

    def _sealed(self, value: str) -> str:
        """The gateway could test guesses at a secret against a plain digest."""
        return hmac.new(self._salt, value.encode(), "sha256").hexdigest()


def _notes_of(home: Home, id: str) -> dict[str, str]:
    outcome = story(home, home.find(id)).outcome
    return (outcome and outcome.details) or {}


@lru_cache(1 << 14)
def _seal_of(home: Home, id: str) -> str | None:
    """Of a hold. Each run looks at them all, and a hold's record lists every path that it changes."""
    return _notes_of(home, id).get("seal")


def _asked(ruling: Ruling) -> list[str]:
    return [reason.rule for reason in ruling.reasons if reason.verdict == "ask"]


def _no_decision(error: InterlockError, verdict: Verdict) -> Match:
    again = " Once it answers, run the same command again: these changes are then judged and land."
    if isinstance(error, UnknownActionError):
        again = " It does not know this run, so a person must approve or reject these changes here."
    reason = f"The gateway gave no decision: {error}. {error.hint}".rstrip() + again * (verdict == "ask")
    return Match(_NO_DECISION, verdict, reason, ())
