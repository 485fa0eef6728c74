"""Carries a client's requests, and lets nothing of this process's environment go with them.

The clients read keys, accounts and whole headers from variables, and the process may be an agent's. So only
the address and the body of their requests are used, and they never hold the key.
"""

import ssl
import time
from contextlib import suppress

import httpx2

from interlock.review.models.endpoint import Endpoint
from interlock.review.models.results import NoAnswerError

_MOST_REPLY_BYTES = 4 << 20
_ADVICE = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, endpoint: Endpoint, headers: dict[str, str], seconds: float) -> None:
        self._headers = {"accept": "application/json", "content-type": "application/json"}
        self._headers |= {"user-agent": "interlock", **headers}
        self._deadline = time.monotonic() + seconds
        self._inner = httpx2.AsyncHTTPTransport(
            verify=_tls(endpoint), proxy=endpoint.proxy or None, trust_env=False
        )
        self.status = 0
        """That of the last reply."""

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self, trust_env=False, follow_redirects=False, timeout=None)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self.status = 0
        own = httpx2.Request("POST", request.url, headers=self._headers, content=await request.aread())
        response = await self._inner.handle_async_request(own)
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MOST_REPLY_BYTES:
                    message = f"the reply is larger than {_MOST_REPLY_BYTES >> 20} MiB"
                    return httpx2.Response(502, headers={"x-should-retry": "false"}, text=message)
        finally:
            await response.aclose()
        self.status = response.status_code
        # With no `location` among them, a redirect cannot be followed.
        headers = {name: response.headers[name] for name in _ADVICE if name in response.headers}
        with suppress(KeyError, ValueError):
            if time.monotonic() + float(headers["retry-after"]) >= self._deadline:
                headers["x-should-retry"] = "false"  # a wait that cannot end in time only delays the person
        return httpx2.Response(self.status, headers=headers, content=bytes(body))

    async def aclose(self) -> None:
        await self._inner.aclose()


def _tls(endpoint: Endpoint) -> ssl.SSLContext:
    if not endpoint.url.lower().startswith("https:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, so no authorities are loaded
    context = httpx2.create_ssl_context(trust_env=False)
    try:
        with suppress(FileNotFoundError):
            context.load_verify_locations(endpoint.authorities)
    except OSError:
        raise NoAnswerError(
            "setup",
            f"was not asked, because {endpoint.authorities.name} in Interlock's home holds no certificate",
            hint="Put the authority's certificate there in PEM, or remove the file.",
        ) from None
    return context
