"""The agent behind the endpoint, reached over JSON-RPC."""

import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

from interlock.a2a.protocol import VERSION, A2AError, Json, RelayedError, new_id
from interlock.formats import canonical
from interlock.formats.hosts import is_this_machine
from interlock.gate.home import Home
from interlock.model.errors import InterlockError

CARD_PATH = "/.well-known/agent-card.json"
_MOST_BYTES = 64 << 20
_CARD_SECONDS = 60
_LOOKUP = httpx2.Timeout(30, connect=10)
_WORK = httpx2.Timeout(30, connect=10, read=6 * 3600)
_QUICK_METHODS = ("GetTask", "CancelTask")


class UnreachedError(A2AError):
    """The request has certainly not been acted on."""

    def __init__(self, message: str) -> None:
        super().__init__("INTERNAL_ERROR", message)


class _Interface(Struct, rename="camel"):
    url: str
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str | None = None


class _Capabilities(Struct):
    streaming: bool | None = None


class _Card(Struct, rename="camel"):
    supported_interfaces: list[_Interface]
    capabilities: _Capabilities
    skills: list[Json] | None = None


class Card(Struct, frozen=True):
    whole: Json
    url: httpx2.URL
    tenant: str
    streams: bool
    read_at: float


class Upstream:
    def __init__(self, name: str, url: str, secret: str | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
            raise InterlockError(
                f"{name!r} cannot name an A2A agent", hint="Use up to 100 letters, digits, '_', '.' or '-'."
            )
        given = httpx2.URL()
        with suppress(httpx2.InvalidURL, ValueError):
            given = httpx2.URL(url)
        if given.scheme not in ("http", "https") or not given.host or given.userinfo:
            raise InterlockError(
                f"the URL of {name} must be http or https, with a host and without a password",
                hint=f"Give the URL before {CARD_PATH}. A credential goes in --a2a-secret.",
            )
        local = is_this_machine(given.host)
        if secret and given.scheme == "http" and not local:
            raise InterlockError(f"the secret for {name} would travel unencrypted", hint="Use an https URL.")
        self.name = name
        self._secret = secret
        is_card = given.path.endswith(".json")
        self._card_url = given if is_card else given.copy_with(path=given.path.rstrip("/") + CARD_PATH)
        self._card: Card | None = None
        # Many servers close an idle connection after 5 s. A message that met that would count as sent.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
        self._client = httpx2.AsyncClient(trust_env=not local, limits=limits)
        # All callers share the client, so a cookie would carry one's session over to another.
        self._client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=()))

    def _headers(self, home: Home) -> dict[str, str]:
        headers = {"A2A-Version": VERSION}
        if self._secret is not None:
            value = home.secrets().get(self._secret, b"")
            if not re.fullmatch(rb"[!-~]+", value):
                raise UnreachedError(
                    f"Interlock has no usable credential for {self.name}. "
                    f"The operator must run `interlock secret set {self._secret}`."
                )
            headers["Authorization"] = f"Bearer {value.decode()}"
        return headers

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise UnreachedError(f"Interlock cannot reach {self.name}: {error}. Try again later.") from error
        except httpx2.HTTPError as error:
            problem = f"The exchange with {self.name} broke off ({type(error).__name__})."
            raise A2AError("INTERNAL_ERROR", problem) from error
        except (ValueError, httpx2.InvalidURL) as error:
            raise A2AError(
                "INVALID_AGENT_RESPONSE", f"{self.name} does not speak A2A 1.0: {error}"
            ) from error

    async def card(self, home: Home, *, fresh: bool = False) -> Card:
        if self._card and not fresh and time.monotonic() < self._card.read_at + _CARD_SECONDS:
            return self._card
        try:
            with self._failures():
                options: Json = {"headers": self._headers(home), "timeout": _LOOKUP}
                async with self._client.stream("GET", self._card_url, **options) as response:
                    if not response.is_success:
                        raise ValueError(f"its agent card answers HTTP {response.status_code}")
                    self._card = self._read_card(canonical.decode(await _body(response)))
        except A2AError as error:
            raise UnreachedError(str(error)) from error
        return self._card

    def _read_card(self, whole: Any) -> Card:
        card = msgspec.convert(whole, _Card)
        for each in card.supported_interfaces:
            if each.protocol_binding == "JSONRPC" and is_spoken(each.protocol_version):
                # Only the path: a card must not steer messages or the credential to another host.
                url = self._card_url.copy_with(raw_path=httpx2.URL(each.url).raw_path)
                return Card(
                    whole, url, each.tenant or "", bool(card.capabilities.streaming), time.monotonic()
                )
        raise ValueError("its agent card offers no JSONRPC interface of that version")

    async def results(
        self, home: Home, method: str, params: Json, extensions: str = ""
    ) -> AsyncGenerator[Json, None]:
        """The one result of a call, or each of a stream."""
        card = await self.card(home)
        params = params | {"tenant": card.tenant} if card.tenant else params
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params})
        headers = self._headers(home) | {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        if extensions:
            headers["A2A-Extensions"] = extensions
        options: Json = {"headers": headers, "timeout": _LOOKUP if method in _QUICK_METHODS else _WORK}
        with self._failures():
            async with self._client.stream("POST", card.url, content=body, **options) as response:
                if response.status_code in (401, 403, 404, 429) or response.is_redirect:
                    raise UnreachedError(f"{self.name} answered Interlock with HTTP {response.status_code}.")
                if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                    yield _result(await _body(response))
                    return
                async for event in httpx2.EventSource(response, _MOST_BYTES):
                    if event.data:
                        yield _result(event.data)

    async def result(self, home: Home, method: str, params: Json, extensions: str = "") -> Json:
        results = [each async for each in self.results(home, method, params, extensions)]
        return results[0] if results else {}


def is_spoken(version: str) -> bool:
    return version.strip().split(".")[:2] == VERSION.split(".")


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise ValueError(f"its answer is larger than {_MOST_BYTES >> 20} MiB")
    return bytes(body)


class _Reply(Struct):
    result: Json | None = None
    error: Json | None = None


def _result(data: bytes | str) -> Json:
    reply = msgspec.convert(canonical.decode(data), _Reply)
    if reply.error is not None:
        raise RelayedError(reply.error)
    if reply.result is None:
        raise ValueError("its answer has neither a result nor an error")
    return reply.result
