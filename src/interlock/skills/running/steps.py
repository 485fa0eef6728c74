"""Runs a pathway's steps in order on one stage, and checks what they leave.

Each step has a sandbox of its own, whose processes have all ended before the next starts. Its status comes
from outside, so there is no driver or channel inside that a step could tamper with.
"""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from interlock.gate.place import Place
from interlock.model.errors import SandboxError
from interlock.model.report import Product, SkillResult, StepResult, Usage
from interlock.sandbox import confine
from interlock.sandbox.stage.disk import remove_tree
from interlock.sandbox.stage.veil import is_among
from interlock.skills import checks, declared, inputs
from interlock.skills.running.effects import secrets_of, stem
from interlock.skills.running.environment import Surroundings
from interlock.skills.running.products import Aftermath
from interlock.skills.skill import Pathway, Step

MOUNT: Final = f"{os.path.realpath('/run')}/interlock/skill"
_WITH_FOLDER: Final = ("/bin/sh", "-c", 'mkdir -p -- "$0" && exec "$@"')
_MOST_FAILURES: Final = 20


class Execution:
    """One run of one pathway."""

    def __init__(
        self,
        place: Place,
        surroundings: Surroundings,
        folder: str,
        pathway: Pathway,
        values: Mapping[str, str],
        spec: confine.Spec,
    ) -> None:
        self._workspace, self._pathway, self._values = place.workspace, pathway, values
        self._variables = surroundings.for_steps(spec.scratch)
        self._own = inputs.environment(pathway, values, place.workspace, MOUNT)
        self._output = bytearray()
        self._exits: list[confine.Exit] = []
        self._seconds = min(filter(None, (spec.limits.seconds, pathway.timeout)), default=0)
        self._began = time.monotonic()
        secrets = secrets_of((*pathway.secrets, *pathway.optional_secrets))
        lent = {name: value for name, value in spec.loans.variables.items() if name in secrets}
        shared = f"{spec.caches}/skills"  # Always empty, since every run writes to a layer of its own.
        self._spec = replace(
            spec,
            environment=surroundings.for_sandbox(),
            shown=_shown(place, declared.reads(pathway, values), spec.shown),
            loans=confine.Loans(lent, masks=spec.loans.masks, folders={MOUNT: folder}),
            tmp=f"{shared}/tmp",
            caches=shared,
            apart=True,
            pristine=True,
            has_input=False,
        )

    def carry_out(self, result: SkillResult, tree: str) -> tuple[confine.Exit, SkillResult]:
        pathway = self._pathway
        failures = self._run("step", pathway.steps)
        result = replace(result, failed="step" if failures else None)
        for script in pathway.scripts[len(pathway.steps) :]:
            if not failures and (failures := self._run("check", [script])):
                result = replace(result, failed="check")
        hidden = frozenset().union(*(exit.hidden for exit in self._exits))
        if not failures:
            # After the scripts, so that these describe exactly what lands.
            result, failures = self._examine(result, Aftermath(self._workspace, tree, hidden))
        ran = zip(pathway.scripts, self._exits, strict=False)
        result = replace(result, steps=tuple(StepResult(step.path, exit.status) for step, exit in ran))
        usages = [exit.usage or Usage() for exit in self._exits]
        usage = Usage(
            sum(each.milliseconds for each in usages),
            sum(each.cpu_milliseconds for each in usages),
            max(each.peak_memory_bytes for each in usages),
            usages[-1].stage_bytes,
        )
        survivors = sum(exit.survivors for exit in self._exits)
        notes = tuple(failures[:_MOST_FAILURES])
        return replace(self._exits[-1], usage=usage, survivors=survivors, hidden=hidden, notes=notes), result

    def _run(self, kind: str, steps: Sequence[Step]) -> list[str]:
        """They share a /tmp, which nothing before or after them sees. Says what failed."""
        private = f"{self._spec.scratch}/private"
        is_heard = kind == "step" and any(not (each.path or each.script) for each in self._pathway.checks)
        try:
            for step in steps:
                try:
                    spec = replace(
                        self._spec_for(step), private=private, on_output=self._hear if is_heard else None
                    )
                    self._exits.append(exit := confine.run(spec))
                except (SandboxError, OSError) as error:
                    if not self._exits:
                        raise
                    # An error would say that nothing has run.
                    return [f"The {kind} {step.path} could not start: {error}."]
                if self._seconds and time.monotonic() - self._began > self._seconds:
                    self._exits[-1] = replace(exit, hint=None)
                    return [
                        f"The {kind} {step.path} was not done within the run's {self._seconds:g} seconds."
                    ]
                if exit.status or exit.interrupted:
                    return [f"The {kind} {step.path} failed with exit status {exit.status}."]
        finally:
            with suppress(OSError):
                remove_tree(private)
        return []

    def _spec_for(self, step: Step) -> confine.Spec:
        spec, program = self._spec, f"{MOUNT}/{step.path}"
        argv = (*step.interpreter, program)
        if self._exits:
            os.mkdir(scratch := f"{spec.scratch}/step-{len(self._exits)}")
            layers = tuple(replace(each, work=f"{scratch}/{n}") for n, each in enumerate(spec.layers))
            for layer in layers:
                os.mkdir(layer.work)
            spec = replace(spec, scratch=scratch, layers=layers)
        else:
            for folder in filter(None, (declared.path(each, self._values) for each in self._pathway.folders)):
                argv = (*_WITH_FOLDER, folder, *argv)
        left = max(1, math.ceil(self._began + self._seconds - time.monotonic())) if self._seconds else 0
        # With PYTHONSAFEPATH, Python looks neither in the current folder nor beside the script.
        modules = {"PYTHONPATH": ":".join(dict.fromkeys((os.path.dirname(program), MOUNT)))}
        variables = self._variables | modules | self._own
        return replace(spec, argv=argv, variables=variables, limits=replace(spec.limits, seconds=left))

    def _hear(self, output: bytes) -> None:
        if len(self._output) <= checks.MOST_BYTES:
            self._output += output

    def _examine(self, result: SkillResult, left: Aftermath) -> tuple[SkillResult, list[str]]:
        products, failures = [], []
        for name in self._pathway.produces:
            if (path := declared.path(name, self._values)) is None:
                continue
            if digest := left.digest(path):
                products.append(Product(name, digest, path, os.urandom(16).hex()))
            else:
                is_there = left.read(path, 1) is not None
                fault = "was not written by this run, or cannot be read" if is_there else "is missing"
                failures.append(f"The product {path} {fault}.")
        if failures:
            return replace(result, failed="product"), failures
        output, faults = bytes(self._output), []
        for check in self._pathway.checks:
            faults += checks.failures(
                [check], self._values, left.read if check.exists else left.trace, output
            )
        if faults:
            return replace(result, failed="check"), [
                f"A check failed: {fault}." for fault in dict.fromkeys(faults)
            ]
        return replace(result, products=tuple(products)), []


def _shown(place: Place, patterns: Sequence[str], granted: Sequence[str] | None) -> Sequence[str]:
    """What the pathway declares, as far as a task or the policy has `granted` it too."""
    shown: Sequence[str] = place.roots
    if "./" not in patterns:
        from interlock.gate.running.sight import shown_by

        # The folders on the way to what does not exist yet must be there to write in.
        stems = (stem(place.workspace, pattern) for pattern in patterns)
        ways = (f"{path}/*" if is_wild else path for path, is_wild in stems)
        shown = (*shown_by([[patterns]], place), *(path for path in ways if not os.path.lexists(path)))
    if granted is None:
        return shown
    ours, theirs = set(shown), set(granted)
    return sorted({path for path in ours | theirs if is_among(path, ours) and is_among(path, theirs)})
