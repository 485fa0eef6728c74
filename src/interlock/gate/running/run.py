"""Runs one command through the pipeline."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import tasks
from interlock.gate.approvals.review_panel import consult
from interlock.gate.calls.conclude import catch_up
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest, new_action
from interlock.gate.rules.policies import policy_for, predict_at
from interlock.gate.running import entrusted, staged, waiting
from interlock.gate.running.fallback import run_if_fallback
from interlock.gate.running.job import Job
from interlock.gate.running.outside import run_if_outside
from interlock.gate.running.request import Request, option_name
from interlock.gate.running.whole_input import OwnInput, UnreadInputError, give_up
from interlock.gate.stages.ending import RunError, despite
from interlock.gate.stages.landing import recover
from interlock.model.action import Action
from interlock.model.errors import InterlockError
from interlock.model.report import Report

if TYPE_CHECKING:
    from interlock.gate.remote.gateway import Gateway

BASH_OPTIONS = ("--norc", "-c", "--")
"""With a socket on stdin, as hosts give it, bash takes itself for a remote shell and reads ~/.bashrc."""


class Carrier(Struct, frozen=True):
    """How a script really starts, where its host puts trusted set-up around it."""

    argv: Sequence[str]
    side_channel: int | None = None


class _Proposer(Struct, frozen=True):
    agent: str
    user: str | None
    task: str | None
    """In full, unless it is the gateway's to look up."""
    gateway: "Gateway | None"

    @classmethod
    def of(
        cls,
        home: Home,
        place: Place,
        agent: str,
        task: str | None,
        user: str | None,
        gateway: "Gateway | None",
    ) -> "_Proposer":
        # An empty --task names no task that exists, so a script's unset variable cannot widen a run.
        task = place.environment.get("INTERLOCK_TASK") or None if task is None else task
        if gateway is not None:
            return cls(gateway.agent(agent), user, task, gateway)
        return cls(agent, user, task and tasks.full_id(home, agent, task), None)


class _Command(Struct, frozen=True):
    """What stays the same from one try to the next."""

    home: Home
    place: Place
    proposer: _Proposer
    script: str | None
    argv: tuple[str, ...]
    job: Job | None
    carrier: Carrier
    args: dict[str, object]

    def _action(self) -> Action:
        who, job = self.proposer, self.job
        action = new_action(
            self.place,
            who.agent,
            script=self.script,
            argv=self.argv,
            args=self.args or None,
            task=None if who.gateway else who.task,
            user=who.user,
        )
        if who.gateway is not None:
            action = replace(action, node=who.gateway.node)
        if job is not None:
            action = replace(action, tool=job.tool, skill=job.skill, args={**job.args, **self.args})
        return action

    def next_try(self, *, has_unread_input: bool) -> Request:
        """A new action, under the policy and with the files as they are now."""
        action, policy, job = self._action(), policy_for(self.home, self.place), self.job
        dry_run, values = option_name("dry_run", job) in self.args, entrusted.current.get()
        outlook = job.foresee(policy, action, dry_run=dry_run) if job else None
        request = Request(
            home=self.home,
            place=self.place,
            policy=policy,
            id=digest(action),
            action=action,
            prediction=outlook.prediction if outlook else predict_at(self.place, action, staged=True),
            argv=self.carrier.argv,
            side_channel=self.carrier.side_channel,
            job=job,
            outlook=outlook,
            entrusted=values.forms if values else frozenset(),
            before_asking=give_up if has_unread_input else None,
        )
        gateway = self.proposer.gateway
        if gateway is not None and (gateway.node or not (outlook and outlook.is_refused)):
            return replace(request, referral=gateway.referral(request, self.proposer.task))
        return request


def _args(job: Job | None, gateway: "Gateway | None", flags: dict[str, bool]) -> dict[str, object]:
    """How it runs is part of the action, so that a yes to one way is none to another."""
    options: dict[str, object] = {name: True for name, on in flags.items() if on}
    if values := entrusted.current.get():
        options["placeholders"] = values.salt
    if gateway is not None:
        options |= {"gateway": gateway.line.url, **gateway.marks}
    return {option_name(name, job): value for name, value in options.items()}


def run(
    home: Home,
    place: Place,
    agent: str,
    *,
    script: str | None = None,
    argv: Sequence[str] = (),
    job: Job | None = None,
    task: str | None = None,
    user: str | None = None,
    gateway: "Gateway | None" = None,
    carrier: Carrier | None = None,
    stdin: OwnInput | None = None,
    dry_run: bool = False,
    unconfined: bool = False,
    wait: float = 0,
    on_wait: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Run a bash script, an argument list or a job. With `wait`, a person has that many seconds to answer."""
    flags = {"dry_run": dry_run, "unconfined": unconfined}
    carrier = carrier or Carrier(tuple(argv) if script is None else ("bash", *BASH_OPTIONS, script))
    proposer = _Proposer.of(home, place, agent, task, user, gateway)
    command = _Command(home, place, proposer, script, tuple(argv), job, carrier, _args(job, gateway, flags))
    unheard = {"asked", "held"}
    while True:
        if stuck := recover(home).get(place.workspace):
            raise stuck
        catch_up(home, place.workspace)
        request = command.next_try(has_unread_input=bool(stdin and stdin.is_unread))
        try:
            report = _carry_out(request)
        except UnreadInputError:
            assert stdin, "no other input is left unread"
            command.args.update(stdin.fix(home, script or " ".join(argv)))
            continue
        try:
            # Once for each, or a command whose files keep changing would be asked about without end.
            if report.outcome in unheard and _panel_approves(request, report):
                unheard.remove(report.outcome)
                answered = waiting.after_answer(request, report, home.find(report.id).state)
            else:
                answered = waiting.await_answer(request, report, wait, on_wait)
        except (InterlockError, OSError) as error:
            if report.exit_code is None or isinstance(error, RunError):
                raise
            answered = despite(error, report)
        if answered:
            return replace(answered, notes=(*answered.notes, *stdin.notes)) if stdin else answered


def _panel_approves(request: Request, report: Report) -> bool:
    is_ours = request.referral is None or request.referral.question is None
    return is_ours and consult(request.home, request.place, request.policy, report.id, report.matches)


def _carry_out(request: Request) -> Report:
    referral = request.referral
    try:
        report = referral.take_up() if referral else None
        report = report or run_if_outside(request) or run_if_fallback(request) or staged.run(request)
    except RunError as error:
        if referral:
            referral.conclude(error.report)
        raise
    return referral.conclude(report) if referral else report
