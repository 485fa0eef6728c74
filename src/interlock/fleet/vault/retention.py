"""What the vault keeps, for how long, and how it goes."""

import os
import time
from contextlib import suppress

from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.model.errors import InterlockError
from interlock.store import Transaction

DAYS = 7
MOST_RUN_BYTES = 64 << 20
MOST_BYTES = 1 << 30
MOST_VALUES = 1_000_000
_SWEEP_SECONDS = 600
_SCHEMA = (
    "CREATE TABLE vault_values (placeholder TEXT NOT NULL, run TEXT NOT NULL, scope TEXT NOT NULL, "
    "sealed BYTEA NOT NULL, watch BIGINT NOT NULL, expires BIGINT NOT NULL, PRIMARY KEY (placeholder, run))",
    "CREATE INDEX vault_values_watched ON vault_values (scope, watch, expires)",
    "CREATE INDEX vault_values_of_run ON vault_values (run)",
    "CREATE INDEX vault_values_by_age ON vault_values (expires)",
    "CREATE TABLE vault_runs (action TEXT NOT NULL, run TEXT NOT NULL, expires BIGINT NOT NULL, "
    "PRIMARY KEY (action, run))",
)


def prepare(home: Home) -> None:
    home.store.ensure("vault", _SCHEMA)


def folder(home: Home) -> str:
    return f"{home.path}/vault"


def expiry(days: int = DAYS) -> int:
    return int(time.time()) + days * 86400


def is_expired(file: os.stat_result) -> bool:
    return file.st_mtime < expiry(-DAYS)


def holds(home: Home, run: str) -> bool:
    values = home.store.query("SELECT 1 FROM vault_values WHERE run = ? LIMIT 1", (run,))
    return bool(values) or os.path.exists(f"{folder(home)}/{run}")


def link(home: Home, run: str, action: str) -> None:
    # It outlives what it leads to, which a long run may go on writing.
    row = (action, run, expiry(4 * DAYS))
    home.store.write(
        lambda tx: tx.execute("INSERT INTO vault_runs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)
    )


def sweep(home: Home) -> None:
    """Remove what is too old, and then the oldest until the rest fits."""
    prepare(home)

    def rows(tx: Transaction) -> None:
        last = tx.query(
            "SELECT expires FROM vault_values ORDER BY expires DESC LIMIT 1 OFFSET ?", (MOST_VALUES,)
        )
        tx.execute(
            "DELETE FROM vault_values WHERE expires <= ?", (max(expiry(0), last[0][0] if last else 0),)
        )
        tx.execute("DELETE FROM vault_runs WHERE expires <= ?", (expiry(0),))

    home.store.write(rows)
    files, room = [], MOST_BYTES
    with suppress(FileNotFoundError), os.scandir(folder(home)) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                files.append((entry.path, entry.stat()))
    for path, status in sorted(files, key=lambda file: -file[1].st_mtime):
        room -= max(status.st_size, 4096)
        if room < 0 or is_expired(status):
            with suppress(FileNotFoundError):
                os.unlink(path)


def sweep_if_due(home: Home, written: int) -> None:
    stamp = f"{home.path}/vault.swept"
    with suppress(FileNotFoundError):
        if written < MOST_BYTES >> 10 and abs(time.time() - os.stat(stamp).st_mtime) < _SWEEP_SECONDS:
            return
    with open(stamp, "w"):
        sweep(home)


async def keep_sweeping(home: Home) -> None:
    """So that the age limit holds on an idle node too."""
    import asyncio

    while True:
        with suppress(InterlockError, OSError):
            await asyncio.to_thread(sweep_if_due, home, 0)
        await asyncio.sleep(_SWEEP_SECONDS)


def erasing(home: Home) -> Holder:
    prepare(home)
    linked = "SELECT run FROM vault_runs WHERE action = ?"

    def rows(tx: Transaction, id: str) -> None:
        tx.execute(f"DELETE FROM vault_values WHERE run = ? OR run IN ({linked})", (id, id))

    def files(id: str) -> None:
        for run in (id, *(row[0] for row in home.store.query(linked, (id,)))):
            with suppress(FileNotFoundError):
                os.unlink(f"{folder(home)}/{run}")

    return Holder(rows, files)
