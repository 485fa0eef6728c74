"""Keeps a node's secrets and personal data on the node. docs/node-data.md says what leaves."""

from interlock.fleet.vault.vault import Vault

__all__ = ["Vault"]
