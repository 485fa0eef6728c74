"""The keeper: a fork of Interlock that builds the sandbox, joins it, starts the command and sees it out.

It shares every namespace with the command except the process space, so the command cannot see or signal it.
"""

import errno
import fcntl
import gc
import marshal
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from msgspec import Struct

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap, identity, linux, processes, stdio, view
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.holder import Membership
from interlock.sandbox.confine.paths import name_for
from interlock.sandbox.confine.plan import Plan
from interlock.sandbox.confine.seccomp import Filter
from interlock.sandbox.confine.spec import SIDE_CHANNEL, Layer
from interlock.sandbox.confine.supervisor import Supervisor
from interlock.sandbox.stage.disk import copy_attributes

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
FORWARDED = (signal.SIGINT, signal.SIGQUIT, *ENDING_SIGNALS)
GRACE_SECONDS = 3.0
"""From one of those to SIGKILL."""
_SETTLE_SECONDS = 0.25
"""For processes that are about to finish anyway, such as the `tee` in `> >(tee log)`."""
_ASLEEP_SECONDS = 0.08
"""Processes that all do nothing for this long are not about to finish."""
_SURVIVOR_SECONDS = 1.0
_LINGERING_POLL_SECONDS = 0.1
_PARTING_SECONDS = 0.1
_OWN_PROCESSES = 3


class Orders(Struct, frozen=True):
    """What the sandbox is built from."""

    plan: Plan
    bubblewrap: str
    sealed: tuple[int, ...]
    apart: str | None
    """Where to keep its writes to /tmp and the caches, if it is to share nothing."""
    spare: bool = False
    """Its layers do not exist yet, so it makes its own."""


class Command(NamedTuple):
    """What is run in it. It travels in a file, since a message is too short for the longest."""

    argv: list[str]
    cwd: str
    variables: dict[str, str]
    umask: int
    signal_mask: list[int]
    ignored: list[int]
    on_terminal: bool
    may_linger: bool
    most_processes: int
    numbers: list[int]
    """What the descriptors that come with it are to be for the command."""


def keep(orders: Orders, channel: Channel) -> NoReturn:
    """The whole life of the forked process."""
    try:
        gc.disable()  # A collected file object would close a number that is in use again.
        sys.meta_path.clear()  # A late import would read from where the command can write.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, *FORWARDED])
        linux.close_all_but(channel.fd)
        linux.retitle(b"interlock: keeper")
        _Keeper(orders, channel).run()
    except SandboxError as error:
        channel.send("failed", str(error), error.hint)
    except BaseException as error:
        channel.send("broke", f"the sandbox failed: {error}", "`interlock doctor` tries each part of it.")
    finally:
        os._exit(0)


class _Keeper:
    def __init__(self, orders: Orders, channel: Channel) -> None:
        self._channel = channel
        self._caller = os.getppid()
        self._interrupted = False
        apart = orders.apart is not None
        self._holder = Membership(orders.plan, orders.bubblewrap, spare=orders.spare)
        self._folder = f"{self._holder.folder}/{os.urandom(8).hex()}"
        private = orders.apart
        if orders.spare:
            _make_layers(orders.plan, self._folder)
            private = private and f"{self._folder}/apart"
        linux.join(self._holder.user, linux.NEW_USER)
        linux.join(self._holder.network, linux.NEW_NET)
        identity.copy_mounts()
        self._streams = stdio.seal(orders.sealed)
        os.umask(0o022)
        root = view.build(
            orders.plan, self._holder.mounts, self._holder.scaffold, self._holder.trees, private
        )
        self._filter = _install_filter()
        host_proc = os.open("/proc", os.O_PATH)
        self._sandbox = bubblewrap.Running(
            orders.bubblewrap, bubblewrap.confinement(root, orders.plan.devices, own_network=apart)
        )
        identity.join_sandbox(self._sandbox.pidfd, own_network=apart)
        # No sooner: a bubblewrap that is killed as it starts leaves its child waiting for ever. If the
        # parent has gone already, the closed channel ends this process before any command.
        linux.die_with_parent()
        self._inside = processes.Table(os.open("/proc", os.O_PATH))
        self._is_a_job = os.getpgrp() == self._caller
        self._supervisor = Supervisor(self._filter, host_proc, self._inside, may_stop=self._is_a_job)
        self._children = linux.signal_descriptor([signal.SIGCHLD])

    def run(self) -> None:
        self._announce()
        command, side_channel = self._take_command()
        status, cpu, memory = self._run_command(command, side_channel)
        for stream, original in self._streams.items():
            stdio.copy_position(stream, original)
            os.close(original)
        stdio.discard(0, 1, 2)
        left = self._wait_for_all(_SETTLE_SECONDS, unless_asleep=not self._interrupted)
        if left and command.may_linger and not self._interrupted:
            linux.outlive_parent()  # From here on, it lives as long as someone has the channel.
            os.setsid()
            self._channel.send("lingering", status, cpu + self._cpu_inside(), memory)
            while self._inside.alive() and not self._interrupted:
                self._wait_for_all(_LINGERING_POLL_SECONDS, step=_LINGERING_POLL_SECONDS)
            left = self._inside.alive()
        if left:
            self._inside.send(signal.SIGTERM, left)
            self._inside.send(signal.SIGCONT, self._inside.alive(bubblewraps=True))
            self._wait_for_all(_SURVIVOR_SECONDS)
        cpu += self._cpu_inside()
        self._kill_all()
        # The reaper is the last to go.
        linux.wait_for([self._sandbox.pidfd])
        self._channel.send("ended", status, cpu, memory, len(left))
        os.waitpid(self._sandbox.process, 0)
        # Whoever lets go last waits while the kernel takes the mounts down, and that must not be Interlock.
        linux.wait_for([self._channel.fd], _PARTING_SECONDS)

    def _announce(self) -> None:
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen(socket.SOMAXCONN)
            handed = (
                self._sandbox.pidfd,
                self._inside.fd,
                root := os.open("/", os.O_PATH),
                listener.fileno(),
            )
            self._channel.send("ready", self._sandbox.first_pid, self._folder, descriptors=handed)
            os.close(root)

    def _await(self, kind: str) -> tuple[Any, ...]:
        if (message := self._channel.receive())[:1] != (kind,):
            os._exit(0)
        return message[1:]

    def _take_command(self) -> tuple[Command, int | None]:
        if self._holder.channel.fd in linux.wait_for([self._channel.fd, self._holder.channel.fd]):
            os._exit(0)
        unpublished = self._holder.begin(*self._await("begin"))
        self._await("run")
        file, *given = self._channel.descriptors
        command = Command(*marshal.loads(os.pread(file, os.fstat(file).st_size, 0)))
        os.close(file)
        if unpublished:
            self._channel.send("unpublished", unpublished)
        side_channel = None
        for number, fd in zip(command.numbers, given, strict=True):
            if number == SIDE_CHANNEL:
                side_channel = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, SIDE_CHANNEL + 1)
            else:
                os.dup2(fd, number)
            os.close(fd)
        os.umask(command.umask)
        for number in FORWARDED:
            signal.signal(number, signal.SIG_IGN if number in command.ignored else signal.SIG_DFL)
        if command.most_processes:
            # Samples find the limit passed, but a fork bomb is quicker than they are.
            most = 2 * command.most_processes + _OWN_PROCESSES
            now = resource.getrlimit(resource.RLIMIT_NPROC)
            soft, hard = (most if each < 0 else min(each, most) for each in now)
            resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))
        try:
            os.chdir(command.cwd)
        except OSError as error:
            raise SandboxError(
                f"the sandbox cannot start in {command.cwd}: {error.strerror} (inside the sandbox)",
                hint="Run the command from a folder in the workspace.",
            ) from error
        return command, side_channel

    def _run_command(self, command: Command, side_channel: int | None) -> tuple[int, int, int]:
        """Its status, its milliseconds of CPU, and the bytes of its largest process if they are known."""
        try:
            pid = _spawn(command, side_channel)
        except OSError as error:
            missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
            name = command.argv[0]
            reason = "command not found" if missing and "/" not in name else error.strerror
            advice = ". For a script, use -c." * (missing and " " in name)
            with suppress(OSError):
                os.write(2, os.fsencode(f"interlock: {name}: {reason}{advice}\n"))
            return 127 if missing else 126, 0, 0
        finally:
            if side_channel is not None:
                os.close(side_channel)
        os.chdir("/")
        deadline = None
        heard: dict[int, float] = {}
        while True:
            ready = self._serve(deadline, self._children)
            if self._channel.fd in ready:
                heard[number := self._hear()] = time.monotonic()
                if number in ENDING_SIGNALS:
                    deadline = deadline or time.monotonic() + GRACE_SECONDS
            if deadline and time.monotonic() >= deadline:
                self._kill_all()
                deadline = None
            if self._children in ready:
                os.read(self._children, 4096)
                changed, code, used = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
                if changed and not os.WIFSTOPPED(code):
                    break
                if changed and command.on_terminal and self._is_a_job:
                    os.kill(self._caller, signal.SIGTSTP)  # The shell watches only that process.
        status = os.waitstatus_to_exitcode(code)
        status = status if status >= 0 else 128 - status
        self._interrupted = interruption(heard, status) is not None
        # A new process starts with the mark of the one that made it.
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        memory = used.ru_maxrss << 10 if used.ru_maxrss > own + 1024 else 0
        return status, round((used.ru_utime + used.ru_stime) * 1000), memory

    def _cpu_inside(self) -> int:
        return sum(process.cpu_milliseconds for process in self._inside.alive(bubblewraps=True))

    def _hear(self) -> int:
        """Do as Interlock says. Returns the signal that it has passed on, or 0."""
        match self._channel.receive():
            case ("signal", number, delivered):
                if not delivered:
                    self._inside.send(number, self._inside.foreground())
                return int(number) if number in FORWARDED else 0
            case ("idle?",):
                self._channel.send("idle")
                return 0
            case ("end",):
                return signal.SIGTERM
        self._kill_all()
        os._exit(0)

    def _serve(self, deadline: float | None, *others: int) -> list[int]:
        seconds = None if deadline is None else deadline - time.monotonic()
        ready = linux.wait_for([self._filter.listener, self._channel.fd, *others], seconds)
        if self._filter.listener in ready:
            self._supervisor.serve_one()
        return ready

    def _wait_for_all(
        self, seconds: float, *, step: float = 0.005, unless_asleep: bool = False
    ) -> list[processes.Process]:
        deadline = (busy := time.monotonic()) + seconds
        while (left := self._inside.alive()) and (now := time.monotonic()) < deadline:
            if not unless_asleep or any(process.state in b"RD" for process in left):
                busy = now
            if now - busy > _ASLEEP_SECONDS:
                break
            while time.monotonic() < now + step:
                if self._channel.fd in self._serve(now + step) and self._hear():
                    self._interrupted = True
        return left

    def _kill_all(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._sandbox.pidfd, signal.SIGKILL)


def interruption(received: dict[int, float], status: int) -> int | None:
    """Which signal ended a command, given when Interlock last received each."""
    for number in ENDING_SIGNALS:
        if number in received:
            return int(number)
    # A program may take Ctrl-C and carry on, or tidy up and leave with a status of its own.
    for key, when in received.items():
        if key and (status == 128 + key or (status and time.monotonic() - when < GRACE_SECONDS)):
            return key
    return None


def spare_upper(folder: str, root: str) -> str:
    return f"{folder}/{name_for(root)}"


def _make_layers(plan: Plan, folder: str) -> None:
    os.mkdir(folder)
    for root, access in plan.places.items():
        if isinstance(access, Layer):
            os.mkdir(upper := spare_upper(folder, root))
            os.mkdir(work := f"{upper}.work")
            copy_attributes(root, upper)
            plan.places[root] = Layer(root, upper, work)


def _install_filter() -> Filter:
    try:
        return Filter()
    except OSError as error:
        raise SandboxError(
            f"the sandbox cannot start: its system call filter is refused ({error.strerror})",
            hint="It needs seccomp user notification, and cannot run inside a sandbox that uses that too.",
        ) from error


def _spawn(command: Command, side_channel: int | None) -> int:
    """Start the command as execvp would, with the command's own search path."""
    passed = [] if side_channel is None else [(os.POSIX_SPAWN_DUP2, side_channel, SIDE_CHANNEL)]

    def start(program: str, *argv: str) -> int:
        return os.posix_spawn(
            program,
            argv,
            command.variables,
            file_actions=passed,
            setsigmask=command.signal_mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them.
            # On a terminal it stays in our process group, so that job control works as it does bare.
            setsid=not command.on_terminal,
        )

    name, *arguments = command.argv
    folders = [""] if "/" in name else command.variables.get("PATH", os.defpath).split(":")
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
