"""For `money verify`: the table of payments is what the ledger says, and explains Stripe's accounts."""

from collections import Counter

import msgspec

from interlock.gate.home import Home
from interlock.ledger.record import TAMPERED_HINT, bad_record
from interlock.model.errors import VerificationError
from interlock.settlement import books
from interlock.settlement.books import Booked
from interlock.settlement.rails import payments
from interlock.settlement.rails.payments import Payment
from interlock.store import Snapshot


class _Checker:
    kinds = (payments.KIND,)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._records = snapshot, 0
        self._has_table = payments.in_use(snapshot)

    def see(self, record: Booked) -> None:
        if record.kind != payments.KIND:
            return
        self._records += 1
        said = msgspec.convert(record.fields[payments.KIND], Payment)
        stored = payments.find(self._snapshot, "id = ?", said.id) if self._has_table else None
        if stored is None or (stored.version <= said.version and stored != said):
            raise bad_record(
                record.index, f"has the payment {said.id}, which is stored otherwise or not at all"
            )

    def finish(self) -> None:
        if not self._has_table:
            return
        records, due = 0, Counter[tuple[str, str]]()
        query = "SELECT currency, reserved, moved, version FROM stripe_payments"
        for currency, reserved, moved, version in self._snapshot.stream(query):
            records += version
            due.update({(payments.SENDING, currency): reserved, (payments.STRIPE, currency): -moved})
        if records != self._records or any(
            books.balance(self._snapshot, *where).units != units for where, units in due.items()
        ):
            raise VerificationError("the stored payments are not those of the ledger", hint=TAMPERED_HINT)


def checker(home: Home, snapshot: Snapshot) -> _Checker:
    return _Checker(snapshot)
