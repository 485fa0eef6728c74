"""The one path of every request: identify, limit, route, check the role, decode, handle, log."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Match
from starlette.types import Message, Receive, Scope, Send

from interlock.gate.calls.door import Door
from interlock.gate.identity.gateways import CHALLENGE, PROOF
from interlock.model.errors import InterlockError
from interlock.server import auth, stripe, wire
from interlock.server.call import Call, Gateway
from interlock.server.journal import Served
from interlock.server.pages import Pages
from interlock.server.problems import Problem, RequestError, problem_of, status_of
from interlock.server.rate import Limiter
from interlock.server.route import JSON, PROPOSERS, Route

HEALTH = "/health"
_LARGE_BYTES = 16 << 10
_JSON = (b"content-type", JSON.encode())
_STRANGERS_BYTES = 64 << 10
_GUARDS = {
    b"cache-control": b"no-store",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'; sandbox",
    b"cross-origin-resource-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}
"""For every answer that does not set its own, but a decision: no browser is given one."""
_CALL = "interlock.call"
_LEFT = 499
"""Logged for a caller that left before it had sent its request."""


def door_for(request: Request) -> Door:
    """For a mounted route."""
    call: Call = request.scope[_CALL]
    return call.door


class App:
    """Starlette's router and middleware would cost as much as the decision, so declared routes skip them.

    `mounted` are Starlette's own routes, for proposers, that speak another protocol.
    """

    def __init__(
        self,
        gateway: Gateway,
        mounted: Sequence[BaseRoute],
        pages: Pages,
        limiter: Limiter,
        most_bytes: int,
        behind_proxy: bool,
    ) -> None:
        self._gateway, self._routes, self._mounted = gateway, gateway.routes, mounted
        self._pages = pages
        self._is_on_demand = bool(gateway.listed and gateway.listed.on_demand)
        self._limiter, self._most_bytes, self._behind_proxy = limiter, most_bytes, behind_proxy
        self._fixed = {(route.method, route.path): route for route in self._routes if not route.parameters}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, gateway = time.monotonic(), self._gateway
        served = Served(time.time(), "other", 200, 0, (scope["client"] or ("",))[0])
        answer: Any
        extra: Mapping[str, str] = {}
        try:
            answer = await self._answer(scope, receive, served)
            if not callable(answer):
                answer = wire.encode(answer)
        except ClientDisconnect:
            served.status, answer = _LEFT, b""
        except InterlockError as error:
            served.status, answer = status_of(error), wire.encode(problem_of(error))
            extra = error.headers if isinstance(error, RequestError) else extra
        except Exception as error:
            gateway.journal.fault(error)
            problem = Problem("the gateway has a fault", "Its log says where.", InterlockError.__name__)
            served.status, answer = 500, wire.encode(problem)
        try:
            if callable(answer):
                await _respond(answer, scope, receive, send, served)
                return
            headers = [_JSON, (b"content-length", b"%d" % len(answer))]
            if served.verdict is None:
                headers += _GUARDS.items()
                if served.status == 401:
                    headers.append((b"www-authenticate", b"Bearer"))
            if extra:
                headers += [(name.encode(), value.encode()) for name, value in extra.items()]
            await send({"type": "http.response.start", "status": served.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer})
        finally:
            served.ms = int((time.monotonic() - started) * 100_000) / 100
            gateway.journal.served(served)

    async def _answer(self, scope: Scope, receive: Receive, served: Served) -> Any:
        """A value to encode, or an ASGI application that sends the answer itself."""
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        if path == HEALTH and method in ("GET", "HEAD"):
            served.route = f"GET {HEALTH}"
            return self._health(scope, headers.get(CHALLENGE.encode()))
        gateway = self._gateway
        who, session = auth.identify(gateway.home, gateway.origin, headers)
        served.who = name = None if who is None else who.name
        self._limiter.admit(name, served.client)
        route = self._fixed.get((method, path))
        if route is None and method in ("GET", "HEAD") and path in self._pages:
            served.route = f"{method} /"
            return self._pages.answer(path, headers)
        if route is not None and not route.roles:
            return await self._let_in(route, Call(gateway, auth.NOBODY, headers, receive), served)
        if who is None:
            if (method, path) != stripe.ROUTE:
                raise auth.unidentified()
            served.route, call = f"{method} {path}", Call(gateway, auth.NOBODY, headers, receive)
            data = await wire.read_body(receive, headers.get(b"content-length"), stripe.MOST_BYTES)
            return await call.on_thread(stripe.receive, call, data)
        if session is not None:
            auth.check_page(gateway.origin, headers)
        call = Call(gateway, who, headers, receive, session)
        arguments: dict[str, Any] = {}
        if (route := route or self._match(method, path, arguments)) is None:
            return await self._mount(scope, call, served)
        served.route = route.name
        auth.require(who, route.roles)
        if (session is not None or self._is_on_demand) and route.roles == PROPOSERS:
            raise _not_for_agents(call)
        most = route.room if route.room > self._most_bytes else self._most_bytes
        data = await wire.read_body(receive, headers.get(b"content-length"), most)
        if route.body is not None:
            if len(data) > _LARGE_BYTES:
                call.is_large = True
                arguments["body"] = await call.on_thread(wire.decode_body, data, route.body)
            else:
                arguments["body"] = wire.decode_body(data, route.body)
        if route.query is not None:
            arguments["query"] = wire.decode_query(scope["query_string"], route.query)
        handler = route.handler
        answer = await (
            call.on_thread(handler, call, **arguments) if route.blocks else handler(call, **arguments)
        )
        served.action, served.verdict = call.action, call.verdict
        return answer

    def _health(self, scope: Scope, challenge: bytes | None) -> Any:
        alive, listed = {"status": "ok"}, self._gateway.listed
        if challenge is None or listed is None:
            return alive
        return JSONResponse(alive, headers={PROOF: listed.proof(challenge, *scope["server"])})

    async def _let_in(self, route: Route, call: Call, served: Served) -> Any:
        """The credential is in the body, so a request whose body cannot be used has none."""
        served.route = route.name
        if call.origin is None and not auth.bearer(call.headers):
            raise auth.unidentified()
        auth.check_page(call.origin, call.headers)
        data = await wire.read_body(call.receive, call.headers.get(b"content-length"), _STRANGERS_BYTES)
        try:
            body = wire.decode_body(data, route.body)
        except RequestError as error:
            raise RequestError(401, str(error), hint=error.hint) from error
        return await call.on_thread(route.handler, call, body=body)

    def _match(self, method: str, path: str, arguments: dict[str, Any]) -> Route | None:
        for route in self._routes:
            if route.method == method and (found := route.pattern.fullmatch(path)):
                for name, type in route.parameters.items():
                    arguments[name] = wire.decode_text(found[name], type, f"the path's {name}")
                return route
        return None

    async def _mount(self, scope: Scope, call: Call, served: Served) -> Any:
        for route in self._mounted:
            match, found = route.matches(scope)
            if match is Match.FULL:
                served.route = f"{scope['method']} {getattr(route, 'path', '')}"
                auth.require(call.who, PROPOSERS)
                if call.session is not None:
                    raise _not_for_agents(call)
                length = call.headers.get(b"content-length")
                scope.update(found, **{_CALL: call})
                if self._behind_proxy:
                    scope["scheme"] = "https"  # for the URLs that it gives out
                return _with_body(route, call, await wire.read_body(call.receive, length, self._most_bytes))
        if methods := [route.method for route in self._routes if route.pattern.fullmatch(scope["path"])]:
            allowed = ", ".join(methods)
            raise RequestError(
                405, "this path takes another method", hint=f"Use {allowed}.", headers={"allow": allowed}
            )
        raise RequestError(404, "there is no such route", hint="GET /openapi.json lists them.")


def _not_for_agents(call: Call) -> RequestError:
    if call.session is not None:
        return RequestError(403, "a session cannot do an agent's work", hint="Use an agent's own token.")
    # It stands in no project, so it would decide without the project's policy.
    return RequestError(
        503,
        "`interlock ui` started this gateway, only for the dashboard",
        hint="Run `interlock serve` in the agents' folder. It takes over the port.",
    )


def _with_body(route: BaseRoute, call: Call, data: bytes) -> Any:
    unread: list[Message] = [{"type": "http.request", "body": data}]

    async def again() -> Message:
        """After the body, this ends a stream just when the gateway's own would end."""
        if unread:
            return unread.pop()
        await call.until_ledger_exceeds(math.inf, math.inf)
        return {"type": "http.disconnect"}

    async def handle(scope: Scope, _: Receive, send: Send) -> None:
        await route.handle(scope, again, send)

    return handle


async def _respond(response: Response, scope: Scope, receive: Receive, send: Send, served: Served) -> None:
    async def noting_status(message: Message) -> None:
        if "status" in message:
            served.status, own = message["status"], list(message.get("headers", ()))
            names = dict(own)
            message["headers"] = own + [each for each in _GUARDS.items() if each[0] not in names]
        await send(message)

    served.status = 500
    await response(scope, receive, noting_status)
