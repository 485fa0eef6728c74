"""A request's records in the ledger. They are also all of its state, so it can be taken up again."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest, operator_action, record_operator_action
from interlock.model.errors import InterlockError

KIND = "ask"


class Note(Struct, frozen=True):
    """What one stage has made of one step. Step 0 is what comes before the plan."""

    stage: str
    step: int
    facts: dict[str, Any]


class Trail:
    def __init__(self, home: Home, id: str, tell: Callable[[Note], None]) -> None:
        self._home, self.id, self._tell = home, id, tell
        self.notes: list[Note] = []

    @classmethod
    def begin(cls, home: Home, place: Place, tell: Callable[[Note], None]) -> "Trail":
        record_operator_action(home, action := operator_action(place, KIND))
        return cls(home, digest(action), tell)

    @classmethod
    def read(cls, home: Home, prefix: str, tell: Callable[[Note], None]) -> "Trail":
        trail = cls(home, home.find(prefix).id, tell)
        for record in home.ledger.of_action(trail.id):
            if record.kind == KIND:
                if record.details is None:
                    raise InterlockError(f"the details of {trail.id[:12]} were erased", hint="Ask anew.")
                facts = record.fields | record.details
                trail.notes.append(Note(facts.pop("stage"), facts.pop("step"), facts))
        if not trail.notes:
            raise InterlockError(
                f"{trail.id[:12]} is not a request", hint="Give the id that `interlock ask` printed first."
            )
        return trail

    def add(self, stage: str, step: int, fields: Mapping[str, Any], /, **details: Any) -> None:
        """`fields` are names and counts. Whatever a person, a model or a command wrote is a detail."""
        self._home.ledger.append(KIND, self.id, {"stage": stage, "step": step, **fields}, details)
        self.notes.append(note := Note(stage, step, {**fields, **details}))
        self._tell(note)

    def of(self, stage: str) -> list[Note]:
        return [note for note in self.notes if note.stage == stage]

    @property
    def tokens(self) -> int:
        return sum(note.facts.get("tokens", 0) for note in self.notes)

    @property
    def steps(self) -> list[dict[str, Any]]:
        """How each step that reached the gate stands."""
        return list({note.step: note.facts for note in self.of("gate")}.values())
