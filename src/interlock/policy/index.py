"""Finds the rules that match an action's effects without looking at the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from interlock.formats.hosts import plain_host
from interlock.model.action import RELAYED, Action
from interlock.model.effect import Effect
from interlock.policy import commands
from interlock.policy.globs import Glob, GlobTree
from interlock.policy.matching import Place
from interlock.policy.paths import Hits, PathPattern, PathSet
from interlock.policy.rule import Rule, Subject

_NO_HITS: Final[Hits] = frozenset()


class Group(Struct, gc=False):
    """Effects that no rule can tell apart, with the rules that match them and how well."""

    subject: Subject
    fits: dict[Rule, int]
    members: list[Effect]


def settled(groups: list[Group], tested: Mapping[Rule, int]) -> list[Group]:
    """The groups, once it is known how the rules in `tested` fit the call."""
    if not tested:
        return groups
    return [
        Group(
            group.subject,
            {
                rule: min(fit, tested.get(rule, fit))
                for rule, fit in group.fits.items()
                if tested.get(rule, fit)
            },
            group.members,
        )
        for group in groups
    ]


class RuleIndex:
    """Files each rule under one of its matchers: the one that it shares with the fewest other rules."""

    def __init__(self, rules: Sequence[Rule], place: Place) -> None:
        self._place = place
        self._paths = PathSet(
            (pattern for rule in rules if rule.path for pattern in (*rule.path.include, *rule.path.exclude)),
            place.workspace,
        )
        self._longest_command = max(
            (len(p.words) for r in rules if r.command for p in (*r.command.include, *r.command.exclude)),
            default=0,
        )
        self._by_path: dict[PathPattern, Rule] = {}
        self._trees: dict[str, GlobTree[Rule]] = {}
        self._everywhere: list[Rule] = []
        keys = [_keys(rule) for rule in rules]
        crowd = Counter(key for by_matcher in keys for listed in by_matcher.values() for key in listed)
        for rule, by_matcher in zip(rules, keys, strict=True):
            crowding = {
                matcher: max(map(crowd.__getitem__, listed)) for matcher, listed in by_matcher.items()
            }
            self._file(rule, min(crowding, key=crowding.__getitem__, default=None))

    def _file(self, rule: Rule, matcher: str | None) -> None:
        if matcher is None:
            self._everywhere.append(rule)
            return
        for pattern in getattr(rule, matcher).include:
            if matcher == "path":
                self._by_path[pattern] = rule
            else:
                edges = pattern.words if matcher == "command" else [pattern]
                self._trees.setdefault(matcher, GlobTree()).grow(edges).values.append(rule)

    def match(self, action: Action, effects: Sequence[Effect]) -> list[Group]:
        """Sort the effects into groups that no rule can tell apart, and match each but for `fit_call`."""
        alike: dict[Subject, list[Effect]] = {}
        folders = self._paths.start()
        subcommands = previous = None
        for effect in effects:
            traits = effect.traits
            role = commands.PROGRAM
            if "wrapper" in traits:
                subcommands = _subcommands(effects) if subcommands is None else subcommands
                respelt = effect.argv and not subcommands.get(effect.argv[0], set()).isdisjoint(
                    effect.argv[1:]
                )
                role = commands.RESPELT if respelt else commands.WRAPPER
            subject = Subject(
                effect.kind,
                traits,
                effect.argv and tuple(map(self._place.expand, effect.argv[: self._longest_command])),
                role,
                self._paths.hits(effect.path, "folder" in traits, folders) if effect.path else _NO_HITS,
                effect.host and plain_host(effect.host),
                effect.tool or action.tool,
                effect.target,
                effect.path is not None,
                effect.reversible,
            )
            # Neighbours are mostly alike, and comparing is cheaper than hashing.
            if subject != previous:
                previous, members = subject, alike.setdefault(subject, [])
            members.append(effect)
        # A command belongs to no server, whichever one its proposer names.
        server = None if action.script or action.argv else action.server
        groups = []
        for subject, members in alike.items():
            fits = {}
            for rule in self._candidates(subject, action):
                if fit := rule.fit(subject, action.agent, server):
                    fits[rule] = fit
            groups.append(Group(subject, fits, members))
        return groups

    def _candidates(self, subject: Subject, action: Action) -> list[Rule]:
        found = self._everywhere.copy()
        for pattern in subject.paths:
            if pattern in self._by_path:
                found.append(self._by_path[pattern])
        for matcher, tree in self._trees.items():
            if matcher == "command":
                if subject.argv:
                    found += commands.look_up(tree, subject.argv)
                continue
            name = (
                getattr(action, matcher)
                if matcher in ("agent", "server")
                else subject.kind
                if matcher == "effect"
                else getattr(subject, matcher)
            )
            if name is not None:
                for node in tree.step(name):
                    found += node.values
                if matcher == "agent" and name.startswith(RELAYED):
                    found += (rule for node in tree.step(name.removeprefix(RELAYED)) for rule in node.values)
        return found


def _keys(rule: Rule) -> dict[str, list[tuple[str, ...]]]:
    """Return where the rule could be filed, with the matchers that usually narrow most first."""
    edges: dict[str, list[Sequence[Glob]]] = {}
    if rule.command:
        edges["command"] = [pattern.words for pattern in rule.command.include]
    if rule.path:
        edges["path"] = [[glob for run in pattern.runs for glob in run] for pattern in rule.path.include]
    for matcher in ("tool", "host", "target", "server", "agent", "effect"):
        if patterns := getattr(rule, matcher):
            edges[matcher] = [[glob] for glob in patterns.include]
    return {
        matcher: [(matcher, *(glob.text for glob in globs)) for globs in listed]
        for matcher, listed in edges.items()
    }


def _subcommands(effects: Sequence[Effect]) -> dict[str, set[str]]:
    """Return the first arguments of each program that runs in its own right."""
    found: dict[str, set[str]] = {}
    for effect in effects:
        if effect.kind == "process.exec" and effect.argv and "wrapper" not in effect.traits:
            found.setdefault(effect.argv[0], set()).update(effect.argv[1:2])
    return found
