"""Reads one rule, refusing whatever it does not understand."""

import hashlib
import re
from typing import Annotated, Any, Final, cast, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from interlock.formats.hosts import plain_host
from interlock.model.approval import OPERATOR, Demand
from interlock.model.decision import Verdict
from interlock.policy.example_tables import Examples, read_examples
from interlock.policy.matchers import MATCHERS, Matchers, read_matchers
from interlock.policy.matching import Place
from interlock.policy.rule import Rule
from interlock.policy.source import Spot
from interlock.policy.terms import Terms, read_terms
from interlock.policy.values import (
    Words,
    check_approvers,
    check_id,
    check_known,
    host_glob,
    listed,
    read_patterns,
)

_VERDICTS: Final = get_args(Verdict)
_WITHIN_SECONDS: Final = 3600
_MOST_APPROVERS: Final = 1000


class _RuleTable(Matchers, kw_only=True):
    id: str
    verdict: str
    reason: str = ""
    only_args: bool = False
    shadow: bool = False
    after: dict[str, Any] | Annotated[tuple[dict[str, Any], ...], Meta(min_length=1)] | None = None
    within_seconds: Annotated[int, Meta(ge=1, le=366 * 86400)] | None = None
    more_than: Annotated[int, Meta(ge=0)] = 0
    overrides: Words = ()
    locked: bool = False
    attack: Words = ()
    match: Examples = ()
    not_match: Examples = ()
    secrets: Words = ()
    secret_files: Words = ()
    reach: Words = ()
    lend: Words = ()
    outside: bool = False
    approvers: Words | None = None
    quorum: Annotated[int, Meta(ge=1)] | None = None
    passkey: bool = False
    signature: bool = False
    approval_seconds: Annotated[int, Meta(ge=1)] | None = None
    promotable: bool | None = None
    panel: str | None = None
    panel_decides: bool = False


def read_rule(spot: Spot, raw: object, place: Place) -> Rule:
    table = spot.convert(raw, _RuleTable)
    check_id(spot, "rule", table.id)
    check_known(spot.at("verdict"), "verdict", table.verdict, _VERDICTS)
    for technique in listed(table.attack):
        if not re.fullmatch(r"T\d{4}(\.\d{3})?", technique):
            hint = "Write it like T1485 or T1070.004."
            raise spot.at("attack").error(f"{technique!r} is not a MITRE ATT&CK technique id", hint)
    rule = read_matchers(spot, table, table.id, place)
    mark, after = _history(spot, table, place)
    # An agent chooses its end user and can declare effects, so neither may be a way to get more.
    swayed = "user" if rule.user else "after" if after else None
    if swayed and (table.verdict == "allow" or table.overrides):
        raise spot.at(swayed).error(
            f"a rule with {swayed!r} can only tighten, since it rests on what the agent says",
            "Make it an ask or deny rule, without 'overrides'.",
        )
    if rule.costs_more_than and (table.verdict == "allow" or table.overrides):
        raise spot.at("costs_more_than").error(
            "a rule with 'costs_more_than' can only tighten, since it takes in every other currency",
            "Make it an ask or deny rule, without 'overrides'.",
        )
    if table.only_args and table.verdict != "allow":
        raise spot.at("only_args").error(
            "only an allow rule can have 'only_args', since one more argument would get past this one",
            "Remove it.",
        )
    _check_stand_ins(spot, table)
    return replace(
        rule,
        only_args=table.only_args,
        verdict=cast(Verdict, table.verdict),
        reason=table.reason.strip(),
        locked=table.locked,
        overrides=listed(table.overrides),
        attack=listed(table.attack),
        tightens_only=bool(swayed or rule.costs_more_than),
        shadow=table.shadow,
        mark=mark,
        after=after,
        more_than=table.more_than,
        terms=_terms(spot, table, place),
        demand=_demand(spot, table),
        approval_seconds=table.approval_seconds,
        promotable=table.promotable,
        panel=table.panel,
        panel_decides=table.panel_decides,
        stated=cast(dict[str, Any], raw),
        examples=(
            *read_examples(spot, "match", table.match, place),
            *read_examples(spot, "not_match", table.not_match, place),
        ),
    )


def _history(spot: Spot, table: _RuleTable, place: Place) -> tuple[str, tuple[Rule, ...]]:
    """The mark that the rule waits for, and the rules that leave it."""
    if table.after is None:
        if table.within_seconds is not None:
            raise spot.at("within_seconds").error("'within_seconds' needs 'after'", "Say what comes first.")
        return "", ()
    tables = table.after if isinstance(table.after, tuple) else (table.after,)
    here = spot.at("after")
    watchers = [read_matchers(here, here.convert(each, Matchers), table.id, place) for each in tables]
    digest = hashlib.sha256(msgspec.json.encode(tables, order="sorted")).hexdigest()
    mark = f"{table.within_seconds or _WITHIN_SECONDS}s-{digest[:12]}"
    return mark, tuple(replace(watcher, mark=mark, watches=True) for watcher in watchers)


def _terms(spot: Spot, table: _RuleTable, place: Place) -> Terms | None:
    words = {key: listed(getattr(table, key)) for key in ("secrets", "secret_files", "lend")}
    if not (table.reach or table.outside or any(words.values())):
        return None
    hosts = read_patterns(spot, "reach", table.reach or None, host_glob)
    if hosts and hosts.exclude:
        raise spot.at("reach").error("'reach' takes no exclusions", "List only the hosts to reach.")
    if table.verdict == "deny" or not table.command:
        raise spot.error(
            f"rule {table.id!r} cannot grant anything", "Only an allow or ask rule with a 'command' can."
        )
    for key in (*MATCHERS, "more_than", "after"):
        stated = getattr(table, key)
        if key not in ("command", "agent") and (stated or (key == "costs_more_than" and stated is not None)):
            hint = "Name its hosts in 'reach'." if key == "host" else "Move that to a rule of its own."
            raise spot.at(key).error(f"a rule that grants cannot have {key!r}", hint)
    reach = [plain_host(host) for host in listed(table.reach)]
    return read_terms(spot, place, words, reach, outside=table.outside)


def _check_stand_ins(spot: Spot, table: _RuleTable) -> None:
    """Neither a certificate nor a panel may take the place of a person whom the rule insists on."""
    if table.panel_decides and table.panel is None:
        raise spot.at("panel_decides").error("'panel_decides' needs 'panel'", "Name the panel.")
    for key, bars in (
        ("promotable", ("locked", "passkey")),
        ("panel_decides", ("passkey", "signature", "approvers")),
    ):
        for bar in bars if getattr(table, key) else ():
            if getattr(table, bar):
                raise spot.at(key).error(f"a rule with {bar!r} cannot have {key!r}", "Remove one of the two.")


def _demand(spot: Spot, table: _RuleTable) -> Demand | None:
    for key in ("approvers", "quorum", "passkey", "signature", "approval_seconds", "promotable", "panel"):
        if table.verdict != "ask" and getattr(table, key):
            raise spot.at(key).error(
                f"only an ask rule can have {key!r}", 'Set verdict = "ask", or remove it.'
            )
    names, quorum, here = listed(table.approvers or ()), table.quorum or 1, spot.at("approvers")
    if table.approvers is not None and not (table.approvers and len(names) <= _MOST_APPROVERS):
        raise here.error(
            f"'approvers' takes 1 to {_MOST_APPROVERS:,} names", "Correct it, or remove the key."
        )
    seen = check_approvers(here, names)
    if OPERATOR in seen and (table.passkey or table.signature):
        raise here.error(
            f"{OPERATOR!r} has no key, so it can never give this yes",
            "Enrol one under a name of your own with `interlock key`, and list that name.",
        )
    if quorum > max(len(names), 1):
        raise spot.at("quorum").error(
            f"a quorum of {quorum} cannot be met by {len(names)} named approvers",
            "Name more in 'approvers', or lower the quorum.",
        )
    if not (names or table.passkey or table.signature):
        return None
    return Demand(names, quorum, table.passkey, table.signature)
