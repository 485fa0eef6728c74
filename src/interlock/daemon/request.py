"""One client's request, carried out as that client would have."""

import fcntl
import io
import marshal
import os
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from interlock import client
from interlock.cli.app import carry_out
from interlock.sandbox.confine import stdio

_MOST_BYTES = 64 << 20
_SECONDS = 2


class Request:
    def __init__(self, connection: socket.socket) -> None:
        """Raises OSError or ValueError unless the same user sends a whole request in time."""
        self.connection = connection
        self._descriptors: list[int] = []
        self.pid, user, _ = struct.unpack(
            "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user != os.geteuid():
            raise PermissionError("another user")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _SECONDS, 0))
        connection.sendall(client.READY)
        try:
            header, self._descriptors, _, _ = socket.recv_fds(connection, 4, 5)
            for descriptor in self._descriptors:
                os.set_inheritable(descriptor, False)
            body = connection.recv(min(int.from_bytes(header, "big"), _MOST_BYTES), socket.MSG_WAITALL)
            self.installation, self.words, self._environment, self._ignored = marshal.loads(body)
        except (OSError, EOFError, TypeError, ValueError) as error:
            self.close()
            raise ValueError("not a request") from error

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def carry_out(self, umask: int) -> None:
        with self._bound_to_client(), self._as_client(umask):
            self.connection.sendall(client.ACCEPTED + os.getpid().to_bytes(4, "big"))
            status = carry_out(self.words)
        self.connection.sendall(status.to_bytes(2, "big", signed=True))

    @contextmanager
    def _bound_to_client(self) -> Iterator[None]:
        """Die if the client does, so that killing it means the same as without a daemon."""
        with open(self._descriptors.pop(), "rb", buffering=0) as lifeline:
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            try:
                yield
            finally:
                fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)

    @contextmanager
    def _as_client(self, umask: int) -> Iterator[None]:
        *streams, folder = self._descriptors
        os.fchdir(folder)
        os.umask(umask)
        _set_environment(self._environment)
        for number in client.SIGNALS:
            usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, signal.SIG_IGN if number in self._ignored else usual)
        for stream, descriptor in enumerate(streams):
            os.dup2(descriptor, stream)
        self.close()
        files = [_text(0, "r", "strict"), _text(1, "w", "strict"), _text(2, "w", "backslashreplace")]
        sys.stdin, sys.stdout, sys.stderr = files
        try:
            yield
        finally:
            for file in files:
                with suppress(OSError, ValueError):
                    file.close()
            # Whoever reads the client's output waits until every copy of it is closed.
            stdio.discard(0, 1, 2)
            os.chdir("/")


def _text(stream: int, mode: str, errors: str) -> io.TextIOWrapper:
    raw = io.FileIO(stream, mode, closefd=False)
    buffered = io.BufferedReader(raw) if mode == "r" else io.BufferedWriter(raw)
    return io.TextIOWrapper(buffered, "utf-8", errors, line_buffering=mode == "w")


def _set_environment(wanted: dict[bytes, bytes]) -> None:
    global _environment
    if wanted != _environment:
        os.environb.clear()
        os.environb.update({name: value for name, value in wanted.items() if name})
        time.tzset()
        _environment = wanted


_environment: dict[bytes, bytes] = {}
