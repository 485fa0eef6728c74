"""Checks a rule against its own examples."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.policy.index import Group, RuleIndex, settled
from interlock.policy.matching import Place
from interlock.policy.rule import Example, Rule, Step
from interlock.policy.weighing import in_force, marks_left

Predict = Callable[[str], Sequence[Effect]]


class ExampleResult(Struct, frozen=True):
    rule: str
    source: str
    example: str
    should_match: bool
    problem: str
    """What went wrong, or nothing."""

    @property
    def passed(self) -> bool:
        return not self.problem


def run_examples(rule: Rule, place: Place, predict: Predict) -> list[ExampleResult]:
    return [
        ExampleResult(
            rule.id,
            rule.source,
            ", then ".join(step.text for step in each.steps),
            each.should_match,
            _problem(rule, each, place, predict),
        )
        for each in rule.examples
    ]


def _problem(rule: Rule, example: Example, place: Place, predict: Predict) -> str:
    past: set[str] = set()
    matches = False
    for step in example.steps:
        try:
            effects = predict(step.text) if step.effect is None else [step.effect] * step.count
        except InterlockError as error:
            return f"cannot be judged: {error}"
        groups = _groups([rule, *rule.after], step, effects, place)
        matches = any(group.fits for group in in_force(groups, past))
        past.update(marks_left(groups))
    if matches == example.should_match:
        return ""
    return "should match but does not" if example.should_match else "should not match but does"


def _groups(rules: list[Rule], step: Step, effects: Sequence[Effect], place: Place) -> list[Group]:
    # Shell text cannot say who runs it, so it stands for whomever the rule is about.
    unsaid = {key: None for key in ("agent", "server", "user", "node") if getattr(step, key) is None}
    rules = [replace(rule, overrides=(), cwd=frozenset(), **unsaid) for rule in rules]
    action = Action(
        agent=step.agent or "",
        workspace=place.workspace,
        cwd=place.workspace,
        script=step.text if step.effect is None else None,
        argv=() if step.effect is None else step.effect.argv,
        args=step.args,
        server=step.server,
        user=step.user,
        node=step.node,
    )
    groups = RuleIndex(rules, place).match(action, effects)
    return settled(groups, {rule: rule.fit_call(action) for rule in rules})
