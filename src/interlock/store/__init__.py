"""Durable transactions with group commit."""

from interlock.store.connection import Snapshot, Transaction
from interlock.store.store import Store, close_all, forks_that_use_no_store, has_part

__all__ = ["Snapshot", "Store", "Transaction", "close_all", "forks_that_use_no_store", "has_part"]
