"""Brings the books in line with what Stripe has. Seeing an object twice, or late, changes nothing."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.reading import listing
from interlock.settlement import accounts
from interlock.settlement.books import MoneyError
from interlock.settlement.rails import payments
from interlock.settlement.rails.api import Stripe
from interlock.settlement.rails.objects import TYPES, Chargeback, Intent, Object, Refund, Transfer
from interlock.settlement.rails.payments import ChangedError, Payment, State
from interlock.settlement.rails.units import from_stripe
from interlock.store import Transaction

TRIES = 20
_OVERLAP_SECONDS = 24 * 3600
"""For clocks that differ, and objects that appear late."""
_KINDS = {shape: kind for kind, shape in TYPES.items()}
_CLOSED = ("won", "lost", "warning_closed", "prevented")


def _outcome(seen: Object) -> tuple[State, int]:
    """The state, and how many of Stripe's units have gone to the account."""
    match seen:
        case Intent(status="succeeded"):
            return "done", seen.amount_received
        case Intent():
            return "failed" if seen.status in ("canceled", "requires_payment_method") else "waiting", 0
        case Transfer():
            return "done", seen.amount_reversed - seen.amount
        case Refund(status="failed" | "canceled"):
            return "failed", 0
        case Refund():
            return "done" if seen.status == "succeeded" else "waiting", -seen.amount
        case Chargeback():
            return "done" if seen.status in _CLOSED else "waiting", -seen.withdrawn()


def _top_up(seen: Object) -> str:
    return (isinstance(seen, Refund | Chargeback) and seen.payment_intent) or ""


def updated(payment: Payment, seen: Object) -> Payment:
    state, units = _outcome(seen)
    moved = from_stripe(units, seen.currency).units
    return replace(payment, object=seen.id, state=state, reserved=0, moved=moved)


class Mirror:
    def __init__(self, home: Home, key_name: str) -> None:
        self.home, self.stripe = home, Stripe(home, key_name)
        self.store = payments.tables(home)
        self.mode = "live" if self.stripe.is_live else "test"
        self.books = home.ledger.latest().signed.origin
        """Tells these books' objects from others in the Stripe account. It outlives rotation and restore."""
        if other := payments.find(self.store, "mode <> ? AND state <> 'failed'", self.mode):
            raise MoneyError(
                f"these books hold money from Stripe's {other.mode} mode, and this is a {self.mode} key",
                hint="Test money must never be paid out as real. Use another INTERLOCK_HOME for each mode.",
            )

    def marks(self, payment: Payment) -> dict[str, str]:
        """The metadata from which a payment can be found, even by books that have forgotten it."""
        return {
            "interlock_books": self.books,
            "interlock_id": payment.id,
            "interlock_account": payment.account,
        }

    def payment_for(self, seen: Object) -> Payment | None:
        """Of version 0 if the books lack it, and None if it is none of their business."""
        if known := payments.find(self.store, "object = ? AND object <> ''", seen.id):
            return known
        marks, kind, id = seen.metadata or {}, _KINDS[type(seen)], seen.id
        if marks.get("interlock_books") == self.books and not isinstance(seen, Chargeback):
            account, named = marks.get("interlock_account", ""), marks.get("interlock_id", id)
            if (asked := payments.find(self.store, "id = ?", named)) is None:
                id = named
            elif (asked.object, asked.kind, asked.currency) == ("", kind, seen.currency.upper()):
                return asked
        elif parent := payments.find(self.store, "object = ? AND object <> ''", _top_up(seen)):
            account = parent.account
        else:
            return None
        return self.adopted(seen, id, account) if accounts.is_party(account) else None

    def adopted(self, seen: Object, id: str, account: str) -> Payment:
        kind, created = _KINDS[type(seen)], seen.created * 1000
        amount = from_stripe(seen.amount, seen.currency)
        return Payment(id, kind, account, amount.units, amount.currency, self.mode, created, _top_up(seen))

    def follow(self, seen: Object) -> None:
        """`seen` may be stale. So only what is read after the payment is booked, and then read again."""
        for _ in range(TRIES):
            if (payment := self.payment_for(seen)) is None or updated(payment, seen) == payment:
                return
            if (after := updated(payment, self.stripe.get(type(seen), seen.id))) != payment:
                with suppress(ChangedError):
                    payments.save(self.home, payment if payment.version else None, after)
            seen = self.stripe.get(type(seen), seen.id)
        raise ChangedError

    def look_at(self, shape: type[Object], id: str) -> None:
        seen = self.stripe.get(shape, id)
        if top_up := _top_up(seen):
            self.look_at(Intent, top_up)  # News of the top-up may be yet to come.
        self.follow(seen)

    def look_for(self, payment: Payment) -> None:
        for seen in self.stripe.since(TYPES[payment.kind], payment.created // 1000 - _OVERLAP_SECONDS):
            if (seen.metadata or {}).get("interlock_id") == payment.id:
                self.follow(seen)

    def objects(self, since: int | None = None) -> Iterator[Object]:
        """By default, all that are no older than the ledger."""
        if since is None:
            first, _ = listing.records(self.home, 0, None, 1)
            since = (first[0].time if first else actions.now_ms()) // 1000
        for shape in TYPES.values():
            yield from self.stripe.since(shape, since - _OVERLAP_SECONDS)

    def catch_up(self, *, whole: bool = False) -> None:
        """Book what is new. A restore takes the mark back too, so what it forgot is read again."""
        began, newest = actions.now_ms() // 1000, 0
        ((mark,),) = self.store.query("SELECT MAX(second) FROM stripe_read")
        for seen in self.objects(None if whole else mark):
            self.follow(seen)
            newest = max(newest, seen.created)
        for payment in payments.select(self.store, "state = 'waiting'"):
            self.follow(self.stripe.get(TYPES[payment.kind], payment.object))

        def advance(tx: Transaction) -> None:
            tx.execute("DELETE FROM stripe_read")
            tx.execute("INSERT INTO stripe_read VALUES (?)", (min(began, newest),))

        if newest:
            self.store.write(advance)
