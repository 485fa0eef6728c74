"""How a part that keeps an action's content outside the ledger takes part in `ledger erase`."""

from collections.abc import Callable

from msgspec import Struct

from interlock.store import Transaction


class Holder(Struct, frozen=True):
    """Both are given an action's whole id. They may be called again, and for actions that they never saw."""

    rows: Callable[[Transaction, str], object] = lambda tx, id: None
    """Runs in the transaction of the `erase` record. An InterlockError from it refuses the erasing."""
    files: Callable[[str], object] = lambda id: None
    """Runs once that record is durable."""
