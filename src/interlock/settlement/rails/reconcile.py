"""Compares the books with Stripe, payment by payment and in total. It changes neither."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats.money import Amount
from interlock.settlement import books
from interlock.settlement.rails import payments
from interlock.settlement.rails.mirror import Mirror, updated
from interlock.settlement.rails.objects import Chargeback, Intent, Refund
from interlock.settlement.rails.payments import Payment


class Difference(Struct):
    """The amounts are what has gone to the account, by each side."""

    problem: str
    kind: str
    id: str
    account: str
    currency: str
    books: str
    stripe: str


class Reconciled(Struct):
    differences: list[Difference] = []
    agreed: int = 0
    unrelated: int = 0
    """Objects in the Stripe account that these books have nothing to do with."""


def _difference(problem: str, payment: Payment, theirs: int) -> Difference:
    sides = (Amount(units, payment.currency).decimal for units in (payment.moved, theirs))
    id = payment.object or payment.id
    return Difference(problem, payment.kind, id, payment.account, payment.currency, *sides)


def reconcile(mirror: Mirror) -> Reconciled:
    result, totals = Reconciled(), Counter[str]()
    unseen = {each.id: each for each in payments.select(mirror.store, "1 = 1 ORDER BY created")}
    unbooked: dict[str | None, Payment] = {}
    for seen in mirror.objects():
        payment = mirror.payment_for(seen)
        if not payment and isinstance(seen, Refund | Chargeback) and seen.payment_intent in unbooked:
            payment = mirror.adopted(seen, seen.id, unbooked[seen.payment_intent].account)
        if not payment:
            result.unrelated += 1
            continue
        if isinstance(seen, Intent) and not payment.object:
            unbooked[seen.id] = payment
        unseen.pop(payment.id, None)
        theirs = updated(payment, seen)
        totals[theirs.currency] += theirs.moved
        if not payment.version:
            problem = "not in the books"
        elif payment.state != theirs.state:
            problem = f"{payment.state} in the books, {theirs.state} at Stripe"
        elif payment.moved != theirs.moved:
            problem = "the amounts differ"
        else:
            result.agreed += 1
            continue
        result.differences.append(_difference(problem, replace(payment, object=seen.id), theirs.moved))
    for payment in unseen.values():
        if payment.state != "failed":
            problem = f"{payment.state} in the books, not at Stripe"
            result.differences.append(_difference(problem, payment, 0))
    ours = {
        each.currency: -each.units for name, each in books.balances(mirror.store) if name == payments.STRIPE
    }
    for currency in sorted(ours.keys() | totals.keys()):
        booked, total = (Amount(side.get(currency, 0), currency).decimal for side in (ours, totals))
        if booked != total:
            result.differences.append(
                Difference("the totals differ", "total", "", payments.STRIPE, currency, booked, total)
            )
    return result
