"""The keeper: a fork of Interlock that builds the sandbox, joins it, starts the command and sees it out.

It shares every namespace with the command except the process space, so the command cannot see or signal it.
"""

import errno
import fcntl
import gc
import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap, identity, linux, processes, stdio, view
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.plan import Plan
from interlock.sandbox.confine.seccomp import Filter
from interlock.sandbox.confine.spec import SIDE_CHANNEL, Spec
from interlock.sandbox.confine.supervisor import Supervisor

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 3.0
"""From one of those to SIGKILL."""
_SETTLE_SECONDS = 0.25
"""For processes that are about to finish anyway, such as the `tee` in `> >(tee log)`."""
_SURVIVOR_SECONDS = 1.0
_CHANNEL_FD, _SIDE_CHANNEL_FD = 3, 4


class Orders(Struct, frozen=True):
    spec: Spec
    plan: Plan
    variables: dict[str, str]
    bubblewrap: str
    redirections: dict[int, int]
    signal_mask: set[int]
    on_terminal: bool


def keep(orders: Orders, channel: Channel) -> NoReturn:
    """The whole life of the forked process."""
    try:
        _detach(orders, channel)
        _Keeper(orders, channel).run()
    except SandboxError as error:
        channel.send("failed", str(error), error.hint)
    except BaseException as error:
        channel.send("failed", f"the sandbox failed: {error}", "`interlock doctor` tries each part of it")
    finally:
        os._exit(0)


def _detach(orders: Orders, channel: Channel) -> None:
    gc.disable()  # A collected file object would close a number that is in use again.
    sys.meta_path.clear()  # A late import would read from where the command can write.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.die_with_parent()
    for stream, fd in orders.redirections.items():
        os.dup2(fd, stream)
    kept = [fd for fd in (channel.fd, orders.spec.side_channel) if fd is not None]
    first_free = _CHANNEL_FD + len(kept)
    for number, copy in enumerate([fcntl.fcntl(fd, fcntl.F_DUPFD, first_free) for fd in kept], _CHANNEL_FD):
        os.dup2(copy, number, inheritable=False)
    channel.fd = _CHANNEL_FD
    os.closerange(first_free, max(map(int, os.listdir("/proc/self/fd"))) + 1)


class _Keeper:
    def __init__(self, orders: Orders, channel: Channel) -> None:
        self._orders = orders
        self._channel = channel
        identity.enter_namespaces(orders.bubblewrap, self._have_ids_mapped)
        self._streams = stdio.seal()
        umask = os.umask(0o022)
        root = view.build(orders.plan)
        os.umask(umask)
        self._filter = _install_filter()
        self._supervisor = Supervisor(self._filter, os.open("/proc", os.O_PATH))
        self._holder = bubblewrap.Holder(orders.bubblewrap, bubblewrap.confinement(root))
        identity.join_sandbox(self._holder.pidfd)
        linux.die_with_parent()  # A change of credentials may have cleared it.
        try:
            os.chdir(orders.spec.cwd)
        except OSError as error:
            raise SandboxError(
                f"the sandbox cannot start in {orders.spec.cwd}: {error.strerror} (inside the sandbox)",
                hint="run the command from a folder in the workspace",
            ) from error

    def _have_ids_mapped(self) -> None:
        self._channel.send("map ids")
        while (message := self._channel.receive()) != ("mapped",):
            if not message:
                raise OSError(errno.EPERM, "its ids cannot be mapped")
            self._channel.send("ended", 128 + message[1], 0)
            os._exit(0)

    def run(self) -> None:
        self._channel.send("started", self._holder.first_pid)
        status = self._run_command()
        survivors = self._end_survivors()
        self._kill_all()
        with suppress(ChildProcessError):
            while True:
                os.wait()
        # Bubblewrap may exit a moment before its reaper does, which is the last to go.
        select.select([self._holder.pidfd], [], [])
        for stream, original in self._streams.items():
            stdio.copy_position(stream, original)
        self._channel.send("ended", status, survivors)

    def _run_command(self) -> int:
        if select.select([self._channel.fd], [], [], 0)[0]:
            return 128 + self._hear()
        try:
            command = _spawn(self._orders)
        except OSError as error:
            missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
            name = self._orders.spec.argv[0]
            reason = "command not found" if missing and "/" not in name else error.strerror
            with suppress(OSError):
                os.write(2, os.fsencode(f"interlock: {name}: {reason}\n"))
            return 127 if missing else 126
        exited = os.pidfd_open(command)
        deadline = None
        while exited not in (ready := self._serve(deadline, exited, self._channel.fd)):
            if self._channel.fd in ready and self._hear() in ENDING_SIGNALS:
                deadline = deadline or time.monotonic() + GRACE_SECONDS
            if deadline and time.monotonic() >= deadline:
                self._kill_all()
                break
        status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        return status if status >= 0 else 128 - status

    def _hear(self) -> int:
        """Pass on the signal that Interlock reports, unless the terminal has delivered it already."""
        message = self._channel.receive()
        if not message:
            self._kill_all()
            os._exit(0)
        _, number, delivered = message
        if not delivered:
            processes.send(number, processes.foreground())
        return int(number)

    def _serve(self, deadline: float | None, *others: int) -> list[int]:
        timeout = None if deadline is None else max(0, deadline - time.monotonic())
        ready: list[int] = select.select([self._filter.listener, *others], [], [], timeout)[0]
        if self._filter.listener in ready:
            self._supervisor.serve_one()
        return ready

    def _end_survivors(self) -> int:
        survivors = self._wait_for_all(_SETTLE_SECONDS)
        if survivors:
            processes.send(signal.SIGTERM, survivors)
            self._wait_for_all(_SURVIVOR_SECONDS)
        return len(survivors)

    def _wait_for_all(self, seconds: float) -> list[processes.Process]:
        deadline = time.monotonic() + seconds
        while (left := processes.alive()) and time.monotonic() < deadline:
            self._serve(time.monotonic() + 0.005)
        return left

    def _kill_all(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._holder.pidfd, signal.SIGKILL)


def _install_filter() -> Filter:
    try:
        return Filter()
    except OSError as error:
        raise SandboxError(
            f"the sandbox cannot start: its system call filter is refused ({error.strerror})",
            hint="it needs seccomp user notification, and cannot run inside a sandbox that uses that too",
        ) from error


def _spawn(orders: Orders) -> int:
    """Start the command as execvp would, with the command's own search path."""
    passed = [(os.POSIX_SPAWN_DUP2, _SIDE_CHANNEL_FD, SIDE_CHANNEL)] * (orders.spec.side_channel is not None)

    def start(program: str, *argv: str) -> int:
        return os.posix_spawn(
            program,
            argv,
            orders.variables,
            file_actions=passed,
            setsigmask=orders.signal_mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them.
            # On a terminal it stays in our process group, so that job control works as it does bare.
            setsid=not orders.on_terminal,
        )

    name, *arguments = orders.spec.argv
    folders = [""] if "/" in name else orders.variables.get("PATH", os.defpath).split(":")
    failure = OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    for program in (os.path.join(folder, name) for folder in folders):
        if "/" in name or os.path.isfile(program):
            try:
                return start(program, name, *arguments)
            except OSError as error:
                if error.errno == errno.ENOEXEC:
                    return start("/bin/sh", "sh", program, *arguments)
                failure = error
    raise failure
