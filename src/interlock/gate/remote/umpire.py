"""The gateway's side: it judges a run by its own policy, tasks and budgets, and sees none of its files."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from interlock.effects.predict import Prediction, predict
from interlock.effects.shell.context import Kind
from interlock.gate import actions, standing, tasks
from interlock.gate.access import network
from interlock.gate.access.connect import Connections
from interlock.gate.actions import MovedOnError, State, open_question
from interlock.gate.admit import Admission, preview, stop_for
from interlock.gate.approvals import answers
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.records import (
    Also,
    decision_entry,
    digest,
    new_action,
    outcome_entry,
    pack_effects,
    remarks,
    unpack_effects,
)
from interlock.gate.remote.blind import UNSEEN_VALUE, Blind, built_in_guards, is_unseen
from interlock.gate.remote.outline import Outline
from interlock.gate.remote.wire import Dial, Frame, Intent, Passage, PathwayIntent, Result, Ruling, Staged
from interlock.gate.rules.policies import context_at, policy_for, unseen_variables
from interlock.gate.running.bounds import Bounds
from interlock.gate.running.foresight import UNCONFINED, beyond_the_stage, unstaged
from interlock.gate.running.job import Purchase
from interlock.gate.running.request import Request
from interlock.gate.running.whole_input import UnreadInputError, give_up
from interlock.gate.stages.judge import summarise
from interlock.ledger import Entry
from interlock.model.action import Action
from interlock.model.change import is_within
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import LedgerError, ProposalError, StageError, UnknownActionError
from interlock.model.receipt import Receipt
from interlock.model.report import Report, Usage
from interlock.policy import Policy
from interlock.sandbox.proxy.destination import Destination, ProxyError, address_of
from interlock.store import Transaction

AlsoRuling = Callable[[Transaction, Ruling], None]
_REPORTED = "reported isolation"
_LACKS = "--built-in rules that the client lacks"
_UNLANDED: State = "previewed"
"""Of a run whose changes are held. Only a stage of the gateway's own can be `held` here."""
_MOST_RUNS = 4096


class _NoFiles:
    """The gateway's own files say nothing about the client's, and are not for it to learn of."""

    def __init__(self, *folders: str) -> None:
        self._folders = folders

    def kind(self, path: str) -> Kind | None:
        return "folder" if any(is_within(folder, path) for folder in self._folders) else None

    def listdir(self, path: str) -> list[str]:
        return []

    def resolve(self, path: str) -> str:
        return posixpath.normpath(path)


class _UnresolvedError(Exception):
    """The name may be looked up, which is for the client to do."""


class FromNode(Struct, frozen=True):
    """What a node has said of a run, besides the result. Its receipt has been verified."""

    report: Report
    envelope: str
    receipt: Receipt
    also: Also
    beside: Entry | None = None
    """What it means for the money."""


class Umpire:
    """For one agent, which reaches only its own runs: those on `node`, or else those on its own machine."""

    def __init__(self, home: Home, place: Place, agent: str, node: str | None = None) -> None:
        self._home, self._place, self._agent, self._node = home, place, agent, node
        self._policy = policy_for(home, place)
        self._frame = Frame(place.workspace, place.user_home)

    def admit(self, intent: Intent, also: AlsoRuling | None = None, refusal: Match | None = None) -> Ruling:
        """`also` runs in the decision's transaction. A `refusal` denies the run whatever the policy says."""
        if (intent.script is None) == (not intent.argv):
            raise ProposalError("a run needs either a script or an argv", hint="Give exactly one.")
        if intent.isolation != "staged" and intent.dry_run:
            raise ProposalError("only a staged run can be dry", hint="Drop `dry_run`.")
        policy = self._policy
        theirs = Frame(*(self._frame.local(folder) for folder in (intent.workspace, intent.home)))
        cwd = theirs.local(intent.cwd)
        args: dict[str, Any] = {_REPORTED: intent.isolation, "seal": intent.seal}
        args |= {name: True for name in ("dry_run", "unconfined") if getattr(intent, name)}
        args |= {"stdin text": intent.stdin} if intent.stdin else {}
        action = new_action(
            replace(self._place, cwd=self._frame.local(theirs.portable(cwd))),
            self._agent,
            script=intent.script,
            argv=intent.argv,
            args=args,
            task=intent.task and tasks.full_id(self._home, self._agent, intent.task),
            user=intent.user,
            node=self._node,
        )
        is_staged = intent.isolation == "staged" and not intent.unconfined
        own = self._predict(action, theirs, cwd, staged=is_staged)
        own = beyond_the_stage(own) if is_staged else unstaged(own)
        effects = list(dict.fromkeys((*own, *self._frame.unpack(intent.effects))))
        question = refusal or (UNCONFINED if intent.unconfined else None)
        before_asking = give_up if intent.has_unread_input else None
        try:
            return self._admit(policy, action, effects, question, intent.check, also, before_asking)
        except UnreadInputError:
            return Ruling(id="", verdict="ask", reasons=())

    def admit_pathway(
        self,
        intent: PathwayIntent,
        outline: Outline | Match,
        also: AlsoRuling | None = None,
        values: Mapping[str, str] | None = None,
        offer: Callable[[Action], Purchase] | None = None,
    ) -> Ruling:
        """The `outline` comes from the gateway's own copy of the skill. A `Match` says why there is none.

        The `values` of an order are for an approver to read. Only its node knows what they come to.
        """
        called = intent.called
        guards = built_in_guards(self._policy)
        lacks = sorted(id for id, rule in guards.items() if intent.guards.get(id) != rule.verdict)
        # No input can have one of these names.
        args: dict[str, Any] = {"--seal": intent.seal}
        args |= {name: value for name, value in (("--dry_run", intent.dry_run), (_LACKS, lacks)) if value}
        action = new_action(
            replace(self._place, cwd=self._place.workspace),
            self._agent,
            tool=f"{called.skill}/{called.pathway}",
            args=args,
            task=intent.task and tasks.full_id(self._home, self._agent, intent.task),
            user=intent.user,
            node=self._node,
        )
        if isinstance(outline, Match):
            return self._admit(self._policy, action, (), outline, intent.check, also)
        inputs = {name: (values or {}).get(name, UNSEEN_VALUE) for name in outline.inputs}
        action = replace(action, skill=called.hash, args=inputs | args)
        # A doubt about a write can wait for the stage, so that it is asked about once.
        own = (each for each in outline.effects if not (each.kind == "file.create" and is_unseen(each.path)))
        effects = list(dict.fromkeys((*own, *self._frame.unpack(intent.effects))))
        policy, purchase = _as_seen(self._policy, action), offer(action) if offer else None
        return self._admit(policy, action, effects, outline.question, intent.check, also, purchase=purchase)

    def _admit(
        self,
        policy: Policy,
        action: Action,
        effects: Sequence[Effect],
        question: Match | None,
        check: bool,
        also: AlsoRuling | None,
        before_asking: Callable[[], None] | None = None,
        purchase: Purchase | None = None,
    ) -> Ruling:
        home = self._home
        if check and question and question.verdict == "deny":
            return self._ruling("", Decision("deny", (question,), policy.hash))
        if check:
            return self._ruling("", preview(home, policy, action, effects))
        admission = Admission(
            home, policy, digest(action), action, effects, (), "allowed", (), question, is_remote=True
        )
        admission.before_asking, admission.purchase = before_asking, purchase
        if self._node:
            # So that the agent cannot report the outcome in the node's place.
            admission.columns = {"call": f"node {self._node}"}

        def ruling(id: str, decision: Decision) -> Ruling:
            bounds = Bounds.of(home, policy, action) if decision.verdict == "allow" else Bounds()
            return replace(self._ruling(id, decision), bounds=bounds)

        if also:
            admission.also = lambda tx, said: also(
                tx, ruling(said.id, Decision(said.verdict, said.matches, ""))
            )
        return ruling(*admission.record())

    def bounds(self, id: str) -> Bounds:
        """As they are now, for a run that has waited."""
        return Bounds.of(self._home, self._policy, self._run(id, None, "allowed")[1])

    def judge(self, id: str, staged: Staged) -> Ruling:
        run, action = self._run(id, staged.user, "allowed", _UNLANDED, "committed")
        effects = [
            replace(each, traits=each.traits | {"observed"}) for each in self._frame.unpack(staged.effects)
        ]
        while True:
            # Each record checks, in its own transaction, the state that led to it.
            try:
                return self._judge(run.row.id, action, effects, staged)
            except (MovedOnError, StageError):
                self._home.switches.forget()

    def permit(self, id: str, dial: Dial) -> Passage:
        run, action = self._run(id, dial.user, "allowed", "committed")
        if _is_dry(action):
            return Passage(refusal="A dry run has no network.")

        def resolve() -> list[str]:
            if dial.addresses is None:
                raise _UnresolvedError
            return list(dial.addresses)

        if not all(map(address_of, dial.addresses or ())):
            raise ProposalError("one of the addresses is none", hint="Give IPv4 or IPv6 addresses.")
        addresses: list[str] = []
        try:
            to = Destination(dial.host, 0) if action.tool else Destination.of(dial.host, dial.port or 0)
            request = Request(self._home, self._place, self._policy, run.row.id, action, _NOTHING, (), None)
            connections = _connections(self._home, run.row.id).setdefault(
                None, _Connections(request, _hosts(run))
            )
            answered = connections.asking(self._policy, to.host)
            with suppress(_UnresolvedError):
                addresses = connections.permit(to, resolve)
        except ProxyError as refusal:
            if isinstance(refusal.__cause__, LedgerError):
                raise refusal.__cause__ from None  # It is no verdict, so a node asks again.
            return Passage(refusal=str(refusal))
        return Passage(addresses=tuple(addresses), answered=answered)

    def conclude(self, id: str, result: Result, from_node: FromNode | None = None) -> None:
        run, action = self._run(id, None, "allowed", _UNLANDED, "committed")
        home, row = self._home, run.row
        effects = self._frame.unpack(result.effects)
        is_real = result.outcome == "committed" and bool(effects or result.written)
        pay = is_real and standing.landing(
            home, _as_seen(self._policy, action), row.id, action, effects, result.written, real=True
        )
        if judged := [record for record in run.records if record.kind == "changes"]:
            effects = effects or unpack_effects((judged[-1].details or {}).get("effects", ()))
        elif row.state == "committed":
            raise MovedOnError(f"{row.id[:12]} has its outcome already", hint="Report each run once.")
        report = Report(
            id=row.id,
            outcome="denied" if result.outcome == "asked" else result.outcome,
            exit_code=result.exit_code,
            isolation=result.isolation,
            matches=self._frame.matches(result.reasons),
            changes=summarise(effects, action.workspace),
            interrupted=result.signal,
            usage=result.usage and Usage(*result.usage),
            reached=tuple(network.reached(home, row.id)),
            notes=("It ran on the agent's machine. The isolation and the changes are as that has reported.",),
        )
        fields: dict[str, Any] = {"reported": True}
        details: dict[str, Any] = {}
        if from_node is not None:
            told = from_node.report
            notes = (f"It went to {self._node}, whose signed receipt says how it ended.", *told.notes)
            report = replace(report, notes=notes, skill=told.skill, reached=report.reached or told.reached)
            fields |= {
                "node": self._node,
                "envelope": from_node.envelope,
                "receipt": to_builtins(from_node.receipt),
            }
            details["there"] = told.id
        state: State = _UNLANDED if report.outcome == "held" else report.outcome

        def conclude(tx: Transaction) -> None:
            # What a command has left running may report again, which takes back nothing that has landed.
            actions.advance(tx, row.id, row.state, "committed" if row.state == "committed" else state)
            if pay:
                pay(tx)
            if from_node is not None:
                from_node.also(tx)

        entry = outcome_entry(row.id, report, also=conclude, effects=effects, fields=fields, details=details)
        home.ledger.write(entry, from_node.beside if from_node else None)

    def _predict(self, action: Action, theirs: Frame, cwd: str, *, staged: bool) -> list[Effect]:
        """In the client's paths, which the text may spell out. The effects are moved to the gateway's."""
        context = replace(
            context_at(self._place, cwd, staged=staged, settings=self._policy.settings.stage),
            workspace=theirs.workspace,
            home=theirs.home,
            environment=unseen_variables(action.script or " ".join(action.argv)) | {"HOME": theirs.home},
            files=_NoFiles(cwd, theirs.workspace, theirs.home),
            repositories=None,
            guarded=(),
        )
        return [
            replace(each, path=self._frame.local(theirs.portable(each.path))) if each.path else each
            for each in predict(action, context).effects
        ]

    def _judge(self, id: str, action: Action, effects: Sequence[Effect], staged: Staged) -> Ruling:
        home, policy, is_dry = self._home, _as_seen(self._policy, action), _is_dry(action)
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
                answer = asked_as = self._ask(id, action, effects, decision, mark)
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
        return self._ruling(answer, decision)

    def _ask(self, id: str, run: Action, effects: Sequence[Effect], decision: Decision, mark: str) -> str:
        fresh = new_action(self._place, run.agent)
        args = {**(run.args or {}), "--changes of": id} if run.skill else {"changes of": id}
        args.pop("--seal", None)  # or the question would pass for a run
        action = replace(run, args=args, nonce=fresh.nonce, expires=fresh.expires)
        question = digest(action)

        def ask(tx: Transaction) -> None:
            if open_question(tx, mark) is not None:
                raise MovedOnError("asked already")
            actions.advance(tx, question, "asked", "asked", fingerprint=mark)

        self._home.ledger.write(
            decision_entry(
                question, action, effects, decision, "asked", also=ask, policy=self._policy, changes_of=id
            )
        )
        return question

    def _run(self, id: str, user: str | None, *states: State) -> tuple[Story, Action]:
        run = story(self._home, self._home.find(id, agent=self._agent))
        action = run.action
        # No other proposal can have both a command and args, or a skill.
        if (
            action is None
            or action.node != self._node
            or (action.tool and not action.skill)
            or ("--seal" if action.skill else _REPORTED) not in (action.args or {})
        ):
            raise UnknownActionError(
                f"{run.row.id[:12]} is no run", hint="Give the id that /v1/runs answered."
            )
        if run.row.state not in states:
            raise MovedOnError(f"the run {run.row.id[:12]} is {run.row.state}", hint="Run the command again.")
        # The recorded action is scrubbed, and a rule about its user must still know the name.
        return run, replace(action, user=user or action.user)

    def _ruling(self, id: str, decision: Decision) -> Ruling:
        return Ruling(id=id, verdict=decision.verdict, reasons=self._frame.reasons(decision.matches))


_NOTHING = Prediction((), frozenset(), frozenset())


def _as_seen(policy: Policy, action: Action) -> Policy:
    return policy if action.tool is None else Blind(policy, (action.args or {}).get(_LACKS, ()))


def _is_dry(action: Action) -> bool:
    return ("--dry_run" if action.skill else "dry_run") in (action.args or {})


def _hosts(run: Story) -> tuple[str, ...] | None:
    """Those that a pathway was admitted with. A command can try any."""
    if run.action is None or run.action.tool is None:
        return None
    effects = unpack_effects((run.records[0].details or {}).get("effects", ()))
    return tuple(each.host for each in effects if each.kind == "net.connect" and each.host)


class _Connections(Connections):
    def __init__(self, request: Request, only: tuple[str, ...] | None) -> None:
        super().__init__(request, only)
        self._is_declared = request.action.skill is not None

    def _standing(self, policy: Policy, host: str) -> standing.Connection:
        return super()._standing(_as_seen(policy, self._request.action), host)

    def asking(self, policy: Policy, host: str) -> tuple[str, ...]:
        decision = self._decide(policy, host)
        return tuple(decision.rules) if decision.verdict == "ask" else ()


@lru_cache(_MOST_RUNS)
def _connections(home: Home, id: str) -> dict[None, _Connections]:
    """A slot for what knows which approvals a run has used. Once that is forgotten, it asks again."""
    return {}
