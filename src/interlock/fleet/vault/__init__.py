"""Keeps a node's secrets and personal data on the node. docs/node-data.md says what leaves."""

from interlock.fleet.vault.retention import erasing, sweep
from interlock.fleet.vault.vault import Output, Restored, Vault

__all__ = ["Output", "Restored", "Vault", "erasing", "sweep"]
