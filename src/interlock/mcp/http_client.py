"""A server on streamable HTTP. An HTTP client's requests pass as they are; for others, this is the client."""

import asyncio
import ssl
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import httpx2

from interlock.formats.hosts import is_this_machine
from interlock.mcp import framing, http_terms
from interlock.mcp.catalogue import is_definition
from interlock.mcp.channel import Channel, Receiver, deliver, warn
from interlock.mcp.framing import (
    INITIALIZED,
    LIST_CHANGED,
    MAX_BYTES,
    Json,
    Message,
    member,
)
from interlock.mcp.http_terms import EVENTS, JSON, RESUME, SESSION, VERSION, Events
from interlock.model.errors import InterlockError

_CONNECT_SECONDS = 30
_GOODBYE_SECONDS = 1.0
_MOST_RECONNECTS = 5
_RENEWAL = "interlock-renewal"
_ADVICE = {
    **dict.fromkeys((401, 403), " Give the relay the server's credential with --header."),
    **dict.fromkeys((301, 302, 307, 308), " Give --upstream the URL that it redirects to."),
}


class Endpoint:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            self.url = httpx2.URL(url)
        except httpx2.InvalidURL:
            self.url = httpx2.URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise InterlockError("the server's URL is not usable", hint="Give one like https://HOST/mcp.")
        self.headers = headers
        if (
            self.url.scheme == "http"
            and not is_this_machine(self.url.host)
            and (headers or self.url.userinfo)
        ):
            raise InterlockError(
                f"credentials would travel to {self.url.host} unencrypted", hint="Use an https URL."
            )

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        """Loading the authorities is slow, so sessions share them."""
        return (
            httpx2.create_ssl_context()
            if self.url.scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )

    def client(self) -> httpx2.AsyncClient:
        """It follows no redirect, which could take the headers to another host."""
        return httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2),
            verify=self._trust,
            trust_env=not is_this_machine(self.url.host),
        )


class _Trip:
    """One message's way to the server and back, or a stream that belongs to none."""

    def __init__(self, message: Message | None, channel: Channel | None) -> None:
        self.message, self.channel = message, channel
        self.headers = channel.headers if channel else None
        self.is_unanswered = bool(message and message.is_request)
        self.events = Events()


class HttpServer:
    def __init__(self, endpoint: Endpoint, receiver: Receiver) -> None:
        self._endpoint, self._receiver = endpoint, receiver
        self._client = endpoint.client()
        self._session: dict[str, str] = {}
        self._hello: Message | None = None
        self._tools: dict[Any, Json] = {}
        self._trips: dict[asyncio.Task[None], _Trip] = {}
        self._handshake: asyncio.Task[None] | None = None
        self._renewing = asyncio.Lock()

    def send(self, message: Message, channel: Channel | None = None) -> None:
        trip = _Trip(message, channel)
        task = self._start(trip, self._post(trip, message, self._handshake))
        if message.method in ("initialize", INITIALIZED):
            self._handshake = task  # each message has a connection of its own, and none may overtake these

    def cancel(self, request: Message, notice: Message, channel: Channel) -> None:
        if not request.is_modern:
            self.send(notice, channel)
            return
        for task, trip in self._trips.items():
            if trip.message is request:
                task.cancel()
        channel.end()

    def watch(self, channel: Channel | None) -> None:
        trip = _Trip(None, channel)
        self._start(trip, self._listen(trip))

    def forget(self, channel: Channel) -> None:
        for task, trip in self._trips.items():
            if trip.channel is channel and trip.message is None:
                task.cancel()

    async def close(self, grace: float) -> int:
        notices = [task for task, trip in self._trips.items() if trip.message and not trip.message.is_request]
        if notices:
            await asyncio.wait(notices, timeout=grace)
        for task in self._trips:
            task.cancel()
        await asyncio.gather(*self._trips, return_exceptions=True)
        if SESSION in self._session:
            headers = {**self._endpoint.headers, **self._session}
            with suppress(httpx2.HTTPError):
                await self._client.delete(self._endpoint.url, headers=headers, timeout=_GOODBYE_SECONDS)
        await self._client.aclose()
        return 0

    def _start(self, trip: _Trip, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._trips[task] = trip
        task.add_done_callback(self._trips.pop)
        return task

    async def _post(self, trip: _Trip, message: Message, handshake: asyncio.Task[None] | None) -> None:
        if handshake and not handshake.done() and message.method is not None:
            await asyncio.wait([handshake])
        if message.method == "initialize":
            self._hello, self._session = message, {}
        problem = "the server closed the stream without a reply. It may have acted on this request"
        try:
            await self._exchange(trip, message)
        except Exception as error:
            unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            doubt = "This has not been done" if unsent else "It may have acted on this request"
            # Not the error's text, which can quote a header or the URL.
            problem = f"the connection to {self._endpoint.url.host} failed ({type(error).__name__}). {doubt}"
            warn(problem)
            if trip.channel:
                trip.channel.begin(502, {})
        can_resume = trip.is_unanswered and trip.events.last_id and not message.is_modern
        if can_resume and trip.headers is None:
            await self._listen(trip)
        if trip.is_unanswered and not (can_resume and trip.headers is not None):
            self._take(trip, framing.error(message.id, framing.INTERNAL_ERROR, f"Interlock: {problem}."))
        elif trip.channel and (trip.is_unanswered or not message.is_request):
            trip.channel.end()
        if message.method == INITIALIZED and trip.headers is None:
            self.watch(None)

    async def _listen(self, trip: _Trip) -> None:
        """An HTTP client reconnects by itself. For any other, go on until the reply or a refusal."""
        failures, is_reconnecting = 0, trip.message is not None
        while failures < _MOST_RECONNECTS:
            if is_reconnecting:
                await asyncio.sleep(max(trip.events.retry_seconds, 0.05) * 2**failures)
            is_reconnecting = True
            try:
                status = await self._exchange(trip, None)
                failures = failures + 1 if status >= 500 else 0
            except Exception:
                status, failures = 502, failures + 1
            if trip.channel and trip.headers is not None:
                trip.channel.begin(status, {})
                trip.channel.end()
                return
            if 200 < status < 500 or (trip.message and not trip.is_unanswered):
                return

    def _headers(self, trip: _Trip, message: Message | None) -> dict[str, str]:
        session = self._session
        if trip.headers is not None:
            own = {**trip.headers, **({SESSION: session[SESSION]} if SESSION in session else {})}
        elif message is None:
            own = {"accept": EVENTS, **session} | ({RESUME: last} if (last := trip.events.last_id) else {})
        elif message.is_modern:
            mirrored = http_terms.mirrored(message, self._tools.get(str(message.params.get("name"))))
            own = {"accept": f"{JSON}, {EVENTS}"} | {k: http_terms.encode(v) for k, v in mirrored.items()}
        else:
            own = {"accept": f"{JSON}, {EVENTS}", **session}
        return {**self._endpoint.headers, **own} | ({"content-type": JSON} if message else {})

    async def _exchange(self, trip: _Trip, message: Message | None, *, may_renew: bool = True) -> int:
        headers = self._headers(trip, message)
        encoded = {name.encode(): value.encode("latin-1") for name, value in headers.items()}
        method, content = ("POST", message.raw) if message else ("GET", None)
        async with self._client.stream(
            method, self._endpoint.url, headers=encoded, content=content
        ) as response:
            status = response.status_code
            if message and message.method == "initialize" and SESSION in response.headers:
                self._session[SESSION] = response.headers[SESSION]
            expired = status == 404 and SESSION in headers and trip.headers is None
            if not (expired and may_renew and message and message.is_request):
                await self._read(trip, response, is_post=message is not None)
                return status
        await self._renew(headers[SESSION])
        return await self._exchange(trip, message, may_renew=False)

    async def _renew(self, expired: str) -> None:
        """A client on stdio knows nothing of sessions, so it would never start a new one."""
        async with self._renewing:
            if self._hello and self._session.get(SESSION) == expired:
                hello = Message.of(self._hello.body | {"id": _RENEWAL})
                await self._post(_Trip(hello, None), hello, None)
                ready = framing.notification(INITIALIZED)
                await self._post(_Trip(ready, None), ready, None)
                self._receiver.from_server(framing.notification(LIST_CHANGED))

    async def _read(self, trip: _Trip, response: httpx2.Response, *, is_post: bool) -> None:
        status, channel = response.status_code, trip.channel or Channel()
        kind = response.headers.get("content-type", "").lower()
        if status == 200 and kind.startswith(EVENTS):
            channel.begin(status, response.headers)
            await self._read_events(trip, response, channel)
            return
        body = await self._read_body(trip, response)
        parsed = framing.too_large(b"") if len(body) > MAX_BYTES else framing.parse(bytes(body))
        request = trip.message if trip.is_unanswered and is_post else None
        if request and isinstance(parsed, Message) and parsed.method is None and parsed.id == request.id:
            channel.begin(status, response.headers)
            self._take(trip, parsed)
            return
        # Clients tell a server's era from its errors, so those stay as they are.
        error = member(parsed.body, "error") if isinstance(parsed, Message) else {}
        is_harmless = status >= 400 and (bool(error) or not kind.startswith(JSON)) and len(body) <= MAX_BYTES
        is_misfit = 300 <= status < 400 or (status < 300 and request is not None)
        channel.begin(502 if is_misfit else status, response.headers, bytes(body) if is_harmless else None)
        if request:
            why = f", and {parsed}" if status == 200 and isinstance(parsed, Exception) else ""
            text = f"Interlock: the server answered with HTTP status {status}{why}.{_ADVICE.get(status, '')}"
            error = error or {"code": framing.INTERNAL_ERROR, "message": text}
            self._take(trip, Message.of({"jsonrpc": "2.0", "id": request.id, "error": error}))

    async def _read_events(self, trip: _Trip, response: httpx2.Response, channel: Channel) -> None:
        trip.events.restart()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as patience:
                async for chunk in response.aiter_bytes():
                    for data, fields in trip.events.feed(chunk):
                        if data:
                            deliver(data, partial(self._take, trip), fields)
                        else:
                            channel.mark(fields)
                    # Only a stream that is read to its end leaves a connection that can be used again.
                    if trip.message and not trip.is_unanswered and patience.when() is None:
                        patience.reschedule(asyncio.get_running_loop().time() + _GOODBYE_SECONDS)

    async def _read_body(self, trip: _Trip, response: httpx2.Response) -> bytearray:
        """Some servers stream notifications as lines of JSON before the reply. Those are passed on."""
        body, is_in_lines = bytearray(), response.status_code == 200
        async for chunk in response.aiter_bytes():
            body += chunk
            while is_in_lines and (end := body.find(b"\n", -len(chunk))) >= 0:
                line = framing.parse(bytes(body[:end]))
                if isinstance(line, Message) and line.method is not None:
                    del body[: end + 1]
                    self._take(trip, line)
                else:
                    is_in_lines = False
            if len(body) > MAX_BYTES:
                break
        return body

    def _take(self, trip: _Trip, message: Message) -> None:
        if (request := trip.message) and message.method is None and message.id == request.id:
            trip.is_unanswered = False
            if request.method == "initialize" and (revision := message.result.get("protocolVersion")):
                self._session[VERSION] = http_terms.encode(str(revision))
            elif request.method == "tools/list" and isinstance(tools := message.result.get("tools"), list):
                self._tools.update((tool["name"], tool) for tool in filter(is_definition, tools))
            self._receiver.from_server(message, trip.channel)
        else:
            # A reply to another request belongs on that one's channel, unless this stream resumes it.
            is_stray = message.method is None and not (trip.headers and RESUME in trip.headers)
            self._receiver.from_server(message, None if is_stray else trip.channel)
