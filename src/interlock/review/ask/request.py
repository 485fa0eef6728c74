"""One request from its words to its end: triage, then a plan, a command and the gate for each step."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from interlock.formats.secrets import REDACTED, scrub
from interlock.model.errors import InterlockError, LimitError
from interlock.review.ask import roles
from interlock.review.ask.council import Council, StoppedError
from interlock.review.ask.site import AGENT, Site
from interlock.review.ask.trail import Trail
from interlock.review.models import scrubbed

MOST_CHARACTERS = 8000
MOST_OUTPUT = 4000
WAITING = ("asked", "held")
_QUESTION = r"interlock: (?:\S+: )?(?:asked|held) [0-9a-f]{12}\. .*\n(?:  .*\n)*"
"""It says that nothing was applied, which is no longer true by the time that a model reads the output."""

Execute = Callable[[str], Mapping[str, Any]]
"""Gives a command to the gate. Returns what `run --report` has, and the `output`."""


def check_intent(intent: str) -> str:
    if not (intent := intent.removeprefix("\ufeff").strip()):
        raise InterlockError(
            "the request is empty", hint='Say what you want: interlock ask "free some space"'
        )
    if len(intent) > MOST_CHARACTERS:
        raise LimitError(
            f"a request has at most {MOST_CHARACTERS:,} characters",
            hint="Put the rest in a file, and name it.",
        )
    return intent


def _excerpt(output: str) -> str:
    """Scrubbed before it is cut, since half of a secret would not be recognised."""
    text, half = scrubbed(re.sub(_QUESTION, "", output)), MOST_OUTPUT // 2
    if len(text) <= MOST_OUTPUT:
        return text
    return f"{text[:half]}\n[the middle is left out]\n{text[-half:]}"


class Request:
    def __init__(self, site: Site, council: Council, trail: Trail, execute: Execute, most_steps: int) -> None:
        self._site, self._council, self._trail = site, council, trail
        self._execute, self._most_steps = execute, most_steps

    def begin(self, intent: str, *, is_placed: bool, **terms: Any) -> None:
        """Unless it `is_placed`, the intent may name a node. `terms` are kept for `resume`."""
        site, trail = self._site, self._trail
        fields = {"agent": AGENT, "panel": self._council.panel.name, "task": site.task}
        trail.add("request", 0, fields, intent=scrub(intent), **terms)

        def work() -> None:
            fields, triage = self._council.consult(
                "triage", 0, roles.TRIAGE, {"request": intent}, roles.Triage
            )
            trail.add(
                "triage", 0, fields | {"verdict": triage.kind}, reply=triage.reply, machine=triage.machine
            )
            if triage.kind != "work":
                return self._end("answered" if triage.kind == "answer" else "unclear", answer=triage.reply)
            if not is_placed:
                site.follow(intent, triage.machine)
            return self._go_on()

        self._to_its_end(work)

    def resume(self, wait: float) -> None:
        """The step that awaited a person goes on with the very command that they saw."""
        *earlier, last = self._trail.steps
        number = len(earlier) + 1

        def work() -> None:
            # A held command has run already. Only a gateway's `approved` needs it proposed again.
            is_held = last["outcome"] == "held"
            state = self._site.state_of(last["ran"], wait * is_held)
            if not is_held and state != "rejected":  # proposed again, it finds its answer or waits for one
                state = "approved"
            if state == "approved" and REDACTED in last["command"]:
                raise InterlockError(
                    "the ledger has kept only part of the command", hint="Ask again, with --wait."
                )
            if state == "approved":
                self._run(number, last["goal"], last["command"])
            elif state != "held":
                outcome = "committed" if state == "committed" else "denied"
                reviewed = "\n[A person has reviewed the changes, and may have left some out.]"
                output = last["output"] + reviewed * is_held
                self._note(number, {**last, "outcome": outcome, "id": last["ran"], "output": output})
            self._go_on()

        self._to_its_end(work)

    def _to_its_end(self, work: Callable[[], None]) -> None:
        try:
            work()
        except StoppedError as error:
            self._end("stopped", problem=str(error), hint=error.hint)
        except (InterlockError, OSError) as error:
            self._end("failed", problem=str(error), hint=getattr(error, "hint", ""))
        except KeyboardInterrupt:
            self._end("interrupted")

    def _end(self, outcome: str, **details: str) -> None:
        self._trail.add(
            "end", len(self._trail.steps), {"outcome": outcome, "node": self._site.node}, **details
        )

    def _go_on(self) -> None:
        trail = self._trail
        while True:
            steps = trail.steps
            if steps and (outcome := _halt(steps[-1])):
                return self._end(outcome)
            number, left = len(steps) + 1, self._most_steps - len(steps)
            data = {
                "request": trail.notes[0].facts["intent"],
                "machine": self._site.description,
                "done": [
                    {name: step[name] for name in ("goal", "command", "exit_code", "changed", "output")}
                    for step in steps
                ],
            }
            fields, plan = self._council.consult(
                "reasoner", number, roles.REASONER, {**data, "steps_left": max(left, 0)}, roles.Plan
            )
            trail.add(
                "reasoner", number, fields | {"verdict": "planned"}, plan=plan.steps, summary=plan.summary
            )
            if not plan.steps:
                outcome = "unfulfilled" if not plan.fulfilled else "done" if steps else "answered"
                return self._end(outcome, answer=plan.summary)
            if left <= 0:
                raise LimitError(
                    f"the plan needs more than {self._most_steps} step{'s' * (self._most_steps != 1)}",
                    hint="Ask for less at once, or raise --max-steps.",
                )
            goal = plan.steps[0]
            self._run(number, goal, self._council.command_for(number, {**data, "step": goal}))

    def _run(self, number: int, goal: str, command: str) -> None:
        report = self._execute(command)
        changed = {verb: len(paths) for verb, paths in report["changes"].items() if paths}
        more = {"goal": goal, "command": command, "changed": changed, "output": _excerpt(report["output"])}
        self._note(number, {**report, **more})

    def _note(self, number: int, step: Mapping[str, Any]) -> None:
        fields = {"ran": step["id"]} | {
            name: step[name] for name in ("outcome", "exit_code", "rules", "changed")
        }
        self._trail.add(
            "gate", number, fields, **{name: step[name] for name in ("goal", "command", "output")}
        )


def _halt(step: Mapping[str, Any]) -> str | None:
    """The gate's no is final: no model gets to look for a way around it."""
    outcome: str = step["outcome"]
    # Later steps would build on changes that a dry run has thrown away.
    goes_on = outcome == "committed" or (outcome == "previewed" and not step["changed"])
    return None if goes_on else outcome
