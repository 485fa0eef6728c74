"""One proposal on its way through the gate, with the wait for a person, and how actions ended."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from interlock.formats.secrets import scrub
from interlock.gate.calls.door import Door
from interlock.gate.reading.explain import describe_answer
from interlock.mcp.channel import warn
from interlock.model.decision import Answer
from interlock.model.effect import Effect
from interlock.model.proposal import Conclusion, Proposal

POLL_SECONDS = 0.1
_GATHER_SECONDS = 0.02
_WORKED = Conclusion(ok=True)


def describe_failure(error: Exception) -> str:
    text = scrub(f"{error}. {getattr(error, 'hint', '')}".strip())
    warn(f"error: {text}")
    return f"Interlock could not decide, so this has not been done: {text}"


class Petition(Struct):
    """Ends in one call of `allowed` or `refused`, unless it is withdrawn. Most end within `submit`."""

    door: Door
    proposal: Proposal
    effects: Sequence[Effect] | None
    deadline: float
    allowed: Callable[[Answer], None]
    refused: Callable[[str], None]
    waiting: Callable[[Answer], None] | None = None
    again: Callable[[], None] | None = None
    """Stands in for `submit` once the question has been answered."""
    _question: Answer | None = None
    _timer: asyncio.TimerHandle | None = None
    _sitting: asyncio.Task[bool] | None = None

    def submit(self) -> None:
        # On the loop's own thread: a hop to another and back would cost more than the record does.
        try:
            answer = self.door.record(self.proposal, self.effects)
            for_panel = self._sitting is None and self.door.has_panel(answer)
        except Exception as error:
            self.refused(describe_failure(error))
            return
        if answer.verdict == "allow":
            self.allowed(answer)
        elif for_panel:
            self._question, self._sitting = answer, asyncio.create_task(self.door.consult_async(answer))
            self._sitting.add_done_callback(self._after_panel)
        elif answer.verdict == "ask" and time.monotonic() < self.deadline:
            self._question = answer
            self._wait(answer)
        else:
            self._refuse(answer)

    def _after_panel(self, sitting: asyncio.Task[bool]) -> None:
        if not sitting.cancelled() and isinstance(error := sitting.exception(), Exception):
            describe_failure(error)
        if self._question and not sitting.cancelled():
            self._poll(self._question)

    def withdraw(self) -> None:
        if question := self._stop():
            try:
                self.door.withdraw(question.id)
            except Exception as error:
                describe_failure(error)

    def give_up(self) -> None:
        """Wait no longer. The question stays, for a retry."""
        if question := self._stop():
            self._refuse(question)

    def _stop(self) -> Answer | None:
        if self._timer:
            self._timer.cancel()
        question, self._question = self._question, None
        return question

    def _wait(self, question: Answer) -> None:
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll, question)
        if self.waiting:
            self.waiting(question)

    def _poll(self, question: Answer) -> None:
        try:
            row = self.door.own(question.id)
            note = self.door.status(row.id).note if row.state == "rejected" else ""
        except Exception as error:
            self._stop()
            self.refused(describe_failure(error))
            return
        if row.is_pending and time.monotonic() < self.deadline:
            self._wait(question)
        elif row.is_pending:
            self.give_up()
        elif self._stop() and row.state == "rejected":
            said = f" They said: {note}" if note else ""
            self.refused(f"Interlock: a person rejected {row.id[:12]}. This has not been done.{said}")
        else:
            (self.again or self.submit)()

    def _refuse(self, answer: Answer) -> None:
        self.refused("Interlock: " + "\n".join(describe_answer(answer, self.door.place.workspace)))


class Outcomes:
    """Written a moment after the replies, many in one commit, so that no call waits for them."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._due: list[tuple[str, Conclusion]] = []
        self._writing: asyncio.Task[None] | None = None

    def add(self, id: str, problem: str | None = None) -> None:
        self._due.append((id, _WORKED if problem is None else Conclusion(ok=False, note=problem)))
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._due:
            await asyncio.sleep(_GATHER_SECONDS)
            due, self._due = self._due, []
            writes = (self._door.conclude_async(*each) for each in due)
            for error in filter(None, await asyncio.gather(*writes, return_exceptions=True)):
                warn(f"error: an outcome was not recorded: {error}")
        self._writing = None

    async def flush(self) -> None:
        if self._writing:
            await self._writing
