"""The JSON-RPC and HTTP+JSON bindings, as Starlette routes."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from interlock.a2a import own
from interlock.a2a.caller import Caller
from interlock.a2a.card import governed
from interlock.a2a.endpoint import Endpoint
from interlock.a2a.operations import Events
from interlock.a2a.protocol import VERSION, A2AError, Json
from interlock.a2a.upstream import CARD_PATH, Upstream, is_spoken
from interlock.formats import canonical
from interlock.gate.calls.door import Door
from interlock.model.errors import InterlockError, LimitError, ProposalError

_QUIET_SECONDS = 2
"""Well below the five seconds after which httpx, and so the official client, gives up by default."""
_OWN = "/v1/a2a"
_PRIVATE = {"Cache-Control": "no-store"}
_HTTP_METHODS = (
    ("/message:send", ["POST"], "SendMessage"),
    ("/message:stream", ["POST"], "SendStreamingMessage"),
    ("/tasks", ["GET"], "ListTasks"),
    ("/tasks/{id}:cancel", ["POST"], "CancelTask"),
    ("/tasks/{id}:subscribe", ["GET", "POST"], "SubscribeToTask"),
    ("/tasks/{id}/pushNotificationConfigs{rest:path}", ["GET", "POST", "DELETE"], "PushNotificationConfig"),
    ("/tasks/{id}", ["GET"], "GetTask"),
    ("/extendedAgentCard", ["GET"], "GetExtendedAgentCard"),
)

Handler = Callable[[Request, Door], Awaitable[Response]]


class _Call(Struct):
    jsonrpc: Literal["2.0"]
    id: str | int | None
    method: str
    params: Json | None = None


class _HttpJson:
    media_type = "application/a2a+json"

    def result(self, result: Json) -> Json:
        return result

    def error(self, error: A2AError) -> tuple[int, Json]:
        told = error.as_http()
        return told["code"], {"error": told}

    def respond(self, outcome: Json | A2AError) -> Response:
        status, body = self.error(outcome) if isinstance(outcome, A2AError) else (200, self.result(outcome))
        return Response(msgspec.json.encode(body), status, _PRIVATE, self.media_type)


class _JsonRpc(_HttpJson):
    media_type = "application/json"
    id: str | int | None = None

    def result(self, result: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def error(self, error: A2AError) -> tuple[int, Json]:
        return 200, {"jsonrpc": "2.0", "id": self.id, "error": error.as_rpc()}


def routes(
    upstreams: Mapping[str, str],
    door_for: Callable[[Request], Door | None],
    secrets: Mapping[str, str] | None = None,
    *,
    pathways: bool = False,
) -> list[BaseRoute]:
    """Each upstream is served under `/a2a/NAME`. `secrets` names the stored secret that is its token.

    With `pathways`, the gateway is an agent too.
    """
    secrets = secrets or {}
    if unknown := secrets.keys() - upstreams.keys():
        raise InterlockError(f"no A2A agent is named {min(unknown)!r}", hint="Add it with --a2a NAME=URL.")

    def route(path: str, methods: list[str], handler: Handler) -> Route:
        async def guarded(request: Request) -> Response:
            if (door := door_for(request)) is None:
                told = {"error": "this needs an agent's bearer token", "hint": "See `interlock agent add`."}
                return _json(401, told, {"WWW-Authenticate": "Bearer"})
            return await handler(request, door)

        return Route(path, guarded, methods=methods)

    def agent(base: str, card: Handler, upstream: Upstream | None) -> list[BaseRoute]:
        return [
            route(base + CARD_PATH, ["GET"], card),
            *(route(base + end, ["POST"], partial(_json_rpc, upstream)) for end in ("", "/")),
            *(
                route(base + path, verbs, partial(_http_json, upstream, method))
                for path, verbs, method in _HTTP_METHODS
            ),
        ]

    found: list[BaseRoute] = []
    for name, url in upstreams.items():
        upstream = Upstream(name, url, secrets.get(name))
        found += agent(f"/a2a/{upstream.name}", partial(_card, upstream), upstream)
    if pathways:
        found += [route(CARD_PATH, ["GET"], _own_card), *agent(_OWN, _own_card, None)]
    return found


def _json(status: int, body: Json, headers: Mapping[str, str] = _PRIVATE) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


async def _card(upstream: Upstream, request: Request, door: Door) -> Response:
    try:
        card = await upstream.card(door.home)
    except A2AError as error:
        return _json(502, {"error": str(error), "hint": "Check the agent, and the URL given to --a2a."})
    return _json(200, governed(card.whole, str(request.url.replace(query="")).removesuffix(CARD_PATH)))


async def _own_card(request: Request, door: Door) -> Response:
    card = await asyncio.to_thread(own.card, door, request.headers.get("interlock-task"))
    return _json(200, governed(card, str(request.url.replace(path=_OWN, query=""))))


def _decode(body: bytes) -> Any:
    try:
        return canonical.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except canonical.CanonicalError as error:
        raise A2AError("JSON_PARSE", str(error)) from error


async def _json_rpc(upstream: Upstream | None, request: Request, door: Door) -> Response:
    binding = _JsonRpc()
    try:
        call = msgspec.convert(_decode(await request.body()), _Call)
    except msgspec.ValidationError as error:
        return binding.respond(A2AError("INVALID_REQUEST", f"Send one call, with an id: {error}"))
    except A2AError as error:
        return binding.respond(error)
    binding.id = call.id
    return await _answer(request, door, upstream, binding, call.method, call.params or {})


async def _http_json(upstream: Upstream | None, method: str, request: Request, door: Door) -> Response:
    binding = _HttpJson()
    try:
        params = _decode(await request.body()) if method.startswith("Send") else None
    except A2AError as error:
        return binding.respond(error)
    if params is None:
        params = {**request.query_params, **request.path_params}
    return await _answer(request, door, upstream, binding, method, params)


def _told(error: A2AError | InterlockError) -> A2AError:
    if isinstance(error, A2AError):
        return error
    reason = "INVALID_PARAMS" if isinstance(error, LimitError | ProposalError) else "INTERNAL_ERROR"
    return A2AError(reason, f"Interlock: {error}. {error.hint}".strip())


async def _answer(
    request: Request, door: Door, upstream: Upstream | None, binding: _HttpJson, method: str, params: Json
) -> Response:
    headers = request.headers
    extensions = ",".join(headers.getlist("a2a-extensions"))
    try:
        version = headers.get("a2a-version") or request.query_params.get("A2A-Version") or "0.3"
        if not is_spoken(version):
            problem = f"This agent speaks A2A {VERSION}, not {version}. Send `A2A-Version: {VERSION}`."
            raise A2AError("VERSION_NOT_SUPPORTED", problem)
        if not re.fullmatch(r"[ -~]*", extensions):
            raise A2AError("INVALID_REQUEST", "A2A-Extensions must be a list of URIs.")
        acting = headers.get("interlock-task"), headers.get("interlock-user")
        endpoint = (
            Endpoint(Caller(door, upstream, extensions), *acting)
            if upstream
            else own.OwnEndpoint(door, *acting)
        )
        result = await endpoint.call(method, params)
        if isinstance(result, dict):
            return binding.respond(result)
        # What fails at once gets an ordinary answer, with its HTTP status.
        upcoming = asyncio.ensure_future(anext(result, None))
        if (await asyncio.wait([upcoming], timeout=_QUIET_SECONDS))[0]:
            upcoming.result()
    except (A2AError, InterlockError) as error:
        return binding.respond(_told(error))
    stream = _stream(binding, upcoming, result)
    return StreamingResponse(stream, headers=_PRIVATE, media_type="text/event-stream")


async def _stream(
    binding: _HttpJson, upcoming: asyncio.Future[Json | None], events: Events
) -> AsyncIterator[bytes]:
    try:
        while True:
            if not upcoming.done():
                if not (await asyncio.wait([upcoming], timeout=_QUIET_SECONDS))[0]:
                    yield b":\n\n"
            elif (event := upcoming.result()) is None:
                return
            else:
                yield b"data: %s\n\n" % msgspec.json.encode(binding.result(event))
                upcoming = asyncio.ensure_future(anext(events, None))
    except (A2AError, InterlockError) as error:
        yield b"event: error\ndata: %s\n\n" % msgspec.json.encode(binding.error(_told(error))[1])
    finally:
        if not upcoming.cancel():
            await events.aclose()
