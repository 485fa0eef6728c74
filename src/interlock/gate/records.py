"""The records that the gate writes. Fields hold names and counts; every value goes in the details."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from interlock.formats import canonical
from interlock.gate import actions
from interlock.gate.actions import NewRow, State
from interlock.gate.home import Home
from interlock.gate.outbox.waking import wake
from interlock.gate.place import Place
from interlock.ledger import Entry, Record, prepare
from interlock.model.action import Action
from interlock.model.approval import Demand
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.report import Product, Report, SkillResult
from interlock.policy import Policy
from interlock.store import Transaction

Also = Callable[[Transaction], None]
_LIFETIME_MS = 24 * 3600 * 1000
_SWITCHES = ("interlock halt", "interlock resume")


def new_action(place: Place, agent: str, **what: Any) -> Action:
    expires = actions.now_ms() + _LIFETIME_MS
    return Action(
        agent=agent,
        workspace=place.workspace,
        cwd=place.cwd,
        nonce=os.urandom(16).hex("_", 4),  # a long run of digits would be examined as a card number
        expires=expires,
        **what,
    )


def digest(value: object) -> str:
    """Of the canonical form. Bytes in a name that are not UTF-8 count as their `\\udcXX` escapes."""
    try:
        return canonical.digest(value)
    except ValueError:
        builtins = msgspec.to_builtins(value, order="deterministic")
    try:
        return canonical.digest(builtins)
    except ValueError:
        return canonical.digest(json.dumps(builtins, sort_keys=True))


def operator() -> str:
    """The operating-system user. Whoever runs Interlock outside the sandbox is its operator."""
    if sys.platform == "win32":
        return f"operator:{os.getlogin()}"
    import pwd

    with suppress(KeyError):
        return f"operator:{pwd.getpwuid(os.getuid()).pw_name}"
    return f"operator:{os.getuid()}"


def pack_effects(effects: Iterable[Effect]) -> list[dict[str, Any]]:
    """Effects that differ only in their path share an item, since a stage can have very many."""
    groups: dict[object, tuple[Effect, list[str]]] = {}
    for effect in effects:
        # By identity, because hashing a long argv for each of its paths would take quadratic time.
        key = (replace(effect, path=None, argv=()), id(effect.argv), effect.path is None)
        _, paths = groups.setdefault(key, (effect, []))
        if effect.path is not None:
            paths.append(effect.path)
    packed = []
    for effect, paths in groups.values():
        packed.append(item := msgspec.to_builtins(effect, order="deterministic"))
        item.pop("path", None)
        item["paths"] = paths
    return packed


def unpack_effects(packed: Iterable[Mapping[str, Any]]) -> list[Effect]:
    effects = []
    for item in packed:
        effect = msgspec.convert({name: value for name, value in item.items() if name != "paths"}, Effect)
        effects += [replace(effect, path=path) for path in item["paths"]] or [effect]
    return effects


def _pack_matches(matches: Iterable[Match]) -> list[dict[str, Any]]:
    return [
        {
            "rule": match.rule,
            "verdict": match.verdict,
            "reason": match.reason,
            "effects": pack_effects(match.effects),
            **({"demand": match.demand} if match.demand else {}),
        }
        for match in matches
        if match.verdict != "allow"
    ]


def unpack_matches(packed: Iterable[Mapping[str, Any]]) -> tuple[Match, ...]:
    return tuple(
        Match(
            item["rule"],
            item["verdict"],
            item["reason"],
            tuple(unpack_effects(item["effects"])),
            msgspec.convert(item.get("demand"), Demand | None),
        )
        for item in packed
    )


def _demands(matches: Iterable[Match]) -> dict[str, Any]:
    """Among the fields, so that an export shows them and erasing the details does not lift them."""
    demands = {match.rule: msgspec.to_builtins(match.demand) for match in matches if match.demand}
    return {"demands": demands} if demands else {}


def rule_hashes(policy: Policy, rules: Iterable[str]) -> dict[str, Any]:
    """What the asking rules were at the time, so that a yes is evidence for no other rule of that name."""
    hashes = {rule.id: rule.hash for rule in map(policy.rule, rules) if rule}
    return {"hashes": hashes} if hashes else {}


def remarks(decision: Decision) -> dict[str, Any]:
    """The fields that say what shadow rules would have said, and which certificates have answered."""
    fields: dict[str, Any] = {}
    if decision.shadow:
        fields["shadow"] = {match.rule: match.verdict for match in decision.shadow}
    if decision.certificates:
        fields["certificates"] = dict(decision.certificates)
    return fields


def decision_entry(
    id: str,
    action: Action,
    effects: Sequence[Effect],
    decision: Decision,
    state: State,
    *,
    also: Also | None = None,
    insert: Callable[[Transaction, list[NewRow]], None] = actions.insert,
    granted: Sequence[str] = (),
    policy: Policy | None = None,
    versions: Sequence[Effect] = (),
    **links: str,
) -> Entry:
    """The intent. `links` names related actions, such as the `approval` that this one uses."""
    fields: dict[str, Any] = {
        "agent": action.agent,
        "verdict": decision.verdict,
        "rules": decision.rules,
        "policy": decision.policy,
        **links,
    }
    if decision.verdict == "ask":
        fields |= _demands(decision.matches) | (rule_hashes(policy, decision.rules) if policy else {})
    if action.skill is not None:
        fields["skill"] = {"name": action.tool, "hash": action.skill}
    if granted:
        fields["granted"] = list(granted)
    if action.task is not None and re.fullmatch("[0-9a-f]{64}", action.task):
        fields["task"] = action.task
    if decision.shadow or decision.certificates:
        fields |= remarks(decision)
    details: dict[str, Any] = {
        "action": action,
        "effects": pack_effects(effects),
        "matches": _pack_matches(decision.matches),
    }
    if versions:
        details["versions"] = pack_effects(versions)
    if decision.past or decision.scopes:
        details |= {"past": decision.past, "scopes": decision.scopes}
    row = (id, actions.key(action.workspace), action.agent, state, action.expires)
    is_news = state == "asked" or "quarantined" in fields["rules"] or links.get("tool") in _SWITCHES
    then = wake if is_news else None
    return prepare("decision", id, fields, details, together=insert, item=row, also=also, then=then)


def record_outcome(
    home: Home,
    id: str,
    report: Report,
    *,
    also: Also,
    effects: Sequence[Effect] = (),
    details: Mapping[str, Any] | None = None,
    beside: Entry | None = None,
) -> None:
    home.ledger.write(outcome_entry(id, report, also=also, effects=effects, details=details), beside)


def outcome_entry(
    id: str,
    report: Report,
    *,
    also: Also,
    effects: Sequence[Effect] = (),
    fields: Mapping[str, Any] | None = None,
    details: Mapping[str, Any] | None = None,
) -> Entry:
    changes = report.changes
    fields = {
        **(fields or {}),
        "outcome": report.outcome,
        "isolation": report.isolation,
        "exit_code": report.exit_code,
        "rules": report.rules,
        "created": len(changes.created),
        "modified": len(changes.modified),
        "deleted": len(changes.deleted),
    }
    if report.outcome == "held":
        fields |= _demands(report.matches)
    if report.interrupted is not None:
        fields["signal"] = report.interrupted
    if report.reached:
        fields["hosts"] = len(report.reached)
    if report.usage is not None:
        fields["usage"] = msgspec.to_builtins(report.usage)
    if report.id != id:
        fields["same_as"] = report.id
    told = {
        "effects": pack_effects(effects),
        "matches": _pack_matches(report.matches),
        "notes": list(report.notes),
        "hosts": list(report.reached),
    }
    if (skill := report.skill) is not None:
        fields |= {"passed": report.passed, "skill": pack_skill(skill)}
        told["products"] = msgspec.to_builtins(skill.products)
    then = wake if report.outcome == "held" else None
    return prepare("outcome", id, fields, {**told, **(details or {})}, also=also, then=then)


def pack_skill(skill: SkillResult) -> dict[str, Any]:
    """A product's path can hold an input's value, and its digest confirms a guess, so both are details."""
    products = [
        {"name": each.name, "salted": sha256(f"{each.salt}{each.digest}".encode()).hexdigest()}
        for each in skill.products
    ]
    steps = [msgspec.structs.asdict(step) for step in skill.steps]
    return msgspec.structs.asdict(skill) | {"steps": steps, "products": products}


def unpack_skill(outcome: Record) -> SkillResult | None:
    skill: SkillResult | None = msgspec.convert(outcome.fields.get("skill"), SkillResult | None)
    if skill is None or outcome.details is None:
        return skill
    return replace(skill, products=msgspec.convert(outcome.details["products"], tuple[Product, ...]))


def operator_action(place: Place, name: str, *, by: str | None = None, **args: Any) -> Action:
    """Something that the operator, or the admin `by`, does to Interlock itself, such as `undo` or `halt`."""
    return new_action(place, by or operator(), tool=f"interlock {name}", args=args)


def record_operator_action(
    home: Home, action: Action, state: State = "committed", also: Also | None = None
) -> None:
    """No policy stands in the operator's way."""
    allowed = Decision("allow", (), "")
    entry = decision_entry(digest(action), action, (), allowed, state, also=also, tool=action.tool or "")
    with home.switches.changing():
        home.ledger.write(entry)
