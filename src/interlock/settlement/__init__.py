"""Pays for priced skill runs: once, and only if they passed. Without prices, nothing here is loaded."""
