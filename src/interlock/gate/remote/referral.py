"""The client's side: each decision on a run is referred to a gateway, and this machine may still refuse."""

import hmac
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import astuple, replace

from interlock.formats.secrets import is_secret_variable, learn
from interlock.gate import actions, standing
from interlock.gate.actions import State
from interlock.gate.admit import Admission, preview
from interlock.gate.approvals import review
from interlock.gate.approvals.answers import question_for
from interlock.gate.fingerprint import fingerprint
from interlock.gate.home import Home
from interlock.gate.reading.history import story
from interlock.gate.records import decision_entry, digest
from interlock.gate.remote.wire import (
    Dial,
    Frame,
    Intent,
    Passage,
    PathwayIntent,
    Result,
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
from interlock.model.action import Action
from interlock.model.decision import Decision, Match, Verdict
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError, StageError, UnknownActionError
from interlock.model.proposal import Status
from interlock.model.report import Isolation, Report
from interlock.policy import Policy
from interlock.policy.rule import BUILT_IN_SOURCE, UNMATCHED
from interlock.sandbox.stage.journal import landed_manifest

_NO_DECISION = "no-decision"
_SHORTEST_SECRET = 8
NOT_RUN_AGAIN = "The command was not run again. These are the changes of its earlier run."


class Line(Protocol):
    """The way to a gateway. Its methods raise an InterlockError when there is no usable answer."""

    url: str
    token: str

    def request(self, method: str, path: str, body: Any = None, type: Any = Any, **options: Any) -> Any: ...

    def wait(self, id: str, seconds: float) -> Status: ...


class _Identity(Struct):
    name: str


class Gateway:
    node: str | None = None
    """This machine's name, if it is a node and the gateway has sent the work."""
    order: str | None = None
    """In that case, the gateway's id for the run."""
    marks: Mapping[str, str] = {}
    """What else the action's `args` say, so that an approval fits nothing else."""

    def __init__(self, line: Line, token_file: str) -> None:
        self.line, self.token_file = line, token_file
        self.failure: InterlockError | None = None

    def agent(self, unless_known: str) -> str:
        """Whose token it is. Without an answer, the run is recorded as denied under the other name."""
        try:
            name: str = self.line.request("GET", "/v1/me", None, _Identity).name
        except InterlockError as error:
            self.failure, name = error, unless_known
        return name

    def referral(self, request: Request, task: str | None) -> "Referral":
        """The `task` is one of the gateway's."""
        return Referral(self, request, task)

    @contextmanager
    def guarding(self, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Gives the variables without the token. Meanwhile it and their secrets are scrubbed."""
        secrets = [value for name, value in environment.items() if is_secret_variable(name, value)]
        learn(
            __name__,
            [os.fsencode(each) for each in (self.line.token, *secrets) if len(each) >= _SHORTEST_SECRET],
        )
        try:
            yield {name: value for name, value in environment.items() if self.line.token not in value}
        finally:
            learn(__name__, [])


def deferred(decision: Decision, policy: Policy, asked_there: Collection[str]) -> Decision:
    """This machine asks nothing for want of a rule, nor what the gateway asks by the same built-in rule."""
    if decision.verdict != "ask":
        return decision
    built_in = {rule.id for rule in policy.rules if rule.source == BUILT_IN_SOURCE}
    settled = {UNMATCHED, *built_in.intersection(asked_there)}
    left = tuple(match for match in decision.matches if match.rule not in settled)
    return replace(decision, verdict="ask" if left else "allow", matches=left)


def _objecting(decision: Decision, asking: tuple[Match, ...]) -> Decision:
    """With what is asked here whatever the policy says."""
    if not asking or decision.verdict == "deny":
        return decision
    return replace(
        decision, verdict="ask", matches=(*asking, *(decision.matches if decision.verdict == "ask" else ()))
    )


class _Deferring(Policy):
    def __init__(self, policy: Policy, asked_there: Collection[str], asking: tuple[Match, ...]) -> None:
        vars(self).update(vars(policy))
        self._asked_there, self._asking = asked_there, asking

    def decide(self, action: Action, effects: Sequence[Effect], **standing: Any) -> Decision:
        decision = _objecting(super().decide(action, effects, **standing), self._asking)
        return deferred(decision, self, self._asked_there)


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
            policy = _Deferring(request.policy, _asked(ruling) if ruling else (), asking)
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

        own = _objecting(preview(home, request.policy, action, effects), asking)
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
            outcome = story(home, row).outcome
            if (notes := (outcome and outcome.details) or {}).get("seal") == self._seal:
                yield row.id, notes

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
                self._post(f"/{self._run}/outcome", self._result(report), Status)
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

    def _result(self, report: Report) -> Result:
        return result_of(self._home, self._frame, report, is_judged=self._judged)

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


def result_of(home: Home, frame: Frame, report: Report, *, is_judged: bool) -> Result:
    """Changes that the gateway has judged are not told again."""
    effects, written = [], 0
    if not is_judged and report.changes and (row := actions.get(home.store, report.id)):
        effects = story(home, row).effects
        with suppress(StageError):
            written = standing.bytes_written(landed_manifest(home.stage(row.id)))
    return Result(
        outcome=report.outcome,
        isolation=report.isolation,
        exit_code=report.exit_code,
        signal=report.interrupted,
        usage=astuple(report.usage) if report.usage else None,
        reasons=frame.reasons(report.matches),
        effects=frame.pack(effects),
        written=written,
    )


def _asked(ruling: Ruling) -> list[str]:
    return [reason.rule for reason in ruling.reasons if reason.verdict == "ask"]


def _no_decision(error: InterlockError, verdict: Verdict) -> Match:
    again = " Once it answers, run the same command again: these changes are then judged and land."
    if isinstance(error, UnknownActionError):
        again = " It does not know this run, so a person must approve or reject these changes here."
    reason = f"The gateway gave no decision: {error}. {error.hint}".rstrip() + again * (verdict == "ask")
    return Match(_NO_DECISION, verdict, reason, ())
