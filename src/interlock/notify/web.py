"""Posts a notice as a signed webhook, or as a Slack message."""

import base64
import hmac
import html
import os
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from pathlib import Path

import httpx2
import msgspec

from interlock.gate.home import Home
from interlock.gate.outbox.queue import DELAYS, UndeliveredError
from interlock.notify.notices import Notice
from interlock.policy.receivers import Receiver, is_fit_url

_LEAST_KEY_BYTES = 24
_OVERLOADED = (429, 502, 504)
"""After these, Standard Webhooks asks a sender to slow down."""
_AUTHORITIES = "notify-ca.pem"


class GoneError(UndeliveredError):
    def __init__(self) -> None:
        super().__init__("it answered 410 Gone, so nothing more is sent to this URL", final=True)


def _secret(secrets: Mapping[str, bytes], name: str) -> str:
    if name not in secrets:
        raise UndeliveredError(f"no secret is named {name}; store it with `interlock secret set {name}`")
    return secrets[name].decode(errors="replace").strip()


def url_of(receiver: Receiver, secrets: Mapping[str, bytes]) -> str:
    url = receiver.url or _secret(secrets, receiver.url_secret or "")
    if not is_fit_url(url):
        raise UndeliveredError(
            f"the secret {receiver.url_secret} is not an https URL without a user or password"
        )
    return url


def _key(secrets: Mapping[str, bytes], name: str) -> bytes:
    text = _secret(secrets, name).removeprefix("whsec_")
    with suppress(ValueError):
        if len(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True)) >= _LEAST_KEY_BYTES:
            return key
    raise UndeliveredError(f"the secret {name} is not whsec_ and {_LEAST_KEY_BYTES} or more bytes in base64")


async def post_webhook(receiver: Receiver, home: Home, id: str, notice: Notice) -> None:
    data = msgspec.to_builtins(notice.about) | {"title": notice.title, "link": notice.link}
    happened = datetime.fromtimestamp(notice.time / 1000, UTC)
    body = msgspec.json.encode({"type": notice.type, "timestamp": happened, "data": data})
    now = str(int(time.time()))
    signed = f"{id}.{now}.".encode() + body
    signatures = [
        f"v1,{base64.b64encode(hmac.digest(_key(home.secrets(), name), signed, 'sha256')).decode()}"
        for name in receiver.signing_secrets
    ]
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": " ".join(signatures)}
    await _post(receiver, home, body, headers)


async def post_to_slack(receiver: Receiver, home: Home, id: str, notice: Notice) -> None:
    def escaped(text: str) -> str:
        """Slack decodes these three entities and no others."""
        return html.escape(text, quote=False)

    link = f"<{escaped(notice.link)}|Open the dashboard> or run" if notice.link else "Run"
    own = f"*Interlock: {notice.title}*\n{link} `{notice.next_step}`"
    # Some that take Slack's format ignore blocks and read `text` as Markdown, so it has no agent's words.
    blocks: list[object] = [{"type": "section", "text": {"type": "mrkdwn", "text": own, "verbatim": True}}]
    blocks += [
        {"type": "section", "text": {"type": "plain_text", "text": escaped(line), "emoji": False}}
        for line in notice.about.lines()
    ]
    message = {"text": own, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}
    await _post(receiver, home, msgspec.json.encode(message), {})


@lru_cache(maxsize=1)
def _tls(authorities: Path, version: int | None) -> ssl.SSLContext:
    context = httpx2.create_ssl_context(trust_env=False)
    if version is not None:
        try:
            context.load_verify_locations(authorities)
        except ssl.SSLError:
            raise UndeliveredError(
                f"{_AUTHORITIES} in Interlock's home holds no certificate in PEM"
            ) from None
    return context


def _client(receiver: Receiver, home: Home, url: str) -> httpx2.AsyncClient:
    """The proxy and the authorities come from the home, since this process's variables may be an agent's."""
    name, proxy = f"notify-{receiver.id}-proxy", None
    if name in home.secrets() and url.lower().startswith("https:"):
        proxy = _secret(home.secrets(), name)
        if not proxy.lower().startswith(("http://", "https://")):
            raise UndeliveredError(f"the secret {name} is not an http or https URL")
    authorities = Path(home.path, _AUTHORITIES)
    tls = _tls(authorities, authorities.stat().st_ctime_ns if authorities.exists() else None)
    return httpx2.AsyncClient(verify=tls, proxy=proxy, trust_env=False, timeout=None)


async def _post(receiver: Receiver, home: Home, body: bytes, headers: dict[str, str]) -> None:
    """The caller sets the deadline. The answer's body is never read."""
    url = url_of(receiver, home.secrets())
    headers = {"content-type": "application/json", "user-agent": "interlock", **headers}
    try:
        async with (
            _client(receiver, home, url) as client,
            client.stream("POST", url, content=body, headers=headers, follow_redirects=False) as answer,
        ):
            status, retry_after = answer.status_code, answer.headers.get("retry-after", "")
    except httpx2.HTTPError as error:
        raise UndeliveredError(_cause(error)) from None
    if status == 410:
        raise GoneError
    if not 200 <= status < 300:
        more = ", and redirects are not followed" * (300 <= status < 400)
        pause = _seconds(retry_after, otherwise=DELAYS[0] * (status in _OVERLOADED))
        raise UndeliveredError(f"it answered {status}{more}", pause=pause)


def _cause(error: BaseException) -> str:
    """In fixed words, since a library's own can quote the URL or the answer."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"TLS failed: {cause.reason}; a private authority goes in {_AUTHORITIES} in Interlock's home"
            )
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {cause.reason}"
        if isinstance(cause, socket.gaierror):
            return "its host's name was not found"
        if isinstance(cause, OSError) and cause.errno:
            return f"it cannot be reached: {os.strerror(cause.errno).lower()}"
        cause = (
            cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
        )
    return f"the exchange failed ({type(error).__name__})"


def _seconds(retry_after: str, *, otherwise: float) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return int(retry_after)
        when = parsedate_to_datetime(retry_after)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp() - time.time()
    return otherwise
