"""Durable transactions with group commit."""

from interlock.store.database import Snapshot, Transaction
from interlock.store.store import Store

__all__ = ["Snapshot", "Store", "Transaction"]
