"""Puts the built-in, user and project files together into the policy in force."""

import hashlib
import os
from typing import Any, Final

from msgspec.structs import replace

from interlock.model.settings import Settings
from interlock.policy.examples import Predict, run_examples
from interlock.policy.matching import Place
from interlock.policy.panels import check_defined
from interlock.policy.policy import Policy
from interlock.policy.profile import Profile
from interlock.policy.rule import BUILT_IN_SOURCE, Rule
from interlock.policy.source import Source
from interlock.policy.tables import BUILT_IN, CURRENCY, SIGNERS, PolicyFile, parse

_MOST_CHECKED_AFRESH: Final = 100
_TIGHTENING_SETTINGS: Final = {("sandbox", "hide"), ("stage", "precious")}


def load(
    user: Source | None,
    project: Source | None,
    *,
    trusted: bool,
    workspace: str,
    home: str,
    predict: Predict,
    passed: set[bytes] | None = None,
) -> Policy:
    """Return the policy in force, or raise `PolicyError`.

    `trusted` says whether the user trusts this exact project file. `predict` gives the effects that an
    example's shell text would have, unconfined in the workspace. `passed` has the digests of a long file's
    rules whose examples have passed before. Those are not checked again, and the others are added.
    """
    place = Place(workspace, home)
    built_in = {name: parse(_packaged(name), place) for name in BUILT_IN}
    known = {rule.id: rule for file in built_in.values() for rule in file.rules}

    mine = _read(user, place, predict, passed)
    _refuse_reused_ids(mine, known)
    known |= {rule.id: rule for rule in mine.rules}
    _check_overrides(mine, known)
    _check_names(mine, mine)

    place = replace(place, currency=mine.settings.get(CURRENCY, place.currency))
    theirs = _rename_reused_ids(_read(project, place, predict, passed), known)
    if theirs.notifies:
        hint = "Move [[notify]] to policy.toml in Interlock's home."
        raise theirs.spot.at("notify").error("a project cannot set up notifications", hint)
    if CURRENCY in theirs.settings:
        hint = "Move [money] to policy.toml in Interlock's home."
        raise theirs.spot.at("money").error("a project cannot set the terms of payment", hint)
    my_base = mine.extends or "default"
    their_base = theirs.extends or my_base
    base, wanted = _rules_of(my_base, built_in), _rules_of(their_base, built_in)
    ignored: list[str] = []
    # Added to the user's list, an untrusted one would let more skills in. So it must be met besides.
    their_signers = () if trusted else theirs.settings.get(SIGNERS, ())
    if trusted:
        _check_overrides(theirs, known | {rule.id: rule for rule in theirs.rules})
        _check_names(theirs, mine)
        base = wanted + [_tightening(rule) for rule in base if rule.locked and rule not in wanted]
        unmatched = BUILT_IN[their_base]
    else:
        ignored = _loosening(theirs, my_base)
        theirs = _tightening_part(theirs)
        # Whatever either base stops stays stopped, and only what both let through gets through.
        shared = [rule for rule in base if rule in wanted]
        others = [rule for rule in base + wanted if rule not in shared and rule.verdict != "allow"]
        base = shared + [_tightening(rule) for rule in others]
        unmatched = "deny" if BUILT_IN[their_base] == "deny" else BUILT_IN[my_base]

    narrows = their_base == "strict" or (my_base == "strict" and not trusted)
    if narrows:
        # These questions are for what a rule or a task has let in. They let nothing in themselves.
        base = [_tightening(rule) if rule.verdict == "ask" else rule for rule in base]
    ready_made = _packaged("profiles")
    settings = _settings(mine, theirs)
    return Policy(
        rules=base + mine.rules + theirs.rules,
        profiles=_profiles(ready_made, [mine, theirs], place),
        tools=mine.tools + theirs.tools,
        narrows=narrows,
        imposed=not trusted and their_base != my_base != "strict",
        unmatched=unmatched,
        settings=settings,
        signers=(settings.skills.signers, their_signers),
        # A project cannot send what the user's rules show to a model anywhere else by reusing its name.
        models=theirs.models | mine.models,
        panels=theirs.panels | mine.panels,
        ignored=ignored,
        digest=_digest(
            [ready_made, *(file.spot.source for file in (*built_in.values(), mine, theirs))],
            trusted and bool(project),
        ),
        place=place,
        predict=predict,
    )


def _packaged(name: str) -> Source:
    data = b""
    for part in (name, "systems", "history") if name == "strict" else (name,):
        with open(os.path.join(os.path.dirname(__file__), "builtin", f"{part}.toml"), "rb") as file:
            data += file.read()
    return Source(BUILT_IN_SOURCE, data)


def _profiles(ready_made: Source, files: list[PolicyFile], place: Place) -> list[Profile]:
    """Every profile of an agent applies, so a later file can add to an earlier one's caps but lift none."""
    if not any(file.profiles or file.assigned for file in files):
        return []
    known = {profile.id: profile for profile in parse(ready_made, place).profiles}
    profiles = []
    for file in files:
        known |= {profile.id: profile for profile in file.profiles}
        profiles += [profile for profile in file.profiles if profile.agent]
        for id, agents in file.assigned.items():
            if id not in known:
                raise file.spot.at("profiles", id).unknown("profile", id, known)
            profiles.append(replace(known[id], agent=agents))
    return profiles


def _rules_of(name: str | None, built_in: dict[str, PolicyFile]) -> list[Rule]:
    return [] if name is None else _rules_of(built_in[name].extends, built_in) + built_in[name].rules


def _read(source: Source | None, place: Place, predict: Predict, passed: set[bytes] | None) -> PolicyFile:
    file = parse(source or Source("", b""), place)
    if passed is None or len(file.rules) <= _MOST_CHECKED_AFRESH:
        passed = set()
    currency = file.settings.get(CURRENCY, place.currency)
    for number, rule in enumerate(file.rules):
        if not rule.examples:
            continue
        digest = hashlib.sha256(repr((currency, rule.stated)).encode()).digest()
        if digest in passed:
            continue
        for result in run_examples(rule, place, predict):
            if not result.passed:
                raise file.spot.at("rule", number, "match" if result.should_match else "not_match").error(
                    f"example {result.example!r} of rule {rule.id!r} {result.problem}",
                    "Correct the rule or the example.",
                    near=result.example,
                )
        passed.add(digest)
    return file


def _refuse_reused_ids(file: PolicyFile, known: dict[str, Rule]) -> None:
    for number, rule in enumerate(file.rules):
        if rule.id in known:
            hint = f"Choose another id. To loosen the built-in rule, add overrides = [{rule.id!r}]."
            raise file.spot.at("rule", number, "id").error(f"{rule.id!r} is the id of a built-in rule", hint)


def _rename_reused_ids(file: PolicyFile, known: dict[str, Rule]) -> PolicyFile:
    """Keep both rules: a project's author cannot know which ids each user has chosen."""
    taken = {*known, *(rule.id for rule in file.rules)}
    renamed = {}
    for rule in file.rules:
        if rule.id in known:
            name = rule.id
            while name in taken:
                name = f"project:{name}"
            taken.add(name)
            renamed[rule.id] = name
    rules = [
        replace(
            rule,
            id=renamed.get(rule.id, rule.id),
            overrides=tuple(name if name == rule.id else renamed.get(name, name) for name in rule.overrides),
        )
        for rule in file.rules
    ]
    return replace(file, rules=rules)


def _check_overrides(file: PolicyFile, known: dict[str, Rule]) -> None:
    spots = {
        rule.id: file.spot.at("rule", n, "overrides") for n, rule in enumerate(file.rules) if rule.overrides
    }
    for overriding, spot in spots.items():
        for name in known[overriding].overrides:
            if name not in known:
                raise spot.unknown("rule", name, known)
            if known[name].locked:
                raise spot.error(f"rule {name!r} is locked", "Remove it from 'overrides'.", near=name)
    if spots:
        import graphlib

        # Rules that lifted each other would both fall silent.
        try:
            graphlib.TopologicalSorter({name: known[name].overrides for name in spots}).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1]
            message = f"overrides go round in a circle: {', '.join(map(repr, circle))}"
            raise spots[circle[0]].error(message, "Remove one of them.") from None


def _check_names(file: PolicyFile, mine: PolicyFile) -> None:
    """Each model and panel that `file` names is its own or the user's."""
    known = {"model": [*file.models | mine.models], "panel": [*file.panels | mine.panels]}
    for name, panel in file.panels.items():
        for member in panel.members:
            where = ("members",) if len({each.model for each in panel.members}) > 1 else ("model",)
            check_defined(file.spot.at("panel", name, *where), "model", member.model, known["model"])
    for number, rule in enumerate(file.rules):
        if rule.panel is not None:
            check_defined(file.spot.at("rule", number, "panel"), "panel", rule.panel, known["panel"])
    for what, names in known.items():
        check_defined(file.spot.at("ask", what), what, file.settings.get(("ask", what)), names)


def _tightening(rule: Rule) -> Rule:
    return replace(
        rule,
        tightens_only=True,
        overrides=(),
        terms=None,
        promotable=False if rule.promotable is False else None,
        panel=None,
        panel_decides=False,
    )


def _tightening_part(file: PolicyFile) -> PolicyFile:
    return replace(
        file,
        rules=[_tightening(rule) for rule in file.rules if rule.verdict != "allow"],
        tools=[replace(table, trusted=False) for table in file.tools],
        settings={key: value for key, value in file.settings.items() if key in _TIGHTENING_SETTINGS},
        models={},
        panels={},
    )


def _loosening(file: PolicyFile, my_base: str) -> list[str]:
    """Describe what `file` asks for beyond its tightening part."""
    wishes = []
    if file.extends not in (None, my_base) and (file.extends, my_base) != ("strict", "default"):
        wishes.append(f"Whatever extends = {file.extends!r} would loosen")
    for rule in file.rules:
        if rule.verdict == "allow":
            wishes.append(f"The allow rule {rule.id!r}")
        else:
            wishes += [f"The override of {name!r} by {rule.id!r}" for name in rule.overrides]
            wishes += [f"The grant of {rule.id!r}"] * bool(rule.terms)
            wishes += [f"The panel of {rule.id!r}"] * bool(rule.panel)
            wishes += [f"That {rule.id!r} is promotable"] * bool(rule.promotable)
    wishes += [f"The model {name!r}" for name in file.models]
    wishes += [f"The panel {name!r}" for name in file.panels]
    for table in file.tools:
        if table.reversible or table.passive:
            wishes.append(f"That the tool {table.name.include[0].text!r} is harmless or can be undone")
    heeded = {*_TIGHTENING_SETTINGS, SIGNERS}
    wishes += [f"The setting {'.'.join(key)}" for key in file.settings if key not in heeded]
    return [f"{wish} is ignored until {file.spot.source.name} is trusted." for wish in wishes]


def _settings(*files: PolicyFile) -> Settings:
    """Lists add up. Any other value comes from the last file that states it."""
    tables: dict[str, Any] = {name: getattr(Settings(), name) for name in Settings.__struct_fields__}
    for file in files:
        for (name, key), value in file.settings.items():
            if isinstance(value, tuple):
                value = tuple(dict.fromkeys(getattr(tables[name], key) + value))
            tables[name] = replace(tables[name], **{key: value})
    return Settings(**tables)


def _digest(sources: list[Source], trusted: bool) -> str:
    parts = b"".join(hashlib.sha256(source.data).digest() for source in sources)
    return hashlib.sha256(parts + bytes([trusted])).hexdigest()
