"""What the gateway's hub and a node's dialler have in common: the places where other parts plug in."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from interlock.fleet.link.link import Handlers, Link, LinkLostError
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import LedgerError

_log = logging.getLogger(__name__)


def _complain(what: str, error: BaseException) -> None:
    if isinstance(error, LedgerError):  # A database that is away is no fault in the code.
        _log.warning("%s: %s", what, error)
    else:
        _log.error(what, exc_info=error)


class End:
    def __init__(self, place: Place) -> None:
        self.place, self.home = place, Home.of(place)
        self.handlers = Handlers()
        self.on_up: list[Callable[[Link], object]] = []
        self.on_down: list[Callable[[Link], object]] = []
        """Functions that do not block, or coroutines. A node's old link goes down before its next is up."""
        self.alongside: list[Callable[[], Coroutine[Any, Any, None]]] = []
        """Each runs from the start, and is cancelled at the end."""
        self._tasks: set[asyncio.Future[Any]] = set()

    def spawn(self, work: Awaitable[object]) -> asyncio.Future[Any]:
        """A task that is cancelled at the end. Its failure is logged, unless that is a lost link."""
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Future[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, LinkLostError):
            _complain("a task failed", error)

    def _announce(self, listeners: Sequence[Callable[[Link], object]], link: Link) -> None:
        for listener in listeners:
            try:
                if inspect.isawaitable(result := listener(link)):
                    self.spawn(result)
            except Exception as error:
                _complain("a listener failed", error)

    def _start_tasks(self) -> None:
        for work in self.alongside:
            self.spawn(work())

    async def _end_tasks(self) -> None:
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
