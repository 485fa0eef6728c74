"""Fair prices and reputations, recomputed from the ledger."""
