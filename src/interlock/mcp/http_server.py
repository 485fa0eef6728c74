"""Serves streamable HTTP on loopback, to registered agents."""

import asyncio
import os
import re
import signal
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn
import uvloop

from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.mcp import framing, http_terms
from interlock.mcp.channel import Connect, warn
from interlock.mcp.framing import (
    CAPABILITIES_KEY,
    HEADER_MISMATCH,
    INVALID_REQUEST,
    MAX_BYTES,
    MODERN,
    Message,
    ProtocolError,
)
from interlock.mcp.http_session import Response, Session
from interlock.mcp.http_terms import JSON, RESUME, SESSION, VERSION
from interlock.mcp.petition import describe_failure
from interlock.mcp.proposals import GOVERNED
from interlock.mcp.relay import Terms
from interlock.model.errors import InterlockError

MOST_SESSIONS = 100
IDLE_SECONDS = 3600
_LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"


class _RefusedError(Exception):
    def __init__(self, status: int, text: str, code: int = INVALID_REQUEST) -> None:
        self.status, self.text, self.code = status, text, code


class _Listener:
    def __init__(
        self, place: Place, agent: str | None, terms: Terms, connect: Connect, is_http: bool
    ) -> None:
        self._place, self._agent, self._terms, self._connect = place, agent, terms, connect
        self._server_is_http = is_http
        self._home = Home.of(place)
        self._sessions: dict[tuple[str, str | None], Session] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._hurry = asyncio.Event()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        # Only these go upstream: never the token, a cookie or the relay's own session.
        passed = (name for name in headers if name.startswith("mcp-") or name in ("accept", RESUME))
        response = Response({name: headers[name] for name in passed if name != SESSION})
        message = session = None
        try:
            agent = self._admit(scope, headers, response)
            if scope["method"] == "POST":
                message = await _read(receive, headers)
            session = self._dispatch(agent, scope["method"], headers, message, response)
        except _RefusedError as refusal:
            id = message.id if isinstance(message, Message) else None
            response.refuse(refusal.status, refusal.code, refusal.text, id)
        except ProtocolError as problem:
            response.begin(400, {})
            response.send(problem.reply)
        except InterlockError as error:
            response.refuse(503, framing.INTERNAL_ERROR, describe_failure(error))
        try:
            await _respond(response, receive, send)
        finally:
            if session:
                self._after(session, headers, response)

    def _admit(self, scope: dict[str, Any], headers: Mapping[str, str], response: Response) -> str:
        # A web page can make a browser call loopback, and can give its own name that address.
        if not re.fullmatch(_LOOPBACK, headers.get("host", "").lower()):
            raise _RefusedError(403, "The Host header does not name this machine's loopback.")
        if not re.fullmatch(f"https?://{_LOOPBACK}", headers.get("origin", "http://localhost").lower()):
            raise _RefusedError(403, "This Origin is not allowed.")
        if scope["path"].rstrip("/") != "/mcp":
            raise _RefusedError(404, "The endpoint is /mcp.")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        principal = agents.authenticate(self._home, token.strip()) if scheme.lower() == "bearer" else None
        if principal is None:
            response.extra["www-authenticate"] = "Bearer"
            raise _RefusedError(401, "Send `Authorization: Bearer TOKEN`, from `interlock agent add NAME`.")
        if principal.role != "agent" or self._agent not in (None, principal.name):
            raise _RefusedError(403, "This token is not that of an agent that this relay serves.")
        return principal.name

    def _dispatch(
        self,
        agent: str,
        method: str,
        headers: Mapping[str, str],
        message: Message | list[Message] | None,
        response: Response,
    ) -> Session | None:
        single = message if isinstance(message, Message) else None
        said, id = headers.get(VERSION, ""), headers.get(SESSION)
        names_modern = bool(re.fullmatch(r"[\d-]{10}", said)) and said >= MODERN
        if (single and single.is_modern) or (names_modern and (agent, id) not in self._sessions):
            response.is_modern, id = True, None
        if method not in ("POST", "GET", "DELETE") or (method != "POST" and id is None):
            response.extra["allow"] = "POST" if id is None else "GET, POST, DELETE"
            raise _RefusedError(405, "Without a session, this endpoint takes only POST.")
        is_hello = single is not None and single.method == "initialize" and not response.is_modern
        if id is not None and (agent, id) not in self._sessions:
            raise _RefusedError(404, "This session has ended. Start another with `initialize`.")
        if id is None and not (is_hello or response.is_modern or self._server_is_http):
            raise _RefusedError(400, "Send the Mcp-Session-Id that `initialize` gave.")
        if id is None and is_hello:
            id = response.extra[SESSION] = os.urandom(16).hex()
        session = self._sessions.get((agent, id)) or self._open(agent, id)
        if single and single.is_request and id is None and response.is_modern:
            self._check_mirror(single, headers, session)
        session.open[response] = None
        if message is not None:
            session.take(message, response)
        elif method == "GET":
            session.watch(response)
        else:
            response.begin(200, {})
            response.end()
            self._end((agent, id))
        return session

    def _check_mirror(self, request: Message, headers: Mapping[str, str], session: Session) -> None:
        """Before the judging, since a server might go by a header that says otherwise than the body."""
        if not request.is_modern or CAPABILITIES_KEY not in request.meta:
            if self._server_is_http and request.method not in GOVERNED:
                return
            problem = "The request's _meta lacks the protocol version or the client's capabilities."
            raise _RefusedError(400, problem, framing.INVALID_PARAMS)
        tool = session.relay.catalogue.tools.get(str(request.params.get("name")))
        for name, value in http_terms.mirrored(request, None if self._server_is_http else tool).items():
            if http_terms.decode(headers.get(name)) != value:
                problem = f"The header {name} is missing, or differs from the body."
                raise _RefusedError(400, problem, HEADER_MISMATCH)

    def _open(self, agent: str, id: str | None) -> Session:
        for key, each in sorted(self._sessions.items(), key=lambda item: item[1].last_used):
            is_due = len(self._sessions) >= MOST_SESSIONS or each.last_used < time.monotonic() - IDLE_SECONDS
            if is_due and not each.open:
                self._end(key)
        if len(self._sessions) >= MOST_SESSIONS:
            raise _RefusedError(503, f"All {MOST_SESSIONS} sessions are in use. End one.")
        session = Session(Door(self._place, agent), self._terms, self._connect, is_shared=id is None)
        self._sessions[agent, id] = session
        task = asyncio.create_task(self._close_when_gone((agent, id), session))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return session

    def _after(self, session: Session, headers: Mapping[str, str], response: Response) -> None:
        session.leave(response)
        if SESSION in response.extra and response.has_failed:
            self._end((session.agent, response.extra[SESSION]))
        elif SESSION in headers and response.status == 404 and not response.is_modern:
            self._end((session.agent, headers[SESSION]))

    def _end(self, key: tuple[str, str | None]) -> None:
        if session := self._sessions.pop(key, None):
            session.relay.gone.set()

    async def _close_when_gone(self, key: tuple[str, str | None], session: Session) -> None:
        await session.relay.gone.wait()
        if self._sessions.get(key) is session:
            del self._sessions[key]
        await session.relay.close(self._hurry)
        for response in list(session.open):
            response.end()

    async def close(self) -> None:
        self._hurry.set()
        for key in list(self._sessions):
            self._end(key)
        await asyncio.gather(*self._closing)


async def _read(receive: Any, headers: Mapping[str, str]) -> Message | list[Message]:
    if not headers.get("content-type", "").lower().startswith(JSON):
        raise _RefusedError(415, f"The body must be {JSON}.")
    body = bytearray()
    part: dict[str, Any] = {"more_body": True}
    while part.get("more_body"):
        part = await receive()
        body += part.get("body", b"")
        if len(body) > MAX_BYTES:
            raise _RefusedError(413, f"The message is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if isinstance(parsed := framing.parse(bytes(body)), ProtocolError):
        raise parsed
    return parsed


async def _respond(response: Response, receive: Any, send: Any) -> None:
    """Until the response ends or the client goes."""
    if response.is_over:
        await response.write(send)
        return

    async def until_gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    both = [asyncio.create_task(response.write(send)), asyncio.create_task(until_gone())]
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in both:
            task.cancel()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would wait for the streams to end, and those end only when the sessions do."""
        yield


def listen(place: Place, agent: str | None, terms: Terms, connect: Connect, port: int, is_http: bool) -> int:
    listener = _Listener(place, agent, terms, connect, is_http)
    try:
        listening = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise InterlockError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}",
            hint="Give --listen another, or 0 for any free one.",
        ) from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        listener,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )

    async def serve() -> None:
        server, stop = _Server(config), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        serving = asyncio.create_task(server.serve([listening]))
        serving.add_done_callback(lambda _: stop.set())
        warn(f"serving {terms.server} on http://127.0.0.1:{listening.getsockname()[1]}/mcp")
        await stop.wait()
        server.should_exit = True
        await listener.close()
        await serving
        await listener.close()

    uvloop.run(serve())
    return 0
