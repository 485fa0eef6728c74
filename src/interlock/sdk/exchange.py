"""Requests to a gateway: its address, connections, time limits, retries, and what its errors mean."""

import builtins
import os
import re
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

from interlock.formats import canonical
from interlock.formats.hosts import is_this_machine
from interlock.gate.actions import MovedOnError
from interlock.gate.calls.compensate import UndoError
from interlock.gate.tasks import ForbiddenTaskError, TaskError, UnknownTaskError
from interlock.model.errors import InterlockError, LimitError, ProposalError, UnknownActionError
from interlock.sdk.blocking import finish, sleep_blocking
from interlock.sdk.errors import GatewayError

_PAUSES = (0.05, 0.25)
_PROPOSING = re.compile(r"/v1/(actions|orders|runs(/pathways|/\w+/connections)?)")
_MOST_PATIENCE = 3600
_MOST_BYTES = 64 << 20
_PASSING = (429, 500, 502, 503, 504)
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout)
_OF_TASKS = (TaskError, UnknownTaskError, ForbiddenTaskError)
_KINDS = {
    kind.__name__: kind
    for kind in (ProposalError, LimitError, *_OF_TASKS, UnknownActionError, MovedOnError, UndoError)
}
_BY_STATUS = {400: ProposalError, 413: LimitError, 422: ProposalError}
_UNREACHABLE_HINT = "Check that `interlock serve` is running at that address."


class _Complaint(Struct):
    error: str = ""
    hint: str | None = None
    kind: str | None = None


class _Reply:
    """Read piece by piece, since a time-out for each read does not stop an answer that never ends."""

    def __init__(self, response: httpx2.Response, deadline: float) -> None:
        self.status = response.status_code
        self.retry_after = response.headers.get("retry-after", "")
        self.patience = response.headers.get("interlock-patience", "")
        self.body = bytearray()
        self._deadline = deadline

    def add(self, piece: bytes) -> None:
        self.body += piece
        if len(self.body) > _MOST_BYTES or time.monotonic() > self._deadline:
            raise httpx2.ReadTimeout("its answer does not end")


class Exchange:
    """Safe to share between threads and event loops, and to use after a fork."""

    def __init__(self, url: str, token: str, *, timeout: float = 10, ca_file: str | None = None) -> None:
        address = _address(url)
        token = token.strip().removeprefix("\ufeff")
        if not re.fullmatch("[!-~]+", token):
            raise InterlockError(
                "the token is empty, or holds characters that no token has",
                hint="Give the line that `interlock agent add NAME` printed.",
            )
        self.url = str(address).rstrip("/")
        self.ca_file = ca_file and os.path.abspath(ca_file)
        self.token = token
        self._timeout = timeout
        self._patience = 0
        """The further seconds that the gateway has asked for, because a review panel may sit."""
        self._options: dict[str, Any] = {
            "headers": {"accept-encoding": "identity"},
            "verify": _trust(address, self.ca_file),
            # A proxy would read a plain request, and its loopback is not ours.
            "trust_env": not is_this_machine(address.host),
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2),
        }
        self._clients: dict[int, httpx2.Client] = {}
        self._loop_clients: dict[object, tuple[httpx2.AsyncClient, AsyncGenerator[None, None]]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    async def close_async(self) -> None:
        import asyncio

        self.close()
        if found := self._loop_clients.get((os.getpid(), asyncio.get_running_loop())):
            await found[1].aclose()

    def request(self, method: str, path: str, body: Any = None, type: Any = Any, **options: Any) -> Any:
        """The answer, as `type`. Takes an idempotency `key`, and the `seconds` that the gateway may wait.

        Only what cannot happen twice is tried again: a GET, a request with a key, or one that was never sent.
        """
        return finish(self._blocking(method, path, body, type, **options))

    async def request_async(
        self, method: str, path: str, body: Any = None, type: Any = Any, **options: Any
    ) -> Any:
        import asyncio

        return await self._exchange(self._send_async, asyncio.sleep, method, path, body, type, **options)

    async def _blocking(self, *request: Any, **options: Any) -> Any:
        return await self._exchange(self._send, sleep_blocking, *request, **options)

    async def _exchange(
        self,
        send: Callable[[dict[str, Any], float], Awaitable[_Reply]],
        sleep: Callable[[float], Awaitable[None]],
        method: str,
        path: str,
        body: Any,
        type: Any,
        *,
        key: str | None = None,
        seconds: float = 0,
    ) -> Any:
        headers = {"authorization": f"Bearer {self.token}", "content-type": "application/json"}
        if key:
            headers["idempotency-key"] = key
        try:
            content = None if body is None else msgspec.json.encode(body)
        except (TypeError, ValueError) as error:
            raise ProposalError(f"cannot send this as JSON: {error}", hint="Use valid Unicode.") from None
        request = {"method": method, "url": self.url + path, "headers": headers, "content": content}
        patience = None
        if method == "POST" and _PROPOSING.fullmatch(path):
            headers["interlock-patience"] = str(patience := self._patience)
        deadline = time.monotonic() + self._timeout + seconds + (patience or 0)
        is_repeatable = method == "GET" or bool(key)
        pauses = iter(_PAUSES)
        while True:
            pause = next(pauses, None)
            try:
                reply = await send(request | {"timeout": max(deadline - time.monotonic(), 0.001)}, deadline)
            except (httpx2.HTTPError, OSError) as error:
                cause = str(error).rstrip(".") or builtins.type(error).__name__
                failure: InterlockError
                failure = lost = GatewayError(
                    self._shown(f"no answer from the gateway at {self.url}: {cause}"), hint=_UNREACHABLE_HINT
                )
                lost.is_untaken = not is_repeatable and isinstance(error, _UNSENT)
                again = is_repeatable or isinstance(error, httpx2.ConnectError)
            else:
                if reply.status in (200, 201):
                    return self._decode(reply, type)
                asked = int(reply.patience) if re.fullmatch("[0-9]{1,4}", reply.patience) else 0
                if reply.status == 428 and patience is not None and patience < asked <= _MOST_PATIENCE:
                    deadline += asked - patience
                    self._patience = patience = asked
                    headers["interlock-patience"] = str(asked)
                    continue
                failure = self._failure(reply)
                again = reply.status == 429 or (is_repeatable and reply.status in _PASSING)
                if pause and re.fullmatch("[0-9]{1,6}", reply.retry_after):
                    pause = max(pause, int(reply.retry_after))
            if not again or pause is None or time.monotonic() + pause >= deadline:
                raise failure
            await sleep(pause)

    def _decode(self, reply: _Reply, type: Any) -> Any:
        try:
            return msgspec.convert(canonical.decode(bytes(reply.body)), type)
        except (ValueError, msgspec.MsgspecError) as error:
            raise GatewayError(
                self._shown(f"the answer from {self.url} is not a gateway's: {error}"), hint=_UNREACHABLE_HINT
            ) from None

    def _failure(self, reply: _Reply) -> InterlockError:
        told = _Complaint()
        with suppress(GatewayError):
            told = self._decode(reply, _Complaint)
        message, hint = self._shown(told.error), self._shown(told.hint or "")
        if reply.status == 413 and not message:
            message, hint = f"the request is too large for {self.url}", "Send less in one call."
        if message and 400 <= reply.status < 500 and reply.status not in (401, 429):
            return (_KINDS.get(told.kind or "") or _BY_STATUS.get(reply.status, InterlockError))(
                message, hint=hint
            )
        if 300 <= reply.status < 400:
            hint = "A token follows no redirect. Give the gateway's own address."
        error = GatewayError(
            f"the gateway at {self.url} answered {reply.status}{f': {message}' * bool(message)}",
            hint=hint or _UNREACHABLE_HINT,
        )
        error.status, error.is_untaken = reply.status, reply.status < 500 or told.kind == "PolicyError"
        return error

    def _shown(self, text: str) -> str:
        return text.replace(self.token, "[token]")[:2000]

    async def _send(self, request: dict[str, Any], deadline: float) -> _Reply:
        # By process, because a forked child that shared a connection could read its parent's verdict.
        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients.setdefault(os.getpid(), httpx2.Client(**self._options))
        with client.stream(**request) as response:
            reply = _Reply(response, deadline)
            for piece in response.iter_raw():
                reply.add(piece)
        return reply

    async def _send_async(self, request: dict[str, Any], deadline: float) -> _Reply:
        import asyncio

        owner = os.getpid(), asyncio.get_running_loop()
        if owner not in self._loop_clients:
            client = httpx2.AsyncClient(**self._options)
            keeper = _closing_with_loop(self._loop_clients, owner, client)
            self._loop_clients[owner] = client, keeper
            await anext(keeper)
        async with self._loop_clients[owner][0].stream(**request) as response:
            reply = _Reply(response, deadline)
            async for piece in response.aiter_raw():
                reply.add(piece)
        return reply


async def _closing_with_loop(
    clients: dict[object, Any], owner: object, client: httpx2.AsyncClient
) -> AsyncGenerator[None, None]:
    """A loop that shuts down finishes its generators, which is the only notice that it gives."""
    try:
        yield
    finally:
        clients.pop(owner, None)
        await client.aclose()


def _address(url: str) -> httpx2.URL:
    """The message never repeats the URL, which may have a password in it."""
    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        address = httpx2.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise InterlockError("the gateway's URL is not valid", hint="Write it as https://HOST:PORT.")
    if address.userinfo or address.query or address.fragment:
        raise InterlockError(
            "the gateway's URL has a user, a query or a fragment", hint="Remove it. The token is given apart."
        )
    if address.scheme == "http" and not is_this_machine(address.host):
        raise InterlockError(
            f"plain HTTP would show the token to everyone between here and {address.host}",
            hint="Use https://, or a tunnel that ends on localhost.",
        )
    return address


def _trust(address: httpx2.URL, ca_file: str | None) -> ssl.SSLContext | bool:
    if address.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # trusts nobody, and so takes no time to load
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise InterlockError(
            f"cannot read certificates from {ca_file}: {error}", hint="Give a PEM file."
        ) from error
