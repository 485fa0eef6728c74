"""Asks Stripe for payments. Each is in the outbox, with its key and parameters, before it is sent."""

import asyncio
import os
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.formats import canonical
from interlock.formats.money import Amount
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.outbox import waking
from interlock.gate.outbox.queue import PAYMENTS, Message, Outbox, UndeliveredError
from interlock.gate.place import Place
from interlock.gate.records import operator, operator_action, record_operator_action
from interlock.model.errors import InterlockError
from interlock.settlement import accounts
from interlock.settlement.books import MoneyError
from interlock.settlement.rails import payments
from interlock.settlement.rails.api import StripeError
from interlock.settlement.rails.mirror import TRIES, Mirror, updated
from interlock.settlement.rails.objects import TYPES, Intent
from interlock.settlement.rails.payments import ChangedError, Payment
from interlock.settlement.rails.units import to_stripe
from interlock.store import Transaction

_SENT_FOR_MS = 12 * 3600 * 1000
"""Well within the 24 hours after which Stripe may forget a key, and would pay a second time."""
_AT_ONCE = 100


class _Request(Struct):
    payment: str
    key_name: str
    parameters: dict[str, Any]


class Sent(Struct):
    payment: Payment
    problem: str = ""
    link: str = ""
    """Where the cardholder confirms. It is a secret, and is never stored."""


class Sender:
    def __init__(self, home: Home, key_name: str) -> None:
        self.mirror = Mirror(home, key_name)
        self._home, self._key_name, self._outbox = home, key_name, Outbox(home.store)

    def top_up(
        self,
        account: str,
        amount: Amount,
        method: str,
        *,
        customer: str | None = None,
        return_url: str | None = None,
        reference: str | None = None,
    ) -> Sent:
        parameters = {
            "currency": amount.currency.lower(),
            "payment_method": method,
            "allowed_payment_method_types": ["card"],
            "confirm": True,
            **({"customer": customer} if customer else {}),
            **({"return_url": return_url} if return_url else {"off_session": True}),
        }
        return self._pay("top-up", account, amount, parameters, reference)

    def transfer(self, account: str, amount: Amount, to: str, *, reference: str | None = None) -> Sent:
        if accounts.kind_of(account) != accounts.VENDOR:
            raise MoneyError(
                f"{account} is not a vendor's account",
                hint="`interlock money balances` lists them. An agent's money goes back by a refund.",
            )
        parameters = {"currency": amount.currency.lower(), "destination": to}
        return self._pay("transfer", account, amount, parameters, reference)

    def refund(
        self, account: str, amount: Amount, *, top_up: str | None = None, reference: str | None = None
    ) -> Sent:
        return self._pay("refund", account, amount, {"payment_intent": top_up}, reference)

    def _refundable(self, account: str, amount: Amount, named: str | None) -> str:
        """The newest top-up of which that much is left."""
        own = payments.select(self._home.store, "account = ? AND currency = ?", account, amount.currency)
        left = {
            each.object: 0 for each in sorted(own, key=lambda each: -each.created) if each.kind == "top-up"
        }
        for each in own:
            if (top_up := each.top_up or each.object) in left and named in (None, top_up):
                left[top_up] += each.moved - each.reserved
        for top_up, units in left.items():
            if units >= amount.units:
                return top_up
        raise MoneyError(
            f"no {'such ' * bool(named)}top-up of {account} has {amount} left to refund",
            hint=f"The most for one refund is {Amount(max([0, *left.values()]), amount.currency)}.",
        )

    def _pay(
        self, kind: str, account: str, amount: Amount, parameters: dict[str, Any], reference: str | None
    ) -> Sent:
        home, mirror, units = self._home, self.mirror, to_stripe(amount)
        if not accounts.is_party(account):
            raise MoneyError(f"{account} is one of the books' own", hint="Name an agent or a vendor.")
        _require_running(home)
        alike = "account = ? AND kind = ? AND units = ? AND currency = ? AND state = 'unknown'"
        doubted = payments.find(home.store, alike, account, kind, amount.units, amount.currency)
        mirror.catch_up()
        self.resume()
        # Whoever repeats a command that was cut short does not know yet that it worked.
        if doubted and reference is None and self._current(doubted.id).state in ("waiting", "done"):
            raise MoneyError(
                f"the earlier {kind} of {amount} for {account} did reach Stripe, so nothing new was sent",
                hint="`interlock money stripe list` shows it. To make a second one, run this again.",
            )
        id = os.urandom(16).hex() if reference is None else canonical.digest([kind, ascii(reference)])[:32]
        payment = Payment(id, kind, account, amount.units, amount.currency, mirror.mode, actions.now_ms())
        if earlier := payments.find(home.store, "id = ?", id):
            if (earlier.account, earlier.amount) != (account, amount):
                raise MoneyError(
                    f"this reference was used for {earlier.amount} of {earlier.account}", hint="Give another."
                )
            return Sent(earlier, "this reference was used before, so nothing new was sent")
        if kind == "refund":
            payment = replace(payment, top_up=self._refundable(account, amount, parameters["payment_intent"]))
            parameters = {"payment_intent": payment.top_up}
        payment = replace(payment, reserved=0 if kind == "top-up" else amount.units)
        request = _Request(
            id, self._key_name, {**parameters, "amount": units, "metadata": mirror.marks(payment)}
        )
        key = f"interlock-{sha256(f'{mirror.books} {id}'.encode()).hexdigest()}"

        def enqueue(tx: Transaction) -> None:
            _require_running(home, tx)
            same = "account = ? AND kind = ? AND state = 'unknown' AND id <> ?"
            if other := payments.find(tx, same, account, kind, id):
                raise MoneyError(
                    f"a {kind} of {other.amount} for {account} may have been made already",
                    hint="`interlock money reconcile --fix` finds out. Until then, another could pay twice.",
                )
            self._outbox.add(tx, PAYMENTS, key, msgspec.json.encode(request), payment.created)

        waking.touch(waking.Post(home.path).due)  # If this process dies, a gateway starts the deliverer.
        for tries_left in reversed(range(TRIES)):
            try:
                payment = payments.save(home, None, payment, {"by": operator()}, also=enqueue)
                break
            except ChangedError:
                if not tries_left:
                    raise
        # Apart from the payment's records, so that `ledger erase` can take the card's and the customer's ids.
        given = {"payment": id, "account": account, **parameters, "amount": str(amount)}
        record_operator_action(home, operator_action(Place.here(), f"money stripe {kind}", by=None, **given))
        sent = Sent(payment)
        for message in self._outbox.messages(PAYMENTS, "waiting"):
            if message.id == key:
                sent = self._attempt(message, is_first=not message.attempts)
        if sent.payment.state == "unknown":
            waking.wake(home.path, in_any_case=True)
        return sent

    def resume(self, *, now: bool = False) -> None:
        """Try again what is due, or `now` all whose outcome is unknown."""
        if now:
            self._outbox.retry(PAYMENTS)
        for message in self._outbox.due(PAYMENTS, _AT_ONCE):
            self._attempt(message, is_first=False)

    def _current(self, id: str) -> Payment:
        return payments.select(self._home.store, "id = ?", id)[0]

    def _attempt(self, message: Message, *, is_first: bool) -> Sent:
        request = msgspec.json.decode(message.body, type=_Request)
        sent = Sent(self._current(request.payment))

        async def send() -> None:
            try:
                self._send(message.id, request, sent, is_first=is_first)
            except InterlockError as error:
                sent.problem = str(error)
                raise UndeliveredError(sent.problem) from None

        asyncio.run(self._outbox.attempt([message], send))
        self._outbox.forget_sent(PAYMENTS)  # Those ids are in it too.
        sent.payment = self._current(request.payment)
        return sent

    def _send(self, key: str, request: _Request, sent: Sent, *, is_first: bool) -> None:
        """Returns once the outcome is known. After a restore, no count of attempts can tell `is_first`."""
        if not is_first and sent.payment.state == "unknown":
            self.mirror.look_for(sent.payment)
        if (payment := self._current(request.payment)).state != "unknown":
            return
        if abs(actions.now_ms() - payment.created) > _SENT_FOR_MS:
            self._fail(payment, "not_at_stripe")
            return
        _require_running(self._home)
        try:
            made = self.mirror.stripe.create(TYPES[payment.kind], key, request.parameters)
        except StripeError as error:
            # Stripe checks some things before it looks at the key. That says nothing of an earlier attempt.
            if not (error.is_refusal and (is_first or error.is_stored)):
                raise
            sent.problem = str(error)
            if error.code == "authentication_required":
                sent.problem += "; the bank wants the cardholder to confirm, so give --return-url"
            self._fail(payment, error.code or "refused")
            return
        if isinstance(made, Intent) and made.next_action and made.next_action.redirect_to_url:
            sent.link = made.next_action.redirect_to_url.url or ""
        try:
            payments.save(self._home, payment, updated(payment, made))
        except ChangedError:
            self.mirror.follow(made)

    def _fail(self, payment: Payment, why: str) -> None:
        payments.save(self._home, payment, replace(payment, state="failed", reserved=0), {"problem": why})


def _require_running(home: Home, tx: Transaction | None = None) -> None:
    if actions.is_halted(tx or home.store):
        raise MoneyError("Interlock is halted, so no payment is sent", hint="`interlock resume` ends that.")


def deliver(home: Home) -> None:
    """For the deliverer, which has no policy: each request names its key."""
    outbox = Outbox(home.store)
    for message in outbox.due(PAYMENTS, 1):
        try:
            Sender(home, msgspec.json.decode(message.body, type=_Request).key_name).resume()
        except InterlockError as error:
            problem = str(error)

            async def fail(problem: str = problem) -> None:
                raise UndeliveredError(problem)

            asyncio.run(outbox.attempt([message], fail))
