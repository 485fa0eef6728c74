"""An order's three standard streams, between its command and the link."""

import asyncio
import fcntl
import hashlib
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from interlock.fleet.envelope import MOST_SIGNED_INPUT, EnvelopeError, Order
from interlock.fleet.messages import CHUNK_BYTES, Input, Output, Received
from interlock.fleet.vault import Vault

MOST_WAITING_BYTES = 4 << 20
_COLLECTING_SECONDS = 120


class Inflow:
    """Standard input."""

    def __init__(self, order: Order) -> None:
        self._digest = order.stdin
        self._offset, self._collected = 0, bytearray()
        self._is_whole = asyncio.Event()
        self._turn, self._room = asyncio.Lock(), asyncio.Event()
        self.source, sink = os.pipe()
        os.set_blocking(sink, False)
        self._sink: int | None = sink
        if not (order.stdin or order.streams):
            self.close()

    async def take(self, message: Input) -> Received:
        async with self._turn:
            if self._sink is not None and not self._is_whole.is_set() and message.offset <= self._offset:
                data = message.data[self._offset - message.offset :]
                self._offset += len(data)
                if self._digest:
                    self._collected += data
                else:
                    await self._write(data)
                if message.end or len(self._collected) > MOST_SIGNED_INPUT:
                    self._is_whole.set()
                    if not self._digest:
                        self.close()
            return Received(offset=self._offset, closed=self._sink is None or self._is_whole.is_set())

    async def check(self) -> None:
        """Input that the order vouches for must all be there before the command sees any."""
        if self._digest:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_whole.wait(), _COLLECTING_SECONDS)
            self._is_whole.set()
            is_too_long = len(self._collected) > MOST_SIGNED_INPUT
            if is_too_long or hashlib.sha256(self._collected).hexdigest() != self._digest:
                raise EnvelopeError(
                    "changed",
                    "the input is not the one that the order names",
                    hint=f"It must all arrive, and be at most {MOST_SIGNED_INPUT >> 20} MiB.",
                )

    async def pour(self) -> None:
        if self._digest:
            await self._write(bytes(self._collected))
            self.close()

    async def _write(self, data: bytes) -> None:
        rest, loop = memoryview(data), asyncio.get_running_loop()
        while rest and self._sink is not None:
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BlockingIOError:
                self._room.clear()
                loop.add_writer(self._sink, self._room.set)
                await self._room.wait()
                if self._sink is not None:
                    loop.remove_writer(self._sink)

    def close(self) -> None:
        if self._sink is not None:
            asyncio.get_running_loop().remove_writer(self._sink)
            os.close(self._sink)
            self._sink = None
            self._room.set()


class Outflow:
    """Standard output and error, scrubbed. A slow reader holds the command up, but a lost link does not."""

    def __init__(self, run: str, vault: Callable[[], Vault], is_linked: Callable[[], bool]) -> None:
        self._run, self._vault, self._is_linked = run, vault, is_linked
        pipes = os.pipe(), os.pipe()
        self.sinks = [sink for _, sink in pipes]
        self._sources: dict[Literal[1, 2], int] = {1: pipes[0][0], 2: pipes[1][0]}
        for source in self._sources.values():
            os.set_blocking(source, False)
        self._waiting: deque[Output] = deque()
        self._bytes = self.chunks = self.dropped = self._unheard = 0
        self._has_ended = self._is_closed = False
        self._wake, self._news = asyncio.Event(), asyncio.Event()

    def end(self) -> None:
        """The command has, so all that it wrote is in the pipes."""
        self._has_ended = True
        self._wake.set()

    def shut(self, streams: int) -> None:
        """Whoever writes to these next meets a broken pipe, as in a local run."""
        self._unheard |= streams
        self._wake.set()

    async def pump(self) -> None:
        scrubbers = {}
        try:
            while True:
                for stream in [each for each in self._sources if each & self._unheard]:
                    os.close(self._sources.pop(stream))
                await self._readable()
                is_last = self._has_ended
                for stream, source in self._sources.items():
                    if data := _all_there(source):
                        if stream not in scrubbers:
                            vault = await asyncio.to_thread(self._vault)
                            scrubbers[stream] = vault.output("stdout" if stream == 1 else "stderr")
                        self._queue(stream, await asyncio.to_thread(scrubbers[stream].feed, data))
                if is_last:
                    break
            for stream, scrubber in scrubbers.items():
                self._queue(stream, await asyncio.to_thread(scrubber.close))
        finally:
            self._is_closed = True
            self._news.set()
            for source in self._sources.values():
                _discard(source)

    async def _readable(self) -> None:
        loop = asyncio.get_running_loop()
        while self._bytes > MOST_WAITING_BYTES and self._is_linked() and not self._has_ended:
            self._wake.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), 1)
        if self._has_ended:
            return
        self._wake.clear()
        for source in self._sources.values():
            loop.add_reader(source, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            for source in self._sources.values():
                loop.remove_reader(source)

    def _queue(self, stream: Literal[1, 2], data: bytes) -> None:
        # Once there is a gap, the rest goes too: what arrives is always the true beginning.
        if self.dropped or (self._bytes > MOST_WAITING_BYTES and not self._is_linked()):
            self.dropped += len(data)
            return
        self._bytes += len(data)
        # Each message costs the gateway a durable write, so what has piled up goes as one.
        if self._waiting and self._waiting[-1].stream == stream:
            data = self._waiting.pop().data + data
            self.chunks -= 1
        for start in range(0, len(data), CHUNK_BYTES):
            piece = data[start : start + CHUNK_BYTES]
            self._waiting.append(Output(run=self._run, number=self.chunks, stream=stream, data=piece))
            self.chunks += 1
        self._news.set()

    async def next(self) -> Output | None:
        """None after the last."""
        while not self._waiting and not self._is_closed:
            self._news.clear()
            await self._news.wait()
        if not self._waiting:
            return None
        self._bytes -= len((output := self._waiting.popleft()).data)
        self._wake.set()
        return output


def _all_there(source: int) -> bytes:
    try:
        return os.read(source, fcntl.fcntl(source, fcntl.F_GETPIPE_SZ))
    except BlockingIOError:
        return b""


def _discard(source: int) -> None:
    """What the command has left running must not die of a closed pipe."""
    loop = asyncio.get_running_loop()

    def drain() -> None:
        with suppress(BlockingIOError):
            if not os.read(source, CHUNK_BYTES):
                loop.remove_reader(source)
                os.close(source)

    loop.add_reader(source, drain)
