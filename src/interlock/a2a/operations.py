"""The operations of A2A, whichever binding carries them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator

from interlock.a2a import protocol
from interlock.a2a.delegations import Delegation, Delegations
from interlock.a2a.protocol import (
    A2AError,
    Configuration,
    Json,
    Listing,
    Lookup,
    Send,
    parse,
)

Events = AsyncGenerator[Json, None]


class Operations(ABC):
    _delegations: Delegations

    async def call(self, method: str, params: Json) -> Json | Events:
        match method:
            case "SendMessage":
                return [event async for event in self._send(params, _sending(params), streams=False)][-1]
            case "SendStreamingMessage":
                return self._send(params, _sending(params), streams=True)
            case "GetTask":
                return await self._get(parse(params, Lookup))
            case "ListTasks":
                return await self._list(parse(params, Listing))
            case "CancelTask":
                return await self._cancel(parse(params, Lookup).id)
            case "SubscribeToTask":
                return self._subscribe(parse(params, Lookup).id)
            case "GetExtendedAgentCard":
                raise A2AError("UNSUPPORTED_OPERATION", "There is no extended agent card.")
            case _ if "PushNotificationConfig" in method:
                raise protocol.no_push()
        raise A2AError("METHOD_NOT_FOUND", f"There is no method {method!r}.")

    async def _list(self, listing: Listing) -> Json:
        async def show(own: Delegation) -> Json:
            task = await self._listed(own, listing)
            artifacts = task.pop("artifacts", [])
            return task | {"artifacts": artifacts} if listing.include_artifacts else task

        page, token, total = self._delegations.page(listing)
        tasks = await asyncio.gather(*map(show, page))
        return {"tasks": tasks, "nextPageToken": token, "pageSize": listing.page_size, "totalSize": total}

    @abstractmethod
    def _send(self, params: Json, request: Send, *, streams: bool) -> Events: ...
    @abstractmethod
    def _subscribe(self, id: str) -> Events: ...
    @abstractmethod
    async def _get(self, lookup: Lookup) -> Json: ...
    @abstractmethod
    async def _cancel(self, id: str) -> Json: ...
    @abstractmethod
    async def _listed(self, own: Delegation, listing: Listing) -> Json: ...


def _sending(params: Json) -> Send:
    request = parse(params, Send)
    options = request.configuration or Configuration()
    if options.task_push_notification_config is not None or options.push_notification_config is not None:
        raise protocol.no_push()
    return request
