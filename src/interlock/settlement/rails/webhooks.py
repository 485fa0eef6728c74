"""Stripe's webhooks. Each only says which object to read anew, so order and repeats are harmless."""

import msgspec
from msgspec import Struct

from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.model.settings import MoneySettings
from interlock.settlement.rails import api
from interlock.settlement.rails.mirror import Mirror
from interlock.settlement.rails.objects import TYPES

_TOLERANCE_SECONDS = 300
_SHAPES = {shape.__struct_config__.tag: shape for shape in TYPES.values()}


class WebhookError(InterlockError):
    """It is not an event that Stripe signed just now."""


class _About(Struct):
    object: str = ""
    id: str | None = None
    """Some have none, such as an upcoming invoice."""


class _Data(Struct):
    object: _About


class _Event(Struct):
    livemode: bool
    data: _Data
    account: str | None = None


def receive(home: Home, settings: MoneySettings, body: bytes, signature: str) -> bool:
    """False if it is of no concern. The books are up to date before this returns."""
    stripe, secret = api.library(), api.secret(home, settings.stripe_webhook)
    try:
        stripe.WebhookSignature.verify_header(body, signature, secret, _TOLERANCE_SECONDS)
        event = msgspec.json.decode(body, type=_Event)
    # The library's message can quote the secret's end. It raises TypeError for a signature that is not ASCII.
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        raise WebhookError(
            "this is not a snapshot event that Stripe signed in the last five minutes",
            hint="Check the endpoint's signing secret, and this machine's clock.",
        ) from None
    about, mirror = event.data.object, Mirror(home, settings.stripe_key)
    if event.livemode != mirror.stripe.is_live or event.account or about.object not in _SHAPES:
        return False
    mirror.look_at(_SHAPES[about.object], about.id or "")
    return True
