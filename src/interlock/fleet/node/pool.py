"""A node's workers: one at rest, and one more for each order that is running."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from interlock.fleet.node import channel
from interlock.fleet.node.worker import Done, Work

_START = "from interlock.fleet.node.worker import main; main()"
_SPARE_SECONDS = 60
"""How long a worker stays when another one is idle too."""
_LASTING_SECONDS = 0.5
_MOST_ORDERS = 5000
"""Python seldom gives memory back."""


class Worker:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # With a session of its own, it hears nothing from the node's terminal, nor can its commands.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START], stdin=theirs.fileno(), cwd="/", start_new_session=True
            )
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self.orders_left = _MOST_ORDERS
        self.retirement: asyncio.TimerHandle | None = None

    @property
    def is_usable(self) -> bool:
        return self.orders_left > 0 and self._process.poll() is None

    async def carry_out(self, work: Work, streams: Sequence[int]) -> Done | None:
        """None if the worker has died."""
        self.orders_left -= 1
        reader, writer = self._streams = self._streams or await asyncio.open_unix_connection(
            sock=self._socket
        )
        try:
            socket.send_fds(self._socket, [b"\0"], streams)
            writer.write(channel.frame(work))
            done: Done = await channel.received(reader)
        except (OSError, EOFError):
            self.orders_left = 0
            await asyncio.to_thread(self._process.wait)
            return None
        return done

    def signal(self, number: int) -> None:
        self.orders_left = 0  # It could arrive late, and end the next order.
        self._process.send_signal(number)

    def close(self) -> None:
        """It leaves once it has no order."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        (self._streams[1] if self._streams else self._socket).close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)


class Pool:
    def __init__(self, size: int) -> None:
        self._room = asyncio.Semaphore(size)
        self._idle: list[Worker] = []
        self._is_closed = False

    def keep_one_ready(self) -> None:
        if not (self._idle or self._is_closed or self._room.locked()):
            self._idle.append(Worker())

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Worker]:
        loop = asyncio.get_running_loop()
        async with self._room:
            worker = self._take()
            timer = loop.call_later(_LASTING_SECONDS, self.keep_one_ready)
            try:
                yield worker
            finally:
                timer.cancel()
                if worker.is_usable and not self._is_closed:
                    self._idle.append(worker)
                    worker.retirement = loop.call_later(_SPARE_SECONDS, self._retire)
                else:
                    worker.close()
        self.keep_one_ready()

    def _take(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).retirement:
                worker.retirement.cancel()
            if worker.is_usable:
                return worker
            worker.close()
        return Worker()

    def _retire(self) -> None:
        if len(self._idle) > 1:
            self._idle.pop(0).close()

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()
