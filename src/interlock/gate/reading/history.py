"""Reads back what happened: each action's story."""

import json
import shlex
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.records import unpack_effects, unpack_matches, unpack_skill
from interlock.gate.stages.judge import summarise
from interlock.ledger import Record
from interlock.model.action import Action
from interlock.model.decision import Match, Verdict
from interlock.model.effect import Effect
from interlock.model.errors import LedgerError
from interlock.model.proposal import Status
from interlock.model.report import Cost, Outcome, Report, Usage

_VERDICTS: dict[str, Verdict] = {"held": "ask", "denied": "deny"}
_UNRUN: dict[str, Outcome] = {"allow": "committed", "ask": "asked", "deny": "denied"}


class Story(Struct, frozen=True):
    """One action, from its row and its records."""

    row: Row
    records: list[Record]

    @property
    def action(self) -> Action | None:
        details = self.records[0].details
        return None if details is None else msgspec.convert(details["action"], Action)

    @property
    def command(self) -> str:
        action = self.action
        return (
            f"(on {action.node}) " * bool(action.node) + self._text(action) if action else "(details erased)"
        )

    def _text(self, action: Action) -> str:
        if action.skill is not None:
            # A gateway knows only the names.
            given = (item for item in (action.args or {}).items() if item[0].isidentifier())
            inputs = ((name, value if isinstance(value, str) else "…") for name, value in given)
            words = (word for name, value in inputs for word in ("--set", f"{name}={value}"))
            return shlex.join(["skill", "run", action.tool or "", *words])
        if action.tool is not None and action.script is None and "tool" not in self.records[0].fields:
            return f"{action.tool} {json.dumps(action.args or {}, ensure_ascii=False)}"
        if action.tool is not None and action.script is None:
            undone = (action.args or {}).get("of", ())
            return " ".join([action.tool, *(id[:12] for id in undone[:3])]) + " …" * (len(undone) > 3)
        command = shlex.join(action.argv) if action.script is None else action.script
        return f"(left running by {self.row.follows[:12]}) {command}" if self.row.follows else command

    @property
    def outcome(self) -> Record | None:
        return next((record for record in reversed(self.records) if record.kind == "outcome"), None)

    @property
    def outcome_name(self) -> Outcome | None:
        """None while the action runs, or if its caller has not said how it ended."""
        if self.outcome is not None:
            name: Outcome = self.outcome.fields["outcome"]
            return name
        return None if self.row.state in ("running", "allowed") else _UNRUN[self.verdict]

    @property
    def _deciding(self) -> Record:
        """The record in which the policy had its last word."""
        stopped = (
            record for record in self.records if record.fields.get("outcome") in (*_VERDICTS, "previewed")
        )
        return next(stopped, self.records[0])

    @property
    def verdict(self) -> Verdict:
        first: Verdict = self.records[0].fields["verdict"]
        return _VERDICTS.get(self._deciding.fields.get("outcome", ""), first)

    @property
    def rules(self) -> list[str]:
        return list(self._deciding.fields["rules"])

    @property
    def certificates(self) -> dict[str, str]:
        """By rule, those that have answered in place of a person."""
        return {rule: id for each in self.records for rule, id in each.fields.get("certificates", {}).items()}

    @property
    def matches(self) -> tuple[Match, ...]:
        return unpack_matches((self._deciding.details or {}).get("matches", ()))

    @property
    def effects(self) -> list[Effect]:
        """The observed ones."""
        return unpack_effects(((self.outcome and self.outcome.details) or {}).get("effects", ()))

    @property
    def cost(self) -> Cost | None:
        """As it stands now, if the action has a price."""
        told = (each.fields["cost"] for each in reversed(self.records) if "cost" in each.fields)
        return next((msgspec.convert(each, Cost) for each in told), None)

    @property
    def status(self) -> Status:
        row = self.row
        lapsed = row.state in ("asked", "approved") and row.expires <= actions.now_ms()
        note = "".join(
            (each.details or {}).get("note", "") for each in self.records if each.kind == "rejection"
        )
        return Status(row.id, "expired" if lapsed else row.state, self.rules, note)

    @property
    def report(self) -> Report:
        outcome = self.outcome
        if outcome is None:
            return Report(
                id=self.row.id, outcome=self.outcome_name or "failed", matches=self.matches, cost=self.cost
            )
        return Report(
            id=self.row.id,
            outcome=outcome.fields["outcome"],
            exit_code=outcome.fields["exit_code"],
            isolation=outcome.fields["isolation"],
            matches=self.matches,
            changes=summarise(self.effects, self.action.workspace if self.action else self.row.workspace),
            reached=tuple((outcome.details or {}).get("hosts", ())),
            interrupted=outcome.fields.get("signal"),
            usage=msgspec.convert(outcome.fields.get("usage"), Usage | None),
            notes=tuple((outcome.details or {}).get("notes", ())),
            skill=unpack_skill(outcome),
            cost=self.cost,
        )


def story(home: Home, row: Row) -> Story:
    records = home.ledger.of_action(row.id)
    if not records:
        raise LedgerError(f"the ledger has no record of {row.id[:12]}", hint="Run `interlock ledger verify`.")
    return Story(row, records)


def stories(home: Home, workspace: str | None = None) -> Iterator[Story]:
    """Newest first."""
    rows = actions.newest(home.store, *(("workspace = ?", [actions.key(workspace)]) if workspace else ()))
    return (story(home, row) for row in rows)
