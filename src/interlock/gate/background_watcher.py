"""The forks that look after a command's processes while they write to a live stage."""

import fcntl
import gc
import json
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from interlock.gate import actions, collect
from interlock.gate.background_control import Job, folder_of, log_of
from interlock.gate.background_pace import Pace
from interlock.gate.collect_private import set_aside
from interlock.gate.ending import Ending
from interlock.gate.explain import describe_matches
from interlock.gate.judge import Start
from interlock.gate.policies import policy_for
from interlock.gate.records import digest, new_action, record_decision
from interlock.gate.request import Request
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError, RecoveryError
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

_GATHER_SECONDS = 0.03
"""The several events of one save are dealt with together."""
_LOOK_SECONDS = 0.1
_IDLE_SECONDS = 3600.0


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
        reap_later(_fork(kept, lambda: _Watcher(request, job, listener, live, lingering, ending).run()))
        unless_watched.pop_all()
        lingering.disown()
    id = job.id[:12]
    note = f"It left processes running. See `interlock output {id}` and `interlock stop {id}`."
    return replace(report, notes=(*report.notes, note))


def _fork(kept: Collection[int], life: Callable[[], None]) -> int:
    """A process with no share in the caller's streams, terminal, locks or daemon."""
    if pid := os.fork():
        return pid
    try:
        gc.freeze()
        os.setsid()
        os.chdir("/")
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))}.difference(kept, [null]):
            # Replaced and not closed: an inherited object may yet close its number.
            os.dup2(null, descriptor, inheritable=descriptor < 3)
        life()
    finally:
        os._exit(0)


def _order(listener: socket.socket) -> tuple[socket.socket | None, str]:
    with suppress(OSError):
        connection = listener.accept()[0]
        connection.settimeout(2)
        return connection, connection.recv(64).decode()
    return None, ""


def _answer(connection: socket.socket | None, value: object) -> None:
    if connection is not None:
        with suppress(OSError), connection:
            connection.sendall(json.dumps(value).encode() + b"\n")


def _pids(running: Lingering) -> Callable[[], list[int]]:
    return lambda: [pid for pid, _ in running.processes()]


def _until(*times: float) -> float:
    return max(0, min(_IDLE_SECONDS, min(times) - time.monotonic()))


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
            live, {root: lingering.open_root(root) for root in live.roots}, _pids(lingering)
        )
        self._inside = Watch(live.roots, live.tree, self._mirror.through)
        self._outside = Watch(live.roots)
        self._pace = Pace(time.monotonic())
        self._unmirrored: Events = live.landed()
        self._stopper: socket.socket | None = None

    def run(self) -> None:
        request, id, note = self._request, self._job.id[:12], None
        try:
            self._attend()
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
        spent = set_aside(request.home, self._job.live)
        self._job.clear(note)
        _answer(self._stopper, note or "")
        self._listener.close()
        remove_tree(spent)

    def _attend(self) -> None:
        """Returns when the processes have ended, or are to."""
        live, pace, lingering = self._live, self._pace, self._lingering
        always = [self._signals, self._listener.fileno()]
        while not select.select([self._signals], [], [], 0)[0]:
            connection, order = _order(self._listener)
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
            _answer(connection, lingering.processes() if order == "list" else "")
            if self._unmirrored:
                continue
            # A process that writes all the time must not keep this one busy.
            if written and not lingering.wait(_LOOK_SECONDS, *always, *self._outside.descriptors):
                return
            due = pace.due(only_logs=only_logs)
            seconds = _until(due, self._inside.next_poll, self._outside.next_poll)
            if not lingering.wait(seconds, *always, *self._outside.descriptors, *self._inside.descriptors):
                return
            if not lingering.wait(_GATHER_SECONDS, *always):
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
            place, first.agent, script=first.script, argv=first.argv, args={"follows": request.id}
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
            admitted = Decision("allow", (), policy.decide(action, ()).policy)
            record_decision(home, stage.id, action, (), admitted, "running", also=follow, follows=request.id)
            ending = Ending(home, policy, action, stage)
            ending.report = replace(ending.report, isolation="staged")
            ending.secrets = self._first.secrets
            try:
                report = ending.conclude(start, request.prediction.named)
            except RecoveryError:
                raise
            except (InterlockError, OSError) as error:
                raise ending.fail(error) from error
        if report.outcome != "committed":
            raise _NotLandedError(_why_stopped(request, report))
        self._unmirrored |= live.landed()
        with suppress(InterlockError, OSError):
            collect.if_due(home, place, policy.settings.undo, stage.id)


def _why_stopped(request: Request, report: Report) -> str:
    id = report.id[:12]
    lines = [
        f"What {request.id[:12]} left running was stopped: its latest writes were {report.outcome} as {id}.",
        *describe_matches(report.matches, request.place.workspace, 5),
    ]
    if report.outcome == "held":
        lines.append(f"A person must review them with `interlock show {id}`, then approve or reject them.")
    return "\n".join(lines)


class Companion:
    """Shows outside edits to a command that is still running, whose writes land only when it ends."""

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
            self._pid = _fork(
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
        mirror, outside = Mirror(live, {live.roots[0]: mount}, _pids(running)), Watch(live.roots[:1])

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
            connection, order = _order(listener)
            mirror_edits(thorough=order == "catch up")
            if order == "stop":
                signal.pidfd_send_signal(runner, signal.SIGTERM)
                stoppers.append(connection)  # It closes when the command has ended.
            else:
                _answer(connection, running.processes() if order == "list" else "")
            select.select(
                [runner, listener.fileno(), *outside.descriptors], [], [], _until(outside.next_poll)
            )
            select.select([runner, listener.fileno()], [], [], _GATHER_SECONDS)
