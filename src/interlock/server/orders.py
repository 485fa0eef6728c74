"""Routes for `interlock run --on`: the gateway decides, and a node runs the command."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from interlock.fleet.dispatch import choosing, queue, steps
from interlock.fleet.dispatch.dispatcher import Dispatcher, pause
from interlock.fleet.dispatch.queue import Row
from interlock.fleet.dispatch.wire import (
    Ending,
    Fed,
    Feed,
    Interruption,
    Progress,
    Seconds,
    Submission,
    Targets,
    Wish,
)
from interlock.gate.actions import MovedOnError
from interlock.gate.reading.history import story
from interlock.model.decision import Answer
from interlock.model.errors import InterlockError
from interlock.server.call import PATIENCE, Call
from interlock.server.route import PROPOSERS, Count, Routes
from interlock.store import Transaction

routes = Routes()
_ROOM = 2 << 20
_LOOK_SECONDS = 0.5
"""No signal says that the caller has left, or that another gateway has died."""
_FEED_SECONDS = 2


class Onward(Struct, forbid_unknown_fields=True):
    start: Count = 0
    wait: Seconds = 0


def _dispatcher(call: Call) -> Dispatcher:
    assert call.gateway.dispatcher
    return call.gateway.dispatcher


def _own(call: Call, id: str) -> Row:
    row = queue.find(call.home, call.who.name, id)
    call.action = row.run
    return row


async def _until(call: Call, row: Row, seconds: float, is_news: Callable[[Row], object]) -> Row:
    deadline, dispatcher = time.monotonic() + seconds, _dispatcher(call)
    with dispatcher.watching(row.run) as changed:
        while True:
            row = queue.get(call.home.store, row.run) or row
            left = deadline - time.monotonic()
            if is_news(row) or left <= 0 or not call.goes_on():
                call.reidentify()
                return row
            await pause(changed, min(left, _LOOK_SECONDS))


async def _progress(call: Call, row: Row, start: int, seconds: float) -> Progress:
    home = call.home
    row = await _until(
        call, row, seconds, lambda row: row.state == "ended" or (row.chunks > start and row.unread)
    )
    chunks = tuple(queue.chunks(home.store, row.run, start)) if row.chunks > start else ()
    if row.state == "ended":
        if data := queue.content(home.store, row.run, "ending"):
            ending = msgspec.json.decode(data, type=Ending)
        else:  # erased
            ending = Ending(story(home, home.find(row.run)).report, "/")
        return Progress(row.node, row.run, "ended", chunks, ending)
    state, problem = steps.standing(home, row)
    return Progress(row.node, row.run, state, chunks, None, problem)


@routes("POST", "/v1/orders/targets", PROPOSERS)
def choose_nodes(call: Call, body: Wish) -> Targets:
    """Resolve names and labels to nodes. Nothing is recorded."""
    return choosing.targets(call.home, call.who.name, body)


@routes("POST", "/v1/orders", PROPOSERS, headers=PATIENCE, room=_ROOM)
async def submit_order(call: Call, body: Submission) -> Progress:
    """Decide on work for a node, and queue it if it is allowed. The same order is never queued twice."""
    call.require_patience()
    ending = await _dispatcher(call).submit(call.who.name, body)
    if ending and (report := ending.report).outcome == "asked":
        question = Answer(id=report.id, verdict="ask", matches=report.matches)
        if await call.is_approved_by_panel(question):
            ending = await _dispatcher(call).submit(call.who.name, body)
    if ending:
        call.action, call.verdict = ending.report.id, "ask" if ending.report.outcome == "asked" else "deny"
        return Progress(body.order.node, ending.report.id, "ended", (), ending)
    call.verdict = "allow"
    row = _own(call, body.order.id)
    try:
        return await _progress(call, row, 0, body.wait)
    except InterlockError:
        # A refusal, as of a token that is revoked meanwhile, would say that the order was not taken.
        return Progress(row.node, row.run, "queued")


@routes("GET", "/v1/orders/{id}", PROPOSERS)
async def follow_order(call: Call, id: str, query: Onward) -> Progress:
    """One's own order, with its output from the chunk `start` on. The gateway forgets the chunks before."""
    row = _own(call, id)
    if query.start and row.unread:
        await call.on_thread(call.home.store.write, partial(queue.take_chunks, run=row.run, end=query.start))
    return await _progress(call, row, query.start, query.wait)


@routes("POST", "/v1/orders/{id}/input", PROPOSERS, room=_ROOM)
async def feed_order(call: Call, id: str, body: Feed) -> Fed:
    """Pass input to one's own order. The answer waits a little for the node to take it."""
    row = _own(call, id)

    def offer(tx: Transaction) -> None:
        now = queue.get(tx, row.run)
        if now and not now.is_fed and now.fed == body.offset and not queue.content(tx, row.run, "feed"):
            queue.change(tx, now, feed=msgspec.msgpack.encode(body))

    await call.on_thread(call.home.store.write, offer)
    row = await _until(call, row, _FEED_SECONDS, lambda row: row.is_fed or row.fed != body.offset)
    return Fed(row.fed, bool(row.is_fed))


@routes("POST", "/v1/orders/{id}/signal", PROPOSERS)
def interrupt_order(call: Call, id: str, body: Interruption) -> Interruption:
    """Pass a signal to one's own order. One that has not been sent yet never is."""
    run = _own(call, id).run

    def note(tx: Transaction) -> None:
        if (row := queue.get(tx, run)) is None or row.state == "ended":
            return
        if body.signal == int(signal.SIGPIPE):
            queue.change(tx, row, unheard=row.unheard | body.stream)
        else:
            queue.change(tx, row, interruption=body.signal)

    call.home.store.write(note)
    if (row := queue.get(call.home.store, run)) and row.state == "queued" and row.interruption:
        with suppress(MovedOnError):
            steps.drop_unsent(call.home, row)
    return body
