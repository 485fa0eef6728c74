"""Double entry. A transfer is a field of a ledger record, and moves balances in that record's transaction."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from interlock.formats.money import FINE_PER_MINOR, MOST_UNITS, Amount, coarse, fine
from interlock.gate.home import Home
from interlock.ledger import Entry, prepare
from interlock.ledger.record import bad_record, read_envelope
from interlock.ledger.tree import as_bytes
from interlock.model.errors import InterlockError, LimitError
from interlock.settlement import accounts
from interlock.store import Snapshot, Store, Transaction, has_part

FIELD = "money"
"""Of any record that moves money."""
_MOST_BALANCE = 10**18
_SCHEMA = (
    """CREATE TABLE money_balances (account TEXT NOT NULL, currency TEXT NOT NULL, units BIGINT NOT NULL,
        PRIMARY KEY (account, currency))""",
    "CREATE TABLE money_keys (key TEXT PRIMARY KEY)",
)

Reader = Store | Snapshot
Also = Callable[[Transaction], None]


class MoneyError(InterlockError):
    """Money cannot move as asked. None has."""


class AlreadyPostedError(MoneyError):
    """A transfer with this key is in the books."""


class FundsError(MoneyError):
    """An account would go below zero."""

    def __init__(
        self, account: str, shown: str, has: Amount, needs: Amount, debt: Amount | None = None
    ) -> None:
        after = f" after its debt of {debt}" if debt and debt.units else ""
        lacks = needs - has
        hint = f"`interlock money deposit {shown} {lacks.typed}` adds what is missing."
        super().__init__(
            f"{shown} has {has}{after}, and needs {needs}", hint=hint if accounts.is_party(account) else ""
        )
        self.account, self.has, self.needs = account, has, needs


class Posting(Struct, frozen=True, gc=False, array_like=True, forbid_unknown_fields=True):
    """Positive units add to the account."""

    account: str
    units: int
    currency: str

    @property
    def amount(self) -> Amount:
        return Amount(self.units, self.currency)


class Transfer(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    key: str
    """The books take each key once. Transfers that exclude each other, as payout and refund do, share one."""
    why: str
    """One word for statements, such as `deposit`, `escrow`, `payout` or `refund`."""
    postings: tuple[Posting, ...]

    @classmethod
    def of(cls, key: str, why: str, lines: Iterable[tuple[str, Amount]]) -> "Transfer":
        """Lines for one account are added up, and those of zero are left out."""
        sums: dict[tuple[str, str], int] = {}
        for account, amount in lines:
            sums[account, amount.currency] = sums.get((account, amount.currency), 0) + amount.units
        postings = (Posting(account, units, currency) for (account, currency), units in sums.items() if units)
        transfer = cls(key, why, tuple(postings))
        if problem := transfer.problem():
            raise MoneyError(f"this {why} {problem}", hint="No money has moved.")
        return transfer

    @classmethod
    def between(cls, key: str, why: str, source: str, target: str, amount: Amount) -> "Transfer":
        if amount.units < 0:
            raise MoneyError(f"this {why} of {amount} is negative", hint="No money has moved.")
        return cls.of(key, why, [(source, -amount), (target, amount)])

    def problem(self) -> str | None:
        totals: dict[str, int] = {}
        for posting in self.postings:
            if abs(posting.units) > MOST_UNITS:
                return f"moves more than {Amount(MOST_UNITS, posting.currency)}"
            totals[posting.currency] = totals.get(posting.currency, 0) + posting.units
        for currency, total in totals.items():
            if total:
                return f"does not balance: its postings add up to {Amount(total, currency)}"
        return None

    @property
    def fields(self) -> dict[str, Any]:
        """To be merged into the fields of the record whose `also` calls `apply`."""
        postings = [[each.account, each.units, each.currency] for each in self.postings]
        return {FIELD: {"key": self.key, "why": self.why, "postings": postings}}

    def apply(self, tx: Transaction, *, despite_debt: bool = False) -> None:
        """Call `tables` first. Use `also`, never `together`, which does not run in the records' order."""
        if not tx.execute("INSERT INTO money_keys VALUES (?) ON CONFLICT DO NOTHING", (self.key,)):
            raise AlreadyPostedError(f"{self.key!r} is in the books already", hint="No money has moved.")
        spending, named = [] if despite_debt else self._spending(), {each.account for each in self.postings}
        held = Holdings(tx, *named, *(accounts.debt_of(account) for account, _ in spending))
        for account, amount in spending:
            held.require_above_debt(account, amount)
        _keep(tx, {(each.account, each.currency): held.move(each) for each in self.postings})

    def _spending(self) -> list[tuple[str, Amount]]:
        """What each agent or vendor loses, with money and credit taken together."""
        spent: dict[tuple[str, str], int] = {}
        for each in self.postings:
            if accounts.is_party(each.account):
                where = each.account, fine(each.currency)
                spent[where] = spent.get(where, 0) - in_credit(each)
        return [(account, Amount(units, unit)) for (account, unit), units in spent.items() if units > 0]


def in_credit(amount: Amount | Posting) -> int:
    """Its units in the finer unit, in which money and credit add up."""
    return amount.units * (1 if amount.currency == fine(amount.currency) else FINE_PER_MINOR)


class Holdings:
    """Some accounts' balances, read at one instant."""

    def __init__(self, reader: Reader, *names: str) -> None:
        query = (
            f"SELECT account, currency, units FROM money_balances WHERE account IN (''{', ?' * len(names)})"
        )
        self._units = {(account, currency): units for account, currency, units in reader.query(query, names)}
        self._reader = reader

    def of(self, account: str, currency: str) -> Amount:
        return Amount(self._units.get((account, currency), 0), currency)

    def lacking(self, account: str, has: Amount, needs: Amount, debt: Amount | None = None) -> FundsError:
        return FundsError(account, accounts.short(account, Existing(self._reader)), has, needs, debt)

    def require_above_debt(self, account: str, amount: Amount) -> None:
        """An account can spend only what its money and credit come to above its debt."""
        code = coarse(amount.currency)
        if (debt := -self.of(accounts.debt_of(account), code)).units:
            free = in_credit(self.of(account, code) - debt) + self.of(account, fine(code)).units
            if (lacks := in_credit(amount) - free) > 0:
                has = Amount(free // FINE_PER_MINOR, code)
                raise self.lacking(account, has, has + Amount(-(-lacks // FINE_PER_MINOR), code), debt)

    def move(self, posting: Posting) -> int:
        """In memory only. Returns the new balance."""
        account, currency = where = posting.account, posting.currency
        after = self.of(*where).units + posting.units
        if after < 0 and not accounts.may_be_negative(account):
            raise self.lacking(account, self.of(*where), -posting.amount)
        if abs(after) > _MOST_BALANCE:
            raise LimitError(
                f"{account} cannot hold more than {Amount(_MOST_BALANCE, currency)}",
                hint="No money has moved.",
            )
        self._units[where] = after
        return after


def _keep(tx: Transaction, balances: Mapping[tuple[str, str], int]) -> None:
    kept: list[object] = []
    for where, units in balances.items():
        if units or accounts.is_party(where[0]):
            kept += *where, units
        else:  # each run has accounts of its own, which would pile up
            tx.execute("DELETE FROM money_balances WHERE account = ? AND currency = ?", where)
    if kept:
        tx.execute(
            f"INSERT INTO money_balances VALUES {', '.join(['(?, ?, ?)'] * (len(kept) // 3))} "
            "ON CONFLICT (account, currency) DO UPDATE SET units = excluded.units",
            kept,
        )


def tables(home: Home) -> Store:
    home.store.ensure("books", _SCHEMA)
    return home.store


def in_use(reader: Reader) -> bool:
    """Whether the books have tables. Asking makes none."""
    return has_part(reader, "books")


def entry(
    home: Home,
    kind: str,
    action: str,
    transfer: Transfer,
    fields: Mapping[str, Any] | None = None,
    details: Mapping[str, Any] | None = None,
    *,
    also: Also | None = None,
) -> Entry:
    """A record that carries a transfer. `also` runs after it, and takes it back by raising."""
    tables(home)

    def work(tx: Transaction) -> None:
        transfer.apply(tx)
        if also:
            also(tx)

    return prepare(kind, action, {**(fields or {}), **transfer.fields}, details, also=work)


def post(
    home: Home,
    kind: str,
    action: str,
    transfer: Transfer,
    fields: Mapping[str, Any] | None = None,
    details: Mapping[str, Any] | None = None,
    *,
    also: Also | None = None,
) -> int:
    """Return the record's index. After a `FundsError` or an `AlreadyPostedError`, nothing was written."""
    return home.ledger.write(entry(home, kind, action, transfer, fields, details, also=also))


def is_posted(reader: Reader, key: str) -> bool:
    return bool(reader.query("SELECT 1 FROM money_keys WHERE key = ?", (key,)))


def balance(reader: Reader, account: str, currency: str) -> Amount:
    rows = reader.query(
        "SELECT units FROM money_balances WHERE account = ? AND currency = ?", (account, currency)
    )
    return Amount(rows[0][0] if rows else 0, currency)


def balances(reader: Reader) -> list[tuple[str, Amount]]:
    """By account. An empty one is left out, unless it is an agent's or a vendor's."""
    query = "SELECT account, currency, units FROM money_balances ORDER BY account, currency"
    rows = reader.query(query) if in_use(reader) else []
    return [(account, Amount(units, currency)) for account, currency, units in rows]


class Existing:
    """The accounts that `balances` has, looked up one at a time."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __contains__(self, account: object) -> bool:
        query = "SELECT 1 FROM money_balances WHERE account = ? LIMIT 1"
        # A typed name can hold what no database takes. Those of accounts are quoted.
        is_name = isinstance(account, str) and account.isprintable()
        return is_name and in_use(self._reader) and bool(self._reader.query(query, (account,)))


class Booked(Struct, frozen=True, gc=False):
    """A record, as the books read it: without its details, which can be erased."""

    index: int
    time: int
    kind: str
    action: str
    transfer: Transfer | None
    raw_fields: msgspec.Raw

    @property
    def fields(self) -> dict[str, Any]:
        """Decoded anew each time."""
        return msgspec.json.decode(self.raw_fields, type=dict[str, Any])


class _Fields(Struct, gc=False):
    money: Transfer | None = None


def journal(snapshot: Snapshot, *, kinds: Iterable[str] = (), start: int = 0) -> Iterator[Booked]:
    """From index `start` on, in flat memory: each record that moves money, and each of these `kinds`."""
    wanted, mark, decode = frozenset(kinds), f'"{FIELD}":'.encode(), msgspec.json.Decoder(_Fields).decode
    if not has_part(snapshot, "ledger"):
        return
    query = "SELECT idx, kind, record FROM ledger_records WHERE idx >= ? ORDER BY idx"
    for index, kind, stored in snapshot.stream(query, (start,)):
        if mark in (leaf := as_bytes(stored)) or kind in wanted:
            record = read_envelope(leaf, index)
            try:
                transfer = decode(record.fields).money
            except msgspec.ValidationError as error:
                raise bad_record(index, f"has a transfer that is not well formed: {error}") from error
            if transfer or kind in wanted:
                yield Booked(index, record.time, record.kind, record.action, transfer, record.fields)
