"""A rule, and how well one effect fits it."""

from typing import Any

from msgspec import Struct

from interlock.model.decision import Verdict
from interlock.model.effect import Effect
from interlock.policy.arguments import ArgumentTest
from interlock.policy.commands import PROGRAM, CommandPattern, command_fit
from interlock.policy.globs import Glob
from interlock.policy.matching import EXACT, NO, Patterns, name_fits
from interlock.policy.paths import Hits, PathPattern
from interlock.policy.terms import Terms

UNMATCHED = "unmatched"
"""Stands in a decision for the rule that is missing."""


class Subject(Struct, frozen=True, gc=False):
    """All that rules can tell about an effect. Effects with the same subject get the same verdict."""

    kind: str
    traits: frozenset[str]
    argv: tuple[str, ...]
    role: int
    paths: Hits
    host: str | None
    tool: str | None


class Example(Struct, frozen=True):
    """Shell text, or else an effect that happens `count` times."""

    text: str
    should_match: bool
    effect: Effect | None = None
    count: int = 1
    args: dict[str, Any] | None = None
    agent: str | None = None


class Rule(Struct, frozen=True, eq=False, kw_only=True):
    id: str
    verdict: Verdict
    reason: str
    source: str
    """The name of the file that holds the rule, or `built-in`."""
    locked: bool
    overrides: tuple[str, ...]
    attack: tuple[str, ...]
    tightens_only: bool = False
    """Whether an effect that only this rule matches still counts as unmatched."""
    command: Patterns[CommandPattern] | None
    path: Patterns[PathPattern] | None
    tool: Patterns[Glob] | None
    host: Patterns[Glob] | None
    agent: Patterns[Glob] | None
    effect: Patterns[Glob] | None
    args: tuple[ArgumentTest, ...]
    when: frozenset[str]
    unless: frozenset[str]
    more_than: int
    examples: tuple[Example, ...]
    terms: Terms | None = None

    def fit(self, subject: Subject, agent: str, args: dict[str, Any] | None) -> int:
        paths = subject.paths
        if (
            (self.when and not self.when <= subject.traits)
            or (self.unless and not self.unless.isdisjoint(subject.traits))
            or (self.effect and not name_fits(self.effect, subject.kind))
            or (self.tool and not name_fits(self.tool, subject.tool))
            or (self.host and not name_fits(self.host, subject.host))
            or (self.agent and not name_fits(self.agent, agent))
            or (
                self.path and (paths.isdisjoint(self.path.include) or not paths.isdisjoint(self.path.exclude))
            )
        ):
            return NO
        if self.command:
            fit = command_fit(self.command, subject.argv, subject.role)
        else:
            fit = EXACT if subject.role == PROGRAM else NO
        for test in self.args:
            fit = min(fit, test.fit(args))
        return NO if self.verdict == "allow" and fit != EXACT else fit
