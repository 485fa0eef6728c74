"""Checks a rule against its own examples."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.policy.index import RuleIndex
from interlock.policy.matching import Place
from interlock.policy.rule import Example, Rule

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
            rule.id, rule.source, each.text, each.should_match, _problem(rule, each, place, predict)
        )
        for each in rule.examples
    ]


def _problem(rule: Rule, example: Example, place: Place, predict: Predict) -> str:
    try:
        effects = predict(example.text) if example.effect is None else [example.effect] * example.count
    except InterlockError as error:
        return f"cannot be judged: {error}"
    if example.agent is None:
        # Shell text cannot say who runs it, so it stands for an agent that the rule is about.
        rule = replace(rule, agent=None)
    action = Action(
        agent=example.agent or "", workspace=place.workspace, cwd=place.workspace, args=example.args
    )
    count = sum(len(members) for fits, members, _ in RuleIndex([rule], place).match(action, effects) if fits)
    if (count > rule.more_than) == example.should_match:
        return ""
    return "should match but does not" if example.should_match else "should not match but does"
