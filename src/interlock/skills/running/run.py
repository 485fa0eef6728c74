"""Runs one pathway of a pinned skill, as one action through the gate."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.effects.predict import Prediction, predict_touches
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import context_at
from interlock.gate.running import run as gate
from interlock.gate.running.job import Outlook
from interlock.gate.stages.ending import RunError
from interlock.model.action import Action
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.model.report import Report, SkillResult
from interlock.policy import Policy
from interlock.policy.terms import Terms
from interlock.sandbox import confine
from interlock.skills import declared, library
from interlock.skills.inputs import validate
from interlock.skills.running.effects import (
    DESTRUCTIVE,
    effects_of,
    input_paths,
    secrets_of,
    stem,
    undeclared,
)
from interlock.skills.running.environment import Surroundings
from interlock.skills.running.steps import Execution
from interlock.skills.skill import SkillError

if TYPE_CHECKING:
    from interlock.gate.remote.gateway import Gateway
    from interlock.skills.running.priced import Sale


def run(
    home: Home,
    place: Place,
    agent: str,
    pinned: library.Pinned,
    pathway: str,
    inputs: Mapping[str, object],
    *,
    task: str | None = None,
    user: str | None = None,
    gateway: "Gateway | None" = None,
    wait: float = 0,
    dry_run: bool = False,
    on_wait: Callable[[Report], None] = lambda report: None,
) -> Report:
    """The steps write to this process's stdout and stderr. `Report.skill` says how they went.

    Wrong inputs, a missing program or a missing secret raise an InterlockError, and nothing is recorded.
    """
    if place.why_read_only:
        raise SkillError(
            f"no skill runs here: the workspace {place.workspace} {place.why_read_only}",
            hint="Run it in a project's folder, or set INTERLOCK_WORKSPACE.",
        )
    if not (chosen := pinned.skill.pathway(pathway)).steps:
        raise SkillError(
            f"{pinned.name}/{pathway} has no steps", hint="Give it one, and add the skill again."
        )
    values = validate(chosen, inputs, place.workspace, place.cwd)
    # A node's values came from the gateway, so there are none to keep from it.
    if gateway is not None and gateway.node is None:
        from interlock.skills.referred import referring

        gateway = referring(gateway, pinned, pathway, values)
    # The steps start at the root, so an approval holds from any folder.
    place = replace(place, cwd=place.workspace)
    sale = None
    if chosen.price:
        from interlock.skills.running.priced import Sale

        sale = Sale(home, pinned, pathway, values, gateway)

    def deliver(report: Report) -> Report:
        return sale.deliver(report) if sale else report

    with ExitStack() as in_use:
        try:
            report = gate.run(
                home,
                place,
                agent,
                job=_Run(home, place, pinned, pathway, values, in_use, sale),
                task=task,
                user=user,
                gateway=gateway,
                dry_run=dry_run,
                wait=wait,
                on_wait=lambda report: on_wait(deliver(report)),
            )
        except RunError as error:
            with suppress(InterlockError):
                error.report = deliver(error.report)
            raise
    return deliver(report)


def missing_programs(place: Place, programs: Sequence[str]) -> list[str]:
    """Those that a step would not find."""
    return _missing(programs, Surroundings(place), place)


def _missing(programs: Sequence[str], surroundings: Surroundings, place: Place) -> list[str]:
    return [name for name in programs if not confine.find_program(name, surroundings.path, place.workspace)]


class _Run:
    """A pathway with its inputs, as the gate's `Job`."""

    def __init__(
        self,
        home: Home,
        place: Place,
        pinned: library.Pinned,
        name: str,
        values: Mapping[str, str],
        in_use: ExitStack,
        sale: "Sale | None",
    ) -> None:
        self.tool, self.skill, self.args = f"{pinned.name}/{name}", pinned.hash, values
        self._home, self._place, self._pinned, self._in_use = home, place, pinned, in_use
        self._pathway, self._sale = pinned.skill.pathways[name], sale
        self._writes = declared.writes(self._pathway, values)
        self._surroundings = Surroundings(place)

    def foresee(self, policy: Policy, action: Action, *, dry_run: bool) -> Outlook:
        sale = self._sale
        if refusal := self._refusal(policy) or (sale and sale.refusal(self.tool, dry_run=dry_run)):
            started = (Effect("skill.run", tool=self.tool),)
            return Outlook(Prediction(started, frozenset(), frozenset()), objections=(refusal,))
        if missing := _missing(self._pathway.requires, self._surroundings, self._place):
            raise SkillError(
                f"{self.tool} needs programs that are not installed: {', '.join(missing)}",
                hint="Install them. One in the workspace, in /tmp or in a cache does not count.",
            )
        # A dry run has no network and lands nothing, so it is given no secret and can destroy nothing.
        secrets = {} if dry_run else self._secrets()
        prediction = self._predict(secrets)
        asking = (
            *self._ask_for_secrets(policy, action, prediction),
            *[DESTRUCTIVE] * self._pathway.destructive,
        )
        terms, purchase = (
            Terms(secrets, reach=self._pathway.hosts),
            sale.offer(policy, action) if sale else None,
        )
        return Outlook(prediction, terms, () if dry_run else asking, purchase)

    def execute(self, spec: confine.Spec, tree: str) -> tuple[confine.Exit, SkillResult]:
        execution = Execution(
            self._place, self._surroundings, self._pinned.folder, self._pathway, self.args, spec
        )
        carry_out = partial(execution.carry_out, SkillResult(self.tool, self.skill), tree)
        return self._sale.withholding(carry_out) if self._sale else carry_out()

    def undeclared(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        return undeclared(self._place, self._writes, effects)

    def _refusal(self, policy: Policy) -> Match | None:
        self._in_use.close()
        try:
            self._in_use.enter_context(library.using(self._pinned))
            library.check_signers(self._pinned, policy)
        except (library.DriftError, library.SignerError) as error:
            rule = "skill-drift" if isinstance(error, library.DriftError) else "skill-signer"
            return Match(rule, "deny", f"{error}. {error.hint}", ())
        return None

    def _secrets(self) -> dict[str, str]:
        needed, optional = secrets_of(self._pathway.secrets), secrets_of(self._pathway.optional_secrets)
        stored = self._home.secrets() if needed or optional else {}
        for name in needed.values():
            if name not in stored:
                raise SkillError(
                    f"{self.tool} needs a secret that is not stored: {name}",
                    hint=f"A person can run `interlock secret set {name}`.",
                )
        return needed | {variable: name for variable, name in optional.items() if name in stored}

    def _predict(self, secrets: Mapping[str, str]) -> Prediction:
        place, workspace = self._place, self._place.workspace
        given = input_paths(workspace, self._pathway, self.args)
        effects = [
            effect
            for effect in effects_of(workspace, self.tool, self._pathway, self.args)
            if effect.kind != "secret.read" or effect.target in secrets.values()
        ]
        # The agent picks these, so the project's own credentials among them ask as under `run`.
        read = predict_touches(context_at(place, workspace), self.tool, reads=given).effects if given else ()
        effects += (effect for effect in read if effect.kind == "secret.read")
        named = (path for path, is_wild in (stem(workspace, each) for each in self._writes) if not is_wild)
        mentioned = (f"{path}/" if os.path.isdir(path) else path for path in given)
        return Prediction(tuple(dict.fromkeys(effects)), frozenset(named), frozenset(mentioned))

    def _ask_for_secrets(self, policy: Policy, action: Action, prediction: Prediction) -> list[Match]:
        """Adding a skill is no consent. That takes a yes, or a rule that names skill and secret."""
        unasked = tuple(
            effect
            for effect in prediction.effects
            if effect.kind == "secret.read"
            and "declared" in effect.traits
            and not any(
                rule.verdict == "allow" and rule.tool and rule.target
                for rule in policy.matching(action, effect, ())
            )
        )
        if not unasked:
            return []
        names = ", ".join(f'"{effect.target}"' for effect in unasked)
        reason = (
            f"The pathway gets secrets, and can reach {', '.join(self._pathway.hosts) or 'no host'}. "
            f'To stop asking, a person can add an allow rule: effect = "secret.read", tool = "{self.tool}" '
            f"and target = [{names}]."
        )
        return [Match("skill-secret", "ask", reason, unasked)]
