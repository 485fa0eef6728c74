"""Runs a command under a keeper: a process outside the confinement that ends whatever the command leaves."""

import errno
import fcntl
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from interlock.model.errors import SandboxError
from interlock.model.report import Usage
from interlock.sandbox.confine import linux
from interlock.sandbox.confine.spec import SIDE_CHANNEL, Exit, Spec
from interlock.sandbox.fallback.rights import Rights

_KEYS, _ENDING = (signal.SIGINT, signal.SIGQUIT), (signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 2


def run(spec: Spec, rights: Rights) -> Exit:
    """Return when nothing of the command is alive. Raises SandboxError only if it did not start."""
    received: list[int] = []
    with ExitStack() as stack:
        ours, theirs = (stack.enter_context(end) for end in socket.socketpair())

        def forward(number: int, _: object) -> None:
            received.append(number)
            with suppress(OSError):
                ours.send(bytes([number]))

        for number in (*_KEYS, *_ENDING):
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, forward))

        def keep() -> None:
            ours.close()
            theirs.sendall(json.dumps(_Keeper(spec, rights, theirs).keep()).encode())

        try:
            keeper = _fork(keep)
        except OSError as error:
            raise SandboxError(f"the sandbox cannot start: no new process ({error.strerror})") from error
        theirs.close()
        answer = ours.recv(1 << 16)
        os.waitpid(keeper, 0)
    if not answer:
        return Exit(128 + signal.SIGKILL, hint="The sandbox was killed, and the command may still run.")
    failure, status, survivors, hint, usage = json.loads(answer)
    if failure:
        raise SandboxError(f"the sandbox cannot start: {failure}", hint="`interlock doctor` tries each part.")
    interrupted = next((number for number in received if number in _ENDING or status == 128 + number), None)
    return Exit(status, interrupted, survivors, hint, usage=Usage(*usage))


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    finally:
        os._exit(0)


def _has_terminal() -> bool:
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
        return True
    return False


class _Keeper:
    def __init__(self, spec: Spec, rights: Rights, caller: socket.socket) -> None:
        self._spec, self._rights, self._caller = spec, rights, caller
        self._on_terminal = _has_terminal()
        self._listener: socket.socket | None = None
        self._command = self._proxy = 0
        self._status: int | None = None
        self._hint: str | None = None
        self._cpu = 0.0

    def keep(self) -> tuple[str, int, int, str | None, tuple[int, int]]:
        began = time.monotonic()
        try:
            failure = self._start()
        except OSError as error:
            return str(error), 0, 0, None, (0, 0)
        try:
            self._watch()
        finally:
            survivors = self._end_all()
        usage = int((time.monotonic() - began) * 1000), int(self._cpu * 1000)
        return failure, self._status or 0, survivors, self._hint, usage

    def _start(self) -> str:
        if sys.platform == "linux":
            linux.adopt_orphans()
        if self._spec.proxy is not None and self._rights.has_ports:
            self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        errors, errors_end = os.pipe()
        self._command = _fork(lambda: self._become_command(errors_end))
        os.close(errors_end)
        # A signal to the caller's whole group must leave someone to clear up.
        os.setpgid(0, 0)
        return os.read(errors, 4096).decode(errors="replace")

    def _become_command(self, errors: int) -> None:
        spec, variables, port = self._spec, self._rights.variables, None
        try:
            errors = fcntl.fcntl(errors, fcntl.F_DUPFD_CLOEXEC, SIDE_CHANNEL + 1)
            for number in (*_KEYS, *_ENDING):
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, signal.SIG_DFL)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            if not self._on_terminal:
                os.setsid()
            if spec.proxy is not None and self._listener is not None:
                variables |= spec.proxy.variables(port := self._listener.getsockname()[1])
            os.chdir(spec.cwd)
            descriptors = [int(name) for name in os.listdir("/dev/fd")]
            self._rights.impose(port)
            # Landlock has no say over what is already open.
            for descriptor in descriptors:
                with suppress(OSError):
                    os.set_inheritable(descriptor, descriptor < 3 and os.get_inheritable(descriptor))
            if spec.side_channel is not None:
                os.set_inheritable(os.dup2(spec.side_channel, SIDE_CHANNEL), True)
        except BaseException as error:
            os.write(errors, (str(error) or repr(error)).encode(errors="replace"))
            return
        try:
            os.execvpe(spec.argv[0], list(spec.argv), variables)
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", errno.ENOENT)
            with suppress(OSError):
                os.write(2, os.fsencode(f"interlock: {spec.argv[0]}: {os.strerror(code)}\n"))
            os._exit(127 if code == errno.ENOENT else 126)

    def _watch(self) -> None:
        """Until the command has ended, its time is up, or the caller has gone."""
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        seconds = self._spec.limits.seconds or float("inf")
        limit = deadline = time.monotonic() + seconds
        while self._reap() and self._status is None:
            if (left := deadline - time.monotonic()) <= 0:
                if deadline == limit:
                    self._hint = f"The command was ended at its time limit: seconds = {seconds} in [limits]."
                return
            waiting = [self._listener.fileno()] if self._listener and not self._proxy else []
            ready = linux.wait_for([woken, self._caller.fileno(), *waiting], left)
            if woken in ready:
                os.read(woken, 4096)
            if waiting and waiting[0] in ready:
                self._proxy = _fork(self._serve)
            if self._caller.fileno() in ready:
                if not (sent := self._caller.recv(1)):
                    return
                if sent[0] in _ENDING:
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
                # On a terminal, a key has reached the command already.
                if sent[0] in _ENDING or not self._on_terminal:
                    self._send(sent[0])

    def _serve(self) -> None:
        assert self._spec.proxy is not None and self._listener is not None
        signal.set_wakeup_fd(-1)
        self._caller.close()
        self._spec.proxy.serve(self._listener)

    def _reap(self) -> bool:
        """False when no child is left."""
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self._cpu += usage.ru_utime + usage.ru_stime
                if pid == self._command:
                    code = os.waitstatus_to_exitcode(status)
                    self._status = code if code >= 0 else 128 - code
            return True
        return False

    def _send(self, number: int) -> int:
        """To all of the command's processes. Says how many there were."""
        if sys.platform != "linux":
            with suppress(OSError):
                (os.kill if self._on_terminal else os.killpg)(self._command, number)
            return 0
        children: dict[int, list[int]] = {}
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, ValueError):
                parent = linux.read(f"/proc/{name}/stat").rpartition(b")")[2].split(maxsplit=2)[1:2]
                children.setdefault(int(b"".join(parent)), []).append(int(name))
        found = [pid for pid in children.pop(os.getpid(), ()) if pid != self._proxy]
        for pid in found:
            found += children.pop(pid, ())
            with suppress(OSError):
                os.kill(pid, number)
        return len(found)

    def _end_all(self) -> int:
        if self._proxy:
            with suppress(OSError):
                os.kill(self._proxy, signal.SIGKILL)
                os.waitpid(self._proxy, 0)
        if not self._reap() and sys.platform == "linux":
            return 0
        survivors = self._send(signal.SIGTERM) * (self._status is not None)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._reap():
            time.sleep(0.005)
            if time.monotonic() > deadline:
                self._send(signal.SIGKILL)
        return survivors
