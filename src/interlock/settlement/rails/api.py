"""Calls Stripe through its own library. The key, the address and the proxy come from the home alone."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr
from functools import cache
from types import ModuleType
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from interlock.formats.secrets import scrub
from interlock.gate.home import Home
from interlock.model.errors import InterlockError, installing
from interlock.settlement.rails.objects import API_VERSION, Object

Value = TypeVar("Value")

SECONDS = 20
"""For an answer. It is less than the outbox gives a sender."""
ADDRESS, PROXY = "stripe-address", "stripe-proxy"
"""The names of two optional secrets."""
_UNDECIDED = (408, 409, 424, 429)
_KEY = re.compile(r"[sr]k_(test|live)_\w+", re.ASCII)
_LOOPBACK = re.compile(r"http://(127\.0\.0\.1|\[::1\]):[0-9]{1,5}")


class StripeError(InterlockError):
    """A call failed. It may have taken effect all the same."""

    def __init__(
        self, message: str, *, status: int = 0, code: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        hint = "Check the stored key and its permissions." if status in (401, 403) else "Try again later."
        super().__init__(message, hint=hint)
        self.code, header = code, (headers or {}).get
        self.is_refusal = (
            400 <= status < 500 and status not in _UNDECIDED and header("Stripe-Should-Retry") != "true"
        )
        self.is_stored = status == 402 or header("Idempotent-Replayed") == "true"
        """Whether this is the answer that Stripe keeps for the idempotency key."""


class _Page(Struct):
    data: list[Object]
    has_more: bool


@cache
def library() -> ModuleType:
    try:
        with redirect_stderr(io.StringIO()):  # On import it advertises a plug-in to some coding agents.
            import stripe
    except ImportError:
        raise InterlockError("Stripe's library is not installed", hint=installing("stripe")) from None
    stripe.enable_telemetry = False  # It would keep an identifier in the user's home.
    return stripe


def secret(home: Home, name: str) -> str:
    if (value := home.secrets().get(name)) is None:
        raise InterlockError(
            f"no secret is named {name}", hint=f"Store it with `interlock secret set {name}`."
        )
    return value.decode(errors="replace").strip()


class Stripe:
    def __init__(self, home: Home, key_name: str) -> None:
        if not key_name:
            raise InterlockError(
                "Stripe is not set up, so money comes in only by `interlock money deposit`",
                hint='Run `interlock secret set stripe-key`, and put stripe_key = "stripe-key" under [money] '
                "in your policy.",
            )
        if not (key := _KEY.fullmatch(secret(home, key_name))):
            raise InterlockError(
                f"the secret {key_name} is not a secret or restricted key of Stripe's",
                hint="Store one that starts with sk_test_, sk_live_, rk_test_ or rk_live_.",
            )
        self.is_live = key[1] == "live"
        address, proxy = (secret(home, name) if name in home.secrets() else "" for name in (ADDRESS, PROXY))
        if address and (self.is_live or not _LOOPBACK.fullmatch(address)):
            raise InterlockError(
                f"the secret {ADDRESS} works only with a test key, and only as http://127.0.0.1:PORT",
                hint=f"To use Stripe itself, run `interlock secret remove {ADDRESS}`.",
            )
        stripe = library()
        import requests

        session = requests.Session()
        # The variables may be an agent's, and could name a proxy, an authority or a .netrc.
        session.trust_env, session.max_redirects = False, 0
        self._client = stripe.StripeClient(
            key[0],
            stripe_version=API_VERSION,
            base_addresses={"api": address} if address else None,
            max_network_retries=0,  # The outbox retries, and must know of every attempt.
            http_client=stripe.RequestsClient(SECONDS, session, proxy={"https": proxy} if proxy else None),
        )

    def _call(self, method: str, path: str, shape: type[Value], **parameters: Any) -> Value:
        try:
            answer = self._client.raw_request(method, path, **parameters)
            return msgspec.json.decode(answer.body, type=shape)
        except library().StripeError as error:
            raise _explain(error) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise StripeError("Stripe's answer could not be read") from None

    def create(self, shape: type[Object], key: str, parameters: Mapping[str, Any]) -> Object:
        return self._call("post", shape.path, shape, idempotency_key=key, **parameters)

    def get(self, shape: type[Object], id: str) -> Object:
        return self._call("get", f"{shape.path}/{quote(id, safe='')}", shape)

    def since(self, shape: type[Object], second: int) -> Iterator[Object]:
        """Newest first. Unlike Stripe's search, its lists do not lag behind writes."""
        after: dict[str, str] = {}
        while True:
            page = self._call("get", shape.path, _Page, limit=100, created={"gte": max(second, 0)}, **after)
            yield from page.data
            if not (page.has_more and page.data):
                return
            after = {"starting_after": page.data[-1].id}


def _explain(error: Any) -> StripeError:
    """The library's own words can quote the proxy's address, and Stripe's a part of a key."""
    if not (status := error.http_status):
        return StripeError("Stripe could not be reached, or did not answer in time")
    said = error.error.to_dict() if error.error else {}
    words = "it does not accept the key for this" if status in (401, 403) else said.get("message")
    return StripeError(
        f"Stripe answered {status}: {scrub(str(words or 'no reason was given'))[:300].rstrip('.')}",
        status=status,
        code=str(said.get("code") or ""),
        headers=error.headers,
    )
