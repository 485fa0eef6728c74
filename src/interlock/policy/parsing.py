"""Reads one rule, refusing whatever it does not understand."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Callable, Collection
from typing import Annotated, Any, Final, TypeVar, cast, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.formats.hosts import plain_host
from interlock.model.approval import OPERATOR, Demand
from interlock.model.decision import Verdict
from interlock.model.effect import KINDS, TRAITS, Effect
from interlock.policy import costs
from interlock.policy.arguments import ArgumentTest, Condition
from interlock.policy.commands import CommandPattern
from interlock.policy.globs import Glob
from interlock.policy.matching import Patterns, Place
from interlock.policy.paths import PathPattern
from interlock.policy.profile import PREFIX
from interlock.policy.risk import RISKS
from interlock.policy.rule import GATE_RULES, TASK, UNMATCHED, Example, Rule, Step
from interlock.policy.source import Spot
from interlock.policy.terms import Terms, read_terms

P = TypeVar("P")
Words = str | tuple[str, ...]
_Step = str | dict[str, Any]
Examples = _Step | tuple[_Step | Annotated[list[_Step], Meta(min_length=1)], ...]

BUILT_IN: Final[dict[str, Verdict]] = {"default": "ask", "strict": "deny", "none": "deny"}
"""The built-in policies, each with its verdict on an effect that no rule matches."""

_WITHIN_SECONDS: Final = 3600
_MOST_APPROVERS: Final = 1000


class _Matchers(Struct, kw_only=True):
    command: Words | None = None
    typed: Words | None = None
    cwd: Words | None = None
    tool: Words | None = None
    path: Words | None = None
    host: Words | None = None
    agent: Words | None = None
    effect: Words | None = None
    server: Words | None = None
    target: Words | None = None
    user: Words | None = None
    node: Words | None = None
    args: dict[str, Any] = {}
    risk: Words = ()
    when: Words = ()
    unless: Words = ()
    costs_more_than: Any = None


_MATCHERS: Final = _Matchers.__struct_fields__


class _RuleTable(_Matchers, kw_only=True):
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


class _ExampleTable(Struct):
    effect: str | None = None
    path: str | None = None
    traits: Words = ()
    command: str = ""
    host: str | None = None
    tool: str | None = None
    args: dict[str, Any] | None = None
    agent: str | None = None
    server: str | None = None
    user: str | None = None
    node: str | None = None
    target: str | None = None
    costs: str | None = None
    reversible: bool = True
    count: Annotated[int, Meta(ge=1, le=1_000_000)] = 1


def read_rule(spot: Spot, raw: object, place: Place) -> Rule:
    table = spot.convert(raw, _RuleTable)
    check_id(spot, "rule", table.id)
    check_known(spot.at("verdict"), "verdict", table.verdict, get_args(Verdict))
    for technique in listed(table.attack):
        if not re.fullmatch(r"T\d{4}(\.\d{3})?", technique):
            hint = "Write it like T1485 or T1070.004."
            raise spot.at("attack").error(f"{technique!r} is not a MITRE ATT&CK technique id", hint)
    rule = _matching(spot, table, table.id, place)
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
            *_examples(spot, "match", table.match, place),
            *_examples(spot, "not_match", table.not_match, place),
        ),
    )


def check_id(spot: Spot, what: str, id: str) -> None:
    if id in GATE_RULES or id in (UNMATCHED, TASK, "unconfined") or id.startswith(PREFIX):
        message = f"{id!r} cannot be a {what}'s id, since Interlock gives verdicts under that name"
        raise spot.at("id").error(message, "Choose another.")
    if not id.strip() or not id.isprintable():
        raise spot.at("id").error(f"{id!r} cannot be a {what}'s id", "Choose a name such as 'no-deploys'.")


def _history(spot: Spot, table: _RuleTable, place: Place) -> tuple[str, tuple[Rule, ...]]:
    """The mark that the rule waits for, and the rules that leave it."""
    if table.after is None:
        if table.within_seconds is not None:
            raise spot.at("within_seconds").error("'within_seconds' needs 'after'", "Say what comes first.")
        return "", ()
    tables = table.after if isinstance(table.after, tuple) else (table.after,)
    here = spot.at("after")
    watchers = [_matching(here, here.convert(each, _Matchers), table.id, place) for each in tables]
    digest = hashlib.sha256(msgspec.json.encode(tables, order="sorted")).hexdigest()
    mark = f"{table.within_seconds or _WITHIN_SECONDS}s-{digest[:12]}"
    return mark, tuple(replace(watcher, mark=mark, watches=True) for watcher in watchers)


def _matching(spot: Spot, table: _Matchers, id: str, place: Place) -> Rule:
    """An ask rule with these matchers, and nothing else."""
    for risk in listed(table.risk):
        check_known(spot.at("risk"), "risk", risk, RISKS)
    rule = Rule(
        id=id,
        source=spot.source.name,
        command=read_patterns(spot, "command", table.command, lambda text: CommandPattern(text, place)),
        path=read_patterns(spot, "path", table.path, lambda text: PathPattern(text, place), everything="/"),
        tool=read_patterns(spot, "tool", table.tool, Glob),
        host=read_patterns(spot, "host", table.host, host_glob),
        agent=read_patterns(spot, "agent", table.agent, Glob),
        effect=read_patterns(spot, "effect", table.effect, lambda text: kind_glob(spot, text)),
        server=read_patterns(spot, "server", table.server, Glob),
        target=read_patterns(spot, "target", table.target, Glob),
        user=read_patterns(spot, "user", table.user, Glob),
        node=read_patterns(spot, "node", table.node, Glob),
        typed=frozenset(_literals(spot, "typed", table.typed)),
        cwd=frozenset(_absolute(each, place) for each in _literals(spot, "cwd", table.cwd)),
        args=tuple(_argument(spot.at("args", name), name, value) for name, value in table.args.items()),
        risk=frozenset(listed(table.risk)),
        when=_traits(spot, "when", table.when),
        unless=_traits(spot, "unless", table.unless),
        costs_more_than=None
        if table.costs_more_than is None
        else costs.read_threshold(spot.at("costs_more_than"), table.costs_more_than, place.currency),
    )
    # A matcher that was forgotten must not turn into "allow everything".
    if not any(getattr(rule, matcher) for matcher in _MATCHERS):
        hint = f'Add one of {", ".join(_MATCHERS)}. To match everything, write effect = "*".'
        raise spot.error(f"rule {rule.id!r} has no matcher", hint)
    if both := rule.when & rule.unless:
        raise spot.at("unless").error(f"{min(both)!r} is in both 'when' and 'unless'", "Remove it from one.")
    return rule


def _literals(spot: Spot, key: str, words: Words | None) -> tuple[str, ...]:
    if words is None:
        return ()
    if not (words and all(listed(words))):
        raise spot.at(key).error(f"{key!r} is empty, or has an empty text", "Fill it in, or remove the key.")
    return listed(words)


def _absolute(path: str, place: Place) -> str:
    return posixpath.normpath(posixpath.join(place.workspace, place.expand(path)))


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
    for key in (*_MATCHERS, "more_than", "after"):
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


def check_approvers(spot: Spot, names: tuple[str, ...]) -> set[str]:
    """Returns them in lower case."""
    seen = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}", name):
            hint = f"List names from `interlock agent list`, or {OPERATOR!r}. Patterns are not taken."
            raise spot.error(f"{name!r} cannot be an approver's name", hint, near=name)
        if name.lower() in seen:
            raise spot.error(f"{name!r} is named twice", "One person counts once, so remove one.", near=name)
        seen.add(name.lower())
    return seen


def read_patterns(
    spot: Spot, key: str, words: Words | None, build: Callable[[str], P], everything: str = "*"
) -> Patterns[P] | None:
    if words is None:
        return None
    if words == ():
        raise spot.at(key).error(f"{key!r} is an empty list", "Add a pattern, or remove the key.")
    include: list[P] = []
    exclude: list[P] = []
    for word in listed(words):
        text = word.removeprefix("!")
        try:
            if not text:
                raise ValueError("it is empty")
            # A no-break space pasted from a web page would leave a deny rule that never matches.
            if not re.sub("[\t\n]", "", text).isprintable():
                raise ValueError("it holds an invisible character; retype it, or write ? in its place")
            (include if text == word else exclude).append(build(text))
        except ValueError as error:
            message = f"{word!r} cannot be a {key} pattern: {error}"
            raise spot.at(key).error(message, "Correct the pattern.", near=word) from None
    return Patterns(tuple(include or [build(everything)]), tuple(exclude))


def host_glob(text: str) -> Glob:
    if "/" in text or text.count(":") == 1:
        raise ValueError("it must be a name or address alone, with no scheme, port or path")
    return Glob(plain_host(text))


def kind_glob(spot: Spot, text: str) -> Glob:
    glob = Glob(text)
    if not any(map(glob.fits, KINDS)):
        raise spot.at("effect").unknown("effect kind", text, KINDS)
    return glob


def _traits(spot: Spot, key: str, words: Words) -> frozenset[str]:
    for word in listed(words):
        check_known(spot.at(key), "trait", word, TRAITS)
    return frozenset(listed(words))


def _argument(spot: Spot, name: str, value: object) -> ArgumentTest:
    if not isinstance(value, dict):
        value = {"one_of" if isinstance(value, list) else "equal": value}
    try:
        return ArgumentTest(name, spot.convert(value, Condition))
    except ValueError as error:
        raise spot.error(
            f"the test on argument {name!r} cannot be used: {error}", "Correct the test."
        ) from None


def _examples(spot: Spot, key: str, given: Examples, place: Place) -> list[Example]:
    examples = []
    for position, each in enumerate(given if isinstance(given, tuple) else [given]):
        steps = [
            Step(step) if isinstance(step, str) else _effect_step(spot.at(key, position), step, place)
            for step in (each if isinstance(each, list) else [each])
        ]
        examples.append(Example(tuple(steps), key == "match"))
    return examples


def _effect_step(spot: Spot, raw: dict[str, Any], place: Place) -> Step:
    table = spot.convert(raw, _ExampleTable)
    target = costs.label(table.costs) if table.costs else table.target
    kind = (
        table.effect
        or (table.costs and "skill.run")
        or (table.tool and "tool.call")
        or (table.host and "net.connect")
    )
    if not kind and table.command and not table.path:
        kind = "process.exec"
    if not kind:
        raise spot.error(
            "this example does not say what happens", 'Add a kind, such as effect = "file.modify".'
        )
    check_known(spot, "effect kind", kind, KINDS)
    try:
        argv = tuple(shlex.split(table.command))
    except ValueError as error:
        raise spot.error(
            f"cannot split {table.command!r} into words: {error}", "Correct its quotes."
        ) from None
    path = table.path and _absolute(table.path, place)
    traits = _traits(spot, "traits", table.traits)
    if path and not f"{path}/".startswith(place.workspace.rstrip("/") + "/"):
        traits |= {"outside"}
    effect = Effect(kind, path, traits, argv, table.host, table.tool, target, table.reversible)
    text = ", ".join(f"{key} = {msgspec.json.encode(value).decode()}" for key, value in raw.items())
    return Step(
        f"{{ {text} }}", effect, table.count, table.args, table.agent, table.server, table.user, table.node
    )


def listed(words: Words) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else words


def check_known(spot: Spot, what: str, word: str, known: Collection[str]) -> None:
    if word not in known:
        raise spot.unknown(what, word, known)
