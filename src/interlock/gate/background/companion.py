"""Shows outside edits to a command that is still running, whose writes land only when it ends."""

import fcntl
import os
import pickle
import select
import signal
from contextlib import ExitStack, suppress

from interlock.gate.background.control import Job, folder_of
from interlock.gate.background.fork import GATHER_SECONDS, answer, detach, next_order, pids_of, seconds_until
from interlock.gate.running.request import Request
from interlock.gate.stages.judge import Start
from interlock.sandbox.confine import Lingering
from interlock.sandbox.confine.children import reap_later
from interlock.sandbox.stage.live import LiveStage
from interlock.sandbox.stage.mirror import Mirror
from interlock.sandbox.stage.watch import Watch


class Companion:
    def __init__(self, request: Request, job: Job) -> None:
        self._job = job
        self._scratch = request.home.stage(request.id).scratch
        self._saved = f"{self._scratch}/mirrored"
        self._pid: int | None = None

    @classmethod
    def start(cls, request: Request, start: Start, running: Lingering) -> "Companion":
        self = cls(request, Job(request.id, folder_of(request.home, request.place.workspace), ".front"))
        live = LiveStage(request.home.stage(request.id).tree, start.roots, start.period)
        # The command matters more than its companion.
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, mount := running.open_root(start.roots[0]))
            stack.callback(os.close, runner := os.pidfd_open(os.getpid()))
            self._pid = detach(
                {mount, runner},
                lambda: self._attend(live, running, mount, runner),
            )
        return self

    def finish(self) -> LiveStage | None:
        """The stage, if it holds anything that was mirrored."""
        if self._pid is None:
            return None
        with self._turn():
            os.kill(self._pid, signal.SIGKILL)
        reap_later(self._pid)
        self._pid = None
        self._job.clear()
        with suppress(FileNotFoundError), open(self._saved, "rb") as file:
            live: LiveStage = pickle.load(file)
            return live
        return None

    def _turn(self) -> ExitStack:
        """Held while an edit is mirrored and noted, so that neither is left half done."""
        stack = ExitStack()
        stack.callback(os.close, lock := os.open(self._scratch, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX)
        return stack

    def _attend(self, live: LiveStage, running: Lingering, mount: int, runner: int) -> None:
        mirror, outside = Mirror(live, {live.roots[0]: mount}, pids_of(running)), Watch(live.roots[:1])

        def mirror_edits(*, thorough: bool) -> None:
            news = mirror.news(outside.events(thorough=thorough))
            # Git's own files stay as the command found them, since its refs land by comparison with those.
            if news := {path: arrived for path, arrived in news.items() if "/.git/" not in f"{path}/"}:
                with self._turn():
                    mirror.apply(news)
                    if live.real:
                        with open(self._saved, "wb") as file:
                            pickle.dump(live, file)

        # Only after the first look, which in a large workspace would keep other commands waiting.
        mirror_edits(thorough=False)
        (listener := self._job.listen()).setblocking(False)
        stoppers = []
        while not select.select([runner], [], [], 0)[0]:
            connection, order = next_order(listener)
            mirror_edits(thorough=order == "catch up")
            if order == "stop":
                signal.pidfd_send_signal(runner, signal.SIGTERM)
                stoppers.append(connection)  # It closes when the command has ended.
            else:
                answer(connection, running.processes() if order == "list" else "")
            select.select(
                [runner, listener.fileno(), *outside.descriptors], [], [], seconds_until(outside.next_poll)
            )
            select.select([runner, listener.fileno()], [], [], GATHER_SECONDS)
