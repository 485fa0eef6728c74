"""What the two providers' wires have in common."""

import importlib
import re
import threading
from typing import Any, Protocol, cast

import httpx2
import msgspec
from msgspec import Struct

from interlock.model.errors import installing
from interlock.model.settings import ModelSettings
from interlock.review.models.results import NoAnswerError, Reply

RETRIES = 2
NO_KEY = "unused"
"""Given to a client so that it looks for no key. The transport sends the real one."""

_TOO_LONG = r"(?i)context.(?:length|size|window)|prompt is too long|too many tokens"
_loading = threading.Lock()


class Request(Struct, frozen=True):
    url: str
    settings: ModelSettings
    system: str
    user: str
    schema: dict[str, Any]


class Wire(Protocol):
    def headers(self, key: str) -> dict[str, str]: ...

    async def send(self, http: httpx2.AsyncClient, request: Request) -> Reply: ...


def wire_of(provider: str) -> Wire:
    """Slow the first time: each client is a large package."""
    try:
        with _loading:
            return cast(Wire, importlib.import_module(f"interlock.review.models.{provider}_wire"))
    except ImportError as error:
        raise NoAnswerError(
            "setup",
            f"needs the `{provider}` package, which cannot be imported ({error})",
            hint=installing("models"),
        ) from None


def unreachable(error: BaseException) -> NoAnswerError:
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    return NoAnswerError(
        "unreachable",
        f"cannot be reached: {next(filter(None, map(str, reversed(causes))), 'the connection failed')}",
        hint="Check its `url`, and that the server runs. Proxy and certificate variables are not used.",
    )


def refused(status: int, body: str) -> NoAnswerError:
    """For a status that the client has stopped retrying."""
    said = f"HTTP {status}"
    if 300 <= status < 400:
        return NoAnswerError(
            "setup", f"redirects elsewhere ({said}), which is never followed", hint="Set the final `url`."
        )
    if status in (401, 403):
        # The body is left out, because servers quote parts of the key in it.
        return NoAnswerError(
            "setup", f"denies access ({said})", hint="Check the key that its `secret` names, and its rights."
        )
    said += f": {_message(body)}" * bool(body)
    if status == 429:
        return NoAnswerError(
            "rate-limit", f"is over its rate limit or quota ({said})", hint="Wait, or check the account."
        )
    if status == 413 or (status == 400 and re.search(_TOO_LONG, body)):
        return NoAnswerError(
            "too-large", f"cannot take the whole question ({said})", hint="Use a larger context."
        )
    if status == 400 and re.search("content_filter|content_policy_violation", body):
        return NoAnswerError("refusal", f"declined to answer ({said})", hint="Let a person decide.")
    if status == 404:
        return NoAnswerError(
            "setup",
            f"was not found ({said})",
            hint="Check its `model` and `url`. An OpenAI-compatible `url` mostly ends in /v1.",
        )
    return NoAnswerError("error", f"failed ({said})", hint="See the server's log or status page.")


def _message(body: str) -> str:
    try:
        error = msgspec.json.decode(body)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError):
        return body
