"""The rules in force, and the decision that they give."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final

from msgspec import Struct

from interlock.model.action import RELAYED, Action
from interlock.model.decision import Decision, Match, Verdict
from interlock.model.effect import KINDS, Effect
from interlock.model.scope import Scope
from interlock.model.settings import ModelSettings, PanelSettings, Settings
from interlock.policy.commands import PROGRAM, command_fit
from interlock.policy.cover import Cover
from interlock.policy.examples import ExampleResult, Predict, run_examples
from interlock.policy.index import Group, RuleIndex, settled
from interlock.policy.matching import EXACT, MAYBE, Place, name_fits
from interlock.policy.profile import Profile
from interlock.policy.rule import BUILT_IN_SOURCE, Rule
from interlock.policy.tools import Descriptions, ToolTable
from interlock.policy.weighing import STRICTNESS, Scales, in_force, marks_left

_NO_MARKS: Final[frozenset[str]] = frozenset()
_MOST_PLANS: Final = 16_384
_MOST_DECISIONS: Final = 8
_MOST_EFFECTS: Final = 8
_MOST_CHARACTERS: Final = 1024
_NO_TRAITS: frozenset[str] = frozenset()


class _Plan(Struct, gc=False):
    """The part of a decision that `Rule.fit_call` has no say in."""

    effects: Sequence[Effect]
    groups: list[Group]
    open: tuple[Rule, ...]
    """The rules that match if their tests on those hold."""
    decisions: dict[object, Decision]
    """By how those tests came out."""


class Policy:
    """Made by `load`. Its answers never change, so threads can share it."""

    def __init__(
        self,
        *,
        rules: Sequence[Rule],
        profiles: Sequence[Profile],
        tools: Sequence[ToolTable],
        unmatched: Verdict,
        narrows: bool,
        imposed: bool,
        settings: Settings,
        signers: Sequence[Sequence[str]],
        models: Mapping[str, ModelSettings],
        panels: Mapping[str, PanelSettings],
        ignored: Sequence[str],
        digest: str,
        place: Place,
        predict: Predict,
    ) -> None:
        self.rules = tuple(rule for rule in rules if not rule.shadow)
        self.shadows = tuple(rule for rule in rules if rule.shadow)
        self.profiles = tuple(profiles)
        """Those that are assigned to some agent."""
        self.unmatched: Verdict = unmatched
        """The verdict on an effect that no rule matches."""
        self.narrows = narrows
        """Whether the base is `strict`."""
        self.settings = settings
        self.signers = tuple(filter(None, signers))
        """Lists of keys' fingerprints. A skill needs a signature by one key of each list."""
        self.models = models
        self.panels = panels
        self.ignored = tuple(ignored)
        """What an untrusted project file asked for and did not get, in sentences."""
        self.hash = digest
        self.grants_anything = any(rule.terms for rule in self.rules)
        self._by_id = {rule.id: rule for rule in self.rules}
        self._demands = {rule.id: rule.demand for rule in self.rules if rule.demand}
        self._seconds = {rule.id: rule.approval_seconds for rule in self.rules if rule.approval_seconds}
        self.binds_approvals = bool(self._demands or self._seconds)
        """Whether any rule has a demand, or shortens the life of a yes."""
        self._imposed = imposed
        """Whether only an untrusted project has chosen the base."""
        self._place = place
        self._predict = predict
        watchers = [watcher for rule in rules for watcher in rule.after]
        self._index = RuleIndex([*rules, *watchers], place)
        self._marking = _kinds(watchers)
        self._looking = _kinds(rule for rule in rules if rule.after)
        self._descriptions = Descriptions(tools, place, predict) if tools else None
        self._plans: dict[object, _Plan] = {}

    def decide(
        self,
        action: Action,
        effects: Sequence[Effect],
        *,
        covers: Sequence[Cover] = (),
        past: Collection[str] = (),
    ) -> Decision:
        """Return the strictest verdict that any of the effects gets.

        `covers` are those of the action's task and all its ancestors. `past` has earlier actions' marks.
        """
        plan = self._plan(action, effects)
        tested = tuple([rule.fit_call(action) for rule in plan.open]) if plan.open else ()
        key = (tested, tuple(covers), frozenset(past)) if covers or past else tested
        decision = plan.decisions.get(key)
        if decision is None:
            if len(plan.decisions) >= _MOST_DECISIONS:
                plan.decisions.clear()
            groups = (
                settled(plan.groups, dict(zip(plan.open, tested, strict=True))) if tested else plan.groups
            )
            decision = plan.decisions[key] = self._weigh(action, plan.effects, groups, covers, past)
        return decision

    def _plan(self, action: Action, effects: Sequence[Effect]) -> _Plan:
        key = None
        if action.tool is not None and len(effects) <= _MOST_EFFECTS:
            key = (action.tool, action.agent, action.server, action.task is None, action.skill, *effects)
            if (plan := self._plans.get(key)) is not None:
                return plan
            effects = tuple(effects)
        groups = self._index.match(action, effects)
        tests = {rule: None for group in groups for rule in group.fits if rule.tests_call}
        plan = _Plan(effects, groups, tuple(tests), {})
        if key is not None and _size(action, effects) <= _MOST_CHARACTERS:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _weigh(
        self,
        action: Action,
        effects: Sequence[Effect],
        groups: list[Group],
        covers: Sequence[Cover],
        past: Collection[str],
    ) -> Decision:
        granted: Collection[int] = ()
        scopes: tuple[Scope, ...] = ()
        if covers:
            granted = set.intersection(*(set(map(id, cover.covered(action, effects))) for cover in covers))
            scopes = tuple(cover.scope for cover in covers)
        profiles = self.profiles and self.profiles_of(action.agent)
        scales = Scales(self.unmatched, self.narrows, profiles, action, past, granted, self._demands)
        verdict, matches, shadow = scales.weigh(groups)
        unclaimed = [group for group in groups if "claimed" not in group.subject.traits]
        if verdict != "deny" and len(unclaimed) < len(groups):
            # Claims could otherwise make up the count of a rule that allows or overrides.
            without = scales.weigh(unclaimed)
            if STRICTNESS[without[0]] > STRICTNESS[verdict]:
                verdict, matches, _ = without
            elif without[0] == "ask":
                demanding = {match.rule: match for match in without[1] if match.demand}
                by_rule = demanding | {match.rule: match for match in matches}
                matches = tuple(by_rule[rule] for rule in sorted(by_rule))
        return Decision(verdict, matches, self.hash, shadow, tuple(sorted(past)) if past else (), scopes)

    def binding(self, action: Action, effects: Sequence[Effect], *, any_call: bool = False) -> list[Match]:
        """The rules that bind an approval of these effects, even where a stricter rule outweighs them.

        With `any_call`, whatever the arguments and the end user are.
        """
        groups = self._plan(action, effects).groups if any_call else self._groups(action, effects)
        if any_call:
            # An override that holds for some calls leaves the rule in force for the others.
            rules = {rule for group in groups for rule in group.fits if not rule.watches}
        else:
            rules = {rule for group in in_force(groups, ()) for rule in group.fits}
        return [
            Match(rule.id, "ask", rule.reason, (), rule.demand)
            for rule in sorted(rules, key=lambda rule: rule.id)
            if not rule.shadow and (rule.demand or rule.approval_seconds)
        ]

    def rule(self, id: str) -> Rule | None:
        """The rule in force with this id. The names of the gate's own verdicts have none."""
        return self._by_id.get(id)

    def approval_seconds(self, rules: Iterable[str]) -> int:
        """How long a yes to these rules lasts."""
        usual = self.settings.approvals.seconds
        return min([usual, *(self._seconds.get(rule, usual) for rule in rules)])

    def marks(self, action: Action, effects: Sequence[Effect]) -> frozenset[str]:
        """What the action leaves for rules over history, once it has gone ahead."""
        for effect in effects:
            if (traits := self._marking.get(effect.kind)) is not None and traits <= effect.traits:
                return frozenset(marks_left(self._groups(action, effects)))
        return _NO_MARKS

    def looks_back(self, action: Action, effects: Sequence[Effect]) -> bool:
        """Whether the marks of earlier actions could matter."""
        for effect in effects:
            if (traits := self._looking.get(effect.kind)) is not None and traits <= effect.traits:
                groups = self._plan(action, effects).groups
                return any(rule.after for group in groups for rule in group.fits)
        return False

    @staticmethod
    def within(mark: str) -> int:
        """For how many seconds a mark counts without a task."""
        return int(mark.partition("s-")[0])

    def _groups(self, action: Action, effects: Sequence[Effect]) -> list[Group]:
        plan = self._plan(action, effects)
        return settled(plan.groups, {rule: rule.fit_call(action) for rule in plan.open})

    def describe(self, action: Action) -> tuple[Effect, ...] | None:
        """A call's effects by the policy's `[[tool]]` tables, the `tool.call` first. None without one."""
        if self._descriptions is None or action.tool is None:
            return None
        return self._descriptions.describe(action, action.tool)

    def predict_call(self, action: Action) -> tuple[Effect, ...]:
        """A call's effects as they are described, or else a plain `tool.call`."""
        if self._descriptions is not None and (described := self.describe(action)):
            return described
        return (Effect("tool.call", None, _NO_TRAITS, (), None, action.tool, None, False),)

    def profiles_of(self, agent: str) -> list[Profile]:
        """All of them apply."""
        names = agent, agent.removeprefix(RELAYED)
        return [each for each in self.profiles if each.agent and any(name_fits(each.agent, n) for n in names)]

    def matching(self, action: Action, effect: Effect, past: Collection[str]) -> list[Rule]:
        """The rules that have a say on an effect, those that a stricter one outweighs too."""
        (group,) = in_force(self._groups(action, [effect]), past)
        return [rule for rule in group.fits if not rule.shadow]

    def readable(self, action: Action) -> Sequence[str]:
        """The path patterns, as written, that the user's allow rules open to this agent's commands."""
        if self._imposed and action.task is not None:
            return []  # Without that project's file, the task's paths alone would be shown.
        patterns: list[str] = []
        for rule in self.rules:
            if rule.verdict != "allow" or rule.source == BUILT_IN_SOURCE or rule.server:
                continue
            # Of all tools, only a pathway runs in the sandbox.
            names_pathway = bool(action.skill and rule.tool and name_fits(rule.tool, action.tool))
            if (
                rule.host
                or rule.target
                or ((rule.tool or rule.args) and not names_pathway)
                or not rule.fit_call(action)
                or (rule.agent and not name_fits(rule.agent, action.agent))
            ):
                continue
            kinds = _kinds([rule])
            if rule.path and any(kind.startswith("file.") for kind in kinds):
                patterns += [each.text for each in rule.path.include]
                patterns += [f"!{each.text}" for each in rule.path.exclude]
            elif (rule.effect or rule.tool) and "file.read" in kinds and not (rule.command or rule.when):
                patterns.append("." if rule.tool or "outside" in rule.unless else "/")
        return list(dict.fromkeys(patterns))

    def granting(self, action: Action, argv: tuple[str, ...], *, loosely: bool = False) -> Rule | None:
        """The rule whose grant a program with these words gets. `loosely` accepts a likely match too.

        Grants never add up, or one rule's secret could reach another's hosts. The narrowest rule wins.
        """
        words = tuple(map(self._place.expand, argv))

        def breadth(rule: Rule) -> tuple[int, bool, str]:
            patterns = rule.command.include if rule.command else ()
            length = max(len(each.words) for each in patterns if each.fit(words, PROGRAM))
            return -length, bool(rule.terms and rule.terms.outside), rule.id

        if loosely:
            ours = [rule for rule in self.rules if rule.terms and rule.command]
            return next((rule for rule in ours if _is_near(rule, words)), None)
        (group,) = in_force(self._groups(action, [Effect("process.exec", argv=argv)]), ())
        fitting = [
            rule for rule, fit in group.fits.items() if rule.terms and fit == EXACT and not rule.shadow
        ]
        return min(fitting, key=breadth, default=None)

    def test(self) -> list[ExampleResult]:
        """Check every example of every rule, the built-in and shadow ones too."""
        rules = (*self.rules, *self.shadows)
        return [result for rule in rules for result in run_examples(rule, self._place, self._predict)]


def _kinds(rules: Iterable[Rule]) -> dict[str, frozenset[str]]:
    """Each kind that any of the rules could match, with the traits that all of those demand."""
    found: dict[str, frozenset[str]] = {}
    for rule in rules:
        for kind in KINDS:
            if not rule.effect or name_fits(rule.effect, kind):
                found[kind] = found.get(kind, rule.when) & rule.when
    return found


def _size(action: Action, effects: Sequence[Effect]) -> int:
    size = len(f"{action.tool}{action.agent}{action.server}")
    for effect in effects:
        size += len(f"{effect.path}{effect.host}{effect.target}{effect.argv or ''}")
    return size


def _is_near(rule: Rule, argv: tuple[str, ...]) -> bool:
    """Whether a pattern fits, or would if the variables that it spells were left unexpanded."""
    patterns = rule.command.include if rule.command else ()
    return bool(rule.command and command_fit(rule.command, argv, PROGRAM) > MAYBE) or any(
        each.words[0].fits(argv[0]) and any("$" in word.text for word in each.words) for each in patterns
    )
