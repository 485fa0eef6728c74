"""Issues and revokes certificates."""

import json
import os

import msgspec

from interlock.autonomy import certificate_store
from interlock.autonomy.assess import assess
from interlock.autonomy.assessment import Assessment
from interlock.autonomy.certificate import Certificate, Document, id_of, verify
from interlock.autonomy.grants import Issued, standing
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.approvals.lifting import why_never
from interlock.gate.approvals.yes import NotPermittedError
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.records import digest, operator
from interlock.gate.rules.policies import policy_for
from interlock.model.action import RELAYED
from interlock.model.errors import InterlockError
from interlock.policy import Policy
from interlock.store import Transaction

_DAY_MS = 24 * 3600 * 1000
_LAST = "SELECT COALESCE(MAX(size), 0) FROM certificates WHERE agent = ? AND rule = ?"


def promote(
    home: Home, place: Place, agent: str, rule: str, *, by: str | None = None, shown: str | None = None
) -> Issued:
    """`by` is an admin, whose role the caller has checked, or None for the operator.

    `shown` is the digest of the scope that this person has seen.
    """
    by = by or operator()
    if agents.likeness(by) == agents.likeness(agent.removeprefix(RELAYED)):
        raise NotPermittedError(f"{by} cannot promote itself", hint="Ask another admin.")
    policy = policy_for(home, place)
    if why := why_never(policy.rule(rule)):
        raise InterlockError(
            f"nobody can be promoted past {rule}, which {why}",
            hint="`interlock autonomy suggest` shows the rules that can be passed.",
        )
    assessment = assess(home, place, agent, rule, whole=True)
    if shown is not None and assessment.authorizing and shown != digest(assessment.scope):
        raise InterlockError("the scope has changed since it was shown", hint="Look at it again.")
    return issue(home, place, policy, assessment, by)


def issue(
    home: Home, place: Place, policy: Policy, assessment: Assessment, by: str, since: int | None = None
) -> Issued:
    """With `since`, only if no certificate was issued or ended after the ledger had that size."""
    agent, rule = assessment.agent, assessment.rule
    if not assessment.authorizing:
        level, missing = assessment.level, " ".join(assessment.missing)
        raise InterlockError(
            f"{agent} has not earned {rule}: the level is {level}. {missing}".rstrip(". "),
            hint="`interlock autonomy assess` with the same options says more.",
        )
    plain, now = json.loads(json.dumps(msgspec.to_builtins(assessment, order="deterministic"))), now_ms()
    certificate = Certificate(
        agent=agent,
        rule=rule,
        rule_hash=assessment.rule_hash,
        workspace=place.workspace,
        level=assessment.level,
        assessment=digest(plain),
        scope=digest(plain["scope"]),
        checkpoint=assessment.checkpoint,
        by=by,
        issued=now,
        expires=now + policy.settings.autonomy.days * _DAY_MS,
        nonce=os.urandom(16).hex(),
    )
    note = home.ledger.sign(certificate.text())
    # Nothing is issued that an auditor would refuse.
    verify(Document(note.decode(), plain), home.ledger.vkey(), now)
    id, scope = id_of(note), json.dumps(plain["scope"]).encode()
    certificate_store.tables(home)
    earlier = certificate_store.select(home, "agent = ? AND rule = ? AND ended IS NULL", agent, rule)

    def keep(tx: Transaction) -> None:
        if since is not None and tx.query(_LAST, (agent, rule))[0][0] > since:
            raise MovedOnError("promoted meanwhile")
        tx.insert(
            "certificates", [(id, agent, rule, assessment.size, None, note, scope, None, json.dumps(plain))]
        )

    names = ("agent", "rule", "rule_hash", "level", "by", "expires")
    with home.switches.changing():
        home.ledger.append("promotion", id, {name: getattr(certificate, name) for name in names}, also=keep)
    for row in earlier:
        if (old := standing(home, row).certificate) is None or old.workspace == place.workspace:
            certificate_store.end(home, row, f"{id[:12]} has replaced it", by)
    return standing(home, certificate_store.find(home, id))


def revoke(home: Home, prefix: str, *, by: str | None = None) -> Issued:
    row = certificate_store.find(home, prefix)
    by = by or operator()
    certificate_store.end(home, row, f"{by} has revoked it", by)
    return standing(home, certificate_store.find(home, row.id))
