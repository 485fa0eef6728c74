"""Where Stripe's webhooks arrive. Until the policy names a signing secret, the path is unknown."""

from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.server import auth
from interlock.server.call import Call
from interlock.server.problems import RequestError

ROUTE = "POST", "/v1/stripe"
MOST_BYTES = 1 << 20


def receive(call: Call, body: bytes) -> dict[str, bool]:
    """Stripe sends it again after any answer but 2xx. The caller is a stranger, and is told no cause."""
    try:
        settings = policy_for(call.home, call.gateway.place).settings.money
    except InterlockError:
        raise auth.unidentified() from None
    if not settings.stripe_webhook:
        raise auth.unidentified()
    from interlock.settlement.rails import webhooks

    try:
        signature = call.headers.get(b"stripe-signature", b"").decode("latin-1")
        return {"relevant": webhooks.receive(call.home, settings, body, signature)}
    except webhooks.WebhookError as error:
        raise RequestError(400, str(error), hint=error.hint) from None
    except InterlockError as error:
        call.gateway.journal.note("webhook failed", problem=str(error))
        raise RequestError(
            503, "the event cannot be booked now", hint="The gateway's log says why."
        ) from None
