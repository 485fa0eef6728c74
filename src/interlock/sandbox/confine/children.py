"""Forks the keeper, and clears away processes that have ended."""

import os
from contextlib import suppress

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import keeper
from interlock.sandbox.confine.channel import Channel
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


class Sandbox:
    """A keeper, and once it is ready, the handles on what it has built."""

    def __init__(self, orders: keeper.Orders) -> None:
        self.channel, theirs = Channel.pair()
        self._handles: list[int] = []
        try:
            with forks_that_use_no_store():
                if (pid := os.fork()) == 0:
                    keeper.keep(orders, theirs)
        except OSError as error:
            self.channel.close()
            raise SandboxError(
                f"the sandbox cannot start: no new process ({error.strerror})",
                hint="free some memory, or raise the limit on processes (ulimit -u)",
            ) from error
        finally:
            theirs.close()
        self._pid = pid

    def wait_until_ready(self) -> None:
        if self._handles:
            return
        match self.channel.receive():
            case ("ready", first_pid, folder):
                self.first_pid: int = first_pid
                self.folder: str = folder
                """Where a spare one has its layers."""
                self._handles = self.channel.descriptors
                self.first, self.proc, self.root, _ = self._handles
            case ("failed" | "broke", message, hint):
                raise SandboxError(message, hint=hint)
            case _:
                raise killed()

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
    return SandboxError("the sandbox was killed from outside", hint="run the command again")
