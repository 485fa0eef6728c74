"""Which record is an action's receipt."""

from interlock.gate.home import Home
from interlock.model.errors import LedgerError
from interlock.model.receipt import Receipt


def receipt_of(home: Home, id: str) -> Receipt:
    """Its latest record that says how it stands, and so not one that only settles its price."""
    for record in reversed(home.ledger.of_action(id)):
        if "cost" not in record.fields and record.kind != "affidavit":
            return home.ledger.receipt(record.index)
    raise LedgerError(f"the ledger has no record of {id[:12]}", hint="Run `interlock ledger verify`.")
