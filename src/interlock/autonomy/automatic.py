"""Promotes by policy, in place of a question. What it remembers can only leave a question to a person."""

from collections.abc import Sequence

from msgspec import Struct

from interlock.autonomy import certificate_store, record
from interlock.autonomy.assess import assess
from interlock.autonomy.assessment import Assessment
from interlock.autonomy.grants import Issued, covers_now, standing
from interlock.autonomy.promotion import issue
from interlock.autonomy.scope import Extent
from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.policy import Policy

_POLICY = "policy:automatic"
"""Who promotes where no person does. No one can be registered with a colon."""
_YESES = "approval", "answer"
_MOST_PROSPECTS = 1024
_MOST_NEWS = 2000
"""Records. Reading more of them takes longer than assessing anew."""


class _Prospect(Struct):
    """What the last assessment says of the next."""

    size: int
    """Of the ledger, as far as it has been read."""
    wanting: int
    """At least so many approved actions must end before another assessment can be better."""
    earned: Extent
    """Covers nothing unless all else is in place."""


_prospects: dict[object, _Prospect] = {}


def promote_if_earned(
    home: Home, place: Place, policy: Policy, action: Action, effects: Sequence[Effect], rule: str
) -> Issued | None:
    """Evidence from before the last certificate was issued or ended does not count.

    Otherwise a revocation or an expiry would be followed at once by a new certificate.
    """
    agent, settings = action.agent, policy.settings.autonomy
    own = "agent = ? AND rule = ?", agent, rule
    since = max((row.size for row in certificate_store.select(home, *own)), default=0)
    needed, key = settings.approvals + settings.window, (home.path, policy.hash, settings, agent, rule, since)

    def assess_anew(*, whole: bool) -> Assessment:
        size, view = home.ledger.latest().signed.size, record.verified(home, whole=whole)
        found = assess(home, place, agent, rule, view=view)
        # A certificate's row goes with an erasure of its evidence, so the records have the last word.
        start = max(since, record.last_certified(view, agent, rule))
        fresh = sum(min(each.index for each in one.receipts) >= start for one in found.evidence)
        if len(_prospects) >= _MOST_PROSPECTS:
            _prospects.clear()
        earned = found.scope if found.authorizing and fresh >= needed else Extent()
        _prospects[key] = _Prospect(size, max(needed - fresh, 1), earned)
        return found

    def is_earned() -> bool:
        return (now := _prospects.get(key)) is not None and covers_now(now.earned, action, effects)

    last = _prospects.get(key)
    if _may_be_better(home, agent, last) if last else _has_yeses(home, since, needed):
        assess_anew(whole=False)
    if not is_earned():
        return None
    assessment = assess_anew(whole=True)
    try:
        return issue(home, place, policy, assessment, _POLICY, since) if is_earned() else None
    except MovedOnError:  # another process was first
        home.switches.forget()
        issued = standing(home, certificate_store.select(home, *own)[0])
        return issued if covers_now(issued.scope, action, effects) else None


def _has_yeses(home: Home, since: int, needed: int) -> bool:
    query = "SELECT 1 FROM ledger_records WHERE kind IN (?, ?) AND idx >= ? LIMIT ?"
    return len(home.store.query(query, (*_YESES, since, needed))) == needed


def _may_be_better(home: Home, agent: str, prospect: _Prospect) -> bool:
    """Counts the agent's actions that have ended since, after anyone's yes."""
    ledger, start = home.ledger, prospect.size
    prospect.size = ledger.latest().signed.size
    if not 0 <= prospect.size - start <= _MOST_NEWS:
        return True
    query = "SELECT action FROM ledger_records WHERE kind = 'outcome' AND idx >= ? AND idx < ?"
    for (id,) in home.store.query(query, (start, prospect.size)):
        records = ledger.of_action(id)
        prospect.wanting -= records[0].fields.get("agent") == agent and any(
            each.kind in _YESES or "approval" in each.fields or "question" in each.fields for each in records
        )
    return prospect.wanting <= 0
