"""Hears what `Transaction.signal` sends. Import this only where an event loop runs."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

from interlock.model.errors import LedgerError
from interlock.store import address, bells
from interlock.store.store import Store

_LOOK_SECONDS = 1.0
"""For a writer that died between its commit and its ring."""
_RETRY_SECONDS = 0.2


class Signal(NamedTuple):
    topic: str
    payload: str


MISSED = Signal("", "")
"""Signals may have been missed: read the tables again."""


async def listen(store: Store, *topics: str) -> AsyncGenerator[Signal, None]:
    """`MISSED` as soon as it is listening, then these topics' signals in the order of their commits.

    It outlasts any failure of the database, and says `MISSED` again afterwards. Each call holds a connection.
    """
    while True:
        with suppress(LedgerError, OSError):
            if where := address.read(store.home):
                from interlock.store.postgres.notifications import heard

                source = heard(where)
            else:
                source = _heard(store)
            async with aclosing(source):
                async for text in source:
                    if text is None:
                        yield MISSED
                    elif (signal := Signal(*text.split("\n", 1))).topic in topics:
                        yield signal
        await asyncio.sleep(_RETRY_SECONDS)


async def _heard(store: Store) -> AsyncGenerator[str | None, None]:
    if not store.query("SELECT 1 FROM sqlite_master WHERE name = 'signals'"):
        await asyncio.to_thread(store.write, lambda tx: tx.execute(bells.TABLE))
    loop, rung = asyncio.get_running_loop(), asyncio.Event()

    def answer(bell: int) -> None:
        with suppress(BlockingIOError):
            os.read(bell, 1 << 16)
        rung.set()

    with bells.hung(store.home) as bell:
        loop.add_reader(bell, answer, bell)
        try:
            ((last,),) = store.query("SELECT COALESCE(MAX(id), 0) FROM signals")
            yield None
            while True:
                timer = loop.call_later(_LOOK_SECONDS, rung.set)
                await rung.wait()
                timer.cancel()
                rung.clear()
                for id, text in store.query("SELECT id, text FROM signals WHERE id > ? ORDER BY id", (last,)):
                    if id != last + 1:
                        yield None
                    last = id
                    yield text
        finally:
            loop.remove_reader(bell)
