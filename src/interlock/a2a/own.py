"""The gateway as an A2A agent: a message names a pathway, which runs in the gateway's workspace."""

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from importlib import metadata
from typing import Any

import msgspec
from msgspec import Struct

from interlock.a2a import protocol
from interlock.a2a.delegations import Delegation, Delegations, OvertakenError, remember_message
from interlock.a2a.jobs import Job, Jobs, chosen
from interlock.a2a.operations import Events, Operations
from interlock.a2a.protocol import (
    ACTIVE,
    COMPLETED,
    A2AError,
    Json,
    Listing,
    Lookup,
    Send,
)
from interlock.formats import canonical
from interlock.gate.calls.door import Door
from interlock.gate.records import digest
from interlock.skills import describe, inputs
from interlock.skills.offers import Offer, offers

_POLL_SECONDS = 0.1
_FORM = 'one data part, or its JSON as text: {"pathway": "SKILL/PATHWAY", "inputs": {"NAME": "value"}}'


class _Wish(Struct, forbid_unknown_fields=True):
    pathway: str
    inputs: dict[str, Any] = {}


def card(door: Door, task: str | None) -> Json:
    """With the pathways that this caller can run."""
    return {
        "name": "Interlock",
        "description": f"Runs pinned pathways in this gateway's workspace. Send {_FORM}.",
        "version": metadata.version("interlock"),
        "capabilities": {"streaming": True},
        "defaultInputModes": ["application/json", "text/plain"],
        "defaultOutputModes": ["application/json", "text/plain"],
        "skills": [_skill(offer) for offer in offers(door, task, chosen(door))],
    }


def _skill(offer: Offer) -> Json:
    pathway = offer.pathway
    needed = {
        name: f"<{inputs.expected(each)}>"
        for name, each in pathway.inputs.items()
        if inputs.is_required(each)
    }
    summary = (pathway.summary or offer.about) + describe.cost(pathway)
    return {
        "id": offer.name,
        "name": offer.name,
        "description": f"{summary} Inputs: {json.dumps(inputs.schema(pathway))}",
        "tags": [offer.name.rpartition("/")[0], *["destructive"] * pathway.destructive],
        "examples": [json.dumps({"pathway": offer.name, "inputs": needed})],
    }


def _wish(parts: list[Json]) -> _Wish:
    """Text beside a data part is only a remark."""
    try:
        [given] = [part["data"] for part in parts if "data" in part] or [
            canonical.decode(part["text"].encode()) for part in parts if part.get("text")
        ]
        return msgspec.convert(given, _Wish)
    except (ValueError, canonical.CanonicalError) as error:
        raise A2AError("INVALID_PARAMS", f"The message names no pathway. Send {_FORM}.") from error


def _shown(own: Delegation) -> Json:
    """The result is stored once, in the status message."""
    task = own.as_task()
    message = task["status"].get("message")
    if own.state == COMPLETED and message:
        message["parts"], results = message["parts"][:1], message["parts"][1:]
        task["artifacts"] = [{"artifactId": "result", "name": "result", "parts": results}]
    return task


class OwnEndpoint(Operations):
    """For one request. `task` and `user` are what its caller says that it acts for."""

    def __init__(self, door: Door, task: str | None, user: str | None) -> None:
        self._door, self._task, self._user = door, task, user
        self._jobs = Jobs(door)
        self._delegations: Delegations = self._jobs.delegations

    async def _send(self, params: Json, request: Send, *, streams: bool) -> Events:
        id = await self._begin(params["message"], request.message)
        at_once = request.configuration and request.configuration.return_immediately and not streams
        async for event in self._watch(id, whole=not streams, lasting=() if at_once else ACTIVE):
            yield event

    async def _begin(self, whole: Json, message: protocol.Message) -> str:
        if message.task_id:
            # It only checks on the task, and can change no input.
            return self._delegations.unfinished(message.task_id).id
        key = digest([self._delegations.owner, whole])
        while (repeated := self._delegations.of_message(key)) is None:
            wish = _wish(whole["parts"])
            job = await asyncio.to_thread(
                Job.of, self._door, wish.pathway, wish.inputs, self._task, self._user
            )
            new = Delegation(protocol.new_id(), message.context_id or protocol.new_id())
            with suppress(OvertakenError):
                await self._jobs.start(new, job, partial(remember_message, digest=key, task=new.id))
                return new.id
        return repeated.id

    async def _watch(self, id: str, *, whole: bool, lasting: Collection[str]) -> Events:
        """While its state is among `lasting`."""
        last = None
        while True:
            own = await self._jobs.current(id)
            if (event := {"task": _shown(own)}) != last:
                for each in [event] if whole or last is None else protocol.as_updates(event):
                    yield each
            if own.state not in lasting:
                return
            last = event
            await asyncio.sleep(_POLL_SECONDS)

    async def _get(self, lookup: Lookup) -> Json:
        return _shown(await self._jobs.current(lookup.id))

    async def _subscribe(self, id: str) -> Events:
        self._delegations.unfinished(id)
        async for event in self._watch(id, whole=False, lasting=(*ACTIVE, protocol.AUTH_REQUIRED)):
            yield event

    async def _cancel(self, id: str) -> Json:
        return _shown(await self._jobs.cancel(id))

    async def _listed(self, own: Delegation, listing: Listing) -> Json:
        return _shown(await self._jobs.current(own.id, starts=False))
