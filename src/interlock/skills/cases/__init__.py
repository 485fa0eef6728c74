"""Tests skills: the user's policy says whether a pathway may be tried, and a scratch gate runs its cases."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from interlock.gate import actions
from interlock.gate.admit import preview, stop_for
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest, new_action, operator
from interlock.gate.rules.policies import policy_for
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.skills import library, results
from interlock.skills.cases.scratch import Scratch, scratch
from interlock.skills.cases.trial import Trial
from interlock.skills.library import Pinned
from interlock.skills.results import Result
from interlock.skills.skill import SkillError


def test(home: Home, place: Place, pinned: Pinned, pathway: str | None = None) -> Iterator[Result]:
    """While a case runs, it has this process's standard descriptors: call this from no server's thread."""
    with _scratch(home, place) as apart:
        yield from _Tester(home, place, apart, pinned).test(pathway)


def test_all(home: Home, place: Place, skills: Mapping[str, Pinned | library.DriftError]) -> Iterator[Result]:
    with _scratch(home, place) as apart:
        for name, each in skills.items():
            if isinstance(each, Pinned):
                yield from _Tester(home, place, apart, each).test(None)
            else:
                yield Result(name, "", "", "fail", f"{each}. {each.hint}", time=actions.now_ms())


def test_folder(home: Home, place: Place, folder: str, pathway: str | None = None) -> Iterator[Result]:
    """Its results are kept under the hash that it will have once it is added."""
    with _scratch(home, place) as apart:
        with apart.workspace() as inside:
            draft = library.add(apart.home, inside, os.path.join(place.cwd, folder), elders=home)
        yield from _Tester(home, place, apart, draft, is_pinned=False).test(pathway)


def _scratch(home: Home, place: Place) -> AbstractContextManager[Scratch]:
    return scratch(home, place, policy_for(home, place).settings)


class _Tester:
    def __init__(
        self, home: Home, place: Place, apart: Scratch, pinned: Pinned, *, is_pinned: bool = True
    ) -> None:
        self._home, self._place, self._apart, self._pinned = home, place, apart, pinned
        self._is_pinned = is_pinned
        self._agent = place.environment.get("INTERLOCK_AGENT") or "local"

    def test(self, only: str | None) -> Iterator[Result]:
        pinned = self._pinned
        if only is not None:
            pinned.skill.pathway(only)
        for name in pinned.skill.pathways if only is None else [only]:
            # A refusal says nothing of the skill, so it leaves the stored results as they were.
            if refusal := self._refusal(name):
                yield Result(pinned.name, name, "", "fail", refusal, time=actions.now_ms())
                continue
            found = []
            for result in self._cases(name):
                found.append(result)
                yield result
            results.keep(self._home, pinned.hash, name, found)

    def _check_not_stopped(self) -> None:
        if stop := stop_for(self._home.store, self._agent):
            raise InterlockError(f"no case may run ({stop.rule})", hint=stop.reason)

    def _refusal(self, name: str) -> str:
        """Why this caller could not start the pathway unasked. Only looked up, so it raises no question."""
        self._check_not_stopped()
        place, pinned, tool = self._place, self._pinned, f"{self._pinned.name}/{name}"
        policy = policy_for(self._home, place)
        try:
            library.verify(pinned)
            library.check_signers(pinned, policy)
        except SkillError as error:
            return f"{error}. {error.hint}"
        # A folder is anyone's code, so an agent that is confined to skills cannot run it this way.
        skill, task = pinned.hash if self._is_pinned else None, place.environment.get("INTERLOCK_TASK")
        action = new_action(place, self._agent, tool=tool, skill=skill, task=task or None)
        decision = preview(self._home, policy, action, [Effect("skill.run", tool=tool)])
        if decision.verdict == "allow":
            return ""
        rules = "; ".join(f"{match.rule}: {match.reason}".removesuffix(": ") for match in decision.matches)
        verb = "denies it" if decision.verdict == "deny" else "wants a person's yes, which no test can give"
        return f"not run, because the policy {verb} ({rules})"

    def _cases(self, name: str) -> Iterator[Result]:
        pinned = self._pinned
        if not (cases := pinned.skill.pathways[name].cases):
            yield Result(pinned.name, name, "", "skip", "it has no case", time=actions.now_ms())
            return
        # The scratch ledger goes with its home, so the real one says that this code was run.
        fields = {"name": pinned.name, "hash": pinned.hash, "pathway": name, "by": operator()}
        self._home.ledger.append("skill-test", digest([fields, os.urandom(16).hex()]), fields)
        for number, case in enumerate(cases, 1):
            self._check_not_stopped()
            start = time.monotonic()
            with self._apart.workspace() as inside:
                verdict = Trial(self._apart.home, inside, pinned, name, case).verdict()
            yield Result(
                pinned.name,
                name,
                case.name or f"case {number}",
                *verdict,
                milliseconds=round((time.monotonic() - start) * 1000),
                time=actions.now_ms(),
            )
