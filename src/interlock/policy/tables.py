"""Reads a whole policy file: its rules, profiles, tools and settings."""

import re
from contextlib import suppress
from typing import Any, Final, cast

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats.hosts import plain_host
from interlock.model.decision import Verdict
from interlock.model.effect import KINDS
from interlock.model.settings import ModelSettings, PanelSettings, Settings
from interlock.policy.globs import Glob
from interlock.policy.matching import Patterns, Place
from interlock.policy.panels import read_models, read_panels
from interlock.policy.parsing import read_rule
from interlock.policy.profile import Profile
from interlock.policy.receivers import read_receivers
from interlock.policy.risk import RISKS, Risk
from interlock.policy.rule import Rule
from interlock.policy.source import Source, Spot, policy_document
from interlock.policy.tools import ToolTable
from interlock.policy.values import Words, check_id, check_known, host_glob, kind_glob, listed, read_patterns

BUILT_IN: Final[dict[str, Verdict]] = {"default": "ask", "strict": "deny", "none": "deny"}
"""The built-in policies, each with its verdict on an effect that no rule matches."""
SIGNERS = ("skills", "signers")
CURRENCY = ("money", "currency")
_MOST_DAYS = 3660
_KEYS = (
    "extends",
    "rule",
    "profile",
    "profiles",
    "tool",
    "notify",
    "model",
    "panel",
    *Settings.__struct_fields__,
)
_FROM_ARGUMENTS = {
    "file.read": "reads",
    "file.create": "writes",
    "file.modify": "writes",
    "file.delete": "deletes",
    "net.connect": "connects",
}


class _ProfileTable(Struct):
    id: str
    agent: Words | None = None
    effect: Words | None = None
    max_risk: str = "critical"
    staged: bool = False
    needs_task: bool = False
    needs_skill: bool = False
    reason: str = ""


class _ToolTable(Struct):
    name: Words
    server: Words | None = None
    effects: Words = ()
    hosts: Words = ()
    reads: Words = ()
    writes: Words = ()
    deletes: Words = ()
    connects: Words = ()
    reversible: bool | None = None


class PolicyFile(Struct, frozen=True):
    spot: Spot
    extends: str | None
    rules: list[Rule]
    profiles: list[Profile]
    assigned: dict[str, Patterns[Glob] | None]
    """For a profile's id, more agents that it applies to."""
    tools: list[ToolTable]
    settings: dict[tuple[str, str], Any]
    """The values that the file states, by table and key."""
    notifies: bool
    models: dict[str, ModelSettings]
    panels: dict[str, PanelSettings]


def parse(source: Source, place: Place) -> PolicyFile:
    """A sum that names no currency is in that of the file's `[money]`, or else of `place`."""
    spot = Spot(source)
    document = dict(policy_document(source))
    for key in document:
        check_known(spot.at(key), "key", key, _KEYS)
    extends = document.pop("extends", None)
    if extends is not None:
        check_known(spot.at("extends"), "policy", str(extends), BUILT_IN)
    money = _money(spot.at("money"), document.pop("money")) if "money" in document else {}
    place = replace(place, currency=money.get(CURRENCY, place.currency))
    rules = [read_rule(here, table, place) for here, table in _tables(spot, document, "rule")]
    profiles = [_profile(here, table) for here, table in _tables(spot, document, "profile")]
    for key, ids in ("rule", [each.id for each in rules]), ("profile", [each.id for each in profiles]):
        first: dict[str, int] = {}
        for number, id in enumerate(ids):
            if first.setdefault(id, number) != number:
                raise spot.at(key, number, "id").error(f"two {key}s have the id {id!r}", "Rename one.")
    tools = [_tool(here, table) for here, table in _tables(spot, document, "tool")]
    assigned = _assigned(spot.at("profiles"), document.pop("profiles", {}))
    notifies = bool(read_receivers(spot.at("notify"), document.pop("notify", [])))
    models = read_models(spot.at("model"), document.pop("model", {}))
    panels = read_panels(spot.at("panel"), document.pop("panel", {}))
    settings = _settings(spot, document) | money
    return PolicyFile(spot, extends, rules, profiles, assigned, tools, settings, notifies, models, panels)


def _money(spot: Spot, table: object) -> dict[tuple[str, str], Any]:
    from interlock.policy.money import read_money

    return {("money", key): value for key, value in read_money(spot, table).items()}


def _tables(spot: Spot, document: dict[str, Any], key: str) -> list[tuple[Spot, object]]:
    tables = document.pop(key, [])
    if not isinstance(tables, list):
        raise spot.at(key).error(f"{key!r} must be a list of tables", f"Start each {key} with [[{key}]].")
    return [(spot.at(key, number), table) for number, table in enumerate(tables)]


def _profile(spot: Spot, raw: object) -> Profile:
    table = spot.convert(raw, _ProfileTable)
    check_id(spot, "profile", table.id)
    check_known(spot.at("max_risk"), "risk", table.max_risk, RISKS)
    demands = table.staged or table.needs_task or table.needs_skill
    if table.effect is None and table.max_risk == "critical" and not demands:
        keys = "effect, max_risk, staged, needs_task or needs_skill"
        hint = f"Add {keys}. Or assign one: profiles.{table.id} = [AGENT]."
        raise spot.error(f"profile {table.id!r} caps nothing", hint)
    return Profile(
        id=table.id,
        source=spot.source.name,
        reason=table.reason.strip(),
        agent=read_patterns(spot, "agent", table.agent, Glob),
        effect=read_patterns(spot, "effect", table.effect, lambda text: kind_glob(spot, text)),
        max_risk=cast(Risk, table.max_risk),
        staged=table.staged,
        needs_task=table.needs_task,
        needs_skill=table.needs_skill,
    )


def _assigned(spot: Spot, table: object) -> dict[str, Patterns[Glob] | None]:
    hint = 'Write PROFILE = ["AGENT"] under [profiles]. A profile of your own starts with [[profile]].'
    if not isinstance(table, dict):
        raise spot.error("'profiles' must be a table", hint)
    assigned = {}
    for id, agents in table.items():
        words = tuple(agents) if isinstance(agents, list) else (agents,)
        if not all(isinstance(word, str) for word in words):
            raise spot.at(id).error(f"the agents of profile {id!r} are not names", hint)
        assigned[id] = read_patterns(spot, id, words, Glob)
    return assigned


def _tool(spot: Spot, raw: object) -> ToolTable:
    table = spot.convert(raw, _ToolTable)
    for kind in listed(table.effects):
        check_known(spot.at("effects"), "effect kind", kind, KINDS)
        if key := _FROM_ARGUMENTS.get(kind):
            hint = f"Remove it, and name the argument that says where in {key!r}."
            raise spot.at("effects").error(f"{kind!r} needs a place", hint, near=kind)
    hosts = read_patterns(spot, "hosts", table.hosts or None, host_glob)
    if hosts and (hosts.exclude or not all(glob.literal for glob in hosts.include)):
        hint = "List each host, or name the argument that holds the address in 'connects'."
        raise spot.at("hosts").error("a tool's 'hosts' takes no patterns", hint)
    return ToolTable(
        name=cast(Patterns[Glob], read_patterns(spot, "name", table.name, Glob)),
        server=read_patterns(spot, "server", table.server, Glob),
        effects=tuple(kind for kind in listed(table.effects) if kind != "tool.call"),
        hosts=tuple(map(plain_host, listed(table.hosts))),
        arguments={use: listed(getattr(table, use)) for use in _FROM_ARGUMENTS.values()},
        reversible=table.reversible,
    )


def _settings(spot: Spot, tables: dict[str, Any]) -> dict[tuple[str, str], Any]:
    stated = {}
    for name, table in tables.items():
        checked = spot.at(name).convert(table, type(getattr(Settings(), name)))
        for key in table:
            value = stated[name, key] = getattr(checked, key)
            here, least = (
                spot.at(name, key),
                0 if name == "limits" or key in ("quarantine_after", "most_tools", "window") else 1,
            )
            if type(value) is int and value < least:
                raise here.error(f"{key!r} is {value}", f"Give a number of {least} or more.")
            if (name, key) == ("autonomy", "days") and value > _MOST_DAYS:
                raise here.error(f"'days' is {value}", f"A certificate can last up to {_MOST_DAYS} days.")
            for entry in value if isinstance(value, tuple) else ():
                if isinstance(entry, int) and not 0 < entry <= 65535:
                    raise here.error(f"{entry} in {key!r} is not a port", "Give a number from 1 to 65535.")
                if isinstance(entry, str) and (not entry or "\0" in entry):
                    raise here.error(f"{key!r} has an empty entry, or one with a NUL", "Remove it.")
            if (name, key) == SIGNERS:
                stated[name, key] = tuple(_fingerprint(here, entry) for entry in value)
    return stated


def _fingerprint(spot: Spot, text: str) -> str:
    """Of a key that is given by its fingerprint, or as the line of its `.pub` file."""
    from interlock.formats import sshsig
    from interlock.formats.note import from_base64

    for word in text.split():
        if re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", word):
            return word
        with suppress(ValueError):
            return sshsig.fingerprint(sshsig.blob_of(sshsig.key_of(from_base64(word))))
    hint = 'Give the line of its .pub file, "ssh-ed25519 AAAA...", or its fingerprint, "SHA256:...".'
    raise spot.error("an entry of 'signers' is not a public Ed25519 key", hint)
