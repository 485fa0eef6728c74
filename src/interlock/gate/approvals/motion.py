"""Exactly what a yes would cover, and what the policy demands of it."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec import Struct

from interlock.gate.actions import Row
from interlock.gate.approvals import votes
from interlock.gate.approvals.count import Tally, Vote, tally
from interlock.gate.history import Story
from interlock.gate.records import digest
from interlock.ledger import Record
from interlock.model.approval import Demand
from interlock.model.settings import ApprovalSettings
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

    def count(self, source: Store | Transaction, now: int, *more: Vote) -> Tally:
        return tally(
            self.demands.values(),
            [*votes.valid(source, self.row.id), *more],
            subject=self.subject,
            proposer=self.row.agent,
            since=now - self.lifetime,
        )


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
    return Motion(row, dict(sorted(demands.items())), _lifetime(policy, rules), subject, salted, opening)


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
