"""What moved in and out of accounts, read from the ledger in flat memory."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TextIO

from interlock.formats.money import Amount
from interlock.formats.visible import visible
from interlock.gate.home import Home
from interlock.settlement import books
from interlock.settlement.deposits import remarks

COLUMNS = ("time", "record", "action", "account", "amount", "balance", "currency", "description")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Line(NamedTuple):
    time: datetime
    record: int
    action: str
    account: str
    amount: Amount
    balance: Amount
    description: str

    @property
    def cells(self) -> tuple[str | int, ...]:
        """In the order of `COLUMNS`."""
        return (
            self.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
            self.record,
            self.action,
            self.account,
            self.amount.decimal,
            self.balance.decimal,
            self.amount.currency,
            self.description,
        )


def lines(
    home: Home, account: str | None = None, since: datetime | None = None, until: datetime | None = None
) -> Iterator[Line]:
    """Oldest first, between two times. Balances count what came before too."""
    balances: dict[tuple[str, str], int] = {}
    with home.store.snapshot() as snapshot:
        for record in books.journal(snapshot):
            if (transfer := record.transfer) is None:
                continue
            for posting in transfer.postings:
                if account is not None and posting.account != account:
                    continue
                where = posting.account, posting.currency
                if after := balances.pop(where, 0) + posting.units:
                    balances[where] = after
                time = _EPOCH + timedelta(milliseconds=record.time)
                if (not since or since <= time) and (not until or time <= until):
                    yield Line(
                        time,
                        record.index,
                        record.action,
                        posting.account,
                        posting.amount,
                        Amount(after, posting.currency),
                        ": ".join([transfer.why, *remarks(home, record)]),
                    )


def write_csv(statement: Iterable[Line], file: TextIO) -> None:
    """An account starts with its kind and a description with its cause, so neither is a formula or a date."""
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for line in statement:
        # Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
        description = re.sub(r';(?=[\s"]*[-=+@])', ";'", visible(line.description))
        writer.writerow(line._replace(description=description).cells)
