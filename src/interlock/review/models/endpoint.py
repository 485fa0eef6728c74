"""Where a model is and with which key, from the policy and the home alone."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from interlock.formats.hosts import is_this_machine
from interlock.model.settings import ModelSettings
from interlock.review.models.results import NoAnswerError

_OWN_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


class Endpoint(Struct, frozen=True):
    url: str
    key: str
    proxy: str
    authorities: Path


def endpoint_of(settings: ModelSettings, secrets: Mapping[str, bytes], home: str) -> Endpoint:
    # People paste the address of the call itself, and each client adds its own ending.
    url = (settings.url or _OWN_URLS[settings.provider]).rstrip("/")
    if settings.provider == "anthropic":
        url = url.removesuffix("/messages").removesuffix("/v1")
    else:
        url = url.removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        is_fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_fit = False
    if not is_fit or "@" in parts.netloc:
        raise NoAnswerError(
            "setup",
            "has a `url` that is not an http or https address without a password",
            hint="Correct it in the policy, and name the key with `secret`.",
        )
    is_local = is_this_machine(parts.hostname or "")
    if settings.secret and parts.scheme == "http" and not is_local:
        raise NoAnswerError(
            "setup",
            "was not asked, because its key would cross the network in plain HTTP",
            hint="Use an https `url`, or a tunnel that ends on this machine.",
        )
    if not settings.secret and not settings.url:
        raise NoAnswerError(
            "setup",
            "has neither a `url` nor a `secret`",
            hint="Store the key with `interlock secret set NAME`, and name it with `secret` in the policy.",
        )
    proxy = f"model-{settings.name}-proxy"
    return Endpoint(
        url,
        _word(secrets, settings.secret) if settings.secret else "",
        _word(secrets, proxy) if proxy in secrets and parts.scheme == "https" else "",
        Path(home, "model-ca.pem"),
    )


def _word(secrets: Mapping[str, bytes], name: str) -> str:
    value = secrets.get(name, b"").strip().decode("latin-1")
    if not (value and value.isascii() and value.isprintable()):
        problem = "is not one line of ASCII" if name in secrets else "is not stored"
        raise NoAnswerError(
            "setup", f"needs the secret {name}, which {problem}", hint=f"Run `interlock secret set {name}`."
        )
    return value
