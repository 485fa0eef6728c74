"""What `ledger erase` removes of a node's action on the gateway."""

from interlock.gate.home import Home
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.on_node import copies
from interlock.store import Transaction


def erasing(home: Home) -> Holder:
    def rows(tx: Transaction, id: str) -> None:
        tx.execute("DELETE FROM node_actions WHERE id = ?", (id,))
        tx.execute("DELETE FROM node_answers WHERE action = ?", (id,))

    copies.tables(home)
    return Holder(rows)
