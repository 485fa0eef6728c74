"""Forks the keeper, and clears away processes that have ended."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import keeper, linux
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.spec import Spec
from interlock.store import forks_that_use_no_store

_unreaped: set[int] = set()


def reap_later(pid: int | None) -> None:
    """Nothing waits for a keeper's exit, in which the kernel takes its mounts down."""
    _unreaped.update(filter(None, [pid]))
    for each in list(_unreaped):
        with suppress(ChildProcessError):
            if not os.waitpid(each, os.WNOHANG)[0]:
                continue
        _unreaped.discard(each)


def _fork(life: Callable[[Channel], object]) -> tuple[int, Channel]:
    ours, theirs = Channel.pair()
    try:
        with forks_that_use_no_store():
            if (pid := os.fork()) == 0:
                try:
                    life(theirs)
                finally:
                    os._exit(0)
    except OSError as error:
        ours.close()
        raise SandboxError(
            f"the sandbox cannot start: no new process ({error.strerror})",
            hint="Free some memory, or raise the limit on processes (ulimit -u).",
        ) from error
    finally:
        theirs.close()
    return pid, ours


class Forker:
    """Forks keepers in this process's stead. After a fork, the first write to each page is slow."""

    def __init__(self) -> None:
        import pickle

        def life(channel: Channel) -> None:
            gc.disable()
            linux.close_all_but(channel.fd)
            linux.retitle(b"interlock: forker")
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            while message := channel.receive():
                theirs = Channel(socket.socket(fileno=channel.descriptors[0]))
                if os.fork() == 0:
                    keeper.keep(pickle.loads(message[0]), theirs)
                theirs.close()

        self._pack = pickle.dumps
        self._pid, self._channel = _fork(life)

    def start(self, orders: keeper.Orders) -> Channel:
        ours, theirs = Channel.pair()
        self._channel.send(self._pack(orders), descriptors=[theirs.fd])
        theirs.close()
        return ours

    def close(self) -> None:
        self._channel.close()
        reap_later(self._pid)


class Sandbox:
    """A keeper, and once it is ready, the handles on what it has built."""

    def __init__(self, orders: keeper.Orders, forker: Forker | None = None) -> None:
        self._handles: list[int] = []
        self.was_ready = self._has_begun = False
        self._pid: int | None
        self._pid, self.channel = (
            (None, forker.start(orders)) if forker else _fork(partial(keeper.keep, orders))
        )

    def wait_until_ready(self) -> None:
        if self.was_ready:
            return
        match self.channel.receive():
            case ("ready", first_pid, folder):
                self.first_pid: int = first_pid
                self.folder: str = folder
                """Where a spare one has its layers."""
                self._handles, self.was_ready = self.channel.descriptors, True
                self.first, self.proc, self.root, _ = self._handles
            case ("failed" | "broke", message, hint):
                raise SandboxError(message, hint=hint)
            case _:
                raise killed()

    def begin(self, spec: Spec) -> None:
        """A command is coming: have the holder look at the host's files anew, and forward its ports."""
        if not self._has_begun:
            self._has_begun = True
            self.channel.send("begin", () if spec.apart else (spec.ports.host_ports, spec.ports.publish))

    def take_listener(self) -> int:
        """One on its loopback, which the caller closes."""
        self.wait_until_ready()
        return self._handles.pop()

    def descriptors(self) -> set[int]:
        return {self.channel.fd, *self._handles}

    def close(self) -> None:
        """A keeper that still runs ends everything, once no fork of this process has the channel."""
        while self._handles:
            os.close(self._handles.pop())
        self.channel.close()
        reap_later(self._pid)


def killed() -> SandboxError:
    return SandboxError("the sandbox was killed from outside", hint="Run the command again.")
