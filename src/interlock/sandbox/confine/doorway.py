"""The proxy's listener, and the process that serves it once it is needed."""

import os
import signal
import socket
from contextlib import suppress
from typing import NoReturn

from interlock.sandbox.confine import linux, stdio
from interlock.sandbox.confine.spec import Proxy


class Doorway:
    def __init__(self, proxy: Proxy, listener: int) -> None:
        self._serve = proxy.serve
        self._listener = socket.socket(fileno=listener)
        self.port: int = self._listener.getsockname()[1]
        self.waiting: int | None = listener
        """The listener, until a process serves it."""
        self.descriptors = {listener}
        self.pid: int | None = None
        self._pidfd: int | None = None

    def open(self) -> None:
        lifeline, held = os.pipe()
        with suppress(OSError):  # Without a process, connections are refused.
            if (pid := os.fork()) == 0:
                self._run(lifeline)
            self.pid, self._pidfd = pid, os.pidfd_open(pid)
        os.close(lifeline)
        self._listener.close()
        self.waiting, self.descriptors = None, {held, *filter(None, [self._pidfd])}

    def _run(self, lifeline: int) -> NoReturn:
        try:
            stdio.detach({lifeline, self._listener.fileno()})
            linux.die_with_pipe(lifeline)
            self._serve(self._listener)
        finally:
            os._exit(1)

    def kill(self) -> None:
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
            linux.wait_for([self._pidfd])

    def close(self) -> None:
        if self.waiting is None:
            for fd in self.descriptors:
                os.close(fd)
        self._listener.close()
        self.waiting, self._pidfd, self.descriptors = None, None, set()
