"""The parts of Stripe's objects that the books depend on."""

from typing import ClassVar

from msgspec import Struct

API_VERSION = "2026-12-16.endive"
"""Sent with every call, so that neither an account's default nor a newer library changes these shapes."""


class _Object(Struct, tag_field="object", kw_only=True):
    path: ClassVar[str]
    id: str
    amount: int
    currency: str
    created: int
    metadata: dict[str, str] | None = None


class _Redirect(Struct):
    url: str | None = None


class _NextAction(Struct):
    redirect_to_url: _Redirect | None = None


class Intent(_Object, tag="payment_intent"):
    path = "/v1/payment_intents"
    status: str
    amount_received: int
    next_action: _NextAction | None = None


class Transfer(_Object, tag="transfer"):
    path = "/v1/transfers"
    amount_reversed: int


class Refund(_Object, tag="refund"):
    path = "/v1/refunds"
    status: str | None = None
    payment_intent: str | None = None


class _BalanceTransaction(Struct):
    amount: int
    currency: str


class Chargeback(_Object, tag="dispute"):
    """Stripe's word for it is taken: a dispute here is about a run."""

    path = "/v1/disputes"
    status: str
    balance_transactions: list[_BalanceTransaction]
    payment_intent: str | None = None

    def withdrawn(self) -> int:
        """An inquiry takes nothing, and a win gives all or part of it back."""
        if all(each.currency == self.currency for each in self.balance_transactions):
            return -sum(each.amount for each in self.balance_transactions)
        return 0 if self.status == "won" else self.amount


Object = Intent | Transfer | Refund | Chargeback
TYPES: dict[str, type[Object]] = {
    "top-up": Intent,
    "transfer": Transfer,
    "refund": Refund,
    "chargeback": Chargeback,
}
"""By the kind of payment. Top-ups come first, since refunds and chargebacks refer to them."""
