"""Interlock's side of a sandbox whose command has started, until the last of its processes has ended."""

import os
import select
import signal
import struct
import time
from collections.abc import Iterable
from contextlib import suppress

from interlock.model.errors import SandboxError
from interlock.model.report import Usage
from interlock.sandbox.confine import children, linux, processes
from interlock.sandbox.confine.children import Sandbox
from interlock.sandbox.confine.doorway import Doorway
from interlock.sandbox.confine.meter import Meter
from interlock.sandbox.confine.relay import Relay
from interlock.sandbox.confine.spec import Spec

_SENT_BY_KERNEL = 0x80
_STALLED_SECONDS = 1.0
_LASTING_SECONDS = 1.0
_FIRST_RANDOM_PORT = 32768
"""From here on the kernel has chosen it, as for a test, and no policy could name it."""
_MOST_LOG_BYTES = 64 << 20


class Watch:
    """It is also what `Lingering` describes."""

    def __init__(self, spec: Spec, sandbox: Sandbox, relays: list[Relay], doorway: Doorway | None) -> None:
        self._sandbox, self._channel, self._relays, self._doorway = sandbox, sandbox.channel, relays, doorway
        self._inside = processes.Table(sandbox.proc)
        self._log: int | None = None
        self._when_lasting = spec.when_lasting
        self._forwarded = {*spec.ports.publish, *spec.ports.host_ports}
        self._began = time.monotonic()
        self._ports_due = float("inf") if spec.apart else self._began + _LASTING_SECONDS
        self._stopped_before: set[str] = set()
        self._answered = self._closed = False
        self.meter = Meter(spec, self._inside)
        self.alive = True
        self.status: int | None = None
        self.survivors = 0
        self.unpublished: tuple[int, ...] = ()
        self.failure: SandboxError | None = None
        self.limit: str | None = None
        """What to say about the limit that ended it."""
        self.received: dict[int, float] = {}

    def until_command_ends(self, signals: int) -> None:
        lasting = time.monotonic() + _LASTING_SECONDS
        while self.status is None and self.alive:
            if self._when_lasting and time.monotonic() > lasting:
                self._when_lasting(self)
                self._when_lasting = None
            if self._step(None, [signals]):
                self._forward(signals)
            if not self.limit and self.status is None and (limit := self.meter.overdue()):
                self.limit = limit
                self._channel.send("signal", int(signal.SIGTERM), False)
        for relay in self._relays:
            relay.stop_after_what_is_written()
        while any(relay.interests() for relay in self._relays):
            # After a signal, a reader that has stalled must not keep us here.
            if self.received and time.monotonic() > max(self.received.values()) + _STALLED_SECONDS:
                wanted = {fd: kind for relay in self._relays for fd, kind in relay.interests().items()}
                if not linux.poll(wanted, _STALLED_SECONDS):
                    break
            if self._step(_STALLED_SECONDS, [signals]):
                self._forward(signals)

    def _step(self, seconds: float | None, others: Iterable[int] = ()) -> bool:
        """Deal with whatever happens next. Returns whether one of `others` is readable."""
        interests = dict.fromkeys(others := set(others), select.POLLIN)
        times = [relay.deadline for relay in self._relays]
        for relay in self._relays:
            for fd, kind in relay.interests().items():
                interests[fd] = interests.get(fd, 0) | kind
        if self.alive:
            interests[self._channel.fd] = select.POLLIN
            times.append(self.meter.due)
            if self._doorway and self._doorway.waiting is not None:
                interests[self._doorway.waiting] = select.POLLIN
        now = time.monotonic()
        waits = [when - now for when in times if when is not None] + ([] if seconds is None else [seconds])
        events = linux.poll(interests, min(waits, default=None))
        for relay in self._relays:
            relay.advance(events)
        if self._doorway and self._doorway.waiting in events:
            self._doorway.open()
        if self._channel.fd in events:
            self._listen()
        if self.alive and time.monotonic() >= self.meter.due and (limit := self.meter.excess()):
            self.limit = limit
            self._kill()
            if self._log is not None:
                with suppress(OSError):
                    os.write(self._log, f"interlock: {limit}\n".encode())
        if self.alive and time.monotonic() >= self._ports_due:
            self._mention_private_port()
        return not others.isdisjoint(events)

    def _mention_private_port(self) -> None:
        """Once, while the server runs: it prints a URL that no browser can open, and may never end."""
        now = time.monotonic()
        self._ports_due = now + min((now - self._began) / 4, 10)
        port = min(self._inside.listening() - self._forwarded, default=_FIRST_RANDOM_PORT)
        target = 2 if self._log is None else self._log
        if port < _FIRST_RANDOM_PORT and linux.poll({target: select.POLLOUT}, 0):
            self._ports_due = float("inf")
            line = (
                f"interlock: Port {port} is private to this workspace's commands. For a browser, "
                "a person can add it to `[network] publish` in the policy.\n"
            )
            with suppress(OSError):
                os.write(target, line.encode())

    def _listen(self) -> None:
        match self._channel.receive():
            case ("lingering" | "ended" as kind, status, cpu, memory, *survivors):
                self.status, self.survivors, self.alive = status, sum(survivors), kind == "lingering"
                self.meter.cpu_milliseconds = cpu
                self.meter.peak_memory_bytes = max(self.meter.peak_memory_bytes, memory)
            case ("unpublished", ports):
                self.unpublished = tuple(ports)
            case ("idle",):
                self._answered = True
            case ("failed", message, hint):
                raise SandboxError(message, hint=hint)
            case ("broke", message, hint):
                self.failure = SandboxError(message, hint=hint)
            case _:
                self._kill()
                linux.wait_for([self._sandbox.first])
                self.alive = False
        if self._doorway and not self.alive:
            self._doorway.kill()

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._sandbox.first, signal.SIGKILL)

    def _forward(self, signals: int) -> None:
        number, code = struct.unpack_from("I4xi", os.read(signals, 128))
        # A key reaches the whole foreground group. A hang-up may reach only the session's leader.
        delivered = code == _SENT_BY_KERNEL and number not in (signal.SIGHUP, signal.SIGWINCH)
        if number == signal.SIGWINCH:
            for relay in self._relays:
                relay.copy_window_size()
        else:
            self.received[number] = time.monotonic()
        self._channel.send("signal", number, delivered)

    def freeze(self) -> None:
        if self.alive:
            self._stopped_before = {each.pid for each in self._inside.alive() if each.state == b"T"}
            self._inside.stop_all()
            # The keeper may be renaming a folder for one of them.
            self._answered = False
            self._channel.send("idle?")
            while self.alive and not self._answered:
                self._listen()

    def thaw(self) -> None:
        if self.alive:
            everyone = self._inside.alive(bubblewraps=True)
            self._inside.send(
                signal.SIGCONT, (each for each in everyone if each.pid not in self._stopped_before)
            )

    def descriptors(self) -> set[int]:
        sources = (relay.source for relay in self._relays if relay.source is not None)
        return {*self._sandbox.descriptors(), *sources, *(self._doorway.descriptors if self._doorway else ())}

    def adopt(self, log: str) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for relay in self._relays:
            relay.divert(self._log)

    def follow(self, uppers: Iterable[str]) -> None:
        self.meter.uppers = list(uppers)

    def disown(self) -> None:
        if self._closed:
            return
        self._closed, self.alive = True, False
        for relay in self._relays:
            relay.close()
        if self._doorway:
            self._doorway.close()
            children.reap_later(self._doorway.pid)
        if self._log is not None:
            os.close(self._log)
        self._sandbox.close()

    def wait(self, seconds: float, *others: int) -> bool:
        deadline = time.monotonic() + seconds
        while self.alive and not self._step(deadline - time.monotonic(), others):
            if self._log is not None and os.fstat(self._log).st_size > _MOST_LOG_BYTES:
                os.ftruncate(self._log, 0)
            if time.monotonic() >= deadline:
                break
        while not self.alive and any(relay.interests() for relay in self._relays):
            self._step(None)
        return self.alive

    def processes(self) -> list[tuple[int, list[str]]]:
        return processes.on_host(self._sandbox.first_pid) if self.alive else []

    def open_root(self, root: str) -> int:
        found = linux.open_beneath(self._sandbox.root, os.path.realpath(root))
        try:
            return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=found)
        finally:
            os.close(found)

    def end(self) -> Usage:
        if self.alive:
            if self._log is None:
                self.adopt(os.devnull)
            self._channel.send("end")
        while self.wait(_STALLED_SECONDS):
            pass
        self.disown()
        return self.meter.usage()
