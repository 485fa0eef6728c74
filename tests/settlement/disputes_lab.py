"""Holdbacks without runs, arbiters with keys, and a clock that a test can put forward."""

import os
import time

from keys.devices import Desk
from money_lab import fund, held, usd

from interlock.gate import keys
from interlock.gate.actions import now_ms
from interlock.settlement import accounts, audit, books
from interlock.settlement.books import Transfer
from interlock.settlement.disputes import cases as disputes
from interlock.settlement.disputes import holdback
from interlock.settlement.disputes.terms import subject_of

DAY = 86_400_000
ARBITERS = '[money]\narbiters = ["ann", "ben", "cy"]\n'


class Court(Desk):
    def __init__(self, project, monkeypatch=None, policy=ARBITERS):
        super().__init__(project)
        project.policy(policy)
        self.monkeypatch, self.devices = monkeypatch, {}

    def wait(self, milliseconds):
        before = time.time_ns
        self.monkeypatch.setattr(time, "time_ns", lambda: before() + milliseconds * 1_000_000)

    def paid(self, spare="5", amount=None, cost=None, **changes):
        """As if bot had paid 10.00, of which 2.00 is held back for a day. Returns the run's id."""
        id, amount, cost = os.urandom(32).hex(), amount or usd("2"), cost or usd("10")
        terms = {"payer": "bot", "vendor": "acme", "ends": now_ms() + DAY} | changes
        hold = holdback.Hold(action=id, amount=amount, cost=cost, **terms)
        holdback.tables(self.home)
        transfer = Transfer.between(id, "deposit", accounts.DEPOSITS, hold.account, amount)
        books.post(self.home, "funds", id, transfer, hold.fields(), also=hold.keep)
        if spare:
            fund(self.home, hold.payer, spare, cost.currency)
        return id

    def open(self, run=None, reason="Wrong figures.", by="bot"):
        return disputes.open(self.home, self.place, run or self.paid(), reason, by=by)

    def device(self, name, kind="signature"):
        if (name, kind) not in self.devices:
            self.devices[name, kind] = self.enrol(name, kind)
        return self.devices[name, kind]

    def evidence(self, id, name, outcome, kind="signature"):
        statement = keys.statement(self.home, id, name, subject_of(id, outcome))
        return keys.verify(self.home, id, self.device(name, kind).sign(statement))

    def vote(self, id, name, outcome="upheld", kind="signature"):
        return disputes.vote(self.home, id, outcome, self.evidence(id, name, outcome, kind))

    def next_due(self):
        return min((each.due for each in holdback.select(self.home.store, "due IS NOT NULL")), default=None)

    def money(self):
        """Verified. What bot and acme have, and how many holdbacks and bonds are locked."""
        audit.verify(self.home)
        has = held(self.home)
        locked = sum(name.startswith(("holdback:", "bond:")) for name in has)
        return has.get("agent:bot", "0.00"), has.get("vendor:acme", "0.00"), locked
