"""`run --on` and `skill run --on`: work for one node or for many. No other run imports this."""

import hashlib
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

from msgspec import Struct

from interlock.cli.run import OWN_FAILURE, ReportFile
from interlock.cli.run_on import words
from interlock.cli.run_on.errand import Errand, Terms
from interlock.cli.run_on.streams import Printer, Stdin
from interlock.cli.run_remote import line_to
from interlock.cli.terminal import complain, say, visible
from interlock.client import SIGNALS
from interlock.fleet.dispatch.wire import Submission, Targets, Wish
from interlock.fleet.envelope import ORDER_NAMESPACE, Pathway, new_order
from interlock.model.errors import InterlockError
from interlock.sdk.remote import Remote

_LEAVING_SECONDS = 3
_named: dict[tuple[str, str, Wish], Targets] = {}
"""By URL and token. One node's name always resolves alike, so a daemon's process asks about it only once."""


class Routing(Struct, frozen=True, kw_only=True):
    """The options that only work for nodes has."""

    on: Sequence[str]
    any_one: bool
    parallel: int
    keep_going: bool
    sign_with: str | None
    expects: Mapping[str, str]
    patience: float


class _Round:
    """Starts errands in order, each once the gateway has allowed the last.

    So a denial stops the rest before any of them has begun.
    """

    def __init__(self, routing: Routing, terms: Terms, names: Sequence[str]) -> None:
        self._routing, self._terms = routing, terms
        self._turn, self._speaking = threading.Condition(), threading.Lock()
        self.errands = [Errand(name, terms, self._tell) for name in names]
        self.started: list[Errand] = []
        self.signal, self.is_many = 0, terms.is_one_of_many
        self._width = max(map(len, names))
        self._running: dict[Errand, threading.Thread] = {}
        self._undecided: set[Errand] = set()
        self._has_failed = self._is_over = False

    def _tell(self, errand: Errand, lines: list[str] | None) -> None:
        if lines is None:
            lines = [*words.describe(errand), f"Waiting up to {self._terms.wait:g} seconds for an answer."]
        with self._speaking, suppress(OSError):
            if lines and not self._is_over:
                say(*map(visible, [f"{errand.node}: {lines[0]}" if errand.node else lines[0], *lines[1:]]))

    def run(self, work: Callable[[Errand, Printer, Callable[[], None]], None]) -> None:
        try:
            with self._passing_signals(), self._turn:
                for errand in self.errands:
                    self._turn.wait_for(self._has_room)
                    if self.signal or (self._has_failed and not self._routing.keep_going):
                        break
                    prefix = f"{errand.node:{self._width}} | " * self.is_many
                    arguments = (errand, work, Printer(prefix, self._speaking))
                    self._running[errand] = threading.Thread(target=self._do, args=arguments, daemon=True)
                    self._undecided.add(errand)
                    self.started.append(errand)
                    self._running[errand].start()
                self._turn.wait_for(lambda: not self._running)
        except KeyboardInterrupt:
            for errand in self.errands:
                errand.leaving.set()
            with self._turn:
                self._turn.wait_for(lambda: not self._running, _LEAVING_SECONDS)
        finally:
            self._is_over = True

    def _has_room(self) -> bool:
        return not self._undecided and len(self._running) < self._routing.parallel

    def _decided(self, errand: Errand) -> None:
        with self._turn:
            self._undecided.discard(errand)
            self._turn.notify()

    def _do(self, errand: Errand, work: Callable[..., None], printer: Printer) -> None:
        try:
            with closing(printer):
                work(errand, printer, partial(self._decided, errand))
        except Exception as error:
            errand.error = error
            if not isinstance(error, InterlockError | OSError):
                sys.excepthook(type(error), error, error.__traceback__)
        try:
            self._tell(errand, words.describe(errand))
        finally:
            with self._turn:
                self._has_failed |= words.status(errand) != 0
                del self._running[errand]
                self._decided(errand)

    @contextmanager
    def _passing_signals(self) -> Iterator[None]:
        def pass_on(number: int, _: object) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number
            for errand in list(self._running):
                errand.interrupt(number)

        with ExitStack() as stack:
            for number in SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, pass_on))
            yield


def _choose(line: Remote, routing: Routing, work: Mapping[str, Any]) -> tuple[Targets, bool]:
    """Also whether the options allow for several nodes. The form of the output goes by that alone."""
    named: dict[str, Any] = {}
    if skill := work.get("skill"):
        from interlock.cli.skills.run import own_hash

        if not skill["pathway"]:
            raise InterlockError("name a pathway", hint=f"Write {skill['skill']}/PATHWAY.")
        named = {"skill": skill["skill"], "hash": own_hash(skill["skill"])}
    wish = Wish(on=tuple(routing.on), able=routing.any_one, **named)
    if known := _named.get(key := (line.url, line.token, wish)):
        return known, False
    found: Targets = line.request("POST", "/v1/orders/targets", wish, Targets, key="again")
    if routing.any_one:
        # Different work spreads out, and the same goes where its approval or its held stage is.
        node = min(found.nodes, key=lambda each: hashlib.sha256(ascii([each.name, work]).encode()).digest())
        return Targets(found.agent, [node], found.hash), False
    text = ",".join(routing.on).strip().lower()
    if [each.name for each in found.nodes] == [text] and not skill:
        _named[key] = found
    return found, len(found.nodes) > 1 or "=" in text or text == "all"


def _submitter(
    routing: Routing, found: Targets, stdin: Stdin, what: dict[str, Any]
) -> Callable[[str], Submission]:
    if routing.sign_with is None:
        what = what | {"streams": not stdin.is_empty, "optional_input": stdin.is_idle and not stdin.is_empty}
        return lambda node: Submission(order=new_order(node, found.agent, **what))
    from interlock.gate.keys.files import SigningKey

    key, digest = SigningKey(routing.sign_with), stdin.digest()

    def signed(node: str) -> Submission:
        order = new_order(node, found.agent, stdin=digest, **what)
        return Submission(order=order, signature=key.sign(order.signed_bytes().decode(), ORDER_NAMESPACE))

    return signed


def _order(stack: ExitStack, line: Remote, routing: Routing, wait: float, what: dict[str, Any]) -> _Round:
    found, is_many = _choose(line, routing, dict(sorted(what.items())))
    if skill := what.pop("skill", None):
        what["pathway"] = Pathway(**skill, hash=found.hash or "")
    obstacles = [each.obstacle for each in found.nodes if each.obstacle]
    if obstacles and is_many and not routing.keep_going:
        more = f", and {len(obstacles) - 5:,} more cannot take it" * (len(obstacles) > 5)
        raise InterlockError(
            ", ".join(obstacles[:5]) + more, hint="With --keep-going, it runs on the others."
        )
    keeps = is_many or wait > 0 or routing.sign_with is not None
    stdin = stack.enter_context(closing(Stdin(keeps=keeps)))
    # An empty --task names no task that exists, so a script's unset variable cannot widen a run.
    if what["task"] is None:
        what["task"] = os.environ.get("INTERLOCK_TASK") or None
    submission = _submitter(routing, found, stdin, what | {"expects": dict(routing.expects)})
    terms = Terms(line, stdin, wait, routing.patience, is_many)
    round = _Round(routing, terms, [each.name for each in found.nodes])
    round.run(lambda errand, *more: errand.carry_out(partial(submission, errand.node), *more))
    return round


def _follow(line: Remote, routing: Routing, id: str) -> _Round:
    if not re.fullmatch("[0-9a-f]{1,64}", id := id.strip().lower()):
        raise InterlockError("that is not the id of an order", hint="Give --follow the id in the message.")
    round = _Round(routing, Terms(line, None, 0, routing.patience, False), [""])
    round.run(lambda errand, printer, _: errand.follow(id, printer))
    return round


def carry_out(
    routing: Routing,
    *,
    agent: str,
    url: str,
    token_file: str,
    ca_file: str | None,
    report_path: str | None,
    wait: float,
    follow: str | None = None,
    **what: Any,
) -> NoReturn:
    """`what` has members of an order. A `skill` stands for its pathway, without the hash."""
    report_file, status = None, OWN_FAILURE
    report = words.as_json(None)
    try:
        with ExitStack() as stack:
            report_file = report_path and ReportFile(report_path)
            line = stack.enter_context(closing(line_to(url, token_file, ca_file)))
            if follow is None:
                round = _order(stack, line, routing, wait, what)
            else:
                round = _follow(line, routing, follow)
        status, report = words.sum_up(round.errands, round.started, round.signal, is_many=round.is_many)
    except KeyboardInterrupt:
        status = 130
    except (InterlockError, OSError) as error:
        complain(error)
        if follow is None:
            say("The command has not run.")
    if report_file:
        report_file.write(report)
    raise SystemExit(status)
