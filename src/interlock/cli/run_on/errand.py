"""One node's part in `run --on`: gives the order, follows it to its end, and waits for an answer."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock.cli.run_on.streams import Printer, Stdin
from interlock.fleet.dispatch.wire import Ending, Fed, Feed, Progress, Submission
from interlock.gate.stages.ending import rejected
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.model.report import Report
from interlock.sdk.errors import GatewayError
from interlock.sdk.remote import Remote

_POLL_SECONDS = 1
"""Short, since that is how long it can take to notice a second Ctrl-C."""
_PAUSE_SECONDS = 0.2


class Terms(Struct, frozen=True):
    """What all the errands of one command share."""

    line: Remote
    stdin: Stdin | None
    wait: float
    patience: float
    is_one_of_many: bool


class UnknownError(InterlockError):
    """The order may have run, or may still."""


class Errand:
    def __init__(self, node: str, terms: Terms, tell: Callable[["Errand", list[str] | None], None]) -> None:
        """`tell` says some lines, or else how things stand."""
        self.node, self._terms, self._line, self._tell = node, terms, terms.line, tell
        self.id = ""
        """Of the run, or of the order until the gateway has answered."""
        self.ending: Ending | None = None
        self.error: Exception | None = None
        self.is_out = False
        """Whether an order has been given whose end is not known."""
        self.gives = terms.stdin is not None
        """Whether it gives an order, or only follows one."""
        self.has_lost_output = False
        self.signal = 0
        self.leaving = threading.Event()
        self._is_accepted = False
        self._unheard: set[int] = set()
        self._helpers: list[threading.Thread] = []

    @property
    def report(self) -> Report:
        return self.ending.report if self.ending else Report(id=self.id, outcome="failed")

    def interrupt(self, number: int) -> None:
        self.signal = number
        if self._is_accepted:
            self._aside(self._pass_on, {"signal": int(number)})

    def carry_out(
        self, submission: Callable[[], Submission], printer: Printer, decided: Callable[[], None]
    ) -> None:
        """`decided` is called once the gateway has allowed the order, or made it wait for a person."""
        while not self.signal:
            self.ending = None
            self._see_through(self._submit(given := submission()), printer, given, decided)
            if self.report.outcome not in ("asked", "held") or self._terms.wait <= 0:
                return
            decided()
            self._tell(self, None)
            if not self._is_approved():
                return

    def follow(self, id: str, printer: Printer) -> None:
        progress: Progress = self._line.request("GET", f"/v1/orders/{id}", None, Progress)
        self.node, self.is_out = progress.node, True
        self._see_through(progress, printer, None, lambda: None)

    def _submit(self, submission: Submission) -> Progress:
        order = submission.order
        self.id, self.is_out = order.id, True
        # An answer that waited for the end would hold up input, and the other nodes.
        waits = not (order.streams or order.stdin or self._terms.is_one_of_many)
        body = replace(submission, wait=_POLL_SECONDS / 4 * waits)
        is_first = True

        def post() -> Progress:
            nonlocal is_first
            if self.signal and not is_first:
                raise UnknownError("it was interrupted before the gateway answered")
            try:
                progress: Progress = self._line.request(
                    "POST", "/v1/orders", body, Progress, seconds=body.wait
                )
            except GatewayError as error:
                if is_first and error.is_untaken:
                    self.is_out, self.id = False, ""
                    raise InterlockError(str(error), hint=error.hint) from None
                is_first = False
                raise
            except InterlockError:
                self.is_out, self.id = not is_first, "" if is_first else self.id
                raise
            return progress

        return self._patiently(post)

    def _patiently(self, request: Callable[[], Progress]) -> Progress:
        """Through the loss of the gateway, or of the gateway's link to the node."""
        deadline = None
        while not self.leaving.is_set():
            try:
                progress = request()
                if progress.state != "unknown" or progress.chunks:
                    return progress
                self.id, trouble = progress.run, progress.problem or f"the gateway has lost {progress.node}"
                is_final = bool(progress.problem)
            except GatewayError as error:
                trouble, is_final = str(error), error.status == 401
            if deadline is None:
                deadline = time.monotonic() + self._terms.patience
                if self._terms.patience and not is_final:
                    self._tell(self, [f"{trouble}. Waiting up to {self._terms.patience:g} seconds for it."])
            if is_final or time.monotonic() >= deadline:
                raise UnknownError(trouble)
            self.leaving.wait(_PAUSE_SECONDS)
        raise UnknownError("it was interrupted twice")

    def _see_through(
        self, progress: Progress, printer: Printer, given: Submission | None, decided: Callable[[], None]
    ) -> None:
        self.id, start, over = progress.run, 0, threading.Event()
        bell, rope = os.pipe()
        self._unheard.clear()
        if progress.ending is None:
            decided()
            self._is_accepted = True
            if self.signal:
                self.interrupt(self.signal)
            if given and (given.order.streams or given.order.stdin):
                self._aside(self._feed, over, bell)

        def poll() -> Progress:
            path = f"/v1/orders/{self.id}?start={start}&wait={_POLL_SECONDS}"
            polled: Progress = self._line.request("GET", path, None, Progress, seconds=_POLL_SECONDS)
            return polled

        if given is None:  # An earlier client may have had the beginning.
            start = progress.chunks[0].number if progress.chunks else 0
        try:
            while True:
                for chunk in progress.chunks:
                    self.has_lost_output |= chunk.number != start and (given is not None or start > 0)
                    start = chunk.number + 1
                    self._print(printer, chunk.stream, chunk.data)
                if progress.ending is not None:
                    self.has_lost_output |= given is not None and progress.ending.chunks > start
                    self.ending, self.is_out = progress.ending, False
                    return
                progress = self._patiently(poll)
        finally:
            self._is_accepted = False
            over.set()
            os.close(rope)
            printer.flush()
            while self._helpers:
                self._helpers.pop().join()
            os.close(bell)

    def _print(self, printer: Printer, stream: int, data: bytes) -> None:
        try:
            printer.write(stream, data)
        except OSError as error:
            self.has_lost_output |= not isinstance(error, BrokenPipeError)
            if stream not in self._unheard:
                self._unheard.add(stream)
                self._aside(self._pass_on, {"signal": int(signal.SIGPIPE), "stream": stream})

    def _aside(self, work: Callable[..., None], *arguments: Any) -> None:
        (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
        self._helpers.append(thread)

    def _pass_on(self, interruption: dict[str, int]) -> None:
        while self._is_accepted and not self.leaving.is_set():
            with suppress(InterlockError):
                self._line.request("POST", f"/v1/orders/{self.id}/signal", interruption)
                return
            self.leaving.wait(_PAUSE_SECONDS)

    def _feed(self, over: threading.Event, bell: int) -> None:
        offset, stdin = 0, self._terms.stdin
        while stdin and not over.is_set():
            if (data := stdin.read(offset, bell)) is None:
                continue
            feed = Feed(offset=offset, data=data, end=not data)
            try:
                fed: Fed = self._line.request("POST", f"/v1/orders/{self.id}/input", feed, Fed)
            except InterlockError:
                over.wait(_PAUSE_SECONDS)
                continue
            if fed.closed:
                return
            offset = fed.offset

    def _is_approved(self) -> bool:
        """Whether to order again. Otherwise the ending is as the answer, if any, has left it."""
        assert self.ending
        report, began = self.report, time.monotonic()
        while not self.signal and (left := began + self._terms.wait - time.monotonic()) > 0:
            try:
                status = self._line.wait(report.id, min(left, _POLL_SECONDS))
            except UnknownActionError:
                break
            except GatewayError:
                self.leaving.wait(_PAUSE_SECONDS)
                continue
            # The cost was as of the hold, and the answer settles it.
            answered = replace(report, notes=(), cost=None)
            if status.state == "rejected":
                self.ending = replace(self.ending, report=rejected(answered, status.note))
            elif status.state == "committed" and report.outcome == "held":
                self.ending = replace(self.ending, report=replace(answered, outcome="committed"))
            if status.state not in ("asked", "held"):
                return status.state == "approved"
        return False
