"""Feeds a process and collects its output, in bounded memory."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable
from typing import IO

_PIECE = 1 << 16
_TICK_SECONDS = 0.1
Watch = Callable[[int, bytes], None]
"""Hears each piece of stdout (1) and stderr (2) as it comes."""


class Output:
    """The start and the end of a stream, `most` bytes in all."""

    def __init__(self, most: int) -> None:
        self._half = max(most // 2, 1)
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def add(self, piece: bytes) -> None:
        room = self._half - len(self._head)
        self._head += piece[:room]
        self._tail += piece[room:]
        self._dropped += max(len(self._tail) - self._half, 0)
        del self._tail[: -self._half]

    def __bytes__(self) -> bytes:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() * bool(self._dropped)
        return b"".join((self._head, gap, self._tail))


class Capture:
    def __init__(
        self, process: "subprocess.Popen[bytes]", data: bytes, most: int, watch: Watch | None = None
    ) -> None:
        self._process, self._watch = process, watch
        self._unsent = memoryview(data)
        self.out, self.err = Output(most), Output(most)
        self._open: dict[IO[bytes], Output | None] = {}
        for stream, output in ((process.stdin, None), (process.stdout, self.out), (process.stderr, self.err)):
            if stream:
                os.set_blocking(stream.fileno(), False)
                self._open[stream] = output

    def until_end(self, seconds: float) -> bool:
        """Return whether the process has ended. What it has left running may keep the pipes open for ever."""
        deadline, ended = time.monotonic() + seconds, False
        while self._open and time.monotonic() < deadline:
            if not ended and (ended := self._process.poll() is not None):
                deadline = time.monotonic() + 1
            if not self._move(0 if ended else _TICK_SECONDS) and ended:
                break
        try:
            self._process.wait(None if deadline == float("inf") else max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return False
        return True

    def _move(self, seconds: float) -> bool:
        with selectors.DefaultSelector() as selector:
            for stream, output in self._open.items():
                selector.register(stream, selectors.EVENT_READ if output else selectors.EVENT_WRITE, stream)
            ready = selector.select(seconds)
        for key, _ in ready:
            if output := self._open[key.data]:
                output.add(more := os.read(key.fd, _PIECE))
                if self._watch:
                    self._watch(1 if output is self.out else 2, more)
            else:
                try:
                    self._unsent = self._unsent[os.write(key.fd, self._unsent[:_PIECE]) :]
                except BrokenPipeError:
                    self._unsent = self._unsent[:0]
                more = bytes(self._unsent[:1])
            if not more:
                del self._open[key.data]
                key.data.close()
        return bool(ready)
