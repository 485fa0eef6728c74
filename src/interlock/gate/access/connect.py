"""Decides and records each connection of a running command. Lives in the proxy's process."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from interlock.formats.hosts import plain_host
from interlock.gate import actions, standing, tasks
from interlock.gate.access import hosts
from interlock.gate.actions import MovedOnError, open_question
from interlock.gate.admit import stop_for
from interlock.gate.approvals.lifting import lift
from interlock.gate.approvals.review_panel import consult
from interlock.gate.reading.explain import describe_demand
from interlock.gate.reading.history import Story, story
from interlock.gate.records import Also, decision_entry, digest, new_action, remarks, unpack_effects
from interlock.gate.rules.policies import policy_for
from interlock.gate.running.entrusted import sending
from interlock.gate.running.request import Request
from interlock.model.decision import Decision, Match, Verdict
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.policy import Policy
from interlock.policy.globs import Glob
from interlock.policy.rule import UNMATCHED, Rule
from interlock.sandbox.proxy.destination import Destination, ProxyError, address_of, is_loopback, is_public
from interlock.store import Transaction

_MOST_RECORDS = 20_000
_MOST_QUESTIONS = 100
_GRANTED = "granted-hosts"
_REMARK_SECONDS = 10


def _effect(host: str, *traits: str) -> Effect:
    return Effect("net.connect", traits=frozenset({"observed", *traits}), host=host, reversible=False)


def _own(policy: Policy, rule: str, verdict: Verdict, reason: str = "") -> Decision:
    return Decision(verdict, (Match(rule, verdict, reason, ()),), policy.hash)


def _demanding(decision: Decision, others: Iterable[Decision]) -> Decision:
    """With every demand that the other decisions on the same connection make."""
    demanding = {match.rule: match for other in others for match in other.matches if match.demand}
    if not demanding or decision.verdict == "deny":
        return decision
    by_rule = demanding | {match.rule: match for match in decision.matches if match.verdict == "ask"}
    return Decision("ask", tuple(by_rule[rule] for rule in sorted(by_rule)), decision.policy)


def _fitting(rules: Iterable[Rule], host: str) -> list[Glob]:
    return [glob for rule in rules if rule.host for glob in rule.host.include if glob.fits(host)]


def _is_local(host: str) -> bool:
    return not is_public(host) if address_of(host) else host == "localhost"


class Connections:
    def __init__(self, request: Request, only: tuple[str, ...] | None) -> None:
        self._request, self._home = request, request.home
        self._only = None if only is None else [Glob(plain_host(pattern)) for pattern in only]
        self._is_declared = request.job is not None
        """Then `only` is a skill's word, not a rule's: it narrows, and opens nothing."""
        self._command = Story(self._home.find(request.id), self._home.ledger.of_action(request.id)[:1])
        self._lock = threading.Lock()
        self._recorded: dict[object, float] = {}
        self._questions: dict[str, str] = {}
        """By fingerprint, those that this command has raised, met or used."""

    def permit(self, to: Destination, resolve: Callable[[], list[str]]) -> list[str]:
        try:
            while True:
                try:
                    return self._permit(to, resolve)
                except MovedOnError:
                    self._home.switches.forget()
        except (InterlockError, OSError) as error:
            raise ProxyError(500, f"the connection to {to} could not be judged: {error}") from error

    def _permit(self, to: Destination, resolve: Callable[[], list[str]]) -> list[str]:
        with self._lock:
            policy = policy_for(self._home, self._request.place)
            connection = self._standing(policy, to.host)
            decision, approval = self._settle(policy, to, to.host, self._on_host(policy, to.host))
            if not (address_of(to.host) or is_loopback(to.host)):
                # A name can carry data to whoever serves its domain, so even this is on record first.
                self._record("lookup", to, decision, approval)
        addresses = resolve()
        with self._lock:
            verdicts = {each: self._on_address(policy, each) for each in addresses if each != to.host}
            permitted = [each for each in addresses if not verdicts.get(each)]
            if addresses and not permitted:
                permitted = addresses[:1]
                self._settle(policy, to, addresses[0], verdicts[addresses[0]] or decision)
            self._record("connection", to, decision, approval, made=connection)
        return permitted

    def _standing(self, policy: Policy, host: str) -> standing.Connection:
        effect = _effect(host, *["declared"] * self._is_declared)
        return standing.Connection(self._home, policy, self._request.action, effect)

    def _decide(self, policy: Policy, host: str) -> Decision:
        return self._standing(policy, host).decision

    def _granted(self, policy: Policy, host: str) -> Decision:
        """A rule's grant answers for the host, but not for a demand or what the agent has done before."""
        connection = self._standing(policy, host)
        by_history = connection.asked_by_history()
        return _demanding(by_history or _own(policy, _GRANTED, "allow"), [connection.decision])

    def _on_host(self, policy: Policy, host: str) -> Decision:
        decision, request = self._on_name(policy, host), self._request
        if not request.entrusted or decision.verdict == "deny":
            return decision
        sent = standing.Connection(self._home, policy, request.action, sending(_effect(host))).decision
        if sent.verdict == decision.verdict == "ask":
            by_rule = {match.rule: match for match in (*decision.matches, *sent.matches)}
            return Decision("ask", tuple(by_rule.values()), policy.hash)
        return decision if sent.verdict == "allow" else sent

    def _on_name(self, policy: Policy, host: str) -> Decision:
        if stop := stop_for(self._home.store, self._request.action.agent):
            return Decision("deny", (stop,), policy.hash)
        if self._only is not None and not any(glob.fits(host) for glob in self._only):
            listed = ", ".join(glob.text for glob in self._only) or "no host"
            why = (
                "The pathway declares" if self._is_declared else "This command holds a secret, so it reaches"
            )
            return _own(policy, _GRANTED, "deny", f"{why} only: {listed}.")
        if _is_local(host):
            return self._on_local(policy, host)
        decision = self._decide(policy, host)
        if self._is_declared:
            return decision
        if self._only is not None and (decision.verdict == "ask" or decision.rules == [UNMATCHED]):
            return self._granted(policy, host)
        return decision

    def _on_local(self, policy: Policy, host: str) -> Decision:
        """Only a rule or grant that spells out the address opens this machine, or the network around it."""
        usual = ("localhost", "127.0.0.1", "::1")
        names = dict.fromkeys((host, *(usual if host == "localhost" else usual[: host in usual])))
        decisions = {name: self._decide(policy, name) for name in names}
        for decision in decisions.values():
            if decision.verdict == "deny" and decision.rules != [UNMATCHED]:
                return decision
        if not self._is_declared and any(glob.text in names for glob in self._only or ()):
            return _demanding(self._granted(policy, host), decisions.values())
        for name, decision in sorted(decisions.items(), key=lambda item: item[1].verdict == "allow"):
            rules = self._standing(policy, name).rules()
            opening = (rule for rule in rules if rule.verdict != "deny" and not rule.tightens_only)
            if decision.rules != [UNMATCHED] and (
                any(glob.literal for glob in _fitting(opening, name)) or self._task_spells_out(name)
            ):
                return _demanding(decision, decisions.values())
        reason = (
            "This is a loopback, private or link-local address. "
            f'A person must add an allow rule with host = "{host}" to the policy.'
        )
        return _own(policy, "private-address", "deny", reason)

    def _task_spells_out(self, host: str) -> bool:
        """All its ancestors must too, or an agent could turn their `*` into this machine."""
        with suppress(tasks.TaskError):
            scopes = tasks.scopes_of(self._home, self._request.action)
            return bool(scopes) and all(host in map(plain_host, scope.hosts) for scope in scopes)
        return False

    def _on_address(self, policy: Policy, address: str) -> Decision | None:
        """What stands in the way of an address that an allowed name has led to, if anything."""
        if _is_local(address):
            decision = self._on_local(policy, address)
        else:
            decision = self._decide(policy, address)
            # A rule against all hosts but a few is about names: it would refuse the addresses of those few.
            against = (rule for rule in self._standing(policy, address).rules() if rule.verdict != "allow")
            if not any(glob.prefix for glob in _fitting(against, address)):
                return None
        return None if decision.verdict == "allow" else decision

    def _settle(
        self, policy: Policy, to: Destination, host: str, decision: Decision
    ) -> tuple[Decision, str | None]:
        """The decision that allows `host` and the approval behind it. Otherwise, records and raises."""
        if decision.verdict == "ask":
            decision = self._certified(policy, host, decision)
        if decision.verdict == "allow":
            return decision, None
        subject = to.host if host == to.host else f"{to.host} ({host})"
        question = None
        if decision.verdict == "ask":
            question, approved = self._ask(policy, host, decision)
            place = self._request.place
            if question and not approved and consult(self._home, place, policy, question, decision.matches):
                self._questions = {mark: id for mark, id in self._questions.items() if id != question}
                question, approved = self._ask(policy, host, decision)
            if approved:
                return replace(decision, verdict="allow", shadow=()), question
        why = " ".join(
            f"{match.rule}: {match.reason or 'The policy says so.'}"
            for match in decision.matches
            if match.rule != UNMATCHED
        )
        refusal = f"The connection to {subject} was refused. {why or 'No rule allows this host.'}"
        if question is not None and (row := self._home.find(question)).state == "rejected":
            note = story(self._home, row).status.note
            refusal = f"The connection to {subject} was refused. A person has rejected it. {note}".rstrip()
        elif question is not None:
            demands = (match.demand for match in decision.matches if match.demand)
            refusal += "".join(f" It needs {describe_demand(demand)}." for demand in demands)
            refusal += (
                f" A person must run `interlock approve {question[:12]} --remember` to allow it in this "
                f"workspace, or `interlock approve {question[:12]}` for one command. Then try again."
            )
        elif decision.rules == [UNMATCHED]:
            refusal += f' A person can add an allow rule with host = "{host}" to the policy.'
        self._record("connection", to, decision, question, refusal)
        raise ProxyError(403, refusal)

    def _certified(self, policy: Policy, host: str, decision: Decision) -> Decision:
        """The connection is in a certificate's scope, or its host is in the text of a command that is."""
        first, action = self._command.records[0], self._request.action
        if first.details is None:
            return decision
        effects = unpack_effects(first.details["effects"])
        made = [each for match in decision.matches for each in match.effects]
        decision = lift(self._home, policy, action, [*effects, *made], decision)
        is_named = any(each.kind == "net.connect" and plain_host(each.host or "") == host for each in effects)
        if (
            decision.verdict == "ask"
            and is_named
            and first.fields.get("certificates", {}).keys() >= {*decision.rules}
        ):
            return lift(self._home, policy, action, effects, decision)
        return decision

    def _ask(self, policy: Policy, host: str, decision: Decision) -> tuple[str | None, bool]:
        """The question about a host, and whether a person has said yes to it."""
        from interlock.gate.approvals import answers

        home, agent = self._home, self._request.action.agent
        # With the rules, because a person who answered one question has not answered a later one.
        mark = digest(["host", self._request.place.workspace, host, decision.rules])
        approval = hosts.standing_approval(home, mark)
        if not (approval and answers.still_covers(home, policy, approval, mark, agent, remember=True)):
            approval = self._approval_of_command(host, decision)
        if approval:
            self._questions.pop(mark, None)
            return approval, True
        if known := self._questions.get(mark):
            row = home.find(known)
            if row.is_pending or row.state == "rejected":
                return known, False
            if answers.still_covers(home, policy, known, mark, agent):
                return known, True
        while True:
            # Each record checks, in its own transaction, the state that led to it.
            with suppress(MovedOnError):
                question = answers.question_for(home, policy, mark, agent)
                if question is not None:
                    id = question.row.id
                    if question.is_approved:
                        self._use(id, question.use)
                elif no := answers.rejection_of(home, mark):
                    self._use(id := no.id, no.tell)
                elif len(self._questions) >= _MOST_QUESTIONS:
                    return None, False
                else:
                    id = self._raise_question(policy, host, decision, mark)
                self._questions[mark] = id
                return id, question is not None and question.is_approved

    def _approval_of_command(self, host: str, decision: Decision) -> str | None:
        """The host stood in the command's text, and a person has answered these rules before the run."""
        command = self._command
        answered = {
            (match.rule, match.demand)
            for match in command.matches
            if any(
                each.kind in ("net.connect", "secret.send") and plain_host(each.host or "") == host
                for each in match.effects
            )
        }
        asked = {(match.rule, match.demand) for match in decision.matches}
        return command.records[0].fields.get("approval") if answered >= asked else None

    def _raise_question(self, policy: Policy, host: str, decision: Decision, mark: str) -> str:
        request = self._request
        # With the user, which is how a panel knows its own draft.
        agent, user = request.action.agent, request.action.user
        action = new_action(request.place, agent, tool="connect", args={"host": host}, user=user)
        id = digest(action)

        def ask(tx: Transaction) -> None:
            if open_question(tx, mark) is not None:
                raise MovedOnError("asked already")
            actions.advance(tx, id, "asked", "asked", fingerprint=mark)

        effects = [_effect(host), *[sending(_effect(host))] * bool(request.entrusted)]
        entry = decision_entry(
            id, action, effects, decision, "asked", also=ask, policy=policy, connection_of=request.id
        )
        self._home.ledger.write(entry)
        return id

    def _use(self, answer: str, also: Also) -> None:
        self._home.ledger.append("use", answer, {"by": self._request.id}, also=also)

    def _record(
        self,
        kind: str,
        to: Destination,
        decision: Decision,
        question: str | None,
        refusal: str = "",
        *,
        made: standing.Connection | None = None,
    ) -> None:
        """Once for each destination, unless its verdict changes, each is paid for, or its marks grow old."""
        now, last = time.monotonic(), self._recorded.get(key := (kind, to, refusal))
        if last is not None:
            is_counted = made and (made.is_counted or self._request.purchase)
            if not (made and (is_counted or (made.leaves_marks and now > last + _REMARK_SECONDS))):
                return
        elif len(self._recorded) >= _MOST_RECORDS:
            raise ProxyError(403, f"This command has tried too many destinations, so {to} was refused.")
        fields = {"verdict": decision.verdict, "rules": decision.rules, "policy": decision.policy}
        details = {"host": to.host, "port": to.port, "refusal": refusal}
        links: dict[str, object] = {"question": question} if question else {}
        links |= remarks(replace(decision, shadow=made.decision.shadow) if made else decision)
        self._home.ledger.append(
            kind, self._request.id, fields | links, details, also=made.pay if made else None
        )
        self._recorded[key] = now
