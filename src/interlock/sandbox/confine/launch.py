"""Runs a command: has a sandbox built, hands the command over, and says how it went."""

import marshal
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from interlock.sandbox.confine import bubblewrap, children, environment, hints, keeper, linux, spare, stdio
from interlock.sandbox.confine.doorway import Doorway
from interlock.sandbox.confine.plan import Plan
from interlock.sandbox.confine.relay import Relay, relays_for
from interlock.sandbox.confine.spec import SIDE_CHANNEL, Exit, Spec
from interlock.sandbox.confine.watch import Watch
from interlock.sandbox.stage.disk import remove_tree


def run(spec: Spec) -> Exit:
    """Run a command on this process's standard streams. Only `Exit.lingering` is alive afterwards.

    SIGINT, SIGQUIT, SIGTERM and SIGHUP go to the command meanwhile, provided that other threads block them.
    Raises SandboxError if the command did not start.
    """
    with spare.woken(spec):
        return _run(spec)


def _run(spec: Spec) -> Exit:
    program = bubblewrap.locate(spec.environment.get("PATH", os.defpath), spec.workspace)
    plan = Plan(spec)
    hidden = plan.draw_veils(spec)
    stdio.fill_closed()
    sealed = tuple(filter(stdio.needs_seal, range(0 if spec.has_input else 1, 3)))
    # One that is ignored, as under nohup, stays so for the command too.
    ignored = [int(number) for number in keeper.FORWARDED if signal.getsignal(number) == signal.SIG_IGN]
    caught = {*keeper.FORWARDED, *[signal.SIGWINCH] * bool(spec.loans.masks)}.difference(ignored)
    with _catching(caught) as (signals, mask), stdio.terminal() as on_terminal, ExitStack() as on_failure:
        apart = (spec.private or f"{spec.scratch}/apart") if spec.apart else None
        sandbox = spare.sandbox_for(keeper.Orders(plan, program, sealed, apart), spec)
        on_failure.callback(sandbox.close)
        sandbox.begin(spec)
        variables = environment.inside(spec, plan)
        listener, doorway = sandbox.take_listener(), None
        if spec.proxy is None:
            os.close(listener)
        else:
            on_failure.callback((doorway := Doorway(spec.proxy, listener)).close)
            variables |= spec.proxy.variables(doorway.port)
        if early := signal.sigpending() & caught - {signal.SIGWINCH}:
            while linux.wait_for([signals], 0):
                os.read(signals, 4096)
            return Exit(128 + min(early), int(min(early)))
        relays = relays_for(spec.loans.masks, spec.on_output)
        watch = Watch(spec, sandbox, relays, doorway)
        on_failure.pop_all()
        on_failure.callback(watch.disown)
        given = {stream: stream for stream in range(3) if stream not in sealed}
        given |= {stream: relay.sink for relay in relays for stream in relay.streams}
        given |= {} if spec.side_channel is None else {SIDE_CHANNEL: spec.side_channel}
        os.umask(umask := os.umask(0o077))
        command = keeper.Command(
            argv=list(spec.argv),
            cwd=spec.cwd,
            variables=variables,
            umask=umask,
            signal_mask=mask,
            ignored=ignored,
            on_terminal=on_terminal,
            may_linger=bool(spec.layers) and not spec.apart,
            most_processes=spec.limits.processes,
            numbers=list(given),
        )
        try:
            if spec.before_start is not None:
                spec.before_start()
            with (
                open(os.memfd_create("command"), "wb", buffering=0) as file,
                open(os.devnull, "rb", 0) as null,
            ):
                given |= {} if spec.has_input else {0: null.fileno()}
                file.write(marshal.dumps(tuple(command)))
                sandbox.channel.send("run", descriptors=[file.fileno(), *given.values()])
        finally:
            for relay in relays:
                os.close(relay.sink)
        watch.until_command_ends(signals)
        exit = replace(_exit(spec, plan, watch, relays), hidden=hidden)
        if apart is not None and spec.private is None:
            with suppress(OSError):  # Now, since the rest of the scratch folder stays while a stage is held.
                remove_tree(apart)
        if exit.lingering is not None:
            on_failure.pop_all()
        return exit


@contextmanager
def _catching(numbers: set[signal.Signals]) -> Iterator[tuple[int, list[int]]]:
    fd = linux.signal_descriptor(numbers)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield fd, [int(number) for number in mask if number not in numbers]
    finally:
        os.close(fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _exit(spec: Spec, plan: Plan, watch: Watch, relays: list[Relay]) -> Exit:
    if (status := watch.status) is None:
        failure = watch.failure or children.killed()
        # The command ran and died with its keeper. It may have made changes, so this is no SandboxError.
        return Exit(128 + signal.SIGKILL, hint=f"{failure}. {failure.hint}", usage=watch.meter.usage())
    interrupted, hint = keeper.interruption(watch.received, status), watch.limit
    if interrupted and watch.alive:
        watch.end()
    for relay in relays:
        if relay.failure is not None:
            hint = hint or f"the command's output could not be written: {relay.failure.strerror}"
    if hint:
        status = status or 1
    errors = "".join(os.fsdecode(relay.tail) for relay in relays if status and 2 in relay.streams)
    if status and not interrupted:
        hint = hint or hints.explain(status, errors, spec, plan)
    lingering = watch if watch.alive else None
    return Exit(
        status, interrupted, watch.survivors, hint, errors, watch.meter.usage(), lingering, watch.unpublished
    )
