"""The pathways that are worth offering to an agent."""

from collections.abc import Sequence

from msgspec import Struct

from interlock.gate import standing
from interlock.gate.calls.door import Door
from interlock.gate.rules.policies import policy_for
from interlock.model.action import Action
from interlock.policy import Policy
from interlock.policy.globs import Glob
from interlock.policy.matching import name_fits
from interlock.policy.rule import UNMATCHED
from interlock.skills import library, prices
from interlock.skills.catalogue import survey
from interlock.skills.skill import Pathway


class Offer(Struct, frozen=True):
    name: str
    """`SKILL/PATHWAY`."""
    pathway: Pathway
    about: str
    """The skill's description."""


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    """A pattern names a pathway or its skill. One that starts with `!` leaves them out."""
    fitting = [
        pattern
        for pattern in patterns
        if any(map(Glob(pattern.removeprefix("!")).fits, (name, name.rpartition("/")[0])))
    ]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def offers(door: Door, task: str | None, patterns: Sequence[str]) -> list[Offer]:
    """The chosen ones, by name, less what has drifted or would be denied whatever its inputs."""
    home, place = door.home, door.place
    policy, found = policy_for(home, place), []
    for pinned in filter(None, (pinned for _, pinned in survey(home))) if patterns else ():
        try:
            library.check_signers(pinned, policy)
        except library.SignerError:
            continue
        for short, pathway in pinned.skill.pathways.items():
            if not is_chosen(name := f"{pinned.name}/{short}", patterns):
                continue
            action = Action(
                agent=door.agent,
                workspace=place.workspace,
                cwd=place.workspace,
                tool=name,
                skill=pinned.hash,
                task=task,
            )
            decision = standing.decide(home, policy, action, [prices.start_of(name, pathway.price)])
            if decision.verdict != "deny" or (decision.rules == [UNMATCHED] and _may_allow(policy, name)):
                found.append(Offer(name, pathway, pinned.skill.description))
    return sorted(found, key=lambda offer: offer.name)


def _may_allow(policy: Policy, name: str) -> bool:
    """For some inputs, or some end user."""
    return any(
        rule.verdict == "allow" and rule.tests_call and (not rule.tool or name_fits(rule.tool, name))
        for rule in policy.rules
    )
