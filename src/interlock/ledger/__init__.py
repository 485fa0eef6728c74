"""The signed, append-only record of every step."""

from interlock.ledger.export import verify_export
from interlock.ledger.ledger import Ledger
from interlock.ledger.record import Entry, Record, prepare
from interlock.ledger.verify import Verified, open_signed, verify_receipt

__all__ = [
    "Entry",
    "Ledger",
    "Record",
    "Verified",
    "open_signed",
    "prepare",
    "verify_export",
    "verify_receipt",
]
