"""The fork that looks after what a command has left running: it lands their writes, and shows them edits."""

import math
import os
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from interlock.gate import actions, standing
from interlock.gate.background.control import Job, folder_of, log_of
from interlock.gate.background.fork import GATHER_SECONDS, answer, detach, next_order, pids_of, seconds_until
from interlock.gate.background.pace import Pace
from interlock.gate.keeping import collect
from interlock.gate.keeping.collect_private import set_aside
from interlock.gate.reading.explain import describe_matches
from interlock.gate.records import decision_entry, digest, new_action
from interlock.gate.rules.policies import policy_for
from interlock.gate.running.request import Request
from interlock.gate.stages.ending import Ending
from interlock.gate.stages.judge import Start
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError
from interlock.model.report import Report
from interlock.sandbox.confine import Lingering
from interlock.sandbox.confine.children import reap_later
from interlock.sandbox.git.state import FirstIndex
from interlock.sandbox.stage.disk import remove_tree
from interlock.sandbox.stage.live import LiveStage
from interlock.sandbox.stage.mirror import Mirror
from interlock.sandbox.stage.scan import Period
from interlock.sandbox.stage.watch import Events, Watch
from interlock.store import Transaction

_LOOK_SECONDS = 0.1
_TASK_SECONDS = 1.0
"""How often it looks whether the command's task is still in force."""


def conclude(
    request: Request, ending: Ending, start: Start, live: LiveStage | None, lingering: Lingering
) -> Report:
    """Judge a copy of what the command has written, and leave a watcher with what it has left running."""
    home, stage, named = request.home, request.home.stage(request.id), request.prediction.named
    live = live or LiveStage(stage.tree, start.roots, start.period)
    job = Job(request.id, folder_of(home, request.place.workspace), ".back")
    with ExitStack() as always, ExitStack() as unless_watched:
        unless_watched.callback(job.clear)
        unless_watched.callback(lingering.end)
        listener = always.enter_context(job.listen())
        lingering.freeze()
        try:
            live.tree = stage.move_layers(job.live, start.roots)
            lingering.follow([live.tree + root for root in start.roots])
            live.note(dict.fromkeys(start.roots, True))
            live.take(stage.tree)
            Period.begin().wait_for_file_clock()
        finally:
            lingering.thaw()
        report = ending.conclude(replace(start, review=live.review), named)
        if report.outcome != "committed":
            note = (
                "The processes that it left running were stopped, since their writes could not land either."
            )
            return replace(report, notes=(*report.notes, note))
        os.makedirs(os.path.dirname(log_of(home, job.id)), 0o700, exist_ok=True)
        kept = {listener.fileno(), *lingering.descriptors()}
        reap_later(detach(kept, lambda: _Watcher(request, job, listener, live, lingering, ending).run()))
        unless_watched.pop_all()
        lingering.disown()
    id = job.id[:12]
    note = f"It left processes running. See `interlock output {id}` and `interlock stop {id}`."
    return replace(report, notes=(*report.notes, note))


class _NotLandedError(Exception):
    """With what to tell the agent."""


class _Watcher:
    def __init__(
        self,
        request: Request,
        job: Job,
        listener: socket.socket,
        live: LiveStage,
        lingering: Lingering,
        first: Ending,
    ) -> None:
        self._request, self._job, self._listener = request, job, listener
        self._live, self._lingering, self._first = live, lingering, first
        lingering.adopt(log_of(request.home, job.id))
        listener.setblocking(False)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._mirror = Mirror(
            live, {root: lingering.open_root(root) for root in live.roots}, pids_of(lingering)
        )
        self._inside = Watch(live.roots, live.tree, self._mirror.through)
        self._outside = Watch(live.roots)
        self._pace = Pace(time.monotonic())
        self._unmirrored: Events = live.landed()
        self._stopper: socket.socket | None = None
        self._out_of_time = False
        self._next_task_check = math.inf if request.action.task is None else 0.0

    def run(self) -> None:
        request, id, note = self._request, self._job.id[:12], None
        try:
            self._attend()
            if self._out_of_time:
                note = f"What {id} left running was stopped, because its task has ended or has no time left."
            self._lingering.end()
            self._land(last=True)
        except _NotLandedError as error:
            note = str(error)
        except Exception as error:
            note = f"What {id} left running was stopped, and its last writes have not landed: {error}"
        self._lingering.end()
        if note:
            with suppress(OSError), open(log_of(request.home, self._job.id), "a", errors="replace") as log:
                log.write(f"interlock: {note}\n")
        # Nobody waits for a large stage to be removed.
        spent = self._job.live
        with suppress(OSError):
            spent = set_aside(request.home, spent)
        self._job.clear(note)
        answer(self._stopper, note or "")
        self._listener.close()
        remove_tree(spent)

    def _check_task(self) -> None:
        home, action, now = self._request.home, self._request.action, time.monotonic()
        if now < self._next_task_check:
            return
        standing.keep_time(home, action, 2 * _TASK_SECONDS)
        left = standing.seconds_left(home, action) or 0
        self._next_task_check = now + min(left, _TASK_SECONDS)
        self._out_of_time = not left

    def _attend(self) -> None:
        """Returns when the processes have ended, or are to."""
        live, pace, lingering = self._live, self._pace, self._lingering
        always = [self._signals, self._listener.fileno()]
        while not select.select([self._signals], [], [], 0)[0]:
            self._check_task()
            if self._out_of_time:
                return
            connection, order = next_order(self._listener)
            if order == "stop":
                self._stopper = connection
                return
            asked = order == "catch up"
            self._mirror_edits(thorough=asked)
            if written := self._inside.events(thorough=asked):
                live.note(written)
                pace.wrote(time.monotonic())
            only_logs = False
            if asked or time.monotonic() >= min(pace.due(only_logs=False), pace.due(only_logs=True)):
                pending = live.pending()
                only_logs = bool(pending) and all(live.has_only_grown(*each) for each in pending.items())
                if not pending:
                    pace.settled()
                elif asked or time.monotonic() >= pace.due(only_logs=only_logs):
                    try:
                        self._land()
                    except BaseException:
                        self._stopper = connection
                        raise
                    pace.landed(time.monotonic(), only_logs=only_logs)
            answer(connection, lingering.processes() if order == "list" else "")
            if self._unmirrored:
                continue
            # A process that writes all the time must not keep this one busy.
            if written and not lingering.wait(_LOOK_SECONDS, *always, *self._outside.descriptors):
                return
            due = pace.due(only_logs=only_logs)
            seconds = seconds_until(
                due, self._inside.next_poll, self._outside.next_poll, self._next_task_check
            )
            if not lingering.wait(seconds, *always, *self._outside.descriptors, *self._inside.descriptors):
                return
            if not lingering.wait(GATHER_SECONDS, *always):
                return

    def _mirror_edits(self, *, thorough: bool) -> None:
        events, self._unmirrored = self._unmirrored | self._outside.events(thorough=thorough), {}
        if news := self._mirror.news(events):
            self._lingering.freeze()
            try:
                self._mirror.apply(news)
                Period.begin().wait_for_file_clock()
            finally:
                self._lingering.thaw()
            self._pace.prompted()

    def _land(self, *, last: bool = False) -> None:
        request, live = self._request, self._live
        home, place, first = request.home, request.place, request.action
        action = new_action(
            place,
            first.agent,
            script=first.script,
            argv=first.argv,
            args={"follows": request.id},
            task=first.task,
            user=first.user,
        )
        stage, policy = home.stage(digest(action)), policy_for(home, place)
        with ExitStack() as stack:
            landing = actions.last_landing(home.store, place.workspace)
            stack.callback((index := FirstIndex(place.workspace)).close)
            start = Start(tuple(live.roots), Period.begin(), landing, index, live.review, self._first.command)
            stack.callback(stage.release)
            stage.create(live.roots)
            self._lingering.freeze()
            try:
                live.note(self._inside.events(thorough=True))
                # An edit that has not been mirrored by now was not seen by whoever wrote the same path.
                self._unmirrored |= self._outside.events(thorough=True)
                live.contested.update(filter(live.has_unlanded, self._mirror.news(self._unmirrored)))
                is_new = live.take(stage.tree, last=last)
                self._inside.events()
                Period.begin().wait_for_file_clock()
            finally:
                self._lingering.thaw()
            self._pace.settled()
            if not is_new:
                stage.discard()
                return

            def follow(tx: Transaction) -> None:
                actions.advance(tx, stage.id, "running", "running", follows=request.id)

            # The command was admitted when it began. What is left to judge is on the stage.
            admitted = Decision("allow", (), policy.hash)
            home.ledger.write(
                decision_entry(stage.id, action, (), admitted, "running", also=follow, follows=request.id)
            )
            ending = Ending(home, policy, action, stage)
            ending.report = replace(ending.report, isolation="staged")
            ending.carry_on(self._first)
            try:
                report = ending.conclude(start, request.prediction.named)
            except (InterlockError, OSError) as error:
                report = ending.after(error)
        if report.outcome != "committed":
            raise _NotLandedError(_why_stopped(request, report))
        self._unmirrored |= live.landed()
        with suppress(InterlockError, OSError):
            collect.if_due(home, place, policy.settings.undo, stage.id)


def _why_stopped(request: Request, report: Report) -> str:
    id = report.id[:12]
    lines = [
        f"What {request.id[:12]} left running was stopped: its latest writes were {report.outcome} as {id}.",
        "Whatever it wrote after those is dropped.",
        *describe_matches(report.matches, request.place.workspace, 5),
    ]
    if report.outcome == "held":
        lines.append(f"A person must review them with `interlock show {id}`, then approve or reject them.")
    return "\n".join(lines)
