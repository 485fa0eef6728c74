"""Group commit for coroutines. Import this only where an event loop runs: asyncio is slow to load."""

import asyncio
from collections.abc import Sequence
from typing import Generic

from interlock.store.group import Group, Item, Result


class AwaitedGroup(Generic[Item, Result]):
    """Hands all that one event loop has gathered to a `Group` at once, on the loop's executor."""

    def __init__(self, group: Group[Item, Result]) -> None:
        self._loop = asyncio.get_running_loop()
        self._group = group
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    def is_current(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while batch := [(item, future) for item, future in self._waiting if not future.cancelled()]:
            self._waiting = []
            items = [item for item, _ in batch]
            outcomes: Sequence[Result | BaseException]
            try:
                outcomes = await self._loop.run_in_executor(None, self._group.submit_all, items)
            except Exception as error:  # the executor has shut down
                outcomes = [error] * len(items)
            except asyncio.CancelledError:
                for _, future in (*batch, *self._waiting):
                    future.cancel()
                raise
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, BaseException):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
