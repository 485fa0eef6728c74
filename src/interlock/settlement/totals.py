"""What was spent and earned. The totals follow the ledger when they are read, so they slow no run."""

from collections import Counter
from itertools import islice

from interlock.gate.home import Home
from interlock.gate.reading import listing
from interlock.settlement import accounts, books
from interlock.settlement.books import Booked, Reader, Transfer
from interlock.settlement.disputes.holdback import RELEASE
from interlock.settlement.disputes.terms import RULING
from interlock.settlement.runs import quote
from interlock.settlement.runs.escrow import PAID
from interlock.store import Store, Transaction

_SCHEMA = (
    "CREATE TABLE totals_position (next BIGINT NOT NULL)",
    "INSERT INTO totals_position VALUES (0)",
    """CREATE TABLE totals_spent (payer TEXT NOT NULL, skill TEXT NOT NULL, currency TEXT NOT NULL,
        runs BIGINT NOT NULL, units BIGINT NOT NULL, PRIMARY KEY (payer, skill, currency))""",
    """CREATE TABLE totals_earned (account TEXT NOT NULL, currency TEXT NOT NULL, units BIGINT NOT NULL,
        PRIMARY KEY (account, currency))""",
)
TRANSFERS_AT_ONCE = 25_000


class _Stretch:
    """What some records add to the totals."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._runs: Counter[tuple[str, str, str]] = Counter()
        self._spent: Counter[tuple[str, str, str]] = Counter()
        self._earned: Counter[tuple[str, str]] = Counter()

    def add(self, record: Booked, transfer: Transfer) -> None:
        if record.kind not in (PAID, RELEASE, RULING):
            return
        # A run has cost what its payer will not see again, whether that is paid out or held back.
        cost = 0
        for posting in transfer.postings:
            kind = accounts.kind_of(posting.account)
            if is_earned := kind == accounts.VENDOR or posting.account == accounts.TAX:
                self._earned[posting.account, posting.currency] += posting.units
            cost += posting.units if is_earned or kind == "holdback" else 0
        if record.kind == RELEASE:
            return
        if record.kind == PAID:
            fields = record.fields
        else:
            fields = next(
                one.fields for one in self._home.ledger.of_action(record.action) if one.kind == PAID
            )
        quoted = quote.read(fields["quote"])
        line = quoted.payer, quoted.skill, quoted.most.currency
        self._runs[line] += record.kind == PAID
        self._spent[line] += cost

    def write(self, tx: Transaction) -> None:
        for line, units in self._spent.items():
            tx.execute(
                """INSERT INTO totals_spent VALUES (?, ?, ?, ?, ?) ON CONFLICT (payer, skill, currency)
                DO UPDATE SET runs = totals_spent.runs + excluded.runs,
                units = totals_spent.units + excluded.units""",
                (*line, self._runs[line], units),
            )
        for where, units in self._earned.items():
            tx.execute(
                """INSERT INTO totals_earned VALUES (?, ?, ?) ON CONFLICT (account, currency) DO UPDATE
                SET units = totals_earned.units + excluded.units""",
                (*where, units),
            )


def _tables(home: Home) -> Store:
    home.store.ensure("totals", _SCHEMA)
    return home.store


def follow(home: Home) -> int:
    """Take one step, and return how many records are still left out. Any number of callers may at once."""
    store, size = _tables(home), listing.ledger_size(home)
    ((start,),) = store.query("SELECT next FROM totals_position")
    if start >= size:
        return 0
    stretch, end, count = _Stretch(home), start, 0
    with store.snapshot() as snapshot:
        for record in islice(books.journal(snapshot, start=start), TRANSFERS_AT_ONCE):
            if record.transfer:
                stretch.add(record, record.transfer)
            end, count = record.index + 1, count + 1
    if count < TRANSFERS_AT_ONCE:
        end = max(end, size)

    def write(tx: Transaction) -> None:
        if tx.execute("UPDATE totals_position SET next = ? WHERE next = ?", (end, start)):
            stretch.write(tx)

    store.write(write)
    return max(size - int(store.query("SELECT next FROM totals_position")[0][0]), 0)


def spent(reader: Reader, payer: str | None = None) -> list[tuple[str, str, str, int, int]]:
    """Payer, pathway, currency, paid runs and units. Call `follow` first."""
    query = "SELECT payer, skill, currency, runs, units FROM totals_spent"
    return reader.query(query) if payer is None else reader.query(f"{query} WHERE payer = ?", (payer,))


def earned(reader: Reader) -> list[tuple[str, int, str]]:
    """Account, units and currency. Call `follow` first."""
    return reader.query("SELECT account, units, currency FROM totals_earned")
