"""The gateway's side: it judges a run by its own policy, tasks and budgets, and sees none of its files.

Its modules are the steps of a run: `intents`, `connections`, `changes` and `results`.
"""

from msgspec.structs import replace

from interlock.gate.actions import MovedOnError, State
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, story
from interlock.gate.remote.blind import Blind
from interlock.gate.remote.wire import Frame, Ruling
from interlock.gate.rules.policies import policy_for
from interlock.gate.running.bounds import Bounds
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.errors import UnknownActionError
from interlock.policy import Policy

REPORTED = "reported isolation"
LACKS = "--built-in rules that the client lacks"
UNLANDED: State = "previewed"
"""Of a run whose changes are held. Only a stage of the gateway's own can be `held` here."""


class Umpire:
    """For one agent, which reaches only its own runs: those on `node`, or else those on its own machine."""

    def __init__(self, home: Home, place: Place, agent: str, node: str | None = None) -> None:
        self.home, self.place, self.agent, self.node = home, place, agent, node
        self.policy = policy_for(home, place)
        self.frame = Frame(place.workspace, place.user_home)

    def bounds(self, id: str) -> Bounds:
        """As they are now, for a run that has waited."""
        return Bounds.of(self.home, self.policy, self.run(id, None, "allowed")[1])

    def run(self, id: str, user: str | None, *states: State) -> tuple[Story, Action]:
        run = story(self.home, self.home.find(id, agent=self.agent))
        action = run.action
        # No other proposal can have both a command and args, or a skill.
        if (
            action is None
            or action.node != self.node
            or (action.tool and not action.skill)
            or ("--seal" if action.skill else REPORTED) not in (action.args or {})
        ):
            raise UnknownActionError(
                f"{run.row.id[:12]} is no run", hint="Give the id that /v1/runs answered."
            )
        if run.row.state not in states:
            raise MovedOnError(f"the run {run.row.id[:12]} is {run.row.state}", hint="Run the command again.")
        # The recorded action is scrubbed, and a rule about its user must still know the name.
        return run, replace(action, user=user or action.user)

    def ruling(self, id: str, decision: Decision) -> Ruling:
        return Ruling(id=id, verdict=decision.verdict, reasons=self.frame.reasons(decision.matches))


def as_seen(policy: Policy, action: Action) -> Policy:
    return policy if action.tool is None else Blind(policy, (action.args or {}).get(LACKS, ()))


def is_dry_run(action: Action) -> bool:
    return ("--dry_run" if action.skill else "dry_run") in (action.args or {})
