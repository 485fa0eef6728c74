"""A rule, and how well one effect fits it."""

import hashlib
from typing import Any

from msgspec import Struct

from interlock.model.action import RELAYED, Action
from interlock.model.approval import Demand
from interlock.model.decision import Verdict
from interlock.model.effect import Effect
from interlock.policy.arguments import ArgumentTest, has_only
from interlock.policy.commands import PROGRAM, CommandPattern, as_typed, command_fit
from interlock.policy.costs import Threshold
from interlock.policy.globs import Glob
from interlock.policy.matching import EXACT, NO, Patterns, name_fits
from interlock.policy.paths import Hits, PathPattern
from interlock.policy.risk import Risk, risk_from
from interlock.policy.terms import Terms

UNMATCHED = "unmatched"
"""Stands in a decision for the rule that is missing."""
TASK = "task"
"""Stands in a decision for a task's grant."""
GATE_RULES = frozenset(
    """halted quarantined revoked reserved-name rejected no-decision gateway changed-tool conflict cannot-land
    too-large-to-undo secret-in-stage hidden-path granted-hosts private-address task-budget task-serial
    task-closed task-expired task-unknown task-elsewhere
    destructive-pathway undeclared-effect skill-drift skill-signer skill-secret
    skill-unknown skill-drifted skill-unsigned on-the-client placement""".split()
)
"""The names under which the gate gives verdicts of its own. It acts on them, so no file may use one."""
BUILT_IN_SOURCE = "built-in"
_WORDING = ("reason", "attack", "match", "not_match")


class Subject(Struct, frozen=True, gc=False):
    """All that rules can tell about an effect. Effects with the same subject get the same verdict."""

    kind: str
    traits: frozenset[str]
    argv: tuple[str, ...]
    role: int
    paths: Hits
    host: str | None
    tool: str | None
    target: str | None
    has_path: bool
    reversible: bool

    @property
    def risk(self) -> Risk:
        return risk_from(self.kind, self.traits, self.reversible)


class Step(Struct, frozen=True):
    """Shell text, or else an effect that happens `count` times."""

    text: str
    effect: Effect | None = None
    count: int = 1
    args: dict[str, Any] | None = None
    agent: str | None = None
    server: str | None = None
    user: str | None = None
    node: str | None = None


class Example(Struct, frozen=True):
    """Actions in order, of which the last is judged."""

    steps: tuple[Step, ...]
    should_match: bool


class Rule(Struct, frozen=True, eq=False, kw_only=True):
    id: str
    verdict: Verdict = "ask"
    reason: str = ""
    source: str
    """The name of the file that holds the rule, or `built-in`."""
    locked: bool = False
    overrides: tuple[str, ...] = ()
    attack: tuple[str, ...] = ()
    tightens_only: bool = False
    """Whether an effect that only this rule matches still counts as unmatched."""
    shadow: bool = False
    mark: str = ""
    """What an earlier effect must have left for this rule to count."""
    after: "tuple[Rule, ...]" = ()
    """The rules that leave it."""
    watches: bool = False
    """Whether this is one of those, which leave their `mark` and give no verdict."""
    command: Patterns[CommandPattern] | None
    path: Patterns[PathPattern] | None
    tool: Patterns[Glob] | None
    host: Patterns[Glob] | None
    agent: Patterns[Glob] | None
    effect: Patterns[Glob] | None
    server: Patterns[Glob] | None
    target: Patterns[Glob] | None
    user: Patterns[Glob] | None
    node: Patterns[Glob] | None
    typed: frozenset[str]
    cwd: frozenset[str]
    risk: frozenset[str]
    args: tuple[ArgumentTest, ...]
    when: frozenset[str]
    unless: frozenset[str]
    costs_more_than: Threshold | None = None
    only_args: bool = False
    more_than: int = 0
    examples: tuple[Example, ...] = ()
    terms: Terms | None = None
    demand: Demand | None = None
    approval_seconds: int | None = None
    promotable: bool | None = None
    """True: also for effects that cannot be undone or were not observed. False: never."""
    panel: str | None = None
    panel_decides: bool = False
    stated: dict[str, Any] = {}
    """The rule's table, as its file has it."""

    @property
    def hash(self) -> str:
        """Changes with what the rule matches or demands, but not with its wording, examples or place."""
        import json

        def plain(value: object) -> str:
            return json.dumps(value, sort_keys=True, default=repr)

        keys = {
            key: sorted(set(map(plain, value if isinstance(value, list) else [value])))
            for key, value in self.stated.items()
            if (value or key == "costs_more_than") and key not in _WORDING
        }
        # Trust and the base decide how much of the table holds.
        in_force = self.tightens_only, sorted(self.overrides), bool(self.terms), self.promotable, self.panel
        return hashlib.sha256(plain([keys, in_force]).encode()).hexdigest()

    def fit(self, subject: Subject, agent: str, server: str | None) -> int:
        """By all matchers but those of `fit_call`."""
        paths = subject.paths
        if (
            (self.when and not self.when <= subject.traits)
            or (self.unless and not self.unless.isdisjoint(subject.traits))
            or (self.effect and not name_fits(self.effect, subject.kind))
            or (self.tool and not name_fits(self.tool, subject.tool))
            or (self.host and not name_fits(self.host, subject.host))
            or (self.agent and not self._names(self.agent, agent))
            or (self.server and not name_fits(self.server, server))
            or (self.target and not name_fits(self.target, subject.target))
            or (self.costs_more_than and not self.costs_more_than.is_passed(subject.kind, subject.target))
            or (self.risk and subject.risk not in self.risk)
            or (
                self.path and (paths.isdisjoint(self.path.include) or not paths.isdisjoint(self.path.exclude))
            )
        ):
            return NO
        if self.command:
            fit = command_fit(self.command, subject.argv, subject.role)
        else:
            fit = EXACT if subject.role == PROGRAM else NO
        return NO if self.verdict == "allow" and fit != EXACT else fit

    def _names(self, patterns: Patterns[Glob], name: str) -> bool:
        """A name that a gateway relays brings that name's limits, and none of its rights."""
        if not name.startswith(RELAYED):
            return bool(name_fits(patterns, name))
        relayed = name.removeprefix(RELAYED)
        if self.verdict != "allow" and not self.overrides:
            return bool(name_fits(patterns, name) or name_fits(patterns, relayed))
        return bool(name_fits(patterns, name)) and not any(each.fits(relayed) for each in patterns.exclude)

    @property
    def tests_call(self) -> bool:
        return bool(self.args or self.only_args or self.user or self.node or self.typed or self.cwd)

    def fit_call(self, action: Action) -> int:
        """By what differs between calls. Naming no end user is no way around `user = "!admin"`."""
        if self.user and not self._names(self.user, action.user or ""):
            return NO
        if self.node and not name_fits(self.node, action.node):
            return NO
        if (self.typed and as_typed(action) not in self.typed) or (self.cwd and action.cwd not in self.cwd):
            return NO
        if self.only_args and not has_only(action.args or {}, [test.keys for test in self.args]):
            return NO
        fit = EXACT
        for test in self.args:
            if (tested := test.fit(action.args)) < fit:
                fit = tested
        return NO if self.verdict == "allow" and fit != EXACT else fit
