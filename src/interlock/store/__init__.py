"""Durable transactions with group commit."""

from interlock.store.database import Snapshot, Transaction
from interlock.store.store import Store, forks_that_use_no_store

__all__ = ["Snapshot", "Store", "Transaction", "forks_that_use_no_store"]
