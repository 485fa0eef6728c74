"""The governing core: one client's connection to one server, on any pairing of transports."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from interlock.gate.calls.door import Door
from interlock.mcp import framing, proposals
from interlock.mcp.catalogue import Catalogue
from interlock.mcp.channel import Batch, Channel, Connect, warn
from interlock.mcp.framing import (
    CANCELLED,
    LIST_CHANGED,
    LISTEN,
    PROGRESS,
    SUBSCRIPTION_KEY,
    Id,
    Json,
    Message,
    as_id,
    member,
)
from interlock.mcp.listing import Listing
from interlock.mcp.petition import Outcomes, Petition, describe_failure
from interlock.mcp.proposals import GOVERNED
from interlock.mcp.sequels import Sequels, problem_in
from interlock.model.decision import Answer

REFUSED = 4030
"""The code of a refusal that cannot be a result. The specification keeps -32768 to -32000 for itself."""
WAIT_SECONDS = 20.0
"""Many clients give up after 60 s whatever progress says, and where it is not shown, the wait is silent."""

_HOUSEKEEPING = ("ping", "tasks/get", "tasks/result", "tasks/list", "tasks/cancel")
"""Requests of a server that only look after the connection, or after a request that was judged."""
_TASK_NEWS = ("notifications/tasks", "notifications/tasks/status")
_PROGRESS_SECONDS = 2.0
_PROGRESS_STEP = 1e-6
"""So small that the server's own progress, which must come above it, needs no change."""
_FINISH_SECONDS = 3.0
_GRACE_SECONDS = 1.0
_MOST_INPUTS = 100


class Terms(Struct, frozen=True):
    server: str
    task: str | None
    wait: float | None


class Call(Struct):
    """A request of the client that has no reply yet."""

    request: Message
    channel: Channel
    token: Id | None
    """For its progress."""
    deadline: float
    is_upstream: bool = False
    action: Answer | None = None
    petition: Petition | None = None
    progress: float | None = None
    """The latest value that the client has had."""
    next_progress: float = 0


class Relay:
    def __init__(self, door: Door, terms: Terms, connect: Connect, channel: Channel) -> None:
        """`channel` takes what belongs to no request."""
        self._door, self._terms, self._channel = door, terms, channel
        self.calls: dict[Id | None, Call] = {}
        self.catalogue = Catalogue(door, terms.server, self._announce)
        self.gone = asyncio.Event()
        self._outcomes = Outcomes(door)
        self._by_token: dict[Id | None, Call] = {}
        self._held: dict[object, Petition] = {}
        """For requests and notifications of the server."""
        self._sequels = Sequels(self._outcomes)
        self._revision: Any = None
        self._is_closing = False
        self.upstream = connect(self)
        self._listing = Listing(self.upstream)

    def from_client(self, message: Message | list[Message], channel: Channel) -> None:
        if isinstance(message, list):
            self._take_batch(message, channel)
        elif message.is_request:
            self._take_request(message, channel)
        elif message.method in GOVERNED:
            warn(f"dropped a {message.method} without an id")
            channel.end()
        elif message.method == CANCELLED and (id := as_id(message.params.get("requestId"))) in self.calls:
            self.cancel(id, message, channel)
        else:
            self.upstream.send(message, channel)

    def would_collide(self, request: Message) -> bool:
        return request.id in self.calls or request.progress_token in self._by_token

    def _take_batch(self, messages: list[Message], channel: Channel) -> None:
        if str(self._revision or "") > "2025-03-26" or any(each.is_modern for each in messages):
            channel.send(framing.error(None, framing.INVALID_REQUEST, "This revision of MCP has no batches."))
            return
        batch = Batch(channel, len(messages))
        for message in messages:
            self.from_client(message, batch)

    def _take_request(self, request: Message, channel: Channel) -> None:
        if request.id in self.calls:
            # The reply to one could be taken for the other's, and get past its inspection.
            channel.send(framing.error(request.id, framing.INVALID_REQUEST, "This id is already in use."))
            return
        token = request.progress_token
        deadline = self._deadline(takes_progress=token is not None)
        call = self.calls[request.id] = Call(request, channel, token, deadline)
        if token is not None:
            self._by_token[token] = call
        if self.gone.is_set():
            self._fail(call, "the server has exited")
        elif request.method not in GOVERNED:
            self._forward(call)
        elif not proposals.is_well_formed(request):
            problem = f"{request.method} needs a {GOVERNED[request.method]}, and any arguments as an object."
            self._reply(call, framing.error(request.id, framing.INVALID_PARAMS, problem))
        else:
            self._admit(call)

    def _admit(self, call: Call) -> None:
        """Also after a wait, since the tool may have changed while the person thought it over."""
        if call.request.method == "tools/call" and not self._listing.is_current:
            self._listing.fetch(call.request, partial(self._judge, call), partial(self._refuse, call))
        else:
            self._judge(call)

    def _deadline(self, *, takes_progress: bool) -> float:
        wait = WAIT_SECONDS * takes_progress if self._terms.wait is None else self._terms.wait
        return time.monotonic() + wait if wait else 0

    def _judge(self, call: Call) -> None:
        request, terms = call.request, self._terms
        if self.calls.get(request.id) is not call:
            return
        try:
            if request.method == "tools/call" and (refusal := self.catalogue.refusal(request.params["name"])):
                self._refuse(call, refusal)
                return
            proposal, effects = proposals.of_client(
                request, self.catalogue.definition, self._door.place, terms.server, terms.task
            )
            if first := self._sequels.resumed_by(request):
                now = self._door.check(proposal, effects=effects)
                if now.verdict == "allow" or (now.verdict == "ask" and set(now.rules) <= set(first.rules)):
                    self._forward(call, first)
                    return
                self._outcomes.add(first.id, "The policy stopped it when the client sent the input.")
        except Exception as error:
            self._refuse(call, describe_failure(error))
            return
        call.petition = Petition(
            self._door,
            proposal,
            effects,
            0 if self._is_closing else call.deadline,
            partial(self._forward, call),
            partial(self._refuse, call),
            partial(self._show_waiting, call),
            partial(self._admit, call),
        )
        call.petition.submit()

    def _forward(self, call: Call, action: Answer | None = None) -> None:
        call.action, call.petition, call.is_upstream = action, None, True
        self.upstream.send(call.request, call.channel)

    def _show_waiting(self, call: Call, question: Answer) -> None:
        if call.token is not None and (now := time.monotonic()) >= call.next_progress:
            call.progress = round((call.progress or 0) + _PROGRESS_STEP, 9)
            call.next_progress = now + _PROGRESS_SECONDS
            text = f"Waiting for a person to run `interlock approve {question.id[:12]}`"
            params = {"progressToken": call.token, "progress": call.progress, "message": text}
            call.channel.send(framing.notification(PROGRESS, params))

    def _refuse(self, call: Call, text: str) -> None:
        request = call.request
        if self.calls.get(request.id) is not call:
            return
        # Whoever asks for a task expects its handle, and would not read a result.
        if request.method == "tools/call" and (request.is_modern or "task" not in request.params):
            reply = framing.text_result(request, text, is_error=True)
        else:
            reply = framing.error(request.id, REFUSED, text)
        self._reply(call, reply, "What the server asked of the client was refused.")

    def _fail(self, call: Call, why: str) -> None:
        doubt = "It may have acted on this request." if call.is_upstream else "This has not been done."
        text = f"Interlock: {why}. {doubt}"
        self._reply(call, framing.error(call.request.id, framing.INTERNAL_ERROR, text), text)

    def _reply(self, call: Call, reply: Message, problem: str | None = None) -> None:
        call.channel.send(reply)
        self._finish(call, problem)

    def _finish(self, call: Call, problem: str | None) -> None:
        del self.calls[call.request.id]
        if self._by_token and self._by_token.get(call.token) is call:
            del self._by_token[call.token]
        if call.petition:
            call.petition.withdraw()
            call.petition = None
        if call.action:
            self._outcomes.add(call.action.id, problem)

    def cancel(self, id: Id | None, notice: Message | None, channel: Channel) -> None:
        """Without a `notice`, the client has closed the request's stream."""
        call = self.calls[id]
        self._finish(call, "The client cancelled it. The server may have acted by then.")
        if call.is_upstream:
            notice = notice or framing.notification(CANCELLED, {"requestId": id})
            self.upstream.cancel(call.request, notice, channel)
        else:
            channel.end()
        call.channel.end()

    def from_server(self, message: Message, channel: Channel | None = None) -> None:
        """`channel` is that of the HTTP stream on which it came."""
        if message.method is None:
            self._take_reply(message, channel)
        elif message.id is not None:
            self._take_servers_request(message, channel or self._channel)
        else:
            self._take_notification(message, channel)

    def _take_reply(self, reply: Message, channel: Channel | None) -> None:
        call = self.calls.get(reply.id)
        if self._listing.owns(reply):
            self._listing.take(self._screened(reply))
            return
        if call is None or not call.is_upstream:
            if channel and channel.headers and "last-event-id" in channel.headers:
                # A replay, of a reply that a broken stream has lost. Only the older era has them.
                channel.send(self._screened(reply) if "tools" in reply.result else reply)
            elif reply.id is None:
                warn(f"the server reports: {reply.raw.decode()}")
            return
        call.is_upstream, call.channel = False, channel or call.channel
        request = call.request
        if request.method == "tools/list":
            reply = self._screened(reply)
            self._listing.note(request, reply)
        elif request.method == "initialize":
            self._revision = reply.result.get("protocolVersion")
        if "inputRequests" in reply.result:
            self._clear(reply.result, call, partial(self._deliver, call, reply), partial(self._refuse, call))
        else:
            self._deliver(call, reply)

    def _screened(self, reply: Message) -> Message:
        try:
            return self.catalogue.screen(reply) if isinstance(reply.result.get("tools"), list) else reply
        except Exception as error:
            return framing.error(reply.id, framing.INTERNAL_ERROR, describe_failure(error))

    def _deliver(self, call: Call, reply: Message) -> None:
        if call.action is None:
            self._sequels.note(call.request, reply)
        elif self._sequels.continues(call.action, call.request, reply.result):
            call.action = None
        self._reply(call, reply, problem_in(reply.body))

    def _clear(
        self, holder: Json, call: Call | None, then: Callable[[], None], refused: Callable[[str], None]
    ) -> None:
        """Judge each of `inputRequests`, which is how a modern server makes its requests."""
        if len(member(holder, "inputRequests")) > _MOST_INPUTS:
            refused(f"Interlock: the server asks for more than {_MOST_INPUTS} inputs at once.")
        elif wanted := self._sequels.next_input(holder):
            key, request = wanted

            def allowed(answer: Answer) -> None:
                self._sequels.allow_input(key)
                self._outcomes.add(answer.id)
                self._clear(holder, call, then, refused)

            told = "The server needs something more from the client before it can finish.\n"
            petition = Petition(
                self._door,
                *proposals.of_server(request, self._terms.server, self._terms.task),
                call.deadline if call and not self._is_closing else 0,
                allowed,
                lambda text: refused(told + text),
                partial(self._show_waiting, call) if call else None,
            )
            if call:
                call.petition = petition
            petition.submit()
        else:
            then()

    def _take_servers_request(self, request: Message, channel: Channel) -> None:
        def allowed(answer: Answer) -> None:
            self._held.pop(request.id, None)
            channel.send(request)
            self._outcomes.add(answer.id)

        def refused(text: str) -> None:
            self._held.pop(request.id, None)
            self.upstream.send(framing.error(request.id, REFUSED, text))

        def waiting(question: Answer) -> None:
            for call in list(self._by_token.values()):
                if call.action:
                    self._show_waiting(call, question)

        if request.method in _HOUSEKEEPING:
            channel.send(request)
            return
        if earlier := self._held.pop(request.id, None):
            earlier.withdraw()
        proposed = proposals.of_server(request.body, self._terms.server, self._terms.task)
        # The server's request lives on the patience of the client's call that it serves.
        deadline = self._deadline(takes_progress=bool(self._by_token)) * (not self._is_closing)
        petition = self._held[request.id] = Petition(
            self._door, *proposed, deadline, allowed, refused, waiting
        )
        petition.submit()

    def _take_notification(self, notice: Message, channel: Channel | None) -> None:
        method, params = notice.method or "", notice.params
        call = self.calls.get(as_id(notice.meta.get(SUBSCRIPTION_KEY)))
        if method == PROGRESS and (call := self._by_token.get(as_id(params.get("progressToken")))):
            if isinstance(value := params.get("progress"), int | float):
                if call.next_progress and call.progress is not None and value <= call.progress:
                    return
                call.progress = value
        elif method == CANCELLED and (petition := self._held.pop(as_id(params.get("requestId")), None)):
            petition.withdraw()
            return
        elif (
            method == CANCELLED
            and (ended := self.calls.get(as_id(params.get("requestId"))))
            and ended.request.method == LISTEN
        ):
            # How a server ends a subscription. It need not reply as well.
            ended.channel.send(notice)
            ended.channel.end()
            self._finish(ended, None)
            return
        elif method == LIST_CHANGED:
            self._listing.expire()
        elif not method.startswith("notifications/"):
            warn(f"dropped the server's {method} without an id")
            return
        send = partial((channel or (call.channel if call else self._channel)).send, notice)
        if method in _TASK_NEWS:
            self._sequels.follow(params)
            self._clear(params, None, send, warn)
        else:
            send()

    def _announce(self) -> None:
        if self._revision:
            self._channel.send(framing.notification(LIST_CHANGED))
        for id, call in self.calls.items():
            wanted = member(call.request.params, "notifications").get("toolsListChanged")
            if wanted and call.request.method == LISTEN:
                call.channel.send(framing.notification(LIST_CHANGED, {"_meta": {SUBSCRIPTION_KEY: id}}))

    def server_gone(self, why: str) -> None:
        self.gone.set()
        for call in list(self.calls.values()):
            self._fail(call, why)
        while self._held:
            self._held.popitem()[1].withdraw()
        self._listing.stop()

    async def close(self, hurry: asyncio.Event) -> int:
        """Finish what was sent before the client left, unless `hurry` is set. Returns the server's status."""
        self._is_closing = True
        self.catalogue.close()
        for petition in [*self._held.values(), *(call.petition for call in self.calls.values())]:
            if petition:
                petition.give_up()
        # Many servers drop their unfinished work as soon as their input closes.
        deadline = time.monotonic() + _FINISH_SECONDS
        while time.monotonic() < deadline and not hurry.is_set():
            if all(call.request.method == LISTEN for call in self.calls.values()):
                break
            await asyncio.sleep(0.01)
        status = await self.upstream.close(0 if hurry.is_set() else _GRACE_SECONDS)
        self.server_gone("the connection has closed")
        self.catalogue.close()
        await self._outcomes.flush()
        return status
