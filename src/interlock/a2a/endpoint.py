"""The operations of A2A, in front of an upstream agent."""

import asyncio
from contextlib import aclosing, suppress

import msgspec

from interlock.a2a import protocol
from interlock.a2a.caller import Caller
from interlock.a2a.delegations import Delegation, OvertakenError
from interlock.a2a.delivery import Delivery, message_key
from interlock.a2a.operations import Events, Operations
from interlock.a2a.protocol import (
    ACTIVE,
    CANCELED,
    FAILED,
    A2AError,
    Configuration,
    Event,
    Json,
    Listing,
    Lookup,
    Message,
    RelayedError,
    Send,
)
from interlock.gate.actions import now_ms
from interlock.model.proposal import Proposal

_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 2.0
_ARRIVAL_MS = 2000


class Endpoint(Operations):
    """For one request to an upstream. `task` and `user` are what its caller says that it acts for."""

    def __init__(self, caller: Caller, task: str | None, user: str | None) -> None:
        self._caller = caller
        self._delegations = caller.delegations
        self._task, self._user = task, user

    async def _get(self, lookup: Lookup) -> Json:
        return await self._caller.task(await self._current(lookup.id), lookup.history_length)

    async def _send(self, params: Json, request: Send, *, streams: bool) -> Events:
        outcome = await self._propose(params, request.message, streams=streams)
        if isinstance(outcome, Delivery):
            events = outcome.events()
        elif streams:
            events = self._watch(outcome, subscribed=False)
        else:
            events = self._finish(outcome, request.configuration or Configuration())
        async with aclosing(events):
            async for event in events:
                yield event

    async def _propose(self, params: Json, message: Message, *, streams: bool) -> Delivery | str:
        """A delivery that is under way, or else the id of the task that says why there is none."""
        caller, name = self._caller, self._caller.upstream.name
        for id in message.reference_task_ids or ():
            self._delegations.get(id)
        text = "\n".join(part.text for part in message.parts if part.text is not None)
        args = {"text": text, "request": params} | (
            {"extensions": caller.extensions} if caller.extensions else {}
        )
        proposal = Proposal(tool=name, server=name, args=args, task=self._task, user=self._user)
        key = message_key(caller, params["message"])
        while (repeated := self._delegations.of_message(key)) is None:
            delegation = self._addressed(message)
            if delegation.phase == "asking":
                return delegation.id
            if delegation.phase == "sent":
                await caller.conclude(delegation.action, ok=True, note="A later message has followed it.")
            delivery = Delivery(caller, delegation, proposal, streams=streams)
            with suppress(OvertakenError):
                return delivery if await delivery.propose() else delegation.id
        return repeated.id

    def _addressed(self, message: Message) -> Delegation:
        if not message.task_id:
            return Delegation(protocol.new_id(), message.context_id or protocol.new_id())
        found = self._delegations.unfinished(message.task_id)
        if message.context_id and message.context_id != found.context:
            raise A2AError("INVALID_PARAMS", "The message's contextId is not that of its task.")
        if found.phase == "sending":
            raise A2AError("UNSUPPORTED_OPERATION", "An earlier message is on its way. Get the task first.")
        return found

    async def _current(self, id: str) -> Delegation:
        """Act on what has happened meanwhile. A message that is on its way gets a moment to arrive."""
        while True:
            with suppress(OvertakenError):
                own = await self._advance(self._delegations.get(id))
                if own.phase != "sending" or now_ms() > own.updated + _ARRIVAL_MS:
                    return own
                await asyncio.sleep(_POLL_SECONDS)

    async def _advance(self, own: Delegation, *, sends: bool = True) -> Delegation:
        caller = self._caller
        if own.phase == "sending" and own.lease < now_ms():
            text = (
                "Interlock stopped while it sent this message. It may have arrived, so it is not sent again."
            )
            own = await self._delegations.move(own, own.ended(FAILED, own.saying(text)))
            await caller.conclude(own.action, ok=False, note=text)
        if own.phase != "asking" or caller.door.own(own.action).is_pending:
            return own
        if ended := own.unanswered(caller.door.status(own.action)):
            own = await self._delegations.move(own, ended)
            await caller.abandon(own)
        elif sends and own.held is not None:
            # Afresh, so that an approval is not spent on an agent that is down.
            card = await caller.upstream.card(caller.home, fresh=True)
            delivery = Delivery(
                caller, own, msgspec.json.decode(own.held, type=Proposal), streams=card.streams
            )
            await delivery.propose()
            own = delivery.delegation
        return own

    async def _finish(self, id: str, options: Configuration) -> Events:
        pause = _POLL_SECONDS
        while True:
            task = await self._caller.task(await self._current(id), options.history_length)
            if options.return_immediately or _state(task) not in ACTIVE:
                yield {"task": task}
                return
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_POLL_SECONDS))

    async def _subscribe(self, id: str) -> Events:
        self._delegations.unfinished(id)
        async with aclosing(self._watch(id, subscribed=True)) as events:
            async for event in events:
                yield event

    async def _watch(self, id: str, *, subscribed: bool) -> Events:
        first = True
        async with aclosing(self._changes(id, subscribed)) as events:
            async for event in events:
                for each in [event] if first else protocol.as_updates(event):
                    yield each
                first = False

    async def _changes(self, id: str, subscribed: bool) -> Events:
        """Starts with a whole task. Only a subscription stays open while the task is interrupted."""
        caller, last = self._caller, None
        while (own := await self._current(id)).phase != "sent":
            if (shown := {"task": own.as_task()}) != last:
                yield (last := shown)
            if own.phase == "ended" or (own.phase == "asking" and not subscribed):
                return
            await asyncio.sleep(4 * _POLL_SECONDS)
        results = caller.upstream.results(
            caller.home, "SubscribeToTask", {"id": own.their_id}, caller.extensions
        )
        try:
            async with aclosing(results):
                async for result in results:
                    yield await caller.observe(own, heard := Event.of(result))
                    if not subscribed and heard.state not in (None, *ACTIVE):
                        return
        except RelayedError:  # It has ended meanwhile, or the agent does not stream.
            async for event in self._finish(id, Configuration()):
                yield event

    async def _cancel(self, id: str) -> Json:
        caller = self._caller
        while (own := self._delegations.get(id)).phase == "asking":
            said = own.saying("Canceled. The message was not sent.", id=own.action)
            # Before the withdrawal: from here on, no approval can send the message.
            with suppress(OvertakenError):
                own = await self._delegations.move(own, own.ended(CANCELED, said))
                await asyncio.to_thread(caller.door.withdraw, own.action)
                await caller.abandon(own)
                return own.as_task()
        own = await self._current(id)
        if own.phase == "sent":
            return await caller.ask_upstream("CancelTask", own)
        problem = "has ended" if own.phase == "ended" else "has not been acknowledged yet. Try again"
        raise A2AError("TASK_NOT_CANCELABLE", f"This task {problem}.")

    async def _listed(self, own: Delegation, listing: Listing) -> Json:
        with suppress(OvertakenError):
            own = await self._advance(own, sends=False)
        try:
            return await self._caller.task(own, listing.history_length)
        except A2AError:  # One task that the agent has forgotten must not hide the others.
            return own.as_task()


def _state(task: Json) -> str:
    return str(task["status"].get("state", protocol.UNSPECIFIED))
