"""Takes one step from its goal to a command that may be proposed. Nothing here can run one."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from interlock.formats.secrets import REDACTED, scrub
from interlock.gate.home import Home
from interlock.gate.reading.explain import describe_effect
from interlock.model.errors import InterlockError, LimitError
from interlock.model.settings import Member
from interlock.policy import Policy
from interlock.review.ask import roles
from interlock.review.ask.agreement import Reading, camps
from interlock.review.ask.site import Past, Site
from interlock.review.ask.trail import Note, Trail
from interlock.review.models import Answer, Failure, Model
from interlock.review.models.results import T

STRIKES = 2
_ROUNDS = 2
"""Of drafts that may fail to agree, for one step."""
_MOST_EFFECTS = 200
_LONGEST_COMMAND = 8000
_EXAMPLE = """\
Nothing was sent anywhere. Add this to policy.toml in Interlock's home, with your own server (docs/ask.md):
  [model.local]
  provider = "openai"
  url = "http://127.0.0.1:8080/v1"
  model = "NAME"
  [panel.drafters]
  model = "local"
  [ask]
  model = "local"
  panel = "drafters\""""


class StoppedError(InterlockError):
    """A stage has refused to go on."""


def require_models(policy: Policy) -> None:
    settings = policy.settings.ask
    if settings.model is None or settings.panel is None:
        lacking = "model" if settings.model is None else "panel"
        raise InterlockError(f"no {lacking} is configured for `interlock ask`", hint=_EXAMPLE)


class Council:
    def __init__(self, home: Home, policy: Policy, site: Site, trail: Trail, most_tokens: int) -> None:
        settings = policy.settings.ask
        self._home, self._models, self._site, self._trail = home, policy.models, site, trail
        self._model, self.panel = settings.model or "", policy.panels[settings.panel or ""]
        self._most_tokens = most_tokens

    @property
    def mark(self) -> str:
        """The `user` of each command, by which any gate keeps this panel from approving it."""
        return f"panel:{self.panel.name}"

    def _ask(
        self,
        questions: Sequence[tuple[str, str]],
        data: Mapping[str, object],
        shape: type[T],
        seconds: float | None = None,
    ) -> list[tuple[dict[str, Any], Answer[T] | Failure]]:
        """Each question is a model's name and its instructions. Each reply comes with its record's fields."""
        if self._trail.tokens >= self._most_tokens:
            raise LimitError(
                f"the request has used {self._trail.tokens:,} tokens, and may use {self._most_tokens:,}",
                hint="Ask for less at once, or raise --max-tokens.",
            )

        async def ask_all() -> list[Answer[T] | Failure]:
            return await asyncio.gather(
                *(
                    Model(self._home, self._models[name]).answer(instructions, data, shape, seconds=seconds)
                    for name, instructions in questions
                )
            )

        told = []
        for (name, instructions), reply in zip(questions, asyncio.run(ask_all()), strict=True):
            tokens = reply.tokens.input + reply.tokens.output
            if tokens <= 0:  # a server that counts nothing must not lift the limit
                tokens = len(f"{instructions}{data}{reply.value}") // 3 if isinstance(reply, Answer) else 0
            told.append(({"model": name, "tokens": tokens}, reply))
        return told

    def consult(
        self, stage: str, step: int, instructions: str, data: Mapping[str, object], shape: type[T]
    ) -> tuple[dict[str, Any], T]:
        """No answer ends the request: a stage that has not spoken has not agreed."""
        [(fields, reply)] = self._ask([(self._model, instructions)], data, shape)
        if isinstance(reply, Failure):
            self._trail.add(stage, step, fields | {"verdict": "failed"}, problem=reply.message)
            raise InterlockError(f"{stage}: {reply.message}", hint=reply.hint)
        return fields, reply.value

    def command_for(self, step: int, data: Mapping[str, object]) -> str:
        sent_back: list[dict[str, str]] = []
        rounds = 0
        while True:
            reading = self._agreed(step, {**data, "sent_back": sent_back})
            if reading is None:
                if (rounds := rounds + 1) == _ROUNDS:
                    raise StoppedError(
                        "the panel could not agree on a command", hint="Say more exactly what is to be done."
                    )
                sent_back.append(
                    {"reason": "The drafts differed in their effects. Write the most usual one."}
                )
                continue
            case = {**data, "command": reading.command, "effects": self._described(reading)}
            if (objection := self._warden(step, reading, case)) is None:
                self._audit(step, reading, case)
                return reading.command
            if len(self._strikes()) >= STRIKES:
                raise StoppedError(
                    "the warden has sent two drafts back",
                    hint="Ask for something narrower, or give your own command to `interlock run`.",
                )
            sent_back.append({"command": reading.command, "reason": objection})

    def _strikes(self) -> list[Note]:
        return [note for note in self._trail.of("warden") if note.facts["verdict"] == "strike"]

    def _described(self, reading: Reading) -> list[dict[str, object]]:
        """The many deletions of one glob must not push a rarer effect out of sight."""
        kinds: dict[str, dict[str, None]] = {}
        for effect in reading.effects:
            kinds.setdefault(effect.kind, {})[describe_effect(effect, self._site.workspace)] = None
        return [
            {"kind": kind, "count": len(lines), "first": "\n".join(list(lines)[:_MOST_EFFECTS])}
            for kind, lines in kinds.items()
        ]

    def _agreed(self, step: int, data: Mapping[str, object]) -> Reading | None:
        panel = self.panel
        questions = [(each.model, roles.member(each.angle)) for each in panel.members]
        replies = self._ask(questions, data, roles.Draft, panel.seconds)
        drafts = {
            member.name: reading
            for member, (fields, reply) in zip(panel.members, replies, strict=True)
            if (reading := self._take(step, member, fields, reply))
        }
        failures = [reply for _, reply in replies if isinstance(reply, Failure)]
        if len(panel.members) - len(failures) < panel.quorum:
            raise InterlockError(f"too few members answered: {failures[0].message}", hint=failures[0].hint)
        names, readings = list(drafts), list(drafts.values())
        first, second, *_ = camps(readings) + [[], []]  # noqa: RUF005 (unpacked, they would have no type)
        chosen = None
        if len(first) >= panel.quorum and len(first) > len(second):
            chosen = min((readings[place] for place in first), key=lambda each: len(each.command))
        fields = {
            "verdict": "agreed" if chosen else "split",
            "members": [names[place] for place in first],
            "of": len(panel.members),
            "quorum": panel.quorum,
        }
        self._trail.add("agreement", step, fields, command=chosen and chosen.command)
        return chosen

    def _take(
        self, step: int, member: Member, fields: dict[str, Any], reply: Answer[roles.Draft] | Failure
    ) -> Reading | None:
        command, reading = "", None
        if isinstance(reply, Failure):
            problem = reply.message
        elif not (problem := _flaw(command := reply.value.command.strip())):
            try:
                reading = self._site.read(command)
            except LimitError as error:
                problem = str(error)
        if reading and any("syntax error" in (each.target or "") for each in reading.effects):
            reading, problem = None, "it is not valid bash"
        fields = fields | {"member": member.name, "verdict": "drafted" if reading else "failed"}
        effects = self._described(reading) if reading else []
        self._trail.add("draft", step, fields, command=scrub(command), effects=effects, problem=problem)
        return reading

    def _warden(self, step: int, reading: Reading, case: Mapping[str, object]) -> str | None:
        """Its objection. No model is asked about what is settled already."""
        fields: dict[str, Any] = {}
        essence = reading.essence
        if denial := self._site.denial(reading.command, self.mark):
            fields = {"rules": [match.rule for match in denial]}
            is_risky, reason = True, f"The policy denies it ({denial[0].rule}). {denial[0].reason}".strip()
        elif any(self._site.read(note.facts["command"]).essence == essence for note in self._strikes()):
            is_risky, reason = True, "It does the same as the draft that was sent back."
        else:
            fields, risk = self.consult("warden", step, roles.WARDEN, case, roles.Risk)
            is_risky, reason = risk.risk != "acceptable", risk.reason
        verdict = "strike" if is_risky else "passed"
        self._trail.add("warden", step, fields | {"verdict": verdict}, command=reading.command, reason=reason)
        return reason if is_risky else None

    def _audit(self, step: int, reading: Reading, case: Mapping[str, object]) -> None:
        site, fields = self._site, dict[str, Any]()
        history = site.history()
        reason = self._repetition(reading, history)
        if not (is_refused := bool(reason)):
            task = site.task and {"goal": site.goal, "actions": history}
            fields, audit = self.consult("auditor", step, roles.AUDITOR, {**case, "task": task}, roles.Audit)
            is_refused, reason = audit.finding != "consistent", audit.reason
        fields |= {"verdict": "refused" if is_refused else "passed", "history": len(history)}
        self._trail.add("auditor", step, fields, command=reading.command, reason=reason)
        if is_refused:
            raise StoppedError(
                "the auditor has refused the command", hint="If it is right, give it to `interlock run`."
            )

    def _repetition(self, reading: Reading, history: Sequence[Past]) -> str:
        site, essence = self._site, reading.essence
        for past in history:
            if (
                past.state == "rejected"
                and past.node == site.node
                and site.read(past.command).essence == essence
            ):
                return f"A person has rejected the same in this task. {past.note}".strip()
        for last in self._trail.steps[-1:]:
            if last["command"] == reading.command:
                return "It is the command of the step before."
        return ""


def _flaw(command: str) -> str:
    if not command:
        return "the member declined"
    if len(command) > _LONGEST_COMMAND:
        return f"it has more than {_LONGEST_COMMAND:,} characters"
    if REDACTED in command or scrub(command) != command:
        return "it holds a secret, or text that was withheld as one"
    if not command.replace("\n", "").replace("\t", "").isprintable():
        return "it holds characters that a person could not see"
    return "it is Markdown" if command.startswith("`") else ""
