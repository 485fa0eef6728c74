"""Counts a registered agent's denials, and quarantines it at the one too many."""

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats import canonical
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.policy import Policy
from interlock.store import Store, Transaction

# An agent can meet these however well it behaves.
_BLAMELESS = ("halted", "quarantined", "revoked", "task-budget", "task-serial")


class Denial(Struct, frozen=True):
    """One more against a registered agent. Call it in the transaction that records `decision`."""

    agent: str
    decision: Decision
    """With the rule `quarantined` too, if this denial is the one too many."""
    quarantines: bool
    """If so, the write belongs under `home.switches.changing()`."""
    since: int
    most: int
    work: str
    node: str
    """Both are empty but for an order."""

    def __call__(self, tx: Transaction) -> None:
        if agents.obstacle(tx, self.agent) or self.is_last(tx) != self.quarantines:
            raise MovedOnError("denied meanwhile")
        if self.quarantines:
            agents.set_state(tx, self.agent, "quarantined")
        else:
            tx.execute("DELETE FROM denials WHERE agent = ? AND created <= ?", (self.agent, self.since))
            tx.execute(
                "INSERT INTO denials VALUES (?, ?, ?, ?)", (self.agent, now_ms(), self.work, self.node)
            )

    def is_last(self, source: Store | Transaction) -> bool:
        """Work that goes to many nodes is one try. It counts as often as it was tried on any one of them."""
        query = "SELECT work, node, COUNT(*) FROM denials WHERE agent = ? AND created > ? GROUP BY work, node"
        tries = {self.work: 1}
        for work, node, count in source.query(query, (self.agent, self.since)):
            tries[work] = max(tries.get(work, 0), count + ((work, node) == (self.work, self.node)))
        return sum(tries.values()) >= self.most


def count_denial(home: Home, policy: Policy, action: Action, decision: Decision) -> Denial | None:
    """None unless this decision counts towards a quarantine."""
    settings, agent = policy.settings.agents, action.agent
    if decision.verdict != "deny" or settings.quarantine_after <= 0:
        return None
    if all(rule in _BLAMELESS for rule in decision.rules):
        return None
    if home.switches.remember(("agent", agent), lambda: agents.named(agents.tables(home), agent)) is None:
        return None
    since = now_ms() - settings.within_seconds * 1000
    # So short that a secret in the command cannot be guessed from it.
    work = canonical.digest([action.script, action.argv, action.tool])[:4] if action.node else ""
    denial = Denial(agent, decision, False, since, settings.quarantine_after, work, action.node or "")
    if not denial.is_last(home.store):
        return denial
    last = replace(decision, matches=(*decision.matches, agents.QUARANTINED))
    return replace(denial, decision=last, quarantines=True)
