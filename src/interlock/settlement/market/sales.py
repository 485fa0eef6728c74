"""Reads the market from the verified ledger: who bought what from whom, and how it went. Nothing is kept."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from interlock.formats.money import FINE_PER_MINOR, Amount, coarse, fine
from interlock.gate.home import Home
from interlock.gate.tasks.stored import OPENING
from interlock.settlement import accounts, books
from interlock.settlement.books import Booked, Transfer
from interlock.settlement.disputes.terms import RULING
from interlock.settlement.market.index import FairPrice, fair_price
from interlock.settlement.market.reputation import Dealings, Reputation, reputation
from interlock.settlement.market.ties import Ties
from interlock.settlement.runs import quote
from interlock.settlement.runs.escrow import FUNDED, PAID, REFUNDED

_REGISTERS: Final = "interlock agent add "
_KINDS: Final = ("decision", OPENING, FUNDED, PAID, REFUNDED)


class Priced(NamedTuple):
    skill: str
    currency: str
    fair: FairPrice | None
    """None if there is no independent buyer."""
    self_dealt: int
    """The paid runs that were left out."""


class Rated(NamedTuple):
    vendor: str
    skill: str | None
    """None for all of the vendor's."""
    currency: str
    reputation: Reputation
    self_dealt: int


class _Sale(NamedTuple):
    skill: str
    vendor: str
    currency: str
    buyer: str
    grantors: frozenset[str]
    """Of the run's task, and of those above it."""


def amount_of(units: int, currency: str) -> Amount:
    """The market counts in the finer unit, so that credit and money compare. This undoes that if it can."""
    minor, rest = divmod(units, FINE_PER_MINOR)
    return Amount(units, fine(currency)) if rest else Amount(minor, currency)


class Market:
    """Memory grows with the pairs of buyer and skill and with the tasks, not with the paid runs."""

    def __init__(self, home: Home, since: int = 0) -> None:
        """Only runs that ended at `since` or later count, in milliseconds. Ties count however old."""
        self._since = since
        self._sales: dict[_Sale, Dealings] = defaultdict(lambda: Dealings(Counter()))
        self._paid: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._deposited: dict[str, Counter[str]] = defaultdict(Counter)
        self._registrars: dict[str, str] = {}
        self._tasks: dict[str, frozenset[str]] = {}
        self._under_task: dict[str, frozenset[str]] = {}
        self._open: dict[str, _Sale] = {}
        with home.store.snapshot() as snapshot:
            has_books = books.in_use(snapshot)
            home.ledger.verify()  # After the snapshot's first read, so that it covers all that is read here.
            rulings = home.ledger.newest(RULING)
            self._overturned = {each.action for each in rulings if each.fields["ruling"] == "upheld"}
            for record in books.journal(snapshot, kinds=_KINDS) if has_books else ():
                self._see(record)
        vendors = {sale.vendor for sale in self._sales}
        self._ties = {
            code: Ties(self._paid[code], self._deposited[code], self._registrars, vendors)
            for code in {sale.currency for sale in self._sales}
        }

    def _see(self, record: Booked) -> None:
        fields, kind = record.fields, record.kind
        if record.transfer:
            self._see_deposits(record.transfer)
        if kind == "decision":
            if (tool := fields.get("tool", "")).startswith(_REGISTERS):
                self._registrars[tool.removeprefix(_REGISTERS)] = fields["agent"]
            elif "skill" in fields and fields["verdict"] != "deny" and fields.get("task") in self._tasks:
                self._under_task[record.action] = self._tasks[fields["task"]]
        elif kind == OPENING:
            self._tasks[record.action] = self._tasks.get(fields["parent"], frozenset()) | {fields["by"]}
        elif kind == FUNDED:
            quoted = quote.read(fields["quote"])
            sale = _Sale(quoted.skill, quoted.vendor, coarse(quoted.most.currency), quoted.payer, frozenset())
            self._open[record.action] = sale
        elif kind in (PAID, REFUNDED):
            grantors = self._under_task.pop(record.action, frozenset())
            if record.action in self._open:
                self._end(self._open.pop(record.action)._replace(grantors=grantors), record)

    def _end(self, sale: _Sale, record: Booked) -> None:
        is_recent = record.time >= self._since
        if record.kind == REFUNDED:
            if is_recent and record.fields["why"] == "failed":
                self._sales[sale].failed += 1
            return
        price = 0
        for posting in record.transfer.postings if record.transfer else ():
            kind, units = accounts.kind_of(posting.account), books.in_credit(posting)
            if kind in (accounts.VENDOR, "holdback"):
                payee = accounts.name_of(posting.account) if kind == accounts.VENDOR else sale.vendor
                self._paid[sale.currency][sale.buyer, payee] += units
                price += units
            elif posting.account == accounts.TAX:
                price += units
        if is_recent:
            self._sales[sale].prices[price] += 1
            self._sales[sale].overturned += record.action in self._overturned

    def _see_deposits(self, transfer: Transfer) -> None:
        if any(accounts.kind_of(each.account) == "outside" for each in transfer.postings):
            for each in transfer.postings:
                if each.units > 0 and accounts.is_party(each.account):
                    name, units = accounts.name_of(each.account), books.in_credit(each)
                    self._deposited[coarse(each.currency)][name] += units

    def _voices(self) -> Iterator[tuple[_Sale, str | None, Dealings]]:
        """With the buyer's voice, or None where the vendor has dealt with itself."""
        for sale, dealings in self._sales.items():
            ties = self._ties[sale.currency]
            is_own = sale.buyer in ties.circle(sale.vendor) or sale.grantors & ties.owned(sale.vendor)
            yield sale, None if is_own else ties.voice(sale.buyer), dealings

    def prices(self) -> list[Priced]:
        markets: dict[tuple[str, str], _Buyers] = defaultdict(_Buyers)
        for sale, voice, dealings in self._voices():
            if dealings.prices:
                markets[sale.skill, sale.currency].add(voice, Dealings(dealings.prices))
        return [
            Priced(*market, fair_price([each.prices for each in paid]) if paid else None, buyers.self_dealt)
            for market, buyers in sorted(markets.items())
            for paid in [buyers.independent.values()]
        ]

    def reputations(self) -> list[Rated]:
        """Each vendor's own comes before those of its skills."""
        rated: dict[tuple[str, str, str], _Buyers] = defaultdict(_Buyers)
        for sale, voice, dealings in self._voices():
            for skill in "", sale.skill:
                rated[sale.vendor, sale.currency, skill].add(voice, dealings)
        return [
            Rated(vendor, skill or None, currency, reputation(buyers.independent.values()), buyers.self_dealt)
            for (vendor, currency, skill), buyers in sorted(rated.items())
        ]


class _Buyers:
    def __init__(self) -> None:
        self.independent: dict[str, Dealings] = defaultdict(lambda: Dealings(Counter()))
        self.self_dealt = 0

    def add(self, voice: str | None, dealings: Dealings) -> None:
        if voice is None:
            self.self_dealt += dealings.runs
        else:
            self.independent[voice].add(dealings)
