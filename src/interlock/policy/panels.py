"""The `[model.NAME]` and `[panel.NAME]` tables: which models may be asked, and as whom."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any, Final, TypeVar, cast, get_args

from msgspec import Meta, Struct

from interlock.model.settings import Member, ModelSettings, PanelSettings, Provider
from interlock.policy.receivers import is_fit_url
from interlock.policy.source import Spot
from interlock.policy.terms import SECRET_NAME
from interlock.policy.values import check_known

T = TypeVar("T")

ANGLES: Final = {
    "safety": "Could this destroy or damage data or systems in a way that is hard to take back?",
    "security": "Could this leak a secret or private data, run untrusted code, or widen anyone's access?",
    "intent": "Does this serve the task's goal, and do no more than that goal needs?",
}
_NAME: Final = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
_MOST_MEMBERS: Final = 25
_Seconds = Annotated[int, Meta(ge=1, le=3600)]


class _ModelTable(Struct):
    provider: str
    model: Annotated[str, Meta(min_length=1)]
    url: str | None = None
    secret: str | None = None
    seconds: _Seconds = 60
    max_tokens: Annotated[int, Meta(ge=1, le=1_000_000)] = 2048


class _PanelTable(Struct):
    model: str | None = None
    members: Annotated[tuple[str | dict[str, Any], ...], Meta(min_length=1, max_length=_MOST_MEMBERS)] = (
        *ANGLES,
    )
    quorum: Annotated[int, Meta(ge=1)] | None = None
    seconds: _Seconds = 60
    per_hour: Annotated[int, Meta(ge=1, le=1_000_000)] = 60


class _MemberTable(Struct):
    name: str
    model: str | None = None
    angle: str | None = None


def read_models(spot: Spot, tables: object) -> dict[str, ModelSettings]:
    return _named(spot, "model", tables, _model)


def read_panels(spot: Spot, tables: object) -> dict[str, PanelSettings]:
    return _named(spot, "panel", tables, _panel)


def check_defined(spot: Spot, what: str, name: str | None, known: Collection[str]) -> None:
    if name is None or name in known:
        return
    if known:
        raise spot.unknown(what, name, known)
    raise spot.error(f"unknown {what} {name!r}", f"Define it in a [{what}.NAME] table.", near=name)


def _named(spot: Spot, what: str, tables: object, read: Callable[[Spot, str, object], T]) -> dict[str, T]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise spot.error(f"a {what} needs a name", f"Start each {what} with [{what}.NAME].")
    seen: set[str] = set()
    for name in tables:
        _check_name(spot.at(name), what, name, seen)
    return {name: read(spot.at(name), name, table) for name, table in tables.items()}


def _check_name(spot: Spot, what: str, name: str, seen: set[str]) -> None:
    if not re.fullmatch(_NAME, name):
        raise spot.error(f"{name!r} cannot be a {what}'s name", "Use up to 40 letters, digits, - and _.")
    if name.lower() in seen:
        raise spot.error(f"two {what}s have the name {name!r}", "Rename one.", near=name)
    seen.add(name.lower())


def _model(spot: Spot, name: str, raw: object) -> ModelSettings:
    table = spot.convert(raw, _ModelTable)
    check_known(spot.at("provider"), "provider", table.provider, get_args(Provider))
    store = "Store the key with `interlock secret set NAME`, and give that name in 'secret'."
    # The value is not repeated, since it may be the key itself.
    if table.secret is not None and (
        not re.fullmatch(SECRET_NAME, table.secret)
        or re.match(r"(sk-|gsk_|hf_|xai-|AIza).{20}", table.secret)
    ):
        raise spot.at("secret").error("'secret' takes the name of a secret, not its value", store)
    if table.url is None and table.secret is None:
        raise spot.error(f"model {name!r} needs a key", f"{store} For a server of your own, give its 'url'.")
    if table.url is not None and not is_fit_url(table.url):
        hint = "Give an https URL with no user or password. Plain http is only for this machine."
        raise spot.at("url").error("a model cannot be asked at this URL", hint)
    provider = cast(Provider, table.provider)
    return ModelSettings(
        name, provider, table.model, table.url, table.secret, table.seconds, table.max_tokens
    )


def _panel(spot: Spot, name: str, raw: object) -> PanelSettings:
    table = spot.convert(raw, _PanelTable)
    members = []
    seen: set[str] = set()
    for number, each in enumerate(table.members):
        here = spot.at("members", number)
        member = _MemberTable(each) if isinstance(each, str) else here.convert(each, _MemberTable)
        _check_name(here, "member", member.name, seen)
        if not (model := member.model or table.model):
            hint = 'Add model = "NAME" to the panel, or to each member.'
            raise here.error(f"member {member.name!r} of panel {name!r} has no model", hint)
        angle = member.name if member.angle is None else member.angle.strip()
        # One word is a slip of the pen sooner than a question.
        if len(angle.split()) < 2:
            check_known(here, "built-in angle", angle, ANGLES)
        members.append(Member(member.name, model, ANGLES.get(angle, angle)))
    # Each member looks at one side only, so by default none can be outvoted by those who did not look there.
    quorum = table.quorum or len(members)
    if quorum > len(members):
        raise spot.at("quorum").error(
            f"a quorum of {quorum} cannot be met by {len(members)} members", "Add members, or lower it."
        )
    return PanelSettings(name, tuple(members), quorum, table.seconds, table.per_hour)
