"""How long a command may run and what it may see, because of its task or a `strict` policy."""

import math
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from interlock.gate import standing, tasks
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.report import Usage
from interlock.policy import Policy

if TYPE_CHECKING:
    from interlock.sandbox.confine import Spec

_OUT_OF_TIME = "The command was ended because its task has no time left. Ask for a new task."


def _names_pathway(policy: Policy, action: Action) -> bool:
    """A rule that allows a pathway by name grants what it declares, and that narrows the view again."""
    read = Effect("file.read", action.workspace, frozenset({"declared", "folder"}))
    rules = policy.matching(action, read, ())
    return any(rule.verdict == "allow" and rule.tool and not rule.path for rule in rules)


class Bounds(Struct, frozen=True, forbid_unknown_fields=True):
    milliseconds: int | None = None
    grants: list[list[tuple[str, ...]]] | None = None
    """A path is shown if all the lists of patterns in one of them match it. None shows what is usual."""
    circle: str = ""
    """Commands share /tmp, caches and a loopback only within one circle."""

    @classmethod
    def of(cls, home: Home, policy: Policy, action: Action) -> "Bounds":
        """For an action that has been admitted."""
        if action.task is None and not policy.narrows:
            return cls()
        grants = [[tuple(policy.readable(action))]] * policy.narrows
        if action.skill is not None and action.task is None and _names_pathway(policy, action):
            grants.append([(".",)])
        if (seconds := standing.seconds_left(home, action)) is None:
            return cls(None, grants, digest([action.agent, grants]))
        grants.append([scope.paths for scope in tasks.scopes_of(home, action)])
        return cls(round(seconds * 1000), grants, digest([action.task, grants]))

    def within(self, other: "Bounds") -> "Bounds":
        times = [each for each in (self.milliseconds, other.milliseconds) if each is not None]
        grants = other.grants if self.grants is None else self.grants
        if self.grants is not None and other.grants is not None:
            grants = [[*ours, *theirs] for ours in self.grants for theirs in other.grants]
        return Bounds(min(times, default=None), grants, self.circle + other.circle)

    def imposed(self, spec: "Spec", place: Place) -> "Spec":
        if self.milliseconds is not None:
            seconds = max(1, math.ceil(self.milliseconds / 1000))
            spec = replace(
                spec, limits=replace(spec.limits, seconds=min(seconds, spec.limits.seconds or seconds))
            )
        if self.grants is None:
            return spec
        from interlock.gate.running.sight import shown_by

        # Among the workspace's caches, so that they are cleared away with those.
        folder = f"{spec.caches}/{digest(self.circle)[:24]}"
        return replace(spec, shown=shown_by(self.grants, place), tmp=f"{folder}/tmp", caches=folder)

    def explain(self, status: int | None, usage: Usage | None) -> str | None:
        """Why the command failed, if these are the reason."""
        is_late = self.milliseconds is not None and usage and usage.milliseconds >= self.milliseconds
        return _OUT_OF_TIME if status and is_late else None
