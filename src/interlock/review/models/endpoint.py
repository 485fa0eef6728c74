"""Where a model is and with which key, from the policy and the home alone."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from interlock.model.settings import ModelSettings
from interlock.policy.receivers import is_fit_url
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
    # A policy cannot hold such a URL, but settings can be made without one.
    if not is_fit_url(url):
        raise NoAnswerError(
            "setup",
            "cannot be asked at its `url`",
            hint="Give an https URL with no user or password. Plain http is only for this machine.",
        )
    proxy = f"model-{settings.name}-proxy"
    return Endpoint(
        url,
        _word(secrets, settings.secret) if settings.secret else "",
        _word(secrets, proxy) if proxy in secrets and url.lower().startswith("https:") else "",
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
