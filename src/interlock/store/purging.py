"""Rewrites a database, so that its files no longer hold what was deleted from it."""

from interlock.model.errors import LedgerError
from interlock.store.store import Store


def purge(store: Store) -> None:
    """Writers wait meanwhile. Overwriting the rows would not do: both databases leave old copies about."""
    if store.is_shared:
        with store.snapshot() as snapshot:
            tables = list(snapshot.tables())
        store.query(f"VACUUM FULL {', '.join(tables)}")
        return
    store.query("VACUUM")
    ((is_busy, _, _),) = store.query("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        raise LedgerError(
            "another process is still reading what was erased, so it is still in the write-ahead log",
            hint="Let it finish, then run this command again.",
        )
