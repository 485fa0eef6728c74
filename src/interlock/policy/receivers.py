"""The `[[notify]]` tables: who is told of what."""

import re
from contextlib import suppress
from typing import Final
from urllib.parse import urlsplit

from msgspec import Struct

from interlock.formats.hosts import is_this_machine
from interlock.policy.source import Source, Spot, policy_document
from interlock.policy.terms import SECRET_NAME
from interlock.policy.values import Words, check_known, listed

EVENTS: Final = ("pending", "answered", "quarantine", "halt")
_KEYS_OF: Final = {
    "webhook": ("url", "url_secret", "signing_secret"),
    "slack": ("url_secret",),
    "desktop": (),
}


class _Table(Struct):
    kind: str
    id: str | None = None
    events: Words = "pending"
    url: str | None = None
    url_secret: str | None = None
    signing_secret: Words = ()


class Receiver(Struct, frozen=True):
    id: str
    kind: str
    events: tuple[str, ...]
    url: str | None
    url_secret: str | None
    signing_secrets: tuple[str, ...]


def is_local(url: str) -> bool:
    return is_this_machine(urlsplit(url).hostname or "")


def is_fit_url(url: str) -> bool:
    """Whether a message may go there: over TLS, or to this machine."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and "@" not in parts.netloc and re.fullmatch(r"[!-~]+", url):
            return parts.scheme == "https" or (parts.scheme == "http" and is_local(url))
    return False


def receivers_in(source: Source) -> list[Receiver]:
    """Without the file's rules, whose examples need a workspace."""
    return read_receivers(Spot(source).at("notify"), policy_document(source).get("notify", []))


def read_receivers(spot: Spot, tables: object) -> list[Receiver]:
    if not isinstance(tables, list):
        raise spot.error("'notify' must be a list of tables", "Start each receiver with [[notify]].")
    found: dict[str, Receiver] = {}
    for number, table in enumerate(tables):
        receiver = _receiver(spot.at(number), table)
        if found.setdefault(receiver.id, receiver) is not receiver:
            raise spot.at(number).error(f"two receivers have the id {receiver.id!r}", "Give each its own id.")
    return list(found.values())


def _receiver(spot: Spot, raw: object) -> Receiver:
    table = spot.convert(raw, _Table)
    kind, events, signing = table.kind, listed(table.events), listed(table.signing_secret)
    check_known(spot.at("kind"), "kind of receiver", kind, _KEYS_OF)
    for event in events:
        check_known(spot.at("events"), "event", event, EVENTS)
    store = "Store it with `interlock secret set NAME`, and give that name"
    for key in _KEYS_OF["webhook"]:
        if getattr(table, key) and key not in _KEYS_OF[kind]:
            is_secret = (kind, key) == ("slack", "url")
            hint = f"Whoever has this URL can post. {store} in 'url_secret'." if is_secret else "Remove it."
            raise spot.at(key).error(f"a {kind} receiver takes no {key!r}", hint)
    if kind != "desktop" and bool(table.url) == bool(table.url_secret):
        hint = f"{store} in 'url_secret'{', or else write it in url' * (kind == 'webhook')}."
        raise spot.error(f"a {kind} receiver needs one URL", hint)
    if kind == "webhook" and not signing:
        raise spot.error("a webhook needs a signing secret", f"{store} in 'signing_secret'.")
    for key, names in (
        ("url_secret", (table.url_secret,) if table.url_secret else ()),
        ("signing_secret", signing),
    ):
        # The value is not repeated, since it may be the secret itself.
        if not all(re.fullmatch(SECRET_NAME, name) and not re.match(r"whsec_.{24}", name) for name in names):
            raise spot.at(key).error(f"{key!r} takes the name of a secret, not its value", f"{store} here.")
    if table.url and not is_fit_url(table.url):
        hint = "Give an https URL with no user or password. Plain http is only for this machine."
        raise spot.at("url").error("notifications cannot go to this URL", hint)
    id = kind if table.id is None else table.id
    if not re.fullmatch(SECRET_NAME, id):
        raise spot.at("id").error(f"{id!r} cannot be a receiver's id", "Choose a name such as 'on-call'.")
    return Receiver(id, kind, events, table.url, table.url_secret, signing)
