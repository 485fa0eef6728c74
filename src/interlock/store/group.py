"""Group commit without a background thread: one of the waiting callers does the work of all."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from interlock.model.errors import LedgerError
from interlock.store.patience import WouldWaitError, may_wait

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Ticket(Generic[Item, Result]):
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.outcomes: Sequence[Result | BaseException] | None = None


class Group(Generic[Item, Result]):
    """Gathers the items of concurrent callers into batches for `flush`, which gives one outcome each."""

    def __init__(self, flush: Callable[[list[Item]], Sequence[Result | BaseException]]) -> None:
        self._flush = flush
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: list[_Ticket[Item, Result]] = []
        self._leader: _Ticket[Item, Result] | None = None
        self._process = os.getpid()

    def submit(self, item: Item) -> Result:
        (outcome,) = self.submit_all([item])
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def submit_all(self, items: Sequence[Item]) -> Sequence[Result | BaseException]:
        if self._process != os.getpid():  # the callers that were waiting at a fork are the parent's
            self._reset()
        ticket: _Ticket[Item, Result] = _Ticket(items)
        batch: list[_Ticket[Item, Result]] = []
        try:
            with self._lock:
                # Nor may it lead others, or they would share its refusal.
                if (self._leader or self._waiting) and not may_wait.get():
                    raise WouldWaitError
                self._waiting.append(ticket)
                while self._leader and ticket.outcomes is None:
                    self._changed.wait()
                if ticket.outcomes is not None:
                    return ticket.outcomes
                self._leader, batch, self._waiting = ticket, self._waiting, []
            self._serve(batch)
            assert ticket.outcomes is not None
            return ticket.outcomes
        finally:
            self._leave(ticket, batch)

    def _serve(self, batch: list[_Ticket[Item, Result]]) -> None:
        items = [item for ticket in batch for item in ticket.items]
        try:
            outcomes = self._flush(items)
        except Exception as error:
            outcomes = [error] * len(items)
        start = 0
        for ticket in batch:
            ticket.outcomes = outcomes[start : start + len(ticket.items)]
            start += len(ticket.items)

    def _leave(self, own: _Ticket[Item, Result], batch: list[_Ticket[Item, Result]]) -> None:
        """Runs after Ctrl-C too, which must leave neither a caller waiting nor its item queued."""
        with self._lock:
            if self._leader is own:
                for ticket in batch:
                    if ticket.outcomes is None:
                        error = LedgerError(
                            "a write was interrupted and may not have been stored",
                            hint="See `interlock log`, then try again.",
                        )
                        ticket.outcomes = [error] * len(ticket.items)
                self._leader = None
                if self._waiting or len(batch) != 1:
                    self._changed.notify_all()
            elif own.outcomes is None and own in self._waiting:
                self._waiting.remove(own)
