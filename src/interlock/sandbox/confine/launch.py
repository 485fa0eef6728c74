"""Interlock's side of a run: it forks the keeper, passes signals on to it and relays stderr."""

import os
import select
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap, environment, hints, identity, keeper, linux, stdio
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.plan import Plan
from interlock.sandbox.confine.spec import Exit, Spec

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, *keeper.ENDING_SIGNALS)
_SENT_BY_KERNEL = 0x80


def run(spec: Spec) -> Exit:
    """Run a command on this process's standard streams, and return when nothing of it is alive.

    SIGINT, SIGQUIT, SIGTERM and SIGHUP go to the command meanwhile, provided that other threads block them.
    Raises SandboxError if the command did not start.
    """
    program = bubblewrap.locate(spec.environment.get("PATH", os.defpath), spec.workspace)
    plan = Plan(spec)
    variables = environment.inside(spec, plan)
    stdio.fill_closed()
    with ExitStack() as cleanup:
        signals, mask = cleanup.enter_context(_catching_signals())
        on_terminal = cleanup.enter_context(stdio.terminal())
        tail = stdio.ErrorTail()
        cleanup.callback(tail.close)
        orders = keeper.Orders(spec, plan, variables, program, tail.redirections, mask, on_terminal)
        pid, channel = cleanup.enter_context(_forked_keeper(orders))
        tail.handed_over()
        watch = _Watch(pid, channel, signals, tail)
        watch.until_over()
    if watch.result is None:
        if not watch.started:
            raise watch.failure
        # The command ran and died with its keeper. It may have made changes, so this is no SandboxError.
        return Exit(128 + signal.SIGKILL, hint=f"{watch.failure}; {watch.failure.hint}")
    status, survivors = watch.result
    interrupted = watch.interruption(status)
    hint = hints.explain(status, tail.text(), spec, plan) if status and not interrupted else None
    return Exit(status, interrupted, survivors, hint)


@contextmanager
def _catching_signals() -> Iterator[tuple[int, set[int]]]:
    # One that is ignored, as under nohup, stays so for the command too.
    numbers = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    fd = linux.signal_descriptor(numbers)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield fd, set(mask).difference(numbers)
    finally:
        os.close(fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _forked_keeper(orders: keeper.Orders) -> Iterator[tuple[int, Channel]]:
    ours, theirs = Channel.pair()
    try:
        if (pid := os.fork()) == 0:
            keeper.keep(orders, theirs)
    except OSError as error:
        os.close(ours.fd)
        raise SandboxError(
            f"the sandbox cannot start: no new process ({error.strerror})",
            hint="free some memory, or raise the limit on processes (ulimit -u)",
        ) from error
    finally:
        os.close(theirs.fd)
    try:
        yield pid, ours
    finally:
        os.close(ours.fd)  # A keeper that still runs takes this as the order to end everything.
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


class _Watch:
    def __init__(self, pid: int, channel: Channel, signals: int, tail: stdio.ErrorTail) -> None:
        self._pid, self._channel, self._signals, self._tail = pid, channel, signals, tail
        self._keeper_alive = True
        self._first_pid: int | None = None
        self.result: tuple[int, int] | None = None
        self.failure = SandboxError("the sandbox was killed from outside", hint="run the command again")
        self._received: dict[int, float] = {}

    def until_over(self) -> None:
        while self._keeper_alive or self._tail.interests():
            poll = select.poll()
            poll.register(self._signals, select.POLLIN)
            if self._keeper_alive:
                poll.register(self._channel.fd, select.POLLIN)
            for fd, wanted in self._tail.interests().items():
                poll.register(fd, wanted)
            # After a signal, a reader that has stalled must not keep us here.
            events = dict(poll.poll(1000 if self._received and not self._keeper_alive else None))
            if not events:
                break
            if self._channel.fd in events:
                self._listen()
            if self._signals in events:
                self._forward()
            self._tail.advance(events)
        if self.result is None and self._first_pid is not None:
            _wait_for_exit(self._first_pid)

    def _listen(self) -> None:
        match self._channel.receive():
            case ("map ids",):
                with suppress(OSError):  # The keeper finds out at its next step, and explains.
                    identity.map_all_ids(self._pid)
                self._channel.send("mapped")
            case ("started", pid):
                self._first_pid = pid
            case ("ended", status, survivors):
                self.result = status, survivors
            case ("failed", message, hint):
                self.failure = SandboxError(message, hint=hint)
            case _:
                self._keeper_alive = False

    def _forward(self) -> None:
        number, code = struct.unpack_from("I4xi", os.read(self._signals, 128))
        self._received[number] = time.monotonic()
        # A key reaches the whole foreground group. A hang-up may reach only the session's leader.
        self._channel.send("signal", number, code == _SENT_BY_KERNEL and number != signal.SIGHUP)

    @property
    def started(self) -> bool:
        return self._first_pid is not None

    def interruption(self, status: int) -> int | None:
        for number in keeper.ENDING_SIGNALS:
            if number in self._received:
                return int(number)
        # A program may take Ctrl-C and carry on, or tidy up and leave with a status of its own.
        for received, when in self._received.items():
            if status == 128 + received or (status and time.monotonic() - when < keeper.GRACE_SECONDS):
                return received
        return None


def _wait_for_exit(pid: int) -> None:
    with suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
        poll = select.poll()
        poll.register(process, select.POLLIN)
        poll.poll()
