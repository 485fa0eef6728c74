"""The caller's standard streams, shared among orders that run at once.

They are used through copies of the descriptors, since a daemon's process goes on to serve another caller.
"""

import hashlib
import os
import select
import stat
import threading
from contextlib import suppress
from typing import IO

from interlock.cli.terminal import say, visible
from interlock.fleet.envelope import MOST_SIGNED_INPUT
from interlock.fleet.messages import CHUNK_BYTES
from interlock.model.errors import LimitError

_LONGEST_LINE = 64 << 10
_LOOK_SECONDS = 0.05
_HINT_SECONDS = 3


class Stdin:
    """Read only as fast as an order takes it. With `keeps`, each order and each try gets all of it."""

    def __init__(self, *, keeps: bool) -> None:
        self._keeps, self._lock = keeps, threading.Lock()
        self._spool: IO[bytes] | None = None
        self._last, self.size, self.has_ended = b"", 0, False
        try:
            self._descriptor = os.dup(0)
        except OSError:
            self._descriptor, self.has_ended = os.open(os.devnull, os.O_RDONLY), True
        if self.is_terminal:
            with suppress(OSError):  # Reading would stop a job in the background.
                self.has_ended = os.tcgetpgrp(self._descriptor) != os.getpgrp()
        self._fill(0)

    @property
    def is_terminal(self) -> bool:
        return os.isatty(self._descriptor)

    @property
    def is_idle(self) -> bool:
        """A terminal, or a host's socket on which nothing has come. Neither is likely to end."""
        return self.is_terminal or (stat.S_ISSOCK(os.fstat(self._descriptor).st_mode) and not self.size)

    @property
    def is_empty(self) -> bool:
        return self.has_ended and not self.size

    def _fill(self, seconds: float) -> bool:
        """Whether there was anything new."""
        if self.has_ended or not select.select([self._descriptor], [], [], seconds)[0]:
            return False
        try:
            data = os.read(self._descriptor, CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # as under nohup, which leaves one that is not for reading
            data = b""
        self._last, self.size, self.has_ended = data, self.size + len(data), not data
        if data and self._keeps:
            import tempfile

            self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 (`close` does)
            self._spool.write(data)
            self._spool.flush()
        return True

    def read(self, offset: int, bell: int) -> bytes | None:
        """Empty at the end, and None if nothing has come yet. It stops waiting if `bell` is readable."""
        # Without the lock, which an order that is behind needs.
        if offset >= self.size and not self.has_ended:
            select.select([self._descriptor, bell], [], [], _LOOK_SECONDS)
        with self._lock:
            if offset >= self.size:
                self._fill(0)
            if offset >= self.size:
                return b"" if self.has_ended else None
            if self._spool is not None:
                return os.pread(self._spool.fileno(), CHUNK_BYTES, offset)
            return self._last[offset - self.size :]

    def digest(self) -> str | None:
        """Of all of it, for a signature to cover. What is typed, or a host's idle socket, is not sent."""
        if self.is_idle:
            self.has_ended = True
        has_said = False
        while not self.has_ended:
            if not self._fill(_HINT_SECONDS) and not has_said:
                has_said = True
                say(
                    "waiting for the end of stdin, which the signature covers. Without input, add </dev/null."
                )
            if self.size > MOST_SIGNED_INPUT:
                raise LimitError(
                    f"a signed order takes at most {MOST_SIGNED_INPUT >> 20} MiB on stdin", hint="Send less."
                )
        if self._spool is None:
            return None
        return hashlib.sha256(os.pread(self._spool.fileno(), self.size, 0)).hexdigest()

    def close(self) -> None:
        with self._lock:
            self.has_ended = True
            os.close(self._descriptor)
            if self._spool is not None:
                self._spool.close()


class Printer:
    """One order's output: as it is, or else in whole lines that each start with a `prefix`."""

    def __init__(self, prefix: str, lock: threading.Lock) -> None:
        self._prefix, self._lock = prefix.encode(), lock
        self._descriptors = {stream: os.dup(stream) for stream in (1, 2)}
        self._partial = {1: b"", 2: b""}

    def write(self, stream: int, data: bytes) -> None:
        if self._prefix:
            *lines, rest = (self._partial[stream] + data).split(b"\n")
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            self._partial[stream] = rest
            if os.isatty(self._descriptors[stream]):  # where one node could write over another's lines
                texts = (line.removesuffix(b"\r").decode(errors="backslashreplace") for line in lines)
                lines = [visible(text, keep="\t").encode() for text in texts]
            data = b"".join(b"%b%b\n" % (self._prefix, line) for line in lines)
        view = memoryview(data)
        with self._lock:
            while view:
                try:
                    view = view[os.write(self._descriptors[stream], view) :]
                except BlockingIOError:
                    select.select([], [self._descriptors[stream]], [])

    def flush(self) -> None:
        for stream, rest in self._partial.items():
            if rest:
                with suppress(OSError):
                    self.write(stream, b"\n")

    def close(self) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)
