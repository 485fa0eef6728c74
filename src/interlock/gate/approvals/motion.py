"""Exactly what a yes would cover, and what the policy demands of it."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import msgspec
from msgspec import Struct

from interlock.gate.actions import Row
from interlock.gate.approvals import votes
from interlock.gate.approvals.count import Tally, Vote, tally
from interlock.gate.reading.history import Story
from interlock.gate.records import digest
from interlock.ledger import Record
from interlock.model.action import RELAYED
from interlock.model.approval import Demand, is_member, member_name
from interlock.model.settings import ApprovalSettings, PanelSettings
from interlock.policy import Policy
from interlock.store import Store, Transaction


class Opening(Struct, frozen=True, forbid_unknown_fields=True):
    """The parts of a subject. With them a node sees which order and rules a signature covers."""

    salt: str
    content: str
    rules: tuple[str, ...]

    def subject(self, order: str) -> str:
        return digest([self.salt, self.content, self.rules, order])


class Motion(Struct, frozen=True):
    row: Row
    demands: Mapping[str, Demand]
    """By rule."""
    lifetime: int
    """Of a yes, in milliseconds."""
    subject: str
    """It covers the demands too, so a vote that was cast under other demands counts for nothing."""
    salted: str
    """The subject as it is signed and recorded, which confirms no guess at a command or a path."""
    opening: Opening
    panels: Mapping[str, Demand] = {}
    """By name, those whose quorums together stand in for a person. Empty if any rule wants a person."""

    def count(self, source: Store | Transaction, now: int, *more: Vote) -> Tally:
        return self.tally([*votes.valid(source, self.row.id), *more], self.row.agent, now - self.lifetime)

    def tally(self, cast: Collection[Vote], proposer: str, since: int) -> Tally:
        """The people's, unless the panels have settled it. The two never add up."""
        count = partial(tally, subject=self.subject, proposer=proposer, since=since)
        people = count(self.demands.values(), [vote for vote in cast if not is_member(vote.by)])
        if people.needed and self.panels and not (models := count(self.panels.values(), cast)).needed:
            return models
        return people


def demand_of(panel: PanelSettings) -> Demand:
    names = tuple(member_name(panel.name, member.name) for member in panel.members)
    return Demand(names, panel.quorum, signature=True)


def has_drafted(asked: Story, panel: str) -> bool:
    """No panel approves its own work. The proposer says so itself, which can only tighten."""
    return (action := asked.action) is None or (action.user or "").removeprefix(RELAYED) == f"panel:{panel}"


def _deciding_panels(policy: Policy, asked: Story, rules: Iterable[str]) -> dict[str, Demand]:
    """The gate's own reasons, such as a conflict, are no rules of the policy, and so have no panel."""
    panels = {}
    for rule in map(policy.rule, sorted(rules)):
        if not (rule and rule.verdict == "ask" and rule.panel and rule.panel_decides) or has_drafted(
            asked, rule.panel
        ):
            return {}
        panels[rule.panel] = demand_of(policy.panels[rule.panel])
    return panels


def motion_of(
    asked: Story, policy: Policy | None, excepted: Collection[str] = (), *, remember: bool = False
) -> Motion:
    """A rule's demand is the one that it makes now. If the rule is gone, it is the one on record."""
    row, action, outcome = asked.row, asked.action, asked.outcome
    is_stage = row.state == "held" and outcome is not None
    record = outcome if is_stage and outcome else asked.records[0]
    rules = set(record.fields["rules"])
    demands = _recorded_demands(record)
    if policy is not None:
        if is_stage and action is not None and policy.binds_approvals:
            rules.update(match.rule for match in policy.binding(action, asked.effects))
        for rule in policy.rules if policy.binds_approvals or demands else ():
            if rule.id in rules and rule.verdict == "ask":
                demands.pop(rule.id, None)
                demands |= {rule.id: rule.demand} if rule.demand else {}
    noted = (record.details or {}) if is_stage else {}
    stage = noted.get("stage") or noted.get("referred")
    content = digest([row.id, stage or row.fingerprint, demands])
    salt, subject = action.nonce if action else "", digest([content, sorted(set(excepted)), remember])
    opening = Opening(salt, content, tuple(record.fields["rules"]))
    salted = with_terms(salt, opening.subject(_order_of(asked)), excepted, remember=remember)
    panels = {}
    if policy is not None and policy.panels and not (demands or excepted or remember):
        panels = _deciding_panels(policy, asked, rules)
    demands = dict(sorted(demands.items()))
    return Motion(row, demands, _lifetime(policy, rules), subject, salted, opening, panels)


def undoing(asked: Story, policy: Policy, excepted: Collection[str] = ()) -> Motion:
    """For an undo that a gateway asks of a node. It takes as much as it took to approve the action."""
    demands: dict[str, Demand] = {}
    for record in asked.records:
        demands |= _recorded_demands(record)
    for record in asked.records:
        rules = [*record.fields.get("rules", ())]
        demands |= {rule.id: rule.demand for rule in policy.rules if rule.id in rules and rule.demand}
    row, salt = asked.row, asked.action.nonce if asked.action else ""
    content = digest(["undo", row.id, row.undone_by, demands])
    salted = with_terms(salt, digest([salt, content]), excepted, remember=False)
    subject = digest([content, sorted(set(excepted))])
    return Motion(row, demands, _lifetime(policy, demands), subject, salted, Opening(salt, content, ()))


def with_terms(salt: str, subject: str, excepted: Collection[str], *, remember: bool) -> str:
    """A gateway can work this out while its node is away."""
    return digest([salt, subject, sorted(set(excepted)), remember]) if excepted or remember else subject


def gateways_rules(held: Record) -> list[str]:
    """Those by which only the gateway holds a stage on its node. Their demands are for it to enforce."""
    return str((held.details or {}).get("theirs", "")).split()


def _recorded_demands(record: Record) -> dict[str, Demand]:
    demands = msgspec.convert(record.fields.get("demands", {}), dict[str, Demand])
    return {rule: demand for rule, demand in demands.items() if rule not in gateways_rules(record)}


def _order_of(asked: Story) -> str:
    """The seal of the order that a gateway asks about before it runs."""
    action, links = asked.action, asked.records[0].fields
    if not (action and asked.row.node) or "changes_of" in links or "connection_of" in links:
        return ""
    return str((action.args or {}).get("--seal" if action.skill else "seal", ""))


def _lifetime(policy: Policy | None, rules: Iterable[str]) -> int:
    return 1000 * (ApprovalSettings().seconds if policy is None else policy.approval_seconds(rules))
